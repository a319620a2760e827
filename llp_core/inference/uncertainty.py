"""What the totals leave unknown of each subgroup's own total.

Five things are unknown: the labels' randomness, the bags' shifts, the effects of the features and of the
bags' make-up, and an effect of the subgroup itself, which stands for all that the model misses about it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix, dense, fastest, scale_columns
from llp_core.inference.effects import Effects
from llp_core.inference.fit import most_effects
from llp_core.inference.posterior import Beliefs, Errors, Posterior
from llp_core.inference.priors import Priors, Relation
from llp_core.inference.response import Response
from llp_core.linearisation.blocks import (
    block_diagonal,
    block_products,
    cross,
    diagonals,
    per_output,
    positions,
    row_slices,
    side_by_side,
)
from llp_core.linearisation.shifts import CLEAR_EVIDENCE, candidate_variances
from llp_core.linearisation.sums import SubgroupSums

_MOST_LAYERS = 8


class Factors(NamedTuple):
    """For the covariance of different subgroups. Each matrix has a row for each subgroup and output."""

    pairs: list[tuple[Matrix, Matrix]]
    """The covariance is the sum of one subgroup's left factors times the other's right ones."""
    assumed: np.ndarray
    """This times its transpose is the part of the covariance that is assumed."""


class Covariance(NamedTuple):
    """Each is [subgroups, outputs, outputs]."""

    total: np.ndarray
    assumed: np.ndarray
    """The part that grows with the priors on effects and confounding. The rest is chance."""


@dataclass(frozen=True)
class Uncertainty:
    """The uncertainty of the subgroups' totals."""

    covariance: Covariance
    prior: np.ndarray
    """[subgroups, outputs, outputs]: the covariance before any total is seen."""
    exposure: np.ndarray
    """[subgroups, outputs, outputs]: on the diagonal, the square of the most that the estimate can miss by,
    if hidden effects of bags have a standard deviation of 1."""
    factors: Callable[[np.ndarray], Factors]
    """For the subgroups with these numbers."""
    factored: Covariance
    """The covariance that goes with `factors`. It is larger where reports are weighed apart."""

    def through(self, maps: np.ndarray) -> Uncertainty:
        """That of linear functions of each subgroup's outputs, `maps` [subgroups, functions, outputs]."""

        def mapped(blocks: np.ndarray) -> np.ndarray:
            return maps @ blocks @ maps.transpose(0, 2, 1)

        def factors(numbers: np.ndarray) -> Factors:
            (pairs, assumed), own = self.factors(numbers), sparse.csr_array(sparse.block_diag(maps[numbers]))
            return Factors([(own @ left, own @ right) for left, right in pairs], own @ assumed)

        covariance, factored = (Covariance(*map(mapped, one)) for one in (self.covariance, self.factored))
        return Uncertainty(covariance, mapped(self.prior), mapped(self.exposure), factors, factored)


def uncertainty_of_other_rows(
    beliefs: Beliefs, subgroups: SubgroupSums, relation: Relation, doubt: float = 1.0
) -> Uncertainty:
    """No total counts these rows.

    Their estimate stays the model's own, so its distance from the posterior mean is a further error.
    """
    response = side_by_side(subgroups.response, beliefs.make_up.response(subgroups))
    effects, outputs, derivatives = beliefs.effects.doubting(doubt), subgroups.outputs, subgroups.derivatives

    def factors(numbers: np.ndarray) -> Factors:
        unseen = dense(response[positions(numbers, outputs)])
        influence, missed = unseen @ effects.covariance, unseen @ effects.step[:, None]
        return Factors([(influence, unseen), (missed, missed)], np.c_[influence / effects.deviations, missed])

    parts = []
    for part in row_slices(len(subgroups), outputs * response.shape[1]):
        ((influence, unseen), missed), assumed = factors(np.arange(len(subgroups))[part])
        pairs = (influence, unseen), missed, (assumed, assumed), (influence @ beliefs.misread, influence)
        parts.append([block_products(*pair, outputs) for pair in pairs])
    of_effects, of_step, assumed, exposure = np.concatenate(parts, axis=1)
    # A model that misses whole bags by so much misses subgroups by about as much.
    own = max(beliefs.misfit, effects.priors.own_effect(relation) ** 2) * derivatives @ derivatives
    unlearned = derivatives + own
    for shift, size in zip(beliefs.shifts, beliefs.least_sizes, strict=True):
        unlearned += _shifted(shift, size, subgroups.sizes[:, None], derivatives)
    covariance = Covariance(of_effects + of_step + unlearned, assumed + own)
    prior = unlearned + _prior_of_effects(
        subgroups, response, beliefs.level, effects.deviations, effects.priors
    )
    return Uncertainty(covariance, prior, exposure, factors, covariance)


