"""The method `auto` for linear models: a penalty for each column, and a trust in each report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np

from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.linearisation.evidence import Linearised, Usage
from llp_core.linearisation.shifts import Residuals, estimate_shifts
from llp_core.methods import JOINT
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Counts
from llp_core.objectives.losses import objective_of
from llp_core.objectives.penalty import DEFAULT_PENALTY, Penalty
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.selection.sampling import with_thinning_noise

_MOST_BAGS, _ROUGH_SIZE = 2000, 1000
_MOST_CLASSES = 3
_NARROW_WORK, _NARROW_UPDATES = 60_000_000, 10
_ROUNDS, _ROUNDS_FOR_AMOUNTS, _UPDATES = 3, 5, 2
# A column's prior variance is pulled toward the typical one, as if by this many more weights. The more
# columns there are, the more of them stand out by luck alone, so the pull grows with their number.
_POOLING, _POOLING_PER_COLUMN = 3.0, 0.2
_LEAST_VARIANCE = 1e-4
_WIDE_FREEDOM = 1e3
"""The weights of a text, a list or a vector have no usual size, so their limit is this much higher."""
_SHIFTS, _FIRST_DOUBT = (1e-6, 4.0), 0.1
# Many exact reports on the same rows have a nearly singular covariance, so their tilts are slow to find.
# Slack that grows with the reports bounds its condition number. Set on Adult's tables of pairs of columns.
_FEW_REPORTS, _SLACK_PER_REPORT = 6, 1 / 30


class Candidate(TypedDict):
    method: str
    penalty: float
    held_out_error: float
    chosen: bool


class Tuning(TypedDict, total=False):
    """What `auto` found, as JSON values."""

    candidates: list[Candidate]
    bag_shifts: list[float]
    column_penalties: list[float]


@dataclass(frozen=True)
class Choice:
    method: str
    penalty: Penalty
    shifts: np.ndarray
    """For each grouping, the variance of a shift in all of a bag's logits that no feature explains."""
    predictor: Predictor
    """A good start for the final fit."""
    summary: Tuning
    unit: float = 1.0
    """The amount's unit, in which all of the above are given."""
    slack: float = 0.0
    """`Totals.slack` for L-BFGS. Minibatches need none."""
    doubt: float = 0.0
    """The variance of a hidden bag's mean logit, given all the totals.

    The likeliest weights stop where a prediction just reaches its range. The typical ones lie well inside.
    It is 0 where logits scale with the unit. Both would rest on the few shown totals, and overfit them.
    """
    counts: Counts | None = None
    """As `Objective.counts`."""
    linear: Choice | None = None
    """For a network: `auto`'s linear model of the same totals."""

    def widen(self, totals: Totals, variances: np.ndarray) -> Totals:
        """Adds the shifts, the doubt and the slack as noise, given the predicted counts' `variances`."""
        shifts = self.shifts.take(totals.grouping, mode="clip")[:, None]
        further = (shifts + self.doubt * (totals.low < totals.high)) * variances**2 + self.slack * variances
        return replace(totals, overdispersion=totals.overdispersion + further, slack=self.slack)

    def widened(self, problem: Problem) -> Problem:
        if not self.shifts.any():
            return problem
        variances = problem.total(self.predictor.family.variance(self.predictor.means(problem.design)))
        return replace(problem, totals=self.widen(problem.totals, variances))


@dataclass(frozen=True)
class _Variances:
    """What is tuned."""

    columns: np.ndarray
    """The prior variance of each column's weights: one over its penalty."""
    shifts: np.ndarray
    dispersion: float = 1.0
    """The rows' dispersion, in the present unit."""


