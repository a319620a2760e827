"""What the totals leave unknown of each subgroup's own total.

Five things are unknown: the labels' randomness, the bags' shifts, the effects of the features and of the
bags' make-up, and an effect of the subgroup itself, which stands for all that the model misses about it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix, dense, fastest, scale_columns
from llp_core.inference.fit import most_effects
from llp_core.inference.observed import CLEAR_EVIDENCE, candidate_variances
from llp_core.inference.posterior import Beliefs, Errors, Posterior
from llp_core.linearisation.blocks import (
    block_diagonal,
    cross,
    diagonals,
    per_output,
    positions,
    row_products,
    row_slices,
    side_by_side,
)
from llp_core.linearisation.sums import SubgroupSums

Relation = Literal["category", "number", "features", "other"]
"""What defines the subgroups: a categorical feature, a numeric one, several features, or any other column."""

_ASSUMED_DEVIATION = {"category": 0.0, "number": 0.0, "features": 0.2, "other": 0.5}
"""The standard deviation of a subgroup's effect, in logits, unless the totals clearly say otherwise."""
_MOST_LAYERS = 8

Factors = list[tuple[Matrix, Matrix]]
"""The covariance of two different subgroups is the sum of one's left factors times the other's right ones."""


class Uncertainty(NamedTuple):
    """The uncertainty of the subgroups' totals. Each array is [subgroups, outputs]."""

    variance: np.ndarray
    correction: np.ndarray
    """How far the posterior mean lies from the fitted model's, once that is tilted to meet the totals.

    Tilts would ignore that rows differ in dispersion, so where they do this includes the totals' residuals.
    """
    exposure: np.ndarray
    """The most that the estimate can miss by, if hidden effects of bags have a standard deviation of 1."""
    factors: Callable[[np.ndarray], Factors]
    """For the subgroups with these numbers."""
    factored_variance: np.ndarray
    """The variance that goes with `factors`. It is larger where reports are weighed apart."""


def uncertainty_of_other_rows(beliefs: Beliefs, subgroups: SubgroupSums, relation: Relation) -> Uncertainty:
    """No total counts these rows."""
    response = side_by_side(subgroups.response, beliefs.make_up.response(subgroups))

    def factors(numbers: np.ndarray) -> Factors:
        unseen = dense(response[positions(numbers, subgroups.outputs)])
        return [(unseen @ beliefs.covariance, unseen)]

    parts = []
    for part in row_slices(len(subgroups), subgroups.outputs * response.shape[1]):
        ((influence, unseen),) = factors(np.arange(len(subgroups))[part])
        parts.append([row_products(influence, unseen), row_products(influence @ beliefs.misread, influence)])
    variance, exposure = np.hstack(parts).reshape(2, len(subgroups), -1)
    # A model that misses whole bags by so much misses subgroups by about as much.
    own_variance = max(beliefs.misfit, _ASSUMED_DEVIATION[relation] ** 2)
    variance += diagonals(subgroups.derivatives) + own_variance * (subgroups.derivatives**2).sum(axis=2)
    for shift, size in zip(beliefs.shifts, beliefs.least_sizes, strict=True):
        variance += _shifted(shift, size, subgroups.sizes[:, None], subgroups.derivatives)
    correction = (response @ beliefs.step).reshape(variance.shape)
    return Uncertainty(variance, correction, np.sqrt(np.maximum(exposure, 0)), factors, variance)


def uncertainty(
    posterior: Posterior, subgroups: SubgroupSums, relation: Relation, is_whole: np.ndarray
) -> Uncertainty:
    """The uncertainty for rows that the totals count.

    A subgroup that `is_whole` bags has its own totals, which speak for it with no tuned penalty in between.
    """
    effects = _effects(posterior, subgroups, relation)
    given = [_Given(errors, posterior, subgroups, effects) for errors in posterior.errors[:_MOST_LAYERS]]
    options = np.array([one.figures() for one in given])
    # Where reports are weighed apart, each subgroup takes the one that tells most about it.
    best, overall = options[:, 0].sum(axis=2).argmin(axis=0), options[:, 0].sum(axis=(1, 2)).argmin()
    variance, exposure, tuned, free = options[best, :, np.arange(len(subgroups))].transpose(1, 0, 2)
    correction = np.asarray(np.where(is_whole[:, None], free, tuned))
    unreported = _unreported_variance(posterior, subgroups, variance)
    factored = options[overall, 0] + unreported
    return Uncertainty(variance + unreported, correction, exposure, given[overall].factors, factored)


