"""The keys that a report could have, and the groups that they make."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from llp_core.encoding.bands import Bands
from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.fitting import quantile_cuts
from llp_core.encoding.hashing import combine

MOST_GROUPS = 1_000_000
"""A grouping with more groups, of whatever size, is not advised. This bounds the memory for counting."""
FEW_NUMBERS = 1000
"""A numeric column with at most this many values may also be a key as it stands."""
_ROUNDING_MOVES = 0.15


@dataclass(frozen=True)
class Key:
    """A column as it stands or, with `cuts`, in bands."""

    column: str
    cuts: tuple[float, ...] = ()

    def of(self, columns: Columns) -> Text:
        if not self.cuts:
            return columns.texts[self.column]
        return Bands(self.column, self.cuts).of(columns.numbers[self.column])


Grouping = tuple[Key, ...]


def round_cuts(numbers: np.ndarray, bands: int) -> tuple[float, ...]:
    """Cuts for bands of about equal size, each with as few digits as moves few of a band's rows.

    >>> round_cuts(np.arange(1, 3010.0), 3)
    (1000, 2000)
    """
    numbers = np.sort(numbers[~np.isnan(numbers)])
    exact = np.array(quantile_cuts(numbers, bands), numbers.dtype)
    below = np.searchsorted(numbers, exact)
    sizes = np.diff(np.r_[0, below, len(numbers)])
    cuts = []
    for cut, place, smaller in zip(exact, below, np.minimum(sizes[:-1], sizes[1:]), strict=True):
        rounded = [float(f"{cut:.{digits}g}") for digits in range(1, 18)]
        moved = np.abs(np.searchsorted(numbers, np.array(rounded, numbers.dtype)) - place)
        cuts.append(rounded[np.argmax(moved <= _ROUNDING_MOVES * smaller)])
    return tuple(int(cut) if cut.is_integer() else cut for cut in cuts)


def groups_of(keys: Sequence[Text]) -> np.ndarray:
    """A number for each row that rows share if they agree on every key. Some numbers may go unused."""
    groups, count = np.zeros(len(keys[0].codes), np.int64), 1
    for key in keys:
        groups, count = groups * len(key.values) + key.codes, count * len(key.values)
        if count > 4 * len(groups):
            renumbered = Text.of(pa.array(groups))
            groups, count = renumbered.codes.astype(np.int64), len(renumbered.values)
    return groups


def count_lines(
    blocks: Iterable[tuple[Columns, np.ndarray]], grouping: Grouping, min_size: float, most: int
) -> int | None:
    """The groups of `min_size` or more in blocks of rows with their weights. None if there are too many."""
    hashes, lines = np.empty(0, np.uint64), 0
    sizes: np.ndarray = np.empty(0)
    for columns, weights in blocks:
        own = combine(key.of(columns).hashes() for key in grouping)
        merged = Text.of(pa.array(np.concatenate([hashes, own])))
        hashes, sizes = merged.values.to_numpy(), np.bincount(merged.codes, np.concatenate([sizes, weights]))
        lines = int(np.count_nonzero(is_line(sizes, min_size)))
        if lines > most or len(hashes) > MOST_GROUPS:
            return None
    return lines


def is_line(sizes: np.ndarray, min_size: float) -> np.ndarray:
    return sizes >= min_size * (1 - 1e-9)  # sums of fractional weights are not exact
