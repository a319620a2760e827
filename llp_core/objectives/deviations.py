"""The counts that a loss other than a likelihood is fitted to, read near the predictions of a tuned model.

A residual of counts grows with its bag, so unscaled the few largest bags would decide the model. And a hidden
or noisy count must be read through its law, which only a likelihood does by itself.
"""

import numpy as np

from llp_core.data.published import true_count
from llp_core.data.totals import Totals
from llp_core.methods import METHODS
from llp_core.objectives.batch import NOISE_FLOOR, Counts
from llp_core.settings import TrainSettings


def counts_near(
    totals: Totals, sums: np.ndarray, variances: np.ndarray, settings: TrainSettings
) -> Counts | None:
    """`Objective.counts` for a model with these `sums` and `variances`. None: the published ones serve."""
    if settings.scales_residuals:
        return scaled_counts(totals, sums, variances, METHODS[settings.method].takes_tuples)
    return expected_counts(totals, sums) if is_in_doubt(totals, settings) else None


def is_in_doubt(totals: Totals, settings: TrainSettings) -> bool:
    """Whether some count must be read through its law, which the method's loss does not do."""
    is_read = settings.residuals == "raw" or METHODS[settings.method].is_likelihood
    return bool(not is_read and totals.is_uncertain.any())


def scaled_counts(totals: Totals, sums: np.ndarray, variances: np.ndarray, in_tuples: bool) -> Counts:
    """Gaussian stand-ins near the predicted `sums`. Their `noise` is the whole variance of each residual.

    That is the rows' own `variances`, the report's noise, and the bags' shifts in `totals.overdispersion`.
    `in_tuples` it also grows with `relative_draws`, so that every bag counts once.
    """
    counts, noise = totals.equivalent(sums, totals.overdispersion)
    blurred = totals.overdispersion * (totals.low < totals.high)  # a range's stand-in holds its shift
    variances = variances + noise + totals.extra_variance - blurred + NOISE_FLOOR
    variances *= relative_draws(totals) if in_tuples else 1
    return Counts(1.0 * totals.sizes[:, None], counts, counts, variances)


def relative_draws(totals: Totals) -> np.ndarray:
    """[bags, 1]: how often each bag is in a tuple, over the mean. A tuple has a bag of every distribution."""
    bags = np.bincount(totals.distribution)
    return bags[bags > 0].mean() / bags[totals.distribution, None]


def expected_counts(totals: Totals, sums: np.ndarray) -> Counts:
    """Each count that is in doubt, at its mean given the report and the predicted `sums`."""
    sizes = 1.0 * totals.sizes[:, None]
    counts = true_count(totals.family.marginal, totals.published, totals.logits(sums)).mean
    if totals.outputs > 1:
        counts = counts * sizes / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12)
    return Counts(sizes, counts, counts, np.full(counts.shape, NOISE_FLOOR))
