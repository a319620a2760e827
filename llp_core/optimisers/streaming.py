"""Training from TFRecords, an epoch at a time, in memory that does not grow with the rows."""

from __future__ import annotations

import numpy as np

from llp_core.data.stored import StoredBags
from llp_core.errors import SolverError
from llp_core.linearisation.curvature import preconditioner_of
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Counts
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.stand_ins import StandIns
from llp_core.optimisers.conditioning import on_every_bag, stand_alone
from llp_core.optimisers.minibatches import minibatches
from llp_core.optimisers.preconditioned import PreconditionedStepper
from llp_core.optimisers.progress import Checkpoints, Epoch, OnEpoch, Progress, Solution, Stopping
from llp_core.optimisers.schedule import Schedule
from llp_core.optimisers.settling import Settling
from llp_core.optimisers.step import Stepper, bag_table
from llp_core.settings import TrainSettings
from llp_core.tensors.cluster import lost_worker
from llp_core.tensors.framework import tf

_EPOCHS_PER_TILT, _FEW_EPOCHS = 4, 10
_SETTLED_GAINS = (1e5, 1e6), (2e-4, 2e-3)
"""By the rows: an epoch that gains less log likelihood than this for each weight ends a linear fit."""
_SETTLED_GAIN_OF_A_NETWORK, _PATIENCE = 2e-3, 5
"""A network can rest at a saddle. So this many epochs in a row must gain less for each bag, or find no lower
held-out error."""


def fit_streaming(
    stored: StoredBags,
    objective: Objective,
    penalty: Penalty,
    start: Predictor,
    train: TrainSettings,
    seed: int,
    stopping: Stopping | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
) -> Solution:
    """The model of the last epoch, or of the best one if there is `stopping`."""
    plan = Schedule.of(stored, objective, start, train)
    team, failures = stored.team, list[Exception]()
    # Machines may round differently, so all members go on from the chief's start or checkpoint.
    start = start.as_start()
    start = start.with_parameters(team.gather_arrays(start.trainable.parameters)[0])
    arguments = start, stored.space, objective, penalty, plan, train, seed, team
    stepper = (
        PreconditionedStepper(
            preconditioner_of(stored.split(), start, objective, penalty, True, 1.0), *arguments
        )
        if plan.preconditioned
        else Stepper(*arguments)
    )
    progress = Progress.resumed(checkpoints, team)
    if len(progress.history) > plan.epochs:  # a stored checkpoint may come from a longer schedule
        progress = Progress()
    for variable, value in zip(stepper.variables, progress.arrays.get("variables", ()), strict=False):
        variable.assign(value)
    history, done = progress.history, len(progress.history)
    method, stand_ins = objective.method, StandIns.of(stored.totals)
    iterator = iter(minibatches(stored, plan, seed, done, plan.labelled, failures.append))
    is_likelihood = method.is_likelihood and not method.needs_row_labels
    kept = progress.arrays.get("counts")
    counts = Counts(*kept) if kept else stand_ins.plain if is_likelihood else Counts.of(stored.totals)
    if objective.counts:
        counts = on_every_bag(objective.counts, stored)
    table, settling = bag_table(counts, stored, plan), Settling.of(progress.arrays.get("settling"))
    together = method.joint and stored.overlap > 1
    follows_fit = is_likelihood and stand_ins.summed.any()

    def has_settled() -> bool:
        least = 4 if together or follows_fit else 2
        return (
            plan.settles and len(history) >= least and _has_settled(history, start, stored.rows, plan.units)
        )

    for epoch in range(done, plan.epochs):
        if has_settled():
            break
        # The stand-ins for noisy and hidden counts, and what overlapping bags explain, move with the fit.
        is_stale = (
            epoch % 2 == 0 or plan.settles or plan.epochs < _FEW_EPOCHS or "counts" not in progress.arrays
        )
        is_due = epoch >= 2 and epoch % 2 == 0 if plan.settles else epoch % _EPOCHS_PER_TILT == 2
        if (together and is_due) or (follows_fit and is_stale):
            counts = stand_alone(stored, stepper.predictor(), together and epoch >= 2)
            table, progress.arrays["counts"] = bag_table(counts, stored, plan), list(counts)
        if together and is_due:  # the last move was toward other counts, so this one may well turn
            settling = Settling(settling.factor)
        before = stepper.predictor().vector()
        try:
            loss, rows, gradient = stepper.run(iterator, table, plan.steps_per_epoch, settling.factor)
        except tf.errors.OpError as error:
            if not failures and team.size == 1:
                raise
            raise (failures[0] if failures else lost_worker(error)) from None
        rows = team.sum(np.int64(rows))
        stepper.agree_on_state()
        if not np.isfinite(loss):
            raise SolverError(f"The loss is not finite in epoch {epoch + 1}. Lower train.learning_rate.")
        history.append(
            {"epoch": epoch + 1, "loss": float(loss), "steps": plan.steps_per_epoch, "rows": int(rows)}
        )
        if plan.settles:
            settling = settling.after(stepper.predictor().vector() - before, plan.units * gradient)
            progress.arrays["settling"] = team.from_chief(*settling.to_arrays())
            settling = Settling.of(progress.arrays["settling"])
            history[-1]["gain"] = settling.gain
        if stopping:
            predictor = stepper.predictor()
            history[-1]["held_out_error"] = stopping.error(predictor)
            if min(history, key=lambda entry: entry["held_out_error"]) is history[-1]:
                progress.arrays["best"] = predictor.trainable.parameters
        if checkpoints:
            progress.arrays["variables"] = [variable.numpy() for variable in stepper.variables]
            checkpoints.save(progress.to_bytes())
        if on_epoch:
            on_epoch(epoch + 1, 0 if plan.settles else plan.epochs, stepper.predictor)
    predictor = start.with_parameters(progress.arrays["best"]) if stopping else stepper.predictor()
    steps, rows = (sum(epoch["steps"] for epoch in history), sum(epoch["rows"] for epoch in history))
    return Solution(predictor, "streaming", history, steps, rows, has_settled() or not plan.settles)


def _has_settled(history: list[Epoch], start: Predictor, rows: int, bags: int) -> bool:
    if start.is_linear:
        width, outputs = start.model.width, start.model.outputs
        return bool(history[-1]["gain"] < np.interp(rows, *_SETTLED_GAINS) * min(bags, width + 1) * outputs)
    is_still = max(epoch["gain"] for epoch in history[-_PATIENCE:]) < _SETTLED_GAIN_OF_A_NETWORK * bags
    errors = [epoch["held_out_error"] for epoch in history if "held_out_error" in epoch]
    return len(history) >= _PATIENCE and (
        is_still or min(errors, default=0) < min(errors[-_PATIENCE:], default=0)
    )
