"""The likelihood of the counts, by tilting. A tilt is one number that is added to all of a bag's logits.

With z the logits, A the bags-by-rows matrix and t the tilts, q = mean(z + A't) are the predictions nearest
to mean(z) that explain the counts c. The t that does so maximises the dual

    t.c - sum cumulant(z + A't) + sum cumulant(z) - s^2 t^2 / 2,

and -log P(c) is that maximum plus the peak term, -log P(c) under q. Without the peak term a model is
underconfident. Under q the count sits at its mean, so the term depends mostly on its variance v. It is taken
as -log(exp(-v) I0(v)), with I0 a Bessel function: log(2 pi v)/2 for large v, as for a Gaussian, and 0 at 0.

Every count here has Gaussian noise of variance s^2. `stand_ins` puts hidden and other counts into that form.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from llp_core.arrays import Array, clip
from llp_core.data.totals import Totals
from llp_core.families import Family
from llp_core.objectives.batch import Batch, Counts
from llp_core.objectives.objective import Objective

_EXACT_ROWS = 32
"""The largest bag whose count likelihood is computed exactly."""
_LONGEST_STEP = 1.5  # Newton's method on a sigmoid diverges from about 2.2.


def joint(totals: Totals, _: object) -> Objective:
    """For a batch of disjoint bags. The optimisers see to it that overlapping ones are fitted together."""
    return Objective(disjoint_likelihood)


def count(totals: Totals, _: object) -> Objective:
    exact_rows = int(totals.sizes[exact_bags(totals)].max(initial=0))
    return Objective(partial(disjoint_likelihood, exact_rows=exact_rows))


def exact_bags(totals: Totals) -> np.ndarray:
    """Per bag: whether the method `count` computes its likelihood exactly."""
    if totals.outputs > 1 or totals.family.is_amount:
        return np.zeros(len(totals), bool)
    return _is_small_and_exact(Counts.of(totals), _EXACT_ROWS)[:, 0]


def own_tilts(counts: Counts, tilts: Array, sums: Array, curvatures: Array) -> Array:
    """A Newton step for each bag's tilt, with the others fixed. `curvatures` is d `sums` / d tilt."""
    return (counts.low - sums + curvatures * tilts) / (curvatures + counts.noise)


def count_gain(counts: Counts, tilts: Array) -> Array:
    """The terms of the dual that hold the counts, [bags, outputs]."""
    return tilts * counts.low - counts.noise * tilts**2 / 2


def peak(xp: Any, variances: Array) -> tuple[Array, Array]:
    """The peak term, -log P(a count with these `variances` is at its mean), and its derivative."""
    return -xp.log(xp.i0e(variances)), 1 - xp.i1e(variances) / xp.i0e(variances)


def peak_gradient(xp: Any, family: Family, means: Array, by_variance: Array, by_sum: Array = 0.0) -> Array:
    """In the rows' logits, from the peak term's gradient in the variances of their bags, and in the sums."""
    return family.covariance_times(xp, means, by_variance * family.variance_derivative(means) + by_sum)