@dataclass(frozen=True)
class _Effects:
    """The posterior's effects, followed by one for each subgroup if the subgroups are few enough."""

    response: Matrix
    weighed_response: Matrix
    direct: Matrix
    """The subgroups' response."""
    covariance: np.ndarray
    steps: np.ndarray
    """[2, effects]: from the fit to the estimate, under the tuned penalty and without it."""
    unlearned_variance: float
    """The variance of the subgroups' effects, if those are not among the learned ones."""


def _effects(posterior: Posterior, subgroups: SubgroupSums, relation: Relation) -> _Effects:
    sums, steps = posterior.sums, np.array([posterior.step, posterior.covariance @ posterior.gradient])
    direct = side_by_side(subgroups.response, posterior.make_up.response(subgroups))
    known = posterior.response, posterior.weighed_response, direct, posterior.covariance, steps
    if relation == "category":  # it has an effect in the model already
        return _Effects(*known, 0.0)
    # A model that misses whole bags by so much misses subgroups by about as much.
    least = float(posterior.observed.evident_shifts[np.unique(posterior.fit.totals.grouping)].mean())
    assumed = _ASSUMED_DEVIATION[relation] ** 2
    if len(subgroups) > most_effects(len(sums), sums.outputs):
        return _Effects(*known, max(least, assumed))

    own = fastest(sparse.csr_array(subgroups.shared.T))
    weighed = posterior.weighed(own)
    joint, own_information = cross(posterior.response, weighed), cross(own, weighed)
    imitation = posterior.covariance @ joint  # how the other effects can stand in for the subgroups'
    information, axes = np.linalg.eigh(own_information - joint.T @ imitation)
    information = np.maximum(information, 0)
    gradient = axes.T @ (own.T @ posterior.weighed_residuals - imitation.T @ posterior.gradient)
    largest = posterior.fit.totals.family.largest_prior_variance
    variance = max(least, _own_variance(information, gradient, assumed, largest))

    shrinkage = 1 / (1 + variance * information)
    deviation, own_covariance = np.sqrt(variance), (axes * shrinkage) @ axes.T
    own_step = deviation * axes @ (shrinkage * gradient)
    imitation *= deviation
    between = -imitation @ own_covariance
    return _Effects(
        side_by_side(posterior.response, deviation * own),
        side_by_side(posterior.weighed_response, deviation * weighed),
        side_by_side(direct, deviation * block_diagonal(subgroups.derivatives)),
        np.block([[posterior.covariance - between @ imitation.T, between], [between.T, own_covariance]]),
        np.hstack([steps - imitation @ own_step, [own_step] * 2]),
        0.0,
    )


def _own_variance(information: np.ndarray, gradient: np.ndarray, assumed: float, largest: float) -> float:
    """The `assumed` one, unless the totals clearly favour another."""
    variances = np.r_[assumed, candidate_variances(largest)][:, None]
    spread = 1 + variances * information
    deviance = (np.log(spread) - variances * gradient**2 / spread).sum(axis=1)
    return (
        float(variances[deviance.argmin(), 0]) if deviance[0] > deviance.min() + CLEAR_EVIDENCE else assumed
    )


