"""Questions about several subgroups at once: differences, ratios and joint draws."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from llp_core.arrays import dense
from llp_core.errors import InputError
from llp_core.inference.bounds import label_range
from llp_core.inference.estimates import Rates, within
from llp_core.linearisation.blocks import block_diagonal, row_products

_PAIRS_AT_ONCE = 500
MOST_DRAWN_RATES = 5000


@dataclass(frozen=True)
class Comparisons:
    """Each is [subgroups, outputs], and NaN where a subgroup has none to compare with."""

    difference: np.ndarray
    difference_low: np.ndarray
    difference_high: np.ndarray
    ratio: np.ndarray
    ratio_low: np.ndarray
    ratio_high: np.ndarray


def compare(rates: Rates, others: np.ndarray, level: float) -> Comparisons:
    """Each subgroup against the one that `others` [subgroups] numbers, or against none for -1.

    The ends follow from the two intervals and their correlation (Zou and Donner, "Construction of Confidence
    Limits about Effect Measures: A General Approach"), so they keep the bounds and any skew.
    """
    rate, (low, high) = rates.rate, rates.interval(level)
    among_rows = np.diff(replace(rates, sampling=None).interval(level), axis=0)[0] / (high - low + 1e-300)
    correlation = _correlations(rates, others) * among_rows * among_rows[others]
    below, above, other = rate - low, high - rate, rate[others]

    def margin(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(ours**2 + theirs**2 - 2 * correlation * ours * theirs, 0))

    def root(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """For solving (rate - r other)^2 = margin(ours, r theirs)^2, which is quadratic in the ratio r."""
        middle = rate * other - correlation * ours * theirs
        return middle + np.sqrt(np.maximum(middle**2 - (rate**2 - ours**2) * (other**2 - theirs**2), 0))

    difference = rate - other
    differences = (
        difference,
        difference - margin(below, above[others]),
        difference + margin(above, below[others]),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        least = np.nan_to_num((rate**2 - below**2) / root(below, above[others]))
        most = np.where(low[others] > 0, root(above, below[others]) / (other**2 - below[others] ** 2), np.inf)
        # Amounts that may be below 0 have no ratio that means anything.
        ratios = np.where(
            (low >= 0) & (low[others] >= 0) & (high[others] > 0), [rate / other, least, most], np.nan
        )
    columns = np.concatenate([rates.fit.unit * np.array(differences), ratios])
    columns[:, others == np.arange(len(others))] = np.repeat([0, 1], 3)[:, None, None]
    columns[:, others < 0] = np.nan
    return Comparisons(*columns)


def _correlations(rates: Rates, others: np.ndarray) -> np.ndarray:
    unknown, numbers = rates.uncertainty, np.arange(len(others))
    covariances = [
        sum(
            row_products(left, right)
            for (left, _), (_, right) in zip(
                unknown.factors(some), unknown.factors(numbers[others[some]]), strict=True
            )
        )
        for some in np.array_split(numbers, 1 + rates.rate.size // _PAIRS_AT_ONCE)
        if len(some)
    ]
    scale = np.sqrt(unknown.factored_variance * unknown.factored_variance[others]) + 1e-300
    return np.clip(np.hstack(covariances).reshape(scale.shape) / scale, -1, 1)


def draw(rates: Rates, count: int, seed: int | None) -> np.ndarray:
    """[count, subgroups, outputs]: correlated normal scores, each put through its rate's own law."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"n is {count!r}. Give the number of draws, such as 1000.")
    if rates.rate.size > MOST_DRAWN_RATES:
        raise InputError(
            f"These are {rates.rate.size:,} rates; at most {MOST_DRAWN_RATES:,} are drawn jointly."
        )
    unknown, random, shape = rates.uncertainty, np.random.default_rng(seed), (count, *rates.rate.shape)
    covariance = block_diagonal(rates.subgroups.derivatives).toarray()
    for left, right in unknown.factors(np.arange(len(rates.subgroups))):
        covariance += dense(left @ right.T)
    np.fill_diagonal(covariance, unknown.factored_variance.ravel())
    deviations = np.sqrt(covariance.diagonal())
    scale = np.divide(1, deviations, np.zeros_like(deviations), where=deviations > 0)
    variances, axes = linalg.eigh(np.clip(covariance * scale * scale[:, None], -1, 1))
    scores = (random.normal(size=(count, len(axes))) * np.sqrt(np.maximum(variances, 0)) @ axes.T).reshape(
        shape
    )

    deviation = rates.deviation + 1e-300
    first, last = (special.ndtr((end - rates.rate) / deviation) for end in (rates.least, rates.most))
    drawn = rates.rate + deviation * special.ndtri(
        np.clip(first + (last - first) * special.ndtr(scores), 1e-16, 1 - 1e-16)
    )
    drawn, family = within(drawn, rates.least, rates.most), rates.fit.totals.family
    if rates.sampling is not None and family.is_amount:
        drawn = np.clip(drawn + np.sqrt(rates.sampling) * random.normal(size=shape), *label_range(family))
    elif rates.sampling is not None:  # a Dirichlet draw from the counts, with half a row of each class
        shares = np.concatenate([1 - drawn, drawn], axis=2) if shape[2] == 1 else drawn
        parts = random.gamma(np.maximum(shares, 0) * rates.subgroups.sizes[:, None] + 0.5)
        drawn = (parts / parts.sum(axis=2, keepdims=True))[:, :, -shape[2] :]
    return rates.fit.unit * drawn
