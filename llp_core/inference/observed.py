"""The totals as Gaussian observations, and how far whole bags stray from the model.

A bag's shift moves all its rows' logits together, for a reason that no feature holds. A total whose rows have
the variance v then has v + T v^2 and its noise, where T is the variance of the shifts in its report.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from llp_core.data.problem import Matrix, dense
from llp_core.data.totals import Totals
from llp_core.inference.blocks import block_diagonal, cross, diagonals, row_products, row_slices

_NOISE_FLOOR = 1e-4
"""Exact reports over the same rows repeat each other, which would make their covariance singular."""
_SHIFTS = np.r_[0, np.geomspace(1e-5, 4, 60)]
_ROUNDS = 2
CLEAR_EVIDENCE = 4.0
"""A rise in -2 log likelihood that is about two standard errors."""


@dataclass(frozen=True)
class Observed:
    values: np.ndarray
    """[bags, outputs]"""
    noise: np.ndarray
    """[bags, outputs]: its variance."""
    shifts: np.ndarray
    """[groupings]: the likeliest variance of each report's shifts."""
    evident_shifts: np.ndarray
    """[groupings]: the least that the totals leave plausible, which is 0 where the model fits."""

    @staticmethod
    def of(
        totals: Totals,
        predicted: np.ndarray,
        derivatives: np.ndarray,
        fitted_response: Matrix | None = None,
    ) -> Observed:
        """The shifts are estimated by restricted maximum likelihood, with the bags taken as independent.

        Args:
            fitted_response: `BagSums.response`, with zeros for the bags that the model was not fitted to.
        """
        # Along the eigenvectors of a bag's covariance, its outputs are independent.
        variances, axes = np.linalg.eigh(derivatives)
        variances, turn = np.maximum(variances, 0), block_diagonal(axes.transpose(0, 2, 1))
        response = None if fitted_response is None else turn @ fitted_response
        shifts, evident = np.zeros((2, totals.grouping.max() + 1))
        values, noise = gaussian_observations(totals, predicted, diagonals(derivatives))
        residuals = (turn @ (values - predicted).ravel()).reshape(values.shape)
        plain = variances + np.einsum("gki,gk->gi", axes**2, noise)
        for _ in range(_ROUNDS):
            spread = plain + shifts[totals.grouping, None] * variances**2
            freedom = 1 - _leverages(response, spread.ravel()).reshape(spread.shape)
            for number in np.unique(totals.grouping):
                own = totals.grouping == number
                deviance = _deviance(*(part[own].ravel() for part in (residuals, plain, variances, freedom)))
                shifts[number] = _SHIFTS[deviance.argmin()]
                evident[number] = _SHIFTS[np.argmax(deviance < deviance.min() + CLEAR_EVIDENCE)]
        return Observed(values, noise, shifts, evident)


def _deviance(
    residuals: np.ndarray, plain: np.ndarray, variances: np.ndarray, freedom: np.ndarray
) -> np.ndarray:
    """-2 log likelihood at each of `_SHIFTS`."""
    deviance = np.zeros(len(_SHIFTS))
    for part in row_slices(len(residuals), len(_SHIFTS)):
        spread = plain[part] + _SHIFTS[:, None] * variances[part] ** 2
        deviance += np.log(spread) @ freedom[part] + (1 / spread) @ residuals[part] ** 2
    return deviance


def _leverages(response: Matrix | None, variances: np.ndarray) -> np.ndarray:
    """The share of each total's own error that the fit absorbed."""
    leverages = np.zeros(len(variances))
    if response is not None:
        scaled = sparse.diags_array(variances**-0.5) @ response
        covariance = linalg.inv(np.eye(scaled.shape[1]) + cross(scaled, scaled))
        for part in row_slices(*scaled.shape):
            rows = dense(scaled[part])
            leverages[part] = row_products(rows @ covariance, rows)
    return leverages


def gaussian_observations(
    totals: Totals, predicted: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each published total, the value and the noise of a Gaussian one that says as much near the fit."""
    noise = totals.noise[:, None] + _NOISE_FLOOR
    spread = variances + noise
    deviation = np.sqrt(spread)
    start = np.where(totals.low > 0, totals.low - 0.5 - predicted, -1e6) / deviation
    stop = np.where(totals.high < totals.sizes[:, None], totals.high + 0.5 - predicted, 1e6) / deviation
    mass = special.ndtr(stop) - special.ndtr(start)
    left, right = (
        np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) / np.maximum(mass, 1e-9) for end in (start, stop)
    )
    learned = np.clip((left - right) ** 2 + stop * right - start * left, 1e-6, 1)
    ranged = (totals.low < totals.high) & (mass > 1e-9)
    values = np.where(
        ranged, predicted + deviation * (left - right) / learned, np.clip(predicted, totals.low, totals.high)
    )
    return values, noise + ranged * spread * (1 / learned - 1)
