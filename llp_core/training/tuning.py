"""What is settled before the final fit: the penalty, the bags' shifts, an amount's unit, and the counts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from llp_core.methods import METHODS
from llp_core.models import KERAS
from llp_core.models.predictor import Predictor
from llp_core.objectives.deviations import counts_near, is_in_doubt
from llp_core.objectives.penalty import DEFAULT_PENALTY, Penalty
from llp_core.selection.auto import Choice, choose_linear
from llp_core.selection.held_out import FLEXIBLE_SHIFTS, judging_bags
from llp_core.selection.networks import NETWORK_ROWS, choose_network
from llp_core.selection.sampling import Sampling, sampled_fractions
from llp_core.settings import TrainSettings
from llp_core.training.sources import TrainingBags


def as_held(source: TrainingBags) -> tuple[TrainingBags, Sampling | None]:
    """The bags with totals of the rows that we hold, and the `Sampling` if those rows are a sample."""
    if not (sampled_fractions(source.totals) < 1).any():
        return source, None
    sampling = Sampling.of(source.pilot(), source.totals)
    return source.reweighted(sampling.corrected, sampling.weight), sampling


def choose(source: TrainingBags, start: Predictor, settings: TrainSettings, seed: int) -> Choice:
    """`auto`'s linear model tells what any other method or model needs to know of the totals."""
    method, totals, is_keras = METHODS[settings.method], source.totals, start.model.type == KERAS
    strength = settings.penalty if settings.penalty is not None else 0 if is_keras else DEFAULT_PENALTY
    stated = Choice(
        settings.method, Penalty.of(strength, start.model.width, source.ordered), np.zeros(1), start, {}
    )
    is_tuned, reads_counts = (
        method.tuned and start.is_linear,
        settings.scales_residuals or is_in_doubt(totals, settings),
    )
    # A network's intervals need the bags' shifts. Under `auto`, an MLP meets its linear rival later.
    needs_shifts = not (start.is_linear or method.needs_row_labels or (method.tuned and not is_keras))
    if not (is_tuned or reads_counts or needs_shifts or totals.family.is_amount):
        return stated
    linear = start if start.is_linear else start.linear_start(totals.rate)
    pilot = choose_linear(source.pilot(), linear, None if is_keras else settings.penalty, seed)
    if is_tuned:
        return pilot
    stated = replace(stated, predictor=start.in_units(pilot.unit), unit=pilot.unit, linear=pilot)
    if method.tuned and is_keras:
        return replace(stated, method=pilot.method, shifts=FLEXIBLE_SHIFTS * pilot.shifts)
    if not reads_counts:
        return stated
    source = source.in_units(pilot.unit)
    sums, variances = source.split.sums(pilot.predictor.logits)
    if not settings.scales_residuals:
        return replace(stated, counts=counts_near(source.totals, sums, variances, settings))
    pilot = replace(pilot, method=settings.method, slack=0.0)
    counts = counts_near(pilot.widen(source.totals, variances), sums, variances, settings)
    if start.is_linear:
        return replace(pilot, counts=counts)
    if settings.penalty is None and not is_keras:
        stated = replace(stated, penalty=_network_penalty(source, stated, seed))
    return replace(stated, shifts=pilot.shifts, counts=counts)


def _network_penalty(source: TrainingBags, stated: Choice, seed: int) -> Penalty:
    sample = source.sample(NETWORK_ROWS)
    if not (held_out := judging_bags(len(sample.totals), seed)).any():
        return stated.penalty
    training, judging = (sample.take(np.flatnonzero(mask)).covered() for mask in (~held_out, held_out))
    return choose_network(training, judging, stated.predictor, None).penalty
