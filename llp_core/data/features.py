"""Rows as the model sees them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse


def take_rows(array: np.ndarray | None, rows: np.ndarray | slice) -> Any:
    """`array[rows]`, several times faster for short rows. None stays None."""
    if array is None:
        return None
    return (
        array.take(rows, axis=0) if isinstance(rows, np.ndarray) and rows.dtype.kind == "i" else array[rows]
    )


def id_dtype(slots: int) -> np.dtype:
    return np.dtype("<u2" if slots <= 1 << 16 else "<i4")


@dataclass(frozen=True)
class FeatureSpace:
    """The model's input: `slots` one-hot positions, the plain values, the item's vector, then the tokens."""

    id_columns: int = 0
    slots: int = 0
    value_columns: int = 0
    ordered: tuple[tuple[int, int], ...] = ()
    """Half-open runs of slots that are consecutive buckets of one numeric column."""
    item_table: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """The numbers of the first side table, which many rows share: [items, scores]."""
    side: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """For each side table, the `ids` and `values` of its lines. Records hold only each row's line."""
    token_slots: int = 0
    """The positions for the words of text columns and the items of list columns."""
    tokens_per_row: int = 0
    """On average, in training."""
    wide: tuple[tuple[int, int], ...] = ()
    """Half-open runs of positions that are one column of text, lists or vectors."""

    @property
    def item_columns(self) -> int:
        return 1 if self.item_table.size else 0

    @property
    def width(self) -> int:
        return self.first_token + self.token_slots

    @property
    def first_token(self) -> int:
        return self.slots + self.value_columns + self.item_table.shape[1]

    @property
    def row_entries(self) -> int:
        """The numbers in an average row of `Features`."""
        return self.id_columns + self.value_columns + self.tokens_per_row

    @property
    def sources_past_slots(self) -> np.ndarray:
        """For each position past the slots, the number of the column that it encodes.

        The item table's plain numbers count as one column.
        """
        begins = np.arange(self.slots, self.width + 1) <= self.slots + self.value_columns
        for start, stop in np.array(self.wide, int).reshape(-1, 2) - self.slots:
            begins[start:stop], begins[[start, stop]] = False, True
        return self.id_columns + np.cumsum(begins[:-1]) - 1

    @property
    def id_dtype(self) -> np.dtype:
        return id_dtype(self.slots)

    @property
    def row_bytes(self) -> int:
        tokens = self.tokens_per_row * (id_dtype(self.token_slots).itemsize + 4)
        numbers = self.value_columns + self.stored_columns[2]
        return self.id_columns * self.id_dtype.itemsize + 4 * numbers + tokens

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

        return replace(stored, ids=whole(stored.ids, 0), values=whole(stored.values, 1))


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
    tokens: sparse.csr_array | None = None
    """float32 [rows, token slots]: the value of each word and item that a row has."""

    @property
    def row_weights(self) -> np.ndarray | float:
        """A factor for arrays of [rows, columns]."""
        return 1.0 if self.weights is None else self.weights[:, None].astype(np.float64)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> Features:
        tokens = None if self.tokens is None else self.tokens[rows]
        return Features(**{name: take_rows(one, rows) for name, one in self.by_row.items()}, tokens=tokens)

    @property
    def by_row(self) -> dict[str, np.ndarray]:
        """The arrays that have the same number of entries for every row."""
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    def packed(self) -> dict[str, np.ndarray]:
        """As plain arrays. `tokens` and `token_values` run on from row to row, by the `token_counts`."""
        if (tokens := self.tokens) is None:
            return self.by_row
        return self.by_row | {
            "token_counts": np.diff(tokens.indptr).astype("<i4"),
            "tokens": tokens.indices.astype(id_dtype(tokens.shape[1])),
            "token_values": tokens.data,
        }

    @staticmethod
    def unpacked(arrays: Mapping[str, np.ndarray], space: FeatureSpace) -> Features:
        """The reverse of `packed`."""
        tokens = None
        if space.token_slots:
            starts = np.r_[0, np.cumsum(arrays["token_counts"])].astype(np.int32)
            entries = arrays["token_values"], arrays["tokens"].astype(np.int32), starts
            tokens = sparse.csr_array(entries, (len(starts) - 1, space.token_slots))
        return Features(arrays["ids"], arrays["values"], arrays["items"], arrays.get("weights"), tokens)

    @staticmethod
    def concatenate(parts: Sequence[Features]) -> Features:
        weights = [part.weights for part in parts if part.weights is not None]
        tokens = [part.tokens for part in parts if part.tokens is not None]
        return Features(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate(weights) if weights else None,
            sparse.vstack(tokens, "csr") if tokens else None,
        )
