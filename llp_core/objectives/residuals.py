"""Losses on the residuals r = (sum of a bag's predictions) - (its count), and their relatives.

Each function here makes an `Objective`. A `scaled` one divides each residual by its deviation, the root of
the count's `noise`. Where a count is still a range, the residual runs to its nearest end.
"""

import math

import numpy as np

from llp_core.arrays import Array, clip
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.objectives.batch import Batch
from llp_core.objectives.mean_map import mean_map_mixing
from llp_core.objectives.objective import Objective

_TINY = 1e-6
_MEAN_ABSOLUTE = math.sqrt(2 / math.pi)
"""Of a standard normal number."""
_SINGLE_BAGS = 0.25
"""The share of a scaled loss that is on single bags. W alone often cancels a shift of all the bags, and the
fit would then raise the level, which has no penalty, in place of the effects."""
_ROUNDED_KINK = 0.1
"""A scaled |r| is rounded within this fraction of a deviation, so that every optimiser finds one minimum."""


def single(totals: Totals, _: object, power: int, scaled: bool = False) -> Objective:
    """The sum over bags of |r|^power."""

    def loss(batch: Batch, logits: Array) -> tuple[Array, Array]:
        means, _, residuals = _predict(batch, logits)
        deviations = batch.xp.sqrt(batch.counts.noise) if scaled else 1.0
        cost, gradient = _power(batch, residuals / deviations, power, scaled)
        return batch.xp.sum(batch.weight * cost), batch.to_logits(means, batch.weight * gradient / deviations)

    return Objective(loss, _unit(totals, power, scaled))


def generalized(totals: Totals, weights: np.ndarray, power: int, scaled: bool = False) -> Objective:
    """The sum over tuples of E |w.r|^power, where w has the covariance W = `weights`.

    Without draws, the expectation is exact: r'Wr, or sqrt(2/pi r'Wr) for the absolute loss.
    """
    factor = _factor(weights, np.unique(totals.distribution), _SINGLE_BAGS if scaled else 0)
    trace = float(np.sum(factor**2))
    least = _ROUNDED_KINK**2 * trace if scaled else _TINY
    own = np.sum(factor**2, axis=1, keepdims=True)
    between = factor @ factor.T - np.diagflat(own)

    def of_mixed(batch: Batch, mixed: Array) -> tuple[Array, Array]:
        """From the factor's products with the residuals, [tuples, rank, outputs]."""
        xp, draws = batch.xp, batch.draws
        if draws is not None:
            cost, gradient = _power(batch, draws @ mixed, power)
            return cost / draws.shape[1], xp.sum(
                draws[..., None] * gradient[:, :, None], axis=1
            ) / draws.shape[1]
        if power == 2:
            return _power(batch, mixed, power)
        length = xp.sqrt(xp.sum(mixed**2, axis=1, keepdims=True) + least)
        return _MEAN_ABSOLUTE * length, _MEAN_ABSOLUTE * mixed / length

    def loss(batch: Batch, logits: Array) -> tuple[Array, Array]:
        xp = batch.xp
        means, _, residuals = _predict(batch, logits)
        deviations = xp.sqrt(batch.counts.noise) if scaled else 1.0
        tupled = xp.take(residuals / deviations, batch.tuples)  # [tuples, distributions, outputs]
        if scaled and power == 2 and batch.draws is None:
            # A tuple's bags are independent, so each one's partners are taken at their means.
            partners = xp.constant(between) @ xp.sum(tupled, axis=0) / batch.tuples.shape[0]
            gradient = 2 * (xp.constant(own) * tupled + partners)
            cost = tupled * gradient / 2
        else:
            cost, gradient = of_mixed(batch, xp.constant(factor.T) @ tupled)
            gradient = xp.constant(factor) @ gradient
        weight = xp.take(batch.weight, batch.tuples[:, :1])
        by_bag = xp.segment_sum(weight * gradient, batch.tuples, residuals.shape[0])
        inside = (batch.counts.low < batch.counts.high) & (xp.abs(residuals) <= 0)
        return xp.sum(weight * cost), batch.to_logits(means, xp.where(inside, 0.0, by_bag / deviations))

    return Objective(loss, _unit(totals, power, scaled) * trace ** (power / 2), factor)


def random(totals: Totals, _: object, power: int, scaled: bool = False) -> Objective:
    """Generalized bags with W = I."""
    return generalized(totals, np.eye(totals.distribution.max() + 1), power, scaled)


def divergence(totals: Totals, _: object) -> Objective:
    """The sum over bags of size x KL(proportions || mean prediction)."""

    def loss(batch: Batch, logits: Array) -> tuple[Array, Array]:
        xp, sizes = batch.xp, batch.counts.sizes
        means, sums, residuals = _predict(batch, logits)
        counts = clip(xp, sums - residuals, 0.0, sizes)
        cost = gradient = 0.0
        by_class = (batch.family.with_every_class(xp, one, sizes) for one in (counts, sums))
        for (seen, sign), (expected, _) in zip(*by_class, strict=True):
            seen, expected = seen + _TINY, xp.maximum(expected, 0.0) + _TINY
            cost += seen * xp.log(seen / expected) - seen + expected
            gradient += sign * (1 - seen / expected)
        return xp.sum(batch.weight * cost), batch.to_logits(means, batch.weight * gradient)

    return Objective(loss)


