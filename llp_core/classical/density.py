"""Kernel density estimation, a baseline of "Estimating Labels from Label Proportions"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.metrics import euclidean_distances
from sklearn.utils import gen_batches

from llp_core.arrays import Matrix
from llp_core.classical.base import (
    ClassicalClassifier,
    as_logits,
    check_positive,
    mean_map_targets,
)
from llp_core.classical.kernel import LANDMARKS, median_distance, sample_rows
from llp_core.data.problem import Problem

_BANDWIDTHS = 2.0 ** np.arange(-5, 0.5, 0.5)
_BATCH_ROWS = 256
_LEAST_ODDS = 1e-3


@dataclass(frozen=True)
class Densities:
    centres: Matrix
    masses: np.ndarray
    """[centres, classes]: each row's weight in each class's density. Some are negative."""
    bandwidth: float

    def logits(self, design: Matrix) -> np.ndarray:
        batches = gen_batches(design.shape[0], _BATCH_ROWS)
        return np.vstack([as_logits(self._densities(design[batch])) for batch in batches])

    def _densities(self, design: Matrix) -> np.ndarray:
        squares = euclidean_distances(design, self.centres, squared=True)
        densities = special.softmax(-squares / (2 * self.bandwidth**2), axis=1) @ self.masses
        return (densities / densities.max(axis=1, keepdims=True)).clip(_LEAST_ODDS)


def likeliest_bandwidth(design: Matrix) -> float:
    """The bandwidth with the best leave-one-out likelihood. A row's exact copies are left out with it."""
    unit = median_distance(design)
    squares = euclidean_distances(design, squared=True) / unit**2
    squares[squares < 1e-10] = np.inf
    likelihoods = [
        special.logsumexp(-squares / (2 * width**2), axis=1).mean() - design.shape[1] * np.log(width)
        for width in _BANDWIDTHS
    ]
    return unit * _BANDWIDTHS[np.argmax(likelihoods)]


class KernelDensityClassifier(ClassicalClassifier):
    """Estimates each bag's density with a Gaussian kernel, and solves for the classes' densities."""

    most_rows = 50_000

    def __init__(
        self, bandwidth: float | None = None, prior: Sequence[float] | None = None, random_state: int = 0
    ) -> None:
        self.bandwidth = bandwidth
        self.prior = prior
        self.random_state = random_state

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Densities:
        check_positive(bandwidth=self.bandwidth)
        masses = mean_map_targets(problem)
        bandwidth = self.bandwidth or likeliest_bandwidth(sample_rows(problem.design, LANDMARKS, rng))
        return Densities(problem.design, masses, bandwidth)
