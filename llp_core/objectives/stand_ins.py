"""Gaussian counts that stand in for noisy and hidden ones, so that one Newton method finds all the tilts.

Without its own tilt t, a bag's rows have some mean logit u. Given u and the report, the true count has a
mean m and a variance V, which `data.published` finds by summing over it. Rows tilted to that mean
have the binomial variance v. One count c with Gaussian noise of variance s^2 does the same:

    1 / s^2 = 1 / V - 1 / v,    c = m + s^2 (logit(m / n) - u).

Once the tilts agree with these stand-ins, the loss is that of the sum over the count. It is exact for a bag
of like rows, and right to second order in the differences between them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from llp_core.arrays import NUMPY
from llp_core.data.published import PublishedCounts, known_counts, true_count
from llp_core.data.totals import Totals
from llp_core.laws import GAUSSIAN
from llp_core.laws.law import where_law
from llp_core.objectives.batch import NOISE_FLOOR, Counts
from llp_core.objectives.likelihood import peak

_LARGE_COUNT = 30
"""A count with Gaussian noise needs no stand-in if it is surely this far from both 0 and the size."""
_LEAST_PRECISION = 1e-4
_TINY = 1e-12


@dataclass(frozen=True)
class StandInsAt:
    """The stand-ins at some tilts."""

    counts: Counts
    summed: np.ndarray
    offset: float = 0.0
    """The true loss minus the loss of the stand-ins."""
    derivatives: tuple[np.ndarray, ...] = ()
    """For each summed count: s^2, its derivative in m, and the derivative in m of v's peak."""
    peak_weight: np.ndarray | float = 1.0

    def correction(self, variances: np.ndarray) -> tuple[float, np.ndarray]:
        """The offset, and the extra gradient in the tilts that arises because stand-ins depend on them."""
        by_tilt = np.zeros(variances.shape)
        if self.summed.any():
            noise, noise_by_mean, binomial_by_mean = self.derivatives
            by_noise = peak(NUMPY, (variances + self.counts.noise)[self.summed])[1]
            by_mean = by_noise * noise_by_mean - binomial_by_mean
            by_tilt[self.summed] = -noise * by_mean * self.peak_weight
        return self.offset, by_tilt


