"""Questions about several subgroups at once: differences, ratios, joint draws and the largest class."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import special

from llp_core.arrays import dense
from llp_core.errors import InputError
from llp_core.inference.bounds import label_range
from llp_core.inference.estimates import Rates, within
from llp_core.linearisation.blocks import diagonals, positions, row_products, row_slices

_PAIRS_AT_ONCE = 500
MOST_DRAWN_RATES = 5000
_DRAWN_FOR_LARGEST, _LEAST_DRAWS, _MOST_DRAWS = 20_000_000, 200, 4000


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
                unknown.factors(some).pairs, unknown.factors(numbers[others[some]]).pairs, strict=True
            )
        )
        for some in np.array_split(numbers, 1 + rates.rate.size // _PAIRS_AT_ONCE)
        if len(some)
    ]
    variance = np.maximum(diagonals(unknown.factored.total), 0)
    scale = np.sqrt(variance * variance[others]) + 1e-300
    return np.clip(np.hstack(covariances).reshape(scale.shape) / scale, -1, 1)


def draw(rates: Rates, count: int, seed: int | None) -> np.ndarray:
    """[count, subgroups, outputs]: correlated normal scores, each put through its rate's own law."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"n is {count!r}. Give the number of draws, such as 1000.")
    if rates.rate.size > MOST_DRAWN_RATES:
        raise InputError(
            f"These are {rates.rate.size:,} rates; at most {MOST_DRAWN_RATES:,} are drawn jointly."
        )
    unknown, random, (subgroups, outputs) = rates.uncertainty, np.random.default_rng(seed), rates.rate.shape
    pairs, assumed = unknown.factors(np.arange(subgroups))
    covariances = reduce(np.add, (dense(left @ right.T) for left, right in pairs)), assumed @ assumed.T
    own = positions(np.arange(subgroups), outputs).reshape(subgroups, outputs)
    for covariance, blocks in zip(covariances, unknown.factored, strict=True):
        covariance[own[:, :, None], own[:, None, :]] = blocks
    scores = [_scores(one[None], count, random).reshape(count, subgroups, -1) for one in _parts(*covariances)]
    widenings = rates.law.widenings(random.normal(size=count))
    drawn = within(rates.rate + rates.law.errors(scores, widenings), rates.least, rates.most)
    return rates.fit.unit * _in_population(rates, drawn, slice(None), random)


def largest(rates: Rates) -> np.ndarray:
    """[subgroups, outputs]: the probability that each class is the subgroup's largest, from seeded draws."""
    random, law, shares = np.random.default_rng(0), rates.law, []
    count = int(np.clip(_DRAWN_FOR_LARGEST // rates.rate.size, _LEAST_DRAWS, _MOST_DRAWS))
    widenings = law.widenings(special.ndtri((np.arange(count) + 0.5) / count))
    for part in row_slices(len(rates.rate), 4 * count * rates.rate.shape[1]):
        blocks = _parts(*(one[part] for one in rates.uncertainty.covariance))
        errors = law.take(part).errors([_scores(one, count, random) for one in blocks], widenings)
        drawn = within(rates.rate[part] + errors, rates.least[part], rates.most[part])
        drawn = _in_population(rates, drawn, part, random)
        is_largest = drawn >= drawn.max(axis=2, keepdims=True) - 1e-9  # classes that tie share the draw
        shares.append(np.mean(is_largest / is_largest.sum(axis=2, keepdims=True), axis=0))
    return np.concatenate(shares)


def _parts(total: np.ndarray, assumed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariances that come from chance and from what is assumed."""
    return total - assumed, assumed


def _scores(covariances: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """[count, groups, size]: standard normal draws with the correlations of [groups, size, size]."""
    deviations = np.sqrt(np.maximum(diagonals(covariances), 0))
    scale = np.divide(1, deviations, np.zeros_like(deviations), where=deviations > 0)
    variances, axes = np.linalg.eigh(np.clip(covariances * scale[:, :, None] * scale[:, None, :], -1, 1))
    roots = axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
    roots /= np.linalg.norm(roots, axis=2, keepdims=True) + 1e-300
    return (roots @ random.normal(size=(*deviations.shape, count))).transpose(2, 0, 1)


def _in_population(rates: Rates, drawn: np.ndarray, part: slice, random: np.random.Generator) -> np.ndarray:
    """From draws of the rates among these rows, for a `part` of the subgroups, to those asked for."""
    if rates.sampling is None:
        return drawn
    if (family := rates.fit.totals.family).is_amount:
        by_sampling = np.sqrt(rates.sampling[part]) * random.normal(size=drawn.shape)
        return np.clip(drawn + by_sampling, *label_range(family))
    # A Dirichlet draw from the counts, with half a row of each class.
    shares = np.concatenate([1 - drawn, drawn], axis=2) if drawn.shape[2] == 1 else drawn
    parts = random.gamma(np.maximum(shares, 0) * rates.sizes[part] + 0.5)
    return (parts / parts.sum(axis=2, keepdims=True))[:, :, -drawn.shape[2] :]
