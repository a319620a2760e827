"""Labels that are numbers, such as revenue.

Both families are used as quasi-likelihoods: only the mean, and how the variance grows with it, need be right.
They take the amount in a unit that gives it the family's own variance, so one penalty suits any currency.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from llp_core.arrays import Array
from llp_core.families.family import Family
from llp_core.tables import AMOUNT_FAMILIES

_LARGEST_LOGIT = 60.0


class Gaussian(Family):
    """The identity link: any real amount, with one variance for all rows."""

    is_amount, is_discrete = True, False
    # The unit is the rows' residual deviation, and an effect may be many times that.
    largest_prior_variance = 1e3

    def mean(self, xp: Any, logits: Array) -> Array:
        return logits

    def cumulant(self, xp: Any, logits: Array) -> Array:
        return logits**2 / 2

    def link(self, means: np.ndarray) -> np.ndarray:
        return means

    def variance(self, means: Array) -> Array:
        return 0 * means + 1

    def variance_derivative(self, means: Array) -> Array:
        return 0 * means

    def log_ways(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return -(totals**2) / (2 * sizes)

    def support(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -np.inf * sizes, np.inf * sizes

    def unit(self, dispersion: float) -> float:
        return dispersion**0.5

    def logit_change(self, unit: float) -> tuple[float, float]:
        return 0.0, 1 / unit


class Poisson(Family):
    """The log link: an amount that is never negative, with a variance that grows as the mean does.

    For revenue the unit is about one purchase, so a total in that unit is nearly a count of purchases.
    """

    is_amount = True
    negligible_noise = 0.25  # a sum over whole units would round a small purchase away

    def mean(self, xp: Any, logits: Array) -> Array:
        return xp.exp(xp.minimum(logits, _LARGEST_LOGIT))

    def cumulant(self, xp: Any, logits: Array) -> Array:
        return self.mean(xp, logits) * (1 + xp.relu(logits - _LARGEST_LOGIT))

    def link(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(means, 1e-15))

    def variance(self, means: Array) -> Array:
        return means

    def variance_derivative(self, means: Array) -> Array:
        return 0 * means + 1

    def log_ways(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return totals * np.log(sizes) - special.gammaln(totals + 1)

    def support(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 0 * sizes, np.inf * sizes

    def unit(self, dispersion: float) -> float:
        return dispersion

    def logit_change(self, unit: float) -> tuple[float, float]:
        return -float(np.log(unit)), 1.0


AMOUNT_FAMILIES.add("identity", Gaussian())
AMOUNT_FAMILIES.add("log", Poisson())
