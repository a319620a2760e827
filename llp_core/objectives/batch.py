"""What a loss sees: some bags, their totals, and the few array operations of NumPy or TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from llp_core.data.problem import Matrix
from llp_core.data.totals import Totals

Array = Any
"""A NumPy array or a TensorFlow tensor."""

NOISE_FLOOR = 0.01
"""Variance allowed even to an exact count, which keeps the tilts finite."""


def _segment_sum(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, values.shape[-1]))
    np.add.at(sums, segments, values)
    return sums


def _softplus(logits: np.ndarray) -> np.ndarray:
    """In one buffer. Past 80 it equals its argument."""
    result = np.minimum(logits, 80.0)
    np.log1p(np.exp(result, out=result), out=result)
    return np.maximum(result, logits, out=result)


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("abs", "arctan2", "cos", "exp", "log", "sign", "sin", "sqrt")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "roll", "where")},
    **{name: getattr(special, name) for name in ("i0e", "i1e", "logsumexp", "softmax")},
    sum=np.ndarray.sum,
    constant=np.asarray,
    take=lambda values, positions: values[positions],
    segment_sum=_segment_sum,
    sigmoid=special.expit,
    softplus=_softplus,
)


def clip(xp: Any, values: Array, low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(values, low), high)


def chances(xp: Any, logits: Array) -> Array:
    return xp.sigmoid(logits) if logits.shape[1] == 1 else xp.softmax(logits, axis=1)


def log_partition(xp: Any, logits: Array) -> Array:
    """[rows, 1], whose slope in the logits is `chances`."""
    return xp.softplus(logits) if logits.shape[1] == 1 else xp.logsumexp(logits, axis=1, keepdims=True)


def through_link(xp: Any, shares: Array, slope: Array) -> Array:
    """A slope in the chances as one in the logits. The Jacobian is symmetric, so it maps both ways."""
    if shares.shape[1] == 1:
        return shares * (1 - shares) * slope
    return shares * (slope - xp.sum(shares * slope, axis=1, keepdims=True))


class Counts(NamedTuple):
    """`Totals` as columns: `sizes` is [bags, 1], and the others are [bags, outputs]."""

    sizes: Array
    low: Array
    high: Array
    noise: Array
    """Variance of all the noise on a count."""

    @staticmethod
    def of(totals: Totals, floor: float = NOISE_FLOOR) -> Counts:
        low, high = totals.low, totals.high
        if totals.outputs > 1:  # noisy counts of every class give up equal parts of what they have too much
            excess = (low.sum(axis=1) - totals.sizes) * (low == high).all(axis=1) / totals.outputs
            low, high = low - excess[:, None], high - excess[:, None]
        noise = totals.published.noise + totals.extra_variance[:, None] + floor
        return Counts(*(column.astype(np.float64) for column in (totals.sizes[:, None], low, high, noise)))

    def nearest(self, xp: Any, sums: Array) -> Array:
        """The published count, or the point of a hidden one's range that is nearest to `sums`."""
        return clip(xp, sums, self.low, self.high)


@dataclass(frozen=True)
class Batch:
    xp: Any
    total: Callable[[Array], Array]
    """Sums [rows, columns] within each bag."""
    spread: Callable[[Array], Array]
    """The transpose: gives each row the sum of its bags' [bags, columns]."""
    counts: Counts
    weight: Array
    """[bags, 1]: how many times each bag's loss counts. A tuple counts as its first bag does."""
    tuples: Array = None
    """[tuples, distributions]: positions of the bags that are combined into generalized bags."""
    draws: Array = None
    """[tuples, draws, rank], with unit covariance. Unset: the expectation over Gaussian draws."""

    @staticmethod
    def of(membership: Matrix, totals: Totals) -> Batch:
        weight = np.ones((len(totals), 1))
        return Batch(NUMPY, membership.__matmul__, membership.T.__matmul__, Counts.of(totals), weight)


Loss = Callable[[Batch, Array], tuple[Array, Array]]
"""From a batch and its rows' logits [rows, outputs] to the loss and its slope in those logits."""