def uncertainty(
    posterior: Posterior,
    subgroups: SubgroupSums,
    relation: Relation,
    is_whole: np.ndarray,
    doubt: float = 1.0,
    secant: np.ndarray | None = None,
) -> tuple[Uncertainty, np.ndarray]:
    """The uncertainty for rows that the totals count, and the correction [subgroups, outputs].

    The correction is how far the posterior mean lies from the fitted model's, once that is tilted to meet the
    totals. Tilts would ignore that rows differ in dispersion, so where they do it includes the residuals.

    A subgroup that `is_whole` bags has its own totals, which speak for it with no tuned penalty in between.
    `secant` [subgroups, outputs] is how far the totals move as the fraction goes from 0 to 1, if known.
    """
    effects = _with_own_effects(posterior, posterior.effects.doubting(doubt), subgroups, relation)
    given = [
        _Given(errors, posterior, subgroups, effects, secant) for errors in posterior.errors[:_MOST_LAYERS]
    ]
    options, corrections = map(np.array, zip(*(one.figures() for one in given), strict=True))
    # Where reports are weighed apart, each subgroup takes the one that tells most about it.
    traces, every = np.einsum("lgkk->lg", options[:, 0]), np.arange(len(subgroups))
    best, overall = traces.argmin(axis=0), traces.sum(axis=1).argmin()
    total, assumed, exposure, unlearned = options[best, :, every].swapaxes(0, 1)
    tuned, free = corrections[best, :, every].swapaxes(0, 1)
    unreported = _unreported_variance(posterior, subgroups, diagonals(total))
    level = posterior.level(effects.response)
    prior = _prior_of_effects(subgroups, effects.direct, level, effects.deviations, posterior.fit.priors)
    unknown = Uncertainty(
        Covariance(total + unreported, assumed),
        prior + unlearned + unreported,
        exposure,
        given[overall].factors,
        Covariance(options[overall, 0] + unreported, options[overall, 1]),
    )
    return unknown, np.asarray(np.where(is_whole[:, None], free, tuned))


def _prior_of_effects(
    subgroups: SubgroupSums, response: Matrix, level: np.ndarray, deviations: np.ndarray, priors: Priors
) -> np.ndarray:
    """The effects' part of the prior covariance, with the overall rate nearly known."""
    parts, slopes = [], subgroups.slopes
    for part in row_slices(len(subgroups), level.size):
        own = dense(response[positions(np.arange(len(subgroups))[part], subgroups.outputs)])
        apart = deviations * (own.reshape(-1, *level.shape) - slopes[part] @ level)
        parts.append(apart @ apart.transpose(0, 2, 1))
    return np.concatenate(parts) + priors.overall**2 * slopes @ slopes


@dataclass(frozen=True)
class _Effects:
    """The posterior's effects, followed by one for each subgroup if the subgroups are few enough."""

    response: Response
    direct: Matrix
    """The subgroups' response."""
    deviations: np.ndarray
    covariance: np.ndarray
    steps: np.ndarray
    """[2, effects]: from the fit to the estimate, under the tuned penalty and without it."""
    unlearned_variance: float
    """The variance of the subgroups' effects, if those are not among the learned ones."""


