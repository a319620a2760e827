"""Noticing that an input changed after it was listed. Its pieces would no longer fit together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from llp_core.errors import InputError
from pipelines.sources.source import InputFile, Piece
from pipelines.storage import files


@contextmanager
def unchanged(inputs: Iterable[InputFile]) -> Iterator[None]:
    """Looks at the files after a read. A change also explains any error, such as half a last line."""
    try:
        yield
    except Exception:
        _check(inputs)
        raise
    _check(inputs)


def files_of(pieces: Iterable[Piece]) -> list[InputFile]:
    """The files that the pieces read directly, and not through an unpacked copy."""
    return list(dict.fromkeys(piece.file for piece in pieces if piece.path == piece.file.path))


def _check(inputs: Iterable[InputFile]) -> None:
    for file in inputs:
        now = files.metadata(file.path)
        if not now:
            change = "was deleted"
        elif now.size_in_bytes != file.size:
            change = f"went from {file.size:,} to {now.size_in_bytes:,} bytes"
        elif now.last_updated_in_seconds != file.modified:
            change = "was written again"
        else:
            continue
        raise InputError(
            f"{file.path} {change} while it was being read. Run this again once the file is complete."
        ) from None
