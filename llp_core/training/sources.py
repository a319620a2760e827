"""Where the recipe's rows come from: a problem in memory, or the records that `prepare` stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import pyarrow as pa

from llp_core.data.design import Design
from llp_core.data.in_memory import stored_problem
from llp_core.data.loading import load_bags, load_labelled, pilot_rows, rows_in_memory, sample_bags
from llp_core.data.problem import Problem, SplitProblem
from llp_core.data.stored import StoredBags
from llp_core.data.totals import Totals
from llp_core.methods import METHODS
from llp_core.models import KERAS
from llp_core.models.predictor import Predictor
from llp_core.objectives.losses import objective_of
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.optimisers.progress import Checkpoints, OnEpoch, Solution, Stopping
from llp_core.selection.auto import Choice, tuning_bags
from llp_core.selection.cautions import cautions
from llp_core.selection.networks import improved
from llp_core.settings import TrainSettings
from llp_core.team import ALONE, Team

if TYPE_CHECKING:
    from llp_core.models.keras_network import KerasNetwork

_SAMPLED_BAGS, _LEAST_WHOLE_BAGS = 50_000, 50
_MOST_PILOT_ENTRIES, _PILOT_BAGS = 8_000_000, 1000
"""Past this much text or vectors in memory, tuning takes a sample of the bags."""
_CALIBRATION_ROWS, _CALIBRATION_BYTES = 500_000, 64_000_000
_MOST_STAGES = 7
_MOST_CLASSES_IN_PASSES = 8
"""The cost of a pass grows with the square of the classes, and that of a minibatch only with their number."""


class TrainingBags(Protocol):
    """The training bags."""

    @property
    def totals(self) -> Totals: ...

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]: ...

    @property
    def split(self) -> SplitProblem:
        """Every bag, with all its rows."""

    @property
    def weights(self) -> np.ndarray | None:
        """W"""

    @property
    def team(self) -> Team: ...

    @property
    def streams_labels(self) -> bool:
        """Whether the model is fitted to stored row labels, and not to these bags."""

    def cautions(self) -> list[str]: ...

    def sample(self, rows: int | None = None) -> Problem:
        """Bags to tune on: all of them if they are in memory, or else a sample of about `rows` rows."""

    def pilot(self) -> Problem:
        """A `sample` that is no larger than tuning a linear model needs."""

    def fitting_sample(self) -> Problem:
        """What memory holds of the model's training data: whole bags, or labelled rows as bags of one."""

    def scored(self, predictor: Predictor) -> Problem:
        """A sample of bags whose design is their rows' logits."""

    def without(self, bags: np.ndarray) -> TrainingBags:
        """`bags` are as in `Problem.bags` of a sample."""

    def for_second_model(self) -> TrainingBags:
        """For the linear model that takes a network's place. The checkpoints belong to the network."""

    def in_units(self, unit: float) -> TrainingBags: ...

    def with_totals(self, totals: Totals) -> TrainingBags: ...

    def reweighted(self, change: Callable[[Totals], Totals], weight: float) -> TrainingBags:
        """Counts each row `weight` times, and applies `change` to the totals."""

    def optimise(self, choice: Choice, stopping: Stopping | None = None) -> Solution: ...


@dataclass(frozen=True)
class InMemory:
    problem: Problem
    weights: np.ndarray | None = None
    """W"""
    seed: int = 0
    settings: TrainSettings = field(default_factory=TrainSettings)
    """For a Keras network, which takes minibatches."""
    team: Team = ALONE
    streams_labels: bool = False

    @property
    def totals(self) -> Totals:
        return self.problem.totals

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]:
        return self.problem.ordered

    @cached_property
    def split(self) -> SplitProblem:
        return self._merged.split()

    def cautions(self) -> list[str]:
        return cautions(self.totals, self.problem.split().parts if self.problem.overlap else None)

    def sample(self, rows: int | None = None) -> Problem:
        return self._merged

    def pilot(self) -> Problem:
        problem = self._merged
        if not problem.wide or problem.design.size < _MOST_PILOT_ENTRIES:
            return problem
        return problem.take(tuning_bags(problem, _PILOT_BAGS, self.seed)).covered()

    def fitting_sample(self) -> Problem:
        return self._merged

    @cached_property
    def _merged(self) -> Problem:
        return self.problem.covered().merged()

    def scored(self, predictor: Predictor) -> Problem:
        return self.sample().scored(predictor.logits)

    def for_second_model(self) -> InMemory:
        return self

    def in_units(self, unit: float) -> InMemory:
        return self if unit == 1 else self.with_totals(self.totals.in_units(unit))

    def with_totals(self, totals: Totals) -> InMemory:
        return replace(self, problem=replace(self.problem, totals=totals))

    def reweighted(self, change: Callable[[Totals], Totals], weight: float) -> InMemory:
        return replace(self, problem=self.problem.reweighted(change(self.totals), weight))

    def without(self, bags: np.ndarray) -> InMemory:
        return replace(self, problem=self.problem.take(np.flatnonzero(~np.isin(self.problem.bags, bags))))

    def optimise(self, choice: Choice, stopping: Stopping | None = None) -> Solution:
        if (model := choice.predictor.model).type == KERAS:  # only minibatches can train it
            stored = stored_problem(self.problem.covered(), cast("KerasNetwork", model).space, self.seed)
            return Streamed(stored, self.settings, self.weights, self.seed).optimise(choice, stopping)
        problem, objective = (
            choice.widened(self.sample()),
            objective_of(choice.method, self.totals, self.weights, choice.counts),
        )
        if not stopping:
            return fit_full_batch(problem, objective, choice.penalty, choice.predictor, seed=self.seed)
        best = fit_full_batch(problem, objective, choice.penalty, choice.predictor, steps=0)
        for _ in range(_MOST_STAGES):
            further = improved(problem, objective, choice.penalty, best.predictor)
            if stopping.error(further.predictor) >= stopping.error(best.predictor):
                break
            best = further
        return best


