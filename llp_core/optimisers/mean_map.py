"""Mean Map's convex fit on stored rows, given the mean operator that the bag means yield."""

from collections.abc import Callable, Iterable

import numpy as np

from llp_core.arrays import NUMPY, Matrix
from llp_core.families import family_of
from llp_core.models.network import Network
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.lbfgs import minimise
from llp_core.optimisers.progress import Solution

_STEPS = 500
_TOLERANCE_PER_ROW = 1e-7


def fit_mean_map(
    designs: Callable[[], Iterable[tuple[Matrix, np.ndarray]]],
    rows: float,
    operator: np.ndarray,
    rate: np.ndarray,
    penalty: Penalty,
) -> Solution:
    """Logistic regression on so many `rows`, whose labels enter only through the mean of features x label.

    `operator` [width, outputs] is that mean. `designs` yields the rows that it is over, a chunk at a time,
    with their weights.
    """
    family, moments = family_of(len(rate)), rows * np.vstack([operator, rate])
    squares = np.sum(
        [np.r_[(design * design).T @ counts, counts.sum()] for design, counts in designs()], axis=0
    )
    scale = rows / squares[-1]

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = point.reshape(moments.shape)
        by_penalty = np.vstack([penalty.input_gradient(NUMPY, weights[:-1]), 0 * rate])
        value, gradient = np.sum((by_penalty / 2 - moments) * weights), by_penalty - moments
        for design, counts in designs():
            logits = design @ weights[:-1] + weights[-1]
            means = scale * counts[:, None] * family.mean(NUMPY, logits)
            value += scale * counts @ family.cumulant(NUMPY, logits)[:, 0]
            gradient += np.vstack([design.T @ means, means.sum(axis=0)])
        return value, gradient.ravel()

    curvature = np.repeat(scale * squares / 4 + np.r_[penalty.ridge, 0] + 1, len(rate))
    start, tolerance = np.zeros(moments.size), _TOLERANCE_PER_ROW * rows
    minimum = minimise(evaluate, start, lambda _: lambda gradient: gradient / curvature, _STEPS, tolerance)
    weights = minimum.point.reshape(moments.shape)
    return Solution.of(Network.linear(weights[:-1], weights[-1]), minimum, int(rows), int(squares[-1]))
