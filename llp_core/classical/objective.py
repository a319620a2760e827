"""The fit that these methods share: a logistic model needs the labels only through one sum of features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import optimize, special

from llp_core.data.problem import Matrix, Problem
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.models.network import probabilities

Norm = Literal["l2", "l1"]
_MAX_STEPS = 200
_PENALTIES = 10.0 ** np.arange(3, -3.5, -0.5)
_FOLDS = 3


@dataclass(frozen=True)
class Linear:
    coefficients: np.ndarray
    """[width, outputs]"""
    intercept: np.ndarray

    def logits(self, design: Matrix) -> np.ndarray:
        return design @ self.coefficients + self.intercept


@dataclass(frozen=True)
class Objective:
    """sum_i weight_i g(z_i) - <operator, coefficients> - <totals, intercept>, with g the log partition.

    With the true labels in `operator` and `totals`, this is the summed log loss.
    """

    design: Matrix
    weights: np.ndarray
    operator: np.ndarray
    """[width, outputs]: the sum of the features over each class's rows."""
    totals: np.ndarray
    """[outputs]: the number of those rows."""

    @staticmethod
    def of_targets(design: Matrix, weights: np.ndarray, targets: np.ndarray) -> Objective:
        """For two classes, where `targets` [rows] of each row's weight count as positive."""
        return Objective(design, weights, design.T @ targets[:, None], targets.sum(keepdims=True))

    def loss(self, model: Linear) -> float:
        return self._loss(model, model.logits(self.design))

    def minimise(self, penalty: float, norm: Norm = "l2", start: Linear | None = None) -> Linear:
        """Add `penalty` times half the coefficients' sum of squares (`l2`) or their absolute sum (`l1`)."""
        ridge = penalty if norm == "l2" else 0.0
        # In these units the curvature is near one in every direction, so that L-BFGS needs few steps.
        units = 1 / np.sqrt(self._curvature + ridge + 1e-9)[:, None]
        shape = (len(units), len(self.totals))
        transposed = self.design.T

        def model_at(point: np.ndarray) -> Linear:
            stacked = units * point.reshape(shape)
            return Linear(stacked[:-1], stacked[-1])

        def smooth(point: np.ndarray) -> tuple[float, np.ndarray]:
            model = model_at(point)
            logits = model.logits(self.design)
            expected = self.weights[:, None] * probabilities(logits)
            gradient = np.empty(shape)
            gradient[:-1] = transposed @ expected - self.operator + ridge * model.coefficients
            gradient[-1] = expected.sum(axis=0) - self.totals
            value = self._loss(model, logits) + ridge / 2 * np.vdot(model.coefficients, model.coefficients)
            return value, (units * gradient).ravel()

        point = np.zeros(shape) if start is None else np.vstack([start.coefficients, start.intercept]) / units
        if norm == "l2":
            return model_at(_descend(smooth, point.ravel()))
        costs = penalty * units * np.ones(shape)
        costs[-1] = 0
        return model_at(_descend_l1(smooth, point.ravel(), costs.ravel()))

    @cached_property
    def _curvature(self) -> np.ndarray:
        sizes = np.abs(self.weights)
        return np.r_[(self.design**2).T @ sizes, sizes.sum()] / 4

    def _loss(self, model: Linear, logits: np.ndarray) -> float:
        if logits.shape[1] == 1:
            partition = np.maximum(logits[:, 0], 0) + np.log1p(np.exp(-np.abs(logits[:, 0])))
        else:
            partition = special.logsumexp(logits, axis=1)
        labelled = np.vdot(self.operator, model.coefficients) + self.totals @ model.intercept
        return float(self.weights @ partition - labelled)


def choose_penalty(
    problem: Problem, pose: Callable[[Problem], Objective], norm: Norm, rng: np.random.Generator
) -> float:
    """By cross-validation over rows. Each part of a bag keeps the bag's proportions: no label is needed."""
    # Dealing the rows out bag by bag gives every part its share of every bag.
    rows = problem.design.shape[0]
    a_bag = np.zeros(rows)
    a_bag[problem.membership.indices] = np.repeat(np.arange(len(problem.totals)), problem.totals.sizes)
    folds = np.argsort(np.argsort(a_bag + rng.random(rows))) % _FOLDS
    parts = [(_part(problem, folds != fold), _part(problem, folds == fold)) for fold in range(_FOLDS)]
    try:
        splits = [(pose(train), pose(held_out)) for train, held_out in parts]
    except ValueError as error:
        raise InputError(
            f"{rows} rows in these bags are too few to choose a penalty on. Give one."
        ) from error
    models: list[Linear | None] = [None] * _FOLDS
    losses = []
    for penalty in _PENALTIES:
        fitted = [
            train.minimise(penalty, norm, start) for (train, _), start in zip(splits, models, strict=True)
        ]
        losses.append(sum(held_out.loss(model) for (_, held_out), model in zip(splits, fitted, strict=True)))
        models = list(fitted)
        if len(losses) > 2 and min(losses[-2:]) > min(losses) + 1:
            break
    return float(_PENALTIES[np.argmin(losses)])


def _part(problem: Problem, rows: np.ndarray) -> Problem:
    membership = problem.membership[:, rows]
    sizes = np.diff(membership.indptr)
    totals = Totals.exact(sizes, problem.totals.counts * (sizes / problem.totals.sizes)[:, None])
    return Problem(problem.design[rows], membership, totals).take(np.flatnonzero(sizes))


Smooth = Callable[[np.ndarray], tuple[float, np.ndarray]]


def _descend(function: Smooth, start: np.ndarray, bounds: optimize.Bounds | None = None) -> np.ndarray:
    options = {"maxiter": _MAX_STEPS, "gtol": 1e-3}
    return optimize.minimize(function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


def _descend_l1(smooth: Smooth, start: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """As a difference of two non-negative points, on which the L1 penalty is linear and zeros are exact."""

    def split(point: np.ndarray) -> tuple[float, np.ndarray]:
        above, below = point.reshape(2, -1)
        value, gradient = smooth(above - below)
        return value + costs @ (above + below), np.r_[costs + gradient, costs - gradient]

    above, below = _descend(split, np.r_[start, -start].clip(0), optimize.Bounds(0, np.inf)).reshape(2, -1)
    return above - below
