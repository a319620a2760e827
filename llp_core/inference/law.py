"""The distribution of an estimate's error: a normal for chance, plus Student's t for what is assumed.

Student's t is a normal with a random variance. Given that variance the error is normal, and is cut off at the
bounds. One such variance serves all the lines of a table, so lines tend to miss together, as real ones do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from llp_core.linearisation.blocks import row_slices

_SCORES = np.arange(-4, 4.1, 0.5)
_WEIGHTS = special.softmax(-(_SCORES**2) / 2)
_MOST_STEPS, _TINY = 60, 1e-15


@dataclass(frozen=True)
class ErrorLaw:
    """The arrays have one shape, with an entry for each line."""

    chance: np.ndarray
    assumed: np.ndarray
    """The two parts' variances. For Student's t, that of the normal with the same 90% range."""
    below: np.ndarray
    above: np.ndarray
    """The distances from the estimate to its bounds."""
    degrees_of_freedom: float

    def take(self, lines: slice) -> ErrorLaw:
        chance, assumed, below, above = (
            one[lines] for one in (self.chance, self.assumed, self.below, self.above)
        )
        return ErrorLaw(chance, assumed, below, above, self.degrees_of_freedom)

    def widenings(self, scores: np.ndarray) -> np.ndarray:
        """The random factor on `assumed`, at these standard normal `scores`."""
        freedom = self.degrees_of_freedom
        to_normal = special.ndtri(0.95) / special.stdtrit(freedom, 0.95)
        return to_normal**2 * freedom / special.chdtri(freedom, special.ndtr(scores))

    def margin(self, level: float) -> np.ndarray:
        """The truth is this near the estimate with the probability `level`."""
        columns = [np.ravel(one)[:, None] for one in (self.chance, self.assumed, self.below, self.above)]
        margins, widenings = np.zeros(self.chance.size), self.widenings(_SCORES)
        for part in row_slices(len(margins), 8 * len(_SCORES)):
            chance, assumed, below, above = (column[part] for column in columns)
            deviations = np.sqrt(chance + assumed * widenings) + _TINY
            margins[part] = _solve_margins(deviations, np.c_[below, above] + _TINY, level)
        return margins.reshape(self.chance.shape)

    def errors(self, parts: Sequence[np.ndarray], widenings: np.ndarray) -> np.ndarray:
        """Draws, from standard normal scores [draws, ...] for the two `parts`, and `widenings` [draws]."""
        (by_chance, by_assumption), assumed = parts, np.multiply.outer(widenings, self.assumed)
        deviations = np.sqrt(self.chance + assumed) + _TINY
        scores = (np.sqrt(self.chance) * by_chance + np.sqrt(assumed) * by_assumption) / deviations
        first, last = special.ndtr(-self.below / deviations), special.ndtr(self.above / deviations)
        places = first + (last - first) * special.ndtr(scores)
        return deviations * special.ndtri(np.clip(places, 1e-16, 1 - 1e-16))


def _solve_margins(deviations: np.ndarray, ends: np.ndarray, level: float) -> np.ndarray:
    """Newton's method from 0. The probability is concave in the margin, so no step overshoots."""
    scales, ends = np.sqrt(0.5) / deviations[:, None, :], ends[:, :, None]
    weights = _WEIGHTS / special.erf(ends * scales).sum(axis=1, keepdims=True)
    margins, left = np.zeros(len(deviations)), np.arange(len(deviations))
    for _ in range(_MOST_STEPS):
        margin, weight, scale = margins[left, None, None], weights[left], scales[left]
        missing = level - np.sum(weight * special.erf(np.minimum(margin, ends[left]) * scale), axis=(1, 2))
        density = np.sum(weight * scale * np.exp(-((margin * scale) ** 2)) * (margin < ends[left]), (1, 2))
        margins[left] += missing * np.sqrt(np.pi) / 2 / np.maximum(density, _TINY)
        if not len(left := left[missing > 1e-7]):
            break
    return margins


def variance_within(variance: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The mean square of a normal error that is cut off at these distances from 0."""
    ends = np.clip(np.array([below, above]) / (np.sqrt(variance) + _TINY), 1e-6, 40)
    squares, mass = (special.gammainc(shape, ends**2 / 2).sum(axis=0) for shape in (1.5, 0.5))
    return variance * squares / mass
