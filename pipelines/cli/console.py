"""Where messages go, and how a failure becomes a message and an exit status."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from llp_core.errors import InputError, SolverError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


class _Lines(logging.Handler):
    """Looks up the stream for each line, since the progress bars redirect it while they are drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def start_logging(verbose: bool) -> None:
    """Beam and TensorFlow are heard only if `verbose`."""
    logging.basicConfig(
        level=logging.INFO if verbose else logging.CRITICAL, format="%(message)s", handlers=[_Lines()]
    )
    logging.getLogger("genbags").setLevel(logging.INFO)
    if not verbose:
        logging.getLogger().handlers[0].addFilter(logging.Filter("genbags"))
        warnings.simplefilter("ignore")


@contextmanager
def progress_shown() -> Iterator[None]:
    from rich.console import Console

    from pipelines import progress

    with progress.shown(Console(stderr=True) if sys.stderr.isatty() else None):
        yield


@contextmanager
def failures_explained() -> Iterator[None]:
    log = logging.getLogger("genbags")
    try:
        yield
    except (InputError, SolverError) as error:
        log.error("%s", error)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED)
    except Exception as error:
        if "No space left on device" in str(error) or "Disk quota exceeded" in str(error):
            log.error(
                "The disk is full. Free some space, or choose another --out or TMPDIR; finished stages are "
                "kept."
            )
        elif isinstance(error, PermissionError):
            log.error("%s", error)
        else:
            raise
        sys.exit(EXIT_FAILED)


def exit_interrupted() -> None:
    logging.getLogger("genbags").warning("Interrupted. The same command goes on from what was finished.")
    os._exit(EXIT_INTERRUPTED)  # TensorFlow's and Beam's threads would hold up a normal exit
