"""The totals as Gaussian observations, with the variance of the bags' shifts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import NUMPY, Matrix
from llp_core.data.totals import Totals
from llp_core.inference.response import Response
from llp_core.linearisation.blocks import block_diagonal, diagonals, row_products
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
        response: Response | None = None,
        held_out: np.ndarray | bool = False,
        unseen: np.ndarray | float = 0.0,
        least: np.ndarray | None = None,
    ) -> Observed:
        """The shifts are estimated by restricted maximum likelihood, with the bags taken as independent.

        Args:
            response: The totals' response to the effects that were fitted.
            held_out: For each bag, whether the fit was made without it.
            unseen: How far below `predicted` the totals are expected, for the rows that we do not hold.
            least: For each grouping, the least variance of its shifts.
        """
        # Along the eigenvectors of a bag's covariance, its outputs are independent.
        variances, axes = np.linalg.eigh(derivatives)
        variances, turn = np.maximum(variances, 0), block_diagonal(axes.transpose(0, 2, 1))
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
            whitening = sparse.diags_array(np.ravel(~np.reshape(held_out, (-1, 1)) / np.sqrt(spread))) @ turn
            freedom = np.ones(spread.size) if response is None else 1 - _leverages(response, whitening)
            columns = map(np.ravel, (residuals**2, freedom, chance, turned_noise, variances))
            grouping = np.repeat(totals.grouping, totals.outputs)
            shifts = estimate_shifts(Residuals(*columns), grouping, totals.family, totals.family.is_amount)
            if least is not None:
                shifts = Shifts(*np.maximum(shifts, least.take(range(len(shifts.least)), mode="clip")))
            # A noisy or hidden total is read anew, near where its bag's shift puts the prediction.
            response_to_shift = shifts.likeliest[totals.grouping, None] * own_variances
            moved = (
                response_to_shift * (values - predicted) / (own_variances * (1 + response_to_shift) + noise)
            )
            near = totals.sizes[:, None] * marginal.mean(NUMPY, totals.logits(predicted) + moved.clip(-2, 2))
        return Observed(values, noise, shifts, fractions)


def _leverages(response: Response, whitening: Matrix) -> np.ndarray:
    """The fraction of each total's own error that the fit absorbed."""
    covariance = linalg.inv(np.eye(response.width) + response.gram(whitening))
    return np.concatenate([row_products(run @ covariance, run) for _, run in response.runs(whitening)])
