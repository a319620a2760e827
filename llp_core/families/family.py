"""How a row's label is distributed, given the model's output (its logit): a natural exponential family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from llp_core.arrays import Array


class Family(ABC):
    """Logits and means are [rows, outputs]. A row's label y has log probability y logit - cumulant(logit)."""

    is_amount = False
    is_discrete = True
    negligible_noise = 0.0
    """A total whose noise has no more than this variance is taken as it is."""
    largest_prior_variance = 1.0
    """The weakest penalty, as a weight's variance. Larger effects are more often confounded than real."""

    @abstractmethod
    def mean(self, xp: Any, logits: Array) -> Array:
        """The expected label: for classes, their probabilities."""

    @abstractmethod
    def cumulant(self, xp: Any, logits: Array) -> Array:
        """The log of the normalising constant, with one column. Its gradient is the mean."""

    @abstractmethod
    def link(self, means: np.ndarray) -> np.ndarray:
        """Logits that give these means."""

    @abstractmethod
    def variance(self, means: Array) -> Array:
        """The variance of a label with these means."""

    @abstractmethod
    def variance_derivative(self, means: Array) -> Array: ...

    @abstractmethod
    def log_ways(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The part of log P(total of `sizes` like rows) that depends on the total but not on the logit."""

    @abstractmethod
    def support(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that a total can be."""

    @property
    def allows_losses(self) -> bool:
        """Whether a label can be negative without limit."""
        return bool(np.isinf(self.support(np.ones(1))[0]).all())

    def unit(self, dispersion: float) -> float:
        """In this unit, labels with `dispersion` times the family's variance have just that variance."""
        return 1.0

    def logit_change(self, unit: float) -> tuple[float, float]:
        """The shift and the factor that turn logits into those of the label divided by `unit`."""
        return 0.0, 1.0

    def rate_prior(self, rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the curvature, in the logit, of a weak log prior on the overall `rate`."""
        return 0 * rate, 0 * rate

    @property
    def marginal(self) -> Family:
        """The family of one output taken alone. It works on each element of an array of any shape."""
        return self

    def covariance_times(self, xp: Any, means: Array, vectors: Array) -> Array:
        """Each row's covariance times its vector. That matrix is also the Jacobian of `mean`."""
        return self.variance(means) * vectors

    def tilt_curvature(self, xp: Any, sizes: Array, sums: Array, variances: Array) -> Array:
        """For each output, a safe bound on the derivative of a bag's `sums` in a shift of its logits."""
        return variances

    def with_every_class(self, xp: Any, sums: Array, sizes: Array) -> list[tuple[Array, float]]:
        """A bag's `sums`, and those of any class that has no output, each with its derivative in `sums`."""
        return [(sums, 1.0)]

    def peak_weight(self, xp: Any, totals: Array, sizes: Array) -> Array:
        """The weight of each total's peak term (see `objectives.likelihood`). Amounts have none."""
        return 0.0