def easy_llp(totals: Totals, _: object) -> Objective:
    """Row cross-entropy against n(a - p) + p, with a the bag's proportion and p the overall rate.

    A hidden count takes the value in its range that is nearest to n p. The targets are moved to a mean of p,
    since on uneven bags theirs can lie outside 0 to 1, and the loss would have no minimum.
    """
    sizes = totals.sizes[:, None]
    excess = np.average(
        np.clip(sizes * totals.rate, totals.low, totals.high) - sizes * totals.rate, 0, totals.sizes
    )

    def loss(batch: Batch, logits: Array) -> tuple[Array, Array]:
        rate = batch.xp.constant(totals.rate)
        expected = batch.counts.sizes * rate
        return _cross_entropy(
            batch,
            logits,
            batch.counts.nearest(batch.xp, expected) - expected + batch.xp.constant(totals.rate - excess),
        )

    return Objective(loss, float(totals.sizes.mean()))


def mean_map(totals: Totals, _: object) -> Objective:
    """Row cross-entropy against targets that give each class the mean features that the bags imply."""
    mixing = mean_map_mixing(totals)[:, -totals.outputs :]

    def loss(batch: Batch, logits: Array) -> tuple[Array, Array]:
        xp, counts = batch.xp, batch.counts
        shares = xp.maximum((counts.low + counts.high) / 2 / counts.sizes, 0.0)
        if totals.outputs == 1:
            targets = xp.minimum(shares, 1.0) * float(mixing[1, 0] - mixing[0, 0]) + float(mixing[0, 0])
        else:
            targets = shares / xp.maximum(xp.sum(shares, axis=1, keepdims=True), _TINY) @ xp.constant(mixing)
        return _cross_entropy(batch, logits, targets)

    # A row counts once, however many reports it is in.
    return Objective(loss, float(totals.sizes.sum() / np.bincount(totals.grouping, totals.sizes).max()))


def supervised(totals: Totals, _: object) -> Objective:
    """The rows' own log likelihood, for bags of one row."""
    return Objective(
        lambda batch, logits: _cross_entropy(batch, logits, batch.counts.low / batch.counts.sizes)
    )


def centred_square(totals: Totals, _: object, scaled: bool = False) -> Objective:
    """(r - n(m - p))^2 / n + (m - p)^2, with m the other bags' mean prediction and p the overall rate.

    Where it is `scaled`, the divisor n is the residual's variance over that of one row.
    """

    def loss(batch: Batch, logits: Array) -> tuple[Array, Array]:
        xp, sizes, means = batch.xp, batch.counts.sizes, batch.mean(logits)
        sums = batch.total(means)
        others = xp.maximum(xp.sum(sizes) - sizes, 1.0)
        drift = (xp.sum(sums, axis=0) - sums) / others - xp.constant(totals.rate)
        centred = sums - sizes * drift
        residuals = centred - batch.counts.nearest(xp, centred)
        ratios = residuals / (batch.counts.noise / totals.row_variance if scaled else sizes)
        by_others = 2 * batch.weight * (drift - sizes * ratios) / others
        gradient = 2 * batch.weight * ratios + xp.sum(by_others, axis=0) - by_others
        return xp.sum(batch.weight * (residuals * ratios + drift**2)), batch.to_logits(means, gradient)

    return Objective(loss, 2 * totals.row_variance)


def _cross_entropy(batch: Batch, logits: Array, targets: Array) -> tuple[Array, Array]:
    """The cross-entropy of each row against its bag's `targets`."""
    xp, targets, weight = batch.xp, batch.spread(batch.weight * targets), batch.spread(batch.weight)
    cost = xp.sum(batch.row_weights * weight * batch.family.cumulant(xp, logits))
    cost -= xp.sum(batch.row_weights * targets * logits)
    return cost, weight * batch.mean(logits) - targets


def _predict(batch: Batch, logits: Array) -> tuple[Array, Array, Array]:
    means = batch.mean(logits)
    sums = batch.total(means)
    return means, sums, sums - batch.counts.nearest(batch.xp, sums)


def _power(batch: Batch, residuals: Array, power: int, rounded: bool = False) -> tuple[Array, Array]:
    if power == 2:
        return residuals**2, 2 * residuals
    if rounded:
        length = batch.xp.sqrt(residuals**2 + _ROUNDED_KINK**2)
        return length, residuals / length
    return batch.xp.abs(residuals), batch.xp.sign(residuals)


def _unit(totals: Totals, power: int, scaled: bool) -> float:
    if scaled:
        return 2.0 if power == 2 else _MEAN_ABSOLUTE
    variance = float(totals.sizes.mean()) * totals.row_variance
    return 2 * variance if power == 2 else variance**0.5


def _factor(weights: np.ndarray, present: np.ndarray, shrinkage: float) -> np.ndarray:
    """A square root of W, for the distributions that are `present`, moved toward a multiple of I."""
    weights = np.asarray(weights, np.float64)
    if weights.ndim != 2 or not weights.shape[0] == weights.shape[1] > present[-1]:
        raise InputError(f"W has shape {weights.shape}, but there are {present[-1] + 1} bag distributions.")
    if not np.isfinite(weights).all() or np.abs(weights - weights.T).max() > 1e-5 * np.abs(weights).max():
        raise InputError("W must be finite and symmetric.")
    values, vectors = np.linalg.eigh(weights[np.ix_(present, present)])
    # A W copied from print is rounded, so may have slightly negative eigenvalues.
    if values[-1] <= 0 or values[0] < -0.01 * values[-1]:
        raise InputError(f"W has eigenvalues from {values[0]:g} to {values[-1]:g}; it must be a covariance.")
    values = (1 - shrinkage) * values + shrinkage * values.mean()
    kept = values > 1e-9 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])
