"""From the sums of a pass over the rows to each subgroup's rate, with its interval and its bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from llp_core.errors import InputError
from llp_core.inference.bounds import label_range, subgroup_bounds
from llp_core.inference.fit import Fit
from llp_core.inference.law import ErrorLaw, variance_within
from llp_core.inference.observed import Observed
from llp_core.inference.posterior import Beliefs, Posterior
from llp_core.inference.priors import Relation
from llp_core.inference.tilting import OwnRows
from llp_core.inference.uncertainty import Uncertainty, uncertainty, uncertainty_of_other_rows
from llp_core.linearisation.blocks import diagonals
from llp_core.linearisation.sums import Chunk, SubgroupSums

FRAGILE_GAP = 0.15
"""The distance from the neighbourhood estimate that matters, in logits at the overall rate."""
_CLEAR_GAP = 1.645
"""The same distance in standard errors.

It does not follow the level, so that no choice of that can hide a flag.
"""
LITTLE_FROM_TOTALS = 0.5
"""Below this, more of a line's prior variance remains than the totals removed."""
_LEAST_BAGS = 20
"""With fewer totals, an amount's standard deviation is uncertain by more than a sixth."""


@dataclass(frozen=True)
class Estimates:
    """`rows` is [subgroups], and the others are [subgroups, outputs]."""

    rows: np.ndarray
    rate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bound_low: np.ndarray
    bound_high: np.ndarray
    neighbourhood: np.ndarray
    fragile: np.ndarray
    sensitivity: np.ndarray
    """The standard deviation of the weakest hidden effect of bags that could erase the difference between
    this subgroup and all the rows. It is infinite where the bounds rule that out."""
    from_totals: np.ndarray
    """The part of the line's prior variance that the totals removed."""


