"""What a loss sees: some bags and their totals, in NumPy or in TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from llp_core.arrays import NUMPY, Array, clip
from llp_core.data.parts import Part
from llp_core.data.totals import Totals
from llp_core.families import Family

NOISE_FLOOR = 1e-4
"""The variance allowed even to an exact count, in fitting, tuning, conditioning and intervals alike.

It keeps the tilts finite, and the covariance of exact reports over the same rows invertible.
"""


class Counts(NamedTuple):
    """`Totals` as columns: `sizes` is [bags, 1], and the others are [bags, outputs]."""

    sizes: Array
    low: Array
    high: Array
    noise: Array
    """Variance of all the noise on a count."""

    @staticmethod
    def of(totals: Totals) -> Counts:
        low, high = totals.low, totals.high
        if totals.outputs > 1:  # noisy counts of all classes are moved equally, until they add up to the size
            excess = (low.sum(axis=1) - totals.sizes) * (low == high).all(axis=1) / totals.outputs
            low, high = low - excess[:, None], high - excess[:, None]
        noise = totals.published.noise + totals.extra_variance + NOISE_FLOOR
        return Counts(*(column.astype(np.float64) for column in (totals.sizes[:, None], low, high, noise)))

    def nearest(self, xp: Any, sums: Array) -> Array:
        """The published count, or the point of a hidden one's range that is nearest to `sums`."""
        return clip(xp, sums, self.low, self.high)


@dataclass(frozen=True)
class Batch:
    xp: Any
    family: Family
    total: Callable[[Array], Array]
    """Sums [rows, columns] within each bag, each row times its weight."""
    spread: Callable[[Array], Array]
    """From [bags, columns] to [rows, columns]: each row gets the sum over the bags that it is in."""
    counts: Counts
    weight: Array
    """[bags, 1]: how many times each bag's loss counts. A tuple of bags has the weight of its first."""
    tuples: Array = None
    """[tuples, distributions]: positions of the bags that are combined into generalized bags."""
    draws: Array = None
    """[tuples, draws, rank]: random numbers that W's factor turns into weights. Unset: their expectation."""
    tilt_steps: int = 7
    """Newton steps for the tilts. A compiled graph cannot stop when they have converged."""
    row_weights: Array = 1.0
    """[rows, 1]: how many like rows each one stands for."""

    @staticmethod
    def of(part: Part, totals: Totals, counts: Counts | None = None) -> Batch:
        counts, ones = counts or Counts.of(totals), np.ones((len(totals), 1))
        return Batch(NUMPY, totals.family, part.total, part.spread, counts, ones, row_weights=part.weights)

    def mean(self, logits: Array) -> Array:
        return self.family.mean(self.xp, logits)

    def to_logits(self, means: Array, by_sum: Array) -> Array:
        """From a gradient in the bags' sums to the gradient in their rows' logits."""
        return self.family.covariance_times(self.xp, means, self.spread(by_sum))


Loss = Callable[[Batch, Array], tuple[Array, Array]]
"""From a batch and its rows' logits [rows, outputs] to the loss and its gradient in those logits.

The gradient leaves out each row's weight (`row_weights`), by which the caller multiplies it.
"""
