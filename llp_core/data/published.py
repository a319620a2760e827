"""The likelihood of a published count: the one definition that training, tuning and scoring all use.

A report may add noise to a bag's true count k, round it, or give only a range for it. The likelihood is then

    sum over k of  P(k | the bag's mean prediction) p(what was published | k).

The label's family gives P, and the publication law gives p. Taking the likeliest k in place of the sum would
make any prediction inside a range free. Under Laplace noise it would fit the median count, which for a rare
label is 0.

Where a count has arrived only in part, the sum is over that part, and `laws.thinning` adds the rest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from llp_core.arrays import NUMPY
from llp_core.families import Family
from llp_core.laws import GAUSSIAN, RANGE, thinning
from llp_core.laws.law import Law, by_law, where_law
from llp_core.laws.noise import GaussianNoise

_NEGLIGIBLE = 20.0
"""Counts whose log probability is this far below the likeliest one's are left out of the sum."""
_DECISIVE = 14.0
"""If the nearest whole count leads the next by this much in log probability, it is taken as known."""
_SHARP_RANGE = 0.05
"""Noise of a smaller variance does not blur a range's ends."""
_IMPOSSIBLE = -1e6
"""The log likelihood of a count that a law rules out. It is finite, in case the law rules out every count."""
_PROBES, _NARROW, _MOST_TERMS = 17, 32, 4096
_POINTS = 128
"""The number of terms where the total is continuous, and the sum is an integral."""
_AT_ONCE = 1 << 12


class PublishedCounts(NamedTuple):
    """Counts as a report gives them, in arrays of one shape."""

    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """Equal to `low`, unless the count is only known to lie in a range."""
    noise: np.ndarray
    """The variance that the law adds, and `lateness`."""
    law: np.ndarray
    """Names in `LAWS`."""
    scale: np.ndarray
    """What one of the publisher's rows counts as here: below 1 where we hold a sample of them."""
    arrived: np.ndarray
    """The part of the true count that was in. The figures and their noise have been divided by it."""
    lateness: np.ndarray
    """The variance that the late part adds at the overall rate, for code that knows only Gaussian noise."""

    def take(self, chosen: np.ndarray | slice) -> PublishedCounts:
        return PublishedCounts(*(column[chosen] for column in self))

    def blurred(self, variance: np.ndarray) -> PublishedCounts:
        """Adds `variance` to the noise.

        A bounded law becomes Gaussian where the added variance is the larger.
        """
        stated = self.noise - self.lateness
        noise = stated + variance
        law = np.where(where_law(self.law, "is_bounded") & (variance > stated), GAUSSIAN, self.law)
        sharp = (self.low < self.high) & (noise < _SHARP_RANGE * (self.scale / self.arrived) ** 2)
        return self._replace(noise=noise * ~sharp + self.lateness, law=np.where(sharp, RANGE, law))

    def so_far(self) -> PublishedCounts:
        """The figures as the publisher gave them, of the part that had arrived."""
        arrived = self.arrived
        return self._replace(
            low=self.low * arrived,
            high=self.high * arrived,
            noise=(self.noise - self.lateness) * arrived**2,
            arrived=np.ones(arrived.shape),
            lateness=np.zeros(arrived.shape),
        )


class TrueCount(NamedTuple):
    """The likelihood, less a constant of each bag, and the true count's cumulants given the report."""

    log_likelihood: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    third_cumulant: np.ndarray


def known_counts(family: Family, published: PublishedCounts) -> np.ndarray:
    """The true count where the report leaves no doubt of it, and otherwise NaN."""
    lattice, unit = _on_lattice(family, published)
    first, last = _whole_ends(np.maximum(lattice.low, 0), lattice.high)
    is_single = (first == last) & (lattice.noise < _SHARP_RANGE) & family.is_discrete
    counts = np.where(
        published.low < published.high, np.where(is_single, unit * first, np.nan), published.low
    )
    noisy = (published.low == published.high) & (published.noise > family.negligible_noise)
    noisy &= published.arrived == 1
    counts[noisy] = np.nan if family.is_amount else unit[noisy] * _decisive_counts(lattice.take(noisy))
    return np.where(published.arrived < 1, np.nan, counts)


