"""Bags that are kept from a flexible model, since on those that it has fitted it always looks right."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from llp_core.data.problem import Problem
from llp_core.linearisation.shifts import Residuals, estimate_shifts
from llp_core.objectives.batch import NOISE_FLOOR
from llp_core.objectives.stand_ins import StandIns
from llp_core.objectives.tilts import TiltedRows, solve_tilts
from llp_core.selection.calibration import best_slope
from llp_core.selection.errors import bag_errors

FLEXIBLE_SHIFTS = 0.05
"""The share of a linear model's shifts that trees and Keras networks allow for. The rest may be theirs to
explain. Without any, the largest bags would decide the model. Set with the trees' other constants."""
_FEWEST_JUDGING_BAGS = 5


def judging_bags(bags: int, seed: int) -> np.ndarray:
    """A mask of a fifth of the bags, or of none if a fifth would be too few to judge by."""
    fifth = bags // 5
    return np.random.default_rng(seed).permutation(bags) < fifth * (fifth >= _FEWEST_JUDGING_BAGS)


def held_out_errors(scored: Problem, held_out: np.ndarray) -> np.ndarray:
    """`bag_errors` of the bags of that mask, where the design is a model's logits.

    Other reports cover those bags' rows too, and a flexible model can learn the rows' labels by heart from
    them. So the predictions are first made to agree with the other bags, which leaves that no advantage.
    """
    judging, rest = (scored.take(np.flatnonzero(mask)) for mask in (held_out, ~held_out))
    if scored.overlap:
        rows, start = TiltedRows.of(rest.split()), np.zeros(rest.totals.low.shape)
        dual, _ = solve_tilts(rows, StandIns.of(rest.totals), start, 1e-2)
        judging = replace(judging, design=scored.design + rest.membership.T @ dual.tilts)
    return bag_errors(judging.totals, judging.sums()[0])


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
