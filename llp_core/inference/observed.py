"""The totals as Gaussian observations, and how far whole bags stray from the model.

A bag's shift moves all its rows' logits together, for a reason that no feature holds. A total whose rows have
the variance v then has v + T v^2 and its noise, where T is the variance of the shifts in its report.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import NUMPY, Matrix, dense
from llp_core.data.totals import Totals
from llp_core.linearisation.blocks import block_diagonal, cross, diagonals, row_products, row_slices
from llp_core.selection.sampling import held_fractions

_NOISE_FLOOR = 1e-4
"""Exact reports over the same rows repeat each other, which would make their covariance singular."""
_ROUNDS = 2
CLEAR_EVIDENCE = 4.0
"""A rise in -2 log likelihood that is about two standard errors."""


def candidate_variances(largest_prior_variance: float) -> np.ndarray:
    """For a kind of effect on the logits, each about a quarter above the last."""
    return np.r_[0, np.exp(np.arange(np.log(1e-5), np.log(4 * largest_prior_variance), 0.22))]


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
    fractions: np.ndarray
    """[bags, 1]: the part of each bag that the rows are. The labels' variance in its total shrinks by it."""

    @staticmethod
    def of(
        totals: Totals,
        predicted: np.ndarray,
        derivatives: np.ndarray,
        response: Matrix | None = None,
        unseen: np.ndarray | float = 0.0,
    ) -> Observed:
        """The shifts are estimated by restricted maximum likelihood, with the bags taken as independent.

        Args:
            response: The totals' response to the effects, with zeros for the bags that were held out.
            unseen: How far below `predicted` the totals are expected, for the rows that we do not hold.
        """
        # Along the eigenvectors of a bag's covariance, its outputs are independent.
        variances, axes = np.linalg.eigh(derivatives)
        variances, turn = np.maximum(variances, 0), block_diagonal(axes.transpose(0, 2, 1))
        response = None if response is None else turn @ response
        fractions = held_fractions(totals)[:, None]
        extra = np.where(fractions < 1, totals.overdispersion, totals.extra_variance)
        shifts, evident = np.zeros((2, totals.grouping.max() + 1))
        near, own_variances, marginal = predicted, diagonals(derivatives), totals.family.marginal
        candidates = candidate_variances(marginal.largest_prior_variance)
        for _ in range(_ROUNDS):
            values, noise = totals.equivalent(near)
            values, noise = values + unseen, noise + extra + _NOISE_FLOOR
            residuals = (turn @ (values - predicted).ravel()).reshape(values.shape)
            plain = fractions * variances + np.einsum("gki,gk->gi", axes**2, noise)
            spread = plain + shifts[totals.grouping, None] * variances**2
            freedom = 1 - _leverages(response, spread.ravel()).reshape(spread.shape)
            for number in np.unique(totals.grouping):
                own = totals.grouping == number
                deviance = _deviance(
                    candidates, *(part[own].ravel() for part in (residuals, plain, variances, freedom))
                )
                shifts[number] = candidates[deviance.argmin()]
                evident[number] = candidates[np.argmax(deviance < deviance.min() + CLEAR_EVIDENCE)]
            # A noisy or hidden total is read anew, near where its bag's shift puts the prediction.
            response_to_shift = shifts[totals.grouping, None] * own_variances
            moved = (
                response_to_shift * (values - predicted) / (own_variances * (1 + response_to_shift) + noise)
            )
            near = totals.sizes[:, None] * marginal.mean(NUMPY, totals.logits(predicted) + moved.clip(-2, 2))
        return Observed(values, noise, shifts, evident, fractions)


def _deviance(
    candidates: np.ndarray,
    residuals: np.ndarray,
    plain: np.ndarray,
    variances: np.ndarray,
    freedom: np.ndarray,
) -> np.ndarray:
    """-2 log likelihood at each candidate variance of the shifts."""
    deviance = np.zeros(len(candidates))
    for part in row_slices(len(residuals), len(candidates)):
        spread = plain[part] + candidates[:, None] * variances[part] ** 2
        deviance += np.log(spread) @ freedom[part] + (1 / spread) @ residuals[part] ** 2
    return deviance


def _leverages(response: Matrix | None, variances: np.ndarray) -> np.ndarray:
    """The fraction of each total's own error that the fit absorbed."""
    leverages = np.zeros(len(variances))
    if response is not None:
        scaled = sparse.diags_array(variances**-0.5) @ response
        covariance = linalg.inv(np.eye(scaled.shape[1]) + cross(scaled, scaled))
        for part in row_slices(*scaled.shape):
            rows = dense(scaled[part])
            leverages[part] = row_products(rows @ covariance, rows)
    return leverages
