"""Rows as the model sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


def take_rows(array: np.ndarray | None, rows: np.ndarray | slice) -> Any:
    """`array[rows]`, several times faster for short rows. None stays None."""
    if array is None:
        return None
    return (
        array.take(rows, axis=0) if isinstance(rows, np.ndarray) and rows.dtype.kind == "i" else array[rows]
    )


@dataclass(frozen=True)
class FeatureSpace:
    """The model's input: `slots` one-hot positions, then the plain values, then the item's vector."""

    id_columns: int = 0
    slots: int = 0
    value_columns: int = 0
    ordered: tuple[tuple[int, int], ...] = ()
    """Half-open runs of slots that are consecutive buckets of one numeric column."""
    item_table: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """The numbers of the first side table, which many rows share: [items, scores]."""
    side: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """For each side table, the `ids` and `values` of its lines. Records hold only each row's line."""

    @property
    def item_columns(self) -> int:
        return 1 if self.item_table.size else 0

    @property
    def width(self) -> int:
        return self.slots + self.value_columns + self.item_table.shape[1]

    @property
    def id_dtype(self) -> np.dtype:
        return np.dtype("<u2" if self.slots <= 1 << 16 else "<i4")

    @property
    def row_bytes(self) -> int:
        return self.id_columns * self.id_dtype.itemsize + 4 * (self.value_columns + self.stored_columns[2])

    @property
    def stored_columns(self) -> tuple[int, int, int]:
        """The widths of `ids`, `values` and `items` in a record."""
        ids, values = (sum(table[kind].shape[1] for table in self.side) for kind in (0, 1))
        return self.id_columns - ids, self.value_columns - values, len(self.side) or self.item_columns

    def restore(self, stored: Features, take: Any = np.take, join: Any = np.concatenate) -> Features:
        """Puts the side tables' columns after the stored ones.

        TensorFlow's `gather` and `concat` serve too.
        """

        def whole(own: Any, kind: int) -> Any:
            tables = [(place, table[kind]) for place, table in enumerate(self.side) if table[kind].size]
            parts = [take(lines, stored.items[:, place], axis=0) for place, lines in tables]
            return join([own, *parts], axis=1) if parts else own

        return Features(whole(stored.ids, 0), whole(stored.values, 1), stored.items, stored.weights)


@dataclass(frozen=True)
class Features:
    """Encoded rows. Each array is [rows, columns], and a kind that is not in use has no columns."""

    ids: np.ndarray
    """The slot that each categorical or bucketed column switches on."""
    values: np.ndarray
    items: np.ndarray
    """The row's line in each side table. The first is its position in the item table."""
    weights: np.ndarray | None = None
    """float32 [rows], above 0: how many like rows each one stands for. No input of the model."""

    @property
    def row_weights(self) -> np.ndarray | float:
        """A factor for arrays of [rows, columns]."""
        return 1.0 if self.weights is None else self.weights[:, None].astype(np.float64)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> Features:
        return Features(*(take_rows(array, rows) for array in vars(self).values()))

    @staticmethod
    def concatenate(parts: Sequence[Features]) -> Features:
        weights = [part.weights for part in parts if part.weights is not None]
        return Features(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate(weights) if weights else None,
        )
