"""Totals that are matched to their bags by position have no keys to show that their order is wrong."""

import numpy as np
from scipy import sparse, stats

from llp_core.data.problem import Problem

_ENOUGH_BAGS, _PROBES = 20, 32
_LEVEL = 0.002
"""How often totals in a random order pass for related to their rows."""


def order_doubts(problem: Problem, groupings: int) -> list[str]:
    """A warning where the bags' totals differ, and yet have nothing to do with the bags' features."""
    totals = problem.totals
    for grouping in range(groupings):
        bags = np.flatnonzero((totals.grouping == grouping) & np.all(totals.low == totals.high, axis=1))
        if len(bags) >= _ENOUGH_BAGS and _look_unrelated(problem.take(bags)):
            return [
                f"The totals of {len(bags):,} bags vary with no feature more than totals in a random order "
                "would. They tell nothing about the features, or may not be of these rows. Totals with no "
                "index must be in the order of the sorted bag ids; a Series is matched by its index."
            ]
    return []


def _look_unrelated(problem: Problem) -> bool:
    """A score test of the regression of totals on the bags' sums of features, against their permutations.

    The statistic is |Z'r|^2, for residuals r and centred sums Z. Its law is taken as a gamma
    distribution with the first two moments under permutation.
    """
    totals, bags = problem.totals, len(problem.totals)
    roots, rate = np.sqrt(totals.sizes)[:, None], totals.low.sum(axis=0) / totals.sizes.sum()
    residuals = totals.low / roots - roots * rate
    residuals = residuals[:, residuals.std(axis=0) > 0]
    chance = (
        0 if totals.family.is_amount else np.max(rate * (1 - rate)) + np.mean(totals.noise / totals.sizes)
    )
    if not residuals.size or np.max(np.sum(residuals**2, axis=0)) <= chance * stats.chi2.isf(0.01, bags - 1):
        return False  # totals that differ by chance alone have a warning of their own
    sums = sparse.diags_array(1 / roots[:, 0]) @ sparse.csr_array(
        problem.weighted(np.ones(problem.design.shape[0])) @ problem.design
    )
    direction = roots / np.linalg.norm(roots)

    def centred(vectors: np.ndarray) -> np.ndarray:
        return vectors - direction @ (direction.T @ vectors)

    trace = sums.multiply(sums).sum() - np.sum((sums.T @ direction) ** 2)
    probes = centred(np.random.default_rng(0).choice([-1.0, 1.0], (bags, _PROBES)))
    trace_of_square = np.sum(centred(sums @ (sums.T @ probes)) ** 2) / _PROBES
    if not trace > 0 or (freedom := trace**2 / trace_of_square) > bags / 4:
        return False  # so many features can fit any totals, and the test cannot tell
    scores = np.sum((sums.T @ residuals) ** 2, axis=0) / np.sum(residuals**2, axis=0) * (bags - 1) / trace
    shape = freedom / (1 - freedom / bags) / 2
    return bool(stats.gamma.sf(scores.max() * shape, shape) * len(scores) > _LEVEL)