def _with_own_effects(
    posterior: Posterior, effects: Effects, subgroups: SubgroupSums, relation: Relation
) -> _Effects:
    sums, steps = posterior.sums, np.array([effects.step, effects.free_step])
    direct = side_by_side(subgroups.response, posterior.make_up.response(subgroups))
    known = posterior.response, direct, effects.deviations, effects.covariance, steps
    if relation == "category":  # it has an effect in the model already
        return _Effects(*known, 0.0)
    # A model that misses whole bags by so much misses subgroups by about as much.
    least = float(posterior.observed.shifts.least[np.unique(posterior.fit.totals.grouping)].mean())
    assumed = effects.priors.own_effect(relation) ** 2
    if len(subgroups) > most_effects(len(sums), sums.outputs):
        return _Effects(*known, max(least, assumed))

    own = fastest(sparse.csr_array(subgroups.shared.T))
    weighed = posterior.weighed(own)
    joint, own_information = posterior.response.times(weighed.T).T, cross(own, weighed)
    imitation = effects.covariance @ joint  # how the other effects can stand in for the subgroups'
    information, axes = np.linalg.eigh(own_information - joint.T @ imitation)
    information = np.maximum(information, 0)
    gradient = axes.T @ (own.T @ posterior.weighed_residuals - joint.T @ effects.free_step)
    largest = posterior.fit.totals.family.largest_prior_variance
    variance = max(least, _own_variance(information, gradient, assumed, largest))

    shrinkage = 1 / (1 + variance * information)
    deviation, own_covariance = np.sqrt(variance), (axes * shrinkage) @ axes.T
    own_step = deviation * axes @ (shrinkage * gradient)
    imitation *= deviation
    between = -imitation @ own_covariance
    return _Effects(
        posterior.response.beside(deviation * own),
        side_by_side(direct, deviation * block_diagonal(subgroups.derivatives)),
        np.r_[effects.deviations, np.ones(len(own_step))],
        np.block([[effects.covariance - between @ imitation.T, between], [between.T, own_covariance]]),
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
    secant: np.ndarray | None

    def factors(self, numbers: np.ndarray) -> Factors:
        errors, effects, these = self.errors, self.effects, positions(numbers, self.subgroups.outputs)
        shared = self.subgroups.shared[these][:, errors.totals]
        shared = shared.toarray() if isinstance(errors.precision, np.ndarray) else fastest(shared)
        shifted = scale_columns(shared, errors.shifts)
        with_totals = scale_columns(shared, errors.fractions) + shifted @ errors.sampling
        gain = with_totals @ errors.precision
        unseen = dense(effects.direct[these]) - effects.response.times(gain, errors.totals)
        if self.secant is not None:
            unseen[:, self.posterior.response.width - 1] = self.secant.ravel()[these]
        influence = unseen @ effects.covariance
        # The totals leave this part of each true effect in the estimate's error.
        unlearned = influence / effects.deviations
        return Factors([(shifted, shared), (gain, -with_totals), (influence, unseen)], unlearned)

    @cached_property
    def misreading(self) -> tuple[np.ndarray, Matrix, Matrix]:
        """The scale of each bag's hidden effect, the totals' response to those, and that weighed."""
        scale = self.posterior.hidden(self.errors)
        hidden = scale_columns(self.errors.sampling, scale)
        return scale, hidden, hidden.T @ self.errors.precision

    def figures(self) -> tuple[np.ndarray, np.ndarray]:
        """Four stacked blocks, and the correction for each of `steps`.

        The blocks are the total covariance, its assumed part, the exposure, and the prior covariance of all
        but the learned effects.
        """
        errors, subgroups, effects = self.errors, self.subgroups, self.effects
        outputs, (scale, hidden, misread) = subgroups.outputs, self.misreading
        misread_squares, blocks, corrections = effects.response.gram(misread, errors.totals), [], []
        width = effects.response.width + isinstance(errors.precision, np.ndarray) * len(errors.totals)

        def product(left: Matrix, right: Matrix) -> np.ndarray:
            return block_products(left, right, outputs)

        for part in row_slices(len(subgroups), outputs * width):
            pairs, unlearned = self.factors(np.arange(len(subgroups))[part])
            (shifted, shared), (gain, _), (influence, unseen) = pairs
            derivatives, assumed = subgroups.derivatives[part], product(unlearned, unlearned)
            prior = derivatives + product(shifted, shared)
            total = prior + product(*pairs[1]) + product(influence, unseen)
            if variance := effects.unlearned_variance:
                left = derivatives - product(gain, shared)
                own = variance * left @ left.transpose(0, 2, 1)
                total, assumed, prior = (
                    total + own,
                    assumed + own,
                    prior + variance * derivatives @ derivatives,
                )

            missed = scale_columns(shared, scale) - gain @ hidden
            offset = product(effects.response.times(missed @ misread, errors.totals), influence)
            exposure = product(missed, missed) - offset - offset.transpose(0, 2, 1)
            blocks.append([total, assumed, exposure + product(influence @ misread_squares, influence), prior])
            corrections.append(effects.steps @ unseen.T)
            if self.posterior.fit.dispersion is not None:
                corrections[-1] += gain @ self.posterior.residuals[errors.totals]
        return np.concatenate(blocks, axis=1), np.hstack(corrections).reshape(2, len(subgroups), outputs)


def _unreported_variance(posterior: Posterior, subgroups: SubgroupSums, otherwise: np.ndarray) -> np.ndarray:
    """From the shifts of the groups that a report leaves out.

    Other reports may count those rows. So the variance that a subgroup has `otherwise` caps their part.
    """
    outputs, totals, variance = subgroups.outputs, posterior.fit.totals, np.zeros_like(subgroups.derivatives)
    for bags in posterior.reports:
        reported = np.bincount(bags, minlength=len(totals)).astype(float)[:, None]
        inside = (subgroups.shared @ per_output(reported, outputs)).toarray().reshape(-1, outputs, outputs)
        outside, rows = (
            subgroups.derivatives - inside,
            subgroups.sizes[:, None] - subgroups.members @ reported,
        )
        uncounted = np.sqrt(np.clip(otherwise / np.maximum(diagonals(outside), 1e-12), 0, 1))
        shift = posterior.observed.shifts.likeliest[totals.grouping[bags[0]]]
        variance += _shifted(shift, totals.sizes[bags].min(), rows, uncounted[:, :, None] * outside)
    return variance


def _shifted(shift: float, size: float, rows: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
    """The variance from the shifts of unknown groups, taken to have the `size` of a report's smallest bag."""
    groups = np.maximum(rows / max(size, 1), 1)[:, :, None]
    return shift / groups * derivatives @ derivatives.transpose(0, 2, 1)
