"""A method's loss over all the bags at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from llp_core.arrays import NUMPY
from llp_core.data.parts import Part, Parts
from llp_core.data.problem import Problem, SplitProblem
from llp_core.data.totals import Totals
from llp_core.methods import COUNT
from llp_core.objectives.batch import Batch, Counts
from llp_core.objectives.joint import JointLoss
from llp_core.objectives.likelihood import exact_bags
from llp_core.objectives.losses import objective_of
from llp_core.objectives.objective import Objective

SplitLoss = Callable[[Sequence[np.ndarray]], tuple[float, Sequence[np.ndarray]]]
"""From each part's logits to the loss and its gradient in them, for each unit of a row's weight."""

_LEAST_TUPLES = 1 << 16
_EXACT_BAGS_AT_ONCE = 2048
_TOLERANCE, _LEAST_CURVATURE = 1e-4, 1e-12


class WholeLoss:
    """The objective over rows in memory, on the scale of a log likelihood, for any learner of logits."""

    def __init__(
        self, problem: Problem, objective: Objective, seed: int, tolerance: float, rough: bool = False
    ) -> None:
        method, totals = objective.method, problem.totals
        split = problem.split(whole=not method.takes_parts)
        self._loss = split_loss(split, objective, seed, tolerance, rough)
        self._cuts = np.cumsum([part.membership.shape[1] for part in split.parts.parts])[:-1]
        self._family, self._weights = totals.family, problem.row_weights / objective.unit
        # The joint likelihood counts a row once. The other losses count it in each of its bags.
        by_bag = np.full(len(totals), 1 / objective.unit if method.by_row else 1.0)
        if method.scaled and not objective.counts:
            by_bag = totals.sizes / totals.sizes.mean()
        times = problem.membership.T @ by_bag
        self._times = problem.row_weights * (times > 0 if method.joint else times)[:, None]
        self._unit = objective.unit

    def __call__(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its gradient in the `logits` [rows, outputs]."""
        value, gradients = self._loss(np.split(logits, self._cuts))
        return float(value) / self._unit, self._weights * np.concatenate(list(gradients))

    def derivatives(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the curvature that row labels would give, which totals do not exceed."""
        variances = self._family.variance(self._family.mean(NUMPY, logits))
        return self(logits)[1], self._times * variances + _LEAST_CURVATURE


def split_loss(
    problem: SplitProblem,
    objective: Objective,
    seed: int,
    tolerance: float = _TOLERANCE,
    rough: bool = False,
) -> SplitLoss:
    """The objective summed over all bags. `problem` has one part, unless the method takes more."""
    method, parts, totals = objective.method, problem.parts, problem.totals
    if method.joint:
        return JointLoss(parts, totals, tolerance, rough)
    if method.is_likelihood and not method.by_row:
        return separate_loss(problem, True, min(tolerance, _TOLERANCE))
    return _summed(parts, totals, objective, seed)


def _summed(parts: Parts, totals: Totals, objective: Objective, seed: int = 0) -> SplitLoss:
    counts, tuples = objective.counts or Counts.of(totals), None
    if objective.factor is not None:
        tuples = balanced_tuples(totals.distribution, _LEAST_TUPLES, np.random.default_rng(seed))

    def of_part(part: Part, logits: np.ndarray) -> tuple[np.ndarray, list[float]]:
        batch = Batch.of(part, totals, counts)
        if tuples is not None:
            batch = replace(batch, tuples=tuples, weight=batch.weight * len(totals) / len(tuples))
        value, gradient = objective.loss(batch, logits)
        return gradient, [value]

    def loss(logits: Sequence[np.ndarray]) -> tuple[float, Sequence[np.ndarray]]:
        gradients, (value,) = parts.map_and_sum(of_part, logits)
        return float(value), gradients

    return loss


def balanced_tuples(distribution: np.ndarray, least: int, random: np.random.Generator) -> np.ndarray:
    """[tuples, distributions]: independent columns, in each of which every bag stands about equally often."""
    members = [np.flatnonzero(distribution == index) for index in np.unique(distribution)]
    count = max(least, 16 * max(map(len, members)))
    return np.column_stack([random.permutation(np.resize(bags, count)) for bags in members])


def separate_loss(problem: SplitProblem, exact: bool, tolerance: float = _TOLERANCE) -> SplitLoss:
    """The likelihood that takes the bags as independent, each with a copy of its rows.

    The `problem` has one part.

    The `exact` form for small bags takes many numbers a row, so those bags go apart, some at a time.
    """
    (part,) = problem.parts.parts
    membership = sparse.csr_array(part.membership)
    small = exact_bags(problem.totals) & exact
    groups = np.array_split(np.flatnonzero(small), 1 + small.sum() // _EXACT_BAGS_AT_ONCE)
    losses: list[tuple[np.ndarray, SplitLoss]] = []
    for bags in filter(len, (*groups, np.flatnonzero(~small))):
        totals, rows, starts = problem.totals.take(bags), membership[bags].indices, membership[bags].indptr
        copies = sparse.csr_array((np.ones(len(rows)), np.arange(len(rows)), starts))
        parts = Parts([Part(copies, part.row_weights[rows])], False)
        exactly = _summed(parts, totals, objective_of(COUNT, totals))
        losses.append((rows, exactly if small[bags[0]] else JointLoss(parts, totals, tolerance)))

    def loss(logits: Sequence[np.ndarray]) -> tuple[float, Sequence[np.ndarray]]:
        value, gradient = 0.0, np.zeros_like(logits[0])
        for rows, own_loss in losses:
            own_value, (own_gradient,) = own_loss([logits[0][rows]])
            value += own_value
            np.add.at(gradient, rows, own_gradient)
        return value, [gradient]

    return loss
