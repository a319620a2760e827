"""The Gaussian kernel as explicit features, so that one linear fit serves both kernels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.metrics import pairwise_distances
from sklearn.utils import gen_batches

from llp_core.arrays import Matrix
from llp_core.errors import InputError

LANDMARKS = 500
BATCH_ROWS = 2048


def sample_rows(design: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    return design[np.sort(rng.permutation(design.shape[0])[:count])]


def median_distance(design: Matrix) -> float:
    """The median distance between two rows, not counting identical ones."""
    distances = pairwise_distances(design)
    apart = distances[distances > 1e-6 * distances.max()]
    if not apart.size:
        raise InputError("All rows of X are the same, so a kernel cannot tell them apart.")
    return float(np.median(apart))


@dataclass(frozen=True)
class GaussianFeatures:
    """Features whose dot product is exp(-|x - x'|^2 / (2 s^2)). Past 500 rows, a sample approximates it."""

    axes: KernelPCA

    @staticmethod
    def fit(design: Matrix, width: float, rng: np.random.Generator) -> GaussianFeatures:
        """s is `width` times the median distance between rows."""
        landmarks = sample_rows(design, LANDMARKS, rng)
        gamma = 0.5 / (width * median_distance(landmarks)) ** 2
        return GaussianFeatures(KernelPCA(kernel="rbf", gamma=gamma, eigen_solver="dense").fit(landmarks))

    def transform(self, design: Matrix) -> np.ndarray:
        useful = self.axes.eigenvalues_ > 1e-7 * self.axes.eigenvalues_[0]
        batches = gen_batches(design.shape[0], BATCH_ROWS)
        return np.vstack([self.axes.transform(design[batch])[:, useful] for batch in batches])
