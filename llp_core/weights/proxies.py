"""Clusters of rows as proxies, for the pipeline and the API alike."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix, dense
from llp_core.data.design import Design, matrix_rows

CLUSTERED_ROWS = 10_000
_CLUSTERED_INPUTS = 4096


@dataclass(frozen=True)
class Clusters:
    inputs: np.ndarray
    """The inputs that the centres use: those that most rows have."""
    centres: np.ndarray
    """[clusters, inputs]"""

    @staticmethod
    def fit(sample: Matrix, weights: np.ndarray | None, count: int, seed: int) -> Clusters:
        """By k-means. Like rows are merged and sorted first, so their order and repeats do not matter."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        random = np.random.default_rng(seed)
        keys = (sample @ random.normal(size=sample.shape[1])).round(9)
        _, rows, kinds = np.unique(keys, return_index=True, return_inverse=True)
        masses = np.bincount(kinds, weights)
        kept = np.flatnonzero(masses)
        kept = kept[:: -(-len(kept) // CLUSTERED_ROWS)]
        points, masses = sample[rows[kept]], masses[kept]
        inputs = np.sort(np.argsort(-(masses @ (points != 0)), kind="stable")[:_CLUSTERED_INPUTS])
        points = points[:, inputs]
        if not isinstance(points, np.ndarray):  # scikit-learn takes only 32-bit indices
            points = sparse.csr_array((points.data, *sparse.safely_cast_index_arrays(points)), points.shape)
        # One thread, because sums taken in another order would move the centres in their last digits.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = KMeans(min(count, len(kept)), n_init=1, max_iter=15, random_state=seed)
            found.fit(points, sample_weight=masses)
        return Clusters(inputs, found.cluster_centers_[np.unique(found.labels_)].astype(np.float32))

    @property
    def count(self) -> int:
        return len(self.centres)

    def nearest(self, design: Matrix | Design, rows: int) -> np.ndarray:
        """Each row's cluster: that whose centre c has the largest x.c - |c|^2 / 2."""
        kernel, halves = np.ascontiguousarray(self.centres.T), np.sum(self.centres**2, axis=1) / 2
        runs = (
            matrix[:, self.inputs].astype(np.float32) for _, matrix in matrix_rows(design, np.arange(rows))
        )
        return np.concatenate([(dense(run @ kernel) - halves).argmax(axis=1) for run in runs])
