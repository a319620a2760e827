"""The likelihood of the counts, by tilting.

With z the logits, A the bags-by-rows matrix and one tilt t per bag, q = sigmoid(z + A't) are the predictions
nearest to sigmoid(z) that explain the counts c. The t that does so maximises

    t.c - sum softplus(z + A't) + sum softplus(z) - s^2 t^2 / 2,

and -log P(c) is that maximum plus -log P(c) under q. Leaving the second term out makes a model
underconfident. Under q the count sits at its mean, so the term depends mostly on its variance v. It is taken
as -log(exp(-v) I0(v)), the chance that a Skellam variable is 0: log(2 pi v)/2 for large v, and 0 at v = 0.

Every count here has Gaussian noise of variance s^2. `stand_ins` puts hidden and other counts into that form.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from llp_core.objectives.batch import (
    NOISE_FLOOR,
    Array,
    Batch,
    Counts,
    chances,
    clip,
    log_partition,
    through_link,
)

EXACT_ROWS = 32
"""The largest bag whose count likelihood is computed exactly."""
_LONGEST_STEP = 1.5  # Newton's method on a sigmoid diverges from about 2.2.


def stiffness(xp: Any, counts: Counts, sums: Array, variances: Array) -> Array:
    """How fast a bag's sums follow its own tilts. Classes compete, so their tilts share the work."""
    if sums.shape[1] == 1:
        return variances
    return variances / xp.maximum(1 - sums / counts.sizes, 1e-6)


def own_tilts(counts: Counts, tilts: Array, sums: Array, slopes: Array) -> Array:
    """Each bag's best tilt with the others fixed, if its `sums` followed it linearly at `slopes`."""
    return (counts.low - sums + slopes * tilts) / (slopes + counts.noise)


def count_gain(counts: Counts, tilts: Array) -> Array:
    """The terms of the dual that hold the counts, [bags, outputs]."""
    return tilts * counts.low - counts.noise * tilts**2 / 2


def peak_weight(outputs: int) -> float:
    """The classes' counts add up to the size, so one of them is not free."""
    return max(outputs - 1, 1) / outputs


def peak(xp: Any, variances: Array) -> tuple[Array, Array]:
    """-log P(a count with these `variances` is at its mean), and the derivative."""
    return -xp.log(xp.i0e(variances)), 1 - xp.i1e(variances) / xp.i0e(variances)


def tilted_likelihood(
    batch: Batch,
    logits: Array,
    tilts: Array,
    solve: Callable[[Array], Array],
    row_weight: Array = 1.0,
    by_tilt: Array = 0.0,
) -> tuple[Array, Array]:
    """-log P(counts) at the best `tilts`. `solve` inverts the dual's curvature there.

    `by_tilt` is the gradient in the tilts of any term that the caller adds.
    """
    xp, counts = batch.xp, batch.counts
    tilted = logits + batch.spread(tilts)
    shares = chances(xp, tilted)
    distance = xp.sum(batch.weight * count_gain(counts, tilts))
    distance -= xp.sum(row_weight * (log_partition(xp, tilted) - log_partition(xp, logits)))

    weight = batch.weight * peak_weight(logits.shape[1])
    height, derivative = peak(xp, batch.total(shares * (1 - shares)) + counts.noise)
    by_variance = batch.spread(weight * derivative)
    sharpening = through_link(xp, shares, by_variance * (1 - 2 * shares))
    # The tilts follow the logits, and undo whatever would change a bag's sums.
    sharpening -= through_link(xp, shares, batch.spread(solve(batch.total(sharpening) + by_tilt)))
    return distance + xp.sum(weight * height), row_weight * (chances(xp, logits) - shares) + sharpening


