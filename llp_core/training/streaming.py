"""Training from TFRecords, an epoch at a time, in memory that does not grow with the rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from llp_core.data.stored import StoredBags
from llp_core.errors import InputError, SolverError
from llp_core.models.network import Network
from llp_core.objectives.batch import Counts
from llp_core.objectives.methods import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.stand_ins import StandIns
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.conditioning import stand_alone
from llp_core.training.framework import tf
from llp_core.training.minibatches import minibatches
from llp_core.training.plan import Plan
from llp_core.training.progress import Checkpoints, OnEpoch, Progress, Stopping
from llp_core.training.step import Stepper, bag_table

_EPOCHS_PER_TILT = 4


def fit_streaming(
    stored: StoredBags,
    objective: Objective,
    penalty: Penalty,
    start: Network,
    model: ModelSettings,
    train: TrainSettings,
    seed: int,
    stopping: Stopping | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
) -> tuple[Network, list[dict[str, Any]]]:
    """The model of the last epoch, or of the best one if there is `stopping`, and each epoch's figures."""
    plan = Plan.of(stored, objective, model, train)
    stepper = Stepper(start, stored.space, objective, penalty, plan, train, seed)
    saved = checkpoints.load() if checkpoints else None
    progress = Progress.from_bytes(saved) if saved else Progress()
    for variable, value in zip(stepper.variables, progress.arrays.get("variables", ()), strict=False):
        variable.assign(value)
    history, done = progress.history, len(progress.history)
    labelled = objective.method == "supervised"
    iterator = iter(minibatches(stored, plan, seed, done * plan.steps_per_epoch, labelled))

    ignored = stored.held_out.copy()
    ignored[stopping.bags if stopping else []] = True
    fitted = replace(stored, totals=stored.totals.hiding(ignored), held_out=ignored)
    is_likelihood, stand_ins = objective.method in ("joint", "count"), StandIns.of(fitted.totals)
    kept = progress.arrays.get("counts")
    counts = Counts(*kept) if kept else stand_ins.plain if is_likelihood else Counts.of(fitted.totals)
    table = bag_table(counts, fitted.totals, plan, ignored)
    together = objective.method == "joint" and stored.overlap > 1
    follows_fit = is_likelihood and stand_ins.summed.any()

    for epoch in range(done, plan.epochs):
        if (together and epoch % _EPOCHS_PER_TILT == 2) or (
            follows_fit and (epoch % 2 == 0 or "counts" not in progress.arrays)
        ):
            counts = stand_alone(fitted, stepper.network(), together and epoch >= 2)
            table, progress.arrays["counts"] = bag_table(counts, fitted.totals, plan, ignored), list(counts)
        try:
            loss, rows = stepper.run(iterator, table, plan.steps_per_epoch)
        except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
            _name_damaged_file(stored)
            raise InputError(f"The stored bags cannot be read: {error.message}") from error
        if not np.isfinite(loss):
            raise SolverError(f"The loss is not finite in epoch {epoch + 1}. Lower train.learning_rate.")
        history.append(
            {"epoch": epoch + 1, "loss": float(loss), "steps": plan.steps_per_epoch, "rows": int(rows)}
        )
        if stopping:
            network = stepper.network()
            history[-1]["held_out_error"] = stopping.error(network)
            if min(history, key=lambda entry: entry["held_out_error"]) is history[-1]:
                progress.arrays |= {"kernels": list(network.kernels), "biases": list(network.biases)}
        if checkpoints:
            progress.arrays["variables"] = [variable.numpy() for variable in stepper.variables]
            checkpoints.save(progress.to_bytes())
        if on_epoch:
            on_epoch(epoch + 1, plan.epochs, stepper.network)
    if stopping:
        return Network(tuple(progress.arrays["kernels"]), tuple(progress.arrays["biases"])), history
    return stepper.network(), history


def _name_damaged_file(stored: StoredBags) -> None:
    """TensorFlow does not say which file it could not read. Our own reader does."""
    for files in (*stored.bag_files, stored.labelled_files):
        for _ in stored.read(files):
            pass
