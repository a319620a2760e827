"""Encoded rows as the matrix [rows, width] that a model's first layer multiplies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from llp_core.arrays import Array, Matrix, dense, one_hot
from llp_core.data.features import Features, FeatureSpace

_CACHED_ENTRIES, _ROWS_AT_ONCE, _PLAIN_COLUMNS = 1 << 19, 1 << 16, 64
_DENSE_WIDTH = 1.5
"""A sparse entry takes this much more memory than a dense one."""
_ones = lru_cache(maxsize=4)(np.ones)


def design_of(features: Features, space: FeatureSpace) -> Matrix:
    items = space.item_table[features.items[:, 0]] if space.item_columns else features.items[:, :0]
    filled = space.row_entries + items.shape[1]
    if space.wide and not space.token_slots and space.width < _DENSE_WIDTH * filled:
        design = np.zeros((len(features), space.width))
        np.put_along_axis(design, features.ids, 1, axis=1)
        np.concatenate([features.values, items], axis=1, out=design[:, space.slots :])
        return design
    numbers = np.hstack([features.values, items], dtype=np.float64)
    if numbers.shape[1] == space.width:
        return numbers
    blocks = [one_hot(features.ids, space.slots, np.ones(features.ids.size))] if space.slots else []
    blocks += [_filled(numbers) if space.wide else sparse.csr_array(numbers)] if numbers.shape[1] else []
    blocks += [] if features.tokens is None else [features.tokens.astype(np.float64)]
    return sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]


def _filled(numbers: np.ndarray) -> sparse.csr_array:
    """Zeros are kept, since looking for them takes several times the array's memory."""
    columns = np.broadcast_to(np.arange(numbers.shape[1], dtype=np.int32), numbers.shape)
    return one_hot(columns, numbers.shape[1], numbers.ravel())


@dataclass(frozen=True)
class Design:
    """Multiplies as `design_of` does, but is never written out, which would repeat each item's vector."""

    features: Features
    space: FeatureSpace
    __array_ufunc__ = None  # NumPy then leaves `array @ design` to this class

    def __matmul__(self, kernel: np.ndarray) -> np.ndarray:
        features, space = self.features, self.space
        ends = [space.slots, space.slots + space.value_columns, space.first_token]
        by_slot, by_value, by_score, by_token = np.split(kernel, ends)
        units = np.concatenate([slots @ by_slot for _, slots in self._slots(kernel.dtype)])
        if space.value_columns:
            units += features.values @ self._narrowed(by_value)
        if space.item_columns:
            items, positions = np.unique(features.items[:, 0], return_inverse=True)
            units += (space.item_table[items] @ by_score)[positions]
        if features.tokens is not None:
            units += features.tokens @ self._narrowed(by_token)
        return units

    def __rmatmul__(self, left: np.ndarray) -> np.ndarray:
        features, space, right = self.features, self.space, left.T
        by_slot = sum(slots.T @ right[rows] for rows, slots in self._slots(right.dtype))
        by_item = one_hot(features.items[:, : space.item_columns], len(space.item_table)).T @ right
        by_token = [] if features.tokens is None else [features.tokens.T @ self._narrowed(right)]
        by_value = features.values.T @ self._narrowed(right)
        return np.vstack([by_slot, by_value, space.item_table.T @ by_item, *by_token]).T

    def _narrowed(self, factor: np.ndarray) -> np.ndarray:
        """A product with float64 would first copy all the rows' text and vectors into that type."""
        return factor.astype(np.float32, copy=False) if self.space.wide else factor

    def _slots(self, dtype: np.dtype) -> Iterator[tuple[slice, sparse.csr_array]]:
        """The one-hot columns, for runs of rows that fit the processor's cache."""
        ids, slots = self.features.ids, self.space.slots
        step = max(_CACHED_ENTRIES, 4 * slots) // max(ids.shape[1], 1)
        for rows in (slice(first, first + step) for first in range(0, len(ids) or 1, step)):
            yield rows, one_hot(ids[rows], slots, _ones(1 << ids[rows].size.bit_length(), dtype))


class PlainRows(NamedTuple):
    """Encoded rows for a model that multiplies no design, in NumPy or in TensorFlow."""

    ids: Array
    """int32 [rows, id columns]"""
    numbers: Array
    """float32 [rows, columns]: the plain values, and then the item's vector."""
    token_rows: Array
    token_slots: Array
    """Both are int32, with an entry for each word or item of each row."""

    @staticmethod
    def of(features: Features) -> PlainRows:
        """The `features` are from `flat_features`."""
        tokens = sparse.coo_array((0, 0)) if features.tokens is None else features.tokens.tocoo()
        ids, rows, slots = (one.astype(np.int32) for one in (features.ids, *tokens.coords))
        return PlainRows(ids, features.values, rows, slots)


def flat_features(design: Matrix | Design, space: FeatureSpace) -> Features:
    """The reverse of `design_of`, for a `space` with no item table: an item's vector is among the values."""
    if isinstance(design, Design):
        own, numbers = design.features, [design.features.values]
        numbers += [design.space.item_table[own.items[:, 0]]] if design.space.item_columns else []
        return Features(own.ids, np.hstack(numbers, dtype="<f4"), own.items[:, :0], tokens=own.tokens)
    slots = sparse.csr_array(design[:, : space.slots]).sorted_indices()
    ids = slots.indices.reshape(design.shape[0], space.id_columns).astype(space.id_dtype)
    values = dense(design[:, space.slots : space.first_token]).astype("<f4")
    tokens = sparse.csr_array(design[:, space.first_token :], dtype="<f4") if space.token_slots else None
    return Features(ids, values, np.zeros((len(ids), 0), "<i4"), tokens=tokens)


def matrix_rows(design: Matrix | Design, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Matrix]]:
    """These `rows` of a design, written out in one or more runs that are small enough to hold."""
    entries = 1
    if isinstance(design, Design):
        entries += (design.space.item_table.shape[1] + design.space.row_entries) // _PLAIN_COLUMNS
    for run in np.array_split(rows, 1 + len(rows) * entries // _ROWS_AT_ONCE):
        yield (
            run,
            design_of(design.features.take(run), design.space) if isinstance(design, Design) else design[run],
        )