@dataclass(frozen=True)
class StandIns:
    totals: Totals
    plain: Counts
    """The counts as published, which serve where no stand-in is needed."""
    summed: np.ndarray
    """[bags, outputs]: which counts need a stand-in, as their likelihood is a sum over the true count."""
    published: PublishedCounts
    """The counts that need one."""
    slack: np.ndarray
    """For each of them, a variance that lets other reports push it out of the range that a bounded law
    allows."""

    @staticmethod
    def of(totals: Totals) -> StandIns:
        family, published, counts = totals.family, totals.published, Counts.of(totals)
        least, most = family.support(published.sizes)
        room = np.minimum(totals.counts - least, most - totals.counts) - 4 * np.sqrt(published.noise)
        is_normal = (room > _LARGE_COUNT * published.scale) & (published.law == GAUSSIAN)
        summed = totals.is_uncertain & ((totals.low < totals.high) | ~is_normal)
        # Where one class is summed, the others' counts need not add up with it.
        in_doubt = (published.noise > 0) | (totals.low < totals.high)
        as_published = summed.any(axis=1, keepdims=True) | (in_doubt & ~totals.is_uncertain)
        known = np.where(totals.is_uncertain, totals.counts, known_counts(family, published))
        values = np.where(as_published, known, counts.low)
        noise = counts.noise
        if family.is_amount:  # no tilt reaches a total that is far below 0 under the log link
            values = np.maximum(values, least - 3 * np.sqrt(noise))
        else:
            noise = noise - published.noise * ~totals.is_uncertain

        widened = published.take(summed).blurred(totals.overdispersion[summed])
        slack = NOISE_FLOOR * where_law(widened.law, "is_bounded")
        return StandIns(totals, Counts(counts.sizes, values, values, noise), summed, widened, slack)

    @cached_property
    def peak_weight(self) -> np.ndarray:
        """The peak term's weight. Among many classes: the fraction of a count's variance due to its rows.

        The rest is the bag's shift, whose size is tuned on a few classes. Where that is too large,
        the peak term would reward a sharper model for making up the difference. So would slack.
        """
        family, counts, sizes = self.totals.family, self.plain.low, self.plain.sizes
        weight = family.peak_weight(NUMPY, counts, sizes)
        if self.totals.outputs > 1:
            own = sizes * family.variance(np.clip(counts / sizes, 0, 1)) + _TINY
            weight = weight * own / (own + self.totals.overdispersion)
        else:
            weight = weight / (1 + self.totals.slack)
        return np.broadcast_to(weight, self.summed.shape)

    def at(self, sums: np.ndarray, tilts: np.ndarray) -> StandInsAt:
        """Where the rows, with these `tilts`, add up to `sums`."""
        if not self.summed.any():
            return StandInsAt(self.plain, self.summed)
        family, sizes, tilts = self.totals.family.marginal, self.published.sizes, tilts[self.summed]
        untilted = family.link((sums[self.summed] + self.slack * tilts) / sizes) - tilts
        true = true_count(family, self.published, untilted)
        means, peak_weight = true.mean / sizes, self.peak_weight[self.summed]
        binomial, binomial_by_mean = sizes * family.variance(means), family.variance_derivative(means)
        product = true.variance * binomial + _TINY
        precision = (np.maximum(binomial - true.variance, 0) + _TINY) / product
        least = _LEAST_PRECISION / (1 + binomial)
        noise = 1 / np.maximum(precision, least)
        counts = true.mean + noise * (family.link(means) - untilted)

        gain = sizes * (family.cumulant(NUMPY, untilted + tilts) - family.cumulant(NUMPY, untilted))
        gain -= true.log_likelihood
        height, by_variance = peak(NUMPY, binomial + noise)
        offset = gain - tilts * counts + noise * tilts**2 / 2 - peak_weight * height
        variance_by_mean = true.third_cumulant / (true.variance + _TINY)
        noise_by_mean = (noise / product) ** 2 * (
            variance_by_mean * binomial**2 - binomial_by_mean * true.variance**2
        )
        noise_by_mean *= (precision > least) & (product > 1e3 * _TINY)
        derivatives = noise, noise_by_mean, by_variance * (binomial_by_mean + noise_by_mean)
        stand_ins = self._with(counts, noise + self.slack)
        return StandInsAt(stand_ins, self.summed, offset.sum(), derivatives, peak_weight)

    def linear(self, sums: np.ndarray) -> Counts:
        """Stand-ins for a step that takes the `sums` to follow the tilts linearly."""
        counts, noise = self.totals.equivalent(sums)
        noise = noise + self.totals.overdispersion
        return self._with(counts[self.summed], noise[self.summed] + self.slack)

    def alone(self, sums: np.ndarray, variances: np.ndarray, explained: np.ndarray) -> tuple[np.ndarray, ...]:
        """Counts and noise for fitting each bag alone, where others' tilts add `explained` to `sums`."""
        family, sizes = self.totals.family.marginal, self.plain.sizes
        least, most = family.support(sizes)
        moved = np.clip(sums + explained, (3 * least + sums) / 4, (3 * most + sums) / 4)
        local = self.at(moved, np.zeros(sums.shape))
        expected = np.where(self.summed, 0, moved)
        expected[self.summed] = true_count(
            family, self.published, self.totals.logits(moved)[self.summed]
        ).mean
        # The rows keep their spread when they are tilted to the expected count.
        tilted = variances * family.variance(expected / sizes) / (family.variance(sums / sizes) + _TINY)
        stand_ins = local.counts.low + local.correction(tilted)[1] - (moved - sums)
        # A count that was possible stays so.
        plain = np.clip(
            self.plain.low - explained, np.minimum(self.plain.low, least), np.maximum(self.plain.low, most)
        )
        return np.where(self.summed, stand_ins, plain), local.counts.noise

    def _with(self, counts: np.ndarray, noise: np.ndarray) -> Counts:
        values, variances = self.plain.low.copy(), self.plain.noise.copy()
        values[self.summed], variances[self.summed] = counts, noise
        return Counts(self.plain.sizes, values, values, variances)
