"""Training to convergence by L-BFGS, with no TensorFlow. Each step passes over all the rows."""

from __future__ import annotations

from contextlib import nullcontext
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from llp_core.arrays import NUMPY, Array
from llp_core.data.parts import Lazily, Part
from llp_core.data.problem import Problem, SplitProblem
from llp_core.linearisation.curvature import is_factorable, preconditioner_of
from llp_core.models.predictor import Predictor, as_vector
from llp_core.models.protocol import Differentiable
from llp_core.objectives.joint import JointLoss
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.whole import split_loss
from llp_core.optimisers.lbfgs import Precondition, Search, minimise
from llp_core.optimisers.progress import Checkpoints, OnEpoch, Progress, Solution

_TOLERANCES_PER_WEIGHT = (2e6, 2e7), (1e-3, 1e-2)
"""In log likelihood, by the number of rows, for a rough fit.

With more rows a unit of it moves the scores less.

On the data of docs/accuracy.md, stopping there changes the AUC by under 0.001.
"""
_MANY_ENTRIES = 16_000_000
"""More text or vectors than this would not be fitted in memory by the command."""
_PATIENCE = 3
"""A rough preconditioner can make one step gain little, far from the optimum."""


def fit_full_batch(
    problem: Problem | SplitProblem,
    objective: Objective,
    penalty: Penalty,
    start: Predictor,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
    *,
    seed: int = 0,
    steps: int = 300,
    tolerance: float = 1e-3,
    rough: bool = False,
) -> Solution:
    """Minimise the loss plus the penalty until a step gains less than `tolerance` in log likelihood.

    A `rough` fit of a linear model factors no large matrix, and stops sooner. A large fit is always rough.
    """
    start = start.as_start()
    method, width, is_stored = objective.method, start.model.width, isinstance(problem, SplitProblem)
    split = problem.covered().split(whole=not method.takes_parts) if isinstance(problem, Problem) else problem
    parts, bags, team = split.parts, len(split.totals), split.parts.team
    is_large = is_stored or split.row_entries * split.rows > _MANY_ENTRIES
    rough = rough or is_large or (start.is_linear and not is_factorable(bags, width))
    loss = split_loss(split, objective, seed, tolerance / 10, rough)
    rows, (weight,) = split.rows, parts.sum(lambda part: [np.sum(part.row_weights)])
    if rough:
        per_weight = np.interp(rows, *_TOLERANCES_PER_WEIGHT)
        tolerance = max(tolerance, per_weight * min(bags, width) * split.totals.outputs)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        model = cast(Differentiable, start.with_vector(point).model)

        def forward(_: Part, design: Array) -> list[np.ndarray]:
            *hidden, logits = model.forward(design)
            return [*hidden, start.around(logits, design)]

        def backward(
            part: Part, design: Array, own: list[np.ndarray], by_logit: np.ndarray
        ) -> list[np.ndarray]:
            return [as_vector(model.gradient(design, own, by_logit * (part.weights / objective.unit)))]

        layers = parts.map(forward, split.designs)
        value, by_logit = loss(Lazily(lambda own: own[-1], layers))
        by_penalty = as_vector(penalty.gradient(NUMPY, model))
        gradient = parts.sum(backward, split.designs, layers, by_logit)[0] + by_penalty
        agreed = team.from_chief(np.r_[value / objective.unit + by_penalty @ point / 2, gradient])[0]
        return agreed[0], agreed[1:]

    def preconditioner(point: np.ndarray) -> Precondition:
        if not start.is_linear:
            return lambda gradient: gradient / weight
        solve = preconditioner_of(split, start.with_vector(point), objective, penalty, rough)
        return lambda gradient: team.from_chief(solve(gradient.reshape(-1, split.totals.outputs)).ravel())[0]

    def on_step(search: Search) -> None:
        arrays = {
            "search": [search.point, search.gradient, search.anchor, np.array(search.values), *search.pairs]
        }
        if is_stored and isinstance(loss, JointLoss):  # a checkpoint holds the guesses, but no factor
            arrays["guesses"], loss.rows.inverse = loss.guesses, None
        if checkpoints:
            checkpoints.save(Progress(arrays=arrays).to_bytes())
        if on_epoch:
            on_epoch(len(search.values) - 1, 0, lambda: start.with_vector(search.point))

    first: np.ndarray | Search = team.from_chief(start.vector())[0]
    if "search" in (saved := Progress.resumed(checkpoints, team).arrays):
        point, gradient, anchor, values, *pairs = saved["search"]
        first = Search(point, gradient, anchor, values.tolist(), pairs)
        if isinstance(loss, JointLoss):
            loss.guesses = saved["guesses"]
    # BLAS's idle threads spin, on the cores that the parts need.
    with threadpool_limits(1) if len(parts.parts) > 1 else nullcontext():
        search = minimise(evaluate, first, preconditioner, steps, tolerance, on_step, _PATIENCE * rough)
    return Solution.of(start.with_vector(search.point), search, bags, rows)
