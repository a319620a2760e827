"""How often a column's cells are blank, unseen or far out of range, and when that has risen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc
from scipy import special

from llp_core.data.features import Features
from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import Buckets, Encoding

BLANK, UNSEEN, FAR = "blank", "rare_or_unseen", "out_of_range"
Proportions = Mapping[str, Mapping[str, float]]
"""By kind of odd cell and by column, a proportion of the rows."""
FEWEST_ROWS = 3
"""With fewer, chance could explain any rise."""

_NAMES = {BLANK: "blank", UNSEEN: "rare or unseen", FAR: "far out of range"}
_NOTABLE_RISE, _LEAST_EXPECTED, _CHANCE = 0.1, 0.02, 1e-4
_UNKNOWN = {BLANK: 0.85, UNSEEN: 0.4, FAR: 0.4}
"""The proportions that are allowed for where a model has not kept its own."""


@dataclass(frozen=True)
class OddCells:
    """Rows count at their weights."""

    rows: float = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By kind and column."""

    @staticmethod
    def of(encoding: Encoding, columns: Columns, features: Features) -> OddCells:
        weights = features.weights

        def rows(mask: np.ndarray) -> int:
            return int(np.count_nonzero(mask) if weights is None else weights[mask].sum(dtype=float).round())

        counts = {(UNSEEN, name): count for name, count in encoding.unseen(features).items()}
        for name in encoding.text_columns:
            text = columns.texts[name]
            counts[BLANK, name] = rows(text.codes == pc.index(text.values, "").as_py())
        for name, (low, high) in _ranges(encoding).items():
            numbers = columns.numbers[name]
            counts[BLANK, name], counts[FAR, name] = (
                rows(np.isnan(numbers)),
                rows((numbers < low) | (numbers > high)),
            )
        for name in (encoder.column for encoder in encoding.tokens):
            counts[BLANK, name] = rows(np.diff(columns.lists[name].present.indptr) == 0)
        for name in encoding.vectors:
            counts[BLANK, name] = rows(np.isnan(columns.vectors[name][:, 0]))
        return OddCells(
            len(features) if weights is None else float(weights.sum(dtype=float)), Counter(counts)
        )

    def __add__(self, other: OddCells) -> OddCells:
        counts = Counter(self.counts)
        counts.update(other.counts)  # unlike a sum, this keeps the zeros
        return OddCells(self.rows + other.rows, counts)

    def of_kind(self, kind: str) -> dict[str, int]:
        return {name: count for (own, name), count in sorted(self.counts.items()) if own == kind}

    @property
    def proportions(self) -> dict[str, dict[str, float]]:
        rows = self.rows or 1
        return {
            kind: {name: round(count / rows, 6) for name, count in self.of_kind(kind).items()}
            for kind in _NAMES
        }


def _ranges(encoding: Encoding) -> dict[str, tuple[float, float]]:
    """For each number, the ends past which it is far from what the encoding was fitted to.

    They need not hold every training value, since the proportion past them is compared with training's.
    """
    own = encoding.own
    ranges = {
        scale.column: (-np.inf, np.inf)
        if scale.base_link
        else (scale.mean - 4 * scale.deviation, scale.mean + 4 * scale.deviation)
        for scale in own.standardised
        if scale.place is None
    }
    for encoder in own.slotted:
        if isinstance(encoder, Buckets) and encoder.cuts:
            first, last = encoder.cuts[0], encoder.cuts[-1]
            margin = 2 * (last - first or abs(last) or np.inf)
            # A positive number can be in too large a unit, and then stays above 0.
            ranges[encoder.column] = max(first - margin, first / 8 if first > 0 else -np.inf), last + margin
        elif isinstance(encoder, Buckets):
            ranges.setdefault(encoder.column, (-np.inf, np.inf))
    return ranges


def rises(before: Proportions, now: Proportions, rows: float) -> Iterator[str]:
    """A phrase for each column that has ten points more odd cells of a kind, beyond chance."""
    for kind, by_column in now.items():
        for column, proportion in by_column.items():
            known = before.get(kind, {}).get(column)
            expected = _UNKNOWN[kind] if known is None else known
            if proportion <= expected + _NOTABLE_RISE:
                continue
            count = proportion * rows
            if special.betainc(count, rows - count + 1, max(expected, _LEAST_EXPECTED)) < _CHANCE:
                earlier = "" if known is None else f", up from {known:.0%}"
                yield f"{column!r} is {_NAMES[kind]} in {proportion:.0%} of the rows{earlier}"
