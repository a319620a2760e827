"""What is known of each bag's labels."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from llp_core.arrays import NUMPY
from llp_core.families import Family, family_of
from llp_core.families.published import Published, known_counts, posterior

_UNINFORMATIVE = 1e4
"""Noise of this many times a count's own variance stands for a report that says nothing."""


@dataclass(frozen=True)
class Totals:
    """One entry per bag.

    `low` and `high` are [bags, outputs]. Two classes have one output, the count of the second (positive)
    class; more classes have one output each. A published count has `low == high` and, under noise, may be
    fractional, negative or above the size. A hidden count is a range.
    """

    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    variance: np.ndarray
    """Of the Gaussian noise on each count."""
    laplace: np.ndarray
    """Scale of the Laplace noise on each count, or 0."""
    grouping: np.ndarray
    """Which report, or way of grouping the rows, the bag belongs to."""
    distribution: np.ndarray
    """Which bag distribution it belongs to, numbered from 0 across all groupings."""
    scale: np.ndarray = field(default_factory=lambda: np.ones(1))
    """Our rows for each of the publisher's. The counts and their noise have been multiplied by it."""
    overdispersion: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """Further variance of each count that a fit should allow for, as from a shift of the whole bag."""

    def __post_init__(self) -> None:
        for name in ("scale", "overdispersion"):
            object.__setattr__(self, name, np.broadcast_to(getattr(self, name), self.sizes.shape))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return self.low.shape[1]

    @property
    def family(self) -> Family:
        return family_of(self.outputs)

    @property
    def counts(self) -> np.ndarray:
        """The published count, or the middle of a hidden one's range. `equivalent` is the unbiased form."""
        return (self.low + self.high) / 2

    @property
    def histograms(self) -> np.ndarray:
        """`counts` with a column for every class, also when there are two."""
        counts = self.counts
        return np.column_stack([self.sizes - counts[:, 0], counts]) if self.outputs == 1 else counts

    @cached_property
    def rate(self) -> np.ndarray:
        """[outputs]: the likeliest overall proportion of each class, kept off 0 and 1 by half a row each."""
        marginal, classes, sizes = self.family.marginal, max(self.outputs, 2), self.sizes[:, None]
        start = np.maximum(self.histograms.sum(axis=0), 0) + 0.5
        rate = (start / start.sum())[-self.outputs :]
        for _ in range(100 if self.is_uncertain.any() else 0):
            variance = marginal.variance(rate)
            counts, noise = self.equivalent(sizes * rate)
            trust = sizes * variance / (sizes * variance + noise)
            gradient = np.sum(trust * (counts - sizes * rate), axis=0) + (1 - classes * rate) / 2
            step = gradient / (variance * (np.sum(trust * sizes, axis=0) + classes / 2))
            rate = marginal.mean(NUMPY, marginal.link(rate) + np.clip(step, -1, 1))
            if np.abs(step).max() < 1e-4:
                break
        return rate if self.outputs == 1 else rate / rate.sum()

    @property
    def row_variance(self) -> float:
        """Of one row's label at the overall rate, averaged over the outputs."""
        return float(np.mean(self.family.variance(self.rate)))

    @property
    def noise(self) -> np.ndarray:
        """Variance of all the noise on each count."""
        return self.variance + 2 * self.laplace**2

    @property
    def extra_variance(self) -> np.ndarray:
        """The overdispersion, and the error of holding other rows than just those that were counted."""
        if (self.scale == 1).all():
            return self.overdispersion
        return self.overdispersion + self.sizes * np.abs(1 - self.scale) * self.row_variance

    @cached_property
    def published(self) -> Published:
        """[bags, outputs]. Where a count has noise of both kinds, the larger gives the shape."""
        by_bag = self.sizes * 1.0, self.noise, 2 * self.laplace**2 > self.variance, self.scale
        sizes, *rest = (np.broadcast_to(column[:, None], self.low.shape) for column in by_bag)
        return Published(sizes, self.low, self.high, *rest)

    @cached_property
    def is_uncertain(self) -> np.ndarray:
        """[bags, outputs]: whether noise or hiding leaves the true count in doubt."""
        return np.isnan(known_counts(self.published))

    def logits(self, sums: np.ndarray) -> np.ndarray:
        """The one logit for all of a bag's rows at which its predictions add up to `sums`."""
        return self.family.marginal.link(sums / self.sizes[:, None])

    def equivalent(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Counts, and variances of Gaussian noise, that say what the report does near the predicted `sums`.

        All are [bags, outputs]. A least-squares fit to them has the gradient of the true likelihood, so
        code that knows only Gaussian noise can take hidden and Laplace-noisy counts.
        """
        published, marginal, logits = self.published, self.family.marginal, self.logits(sums)
        true, means = posterior(marginal, published, logits), marginal.mean(NUMPY, logits)
        expected, own = published.sizes * means, published.sizes * marginal.variance(means)
        hidden = own * true.variance / np.maximum(own - true.variance, own / _UNINFORMATIVE)
        # Large Laplace noise hides only as much as Gaussian noise of half its variance.
        stated = published.noise * (
            1 - published.is_laplace * published.noise / (2 * published.noise + 4 * own)
        )
        noise = np.where(self.low < self.high, hidden, stated * self.is_uncertain)
        counts = expected + (true.mean - expected) * (1 + noise / own)
        return np.where(published.noise + self.high - self.low > 0, counts, self.low), noise

    def hiding(self, bags: np.ndarray) -> Totals:
        """With the counts of the masked `bags` replaced by what the others' rate would give."""
        guess = self.sizes[:, None] * self.take(~bags).rate
        hidden = bags[:, None]
        return replace(self, low=np.where(hidden, guess, self.low), high=np.where(hidden, guess, self.high))

    def shared(self, sizes: np.ndarray) -> Totals:
        """What is known of a random `sizes` of each bag's rows."""
        share = sizes / self.sizes
        return replace(
            self,
            sizes=sizes,
            low=self.low * share[:, None],
            high=self.high * share[:, None],
            variance=self.variance * share**2,
            laplace=self.laplace * share,
            scale=self.scale * share,
            overdispersion=self.overdispersion * share**2,
        )

    def take(self, bags: np.ndarray) -> Totals:
        return Totals(*(getattr(self, column.name)[bags] for column in fields(self)))

    @staticmethod
    def exact(sizes: np.ndarray, counts: np.ndarray) -> Totals:
        """Noiseless `counts` [bags, outputs] of one grouping and one distribution."""
        zeros = np.zeros(len(sizes))
        return Totals(sizes, counts, counts, zeros, zeros, zeros.astype(np.int32), zeros.astype(np.int32))


def positive_range(sizes: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From two classes' counts [bags, 2] and `sizes` [bags, 1]: the second's, narrowed by the first's."""
    least, most = low[:, 1:], high[:, 1:]
    return np.clip(sizes - high[:, :1], least, most), np.clip(sizes - low[:, :1], least, most)
