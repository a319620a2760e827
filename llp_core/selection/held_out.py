"""Bags that are kept from a flexible model, since on those that it has fitted it always looks right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from llp_core.data.problem import Problem
from llp_core.linearisation.shifts import Residuals, estimate_shifts
from llp_core.objectives.batch import NOISE_FLOOR
from llp_core.selection.calibration import best_slope

FLEXIBLE_SHIFTS = 0.05
"""The share of a linear model's shifts that trees and Keras networks allow for. The rest may be theirs to
explain. Without any, the largest bags would decide the model. Set with the trees' other constants."""
_FEWEST_JUDGING_BAGS = 5


def judging_bags(bags: int, seed: int) -> np.ndarray:
    """A mask of a fifth of the bags, or of none if a fifth would be too few to judge by."""
    fifth = bags // 5
    return np.random.default_rng(seed).permutation(bags) < fifth * (fifth >= _FEWEST_JUDGING_BAGS)


@dataclass(frozen=True)
class Unseen:
    scored: Problem
    """Bags that a model was not fitted to. The design is that model's logits."""

    @property
    def slope(self) -> float:
        return best_slope(self.scored)

    @property
    def shifts(self) -> np.ndarray:
        """[groupings]: the variance of the bags' shifts."""
        totals, (sums, variances) = self.scored.totals, self.scored.sums()
        counts, noise = totals.equivalent(sums)
        noise = noise + totals.extra_variance + NOISE_FLOOR
        columns = (counts - sums) ** 2, np.ones(sums.shape), variances, noise, variances
        grouping = np.repeat(totals.grouping, totals.outputs)
        return estimate_shifts(Residuals(*map(np.ravel, columns)), grouping, totals.family).likeliest
