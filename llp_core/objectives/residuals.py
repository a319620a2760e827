"""Losses on the residuals r = (sum of a bag's predictions) - (its count), and their relatives.

Where a count is a range, the residual runs to its nearest end.
"""

import math

import numpy as np

from llp_core.objectives.batch import Array, Batch, chances, clip, log_partition, through_link

_TINY = 1e-6


def single_bags(batch: Batch, logits: Array, power: int) -> tuple[Array, Array]:
    """The sum over bags of |r|^power."""
    shares, _, residuals = _predict(batch, logits)
    cost, slope = _power(batch, residuals, power)
    return batch.xp.sum(batch.weight * cost), _to_logits(batch, shares, batch.weight * slope)


def generalized_bags(batch: Batch, logits: Array, power: int, factor: np.ndarray) -> tuple[Array, Array]:
    """The sum over tuples of E |w.r|^power, where w has covariance W = factor factor'.

    Without draws, the expectation is exact: r'Wr, or sqrt(2/pi r'Wr) for the absolute loss.
    """
    xp = batch.xp
    shares, _, residuals = _predict(batch, logits)
    mixed = xp.constant(factor.T) @ xp.take(residuals, batch.tuples)  # [tuples, rank, outputs]
    if batch.draws is not None:
        cost, slope = _power(batch, batch.draws @ mixed, power)
        cost = cost / batch.draws.shape[1]
        slope = xp.sum(batch.draws[..., None] * slope[:, :, None], axis=1) / batch.draws.shape[1]
    elif power == 2:
        cost, slope = _power(batch, mixed, power)
    else:
        length = xp.sqrt(xp.sum(mixed**2, axis=1, keepdims=True) + _TINY)
        cost, slope = math.sqrt(2 / math.pi) * length, math.sqrt(2 / math.pi) * mixed / length
    weight = xp.take(batch.weight, batch.tuples[:, :1])
    by_bag = xp.segment_sum(xp.constant(factor) @ (weight * slope), batch.tuples, residuals.shape[0])
    inside = (batch.counts.low < batch.counts.high) & (xp.abs(residuals) <= 0)
    return xp.sum(weight * cost), _to_logits(batch, shares, xp.where(inside, 0.0, by_bag))


def bag_divergence(batch: Batch, logits: Array) -> tuple[Array, Array]:
    """The sum over bags of size x KL(proportions || mean prediction)."""
    xp, sizes = batch.xp, batch.counts.sizes
    shares, sums, residuals = _predict(batch, logits)
    counts = clip(xp, sums - residuals, 0.0, sizes)

    def divergence(seen: Array, expected: Array) -> tuple[Array, Array]:
        seen, expected = seen + _TINY, xp.maximum(expected, 0.0) + _TINY
        return seen * xp.log(seen / expected) - seen + expected, 1 - seen / expected

    cost, slope = divergence(counts, sums)
    if logits.shape[1] == 1:
        negative_cost, negative_slope = divergence(sizes - counts, sizes - sums)
        cost, slope = cost + negative_cost, slope - negative_slope
    return xp.sum(batch.weight * cost), _to_logits(batch, shares, batch.weight * slope)


def easy_llp(batch: Batch, logits: Array, rate: np.ndarray) -> tuple[Array, Array]:
    """Row cross-entropy against n(a - p) + p, with a the bag's proportion and p the overall `rate`.

    A hidden count takes the value in its range that is nearest to n p.
    """
    xp, overall = batch.xp, batch.xp.constant(rate)
    expected = batch.counts.sizes * overall
    targets = batch.spread(batch.weight * (batch.counts.nearest(xp, expected) - expected + overall))
    weight = batch.spread(batch.weight)
    cost = xp.sum(weight * log_partition(xp, logits)) - xp.sum(targets * logits)
    return cost, weight * chances(xp, logits) - targets


def centred_square(batch: Batch, logits: Array, rate: np.ndarray) -> tuple[Array, Array]:
    """(r - n(m - p))^2 / n + (m - p)^2, with m the other bags' mean prediction, p the overall `rate`."""
    xp, sizes = batch.xp, batch.counts.sizes
    shares = chances(xp, logits)
    sums = batch.total(shares)
    others = xp.maximum(xp.sum(sizes) - sizes, 1.0)
    drift = (xp.sum(sums, axis=0) - sums) / others - xp.constant(rate)
    centred = sums - sizes * drift
    residuals = centred - batch.counts.nearest(xp, centred)
    by_others = 2 * batch.weight * (drift - residuals) / others
    slope = 2 * batch.weight * residuals / sizes + xp.sum(by_others, axis=0) - by_others
    return xp.sum(batch.weight * (residuals**2 / sizes + drift**2)), _to_logits(batch, shares, slope)


def cross_entropy(batch: Batch, logits: Array) -> tuple[Array, Array]:
    """The supervised loss, for bags of one row."""
    return easy_llp(batch, logits, np.zeros(logits.shape[1]))


def _predict(batch: Batch, logits: Array) -> tuple[Array, Array, Array]:
    shares = chances(batch.xp, logits)
    sums = batch.total(shares)
    return shares, sums, sums - batch.counts.nearest(batch.xp, sums)


def _power(batch: Batch, residuals: Array, power: int) -> tuple[Array, Array]:
    if power == 2:
        return residuals**2, 2 * residuals
    return batch.xp.abs(residuals), batch.xp.sign(residuals)


def _to_logits(batch: Batch, shares: Array, slope: Array) -> Array:
    return through_link(batch.xp, shares, batch.spread(slope))