@dataclass(frozen=True)
class Rates:
    """The posterior of the subgroups' rates, whose errors follow `law`. All is in the fit's unit.

    Every subgroup must have some weight.
    """

    fit: Fit
    subgroups: SubgroupSums
    sizes: np.ndarray
    """[subgroups, 1]: the weight of the rows that each rate is among."""
    overall: np.ndarray
    """[outputs]: the prediction for the average row in a bag."""
    rate: np.ndarray
    least: np.ndarray
    most: np.ndarray
    neighbourhood: np.ndarray
    is_whole: np.ndarray
    """[subgroups]: whether it consists of whole bags, with no total hidden."""
    uncertainty: Uncertainty
    bounds_of: Callable[[np.ndarray], tuple[np.ndarray, ...]]
    """The least and the greatest rates of some unions of classes, as `subgroup_bounds` takes those."""
    sampling: np.ndarray | None = None
    """The variance of the rate among these rows about that of their population, if that is asked for."""

    @staticmethod
    def of_own_rows(
        posterior: Posterior,
        subgroups: SubgroupSums,
        chunks: Iterable[Chunk],
        relation: Relation = "category",
        doubt: float = 1.0,
    ) -> Rates:
        """`chunks` holds the rows that the totals count."""
        sums, totals, sizes = posterior.sums, posterior.fit.totals, subgroups.sizes[:, None]
        mean, bag_sizes = sums.predicted.sum(axis=0) / sums.sizes.sum(), sums.sizes[:, None]
        constant = posterior.fit.constant(mean)
        alike = Observed.of(totals, bag_sizes * mean, bag_sizes[:, None] * constant.derivatives)
        rows = OwnRows.of(chunks, bool(posterior.links.nnz))
        neighbourhood = rows.tilted_totals(totals, alike, len(subgroups), constant.logits)
        bounds_of = partial(subgroup_bounds, subgroups, totals, sums.sizes, posterior.layers)
        least, most, is_whole = bounds_of(None)
        modelled = subgroups.predicted
        if posterior.fit.dispersion is None:
            modelled = rows.tilted_totals(totals, posterior.observed, len(subgroups))
        # A rate near 0 has a tangent near 0, which would hide how far confounding can move it.
        secant = neighbourhood - modelled if _fraction_ends_at_neighbourhood(posterior) else None
        unknown, correction = uncertainty(posterior, subgroups, relation, is_whole, doubt, secant)
        rate, nearby = (within(one / sizes, least, most) for one in (modelled + correction, neighbourhood))
        is_shown = subgroups.members @ (totals.low < totals.high).any(axis=1) == 0
        figures = sizes, mean, rate, least, most, nearby, is_whole & is_shown
        return Rates(posterior.fit, subgroups, *figures, unknown, bounds_of)

    @staticmethod
    def of_other_rows(
        beliefs: Beliefs, subgroups: SubgroupSums, relation: Relation = "category", doubt: float = 1.0
    ) -> Rates:
        sizes, labels = subgroups.sizes[:, None], label_range(beliefs.fit.totals.family)

        def bounds_of(unions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            least, most = (np.full((len(sizes), len(unions)), float(end)) for end in labels)
            return least, most

        rate, ends = subgroups.predicted / sizes, bounds_of(np.eye(subgroups.outputs))
        figures = sizes, beliefs.mean, rate, *ends, 0 * rate + beliefs.mean, np.zeros(len(rate), bool)
        unknown = uncertainty_of_other_rows(beliefs, subgroups, relation, doubt)
        return Rates(beliefs.fit, subgroups, *figures, unknown, bounds_of)

    def _variance(self, blocks: np.ndarray) -> np.ndarray:
        """From the covariance of the subgroups' totals to the variance of their rates."""
        return np.maximum(diagonals(blocks), 0) / self.sizes**2

    @property
    def law(self) -> ErrorLaw:
        total, assumed = map(self._variance, self.uncertainty.covariance)
        below, above = (np.maximum(end, 0) for end in (self.rate - self.least, self.most - self.rate))
        return ErrorLaw(
            np.maximum(total - assumed, 0), assumed, below, above, self.fit.priors.degrees_of_freedom
        )

    @property
    def from_totals(self) -> np.ndarray:
        law, (least, most) = self.law, label_range(self.fit.totals.family)
        before = variance_within(self._variance(self.uncertainty.prior), self.rate - least, most - self.rate)
        after = variance_within(law.chance + law.assumed, law.below, law.above)
        return np.where(self.least < self.most, np.clip(1 - after / (before + 1e-300), 0, 1), 1.0)

    def in_population(self) -> Rates:
        """The rates in the population that the rows are drawn from."""
        subgroups, sizes = self.subgroups, self.sizes
        if self.fit.totals.family.is_amount:
            if 0 < len(self.fit.totals) < _LEAST_BAGS:
                raise InputError(
                    f"A population's mean needs the variance of single rows, which {len(self.fit.totals)} "
                    f"totals cannot show. Get a report with {_LEAST_BAGS} lines or more, such as by day too."
                )
            spread = (diagonals(subgroups.derivatives) + subgroups.squares) / sizes - (
                subgroups.predicted / sizes
            ) ** 2
        else:
            spread = self.rate * (1 - self.rate)
        return replace(self, sampling=spread / sizes)

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The shortest that holds `level`."""
        rate, sizes, family, margin = self.rate, self.sizes, self.fit.totals.family, self.law.margin(level)
        # A count is whole, so each end gives half a row. It matters where only a few rows are in doubt.
        low, high = (
            np.maximum(rate - margin - 0.5 / sizes, self.least),
            np.minimum(rate + margin + 0.5 / sizes, self.most),
        )
        if self.sampling is None:
            return low, high
        quantile = special.ndtri((1 + level) / 2)
        below = above = quantile * np.sqrt(self.sampling)
        if not family.is_amount:  # Wilson's interval, which is not empty at a rate of 0
            weight = quantile**2 / (sizes + quantile**2)
            margin = np.hypot((1 - weight) * below, weight / 2)
            below, above = margin - weight * (0.5 - rate), margin + weight * (0.5 - rate)
        least, most = label_range(family)
        return np.maximum(rate - np.hypot(rate - low, below), least), np.minimum(
            rate + np.hypot(high - rate, above), most
        )

    @property
    def is_disputed(self) -> np.ndarray:
        """Whether the neighbourhood estimate, which fits the totals as well, is clearly another."""
        gap, slope = np.abs(self.rate - self.neighbourhood), self.fit.totals.family.variance(self.overall)
        deviation = np.sqrt(self._variance(self.uncertainty.covariance.total))
        return (gap > FRAGILE_GAP * slope) & (gap > _CLEAR_GAP * deviation) & ~self.is_whole[:, None]

    def estimates(self, level: float = 0.9) -> Estimates:
        rate, sizes, unit, from_totals = self.rate, self.sizes, self.fit.unit, self.from_totals
        overall = (sizes * rate).sum(axis=0) / sizes.sum()
        exposure = np.sqrt(np.maximum(diagonals(self.uncertainty.exposure), 0))
        possible = (self.least <= overall) & (overall <= self.most) & (exposure > 0)
        sensitivity = np.divide(
            sizes * abs(rate - overall), exposure, np.full(rate.shape, np.inf), where=possible
        )
        rates = (
            unit * one for one in (rate, *self.interval(level), self.least, self.most, self.neighbourhood)
        )
        columns = (
            self.subgroups.sizes,
            *rates,
            self.is_disputed | (from_totals < LITTLE_FROM_TOTALS),
            sensitivity / self.fit.totals.family.logit_change(unit)[1],
            from_totals,
        )
        return Estimates(*columns)


def _fraction_ends_at_neighbourhood(posterior: Posterior) -> bool:
    """Whether a fraction of 1 is the neighbourhood estimate, as under exact totals of disjoint bags."""
    fit, totals = posterior.fit, posterior.fit.totals
    is_exact = not totals.is_uncertain.any() and (totals.scale == 1).all() and fit.scatter is None
    is_plain = fit.dispersion is None and fit.predictor.skip is None
    return bool(is_exact and is_plain and posterior.make_up.within and not posterior.links.nnz)


def within(rates: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Clipped to the bounds. What that takes from one class goes to the others, as they have room."""
    rates = np.clip(rates, least, most)
    if rates.shape[-1] == 1:
        return rates
    missing = 1 - rates.sum(axis=-1, keepdims=True)
    room = np.where(missing > 0, most - rates, rates - least)
    return rates + room * np.clip(missing / (room.sum(axis=-1, keepdims=True) + 1e-300), -1, 1)
