"""AMM, from "(Almost) No Label No Cry" (Patrini, Nock, Rivera and Caetano, 2014)."""

import numpy as np

from llp_core.classical.base import ClassicalClassifier, check_choice, check_positive, counted_labels
from llp_core.classical.laplacian import LaplacianMeanMap, laplacian_objective
from llp_core.classical.mean_map import mean_map_objective
from llp_core.classical.objective import Linear, MeanOperatorLoss
from llp_core.data.problem import Problem

_ROUNDS = 20
_LEAST_GAIN = 1e-3


def alternate(problem: Problem, model: Linear, penalty: float) -> Linear:
    """Label the top-scoring rows of each bag positive, as many as its count; refit; repeat while it helps."""
    labels = counted_labels(problem)[:, 0]
    by_row, weights = problem.membership.T.tocsr(), problem.membership.sum(axis=0)
    best = np.inf
    for _ in range(_ROUNDS):
        order = np.argsort(-model.logits(problem.design)[:, 0], kind="stable")
        # Transposing the sorted rows lists each bag's members from the top score down.
        members = order[by_row[order].tocsc().indices]
        objective = MeanOperatorLoss.of_targets(
            problem.design, weights, np.bincount(members, labels, len(weights))
        )
        model = objective.minimise(penalty, start=model)
        loss = objective.loss(model) + penalty / 2 * np.sum(model.coefficients**2)
        if loss > best * (1 - _LEAST_GAIN):
            break
        best = loss
    return model


class AlternatingMeanMap(ClassicalClassifier):
    """Starts from Mean Map (`mm`) or LMM (`lmm`), then alternates between labelling rows and refitting."""

    is_binary = True

    def __init__(
        self, start: str = "mm", penalty: float = 10.0, smoothing: float = 0.1, scale: float = 1.0
    ) -> None:
        self.start = start
        self.penalty = penalty
        self.smoothing = smoothing
        self.scale = scale

    @property
    def most_bags(self) -> float:  # type: ignore[override]
        return LaplacianMeanMap.most_bags if self.start == "lmm" else np.inf

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Linear:
        check_choice("start", self.start, "mm", "lmm")
        check_positive(penalty=self.penalty, smoothing=self.smoothing, scale=self.scale)
        if self.start == "mm":
            first = mean_map_objective(problem)
        else:
            first = laplacian_objective(problem, self.smoothing, self.scale)
        return alternate(problem, first.minimise(self.penalty), self.penalty)
