"""The method `auto` for linear models: a penalty for each column, a trust in each report, and a loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from scipy import sparse

from llp_core.arrays import NUMPY
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.methods import JOINT, METHODS, TUNING_CANDIDATES
from llp_core.models.network import Network
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import DEFAULT_PENALTY, Penalty
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.selection.linearised import Linearised, Usage

_MOST_BAGS = 2000
_MOST_CLASSES = 3
_ROUNDS, _UPDATES = 3, 2
# A column's prior variance is pulled toward the typical one, as if by this many more weights.
_POOLING = 3.0
# The limits on that variance. Totals that ask for still larger effects are more often confounded than right.
_VARIANCES = (1e-4, 1.0)
_SHIFTS = (1e-6, 4.0)
_CLEAR_GAIN = 0.1


class Candidate(TypedDict):
    method: str
    penalty: float
    held_out_error: float
    chosen: bool


class Tuning(TypedDict, total=False):
    """What `auto` found, as JSON values."""

    candidates: list[Candidate]
    leak: float
    bag_shifts: list[float]
    column_penalties: list[float]


@dataclass(frozen=True)
class Choice:
    method: str
    penalty: Penalty
    shifts: np.ndarray
    """For each grouping, the variance of a shift in all of a bag's logits that no feature explains."""
    network: Network
    """A good start for the final fit."""
    summary: Tuning

    def widen(self, totals: Totals, variances: np.ndarray) -> Totals:
        """`totals` with the shifts as further noise, given the predicted counts' `variances`."""
        shifts = self.shifts.take(totals.grouping, mode="clip")
        return replace(totals, overdispersion=totals.overdispersion + shifts * variances.mean(axis=1) ** 2)

    def widened(self, problem: Problem) -> Problem:
        if not self.shifts.any():
            return problem
        family = problem.totals.family
        variances = family.variance(family.mean(NUMPY, self.network.layers(problem.design)[-1]))
        return replace(problem, totals=self.widen(problem.totals, problem.membership @ variances))


def choose_linear(problem: Problem, start: Network, strength: float | None, seed: int) -> Choice:
    """Alternate between fitting and tuning the linearised fit. A `strength` fixes the penalty."""
    width, totals = problem.design.shape[1], problem.totals
    sources = np.unique(
        np.arange(width) if problem.sources is None else problem.sources, return_inverse=True
    )[1]
    base = Penalty.of(1.0, width, problem.ordered)
    variances = np.full(sources.max() + 1, 1 / (DEFAULT_PENALTY if strength is None else max(strength, 1e-3)))
    judged = problem.take(np.sort(np.random.default_rng(seed).permutation(len(totals))[:_MOST_BAGS]))
    grouping = judged.totals.grouping
    choice = Choice(
        JOINT, base.times(1 / variances[sources]), np.full(totals.grouping.max() + 1, 0.01), start, {}
    )

    for _ in range(_ROUNDS):
        widened = choice.widened(problem)
        objective = Objective.of(JOINT, widened.totals)
        network = fit_full_batch(widened, objective, choice.penalty, choice.network, tolerance=0.1).network
        logits, shifts = network.layers(problem.design)[-1], choice.shifts
        views = [
            Linearised.at(judged, logits, output, base) for output in np.argsort(-totals.rate)[:_MOST_CLASSES]
        ]
        for _ in range(_UPDATES):
            weights, bags = zip(
                *(view.usage(variances[sources], shifts[grouping]) for view in views), strict=True
            )
            if strength is None:
                variances = _pooled(_sum_by(weights, sources, len(variances)), variances)
            by_grouping = _sum_by(bags, grouping, len(shifts))
            shifts = np.clip(
                (by_grouping.squares + 1e-9 * shifts) / (by_grouping.determined + 1e-9), *_SHIFTS
            )
        choice = Choice(JOINT, base.times(1 / variances[sources]), shifts, network, {})

    # The other losses would take a noisy count, or the nearest end of a range, at its word.
    candidates = [
        (name, times)
        for name, times in TUNING_CANDIDATES
        if (METHODS[name].is_likelihood or not totals.is_uncertain.any()) and (strength is None or times == 1)
    ]
    scores = [
        _held_out(view, judged.totals, variances[sources], shifts[grouping], candidates) for view in views
    ]
    misses, leaks = np.mean(scores, axis=0)
    best = clear_winner(misses + leaks)
    method, factor = candidates[best]
    strengths = [(name, choice.penalty.strength * times) for name, times in candidates]
    summary: Tuning = {
        "candidates": candidate_table(strengths, misses + leaks, best),
        "leak": float(leaks[best].sum() / max((misses + leaks)[best].sum(), 1e-12)),
        "bag_shifts": np.sqrt(shifts).tolist(),
        "column_penalties": (factor / variances).tolist(),
    }
    return replace(choice, method=method, penalty=choice.penalty.times(factor), summary=summary)


def candidate_table(candidates: list[tuple[str, float]], errors: np.ndarray, best: int) -> list[Candidate]:
    return [
        Candidate(method=name, penalty=strength, held_out_error=float(errors[row].mean()), chosen=row == best)
        for row, (name, strength) in enumerate(candidates)
    ]


def clear_winner(errors: np.ndarray) -> int:
    """Of `errors` [candidates, bags]: the first candidate, unless another is clearly better.

    Clearly is by a tenth, with two standard errors to spare: a small gain on totals often loses on rows.
    """
    gains = errors[0] - errors
    gains[1:] -= _CLEAR_GAIN * errors[0].mean()
    return int(np.argmax(gains.mean(axis=1) - 2 * gains.std(axis=1) / np.sqrt(errors.shape[1])))


def _sum_by(usages: tuple[Usage, ...], groups: np.ndarray, count: int) -> Usage:
    squares, determined = np.sum([(usage.squares, usage.determined) for usage in usages], axis=0)
    return Usage(np.bincount(groups, squares, count), np.bincount(groups, determined, count))


def _pooled(usage: Usage, variances: np.ndarray) -> np.ndarray:
    evidence = np.maximum(usage.determined, 0) / (usage.determined + _POOLING) + 1e-12
    for _ in range(30):
        typical = np.exp(np.average(np.log(variances), weights=evidence))
        variances = np.clip((usage.squares + _POOLING * typical) / (usage.determined + _POOLING), *_VARIANCES)
    return variances


def _held_out(
    view: Linearised,
    totals: Totals,
    variances: np.ndarray,
    shifts: np.ndarray,
    candidates: list[tuple[str, float]],
) -> np.ndarray:
    """[2, candidates, bags]: `leave_one_out`, in units of each count's variance."""
    signal, error = view.signal(variances), view.error(shifts)
    binomial = totals.sizes * totals.family.variance(view.means) + 1e-3
    assumed = {
        "by likelihood": error,
        "by size": sparse.diags_array(binomial, format="csr"),
        "equally": sparse.eye_array(len(totals), format="csr") * totals.sizes.mean() * totals.row_variance,
    }
    scores = [
        view.leave_one_out(signal / factor, assumed[METHODS[name].weighs_bags], error)
        for name, factor in candidates
    ]
    return np.swapaxes(scores, 0, 1) / error.diagonal()
