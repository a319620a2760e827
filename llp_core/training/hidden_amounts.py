"""Hidden totals of an amount that is mostly 0, such as revenue.

An amount's family is right only in its mean and variance, and what a hidden total holds depends on the shape.
Where the threshold is about one purchase high, a Gaussian reads hidden totals as losses, and a Poisson as
whole purchases. The shown totals just above the threshold tell more: their density is continued down to 0,
and the other hidden totals are 0.
"""

from dataclasses import replace

import numpy as np

from llp_core.data.totals import Totals
from llp_core.laws import EXACT
from llp_core.models.predictor import Predictor
from llp_core.selection.auto import choose_linear
from llp_core.training.sources import TrainingBags

_WINDOW = 0.5
"""The density is that of the shown totals within this fraction above the threshold."""
_DEVIATIONS_WITH_LOSSES, _DEVIATIONS = 2.0, 1.25
"""Under a threshold that is more standard deviations above 0, a family with losses or without reads the
totals as well by itself. Set on planted purchases that were exponential, log-normal, and gamma of shape 4."""


def with_hidden_amounts(source: TrainingBags, start: Predictor, seed: int) -> tuple[TrainingBags, list[str]]:
    """The bags with such totals at their expected values, and a notice if losses are thereby ruled out."""
    totals = source.totals
    if not totals.family.is_amount or (totals.high + totals.reach < 0).any():
        return source, []
    expected = _continued(totals)
    if not (hidden := ~np.isnan(expected)).any():
        return source, []
    unit = choose_linear(source.pilot(), start.linear_start(totals.rate), None, seed).unit
    thresholds, sizes = totals.high[hidden, 0] / unit, totals.sizes[hidden]
    height = np.median(thresholds / np.sqrt(sizes * totals.family.variance(thresholds / sizes)))
    has_losses = totals.family.allows_losses
    if height > (_DEVIATIONS_WITH_LOSSES if has_losses else _DEVIATIONS):
        return source, []
    low, high = (np.where(hidden[:, None], expected[:, None], end) for end in (totals.low, totals.high))
    law = np.where(hidden, EXACT, totals.law)
    completed = replace(totals, low=low, high=high, noise=totals.noise * ~hidden, law=law)
    notice = (
        f"{hidden.sum():,} hidden totals are taken to be 0 or more, since no shown total is negative. "
        "If they can be losses, give each as a range with its lower end."
    )
    return source.with_totals(completed), [notice] if has_losses else []


def _continued(totals: Totals) -> np.ndarray:
    """[bags]: the expected value of each hidden total, in the reports where many must be 0. Otherwise NaN."""
    low, high, expected = totals.low[:, 0], totals.high[:, 0], np.full(len(totals), np.nan)
    is_hidden = np.isinf(low) & np.isfinite(high) & (high > 2 * np.sqrt(totals.noise))
    for grouping in np.unique(totals.grouping[is_hidden]):
        hidden, shown = (mask & (totals.grouping == grouping) for mask in (is_hidden, low == high))
        threshold = np.median(high[hidden])
        above_zero = np.sum(shown & (low < (1 + _WINDOW) * threshold)) / _WINDOW
        if shown.any() and above_zero < hidden.sum():
            shares = totals.sizes[hidden] / totals.sizes[hidden].sum()
            expected[hidden] = np.minimum(above_zero * threshold / 2 * shares, high[hidden])
    return expected
