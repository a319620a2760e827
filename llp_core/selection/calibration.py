"""Matching a model's level and confidence to the totals."""

import numpy as np
from scipy import optimize, sparse, special

from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.objectives.batch import NUMPY, chances
from llp_core.training.full_batch import separate_loss

_SOFTEST = 0.25


def calibrate(logits: np.ndarray, membership: sparse.csr_array, totals: Totals) -> tuple[np.ndarray, float]:
    """The shift [outputs] and the slope for the logits. Every row must be in a bag.

    The slope is the one under which the counts are likeliest, if that is below 1. This happens where a
    feature tells more about a whole bag than about a row. A slope above 1 would only undo the penalty.
    """
    loss = separate_loss(Problem(logits, membership, totals), exact=False)
    centred = logits - logits.mean(axis=0)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(point[0] * centred + point[1:])
        return value / len(totals), np.r_[np.sum(gradient * centred), gradient.sum(axis=0)] / len(totals)

    start = np.r_[1, logits.mean(axis=0) + intercept_shift(logits, membership, totals)]
    bounds = [(_SOFTEST, 1), *[(None, None)] * totals.outputs]
    slope = float(optimize.minimize(evaluate, start, jac=True, bounds=bounds, tol=1e-3).x[0])
    return intercept_shift(slope * logits, membership, totals), slope


def intercept_shift(logits: np.ndarray, membership: sparse.csr_array, totals: Totals) -> np.ndarray:
    """[outputs]: added to `logits`, it makes the bags' residuals sum to zero. Noisy counts weigh less."""
    chance = totals.sizes * totals.row_variance
    trust = chance / (chance + totals.noise)
    row_trust = membership.T @ trust
    shift = np.zeros(totals.outputs)
    for _ in range(50):
        shares = chances(NUMPY, logits + shift)
        sums, variances = membership @ shares, shares * (1 - shares)
        missing = trust @ (expected_counts(totals, sums, membership @ variances) - sums)
        # Half steps where classes compete, since each one's own slope then understates the response.
        step = missing / (row_trust @ variances + 1e-3) / min(totals.outputs, 2)
        shift += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-5:
            break
    return shift


def expected_counts(totals: Totals, sums: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The published counts and, for hidden ones, the mean within the range of a normal count.

    The range's nearest point would be biased wherever hiding cuts off one side of the likely counts.
    """
    deviation = np.sqrt(variances + totals.noise[:, None] + 1e-9)
    start = np.where(totals.low > 0, totals.low - 0.5 - sums, -np.inf) / deviation
    stop = np.where(totals.high < totals.sizes[:, None], totals.high + 0.5 - sums, np.inf) / deviation
    mass = special.ndtr(stop) - special.ndtr(start)
    pull = (np.exp(-(start**2) / 2) - np.exp(-(stop**2) / 2)) / np.sqrt(2 * np.pi) / np.maximum(mass, 1e-9)
    return np.clip(sums + deviation * pull, totals.low, totals.high)