@dataclass(frozen=True)
class _Given:
    """The subgroups' totals, given those that `errors` holds."""

    errors: Errors
    posterior: Posterior
    subgroups: SubgroupSums
    effects: _Effects

    @cached_property
    def response(self) -> Matrix:
        return self.effects.response[self.errors.totals]

    def factors(self, numbers: np.ndarray) -> Factors:
        errors, these = self.errors, positions(numbers, self.subgroups.outputs)
        shared = self.subgroups.shared[these][:, errors.totals]
        shared = shared.toarray() if isinstance(errors.precision, np.ndarray) else fastest(shared)
        shifted = scale_columns(shared, errors.shifts)
        with_totals = scale_columns(shared, errors.fractions) + shifted @ errors.sampling
        gain = with_totals @ errors.precision
        unseen = dense(self.effects.direct[these]) - dense(gain @ self.response)
        return [(shifted, shared), (gain, -with_totals), (unseen @ self.effects.covariance, unseen)]

    def figures(self) -> np.ndarray:
        """The variance, the exposure and the correction for each of `steps`, stacked."""
        errors, subgroups, effects, outputs = (
            self.errors,
            self.subgroups,
            self.effects,
            self.subgroups.outputs,
        )
        scale = self.posterior.hidden(errors)
        hidden = scale_columns(errors.sampling, scale)
        misread = hidden.T @ effects.weighed_response[errors.totals]
        misread_squares, parts = cross(misread, misread), []
        width = self.response.shape[1] + isinstance(errors.precision, np.ndarray) * len(errors.totals)
        for part in row_slices(len(subgroups), outputs * width):
            *by_chance, (influence, unseen) = self.factors(np.arange(len(subgroups))[part])
            (_, shared), (gain, _) = by_chance
            variance = diagonals(subgroups.derivatives[part]).ravel() + sum(
                row_products(*pair) for pair in by_chance
            )
            if effects.unlearned_variance:
                left = subgroups.derivatives[part] - _diagonal_blocks(gain, shared, outputs)
                variance += effects.unlearned_variance * (left**2).sum(axis=2).ravel()
            variance = np.maximum(variance, 0) + row_products(influence, unseen)

            missed = scale_columns(shared, scale) - gain @ hidden
            exposure = row_products(missed, missed) - 2 * row_products(dense(missed @ misread), influence)
            exposure += row_products(influence @ misread_squares, influence)
            corrections = effects.steps @ unseen.T
            if self.posterior.fit.dispersion is not None:
                corrections += gain @ self.posterior.residuals[errors.totals]
            parts.append([variance, np.sqrt(np.maximum(exposure, 0)), *corrections])
        return np.hstack(parts).reshape(4, len(subgroups), outputs)


def _diagonal_blocks(left: Matrix, right: Matrix, outputs: int) -> np.ndarray:
    """The diagonal blocks of left right'."""
    lefts, rights = ([matrix[output::outputs] for output in range(outputs)] for matrix in (left, right))
    return np.transpose([[row_products(one, other) for other in rights] for one in lefts], (2, 0, 1))


def _unreported_variance(posterior: Posterior, subgroups: SubgroupSums, otherwise: np.ndarray) -> np.ndarray:
    """From the shifts of the groups that a report leaves out.

    Other reports may count those rows. So the variance that a subgroup has `otherwise` caps their part.
    """
    outputs, totals, variance = subgroups.outputs, posterior.fit.totals, np.zeros_like(subgroups.predicted)
    for bags in posterior.reports:
        reported = np.bincount(bags, minlength=len(totals)).astype(float)[:, None]
        inside = (subgroups.shared @ per_output(reported, outputs)).toarray().reshape(-1, outputs, outputs)
        outside, rows = (
            subgroups.derivatives - inside,
            subgroups.sizes[:, None] - subgroups.members @ reported,
        )
        uncounted = np.minimum(otherwise / np.maximum(diagonals(outside), 1e-12), 1)
        shift = posterior.observed.shifts[totals.grouping[bags[0]]]
        variance += uncounted * _shifted(shift, totals.sizes[bags].min(), rows, outside)
    return variance


def _shifted(shift: float, size: float, rows: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
    """The variance from the shifts of unknown groups, taken to have the `size` of a report's smallest bag."""
    return shift / np.maximum(rows / max(size, 1), 1) * (derivatives**2).sum(axis=2)
