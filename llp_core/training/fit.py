"""The pipeline's way in: from stored bags and settings to a trained model."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from llp_core.data.loading import bags_of, design_of, entries_per_row, load_bags, load_labelled, sample_bags
from llp_core.data.problem import Matrix, membership_of
from llp_core.data.stored import StoredBags
from llp_core.errors import InputError
from llp_core.models.network import Network, probabilities
from llp_core.objectives.methods import LIKELIHOODS, Objective
from llp_core.selection.calibration import calibrate
from llp_core.selection.cautions import cautions
from llp_core.selection.errors import bag_errors
from llp_core.selection.networks import split_bags
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.conditioning import bag_sums
from llp_core.training.in_memory import Fitted, choose, fit_problem, stated_penalty
from llp_core.training.mean_map import fit_mean_map
from llp_core.training.progress import Checkpoints, OnEpoch, Stopping

# What is held in memory at once: rows, and numbers in their design matrix.
_MOST_ROWS, _MOST_ENTRIES = 500_000, 16_000_000
_NETWORK_ROWS = 30_000
_SAMPLED_BAGS = 50_000
_TILT_STEPS = 3


def fit(
    stored: StoredBags,
    model: ModelSettings,
    train: TrainSettings,
    *,
    weights: np.ndarray | None = None,
    seed: int = 0,
    initial: Network | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
    mean_operator: np.ndarray | None = None,
) -> Fitted:
    """Train on the bags that are not held out.

    A linear likelihood on few enough rows is fitted in memory, as one epoch. All else streams.

    Args:
        weights: W, for the `genbags` methods.
        initial: A warm start.
        mean_operator: For `mean_map`: [width, classes], each class's mean features times its prior.
    """
    began = time.perf_counter()
    training = np.flatnonzero(~stored.held_out)
    supervised = train.method == "supervised"
    if not (stored.labelled_rows if supervised else len(training)):
        raise InputError(f"There are no {'labelled rows' if supervised else 'bags'} left to train on.")
    stored = replace(stored, totals=stored.totals.hiding(stored.held_out))
    start = _start(stored, model, initial, seed)
    small = (stored.labelled_rows if supervised else stored.rows) <= _rows_in_memory(stored)
    in_memory = small and model.type == "linear" and train.optimiser == "auto"
    if train.method == "mean_map":
        fitted = _mean_map(stored, model, train, mean_operator)
    elif in_memory and train.method in ("auto", *LIKELIHOODS):
        loaded = load_labelled(stored) if supervised else load_bags(stored)
        fitted = fit_problem(loaded.problem(), start, train, weights, seed)
    else:
        fitted = _stream(stored, model, train, start, weights, seed, checkpoints, on_epoch)
    network = fitted.network.astype(np.float32)
    if on_epoch and fitted.summary["optimiser"] != "streaming":
        on_epoch(1, 1, lambda: network)

    def memberships() -> Iterator[sparse.sparray]:
        for rows in stored.read(stored.row_files):
            yield membership_of(bags_of(rows), len(stored.totals))[training]

    overlapping = memberships if stored.overlap > 1 else None
    warnings = fitted.warnings + ([] if supervised else cautions(stored.totals.take(training), overlapping))
    return Fitted(network, fitted.summary | {"seconds": time.perf_counter() - began}, warnings)


def _rows_in_memory(stored: StoredBags) -> int:
    return min(
        _MOST_ROWS,
        _MOST_ENTRIES // (entries_per_row(stored.space) + stored.overlap),
        _MOST_ENTRIES // 8 // stored.totals.outputs,
    )


def _start(stored: StoredBags, model: ModelSettings, initial: Network | None, seed: int) -> Network:
    hidden = model.hidden if model.type == "mlp" else ()
    fresh = Network.initial(stored.space.width, hidden, stored.totals.take(~stored.held_out).rate, seed)
    if initial is None:
        return fresh
    given, needed = ([kernel.shape for kernel in network.kernels] for network in (initial, fresh))
    if given != needed:
        raise InputError(f"The model to start from has layers {given}, but this one needs {needed}.")
    return initial


def _mean_map(
    stored: StoredBags, model: ModelSettings, train: TrainSettings, operator: np.ndarray | None
) -> Fitted:
    if model.type != "linear" or operator is None:
        raise InputError(
            "The method mean_map needs model.type linear, and the bag means that prepare gathers."
        )
    totals = stored.totals.take(~stored.held_out)
    penalty = stated_penalty(train, stored.space.width, stored.space.ordered)
    step = _rows_in_memory(stored)

    def designs() -> Iterator[Matrix]:
        for part in stored.read([path for files in stored.bag_files for path in files]):
            for first in range(0, len(part.features), step):
                yield design_of(part.features.take(slice(first, first + step)), stored.space)

    copies = int(totals.sizes.sum())
    read = cache(lambda: list(designs())) if copies <= step else designs
    rows = min(copies, stored.rows)
    solution = fit_mean_map(read, rows, operator[:, -totals.outputs :], totals.rate, penalty)
    return Fitted.of(solution, "mean_map", penalty, copies)


def _stream(
    stored: StoredBags,
    model: ModelSettings,
    train: TrainSettings,
    start: Network,
    weights: np.ndarray | None,
    seed: int,
    checkpoints: Checkpoints | None,
    on_epoch: OnEpoch | None,
) -> Fitted:
    from llp_core.training.streaming import fit_streaming  # loads TensorFlow

    space, training = stored.space, stored.totals.take(~stored.held_out)
    method: str = train.method
    summary: dict[str, Any] = {}
    penalty, fitted_to, stopping = stated_penalty(train, space.width, space.ordered), stored, None
    if train.method == "auto":
        rows = min(_rows_in_memory(stored), _NETWORK_ROWS if model.type == "mlp" else _MOST_ROWS)
        sample = sample_bags(stored, rows, _SAMPLED_BAGS)
        choice = choose(sample.problem(), start, train, seed)
        method, penalty, start, summary = choice.method, choice.penalty, choice.network, choice.summary
        if model.type == "linear":
            fitted_to = replace(stored, totals=choice.widen(stored.totals, bag_sums(stored, start)[1]))
        elif len(sample.bags) >= 5:
            judging = sample.take(split_bags(len(sample.bags), seed)[1])

            def error(network: Network) -> float:
                sums = judging.membership @ probabilities(network.logits(judging.features, space))
                return float(bag_errors(judging.totals, sums).mean())

            stopping = Stopping(judging.bags, error)

    objective = Objective.of(method, training, weights, _TILT_STEPS)
    network, history = fit_streaming(
        fitted_to, objective, penalty, start, model, train, seed, stopping, checkpoints, on_epoch
    )
    summary |= {"method": method, "penalty": penalty.strength, "optimiser": "streaming", "history": history}
    summary |= {
        "steps": sum(epoch["steps"] for epoch in history),
        "rows_seen": sum(epoch["rows"] for epoch in history),
    }
    if method != "supervised":
        sample = sample_bags(stored, min(_MOST_ROWS, 4 * _MOST_ENTRIES // space.row_bytes), _MOST_ROWS)
        logits = network.logits(sample.features, space).astype(np.float64)
        shift, slope = calibrate(logits, sample.membership, sample.totals)
        network = network.rescaled(shift, slope)
        summary["calibration"] = {"shift": shift.tolist(), "slope": slope}
    return Fitted(network, summary, [])
