"""The totals as Gaussian observations, with the variance of the bags' shifts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import NUMPY, Matrix, dense
from llp_core.data.totals import Totals
from llp_core.linearisation.blocks import block_diagonal, cross, diagonals, row_products, row_slices
from llp_core.linearisation.shifts import Residuals, Shifts, estimate_shifts
from llp_core.objectives.batch import NOISE_FLOOR
from llp_core.selection.sampling import held_fractions

_ROUNDS = 2


@dataclass(frozen=True)
class Observed:
    values: np.ndarray
    """[bags, outputs]"""
    noise: np.ndarray
    """[bags, outputs]: its variance."""
    shifts: Shifts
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
        shifts = Shifts(*np.zeros((3, totals.grouping.max() + 1)))
        near, own_variances, marginal = predicted, diagonals(derivatives), totals.family.marginal
        for _ in range(_ROUNDS):
            values, noise = totals.equivalent(near)
            values, noise = values + unseen, noise + extra + NOISE_FLOOR
            residuals = (turn @ (values - predicted).ravel()).reshape(values.shape)
            chance, turned_noise = fractions * variances, np.einsum("gki,gk->gi", axes**2, noise)
            spread = chance + turned_noise + shifts.likeliest[totals.grouping, None] * variances**2
            freedom = 1 - _leverages(response, spread.ravel())
            columns = map(np.ravel, (residuals**2, freedom, chance, turned_noise, variances))
            grouping = np.repeat(totals.grouping, totals.outputs)
            shifts = estimate_shifts(Residuals(*columns), grouping, totals.family, totals.family.is_amount)
            # A noisy or hidden total is read anew, near where its bag's shift puts the prediction.
            response_to_shift = shifts.likeliest[totals.grouping, None] * own_variances
            moved = (
                response_to_shift * (values - predicted) / (own_variances * (1 + response_to_shift) + noise)
            )
            near = totals.sizes[:, None] * marginal.mean(NUMPY, totals.logits(predicted) + moved.clip(-2, 2))
        return Observed(values, noise, shifts, fractions)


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