@dataclass(frozen=True)
class Streamed:
    stored: StoredBags
    settings: TrainSettings
    weights: np.ndarray | None = None
    """W"""
    seed: int = 0
    checkpoints: Checkpoints | None = None
    on_epoch: OnEpoch | None = None

    @property
    def totals(self) -> Totals:
        return self.stored.training_totals

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]:
        return self.stored.space.ordered

    @cached_property
    def split(self) -> SplitProblem:
        return self.stored.split()

    @property
    def team(self) -> Team:
        return self.stored.team

    @property
    def streams_labels(self) -> bool:
        return METHODS[self.settings.method].needs_row_labels

    def cautions(self) -> list[str]:
        _release_freed_memory()
        return cautions(self.totals, self.split.parts if self.stored.overlap > 1 else None)

    def sample(self, rows: int | None = None) -> Problem:
        most = rows_in_memory(self.stored)
        return (
            sample_bags(self.stored, min(most, rows or most), _SAMPLED_BAGS, share_rows=True)
            .problem()
            .merged()
        )

    def pilot(self) -> Problem:
        return self.sample(pilot_rows(self.stored))

    def fitting_sample(self) -> Problem:
        if self.streams_labels:
            problem = load_labelled(self.stored, rows_in_memory(self.stored)).problem()
            return replace(problem, totals=problem.totals.in_units(self.stored.unit))
        rows = rows_in_memory(self.stored)
        problem = sample_bags(self.stored, rows, _SAMPLED_BAGS, True, _LEAST_WHOLE_BAGS).problem()
        # Flatter scores would predict a thinned bag's total better, since they carry less error of sampling.
        return problem.take(np.flatnonzero(problem.totals.held == 1)).covered().merged()

    def scored(self, predictor: Predictor) -> Problem:
        rows = min(_CALIBRATION_ROWS, _CALIBRATION_BYTES // self.stored.space.row_bytes)
        sample = sample_bags(self.stored, rows, _CALIBRATION_ROWS)
        logits = predictor.logits(Design(sample.features, sample.space)).astype(np.float64)
        return Problem(logits, sample.membership, sample.totals, weights=sample.features.weights).merged()

    def for_second_model(self) -> TrainingBags:
        if self.stored.rows <= rows_in_memory(self.stored):
            return InMemory(load_bags(self.stored).problem())
        return replace(self, checkpoints=None, on_epoch=None)

    def in_units(self, unit: float) -> Streamed:
        return self if unit == 1 else replace(self, stored=self.stored.in_units(unit))

    def with_totals(self, totals: Totals) -> Streamed:
        stored = self.stored
        places = np.argsort(np.argsort(stored.held_out, kind="stable"))
        every_bag = Totals.stacked([totals, stored.totals.take(stored.held_out)]).take(places)
        return replace(self, stored=replace(stored, totals=every_bag))

    def reweighted(self, change: Callable[[Totals], Totals], weight: float) -> Streamed:
        stored = self.stored
        return replace(self, stored=replace(stored, totals=change(stored.totals), row_weight=weight))

    def without(self, bags: np.ndarray) -> Streamed:
        return replace(self, stored=self.stored.setting_aside(bags))

    def optimise(self, choice: Choice, stopping: Stopping | None = None) -> Solution:
        stored, objective = self.stored, objective_of(choice.method, self.totals, self.weights, choice.counts)
        penalty, start, watching = choice.penalty, choice.predictor, (self.checkpoints, self.on_epoch)
        _release_freed_memory()
        if start.is_linear and takes_passes(stored, self.settings):
            whole = self.split
            totals = choice.widen(whole.totals, whole.sums(start.logits)[1])
            totals = replace(totals, overdispersion=stored.team.from_chief(totals.overdispersion)[0])
            return fit_full_batch(replace(whole, totals=totals), objective, penalty, start, *watching)
        from llp_core.optimisers.streaming import fit_streaming  # loads TensorFlow

        if choice.shifts.any() and not choice.counts:
            variances = stored.with_every_bag().split().sums((choice.linear or choice).predictor.logits)[1]
            stored = replace(stored, totals=replace(choice, slack=0).widen(stored.totals, variances))
        solution = fit_streaming(
            stored, objective, penalty, start, self.settings, self.seed, stopping, *watching
        )
        _release_freed_memory()
        return solution


def takes_passes(stored: StoredBags, settings: TrainSettings) -> bool:
    """Whether a linear model is fitted by L-BFGS, even if its rows are too many for memory."""
    return settings.takes_passes and stored.totals.outputs <= _MOST_CLASSES_IN_PASSES


def _release_freed_memory() -> None:
    """An allocator keeps what each thread has freed for that thread: hundreds of MB, after a large step.

    Arrow's system pool is the C library's allocator, which NumPy and TensorFlow use too.
    """
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()
