"""LMM, from "(Almost) No Label No Cry" (Patrini, Nock, Rivera and Caetano, 2014)."""

import numpy as np
from scipy import linalg
from sklearn.metrics import pairwise_distances

from llp_core.classical.base import ClassicalClassifier, averaging, check_positive, proportions
from llp_core.classical.objective import Linear, MeanOperatorLoss
from llp_core.data.problem import Problem

_RIDGE = 1e-8


def laplacian_objective(problem: Problem, smoothing: float, scale: float) -> MeanOperatorLoss:
    """Each bag's own class means are (P'P + smoothing L)^-1 P'B, with P = [diag(a), diag(1 - a)].

    B holds the bags' means, and L is two copies of the Laplacian of exp(-|b_j - b_l| / scale).
    """
    means = averaging(problem) @ problem.design
    negative, positive = proportions(problem.totals).T
    affinity = np.exp(-pairwise_distances(means) / scale)
    graph = smoothing * (np.diag(affinity.sum(axis=1)) - affinity + _RIDGE * np.eye(len(affinity)))
    mixed = np.diag(positive * negative)
    system = np.block([[graph + np.diag(positive**2), mixed], [mixed, graph + np.diag(negative**2)]])
    # Only a weighted sum of the positive means is needed, so one solve serves all the features.
    counts = problem.totals.sizes * positive
    solved = linalg.cho_solve(linalg.cho_factor(system), np.r_[counts, np.zeros_like(counts)]).reshape(2, -1)
    operator = means.T @ (positive * solved[0] + negative * solved[1])[:, None]
    return MeanOperatorLoss(
        problem.design, problem.membership.sum(axis=0), operator, counts.sum(keepdims=True)
    )


class LaplacianMeanMap(ClassicalClassifier):
    """Mean Map with class means for each bag, which `smoothing` ties between bags of similar mean."""

    is_binary = True
    most_bags = 3000  # the fit factors a dense matrix of twice the bags

    def __init__(self, penalty: float = 10.0, smoothing: float = 0.1, scale: float = 1.0) -> None:
        self.penalty = penalty
        self.smoothing = smoothing
        self.scale = scale

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Linear:
        check_positive(penalty=self.penalty, smoothing=self.smoothing, scale=self.scale)
        return laplacian_objective(problem, self.smoothing, self.scale).minimise(self.penalty)
