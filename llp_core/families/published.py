"""The likelihood of a published count: the one definition that training, tuning and scoring all use.

A report may add noise to a bag's true count k, or give only a range for it. Its likelihood is then

    sum over k of  P(k | the bag's mean probability) p(what was published | k),

with P binomial (for an amount, Gaussian or Poisson), and p the noise's density, or the probability that
k plus noise falls in the range. Taking the likeliest k in place of the sum makes any prediction inside a
range free, and under Laplace noise it fits the median count, which for a rare label is 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from llp_core.arrays import NUMPY
from llp_core.families.family import Family

_NEGLIGIBLE = 20.0
"""Counts whose log probability is this far below the likeliest one's are left out of the sum."""
_DECISIVE = 14.0
"""If the nearest whole count leads the next by this much in log probability, it is taken as known."""
SHARP_RANGE = 0.05
"""Noise of a smaller variance does not blur a range's ends."""
_PROBES, _NARROW, _MOST_TERMS = 17, 32, 4096
_POINTS = 128
"""Where the total is continuous, and the sum an integral."""
_AT_ONCE = 1 << 12


class Published(NamedTuple):
    """Counts as a report gives them, in arrays of one shape."""

    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """Equal to `low`, unless the count is only known to lie in a range."""
    noise: np.ndarray
    """The noise's variance."""
    is_laplace: np.ndarray
    """Otherwise the noise is Gaussian."""
    scale: np.ndarray
    """What one of the publisher's rows counts as here: below 1 where we hold a sample of them."""

    def take(self, chosen: np.ndarray | slice) -> Published:
        return Published(*(column[chosen] for column in self))


class Posterior(NamedTuple):
    """The likelihood, less a constant of each bag, and the true count's cumulants given the report."""

    log_likelihood: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    third_cumulant: np.ndarray


def known_counts(family: Family, published: Published) -> np.ndarray:
    """The true count where the report leaves no doubt of it, and otherwise NaN."""
    lattice, unit = _on_lattice(family, published)
    first, last = _whole_ends(np.maximum(lattice.low, 0), lattice.high)
    is_single = (first == last) & (lattice.noise < SHARP_RANGE) & family.is_discrete
    ranged, is_range = np.where(is_single, unit * first, np.nan), published.low < published.high
    if family.is_amount:
        return np.where(
            is_range, ranged, np.where(published.noise > family.negligible_noise, np.nan, published.low)
        )
    nearest = np.clip(np.round(lattice.low), 0, lattice.sizes)
    rival = np.where(((lattice.low > nearest) & (nearest < lattice.sizes)) | (nearest == 0), 1, -1) + nearest
    near, far = np.abs(lattice.low - nearest), np.abs(lattice.low - rival)
    noise = np.maximum(lattice.noise, 1e-12)
    lead = np.where(lattice.is_laplace, (far - near) / np.sqrt(noise / 2), (far**2 - near**2) / (2 * noise))
    noisy = np.where(lead > _DECISIVE, unit * nearest, np.nan)
    return np.where(is_range, ranged, np.where(published.noise, noisy, published.low))


