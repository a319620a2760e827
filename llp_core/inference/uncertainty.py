"""What the totals leave unknown of each subgroup's own total.

Four things are unknown: the labels' randomness, the bags' shifts, the features' effects, and an effect of the
subgroup itself, which stands for all that the model misses about it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix, dense, scale_columns
from llp_core.inference.blocks import (
    block_diagonal,
    cross,
    diagonals,
    fastest,
    per_output,
    positions,
    row_products,
    row_slices,
    side_by_side,
)
from llp_core.inference.fit import most_effects
from llp_core.inference.observed import CLEAR_EVIDENCE, candidate_variances
from llp_core.inference.posterior import Errors, Posterior
from llp_core.inference.sums import SubgroupSums

Relation = Literal["category", "number", "features", "other"]
"""What defines the subgroups: a categorical feature, a numeric one, several features, or any other column."""

_ASSUMED_DEVIATION = {"category": 0.0, "number": 0.0, "features": 0.2, "other": 0.5}
"""Of the subgroups' own effects, in logits, unless the totals clearly say otherwise."""
_COMMON_SHIFT = 0.25
"""Groups that a report leaves out are alike, as in being small, so they share this part of a shift."""
_MOST_LAYERS = 8


class Uncertainty(NamedTuple):
    """Of the subgroups' totals. Each is [subgroups, outputs]."""

    variance: np.ndarray
    correction: np.ndarray
    """What the model has not learned yet: from held-out bags, and of the subgroups' own effects."""
    exposure: np.ndarray
    """The most that the estimate can miss by, if hidden effects of bags have a standard deviation of 1."""


@dataclass(frozen=True)
class _Effects:
    """The features' effects, then the subgroups' own where those are few enough to be learned."""

    response: Matrix
    weighed_response: Matrix
    covariance: np.ndarray
    step: np.ndarray
    """The change in the effects that `Uncertainty.correction` stands for."""
    own_variance: float
    learns_own: bool


def uncertainty(posterior: Posterior, subgroups: SubgroupSums, relation: Relation) -> Uncertainty:
    effects = _effects(posterior, subgroups, relation)
    largest = sorted(posterior.errors, key=lambda errors: -posterior.sums.sizes[errors.bags].sum())
    options = np.array([_given(errors, posterior, subgroups, effects) for errors in largest[:_MOST_LAYERS]])
    # Where reports are weighed apart, each subgroup takes the one that tells most about it.
    best = options[:, 0].sum(axis=2).argmin(axis=0)
    variance, correction, exposure = options[best, :, np.arange(len(subgroups))].transpose(1, 0, 2)
    return Uncertainty(variance + _unreported_variance(posterior, subgroups, variance), correction, exposure)


def _effects(posterior: Posterior, subgroups: SubgroupSums, relation: Relation) -> _Effects:
    sums, residuals = posterior.sums, posterior.weighed_residuals
    step = posterior.covariance @ (
        posterior.response.T @ (residuals * np.repeat(posterior.fit.held_out, sums.outputs))
    )
    # A model that misses whole bags by so much misses subgroups by about as much.
    misfit = posterior.observed.evident_shifts[np.unique(posterior.fit.totals.grouping)]
    least = float(misfit.mean() if subgroups.shared.nnz else misfit.min())
    assumed = _ASSUMED_DEVIATION[relation] ** 2
    # A category has an effect in the model already, which the fit has taken as far as the totals warrant.
    is_fitted = relation == "category"
    learnable = subgroups.shared.nnz and len(subgroups) <= most_effects(len(sums), sums.outputs)
    if not learnable or (is_fitted and not least):
        variance = max(least, assumed)
        return _Effects(
            posterior.response, posterior.weighed_response, posterior.covariance, step, variance, False
        )

    own = fastest(sparse.csr_array(subgroups.shared.T))
    weighed = posterior.weighed(own)
    joint, own_information = cross(posterior.response, weighed), cross(own, weighed)
    imitation = posterior.covariance @ joint  # how the features' effects can stand in for the subgroups'
    information, axes = np.linalg.eigh(own_information - joint.T @ imitation)
    information = np.maximum(information, 0)
    gradient = axes.T @ (own.T @ residuals - imitation.T @ (posterior.response.T @ residuals))
    largest = posterior.fit.totals.family.largest_prior_variance
    gradient *= not is_fitted
    variance = max(least, _own_variance(information, gradient, assumed, largest))

    shrinkage = 1 / (1 + variance * information)
    deviation, own_covariance = np.sqrt(variance), (axes * shrinkage) @ axes.T
    own_step = deviation * axes @ (shrinkage * gradient)
    imitation *= deviation
    between = -imitation @ own_covariance
    covariance = np.block(
        [[posterior.covariance - between @ imitation.T, between], [between.T, own_covariance]]
    )
    return _Effects(
        side_by_side(posterior.response, deviation * own),
        side_by_side(posterior.weighed_response, deviation * weighed),
        covariance,
        np.r_[step - imitation @ own_step, own_step],
        variance,
        True,
    )


