"""Telling apart input files that have the same name, size and time."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import google_crc32c

from llp_core.errors import InputError
from pipelines.storage import files

Item = TypeVar("Item")
_STRETCH, _STRETCHES, _FILES = 1 << 20, 16, 32


def checksum(found: Sequence[tuple[str, int]], whole: bool = False) -> str:
    """A checksum of files given by path and size, at a cost that their size and number do not change.

    Up to 32 files of up to 16 MB are read whole. Past that, files and stretches of them are evenly sampled,
    unless the `whole` is asked for.
    """
    total = google_crc32c.Checksum()
    for path, size in found if whole else _spread(found, _FILES):
        starts = range(0, size, _STRETCH)
        for start in starts if whole else _spread(starts, _STRETCHES):
            total.update(files.read(path, start, start + _STRETCH))
    return total.hexdigest().decode()


def any_differ(pairs: Iterable[tuple[str, str, int, float]]) -> bool:
    """Compares the files that both exist, in tuples of an earlier path, a present one, a size and a time."""
    for earlier, present, size, modified in pairs:
        if earlier != present and _is_there(earlier, size, modified):
            stretches = ((start, start + 16 * _STRETCH) for start in range(0, size, 16 * _STRETCH))
            if any(files.read(earlier, *one) != files.read(present, *one) for one in stretches):
                return True
    return False


def _is_there(path: str, size: int, modified: float) -> bool:
    try:
        found = [(file.size_in_bytes, file.last_updated_in_seconds) for file in files.find(path)]
    except (InputError, OSError):  # this machine cannot reach it
        return False
    return found == [(size, modified)]


def _spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    """The first, the last and others evenly between them."""
    if len(items) <= most:
        return items
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]
