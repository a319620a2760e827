"""Where messages go, and how a failure becomes a message and an exit status."""

import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from llp_core.errors import InputError, SolverError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_REJECTED, EXIT_LATE, EXIT_INTERRUPTED = 1, 2, 3, 4, 130


class _Lines(logging.Handler):
    """Looks up the stream for each line, since the progress bars redirect it while they are drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


class _JsonLines(logging.Handler):
    """One object a line, named as Cloud Logging expects. A call adds more as `extra={"fields": ...}`."""

    def emit(self, record: logging.LogRecord) -> None:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "severity": record.levelname,
            "logger": record.name,
            "message": self.format(record),
        }
        print(json.dumps(line | getattr(record, "fields", {})), file=sys.stderr, flush=True)


def _logs_json() -> bool:
    return any(isinstance(handler, _JsonLines) for handler in logging.getLogger().handlers)


def start_logging(verbose: bool, as_json: bool = False) -> None:
    """Beam and TensorFlow are heard only if `verbose`."""
    logging.basicConfig(
        level=logging.INFO if verbose else logging.CRITICAL,
        format="%(message)s",
        handlers=[_JsonLines() if as_json else _Lines()],
    )
    logging.captureWarnings(as_json)
    logging.getLogger("genbags").setLevel(logging.INFO)
    if not verbose:
        logging.getLogger().handlers[0].addFilter(logging.Filter("genbags"))
        warnings.simplefilter("ignore")


@contextmanager
def progress_shown() -> Iterator[None]:
    from rich.console import Console

    from pipelines import progress

    with progress.shown(Console(stderr=True) if sys.stderr.isatty() and not _logs_json() else None):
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
        elif "File too large" in str(error):
            log.error(
                "A file has reached the limit on a file's size. Raise `ulimit -f`, or choose an --out or "
                "TMPDIR on another file system; finished stages are kept."
            )
        elif isinstance(error, OSError):
            log.error("%s", error)
        elif _logs_json():
            log.exception("%s", error)
        else:
            raise
        sys.exit(EXIT_FAILED)


@contextmanager
def interrupts_noticed() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, so that the command deletes its temporary files.

    A failure after one of them counts as the interrupt, which TensorFlow can turn into an unrelated error.
    """
    pressed = False

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as in a background job, or under nohup
            signal.signal(number, interrupt)
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if pressed:
            sys.exit(EXIT_INTERRUPTED)
        raise


def exit_interrupted() -> None:
    logging.getLogger("genbags").warning("Interrupted. The same command goes on from what was finished.")
    os._exit(EXIT_INTERRUPTED)  # TensorFlow's and Beam's threads would hold up a normal exit
