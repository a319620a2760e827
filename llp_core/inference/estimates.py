"""From the sums of a pass over the rows to a table of subgroups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from llp_core.errors import InputError
from llp_core.inference.bounds import subgroup_bounds
from llp_core.inference.observed import Observed
from llp_core.inference.posterior import Posterior
from llp_core.inference.sums import Chunk, SubgroupSums
from llp_core.inference.tilting import tilted_totals
from llp_core.inference.uncertainty import Relation, uncertainty

FRAGILE_GAP = 0.15
"""The distance from the neighbourhood estimate that matters, in logits at the overall rate."""
_CLEAR_GAP = 1.645
"""And in standard errors. It does not follow the level, so that no choice of that can hide a flag."""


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


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level is {level}. Give a number between 0 and 1, such as 0.9.")


def estimate_subgroups(
    posterior: Posterior,
    subgroups: SubgroupSums,
    chunks: Iterable[Chunk] | None,
    level: float = 0.9,
    relation: Relation = "category",
) -> Estimates:
    """Every subgroup must have some weight.

    Args:
        chunks: The rows that the totals count, to be read several times. None where `subgroups` are of other
            rows, which only the model speaks for.
    """
    check_level(level)
    sums, totals, sizes = posterior.sums, posterior.fit.totals, subgroups.sizes[:, None]
    mean, family = sums.predicted.sum(axis=0) / sums.sizes.sum(), totals.family
    constant = Chunk(family, family.link(mean)[None], sparse.csr_array((0, 1)), np.zeros(1, int), np.ones(1))
    if chunks is None:
        modelled, neighbourhood = subgroups.predicted, sizes * mean
    else:
        modelled = tilted_totals(chunks, posterior, posterior.observed, len(subgroups))
        bag_sizes = sums.sizes[:, None]
        alike = Observed.of(totals, bag_sizes * mean, bag_sizes[:, None] * constant.derivatives)
        neighbourhood = tilted_totals(_Alike(chunks, constant.logits), posterior, alike, len(subgroups))

    least, most, whole = subgroup_bounds(subgroups, totals, sums.sizes, posterior.layers)
    variance, correction, exposure = uncertainty(posterior, subgroups, relation)
    if chunks is None:  # the rate stays the model's own, so what that has yet to learn is a further error
        variance, correction = variance + correction**2, 0 * correction
    rate = _within((modelled + correction) / sizes, least, most)
    neighbourhood = _within(neighbourhood / sizes, least, most)
    low, high = _interval(rate, np.sqrt(variance) / sizes, least, most, level)
    # A count is whole, so each end gives half a row. It matters where only a few rows are in doubt.
    low, high = np.maximum(low - 0.5 / sizes, least), np.minimum(high + 0.5 / sizes, most)

    gap = np.abs(rate - neighbourhood)
    fragile = (
        (gap > FRAGILE_GAP * constant.derivatives[0].diagonal())
        & (gap > _CLEAR_GAP * np.sqrt(variance) / sizes)
        & ~whole[:, None]
    )
    overall = (sizes * rate).sum(axis=0) / sizes.sum()
    possible = (least <= overall) & (overall <= most) & (exposure > 0)
    sensitivity = np.divide(
        sizes * abs(rate - overall), exposure, np.full(rate.shape, np.inf), where=possible
    )
    unit = posterior.fit.unit
    rates = [unit * column for column in (rate, low, high, least, most, neighbourhood)]
    columns = subgroups.sizes, *rates, fragile, sensitivity / family.logit_change(unit)[1]
    return Estimates(*columns)


@dataclass(frozen=True)
class _Alike:
    """The same rows, all with the same logits."""

    chunks: Iterable[Chunk]
    logits: np.ndarray

    def __iter__(self) -> Iterator[Chunk]:
        return (
            replace(chunk, logits=np.broadcast_to(self.logits, chunk.logits.shape)) for chunk in self.chunks
        )


def _within(rates: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Clipped to the bounds. What that takes from one class goes to the others, as they have room."""
    rates = np.clip(rates, least, most)
    if rates.shape[1] == 1:
        return rates
    missing = 1 - rates.sum(axis=1, keepdims=True)
    room = np.where(missing > 0, most - rates, rates - least)
    return rates + room * np.clip(missing / (room.sum(axis=1, keepdims=True) + 1e-300), -1, 1)


def _interval(
    rate: np.ndarray, deviation: np.ndarray, least: np.ndarray, most: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The shortest interval that holds `level` of a normal distribution which is cut off at the bounds."""
    near, far = np.sort([rate - least, most - rate], axis=0) / (deviation + 1e-12)
    held = level * (special.ndtr(far) - special.ndtr(-near))
    margin = deviation * special.ndtri(np.maximum((1 + held) / 2, special.ndtr(-near) + held))
    return np.maximum(rate - margin, least), np.minimum(rate + margin, most)