def _own_variance(information: np.ndarray, gradient: np.ndarray, assumed: float, largest: float) -> float:
    """The `assumed` one, unless the totals clearly favour another."""
    variances = np.r_[assumed, candidate_variances(largest)][:, None]
    spread = 1 + variances * information
    deviance = (np.log(spread) - variances * gradient**2 / spread).sum(axis=1)
    return (
        float(variances[deviance.argmin(), 0]) if deviance[0] > deviance.min() + CLEAR_EVIDENCE else assumed
    )


def _given(errors: Errors, posterior: Posterior, subgroups: SubgroupSums, effects: _Effects) -> np.ndarray:
    """The fields of `Uncertainty`, stacked, given the totals that `errors` holds."""
    outputs, sizes = subgroups.outputs, posterior.sums.sizes
    response = effects.response[errors.totals]
    # Hidden effects are measured by their standard deviation over rows, so large bags weigh more.
    rows = max(sizes[layer].sum() for layer in posterior.layers)
    scale = np.repeat(np.sqrt(rows / np.maximum(sizes[errors.bags], 1e-12)), outputs)
    hidden = scale_columns(errors.sampling, scale)
    misread = hidden.T @ effects.weighed_response[errors.totals]
    misread_squares = cross(misread, misread)
    own = block_diagonal(subgroups.derivatives)
    own_variances = diagonals(subgroups.derivatives).ravel()

    result = np.zeros((3, len(subgroups) * outputs))
    is_dense = isinstance(errors.precision, np.ndarray)
    for part in row_slices(len(subgroups), outputs * (response.shape[1] + is_dense * len(errors.totals))):
        these = positions(np.arange(len(subgroups))[part], outputs)
        shared = subgroups.shared[these][:, errors.totals]
        shared = shared.toarray() if is_dense else fastest(shared)
        shifted = scale_columns(shared, errors.shifts)
        with_totals = shared + shifted @ errors.sampling
        gain = with_totals @ errors.precision
        variance = own_variances[these] + row_products(shifted, shared) - row_products(gain, with_totals)

        direct = dense(subgroups.response[these])
        if effects.learns_own:
            direct = np.hstack([direct, np.sqrt(effects.own_variance) * own[these].toarray()])
        else:
            left = subgroups.derivatives[part] - _diagonal_blocks(gain, shared, outputs)
            variance += effects.own_variance * (left**2).sum(axis=2).ravel()
        unseen = direct - dense(gain @ response)
        influence = unseen @ effects.covariance
        variance = np.maximum(variance, 0) + row_products(influence, unseen)

        missed = scale_columns(shared, scale) - gain @ hidden
        exposure = row_products(missed, missed) - 2 * row_products(dense(missed @ misread), influence)
        exposure += row_products(influence @ misread_squares, influence)
        result[:, these] = variance, unseen @ effects.step, np.sqrt(np.maximum(exposure, 0))
    return result.reshape(3, len(subgroups), outputs)


def _diagonal_blocks(left: Matrix, right: Matrix, outputs: int) -> np.ndarray:
    """Of left right'."""
    lefts, rights = ([matrix[output::outputs] for output in range(outputs)] for matrix in (left, right))
    return np.transpose([[row_products(one, other) for other in rights] for one in lefts], (2, 0, 1))


def _unreported_variance(posterior: Posterior, subgroups: SubgroupSums, otherwise: np.ndarray) -> np.ndarray:
    """From the shifts of the groups that a report leaves out, taken to be the size of its smallest bag.

    Other reports may count those rows. So the variance that a subgroup has `otherwise` caps their part.
    """
    outputs, totals, observed = subgroups.outputs, posterior.fit.totals, posterior.observed
    variance = np.zeros_like(subgroups.predicted)
    for bags in posterior.layers:
        number = totals.grouping[bags[0]]
        if len(bags) < np.count_nonzero(totals.grouping == number):
            continue  # bags that overlap do not divide the rows into groups
        reported = np.bincount(bags, minlength=len(totals)).astype(float)[:, None]
        inside = (subgroups.shared @ per_output(reported, outputs)).toarray().reshape(-1, outputs, outputs)
        outside, rows = (
            subgroups.derivatives - inside,
            subgroups.sizes[:, None] - subgroups.members @ reported,
        )
        shift = observed.shifts[number] / np.maximum(rows / max(totals.sizes[bags].min(), 1), 1)
        if subgroups.shared.nnz:
            shift += _COMMON_SHIFT * observed.evident_shifts[number]
        uncounted = np.minimum(otherwise / np.maximum(diagonals(outside), 1e-12), 1)
        variance += shift * uncounted * (outside**2).sum(axis=2)
    return variance
