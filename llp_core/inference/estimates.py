"""From the sums of a pass over the rows to each subgroup's rate, with its interval and its bounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from llp_core.errors import InputError
from llp_core.inference.bounds import label_range, subgroup_bounds
from llp_core.inference.fit import Fit
from llp_core.inference.observed import Observed
from llp_core.inference.posterior import Beliefs, Posterior
from llp_core.inference.tilting import OwnRows
from llp_core.inference.uncertainty import Relation, Uncertainty, uncertainty, uncertainty_of_other_rows
from llp_core.linearisation.blocks import diagonals
from llp_core.linearisation.sums import Chunk, SubgroupSums

FRAGILE_GAP = 0.15
"""The distance from the neighbourhood estimate that matters, in logits at the overall rate."""
_CLEAR_GAP = 1.645
"""The same distance in standard errors.

It does not follow the level, so that no choice of that can hide a flag.
"""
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


@dataclass(frozen=True)
class Rates:
    """The posterior of the subgroups' rates: normal, and cut off at the bounds. All is in the fit's unit.

    Every subgroup must have some weight.
    """

    fit: Fit
    subgroups: SubgroupSums
    overall: np.ndarray
    """[outputs]: the prediction for the average row in a bag."""
    rate: np.ndarray
    least: np.ndarray
    most: np.ndarray
    neighbourhood: np.ndarray
    is_whole: np.ndarray
    """[subgroups]: whether it consists of whole bags."""
    uncertainty: Uncertainty
    sampling: np.ndarray | None = None
    """The variance of the rate among these rows about that of their population, if that is asked for."""

    @staticmethod
    def of_own_rows(
        posterior: Posterior,
        subgroups: SubgroupSums,
        chunks: Iterable[Chunk],
        relation: Relation = "category",
    ) -> Rates:
        """`chunks` holds the rows that the totals count."""
        sums, totals, sizes = posterior.sums, posterior.fit.totals, subgroups.sizes[:, None]
        mean, bag_sizes = sums.predicted.sum(axis=0) / sums.sizes.sum(), sums.sizes[:, None]
        constant = posterior.fit.constant(mean)
        alike = Observed.of(totals, bag_sizes * mean, bag_sizes[:, None] * constant.derivatives)
        rows = OwnRows.of(chunks, bool(posterior.links.nnz))
        neighbourhood = rows.tilted_totals(totals, alike, len(subgroups), constant.logits)
        least, most, is_whole = subgroup_bounds(subgroups, totals, sums.sizes, posterior.layers)
        unknown = uncertainty(posterior, subgroups, relation, is_whole)
        modelled = subgroups.predicted
        if posterior.fit.dispersion is None:
            modelled = rows.tilted_totals(totals, posterior.observed, len(subgroups))
        modelled = modelled + unknown.correction
        rate, neighbourhood = (within(one / sizes, least, most) for one in (modelled, neighbourhood))
        return Rates(posterior.fit, subgroups, mean, rate, least, most, neighbourhood, is_whole, unknown)

    @staticmethod
    def of_other_rows(beliefs: Beliefs, subgroups: SubgroupSums, relation: Relation = "category") -> Rates:
        """The rate stays the model's own, so its distance from the posterior mean is a further error."""
        unknown, rate = (
            uncertainty_of_other_rows(beliefs, subgroups, relation),
            subgroups.predicted / subgroups.sizes[:, None],
        )
        variance = unknown.variance + unknown.correction**2
        unknown = unknown._replace(variance=variance, factored_variance=variance)
        least, most = (np.full(rate.shape, float(end)) for end in label_range(beliefs.fit.totals.family))
        alike, is_whole = 0 * rate + beliefs.mean, np.zeros(len(rate), bool)
        return Rates(beliefs.fit, subgroups, beliefs.mean, rate, least, most, alike, is_whole, unknown)

    @property
    def deviation(self) -> np.ndarray:
        """Before the cut at the bounds."""
        return np.sqrt(self.uncertainty.variance) / self.subgroups.sizes[:, None]

    def in_population(self) -> Rates:
        """The rates in the population that the rows are drawn from."""
        subgroups, sizes = self.subgroups, self.subgroups.sizes[:, None]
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
        rate, sizes, family = self.rate, self.subgroups.sizes[:, None], self.fit.totals.family
        near, far = np.sort([rate - self.least, self.most - rate], axis=0) / (self.deviation + 1e-12)
        held = level * (special.ndtr(far) - special.ndtr(-near))
        margin = self.deviation * special.ndtri(np.maximum((1 + held) / 2, special.ndtr(-near) + held))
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

    def estimates(self, level: float = 0.9) -> Estimates:
        rate, sizes, unit = self.rate, self.subgroups.sizes[:, None], self.fit.unit
        gap, slope = (
            np.abs(rate - self.neighbourhood),
            self.fit.constant(self.overall).derivatives[0].diagonal(),
        )
        fragile = (gap > FRAGILE_GAP * slope) & (gap > _CLEAR_GAP * self.deviation) & ~self.is_whole[:, None]
        overall, exposure = (sizes * rate).sum(axis=0) / sizes.sum(), self.uncertainty.exposure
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
            fragile,
            sensitivity / self.fit.totals.family.logit_change(unit)[1],
        )
        return Estimates(*columns)


def within(rates: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Clipped to the bounds. What that takes from one class goes to the others, as they have room."""
    rates = np.clip(rates, least, most)
    if rates.shape[-1] == 1:
        return rates
    missing = 1 - rates.sum(axis=-1, keepdims=True)
    room = np.where(missing > 0, most - rates, rates - least)
    return rates + room * np.clip(missing / (room.sum(axis=-1, keepdims=True) + 1e-300), -1, 1)
