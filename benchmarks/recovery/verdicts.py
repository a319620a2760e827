"""Fitting a cell with the default method, and judging the model against the truth."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.recovery.worlds import SPACE, Cell, World, worlds
from llp_core.data.in_memory import MemoryFiles, store_bags
from llp_core.data.loading import Loaded
from llp_core.data.problem import membership_of
from llp_core.errors import InputError
from llp_core.selection.errors import bag_errors, clearly_lower, rate_ratio
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from llp_core.training.recipe import Fitted, train
from llp_core.training.sources import InMemory
from llp_core.training.start import dense_start

_NOT_ABOUT_THE_MODEL = ("training bags, and each gives one total", "gives away the label")


@dataclass(frozen=True)
class Verdict:
    excess_loss: float
    """Of the model on fresh rows, as a share of the best constant's loss."""
    level_miss: float
    """The mean prediction's miss, over the larger of 10% of the rate and three standard errors."""
    recovered: float
    """The share of the truth's gain on held-out totals; NaN where that gain is not clear."""
    model: str
    warnings: list[str]
    seconds: float

    @property
    def good(self) -> bool:
        return self.excess_loss <= 0.01 and self.level_miss <= 1 and not self.recovered < 0.5

    @property
    def doubted(self) -> bool:
        """Whether the user is told that the model may be wrong."""
        return any(not any(words in warning for words in _NOT_ABOUT_THE_MODEL) for warning in self.warnings)


def judge(cell: Cell, fitter: Callable[[Cell, World], Fitted] | None = None) -> Verdict:
    world, fresh = worlds(cell)
    began = time.process_time()
    try:
        fitted = (fitter or fit_cell)(cell, world)
    except InputError as refusal:
        return Verdict(np.nan, np.nan, np.nan, "none", [str(refusal)], time.process_time() - began)
    seconds, constant = time.process_time() - began, world.totals.rate
    predicted = fitted.predictor.predict(fresh.features, SPACE).astype(np.float64)
    model_loss, constant_loss = (_loss(cell, fresh, means) for means in (predicted, constant))

    # On the training rows, since a few fresh bags have another mix, and so another rate.
    rate, level = (
        means.mean(axis=0) for means in (world.means, fitted.predictor.predict(world.features, SPACE))
    )
    error = np.abs(constant) * rate_ratio(world.totals, world.totals.sizes[:, None] * constant)[1]
    level_miss = np.max(np.abs(level - rate) / np.maximum(0.1 * rate, 3 * error))

    membership = membership_of(fresh.bags, len(fresh.totals))
    of_model, of_truth, of_constant = (
        bag_errors(fresh.totals, membership @ (fresh.features.row_weights * means))
        for means in (predicted, fresh.means, constant + 0 * predicted)
    )
    recovered = np.nan
    if clearly_lower(of_truth, of_constant):
        recovered = np.sum(of_constant - of_model) / np.sum(of_constant - of_truth)
    figures = model_loss / constant_loss - 1, float(level_miss), float(recovered)
    return Verdict(*figures, fitted.predictor.model.type, fitted.warnings, seconds)


def fit_cell(cell: Cell, world: World) -> Fitted:
    model, totals = ModelSettings(type="mlp" if cell.mlp else None, hidden=(16,)), world.totals
    if cell.streaming:
        stored = store_bags(MemoryFiles(), SPACE, world.features, world.bags, totals)
        return fit(stored, model, TrainSettings(optimiser="streaming", min_steps=500))
    membership = membership_of(world.bags, len(totals)).tocsr()
    problem = Loaded(SPACE, world.features, membership, totals, np.arange(len(totals))).problem()
    start = dense_start(model, totals, SPACE.width, None, 0)
    return train(InMemory(problem), start, TrainSettings(), 0, type=model.type)


def _loss(cell: Cell, world: World, predicted: np.ndarray) -> float:
    """In expectation over the labels: the log loss, the squared error or the Poisson deviance."""
    true = world.means
    if cell.link == "identity":
        return float(np.mean((true - predicted) ** 2) + world.row_variance)
    predicted = np.maximum(predicted, 1e-30)
    if cell.link == "log":  # a purchase of about 40 is what a row's label is, where it is not 0
        return float(np.mean(true * np.log(40 / predicted) - true + predicted))
    negative = (1 - true) * np.log1p(-predicted) if cell.outputs == 1 else 0
    return float(-np.mean(np.sum(true * np.log(predicted) + negative, axis=1)))