def _decisive_counts(lattice: PublishedCounts) -> np.ndarray:
    """The whole count nearest to each figure, or NaN where a neighbouring count is plausible too."""
    nearest = np.clip(np.round(lattice.low), 0, lattice.sizes)
    for law, places in by_law(lattice.law):
        part, counts = lattice.take(places), nearest[places] + np.array([[0], [-1], [1]])
        logs = law.log_likelihood(part.low, part.high, law.width(part.noise), counts)
        rival = np.max(logs[1:], axis=0, where=((counts >= 0) & (counts <= part.sizes))[1:], initial=-np.inf)
        nearest[places] = np.where(logs[0] - _DECISIVE >= rival, counts[0], np.nan)
    return nearest


def true_count(family: Family, published: PublishedCounts, logits: np.ndarray) -> TrueCount:
    """The distribution of each true count, if every row of its bag has the same `logits`."""
    if (is_late := published.arrived < 1).any():
        rates = family.mean(NUMPY, logits)
        early = np.where(is_late, family.link(published.arrived * rates), logits)
        so_far, late = (
            true_count(family, published.so_far(), early),
            thinning.late_rate(rates, published.arrived),
        )
        return TrueCount(so_far.log_likelihood, *thinning.completed(published.sizes, late, *so_far[1:]))
    counts = np.clip(known_counts(family, published), *family.support(published.sizes))
    log_likelihood = counts * logits - published.sizes * family.cumulant(NUMPY, logits)
    result = np.stack([log_likelihood, counts, *np.zeros((2, *counts.shape))])
    unknown = np.isnan(counts)
    if unknown.any():
        lattice, unit = _on_lattice(family, published.take(unknown))
        sums, logits = np.empty((4, len(unit))), logits[unknown]
        for law, places in by_law(lattice.law):
            for part in np.array_split(np.flatnonzero(places), 1 + places.sum() // _AT_ONCE):
                sums[:, part] = _Terms.of(family, law, lattice.take(part), logits[part]).summed()
        result[:, unknown] = unit * sums
    return TrueCount(*result)


def _on_lattice(family: Family, published: PublishedCounts) -> tuple[PublishedCounts, np.ndarray]:
    """The counts in the publisher's units, where they are whole; and the size of that unit in ours."""
    trials = published.sizes / published.scale
    trials = trials if family.is_amount else np.maximum(np.round(trials), 1)
    unit = published.sizes / trials
    low, high, noise = published.low / unit, published.high / unit, published.noise / unit**2
    return published._replace(sizes=trials, low=low, high=high, noise=noise), unit


def _whole_ends(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The first and last whole number in each range. A range that holds none stands for the two beside it."""
    return np.sort([np.ceil(low - 1e-6), np.floor(high + 1e-6)], axis=0)


class _Terms(NamedTuple):
    """The terms of the sum over the true count, for bags that share one law."""

    family: Family
    law: Law
    sizes: np.ndarray
    logits: np.ndarray
    low: np.ndarray
    high: np.ndarray
    width: np.ndarray
    first: np.ndarray
    """The least count that can matter."""
    last: np.ndarray

    @staticmethod
    def of(family: Family, law: Law, published: PublishedCounts, logits: np.ndarray) -> _Terms:
        sizes, low, high, width = published.sizes, published.low, published.high, law.width(published.noise)
        least, most = first, last = family.support(sizes.copy())
        if family.is_amount:  # the likely totals lie between the predicted one and the published one
            points = np.stack([sizes * family.mean(NUMPY, logits), low, high])
            points[np.isinf(points)] = np.nan
            margin = 10 * np.sqrt(sizes * family.variance(np.nanmax(points, axis=0) / sizes)) + 10
            ends = np.clip([np.nanmin(points, 0) - margin, np.nanmax(points, 0) + margin], least, most)
            first, last = np.round(ends) if family.is_discrete else ends
        if law.is_bounded:
            ends = np.array([low - law.reach(0) * width, high + law.reach(0) * width])
            first, last = np.clip(_whole_ends(*ends) if family.is_discrete else ends, first, last)
        is_range = low < high
        if law.blurs_ranges:  # a noisy count below 0 or above the size is hidden as well
            half = 0 if family.is_amount else 0.5
            low = np.where(is_range, np.where(low > least, low - half, -np.inf), low)
            high = np.where(is_range, np.where(high < most, high + half, np.inf), high)
        else:
            low, high = np.where(is_range, first, low), np.where(is_range, last, high)
        return _Terms(family, law, sizes, logits, low, high, width, first, last)

    def log_term(self, bags: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """log P(counts) p(what was published | counts), less the factors that do not depend on `counts`."""
        published = self.law.log_likelihood(self.low[bags], self.high[bags], self.width[bags], counts)
        prior = counts * self.logits[bags] + self.family.log_ways(counts, self.sizes[bags])
        return prior + np.where(published > -np.inf, published, _IMPOSSIBLE)

    def likely_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and last count that matter. The terms have one peak, so a coarse grid can close in."""
        snap, narrow = (np.round, _NARROW) if self.family.is_discrete else (np.asarray, 0)
        first, last = self.first.copy(), self.last.copy()
        wide = np.flatnonzero(last - first > narrow)
        while len(wide):
            grid = snap(np.linspace(first[wide], last[wide], _PROBES))
            logs = self.log_term(wide, grid)
            matters = logs > logs.max(axis=0) - _NEGLIGIBLE
            before, after = matters.argmax(axis=0) - 1, _PROBES - matters[::-1].argmax(axis=0)
            first[wide], last[wide] = np.take_along_axis(grid, np.clip([before, after], 0, _PROBES - 1), 0)
            wide = wide[(after - before < _PROBES // 2) & (last[wide] - first[wide] > narrow)]
        return first, last

    def summed(self) -> np.ndarray:
        """The fields of `TrueCount`."""
        family, (first, last) = self.family, self.likely_counts()
        step = 1.0 * family.is_discrete
        terms = last - first + 1 if step else np.full(len(last), _POINTS)
        if isinstance(self.law, GaussianNoise):
            # Where the terms are smooth and vanish at both ends, a coarser grid gives the same sum.
            least, most = family.support(self.sizes)
            enough = np.maximum(_NARROW, (last - first) / self.width)
            terms = np.where((first > least) & (last < most), np.minimum(terms, enough), terms)
        elif not (step or self.law.is_bounded):
            # This noise has a kink at the published figure. A grid that slid past the kink as the logits
            # moved would make the sum ripple, so the grid is fixed to that figure.
            is_shown, fine = self.low == self.high, np.minimum(self.width, np.sqrt(self.sizes)) / 3
            anchor, fine = np.where(is_shown, self.low, 0), np.where(is_shown, fine, 1)
            below, above = np.floor((first - anchor) / fine), np.ceil((last - anchor) / fine)
            fixed = anchor + fine * below, anchor + fine * above, above - below
            first, last, terms = np.where(is_shown, fixed, (first, last, terms))
        terms = np.minimum(terms, _MOST_TERMS).astype(int)
        stride, starts = (last - first + step) / terms, np.cumsum(terms) - terms
        bag = np.repeat(np.arange(len(terms)), terms)
        counts = (first - step / 2)[bag] + (np.arange(len(bag)) - starts[bag] + 0.5) * stride[bag]
        logs = self.log_term(bag, counts)
        largest = np.maximum.reduceat(logs, starts)
        masses = np.exp(logs - largest[bag])
        mass = np.add.reduceat(masses, starts)
        mean = np.add.reduceat(masses * counts, starts) / mass
        offsets = counts - mean[bag]
        squares = masses * offsets**2
        constant = -family.log_ways(0 * first, self.sizes) - self.sizes * family.cumulant(NUMPY, self.logits)
        moments = (np.add.reduceat(summands, starts) / mass for summands in (squares, squares * offsets))
        return np.stack([constant + largest + np.log(mass * stride), mean, *moments])
