"""Tune, fit, calibrate and warn. The pipeline and the Python API differ only in their `Source` of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from llp_core.methods import METHODS
from llp_core.models.network import Network
from llp_core.objectives.penalty import DEFAULT_PENALTY, Penalty
from llp_core.optimisers.progress import Epoch, Solution, Stopping
from llp_core.selection.auto import Choice, Tuning, choose_linear
from llp_core.selection.calibration import best_slope, intercept_shift
from llp_core.selection.cautions import cautions
from llp_core.selection.errors import clearly_lower, errors_on
from llp_core.selection.networks import choose_network, judging_bags
from llp_core.settings import TrainSettings
from llp_core.training.sources import InMemory, Source

_NETWORK_ROWS = 30_000


class Calibration(TypedDict):
    shift: list[float]
    slope: float


class Summary(Tuning, total=False):
    """What was done, as JSON values."""

    method: str
    model: str
    penalty: float
    optimiser: str
    history: list[Epoch]
    steps: int
    rows_seen: int
    calibration: Calibration
    seconds: float


@dataclass(frozen=True)
class Fitted:
    network: Network
    summary: Summary
    warnings: list[str]
    penalty: Penalty
    shifts: np.ndarray
    """For each grouping, the variance of a shift in all of a bag's logits that no feature explains."""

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
        # A network is stopped, not run to a minimum.
        unsettled = network.is_linear and not solution.converged
        warning = (
            f"The fit had not converged after {solution.steps} steps, so it may be wrong. Raise the penalty."
        )
        return Fitted(network, summary, [warning] * unsettled, choice.penalty, choice.shifts)


def stated_choice(settings: TrainSettings, start: Network, ordered: tuple[tuple[int, int], ...]) -> Choice:
    strength = DEFAULT_PENALTY if settings.penalty is None else settings.penalty
    return Choice(settings.method, Penalty.of(strength, start.shapes[0][0], ordered), np.zeros(1), start, {})


def train(
    source: Source, start: Network, settings: TrainSettings, seed: int, cautious: bool = True
) -> Fitted:
    """`cautious` adds the warnings that the totals tell little, or give labels away."""
    method, slope = METHODS[settings.method], None
    if method.tuned and not start.is_linear:
        choice, solution, slope = _tuned_network(source, start, settings.penalty, seed)
    else:
        choice = stated_choice(settings, start, source.ordered)
        if method.tuned:
            choice = choose_linear(source.sample(), start, settings.penalty, seed)
        solution = source.optimise(choice)
    fitted = Fitted.of(choice, solution)
    if method.needs_row_labels:
        return fitted

    scored = source.scored(fitted.network)
    slope = best_slope(scored) if slope is None else slope
    shift = intercept_shift(replace(scored, design=slope * scored.design))
    fitted.summary["calibration"] = {"shift": shift.tolist(), "slope": slope}
    found = cautions(source.totals, source.memberships) if cautious else []
    return replace(fitted, network=fitted.network.rescaled(shift, slope), warnings=fitted.warnings + found)


def _tuned_network(
    source: Source, start: Network, strength: float | None, seed: int
) -> tuple[Choice, Solution, float | None]:
    """A network, if on held-out bags it clearly beats a linear model; otherwise that model.

    Within a bag, a network's errors on single rows cancel. So it can fit totals as well as the linear model
    and still be far worse on rows, and only a clear gain on totals is evidence for it. Its calibration slope
    comes from the held-out bags too, since on those that it has fitted no model looks overconfident.
    """
    sample = source.sample()
    linear = Network.initial(start.shapes[0][0], (), sample.totals.rate, seed)
    held_out = judging_bags(len(sample.totals), seed)
    if held_out.any():
        judging, rest = sample.take(np.flatnonzero(held_out)).covered(), source.without(sample.bags[held_out])
        choice = choose_network(rest.sample(_NETWORK_ROWS), judging, start, strength)
        solution = rest.optimise(choice, Stopping(lambda network: float(errors_on(judging, network).mean())))
        rival = choose_linear(sample.take(np.flatnonzero(~held_out)).covered(), linear, strength, seed)
        if clearly_lower(errors_on(judging, solution.network), errors_on(judging, rival.network)):
            return choice, solution, best_slope(judging.scored(solution.network.layers))
    else:
        rival = choose_linear(sample, linear, strength, seed)
    return rival, InMemory(sample).optimise(rival), None