def _tilted_likelihood(
    batch: Batch, logits: Array, tilts: Array, solve: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """-log P(counts) at the best `tilts`. `solve` inverts the dual's curvature there."""
    xp, family, counts, bag_weight = batch.xp, batch.family, batch.counts, batch.spread(batch.weight)
    tilted = logits + batch.spread(tilts)
    means = batch.mean(tilted)
    gains = family.cumulant(xp, tilted) - family.cumulant(xp, logits)
    dual = xp.sum(batch.weight * count_gain(counts, tilts)) - xp.sum(batch.row_weights * bag_weight * gains)
    weight = batch.weight * family.peak_weight(xp, counts.low, counts.sizes)
    height, by_variance = peak(xp, batch.total(family.variance(means)) + counts.noise)
    of_peak = peak_gradient(xp, family, means, batch.spread(weight * by_variance))
    # The best tilts depend on the logits: they cancel any change in a bag's sums. Subtract that part.
    of_peak -= batch.to_logits(means, solve(batch.total(of_peak)))
    return dual + xp.sum(weight * height), bag_weight * (batch.mean(logits) - means) + of_peak


def disjoint_likelihood(batch: Batch, logits: Array, exact_rows: int = 0) -> tuple[Array, Array]:
    """-log P(counts) of bags that share no rows.

    It is exact for two classes and noiseless counts in bags of up to `exact_rows`.
    """
    xp, family, counts = batch.xp, batch.family, batch.counts
    tilts = 0 * counts.low
    for step in range(batch.tilt_steps + 1):
        means = batch.mean(logits + batch.spread(tilts) if step else logits)
        sums = batch.total(means)
        curvatures = family.tilt_curvature(xp, counts.sizes, sums, batch.total(family.variance(means)))
        if step < batch.tilt_steps:
            wanted = own_tilts(counts, tilts, sums, curvatures)
            tilts = clip(xp, wanted, tilts - _LONGEST_STEP, tilts + _LONGEST_STEP)

    def solve(target: Array) -> Array:
        solution = target / (curvatures + counts.noise)
        for _ in range(batch.tilt_steps if logits.shape[1] > 1 else 0):  # classes interact
            reached = batch.total(batch.to_logits(means, solution)) + counts.noise * solution
            solution += (target - reached) / (curvatures + counts.noise)
        return solution

    if not exact_rows:
        return _tilted_likelihood(batch, logits, tilts, solve)
    whole_rows = batch.total(0 * logits + batch.row_weights % 1) <= 0
    small = _is_small_and_exact(counts, exact_rows) & whole_rows
    large = replace(batch, weight=xp.where(small, 0.0, batch.weight))
    cost, gradient = _tilted_likelihood(large, logits, tilts, solve)
    exact_cost, posterior = _poisson_binomial(batch, logits, tilts, exact_rows)
    weight = batch.weight - large.weight
    exact_gradient = batch.spread(weight) * (batch.mean(logits) - posterior)
    return cost + xp.sum(weight * exact_cost), gradient + exact_gradient


def _is_small_and_exact(counts: Counts, rows: int) -> Array:
    whole = (counts.low == counts.high) & (counts.low % 1 == 0)
    return whole & (counts.sizes <= rows) & (counts.noise < 0.015)  # far less than a row


def _poisson_binomial(batch: Batch, logits: Array, tilts: Array, rows: int) -> tuple[Array, Array]:
    """-log P(count) for each bag and P(positive | count) for each row, from the characteristic function.

    Any tilt gives the same answer. The best one makes the count likely, so that nothing cancels in the sum.
    """
    xp, counts = batch.xp, batch.counts.low
    points = rows + 1 + rows % 2  # odd, which avoids the frequency pi, where a factor can vanish
    angles = xp.constant(2 * np.pi * np.arange(1, points // 2 + 1)[None] / points)
    tilted = logits + batch.spread(tilts)
    means = xp.sigmoid(tilted)
    real, imaginary = 1 - means + means * xp.cos(angles), means * xp.sin(angles)
    square = real**2 + imaginary**2
    modulus = xp.exp(batch.total(xp.log(square)) / 2)
    phase = batch.total(xp.arctan2(imaginary, real)) - angles * counts
    cosines, sines = modulus * xp.cos(phase), modulus * xp.sin(phase)
    mass = xp.maximum(1 + 2 * xp.sum(cosines, axis=1, keepdims=True), 1e-4)
    # A positive row swaps its own factor, 1 - q + q e^(iw), for q e^(iw).
    swapped = (means + (1 - means) * xp.cos(angles)) * batch.spread(cosines / mass)
    swapped -= (1 - means) * xp.sin(angles) * batch.spread(sines / mass)
    posterior = means * (batch.spread(1 / mass) + 2 * xp.sum(swapped / square, axis=1, keepdims=True))
    distance = tilts * counts - batch.total(xp.softplus(tilted) - xp.softplus(logits))
    return distance - xp.log(mass / points), posterior
