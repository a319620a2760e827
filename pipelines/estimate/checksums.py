"""Checking that the rows which `estimate` reads again are those that the run's totals count.

The check compares encoded rows, and not files. So the user may move or convert a file, or add a column to it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from llp_core.data.features import Features

_TOLERANCE = 1e-5
"""For each row. A numeric feature may be rounded differently on another machine."""


@dataclass(frozen=True)
class BagChecksums:
    """Each bag's sum of a wave of its rows' features. A changed row moves it by about the row's weight."""

    sums: np.ndarray

    @staticmethod
    def of(features: Features, membership: sparse.sparray) -> BagChecksums:
        random, columns = np.random.default_rng(0), [features.ids, features.values, features.items]
        columns += [] if features.tokens is None else [features.tokens]
        phases = sum(part.astype(np.float64) @ random.normal(size=part.shape[1]) for part in columns)
        return BagChecksums(membership @ (np.cos(phases) * np.ravel(features.row_weights)))

    def merge(self, other: BagChecksums) -> BagChecksums:
        return BagChecksums(self.sums + other.sums)

    def count_changed(self, other: BagChecksums, sizes: np.ndarray) -> int:
        return int(np.sum(np.abs(self.sums - other.sums) > _TOLERANCE * sizes))
