"""The main estimator."""

from __future__ import annotations

import numpy as np

from llp_core.data.problem import Matrix, Problem
from llp_core.estimators.base import BagClassifier
from llp_core.models.network import Network
from llp_core.objectives.methods import DEFAULT_PENALTY, Objective
from llp_core.objectives.penalty import Penalty
from llp_core.training.full_batch import fit_full_batch


class LLPClassifier(BagClassifier):
    def __init__(
        self, method="auto", penalty=None, hidden=(), weights_matrix=None, numeric="scaled", random_state=0
    ):
        self.method = method
        self.penalty = penalty
        self.hidden = hidden
        self.weights_matrix = weights_matrix
        self.numeric = numeric
        self.random_state = random_state

    def _fit(self, problem: Problem) -> None:
        width = problem.design.shape[1]
        objective = Objective.of(
            "joint" if self.method == "auto" else self.method, problem.totals, self.weights_matrix
        )
        penalty = Penalty.of(
            DEFAULT_PENALTY if self.penalty is None else self.penalty, width, problem.ordered
        )
        start = Network.initial(width, self.hidden, problem.totals.rate, self.random_state)
        self.network_ = fit_full_batch(problem, objective, penalty, start).network

    def _logits(self, design: Matrix) -> np.ndarray:
        return self.network_.layers(design)[-1]