def posterior(family: Family, published: Published, logits: np.ndarray) -> Posterior:
    """Where every row of a bag has the same `logits`."""
    counts = np.clip(known_counts(family, published), *family.support(published.sizes))
    log_likelihood = counts * logits - published.sizes * family.cumulant(NUMPY, logits)
    result = np.stack([log_likelihood, counts, *np.zeros((2, *counts.shape))])
    unknown = np.isnan(counts)
    if unknown.any():
        lattice, unit = _on_lattice(family, published.take(unknown))
        sums, logits = np.empty((4, len(unit))), logits[unknown]
        kinds = 4 * (lattice.low < lattice.high) + 2 * (lattice.noise > 0) + lattice.is_laplace
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            for part in np.array_split(alike, 1 + len(alike) // _AT_ONCE):
                sums[:, part] = _sum_over_counts(family, lattice.take(part), logits[part])
        result[:, unknown] = unit * sums
    return Posterior(*result)


def _on_lattice(family: Family, published: Published) -> tuple[Published, np.ndarray]:
    """In the publisher's units, where counts are whole; and the size of that unit in ours."""
    trials = published.sizes / published.scale
    trials = trials if family.is_amount else np.maximum(np.round(trials), 1)
    unit = published.sizes / trials
    low, high, noise = published.low / unit, published.high / unit, published.noise / unit**2
    return published._replace(sizes=trials, low=low, high=high, noise=noise), unit


def _whole_ends(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The first and last whole number in each range. One that holds none stands for the two beside it."""
    return np.sort([np.ceil(low - 1e-6), np.floor(high + 1e-6)], axis=0)


def _sum_over_counts(family: Family, published: Published, logits: np.ndarray) -> np.ndarray:
    """The fields of `Posterior`, for counts that are all published in one way."""
    first, last = _likely_counts(family, published, logits)
    step = 1.0 * family.is_discrete
    terms = last - first + 1 if step else np.full(len(last), _POINTS)
    if published.noise[0] and not published.is_laplace[0]:
        # Where the terms are smooth and vanish at both ends, a coarser grid gives the same sum.
        least, most = family.support(published.sizes)
        enough = np.maximum(_NARROW, (last - first) / np.sqrt(published.noise))
        terms = np.where((first > least) & (last < most), np.minimum(terms, enough), terms)
    terms = np.minimum(terms, _MOST_TERMS).astype(int)
    stride, starts = (last - first + step) / terms, np.cumsum(terms) - terms
    bag = np.repeat(np.arange(len(terms)), terms)
    counts = (first - step / 2)[bag] + (np.arange(len(bag)) - starts[bag] + 0.5) * stride[bag]
    logs = _log_term(family, published.take(bag), logits[bag], counts)
    largest = np.maximum.reduceat(logs, starts)
    masses = np.exp(logs - largest[bag])
    mass = np.add.reduceat(masses, starts)
    mean = np.add.reduceat(masses * counts, starts) / mass
    offsets = counts - mean[bag]
    squares = masses * offsets**2
    constant = -family.log_ways(0 * first, published.sizes) - published.sizes * family.cumulant(NUMPY, logits)
    moments = (np.add.reduceat(summands, starts) / mass for summands in (squares, squares * offsets))
    return np.stack([constant + largest + np.log(mass * stride), mean, *moments])


def _likely_counts(family: Family, published: Published, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last count that matter. The terms have one peak, so a coarse grid can close in on it."""
    snap, narrow = (np.round, _NARROW) if family.is_discrete else (np.asarray, 0)
    first, last = family.support(published.sizes.copy())
    if family.is_amount:  # the likely totals lie between the predicted one and the published one
        means = family.mean(NUMPY, logits)
        points = np.stack([published.sizes * means, published.low, published.high])
        points[np.isinf(points)] = np.nan
        reach = (
            10 * np.sqrt(published.sizes * family.variance(np.nanmax(points, axis=0) / published.sizes)) + 10
        )
        first, last = snap(np.clip([np.nanmin(points, 0) - reach, np.nanmax(points, 0) + reach], first, last))
    if not published.noise[0]:
        ends = published.low, published.high
        first, last = np.clip(_whole_ends(*ends) if family.is_discrete else ends, first, last)
    wide = np.flatnonzero(last - first > narrow)
    while len(wide):
        grid = snap(np.linspace(first[wide], last[wide], _PROBES))
        logs = _log_term(family, published.take(wide), logits[wide], grid)
        matters = logs > logs.max(axis=0) - _NEGLIGIBLE
        before, after = matters.argmax(axis=0) - 1, _PROBES - matters[::-1].argmax(axis=0)
        first[wide], last[wide] = np.take_along_axis(grid, np.clip([before, after], 0, _PROBES - 1), axis=0)
        wide = wide[(after - before < _PROBES // 2) & (last[wide] - first[wide] > narrow)]
    return first, last


def _log_term(family: Family, published: Published, logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """log P(counts) p(what was published | counts), less the factors that do not depend on `counts`."""
    prior = counts * logits + family.log_ways(counts, published.sizes)
    if not published.noise[0]:
        return prior
    is_laplace = bool(published.is_laplace[0])
    width = np.sqrt(published.noise / (2 if is_laplace else 1))
    if published.low[0] == published.high[0]:
        miss = (published.low - counts) / width
        return prior - (np.abs(miss) if is_laplace else miss**2 / 2)
    # A noisy count below 0 or above the size is hidden as well.
    (least, most), rounding = family.support(published.sizes), 0 if family.is_amount else 0.5
    start = (np.where(published.low > least, published.low - rounding, -np.inf) - counts) / width
    stop = (np.where(published.high < most, published.high + rounding, np.inf) - counts) / width
    # The noise is symmetric, and its lower tail keeps its digits.
    start, stop = np.minimum(start, -stop), np.minimum(stop, -start)
    log_cdf = _laplace_log_cdf if is_laplace else special.log_ndtr
    below_stop = log_cdf(stop)
    return prior + below_stop + np.log(-np.expm1(log_cdf(start) - below_stop))


def _laplace_log_cdf(points: np.ndarray) -> np.ndarray:
    return np.where(points < 0, points - np.log(2), np.log1p(-np.exp(-np.abs(points)) / 2))
