"""What genbags needs of an object store, and files that read and write its objects."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from llp_core.errors import InputError

_LEAST_READ, _MOST_READ_AHEAD, _UPLOAD_MEMORY = 1 << 10, 8 << 20, 32 << 20


class FileMetadata(NamedTuple):
    path: str
    size_in_bytes: int
    last_updated_in_seconds: float


class Store(ABC):
    """Beam's own file systems build a client for each call, and fetch 16 MB for a range however short.

    A failure is the `OSError` that a disk would give, or an `InputError` where the path is at fault.
    """

    @abstractmethod
    def starting_with(self, prefix: str, limit: int | None = None) -> Iterator[FileMetadata]:
        """In the order of their paths."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    @abstractmethod
    def read(self, path: str, start: int, end: int | None) -> bytes:
        """Less than was asked for if the object ends before `end`."""

    @abstractmethod
    def upload(self, path: str, content: IO[bytes], size: int) -> None:
        """The object appears whole."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None:
        """Deleting a file that is absent is no error."""

    @abstractmethod
    def read_version(self, path: str) -> tuple[bytes, str]:
        """The content and its version."""

    @abstractmethod
    def replace_version(self, path: str, content: bytes, version: str | None) -> str:
        """Returns the new version, or raises `FileExistsError`. No version stands for no object."""


def bucket_and_name(path: str) -> tuple[str, str]:
    bucket, _, name = path.partition("://")[2].partition("/")
    return bucket, name


def no_bucket(path: str) -> InputError:
    return InputError(
        f"{path}: there is no bucket {bucket_and_name(path)[0]!r}. Create it, or check its name."
    )


class RangeReader(io.RawIOBase):
    """Reads ahead by an eighth of what was read since the last jump, so little is fetched in vain."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path, self._size = store, path, store.size(path)
        self._position = self._last_jump = 0
        self._ahead = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        if not self._ahead and self._position < self._size:
            extra = min((self._position - self._last_jump) // 8, _MOST_READ_AHEAD)
            end = min(self._position + max(len(buffer), extra), self._size)
            self._ahead = memoryview(self._store.read(self._path, self._position, end))
        count = min(len(buffer), len(self._ahead))
        buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(self._size - self._position, 0))
        self._ahead = memoryview(b"")
        return bytes(buffer[: self.readinto(buffer)])

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._position, self._last_jump, self._ahead = position, position, memoryview(b"")
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def open_object(store: Store, path: str) -> IO[bytes]:
    return io.BufferedReader(RangeReader(store, path), _LEAST_READ)


@contextmanager
def create_object(store: Store, path: str) -> Iterator[IO[bytes]]:
    """The object appears whole once the block has ended well."""
    with SpooledTemporaryFile(_UPLOAD_MEMORY) as file:
        yield _KeptOpen(file)  # type: ignore[misc]
        size = file.tell()
        file.seek(0)
        store.upload(path, file, size)


class _KeptOpen(io.RawIOBase):
    """Arrow closes the file that it writes to, which would discard a temporary one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, content: Any) -> int:
        return self._file.write(content)

    def tell(self) -> int:
        return self._file.tell()

    def writable(self) -> bool:
        return True
