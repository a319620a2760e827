"""Matching a model's level and confidence to the totals."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from llp_core.arrays import NUMPY, dense
from llp_core.data.problem import Problem, SplitProblem
from llp_core.data.totals import Totals
from llp_core.objectives.whole import separate_loss
from llp_core.selection.sampling import with_thinning_noise

_SOFTEST = 0.25
_FEW_ROWS, _MANY_ROWS = 100, 1000
"""Between these, a class with a handful of rows comes to count as rare."""


def best_slope(scored: Problem, shifts: np.ndarray | None = None) -> float:
    """The factor on the logits, `scored.design`, under which the counts are likeliest, if it is below 1.

    That happens where a feature tells more about a whole bag than about a row. A slope above 1 would only
    undo the penalty. Where bags have `shifts`, none counts for more than one at the upper quartile, or the
    shifts of the few largest would decide the slope.
    """
    logits, bags = dense(scored.design), len(scored.totals)
    mean = np.average(logits, axis=0, weights=scored.weights)
    means = scored.totals.family.mean(NUMPY, logits)
    scored = with_thinning_noise(scored, means)
    if shifts is not None:
        totals, variances = scored.totals, scored.total(scored.totals.family.variance(means))
        excess = 1 + shifts.take(totals.grouping, mode="clip")[:, None] * variances
        extra = variances * np.maximum(excess / np.quantile(excess, 0.75, axis=0) - 1, 0)
        scored = replace(scored, totals=replace(totals, overdispersion=totals.overdispersion + extra))
    loss, centred = separate_loss(scored.split(whole=True), exact=False), logits - mean

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, (gradient,) = loss([point[0] * centred + point[1:]])
        gradient = gradient * scored.row_weights
        return value / bags, np.r_[np.sum(gradient * centred), gradient.sum(axis=0)] / bags

    start = np.r_[1, mean + intercept_shift(scored.split(whole=True))]
    bounds = [(_SOFTEST, 1), *[(None, None)] * logits.shape[1]]
    return float(optimize.minimize(evaluate, start, jac=True, bounds=bounds, tol=1e-3).x[0])


def slope_under_shifts(totals: Totals, shifts: np.ndarray) -> float:
    """The slope of a logistic curve that is averaged over the bags' `shifts`, as far as the totals show them.

    Where whole bags move for reasons that no feature explains, part of what the features seem to do is of
    that kind too, and does not hold for single rows.
    """
    if totals.family.is_amount:
        return 1.0
    variances = shifts.take(totals.grouping, mode="clip")
    ratios = variances * totals.sizes * totals.row_variance
    shown = np.bincount(totals.grouping, variances * ratios / (1 + ratios))
    return float(1 + np.pi / 8 * np.sum(shown / np.maximum(np.bincount(totals.grouping), 1))) ** -0.5


def intercept_shift(scored: SplitProblem, slope: float = 1.0) -> np.ndarray:
    """[outputs]: added to `slope` times the `scored` logits, it makes the predictions meet the totals.

    A noisy or hidden count is taken at its expected value given the report. As far as the counts are in
    doubt, or few among many rows, each class also gets the half row that keeps the constant predictor off 0.
    In a tiny table that half row would move the rate visibly from what exact totals say.
    """
    totals = scored.totals

    def doubt(information: np.ndarray, if_exact: np.ndarray) -> np.ndarray:
        rarity = np.exp(-information / 5) * np.interp(totals.sizes.sum(), (_FEW_ROWS, _MANY_ROWS), (0, 1))
        return np.maximum(1 - information / if_exact, rarity)

    return totals.level(
        totals.family, lambda shift: scored.sums(lambda logits: slope * logits + shift), doubt
    ).shift
