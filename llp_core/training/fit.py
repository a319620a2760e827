"""The pipeline's way in: from stored bags and settings to a trained model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from llp_core.data.loading import sample_bags
from llp_core.models.network import Network
from llp_core.objectives.methods import DEFAULT_PENALTY, Objective
from llp_core.objectives.penalty import Penalty
from llp_core.selection.calibration import intercept_shift

OnEpoch = Callable[[int, int, Callable[[], Network]], None]


@dataclass(frozen=True)
class Fitted:
    network: Network
    summary: dict[str, Any]
    warnings: list[str]


def fit(
    stored,
    model,
    train,
    *,
    weights=None,
    seed=0,
    initial=None,
    checkpoints=None,
    on_epoch=None,
    mean_operator=None,
):
    from llp_core.training.streaming import fit_streaming

    totals = stored.totals.take(~stored.held_out)
    method = "joint" if train.method == "auto" else train.method
    objective = Objective.of(method, totals, weights, tilt_steps=3)
    penalty = Penalty.of(
        DEFAULT_PENALTY if train.penalty is None else train.penalty, stored.space.width, stored.space.ordered
    )
    start = initial or Network.initial(
        stored.space.width, model.hidden if model.type == "mlp" else (), totals.rate, seed
    )
    network, history = fit_streaming(
        stored, objective, penalty, start, model, train, seed, None, checkpoints, on_epoch
    )
    sample = sample_bags(stored, 500_000, 100_000)
    network = network.rescaled(
        intercept_shift(network.logits(sample.features, stored.space), sample.membership, sample.totals)
    )
    return Fitted(network.astype(np.float32), {"method": method, "history": history}, [])
