"""Choosing the penalty of a method whose objective estimates the log loss of rows."""

from collections.abc import Callable

import numpy as np

from llp_core.classical.objective import Linear, MeanOperatorLoss, Norm
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.families.classes import probabilities

_PENALTIES = 10.0 ** np.arange(3, -3.5, -0.5)
_FOLDS = 3


def choose_penalty(
    problem: Problem, pose: Callable[[Problem], MeanOperatorLoss], norm: Norm, rng: np.random.Generator
) -> float:
    """The penalty with the least cross-validated loss.

    Each part of a bag keeps the bag's proportions: no label is needed.
    """
    # Dealing the rows out bag by bag gives every part an equal fraction of every bag.
    rows = problem.design.shape[0]
    bags, members = problem.membership.nonzero()
    a_bag = np.zeros(rows)
    a_bag[members] = bags
    folds = np.argsort(np.argsort(a_bag + rng.random(rows))) % _FOLDS
    parts = [(_part(problem, folds != fold), _part(problem, folds == fold)) for fold in range(_FOLDS)]
    try:
        splits = [(pose(train), pose(held_out)) for train, held_out in parts]
    except ValueError as error:
        raise InputError(
            f"{rows} rows in these bags are too few to choose a penalty on. Give one."
        ) from error
    models: list[Linear | None] = [None] * _FOLDS
    losses, count_errors = [], []
    for penalty in _PENALTIES:
        fitted = [
            train.minimise(penalty, norm, start) for (train, _), start in zip(splits, models, strict=True)
        ]
        losses.append(sum(held_out.loss(model) for (_, held_out), model in zip(splits, fitted, strict=True)))
        count_errors.append(sum(map(_count_error, (held_out for _, held_out in parts), fitted)))
        models = list(fitted)
        if len(losses) > 2 and min(losses[-2:]) > min(losses) + 1:
            break
    # A negative estimate of a log loss shows that a class looks different in each bag: trust the counts.
    return float(_PENALTIES[np.argmin(losses if min(losses) > 0 else count_errors)])


def _count_error(problem: Problem, model: Linear) -> float:
    """The squared error of the bags' predicted proportions, after removing their mean error."""
    sizes = problem.totals.sizes
    misses = (
        problem.membership @ probabilities(model.logits(problem.design)) - problem.totals.counts
    ).T / sizes
    return float(np.sum((misses - np.average(misses, axis=1, weights=sizes)[:, None]) ** 2 * sizes))


def _part(problem: Problem, rows: np.ndarray) -> Problem:
    membership = problem.membership[:, rows]
    sizes = membership.sum(axis=1)
    totals = Totals.exact(sizes, problem.totals.counts * (sizes / problem.totals.sizes)[:, None])
    return Problem(problem.design[rows], membership, totals).take(np.flatnonzero(sizes))
