"""Matching a model's level and confidence to the totals."""

import numpy as np
from scipy import optimize, sparse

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
    """[outputs]: added to `logits`, it makes the predictions add up to the totals.

    A noisy or hidden count is taken at its expected value given the report. As far as the counts are in
    doubt, each class also gets the half row that keeps the constant predictor off 0.
    """
    shift, classes = np.zeros(totals.outputs), max(totals.outputs, 2)
    for _ in range(100):
        shares = chances(NUMPY, logits + shift)
        sums, variances = membership @ shares, membership @ (shares * (1 - shares)) + 1e-12
        counts, noise = totals.equivalent(sums)
        trust = variances / (variances + noise + totals.overdispersion[:, None])
        information, rate = np.sum(trust * variances, axis=0), shares.mean(axis=0)
        doubt = 1 - information / variances.sum(axis=0)
        missing = np.sum(trust * (counts - sums), axis=0) + doubt * (1 - classes * rate) / 2
        # Half steps where classes compete, since each one's own slope then understates the response.
        step = (
            missing / (information + doubt * classes * rate * (1 - rate) / 2 + 1e-9) / min(totals.outputs, 2)
        )
        step -= step.mean() if totals.outputs > 1 else 0
        shift += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-5:
            break
    return shift
