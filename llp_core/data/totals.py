"""What is known of each bag's labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from llp_core.arrays import NUMPY
from llp_core.data.published import PublishedCounts, known_counts, true_count
from llp_core.families import LOGIT, Family, family_of
from llp_core.laws import EXACT, GAUSSIAN, LAWS, RANGE, thinning
from llp_core.laws.law import FALSE_ALARM, by_law, reach, where_law

_UNINFORMATIVE = 1e4
"""Noise of this many times a count's own variance stands for a report that says nothing."""


class Level(NamedTuple):
    """Each field has a value for each output."""

    shift: np.ndarray
    total: np.ndarray
    """The sum of the shifted predictions over all the bags."""
    error: np.ndarray
    """The standard error of that total."""


@dataclass(frozen=True)
class Totals:
    """One entry per bag.

    `low` and `high` are [bags, outputs]. Two classes have one output, the count of the second (positive)
    class; more classes have one output each. A published count has `low == high` and, under noise, may be
    fractional, negative or above the size. A hidden count is a range.
    """

    sizes: np.ndarray
    """The number of rows, or the sum of their weights."""
    low: np.ndarray
    high: np.ndarray
    grouping: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))
    """Which report, or way of grouping the rows, the bag belongs to."""
    distribution: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))
    """Which bag distribution it belongs to, numbered from 0 across all groupings."""
    noise: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """The variance of the noise and rounding in each count. `with_noise` sets it, together with `law`."""
    law: np.ndarray = field(default_factory=lambda: np.array([EXACT], object))
    """The name in `LAWS` of that noise's law."""
    scale: np.ndarray = field(default_factory=lambda: np.ones(1))
    """Rows held over rows that the report counted. The counts and their noise are multiplied by it."""
    overdispersion: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """Further variance of each count that a fit should allow for, as from a shift of the whole bag."""
    slack: float = 0.0
    """`overdispersion` includes this multiple of each count's own variance, only to speed the fit."""
    link: str = LOGIT
    """`identity` or `log` where the totals are of an amount. Its ranges may be open, with an infinite end."""
    arrived: np.ndarray = field(default_factory=lambda: np.ones(1))
    """The part of each true count that was in when it was published. The counts and their noise have been
    divided by it. It is 1 for an amount, whose late part is stated by `scale`."""
    held: np.ndarray = field(default_factory=lambda: np.ones(1))
    """The effective number of rows over the size. It is below 1 where the weights are a sample's."""

    def __post_init__(self) -> None:
        by_output = self.overdispersion[:, None] if self.overdispersion.ndim == 1 else self.overdispersion
        for name in ("grouping", "distribution", "noise", "law", "scale", "arrived", "held"):
            object.__setattr__(self, name, np.broadcast_to(getattr(self, name), self.sizes.shape))
        object.__setattr__(self, "overdispersion", np.broadcast_to(by_output, self.low.shape))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return self.low.shape[1]

    @property
    def family(self) -> Family:
        return family_of(self.outputs, self.link)

    @property
    def counts(self) -> np.ndarray:
        """The published count, or the middle of a hidden one's range. `equivalent` is the unbiased form."""
        low, high = self.low, self.high
        if self.family.is_amount:  # an open range stands for its one end, or for 0
            low, high = (np.where(np.isinf(end), other, end) for end, other in ((low, high), (high, low)))
            low, high = (np.nan_to_num(end, posinf=0, neginf=0) for end in (low, high))
        return (low + high) / 2

    @property
    def histograms(self) -> np.ndarray:
        """`counts` with a column for every class, also when there are two."""
        counts = self.counts
        binary = self.outputs == 1 and not self.family.is_amount
        return np.column_stack([self.sizes - counts[:, 0], counts]) if binary else counts

    @cached_property
    def rate(self) -> np.ndarray:
        """[outputs]: the best constant prediction. For classes, half a row of each keeps it off 0 and 1."""
        if self.family.is_amount:
            return self.unit * self.in_units(self.unit)._likeliest_rate(self._rough_mean / self.unit)
        counts = np.maximum(self.histograms.sum(axis=0), 0) + 0.5
        rate = self._likeliest_rate((counts / counts.sum())[-self.outputs :])
        return rate if self.outputs == 1 else rate / rate.sum()

    @cached_property
    def unit(self) -> float:
        """The unit in which an amount's totals have the family's variance around the constant prediction."""
        if not self.family.is_amount:
            return 1.0
        mean = self.family.mean(NUMPY, self.family.link(self._rough_mean))
        sizes, counts, known = self.sizes, self.counts[:, 0], self._best_known
        own = sizes * self.family.variance(mean)
        spread, noise = (np.mean((one / own)[known]) for one in ((counts - sizes * mean) ** 2, self.noise))
        # What the noise leaves of the spread is known only to within its own standard error.
        least = noise / np.sqrt(known.sum()) + 1e-8 * float(np.mean(mean**2 / self.family.variance(mean)))
        return self.family.unit(float(max(spread - noise, least)) or 1.0)

    @property
    def _best_known(self) -> np.ndarray:
        """Per bag: its total is published; or, if almost none is, it has at least one bound."""
        published = (self.low == self.high)[:, 0]
        bounded = (np.isfinite(self.low) | np.isfinite(self.high))[:, 0]
        return published if published.sum() > 2 else bounded | ~bounded.any()

    @property
    def _rough_mean(self) -> np.ndarray:
        return self.counts[self._best_known].sum(axis=0) / self.sizes[self._best_known].sum()

    def _likeliest_rate(self, rate: np.ndarray) -> np.ndarray:
        """From a `rate` that is right already where no total is in doubt."""
        family = self.family.marginal
        logits = family.link(rate)
        if self.published.noise.any() or (self.low < self.high).any():
            logits = logits + self.level_of_bags(logits, 1.0).shift
        return family.mean(NUMPY, logits)

    def level_of_bags(self, logits: np.ndarray, prior_weight: float, limit: float = np.inf) -> Level:
        """The `level` of each output alone, where all the rows of a bag have its `logits`."""
        family, sizes = self.family.marginal, self.sizes[:, None]

        def sums_at(shift: np.ndarray) -> list[np.ndarray]:
            means = family.mean(NUMPY, logits + shift)
            return [sizes * means, sizes * family.variance(means)]

        return self.level(family, sums_at, lambda *_: prior_weight, limit)

    def level(
        self,
        family: Family,
        sums_at: Callable[[np.ndarray], Sequence[np.ndarray]],
        prior_weight: Callable[[np.ndarray, np.ndarray], Any],
        limit: float = np.inf,
    ) -> Level:
        """The one shift of all the logits under which these totals are likeliest, by Newton's method.

        Args:
            family: The totals' own, or its marginal to take each class alone.
            sums_at: From a shift to each bag's predicted counts and their variances.
            prior_weight: Of `Family.rate_prior`, given the information on the shift, and that of exact
                totals.
            limit: The largest shift.
        """
        shift, classes_compete = np.zeros(self.outputs), type(family) is not type(family.marginal)
        for _ in range(100):
            sums, variances = sums_at(shift)
            variances = variances + 1e-12
            counts, noise = self.equivalent(sums)
            trust, predicted = variances / (variances + noise + self.overdispersion), sums.sum(axis=0)
            gradients, information = trust * (counts - sums), np.sum(trust * variances, axis=0)
            weight = prior_weight(information, variances.sum(axis=0))
            gradient, curvature = family.rate_prior(predicted / self.sizes.sum())
            missing = gradients.sum(axis=0) + weight * gradient
            if classes_compete:  # noisy counts need not add up; the larger classes give way
                missing -= missing.sum() * predicted / predicted.sum()
            step = missing / (information + weight * curvature + 1e-9)
            if classes_compete:  # each one's own variance then understates the response
                step = (step - step.mean()) / 2
            shift = np.clip(shift + np.clip(step, -1, 1), -limit, limit)
            if np.abs(step).max() < 1e-5:
                break
        # The error allows for bags that vary more than chance would make them.
        error = np.sqrt(np.maximum(information, np.sum(gradients**2, axis=0))) / (information + 1e-12)
        return Level(shift, predicted, error * variances.sum(axis=0))

    @property
    def row_variance(self) -> float:
        """The variance of one row's label at the overall rate, averaged over the outputs."""
        return float(np.mean(self.family.variance(self.rate)))

    @property
    def reach(self) -> np.ndarray:
        """[bags, outputs]: how far the true count can lie beyond `low` or `high`."""
        published = self.published
        stated = reach(published.law, published.noise - published.lateness, self.low.size)
        if (self.arrived == 1).all():
            return stated
        return stated + thinning.reach(self.high + stated, published.arrived, FALSE_ALARM / self.low.size)

    @property
    def extra_variance(self) -> np.ndarray:
        """[bags, outputs]: the overdispersion, and the error of holding other rows than were counted."""
        if (self.scale == 1).all():
            return self.overdispersion
        return self.overdispersion + (self.sizes * np.abs(1 - self.scale) * self.row_variance)[:, None]

    @cached_property
    def published(self) -> PublishedCounts:
        """[bags, outputs]: each count with the law that applies to it.

        Rounding, for one, leaves a range exact.
        """
        by_bag = self.sizes * 1.0, self.noise, self.law, self.scale, self.arrived
        sizes, noise, law, scale, arrived = (np.broadcast_to(one[:, None], self.low.shape) for one in by_bag)
        is_blurred = where_law(self.law, "blurs_ranges") & (self.noise > 0)
        if (sharp := (self.low < self.high) & ~is_blurred[:, None]).any():
            noise, law = noise * ~sharp, np.where(sharp, RANGE, law)
        lateness = np.broadcast_to(0.0, self.low.shape)
        if (self.arrived < 1).any():
            rate = np.clip(self._rough_mean, 0.5 / self.sizes.sum(), 1)
            lateness = thinning.variance(sizes * rate, arrived)
            noise = noise + lateness
        return PublishedCounts(sizes, self.low, self.high, noise, law, scale, arrived, lateness)

    @cached_property
    def is_uncertain(self) -> np.ndarray:
        """[bags, outputs]: whether noise or hiding leaves the true count in doubt."""
        return np.isnan(known_counts(self.family, self.published))

    def logits(self, sums: np.ndarray) -> np.ndarray:
        """The one logit for all of a bag's rows at which its predictions add up to `sums`."""
        return self.family.marginal.link(sums / self.sizes[:, None])

    def equivalent(self, sums: np.ndarray, blur: Any = 0) -> tuple[np.ndarray, np.ndarray]:
        """Counts, and variances of Gaussian noise, that say what the report does near the predicted `sums`.

        All are [bags, outputs]. A least-squares fit to them has the gradient of the true likelihood, so
        code that knows only Gaussian noise can take counts under any law. `blur` is the variance of the
        `sums` themselves, which softens the ends of a range.
        """
        published, marginal, logits = self.published, self.family.marginal, self.logits(sums)
        published = published.blurred(blur) if np.any(blur := blur * (self.low < self.high)) else published
        true, means = true_count(marginal, published, logits), marginal.mean(NUMPY, logits)
        expected, own = published.sizes * means, published.sizes * marginal.variance(means)
        hidden = own * true.variance / np.maximum(own - true.variance, own / _UNINFORMATIVE)
        noise, stated = thinning.variance(expected, published.arrived), published.noise - published.lateness
        for law, places in by_law(published.law):
            added = law.equivalent_variance(stated[places], own[places]) + noise[places]
            noise[places] = np.where(law.is_bounded & (published.arrived[places] == 1), hidden[places], added)
        # A noisy count tells no more when it is hidden than it would if it were shown.
        noise = np.where(self.low < self.high, np.maximum(hidden, noise), noise * self.is_uncertain)
        counts = expected + (true.mean - expected) * (1 + noise / own)
        # An amount's family is right only in its mean and variance, so a published one is left as it is.
        as_published = (self.low == self.high) & ((published.noise == 0) | self.family.is_amount)
        return np.where(as_published, self.low, counts), np.where(as_published, published.noise, noise)

    def with_noise(self, law: str | np.ndarray, width: float | np.ndarray, terms: Any = 1) -> Totals:
        """Adds a source of error to each figure. Each argument is one value, or one for each bag.

        Variances add up. The larger source gives the law, but a sum of bounded errors is taken as Gaussian.

        Args:
            law: A name in `LAWS`.
            width: The law's standard deviation, scale or base, in the units of `low` and `high`.
            terms: How many published figures each total adds up.
        """
        names, added = np.broadcast_to(np.asarray(law, object), len(self)), np.zeros(len(self))
        for entry, bags in by_law(names):
            added[bags] = entry.variance
        added = added * terms * np.square(width)
        names = np.where(added > self.noise, names, self.law)
        is_sum = (added > 0) & ((self.noise > 0) | (terms > 1))
        names = np.where(is_sum & where_law(names, "is_bounded"), GAUSSIAN, names)
        return replace(self, noise=self.noise + added, law=names)

    def simulated(self, law: str, width: float, draws: np.ndarray) -> Totals:
        """The totals as a publisher with this `law` would give them. `draws` [bags, outputs] are uniform."""
        is_range, (low, high) = self.low < self.high, LAWS[law].simulate(self.counts, width, draws)
        low, high = np.where(is_range, self.low, low), np.where(is_range, self.high, high)
        return replace(self, low=low, high=high).with_noise(law, width)

    def hiding(self, bags: np.ndarray) -> Totals:
        """Replaces the counts of the masked `bags` by what the other bags' rate would give."""
        guess = self.sizes[:, None] * self.take(~bags).rate
        hidden = bags[:, None]
        return replace(self, low=np.where(hidden, guess, self.low), high=np.where(hidden, guess, self.high))

    def in_units(self, unit: float) -> Totals:
        return self if unit == 1 else self.times(np.array([1 / unit]))

    def times(self, factors: np.ndarray) -> Totals:
        """Multiplies each bag's counts and their noise by its factor."""
        return replace(
            self,
            low=self.low * factors[:, None],
            high=self.high * factors[:, None],
            noise=self.noise * factors**2,
            overdispersion=self.overdispersion * factors[:, None] ** 2,
        )

    def take(self, bags: np.ndarray) -> Totals:
        return replace(self, **{name: getattr(self, name)[bags] for name in self._arrays})

    @property
    def _arrays(self) -> list[str]:
        """The names of the fields that have an entry for each bag."""
        return [one.name for one in fields(self) if isinstance(getattr(self, one.name), np.ndarray)]

    @staticmethod
    def stacked(parts: Sequence[Totals]) -> Totals:
        """The bags of all the `parts`, one part after the other."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays
        }
        return replace(parts[0], **joined)

    @staticmethod
    def exact(sizes: np.ndarray, counts: np.ndarray, link: str = LOGIT) -> Totals:
        """Noiseless `counts` [bags, outputs] of one grouping and one distribution."""
        return Totals(sizes, counts, counts, link=link)


def positive_range(sizes: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From two classes' counts [bags, 2] and `sizes` [bags, 1]: the second's, narrowed by the first's."""
    least, most = low[:, 1:], high[:, 1:]
    return np.clip(sizes - high[:, :1], least, most), np.clip(sizes - low[:, :1], least, most)
