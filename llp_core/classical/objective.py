"""The fit that these methods share: a logistic model needs the labels only through one sum of features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy import optimize, special

from llp_core.arrays import Matrix
from llp_core.families.classes import probabilities
from llp_core.optimisers import lbfgs

Norm = Literal["l2", "l1"]
_MAX_STEPS = 100
_TOLERANCE = 1e-7
_NARROW = 64
_FLOOR = 1e-6


@dataclass(frozen=True)
class Linear:
    coefficients: np.ndarray
    """[width, outputs]"""
    intercept: np.ndarray

    def logits(self, design: Matrix) -> np.ndarray:
        return design @ self.coefficients + self.intercept

    def stacked(self) -> np.ndarray:
        return np.concatenate([self.coefficients.ravel(), self.intercept])


@dataclass(frozen=True)
class MeanOperatorLoss:
    """sum_i weight_i logsumexp(z_i) - <operator, coefficients> - <totals, intercept>, with z the logits.

    With the true labels in `operator` and `totals`, this is the summed log loss.
    """

    design: Matrix
    weights: np.ndarray
    operator: np.ndarray
    """[width, outputs]: the sum of the features over each class's rows."""
    totals: np.ndarray
    """[outputs]: the number of those rows."""

    @staticmethod
    def of_targets(design: Matrix, weights: np.ndarray, targets: np.ndarray) -> MeanOperatorLoss:
        """`targets`, [rows] or [rows, outputs], say how much of each row's weight is of each class."""
        targets = targets.reshape(len(targets), -1)
        return MeanOperatorLoss(design, weights, design.T @ targets, targets.sum(axis=0))

    def loss(self, model: Linear) -> float:
        return self._penalised(model.stacked(), ridge=0)[0]

    def minimise(self, penalty: float, norm: Norm = "l2", start: Linear | None = None) -> Linear:
        """Add `penalty` times half the coefficients' sum of squares (`l2`) or their absolute sum (`l1`)."""
        point = np.zeros((len(self.operator) + 1) * len(self.totals)) if start is None else start.stacked()
        if norm == "l1":
            return self._model(self._minimise_l1(point, penalty))
        evaluate = partial(self._penalised, ridge=penalty)
        precondition = partial(self._precondition, ridge=penalty)
        tolerance = _TOLERANCE * np.abs(self.weights).sum()
        return self._model(lbfgs.minimise(evaluate, point, precondition, _MAX_STEPS, tolerance).point)

    def _model(self, point: np.ndarray) -> Linear:
        stacked = point.reshape(-1, len(self.totals))
        return Linear(stacked[:-1], stacked[-1])

    def _penalised(self, point: np.ndarray, ridge: float) -> tuple[float, np.ndarray]:
        model = self._model(point)
        logits = model.logits(self.design)
        expected, of_ridge = self.weights[:, None] * probabilities(logits), ridge * model.coefficients
        partition = (
            np.logaddexp(0, logits[:, 0]) if logits.shape[1] == 1 else special.logsumexp(logits, axis=1)
        )
        labelled = np.vdot(self.operator - of_ridge / 2, model.coefficients) + self.totals @ model.intercept
        gradient = self.design.T @ expected - self.operator + of_ridge, expected.sum(axis=0) - self.totals
        return float(self.weights @ partition - labelled), Linear(*gradient).stacked()

    def _precondition(self, point: np.ndarray, ridge: float) -> lbfgs.Precondition:
        """The inverse of one output's Hessian where the design is narrow, and else of its diagonal."""
        outputs = len(self.totals)
        if not isinstance(self.design, np.ndarray) or self.design.shape[1] > _NARROW:
            return partial(np.multiply, np.repeat(1 / (self._curvature + ridge), outputs))
        means = probabilities(self._model(point).logits(self.design))
        variances = np.abs(self.weights) * ((means * (1 - means)).mean(axis=1) + _FLOOR)
        design = np.column_stack([self.design, np.ones(len(variances))])
        hessian = design.T * variances @ design + np.diag(
            np.r_[np.full(len(self.operator), ridge + _FLOOR), 0]
        )
        inverse = np.linalg.inv(hessian)
        return lambda gradient: (inverse @ gradient.reshape(-1, outputs)).ravel()

    @cached_property
    def _curvature(self) -> np.ndarray:
        """The Hessian's diagonal at zero."""
        sizes = np.abs(self.weights)
        return np.r_[(self.design**2).T @ sizes, sizes.sum()] / 4 + _FLOOR

    def _minimise_l1(self, start: np.ndarray, penalty: float) -> np.ndarray:
        """Writes each weight as a - b with a, b >= 0. The penalty is then linear, and zeros are exact."""
        units = np.repeat(self._curvature**-0.5, len(self.totals))
        costs = penalty * units
        costs[-len(self.totals) :] = 0

        def evaluate(halves: np.ndarray) -> tuple[float, np.ndarray]:
            above, below = halves.reshape(2, -1)
            value, gradient = self._penalised(units * (above - below), ridge=0)
            return value + costs @ (above + below), np.r_[costs + units * gradient, costs - units * gradient]

        found = optimize.minimize(
            evaluate,
            np.r_[start / units, -start / units].clip(0),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(0, np.inf),
            options={"maxiter": _MAX_STEPS},
        )
        return units * np.subtract(*found.x.reshape(2, -1))
