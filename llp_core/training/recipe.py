"""Tune, fit, calibrate and warn. The pipeline and the Python API differ only in their `TrainingBags`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypedDict, cast

import numpy as np

from llp_core.methods import METHODS
from llp_core.models import KERAS, LINEAR, TREES, ModelType
from llp_core.models.predictor import Predictor
from llp_core.models.trees import Trees
from llp_core.objectives.losses import check_amounts
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.progress import Epoch, Solution
from llp_core.selection.auto import Choice, Tuning
from llp_core.selection.calibration import best_slope, intercept_shift, slope_under_shifts
from llp_core.selection.cautions import LOST_RATE, doubted_effects
from llp_core.selection.dispersion import fit_dispersion
from llp_core.selection.held_out import Unseen
from llp_core.settings import TrainSettings
from llp_core.training.flexible import Trained, own_network, tuned_mlp, with_trees
from llp_core.training.hidden_amounts import with_hidden_amounts
from llp_core.training.sources import TrainingBags
from llp_core.training.tuning import as_held, choose

_MOST_CLASSES_TRIED = 12
"""Each class has its own trees, so with more classes `auto` does not try them."""


class Calibration(TypedDict):
    shift: list[float]
    slope: float


class Summary(Tuning, total=False):
    """What was done, as JSON values."""

    method: str
    model: str
    rounds: int
    """Of boosting. It is 0 where trees were tried and not kept."""
    least_shifts: list[float]
    """A flexible model can learn its bags by heart, so its intervals take the shifts to be at least these."""
    residuals: str
    penalty: float
    optimiser: str
    history: list[Epoch]
    steps: int
    rows_seen: int
    calibration: Calibration
    unit: float
    dispersion: list[float]
    scatter: list[float]
    rate_is_lost: bool
    seconds: float
    workers: int


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    summary: Summary
    warnings: list[str]
    penalty: Penalty
    shifts: np.ndarray
    """For each grouping, the variance of a shift in all of a bag's logits that no feature explains."""
    unit: float = 1.0
    """The penalty and the shifts are for the amount divided by this. The network is for the amount itself."""

    @staticmethod
    def of(choice: Choice, solution: Solution) -> Fitted:
        predictor = solution.predictor
        summary: Summary = {
            **choice.summary,
            "method": choice.method,
            "model": predictor.model.type,
            "penalty": choice.penalty.strength,
            "optimiser": solution.optimiser,
            "history": solution.history,
            "steps": solution.steps,
            "rows_seen": solution.rows_seen,
        }
        if predictor.family.is_amount:
            summary["unit"] = choice.unit
        if METHODS[choice.method].scaled:
            summary["residuals"] = "scaled" if choice.counts else "raw"
        warnings = []
        if solution.optimiser == "streaming" and not solution.converged:
            warnings.append(
                f"The fit was still improving after {len(solution.history)} epochs, so it may be wrong. "
                "Set a larger train.epochs, or raise the penalty."
            )
        elif predictor.is_linear and not solution.converged:  # L-BFGS stops a network short of its minimum
            warnings.append(
                f"The fit had not converged after {solution.steps} steps, so it may be wrong. "
                "Raise the penalty."
            )
        return Fitted(predictor, summary, warnings, choice.penalty, choice.shifts, choice.unit)


def train(
    source: TrainingBags,
    start: Predictor,
    settings: TrainSettings,
    seed: int,
    cautious: bool = True,
    type: ModelType | None = LINEAR,
) -> Fitted:
    """`cautious` adds the warnings that the totals tell little, or give labels away.

    `type` is as in `ModelSettings`, and says whether a linear `start` gets trees.
    """
    method, totals = METHODS[settings.method], source.totals
    check_amounts(totals, settings.method)
    # Before the fit, so that the bags' overlaps and TensorFlow are never in memory together.
    warnings = source.cautions() if cautious and not method.needs_row_labels else []
    published, notices = with_hidden_amounts(source, start, seed)
    source, sampling = as_held(published)
    trained = _trained(source, start, settings, seed)
    choice, unseen, fitted = trained.choice, trained.unseen, Fitted.of(trained.choice, trained.solution)
    source, predictor, summary = source.in_units(choice.unit), fitted.predictor, fitted.summary
    warnings += [*notices, *trained.warnings]

    every_row = published.in_units(choice.unit) if sampling else source
    if method.calibrated:
        predictor, summary["calibration"] = _calibrated(predictor, choice, unseen, source, every_row)
    if type == TREES or (type is None and method.tuned and totals.outputs <= _MOST_CLASSES_TRIED):
        summary["rounds"] = 0
        if boosted := with_trees(source, predictor, choice, settings, seed, regardless=type == TREES):
            predictor, unseen = boosted
            summary["model"], summary["rounds"] = TREES, cast(Trees, predictor.model).rounds
            if method.calibrated:
                predictor, summary["calibration"] = _calibrated(predictor, choice, unseen, source, every_row)
        elif type == TREES:
            warnings.append(
                "No tree found a split with 50 rows on each side, in bags that fit in memory. "
                "So the model is linear."
            )
    if not predictor.is_linear:
        summary["least_shifts"] = (unseen.shifts if unseen else (choice.linear or choice).shifts).tolist()
    is_doubtful = method.calibrated and cautious and every_row.totals.is_uncertain.any()
    if LOST_RATE in warnings:
        summary["rate_is_lost"] = True
    elif is_doubtful:
        warnings += doubted_effects(every_row.split.totals, every_row.split.sums(predictor.logits)[0])
    if sampling:
        summary["scatter"] = sampling.scatter.tolist()
    elif totals.family.is_amount and (dispersion := fit_dispersion(source.pilot(), predictor)):
        summary["dispersion"] = dispersion
    predictor = predictor.in_units(1 / choice.unit)
    if base := predictor.base_model:
        base = base.linear_start(totals.rate).in_units(choice.unit)
        base = base.rescaled(intercept_shift(source.split.scored(base.logits))).in_units(1 / choice.unit)
        predictor = replace(predictor, base_level=base.level.item())
    return replace(fitted, predictor=predictor, warnings=warnings + fitted.warnings)


def _trained(source: TrainingBags, start: Predictor, settings: TrainSettings, seed: int) -> Trained:
    if start.model.type == KERAS:
        return own_network(source, start, settings, seed)
    choice = choose(source, start, settings, seed)
    if METHODS[settings.method].tuned and not start.is_linear:
        return tuned_mlp(source, choice, settings.penalty, seed)
    return Trained(choice, source.in_units(choice.unit).optimise(choice))


def _calibrated(
    predictor: Predictor, choice: Choice, unseen: Unseen | None, source: TrainingBags, every_row: TrainingBags
) -> tuple[Predictor, Calibration]:
    """The slope comes from `unseen` bags if there are any, and the level from `every_row`."""
    if predictor.skip is not None:  # the logits are mostly the base model's, whose confidence is its own
        slope = 1.0
    elif unseen:
        slope = unseen.slope
    else:
        likeliest = best_slope(source.scored(predictor), choice.shifts)
        slope = min(likeliest, slope_under_shifts(every_row.totals, choice.shifts))
    shift = intercept_shift(every_row.split.scored(predictor.logits), slope)
    return predictor.rescaled(shift, slope), {"shift": shift.tolist(), "slope": slope}
