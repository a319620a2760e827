"""Tune, fit, calibrate and warn. The pipeline and the Python API differ only in their `TrainingBags`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.methods import METHODS
from llp_core.models.network import Network
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.progress import Epoch, Solution, Stopping
from llp_core.selection.auto import Choice, Tuning, choose_linear
from llp_core.selection.calibration import best_slope, intercept_shift, slope_under_shifts
from llp_core.selection.cautions import LOST_RATE, doubted_effects
from llp_core.selection.dispersion import fit_dispersion
from llp_core.selection.errors import errors_on
from llp_core.selection.networks import NETWORK_ROWS, beats, choose_network, judging_bags
from llp_core.settings import TrainSettings
from llp_core.training.hidden_amounts import with_hidden_amounts
from llp_core.training.sources import TrainingBags
from llp_core.training.tuning import as_held, choose


class Calibration(TypedDict):
    shift: list[float]
    slope: float


class Summary(Tuning, total=False):
    """What was done, as JSON values."""

    method: str
    model: str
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
    network: Network
    summary: Summary
    warnings: list[str]
    penalty: Penalty
    shifts: np.ndarray
    """For each grouping, the variance of a shift in all of a bag's logits that no feature explains."""
    unit: float = 1.0
    """The penalty and the shifts are for the amount divided by this. The network is for the amount itself."""

    @staticmethod
    def of(choice: Choice, solution: Solution) -> Fitted:
        network = solution.network
        summary: Summary = {
            **choice.summary,
            "method": choice.method,
            "model": network.type,
            "penalty": choice.penalty.strength,
            "optimiser": solution.optimiser,
            "history": solution.history,
            "steps": solution.steps,
            "rows_seen": solution.rows_seen,
        }
        if network.family.is_amount:
            summary["unit"] = choice.unit
        if METHODS[choice.method].scaled:
            summary["residuals"] = "scaled" if choice.counts else "raw"
        warnings = []
        if solution.optimiser == "streaming" and not solution.converged:
            warnings.append(
                f"The fit was still improving after {len(solution.history)} epochs, so it may be wrong. "
                "Set a larger train.epochs, or raise the penalty."
            )
        elif network.is_linear and not solution.converged:  # L-BFGS stops a network short of its minimum
            warnings.append(
                f"The fit had not converged after {solution.steps} steps, so it may be wrong. "
                "Raise the penalty."
            )
        return Fitted(network, summary, warnings, choice.penalty, choice.shifts, choice.unit)


def train(
    source: TrainingBags, start: Network, settings: TrainSettings, seed: int, cautious: bool = True
) -> Fitted:
    """`cautious` adds the warnings that the totals tell little, or give labels away."""
    method, totals = METHODS[settings.method], source.totals
    if totals.family.is_amount:
        _check_amounts(totals, settings.method)
    # Before the fit, so that the bags' overlaps and TensorFlow are never in memory together.
    warnings = source.cautions() if cautious and not method.needs_row_labels else []
    source, notices = with_hidden_amounts(source, start, seed)
    published, slope, warnings = source, None, warnings + notices
    source, sampling = as_held(source)
    choice = choose(source, start, settings, seed)
    unit, source = choice.unit, source.in_units(choice.unit)
    if method.tuned and not start.is_linear:
        choice, solution, slope = _tuned_network(source, choice.network, settings.penalty, seed)
        unit, source = unit * choice.unit, source.in_units(choice.unit)
    else:
        solution = source.optimise(choice)

    fitted = Fitted.of(replace(choice, unit=unit), solution)
    network = fitted.network
    if method.calibrated:
        if network.skip is not None:  # the logits are mostly the base model's, whose confidence is its own
            slope = 1.0
        elif slope is None:
            likeliest = best_slope(source.scored(network), choice.shifts)
            slope = min(likeliest, slope_under_shifts(totals, choice.shifts))
        every_row = (published.in_units(unit) if sampling else source).split
        shift = intercept_shift(every_row.scored(network.layers), slope)
        network = network.rescaled(shift, slope)
        if cautious and every_row.totals.is_uncertain.any() and LOST_RATE not in warnings:
            warnings += doubted_effects(every_row.totals, every_row.sums(network.layers)[0])
        fitted.summary["calibration"] = {"shift": shift.tolist(), "slope": slope}
    if LOST_RATE in warnings:
        fitted.summary["rate_is_lost"] = True
    if sampling:
        fitted.summary["scatter"] = sampling.scatter.tolist()
    elif totals.family.is_amount and (dispersion := fit_dispersion(source.pilot(), network)):
        fitted.summary["dispersion"] = dispersion
    if network.skip is not None:
        base = network.linear_start(source.totals.rate)
        base = base.rescaled(intercept_shift(source.split.scored(base.layers))).in_units(1 / unit)
        network = replace(network, base_level=float(base.biases[0][0]))
    return replace(fitted, network=network.in_units(1 / unit), warnings=warnings + fitted.warnings)


def _check_amounts(totals: Totals, name: str) -> None:
    if not METHODS[name].takes_amounts:
        raise InputError(f"The method {name} is for classes, and these totals are of an amount. Use auto.")
    if totals.rate[0] <= totals.family.support(np.ones(1))[0][0] + 1e-12 * totals.unit:
        doubt = ", as far as their noise and hidden cells show" if totals.is_uncertain.any() else ""
        raise InputError(
            f"The totals add up to 0 or less{doubt}, and the log link needs more. Use the identity link."
        )


def _tuned_network(
    source: TrainingBags, start: Network, strength: float | None, seed: int
) -> tuple[Choice, Solution, float | None]:
    """A network, if on held-out bags it clearly beats a linear model; otherwise that model.

    Within a bag, a network's errors on single rows cancel. So it can fit totals as well as the linear model
    and still be far worse on rows, and only a clear gain on totals is evidence for it. Its calibration slope
    comes from the held-out bags too, since on those that it has fitted no model looks overconfident.
    """
    sample = source.sample()
    linear = start.linear_start(sample.totals.rate)
    held_out = judging_bags(len(sample.totals), seed)
    if held_out.any():
        judging, rest = sample.take(np.flatnonzero(held_out)).covered(), source.without(sample.bags[held_out])
        choice = choose_network(rest.sample(NETWORK_ROWS), judging, start, strength)
        solution = rest.optimise(choice, Stopping(lambda network: float(errors_on(judging, network).mean())))
        rival = choose_linear(sample.take(np.flatnonzero(~held_out)).covered(), linear, strength, seed)
        if beats(solution.network, rival.network.in_units(1 / rival.unit), sample, held_out):
            return choice, solution, best_slope(judging.scored(solution.network.layers))
    else:
        rival = choose_linear(sample, linear, strength, seed)
    return rival, source.for_second_model().in_units(rival.unit).optimise(rival), None
