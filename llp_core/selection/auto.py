"""The method `auto` for linear models: a penalty for each column, a trust in each report, and a loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, chances
from llp_core.objectives.methods import DEFAULT_PENALTY, Objective
from llp_core.objectives.penalty import Penalty
from llp_core.selection.linearised import Linearised, Usage
from llp_core.training.full_batch import fit_full_batch

_MOST_BAGS = 2000
_MOST_CLASSES = 3
_ROUNDS, _UPDATES = 3, 2
# A column's variance leans on the other columns' as if it had this many more weights like theirs.
_POOLING = 3.0
# Totals that ask for larger effects than a penalty of 1 allows are more often confounded than right.
_VARIANCES = (1e-4, 1.0)
_SHIFTS = (1e-6, 4.0)
_CLEAR_GAIN = 0.1
_CANDIDATES = (("joint", 1.0), ("joint", 3.0), ("joint", 10.0), ("bag_kl", 1.0), ("bag_l2", 1.0))


@dataclass(frozen=True)
class Choice:
    method: str
    penalty: Penalty
    shifts: np.ndarray
    """For each grouping, the variance of a shift in all of a bag's logits that no feature explains."""
    network: Network
    """A good start for the final fit."""
    summary: dict[str, Any]

    def widen(self, totals: Totals, variances: np.ndarray) -> Totals:
        """`totals` with the shifts as further noise, given the predicted counts' `variances`."""
        shifts = self.shifts.take(totals.grouping, mode="clip")
        return replace(totals, overdispersion=totals.overdispersion + shifts * variances.mean(axis=1) ** 2)

    def widened(self, problem: Problem) -> Problem:
        shares = chances(NUMPY, self.network.layers(problem.design)[-1])
        return replace(
            problem, totals=self.widen(problem.totals, problem.membership @ (shares * (1 - shares)))
        )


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
        "joint", base.times(1 / variances[sources]), np.full(totals.grouping.max() + 1, 0.01), start, {}
    )

    for _ in range(_ROUNDS):
        widened = choice.widened(problem)
        objective = Objective.of("joint", widened.totals)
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
        choice = Choice("joint", base.times(1 / variances[sources]), shifts, network, {})

    # The other losses would take a noisy count, or the nearest end of a range, at its word.
    methods = ("joint",) if totals.is_uncertain.any() else ("joint", "bag_kl", "bag_l2")
    candidates = [
        (name, times) for name, times in _CANDIDATES if name in methods and (strength is None or times == 1)
    ]
    scores = [
        _held_out(view, judged.totals, variances[sources], shifts[grouping], candidates) for view in views
    ]
    misses, leaks = np.mean(scores, axis=0)
    best = clear_winner(misses + leaks)
    method, factor = candidates[best]
    table = [
        {
            "method": name,
            "penalty": choice.penalty.strength * times,
            "held_out_error": float(error),
            "chosen": row == best,
        }
        for row, ((name, times), error) in enumerate(
            zip(candidates, np.mean(misses + leaks, axis=1), strict=True)
        )
    ]
    summary = {
        "candidates": table,
        "leak": float(leaks[best].sum() / max((misses + leaks)[best].sum(), 1e-12)),
        "bag_shifts": np.sqrt(shifts).tolist(),
        "column_penalties": (factor / variances).tolist(),
    }
    return replace(choice, method=method, penalty=choice.penalty.times(factor), summary=summary)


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
    binomial = totals.sizes * view.means * (1 - view.means) + 1e-3
    assumed = {
        "joint": error,
        "bag_kl": sparse.diags_array(binomial, format="csr"),
        "bag_l2": sparse.eye_array(len(totals), format="csr") * totals.sizes.mean() * totals.row_variance,
    }
    scores = [view.leave_one_out(signal / factor, assumed[method], error) for method, factor in candidates]
    return np.swapaxes(scores, 0, 1) / error.diagonal()
