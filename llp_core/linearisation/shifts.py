"""How far whole bags stray from a model.

A bag's shift moves all its rows' logits together, for a reason that no feature holds. A total whose rows have
the variance v then has v + T v^2 and its noise, where T is the variance of the shifts in its report. T is
found by restricted maximum likelihood.
"""

from typing import NamedTuple

import numpy as np

from llp_core.families import Family
from llp_core.linearisation.blocks import row_slices

CLEAR_EVIDENCE = 4.0
"""A rise in -2 log likelihood that is about two standard errors."""
_DISPERSIONS = np.exp(np.arange(-6, 1.6, 0.1))
_BINS_PER_LOG = 50


class Residuals(NamedTuple):
    """Each field has an entry for each total."""

    squares: np.ndarray
    freedom: np.ndarray
    """The fraction of the total's own error that the fit has not absorbed."""
    chance: np.ndarray
    """The variance from the rows' labels."""
    noise: np.ndarray
    slopes: np.ndarray
    """The total's response to a shift."""


class Shifts(NamedTuple):
    """[groupings]: variances of each report's shifts."""

    likeliest: np.ndarray
    least: np.ndarray
    """The least that the totals leave plausible, which is 0 where the model fits."""
    most: np.ndarray
    """The most that they leave plausible."""


def candidate_variances(largest_prior_variance: float) -> np.ndarray:
    """For a kind of effect on the logits, each about a quarter above the last."""
    return np.r_[0, np.exp(np.arange(np.log(1e-5), np.log(4 * largest_prior_variance), 0.22))]


def estimate_shifts(
    residuals: Residuals, grouping: np.ndarray, family: Family, free_dispersion: bool = False
) -> Shifts:
    """`grouping` has each total's report. With `free_dispersion`, `most` lets the rows' variance be any."""
    candidates = candidate_variances(family.marginal.largest_prior_variance)
    shifts = Shifts(*np.zeros((3, grouping.max() + 1)))
    for number in np.unique(grouping):
        own = _pooled(Residuals(*(column[grouping == number] for column in residuals)))
        deviance = _deviance(own, candidates, 1.0)
        shifts.likeliest[number] = candidates[deviance.argmin()]
        shifts.least[number] = _plausible(candidates, deviance)[0]
        if free_dispersion:
            deviance = np.min([_deviance(own, candidates, one) for one in _DISPERSIONS], axis=0)
        shifts.most[number] = _plausible(candidates, deviance)[-1]
    return shifts


def _plausible(candidates: np.ndarray, deviance: np.ndarray) -> np.ndarray:
    return candidates[deviance <= deviance.min() + CLEAR_EVIDENCE]


def _pooled(residuals: Residuals) -> Residuals:
    """Totals whose variances agree to 2% act as one, so that the cost does not grow with the bags."""
    squares, freedom, chance, noise, slopes = residuals
    keys = np.zeros(len(squares), np.int64)
    for column in (chance + noise, chance / (chance + noise) + 0.01, slopes + 1e-12):
        keys = (keys << 16) + np.round(_BINS_PER_LOG * np.log(column)).astype(np.int64)
    _, bins, counts = np.unique(keys, return_inverse=True, return_counts=True)
    means = (np.bincount(bins, column) / counts for column in (chance, noise, slopes))
    return Residuals(np.bincount(bins, squares), np.bincount(bins, freedom), *means)


def _deviance(residuals: Residuals, candidates: np.ndarray, dispersion: float) -> np.ndarray:
    """-2 log likelihood at each candidate, where the rows have `dispersion` times their variance."""
    deviance = np.zeros(len(candidates))
    for part in row_slices(len(residuals.squares), len(candidates)):
        squares, freedom, chance, noise, slopes = (column[part] for column in residuals)
        spread = dispersion * chance + noise + candidates[:, None] * slopes**2
        deviance += np.log(spread) @ freedom + (1 / spread) @ squares
    return deviance
