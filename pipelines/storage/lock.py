"""One writer for a folder at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from llp_core.errors import InputError
from pipelines.storage import files

LOCK = ".lock"


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """The system releases the lock when its holder dies, so a killed run leaves none behind."""
    if not files.is_local(folder):
        yield
        return
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        lock = FileLock(Path(folder, LOCK)).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another genbags command is using {folder}. Wait for it, or choose another folder."
        ) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{folder} cannot be used as a folder: {error.strerror}.") from None
    with lock:
        yield
