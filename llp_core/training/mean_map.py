"""Mean Map's convex fit on stored rows, given the mean operator that the bag means yield."""

import numpy as np

from llp_core.data.problem import Matrix
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, chances, log_partition
from llp_core.objectives.penalty import Penalty
from llp_core.training.full_batch import Solution
from llp_core.training.lbfgs import minimise


def fit_mean_map(
    design: Matrix, rows: int, operator: np.ndarray, rate: np.ndarray, penalty: Penalty
) -> Solution:
    """Logistic regression on so many `rows`, whose labels enter only through the mean of features x label.

    `operator` [width, outputs] is that mean. The other term of the likelihood needs no labels, so `design`
    may be a sample of the rows.
    """
    moments = rows * np.vstack([operator, rate])
    scale = rows / design.shape[0]

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = point.reshape(moments.shape)
        logits = design @ weights[:-1] + weights[-1]
        shares = scale * chances(NUMPY, logits)
        pull = penalty.slopes(NUMPY, [weights[:-1]])[0]
        value = scale * log_partition(NUMPY, logits).sum() - np.sum(moments * weights)
        gradient = np.vstack([design.T @ shares + pull, shares.sum(axis=0)]) - moments
        return value + np.sum(pull * weights[:-1]) / 2, gradient.ravel()

    curvature = (
        scale * np.r_[(design * design).sum(axis=0), design.shape[0]] / 4 + np.r_[penalty.ridge, 0] + 1
    )
    diagonal = np.repeat(curvature, len(rate))
    minimum = minimise(evaluate, np.zeros(moments.size), lambda _: lambda slope: slope / diagonal, 300, 1e-3)
    weights = minimum.point.reshape(moments.shape)
    losses = [float(value) / rows for value in minimum.values]
    return Solution(Network((weights[:-1],), (weights[-1],)), losses, minimum.converged)
