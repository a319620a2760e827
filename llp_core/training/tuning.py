"""What is settled before the final fit: the penalty, the bags' shifts, an amount's unit, and the counts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from llp_core.methods import METHODS
from llp_core.models.network import Network
from llp_core.objectives.deviations import expected_counts, scaled_counts
from llp_core.objectives.penalty import DEFAULT_PENALTY, Penalty
from llp_core.selection.auto import Choice, choose_linear
from llp_core.selection.networks import NETWORK_ROWS, choose_network, judging_bags
from llp_core.selection.sampling import Sampling, sampled_fractions
from llp_core.settings import TrainSettings
from llp_core.training.sources import TrainingBags


def as_held(source: TrainingBags) -> tuple[TrainingBags, Sampling | None]:
    """The bags with totals of the rows that we hold, and the `Sampling` if those rows are a sample."""
    if not (sampled_fractions(source.totals) < 1).any():
        return source, None
    sampling = Sampling.of(source.pilot(), source.totals)
    return source.reweighted(sampling.corrected, sampling.weight), sampling


def choose(source: TrainingBags, start: Network, settings: TrainSettings, seed: int) -> Choice:
    """`auto`'s linear model tells what any other method needs to know of the totals."""
    method, totals = METHODS[settings.method], source.totals
    strength = DEFAULT_PENALTY if settings.penalty is None else settings.penalty
    stated = Choice(
        settings.method, Penalty.of(strength, start.shapes[0][0], source.ordered), np.zeros(1), start, {}
    )
    is_tuned = method.tuned and start.is_linear
    is_in_doubt = settings.residuals != "raw" and not method.is_likelihood and totals.is_uncertain.any()
    if not (is_tuned or settings.scales_residuals or is_in_doubt or totals.family.is_amount):
        return stated
    linear = start if start.is_linear else start.linear_start(totals.rate)
    pilot = choose_linear(source.pilot(), linear, settings.penalty, seed)
    if is_tuned:
        return pilot
    stated = replace(stated, network=start.in_units(pilot.unit), unit=pilot.unit)
    if not (settings.scales_residuals or is_in_doubt):
        return stated
    source = source.in_units(pilot.unit)
    sums, variances = source.split.sums(pilot.network.layers)
    if not settings.scales_residuals:
        return replace(stated, counts=expected_counts(source.totals, sums))
    pilot = replace(pilot, method=settings.method, slack=0.0)
    counts = scaled_counts(pilot.widen(source.totals, variances), sums, variances, method.takes_tuples)
    if start.is_linear:
        return replace(pilot, counts=counts)
    penalty = stated.penalty if settings.penalty is not None else _network_penalty(source, stated, seed)
    return replace(stated, penalty=penalty, shifts=pilot.shifts, counts=counts)


def _network_penalty(source: TrainingBags, stated: Choice, seed: int) -> Penalty:
    sample = source.sample(NETWORK_ROWS)
    if not (held_out := judging_bags(len(sample.totals), seed)).any():
        return stated.penalty
    training, judging = (sample.take(np.flatnonzero(mask)).covered() for mask in (~held_out, held_out))
    return choose_network(training, judging, stated.network, None).penalty
