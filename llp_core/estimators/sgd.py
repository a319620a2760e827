"""The protocol of the paper's scenarios: plain SGD from zero, on sampled generalized bags."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from llp_core.data.problem import Problem
from llp_core.errors import InputError, SolverError
from llp_core.estimators.base import BagClassifier
from llp_core.estimators.columns import Numeric
from llp_core.estimators.estimator import LinearTerms
from llp_core.methods import METHODS
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Batch
from llp_core.objectives.losses import objective_of


class SGDBagClassifier(BagClassifier, LinearTerms):
    """A logistic model with no penalty. A step's loss is the sum, on counts, over `batch` generalized bags.

    Each of them combines one random bag from every distribution, with weights of covariance `weights_matrix`.
    The `bag_` methods take `batch` single bags instead. A step scores every row, so this is for small data.
    """

    def __init__(
        self,
        method: str = "genbags",
        weights_matrix: np.ndarray | None = None,
        weights: Literal["gaussian", "decomposition", "exact"] = "gaussian",
        learning_rate: float = 1e-4,
        steps: int = 1000,
        batch: int = 32,
        numeric: Numeric = "scaled",
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.weights_matrix = weights_matrix
        self.weights = weights
        self.learning_rate = learning_rate
        self.steps = steps
        self.batch = batch
        self.numeric = numeric
        self.random_state = random_state

    def _fit(self, problem: Problem) -> None:
        if self.method not in (names := [name for name, method in METHODS.items() if method.takes_sgd]):
            raise InputError(f"method is {self.method!r}. Use one of {', '.join(names)}.")
        if not (self.learning_rate > 0 and self.steps > 0 and self.batch > 0):
            raise InputError("learning_rate, steps and batch must be positive.")
        totals, design = problem.totals, problem.design
        objective = objective_of(self.method, totals, self.weights_matrix)
        everything = Batch.of(problem.split(whole=True).parts.parts[0], totals)
        random = np.random.default_rng(self.random_state)
        if objective.factor is None:
            chosen = random.integers(len(totals), size=(self.steps, self.batch))
            weights = (np.bincount(bags, minlength=len(totals))[:, None] for bags in chosen)
            batches = (replace(everything, weight=weight) for weight in weights)
        else:
            members = [
                np.flatnonzero(totals.distribution == index) for index in np.unique(totals.distribution)
            ]
            tuples = np.stack([random.choice(bags, (self.steps, self.batch)) for bags in members], axis=-1)
            draws = self._draws(random, objective.factor.shape[1])
            batches = (
                replace(everything, tuples=bags, draws=draw) for bags, draw in zip(tuples, draws, strict=True)
            )

        predictor = Predictor.linear(np.zeros((design.shape[1], totals.outputs)), np.zeros(totals.outputs))
        point = predictor.vector()
        for batch in batches:
            by_logit = objective.loss(batch, predictor.logits(design))[1]
            point = point - self.learning_rate * np.r_[(design.T @ by_logit).ravel(), by_logit.sum(axis=0)]
            predictor = predictor.with_vector(point)
        if not np.isfinite(point).all():
            raise SolverError(f"SGD diverged at learning_rate={self.learning_rate:g}. Lower it.")
        self.predictor_ = predictor

    def _draws(self, random: np.random.Generator, rank: int) -> np.ndarray | list[None]:
        shape = (self.steps, self.batch, 1)
        match self.weights:
            case "gaussian":
                return random.normal(size=(*shape, rank))
            case "decomposition":
                return np.sqrt(rank) * np.eye(rank)[random.integers(rank, size=shape)]
            case "exact":
                return [None] * self.steps
        raise InputError(f"weights is {self.weights!r}. Use 'gaussian', 'decomposition' or 'exact'.")
