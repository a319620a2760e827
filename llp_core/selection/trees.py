"""Trees on top of a linear fit, for as many rounds as held-out bags favour."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from llp_core.data.problem import Problem
from llp_core.models.dense import Dense
from llp_core.models.predictor import Predictor
from llp_core.models.trees import Trees
from llp_core.objectives.deviations import counts_near
from llp_core.objectives.losses import objective_of
from llp_core.objectives.objective import Objective
from llp_core.objectives.whole import WholeLoss
from llp_core.optimisers.binning import Binned
from llp_core.optimisers.boosting import Boosting
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.selection.auto import Choice
from llp_core.selection.errors import bag_errors, clearly_lower
from llp_core.selection.held_out import FLEXIBLE_SHIFTS, Unseen, held_out_errors, judging_bags
from llp_core.settings import TrainSettings

_MOST_STAGES, _UNJUDGED_STAGES = 100, 10
_PATIENCE, _PATIENCE_IF_LARGE = 4, 2
"""Boosting ends this many stages after the best one, plus a fifth of the stages before it."""
_LEAST_PROGRESS = 5e-4
"""A better stage removes this share of the deviance. Among millions of rows, less is clear but useless."""
_LEAST_GAIN = 9.0
"""In deviance, besides two standard errors. At its best stage, chance gains this much once in a hundred."""
_LARGE = 150_000
"""With more rows, a gain that matters shows at once, and against any linear model."""
_CLEAR_SHIFT = 0.25
"""Where shifts add this much to the variance of a report's totals, trees may learn its groups by heart."""


@dataclass(frozen=True)
class TreeFit:
    """`choice` is the linear model's, and `weights` is W."""

    choice: Choice
    settings: TrainSettings
    weights: np.ndarray | None
    seed: int

    def boosted(
        self, problem: Problem, linear: Predictor, regardless: bool
    ) -> tuple[Predictor, Unseen | None]:
        """The model, with trees if they help or are wanted `regardless`, and the bags that judged them."""
        linear, held_out = linear.as_start(), judging_bags(len(problem.totals), self.seed)
        if not (held_out.any() or (regardless and len(held_out))):
            return linear, None
        binned, logits = Binned.of(problem, linear.weights), linear.logits(problem.design)
        if not len(binned.bins):
            return linear, None
        scored, unseen, stages = problem.scored(lambda _: logits), None, _UNJUDGED_STAGES
        boosting = Boosting(binned, problem.totals.outputs, float(np.mean(problem.row_weights)))
        if held_out.any():
            rival = logits
            if len(logits) <= _LARGE:
                rival = self._refitted(problem.take(np.flatnonzero(~held_out)), linear).logits(problem.design)
            helps = self._grow_while_better(boosting, replace(scored, design=rival), held_out)
            if not (helps or regardless):
                return linear, None
            judged = replace(scored, design=rival + boosting.grown.added).take(np.flatnonzero(held_out))
            # The held-out bags get their share of the rounds.
            unseen, stages = Unseen(judged.covered()), max(math.ceil(len(boosting.grown.stages) / 4), 1)
        loss = self._loss(scored)
        for _ in range(stages):
            boosting.grow(*loss.derivatives(logits + boosting.grown.added))
        if not boosting.grown.added.any():
            return linear, None
        shifted = np.bincount(problem.totals.grouping, self._inflation(scored) - 1 - _CLEAR_SHIFT) > 0
        tables = *boosting.tables(), *binned.key_pairs(problem, np.flatnonzero(shifted))
        return linear.of(Trees(cast(Dense, linear.model), binned.binning, *tables)), unseen

    def _grow_while_better(self, boosting: Boosting, scored: Problem, held_out: np.ndarray) -> bool:
        """Leaves the trees at their best stage, and says whether that clearly beats having none."""
        rest, judging = (scored.take(np.flatnonzero(mask)) for mask in (~held_out, held_out))
        loss, inflation = self._loss(rest), self._inflation(judging)
        patience = _PATIENCE if len(scored.design) <= _LARGE else _PATIENCE_IF_LARGE

        def with_trees(problem: Problem) -> Problem:
            return replace(problem, design=scored.design + boosting.grown.added)

        def error() -> float:
            return float(np.sum(bag_errors(judging.totals, with_trees(judging).sums()[0]) / inflation))

        best, least = boosting.grown, (first := error())
        while len(boosting.grown.stages) < min(1.2 * len(best.stages) + patience, _MOST_STAGES):
            if not boosting.grow(*loss.derivatives(with_trees(scored).design)):
                break
            if (now := error()) < (1 - _LEAST_PROGRESS) * least:
                best, least = boosting.grown, now
        boosting.rewind(best)
        if first - least < _LEAST_GAIN:
            return False
        ours, theirs = (held_out_errors(one, held_out) / inflation for one in (with_trees(scored), scored))
        return clearly_lower(ours, theirs, least=_LEAST_GAIN)

    def _refitted(self, problem: Problem, linear: Predictor) -> Predictor:
        """The linear model has seen the held-out bags. On a small table, that edge would hide a gain."""
        widened, objective = self._objective(problem.scored(linear.logits), 1.0)
        problem = replace(problem, totals=widened.totals)
        solution = fit_full_batch(problem, objective, self.choice.penalty, linear, tolerance=0.1, rough=True)
        return solution.predictor

    def _loss(self, scored: Problem) -> WholeLoss:
        return WholeLoss(*self._objective(scored, FLEXIBLE_SHIFTS), self.seed, tolerance=0.01, rough=True)

    def _objective(self, scored: Problem, share: float) -> tuple[Problem, Objective]:
        """With that `share` of the bags' shifts."""
        sums, variances = scored.sums()
        totals = replace(self.choice, shifts=share * self.choice.shifts).widen(scored.totals, variances)
        counts = counts_near(totals, sums, variances, self.settings)
        objective = objective_of(self.settings.method, totals, self.weights, counts)
        return replace(scored, totals=totals), objective

    def _inflation(self, scored: Problem) -> np.ndarray:
        """[bags]: the factor by which the linear model's shifts raise the variance of each total."""
        totals, variances = scored.totals, scored.sums()[1].mean(axis=1) + 1e-12
        shifts = self.choice.shifts.take(totals.grouping, mode="clip")
        return 1 + shifts * variances**2 / (variances + totals.noise)
