"""Matching a model's level and confidence to the totals."""

import numpy as np
from scipy import optimize

from llp_core.arrays import NUMPY, dense
from llp_core.data.problem import Problem
from llp_core.optimisers.full_batch import separate_loss

_SOFTEST = 0.25


def best_slope(scored: Problem) -> float:
    """The factor on the logits, `scored.design`, under which the counts are likeliest, if it is below 1.

    That happens where a feature tells more about a whole bag than about a row. A slope above 1 would only
    undo the penalty.
    """
    logits, bags = dense(scored.design), len(scored.totals)
    loss, centred = separate_loss(scored, exact=False), logits - logits.mean(axis=0)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(point[0] * centred + point[1:])
        return value / bags, np.r_[np.sum(gradient * centred), gradient.sum(axis=0)] / bags

    start = np.r_[1, logits.mean(axis=0) + intercept_shift(scored)]
    bounds = [(_SOFTEST, 1), *[(None, None)] * logits.shape[1]]
    return float(optimize.minimize(evaluate, start, jac=True, bounds=bounds, tol=1e-3).x[0])


def intercept_shift(scored: Problem) -> np.ndarray:
    """[outputs]: added to the logits, `scored.design`, it makes the predictions add up to the totals.

    A noisy or hidden count is taken at its expected value given the report. As far as the counts are in
    doubt, each class also gets the half row that keeps the constant predictor off 0.
    """
    totals, membership, family = scored.totals, scored.membership, scored.totals.family
    shift, classes = np.zeros(totals.outputs), max(totals.outputs, 2)
    for _ in range(100):
        means = family.mean(NUMPY, scored.design + shift)
        sums, variances = membership @ means, membership @ family.variance(means) + 1e-12
        counts, noise = totals.equivalent(sums)
        trust = variances / (variances + noise + totals.overdispersion[:, None])
        information, rate = np.sum(trust * variances, axis=0), means.mean(axis=0)
        doubt = 1 - information / variances.sum(axis=0)
        missing = np.sum(trust * (counts - sums), axis=0) + doubt * (1 - classes * rate) / 2
        # Half steps where classes compete, since each one's own variance then understates the response.
        step = (
            missing / (information + doubt * classes * rate * (1 - rate) / 2 + 1e-9) / min(totals.outputs, 2)
        )
        step -= step.mean() if totals.outputs > 1 else 0
        shift += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-5:
            break
    return shift
