"""The size and number of the minibatches, and the step size."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from llp_core.data.records import CHUNK_ROWS
from llp_core.data.stored import StoredBags
from llp_core.models import KERAS
from llp_core.models.predictor import Predictor
from llp_core.objectives.objective import Objective
from llp_core.objectives.whole import balanced_tuples
from llp_core.settings import TrainSettings

_TYPICAL_ROWS = 8192
_ROWS_BETWEEN_SUMS = 32_768
"""A sum over machines costs as much as the gradient of some 8,000 rows, so a team takes larger steps."""
_KERAS_ROWS, _KERAS_STEPS, _KERAS_RATE = 512, 128, 0.002
"""A deep network needs many steps, so on a small table its minibatches shrink toward this many rows."""
_MOST_ROWS = 1 << 18
_MOST_BYTES = 128 << 20
_SMALLEST_WINDOW, _WINDOWS = 2560, 16
_USUAL_EPOCHS, _LEAST_EPOCHS, _MOST_EPOCHS = 20, 3, 100
_PRECONDITIONED_STEPS, _PRECONDITIONED_ROWS = 64, 65_536
"""Preconditioned steps need be no more than this many in an epoch, so their minibatches grow to this size."""
_NEWTON_STEPS, _LONGEST_STEP = 1.6, 0.5
"""At first the preconditioned steps of an epoch add up to this many Newton steps, each at most this long.

Past 2, a step would overshoot a bag that alone decides some weight.
"""


@dataclass(frozen=True)
class Schedule:
    quotas: np.ndarray
    """Records in one member's minibatch, from each distribution."""
    weights: np.ndarray
    """By distribution: the weight that makes a minibatch's loss an estimate of the mean over all bags."""
    units: int
    """How many bags, or labelled rows, that mean is over."""
    window: int
    """The most rows that one record gives to a minibatch."""
    rows: int
    """Few minibatches have more rows than this."""
    tuples: np.ndarray | None
    """[tuples, distributions]: places in a minibatch, where the loss takes tuples of bags."""
    epochs: int
    """The most, where the fit `settles`."""
    steps_per_epoch: int
    learning_rate: float
    anneal: bool
    settles: bool
    """Training goes on until the fit stops improving."""
    preconditioned: bool
    labelled: bool
    """The records are chunks of labelled rows, and no bags."""

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @staticmethod
    def of(stored: StoredBags, objective: Objective, start: Predictor, train: TrainSettings) -> Schedule:
        members, settles = stored.team.size, not train.epochs
        labelled = objective.method.needs_row_labels and bool(stored.labelled_files)
        preconditioned = settles and start.is_linear and not (labelled or train.learning_rate)
        typical, tuples = _TYPICAL_ROWS if members == 1 else _ROWS_BETWEEN_SUMS, None
        if start.model.type == KERAS:
            typical = int(np.clip(stored.rows // _KERAS_STEPS, _KERAS_ROWS, typical))
        if labelled:
            units, window = stored.labelled_rows, CHUNK_ROWS
            quotas, weights = (
                np.array([max(min(typical, units // members + window) // window, 1)]),
                np.ones(1),
            )
            rows = min(quotas[0] * window, units)
            steps = math.ceil(units / rows / members)
        else:
            recorded = np.r_[np.flatnonzero(~stored.held_out), stored.set_aside].astype(int)
            totals, sizes = stored.totals.take(recorded), stored.row_counts[recorded]
            units, bags = len(totals), np.bincount(totals.distribution, minlength=len(stored.bag_files))
            most_rows = min(_MOST_ROWS * typical // _TYPICAL_ROWS, _MOST_BYTES // stored.space.row_bytes)
            if preconditioned:
                most = min(_PRECONDITIONED_ROWS, most_rows // 4)
                typical = max(min(sizes.sum() // _PRECONDITIONED_STEPS, most), _TYPICAL_ROWS // members)
            in_tuples = objective.factor is not None
            quotas = _quotas(bags, sizes.sum() / typical, members, train, in_tuples)
            weights = bags / units / np.maximum(quotas, 1)
            if in_tuples:
                tuples = _tuples(quotas, train)
                weights = np.full(len(bags), 1 / len(tuples))
            # A window adds noise, so bags stay whole unless a few of them could fill a minibatch.
            window = max(
                most_rows // min(int(quotas.sum()), _WINDOWS if settles else 1 << 30), _SMALLEST_WINDOW
            )
            rows = _usual_rows(np.minimum(sizes, window), totals.distribution, quotas)
            steps = math.ceil(units / quotas.sum() / members - 1e-9)
        epochs = train.epochs or _MOST_EPOCHS
        epochs = round(min(epochs, max((train.max_steps or np.inf) / steps, _LEAST_EPOCHS)))
        if preconditioned:
            rate = min(_NEWTON_STEPS / steps, _LONGEST_STEP)
        else:
            # A team's step takes more rows than one trainer's, and so counts for more than one.
            step_size = 1 if members == 1 else max(members * rows / _TYPICAL_ROWS, 1)
            usual = min(epochs, _USUAL_EPOCHS) if settles else epochs
            steps = max(steps, math.ceil(train.min_steps / step_size / usual))
            # The rate is that of the whole length: a larger one would leave the last steps too noisy.
            rate = train.learning_rate or _learning_rate(
                stored, start, steps * (train.epochs or _USUAL_EPOCHS)
            )
        anneal = not (settles or train.learning_rate)
        return Schedule(
            quotas,
            weights,
            units,
            window,
            int(rows),
            tuples,
            epochs,
            steps,
            rate,
            anneal,
            settles,
            preconditioned,
            labelled,
        )


def _quotas(
    bags: np.ndarray, minibatches: float, members: int, train: TrainSettings, in_tuples: bool
) -> np.ndarray:
    """In proportion to the distributions' `bags`, so that an epoch reads each once, unless tuples are set."""
    shares = (bags > 0) * 1.0 if in_tuples and train.tuples else bags / bags[bags > 0].mean()
    wanted = min(max(bags[bags > 0].mean() / minibatches, 4), bags[bags > 0].mean() / members)
    return np.where(bags > 0, np.maximum(np.rint((train.tuples or wanted) * shares), 1), 0).astype(int)


def _tuples(quotas: np.ndarray, train: TrainSettings) -> np.ndarray:
    """Unless their number is stated, each bag of a minibatch stands in many tuples, which costs nothing."""
    if train.tuples:
        return np.arange(quotas.sum()).reshape(-1, train.tuples).T
    return balanced_tuples(np.repeat(np.arange(len(quotas)), quotas), 0, np.random.default_rng(0))


def _usual_rows(sizes: np.ndarray, distribution: np.ndarray, quotas: np.ndarray) -> int:
    bags = np.maximum(np.bincount(distribution, minlength=len(quotas)), 1)
    means, squares = (
        np.bincount(distribution, sizes ** float(power), len(quotas)) / bags for power in (1, 2)
    )
    return math.ceil(quotas @ means + np.sqrt(max(quotas @ (squares - means**2), 0)) / 2)


def _learning_rate(stored: StoredBags, start: Predictor, steps: int) -> float:
    """Adam moves every weight by about the rate, so the more inputs a row has, the smaller it must be."""
    if start.model.type == KERAS:
        return _KERAS_RATE
    space = stored.space
    reach = space.row_entries + np.abs(space.item_table).sum() / max(len(space.item_table), 1)
    rate = min(0.05, 0.5 / float(reach)) * min(1, math.sqrt(5000 / steps))
    return rate if start.is_linear else rate / 5