def disjoint_tilts(batch: Batch, logits: Array, steps: int) -> Array:
    xp = batch.xp
    tilts = 0 * batch.counts.low
    for step in range(steps):
        shares = chances(xp, logits + batch.spread(tilts) if step else logits)
        sums = batch.total(shares)
        slopes = stiffness(xp, batch.counts, sums, batch.total(shares * (1 - shares)))
        wanted = own_tilts(batch.counts, tilts, sums, slopes)
        tilts = clip(xp, wanted, tilts - _LONGEST_STEP, tilts + _LONGEST_STEP)
    return tilts


def disjoint_likelihood(batch: Batch, logits: Array, steps: int, exact_rows: int = 0) -> tuple[Array, Array]:
    """-log P(counts) of bags that share no rows, with the tilts found in so many Newton `steps`.

    It is exact for two classes and noiseless counts in bags of up to `exact_rows`.
    """
    xp, counts = batch.xp, batch.counts
    tilts = disjoint_tilts(batch, logits, steps)
    shares = chances(xp, logits + batch.spread(tilts))
    slopes = stiffness(xp, counts, batch.total(shares), batch.total(shares * (1 - shares)))
    compliance = 1 / (slopes + counts.noise)

    def solve(target: Array) -> Array:
        solution = compliance * target
        for _ in range(steps if logits.shape[1] > 1 else 0):  # classes interact
            reached = batch.total(through_link(xp, shares, batch.spread(solution))) + counts.noise * solution
            solution += compliance * (target - reached)
        return solution

    if not exact_rows:
        return tilted_likelihood(batch, logits, tilts, solve, batch.spread(batch.weight))
    small = has_exact_likelihood(counts, exact_rows)
    large = Batch(xp, batch.total, batch.spread, counts, xp.where(small, 0.0, batch.weight))
    cost, slope = tilted_likelihood(large, logits, tilts, solve, large.spread(large.weight))
    exact_cost, posterior = _poisson_binomial(batch, logits, tilts, exact_rows)
    weight = batch.weight - large.weight
    exact_slope = chances(xp, logits) - posterior
    return cost + xp.sum(weight * exact_cost), slope + batch.spread(weight) * exact_slope


def has_exact_likelihood(counts: Counts, rows: int) -> Array:
    whole = (counts.low == counts.high) & (counts.low % 1 == 0)
    return whole & (counts.sizes <= rows) & (counts.noise < 1.5 * NOISE_FLOOR)


def _poisson_binomial(batch: Batch, logits: Array, tilts: Array, rows: int) -> tuple[Array, Array]:
    """-log P(count) for each bag and P(positive | count) for each row, from the characteristic function.

    Any tilt gives the same answer. The best one makes the count likely, so that nothing cancels in the sum.
    """
    xp, counts = batch.xp, batch.counts.low
    points = rows + 1 + rows % 2  # odd, which avoids the frequency pi, where a factor can vanish
    angles = xp.constant(2 * np.pi * np.arange(1, points // 2 + 1)[None] / points)
    tilted = logits + batch.spread(tilts)
    shares = xp.sigmoid(tilted)
    real, imaginary = 1 - shares + shares * xp.cos(angles), shares * xp.sin(angles)
    square = real**2 + imaginary**2
    modulus = xp.exp(batch.total(xp.log(square)) / 2)
    phase = batch.total(xp.arctan2(imaginary, real)) - angles * counts
    cosines, sines = modulus * xp.cos(phase), modulus * xp.sin(phase)
    mass = xp.maximum(1 + 2 * xp.sum(cosines, axis=1, keepdims=True), 1e-4)
    # A positive row swaps its own factor, 1 - q + q e^(iw), for q e^(iw).
    swapped = (shares + (1 - shares) * xp.cos(angles)) * batch.spread(cosines / mass)
    swapped -= (1 - shares) * xp.sin(angles) * batch.spread(sines / mass)
    posterior = shares * (batch.spread(1 / mass) + 2 * xp.sum(swapped / square, axis=1, keepdims=True))
    distance = tilts * counts - batch.total(xp.softplus(tilted) - xp.softplus(logits))
    return distance - xp.log(mass / points), posterior
