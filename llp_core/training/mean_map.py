"""Mean Map's convex fit on stored rows, given the mean operator that the bag means yield."""

from collections.abc import Callable, Iterable

import numpy as np

from llp_core.data.problem import Matrix
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, chances, log_partition
from llp_core.objectives.penalty import Penalty
from llp_core.training.full_batch import Solution
from llp_core.training.lbfgs import minimise

_STEPS = 500
_TOLERANCE_PER_ROW = 1e-7


def fit_mean_map(
    designs: Callable[[], Iterable[Matrix]],
    rows: int,
    operator: np.ndarray,
    rate: np.ndarray,
    penalty: Penalty,
) -> Solution:
    """Logistic regression on so many `rows`, whose labels enter only through the mean of features x label.

    `operator` [width, outputs] is that mean. `designs` yields the rows that it is over, a chunk at a time.
    """
    moments = rows * np.vstack([operator, rate])
    squares = np.sum([np.r_[(design * design).sum(axis=0), design.shape[0]] for design in designs()], axis=0)
    scale = rows / squares[-1]

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = point.reshape(moments.shape)
        pull = np.vstack([penalty.slopes(NUMPY, [weights[:-1]])[0], 0 * rate])
        value, gradient = np.sum((pull / 2 - moments) * weights), pull - moments
        for design in designs():
            logits = design @ weights[:-1] + weights[-1]
            shares = scale * chances(NUMPY, logits)
            value += scale * log_partition(NUMPY, logits).sum()
            gradient += np.vstack([design.T @ shares, shares.sum(axis=0)])
        return value, gradient.ravel()

    curvature = np.repeat(scale * squares / 4 + np.r_[penalty.ridge, 0] + 1, len(rate))
    start, tolerance = np.zeros(moments.size), _TOLERANCE_PER_ROW * rows
    minimum = minimise(evaluate, start, lambda _: lambda slope: slope / curvature, _STEPS, tolerance)
    weights = minimum.point.reshape(moments.shape)
    losses = [float(value) / rows for value in minimum.values]
    return Solution(Network((weights[:-1],), (weights[-1],)), losses, minimum.converged)