def choose_linear(problem: Problem, start: Predictor, strength: float | None, seed: int) -> Choice:
    """Alternate between fitting and tuning the linearised fit. A `strength` fixes the penalty.

    For an amount this also finds the unit, from the variance that the model leaves in single rows.
    """
    given, width, family = problem.totals, problem.design.shape[1], problem.totals.family
    sources = np.unique(
        np.arange(width) if problem.sources is None else problem.sources, return_inverse=True
    )[1]
    base, unit = Penalty.of(1.0, width, problem.ordered), given.unit
    # Tuning factors a matrix of bags by bags, so it takes a sample. A narrow model's penalties use all.
    narrow = len(given) > _MOST_BAGS and width * max(problem.membership.nnz, width**2) <= _NARROW_WORK
    judging = tuning_bags(problem, _MOST_BAGS // (1 + narrow), seed)
    outputs = np.argsort(-given.rate)[:_MOST_CLASSES]
    first = 1 / (DEFAULT_PENALTY if strength is None else max(strength, 1e-3))
    tuned = _Variances(np.full(sources.max() + 1, first), np.full(given.grouping.max() + 1, 0.01))

    largest = np.full(sources.max() + 1, family.largest_prior_variance)
    largest[sources[[first for first, _ in problem.wide]]] *= _WIDE_FREEDOM
    pooled = partial(_pooled if start.skip is None else _earned, sources=sources, largest=largest)

    reports = min(len(tuned.shifts), problem.membership.nnz / problem.design.shape[0])
    slack = _SLACK_PER_REPORT * max(reports - _FEW_REPORTS, 0)

    scales_with_unit = family.logit_change(2.0)[1] != 1
    doubt = 0.0 if scales_with_unit else _FIRST_DOUBT

    def choice_at(predictor: Predictor) -> Choice:
        return Choice(
            JOINT, base.times(1 / tuned.columns[sources]), tuned.shifts, predictor, {}, unit, slack, doubt
        )

    predictor = start.in_units(unit)
    for _ in range(_ROUNDS_FOR_AMOUNTS if family.is_amount else _ROUNDS):
        change = family.unit(tuned.dispersion)
        unit, predictor, squared = (
            unit * change,
            predictor.in_units(change),
            family.logit_change(change)[1] ** 2,
        )
        tuned = _Variances(tuned.columns * (squared if strength is None else 1), tuned.shifts * squared)
        problem, choice = replace(problem, totals=given.in_units(unit)), choice_at(predictor)
        problem = with_thinning_noise(problem, predictor.means(problem.design))
        objective = objective_of(JOINT, problem.totals)
        predictor = fit_full_batch(
            choice.widened(problem),
            objective,
            choice.penalty,
            predictor,
            tolerance=0.1,
            rough=min(len(given), width) > _ROUGH_SIZE,
        ).predictor
        judged = problem.take(judging)
        blur = choice.widened(judged).totals.overdispersion
        views = [Linearised.at(judged, predictor, output, base, blur) for output in outputs]
        free = pooled if strength is None and not narrow else None
        missed = _spread_beyond(choice.widened(problem), predictor, judging) if family.is_amount else 1.0
        for _ in range(_UPDATES):
            tuned = _updated(tuned, views, sources, judged.totals, free, missed)
        if doubt and (hidden := (judged.totals.low < judged.totals.high).any(axis=1)).any():
            variances = tuned.columns[sources], tuned.shifts[judged.totals.grouping], tuned.dispersion
            doubt = float(np.median([view.logit_variances(*variances)[hidden] for view in views]))
        if strength is None and narrow:
            whole = (Linearised.at(problem, predictor, output, base) for output in outputs)
            evidence = [view.evidence(tuned.shifts[given.grouping], tuned.dispersion) for view in whole]
            for _ in range(_NARROW_UPDATES):
                usages = [one.usage(tuned.columns[sources]) for one in evidence]
                tuned = replace(tuned, columns=pooled(usages, tuned.columns))
    summary = Tuning(bag_shifts=np.sqrt(tuned.shifts).tolist(), column_penalties=(1 / tuned.columns).tolist())
    return replace(choice_at(predictor), summary=summary)


def _updated(
    tuned: _Variances,
    views: list[Linearised],
    sources: np.ndarray,
    totals: Totals,
    pooled: Callable[..., np.ndarray] | None,
    missed: float,
) -> _Variances:
    """One step toward the greatest marginal likelihood. `pooled` gives the columns' variances, if free.

    `missed` is the `_spread_beyond` these `totals`.
    """
    usages = (
        view.usage(tuned.columns[sources], tuned.shifts[totals.grouping], tuned.dispersion) for view in views
    )
    weights, rows, residuals = zip(*usages, strict=True)
    shifts, judged = tuned.shifts.copy(), np.unique(totals.grouping)
    every = Residuals(*np.concatenate(residuals, axis=1))
    shifts[judged] = estimate_shifts(every, np.tile(totals.grouping, len(views)), totals.family).likeliest[
        judged
    ]
    # One bag's worth of evidence holds the dispersion near where it was.
    dispersion = float((missed * rows[0].squares + tuned.dispersion) / (rows[0].determined + 1))
    return _Variances(
        pooled(weights, tuned.columns) if pooled else tuned.columns,
        np.clip(shifts, *_SHIFTS),
        dispersion if totals.family.is_amount else 1.0,
    )


def _spread_beyond(problem: Problem, predictor: Predictor, sample: np.ndarray) -> float:
    """The mean squared Pearson residual of all the bags, over that of a `sample`.

    A few large totals can hold most of an amount's variance, and a sample can miss them all. The first mean
    is weighted by the rows' variance, so that a model cannot hide a miss by raising those few rows.
    """
    totals, means = problem.totals, predictor.means(problem.design)
    sums, variances = problem.total(means), problem.total(predictor.family.variance(means))
    counts, noise = totals.equivalent(sums)
    squares = (counts - sums) ** 2 / (variances + noise + totals.extra_variance) + 1e-12
    return float(np.average(squares, weights=variances / totals.sizes[:, None]) / squares[sample].mean())


def tuning_bags(problem: Problem, most: int, seed: int) -> np.ndarray:
    """A random sample. A grouping of single rows, as labels make, gets a quarter and any spare room."""
    order, grouping = np.random.default_rng(seed).permutation(len(problem.totals)), problem.totals.grouping
    is_single = (np.bincount(grouping, np.diff(problem.membership.indptr) > 1) == 0)[grouping[order]]
    waits = is_single & (np.cumsum(is_single) > most // 4)
    return np.sort(order[np.argsort(waits, kind="stable")[:most]])


def _sum_by(usages: Sequence[Usage], groups: np.ndarray, count: int) -> Usage:
    squares, determined = np.sum([(usage.squares, usage.determined) for usage in usages], axis=0)
    return Usage(np.bincount(groups, squares, count), np.bincount(groups, determined, count))


def _earned(
    usages: Sequence[Usage], variances: np.ndarray, sources: np.ndarray, largest: np.ndarray
) -> np.ndarray:
    """For the correction to a base model: each column is pulled toward 0, as if by one more weight.

    Its variance then vanishes unless the totals show an effect of about 2.4 standard errors.
    """
    usage = _sum_by(usages, sources, len(variances))
    return np.clip(usage.squares / (usage.determined + 1), _LEAST_VARIANCE**2, largest)


def _pooled(
    usages: Sequence[Usage], variances: np.ndarray, sources: np.ndarray, largest: np.ndarray
) -> np.ndarray:
    usage = _sum_by(usages, sources, len(variances))
    pooling = max(_POOLING, _POOLING_PER_COLUMN * len(variances))
    evidence = np.maximum(usage.determined, 0) / (usage.determined + pooling) + 1e-12
    for _ in range(30):
        typical = np.exp(np.average(np.log(variances), weights=evidence))
        variances = np.clip(
            (usage.squares + pooling * typical) / (usage.determined + pooling), _LEAST_VARIANCE, largest
        )
    return variances
