"""One temporary folder for each command, so that no copy of the user's rows outlives it."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "genbags-command-"


@contextmanager
def own_temporary_folder() -> Iterator[None]:
    """Meanwhile `tempfile` writes into a folder that this process holds locked, and then deletes.

    The system releases the lock of a killed process, so the next command knows its folder and deletes it.
    """
    earlier, root = tempfile.tempdir, Path(tempfile.gettempdir())
    for left in root.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(left):  # its command is running, or is another user's
            shutil.rmtree(left)
    # It gets its name only once it is locked, or another command could take it for a dead one's.
    new = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}"))
    with _locked(new):
        tempfile.tempdir = folder = str(new.rename(root / new.name[1:]))
        try:
            yield
        finally:
            tempfile.tempdir = earlier
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)
