"""The totals as a Gaussian linear model near the fit, and what they leave unknown of the effects.

With C = A D A' and T the variances of the bags' shifts, the totals' errors have the covariance
C + C T C + noise. With J the totals' response to the effects, the effects have the posterior precision
I + J' covariance^-1 J. The features' effects come first, and last that of the bags' make-up.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Matrix, dense, fastest, scale_columns
from llp_core.inference.fit import Fit
from llp_core.inference.layers import overlaps, split_into_layers
from llp_core.inference.observed import Observed
from llp_core.inference.within import FRACTION_DEVIATION, FRACTION_MEAN, MakeUpEffect
from llp_core.linearisation.blocks import (
    block_diagonal,
    cross,
    inverses,
    plus_diagonal,
    positions,
    side_by_side,
)
from llp_core.linearisation.sums import BagSums
from llp_core.selection.sampling import reliabilities

MOST_JOINT_TOTALS = 3000
"""Past this many, overlapping reports are each weighed apart."""
_JITTER = 1e-9


@dataclass(frozen=True)
class Errors:
    """The errors of some totals that are weighed jointly."""

    bags: np.ndarray
    totals: np.ndarray
    """Their positions among all bags' outputs."""
    sampling: Matrix
    """C: the covariance of the totals that comes from the randomness of their rows' labels."""
    shifts: np.ndarray
    """The diagonal of T."""
    fractions: np.ndarray
    """For each total, as `Observed.fractions`."""
    precision: Matrix

    @staticmethod
    def of_disjoint(bags: np.ndarray, sums: BagSums, shifts: np.ndarray, observed: Observed) -> Errors:
        sampling, fractions = sums.derivatives[bags], observed.fractions[bags]
        covariance = fractions[:, None] * sampling + shifts[bags, None, None] * sampling @ sampling
        floor = _JITTER * covariance.max(axis=(1, 2))[:, None]
        precision = block_diagonal(inverses(plus_diagonal(covariance, observed.noise[bags] + floor)))
        shifts, fractions = (np.repeat(one, sums.outputs) for one in (shifts[bags], fractions))
        return Errors(
            bags, positions(bags, sums.outputs), block_diagonal(sampling), shifts, fractions, precision
        )

    @staticmethod
    def of_all(sums: BagSums, shifts: np.ndarray, observed: Observed) -> Errors:
        sampling = sums.shared.toarray()
        shifts, fractions = (np.repeat(one, sums.outputs) for one in (shifts, observed.fractions))
        covariance = np.sqrt(np.outer(fractions, fractions)) * sampling + (sampling * shifts) @ sampling
        covariance[np.diag_indices_from(covariance)] += (
            observed.noise.ravel() + _JITTER * covariance.diagonal()
        )
        precision = linalg.inv(covariance, assume_a="pos", overwrite_a=True)
        return Errors(np.arange(len(sums)), np.arange(len(sampling)), sampling, shifts, fractions, precision)


@dataclass(frozen=True)
class Beliefs:
    """What the totals taught of the model. It tells nothing of any single bag, so it can be handed on."""

    fit: Fit
    """The fit, with its totals removed."""
    make_up: MakeUpEffect
    mean: np.ndarray
    """[outputs]: the prediction for the average row."""
    covariance: np.ndarray
    step: np.ndarray
    misread: np.ndarray
    """The covariance of the effects' gradient, if the bags have hidden effects of standard deviation 1."""
    misfit: float
    """The least variance of shifts that any report leaves plausible."""
    shifts: np.ndarray
    """For each report whose bags share no rows, the variance of their shifts."""
    least_sizes: np.ndarray
    """For each of those, the size of its smallest bag."""


@dataclass(frozen=True)
class Posterior:
    fit: Fit
    sums: BagSums
    observed: Observed
    links: sparse.csr_array
    """The pairs of bags that share a row."""
    layers: list[np.ndarray]
    errors: list[Errors]
    """One for all the totals, or one for each layer where they are too many and overlap. Largest first."""

    @staticmethod
    def of(fit: Fit, sums: BagSums) -> Posterior:
        totals, links = fit.totals, overlaps(sums)
        layers = split_into_layers(links, totals.grouping)
        response = _expected(fastest(sums.response), fit, sums)
        unseen = sums.predicted - _expected(sums.predicted, fit, sums)
        fitted = sparse.diags_array(np.repeat(~fit.held_out, sums.outputs).astype(float)) @ response
        observed = Observed.of(totals, sums.predicted, sums.derivatives, fitted, unseen)
        shifts = observed.shifts[totals.grouping]
        if links.nnz and totals.low.size <= MOST_JOINT_TOTALS:
            errors = [Errors.of_all(sums, shifts, observed)]
        else:
            apart = (
                sorted(layers, key=lambda bags: -sums.sizes[bags].sum())
                if links.nnz
                else [np.arange(len(totals))]
            )
            errors = [Errors.of_disjoint(bags, sums, shifts, observed) for bags in apart]
        return Posterior(fit, sums, observed, links, layers, errors)

    @cached_property
    def make_up(self) -> MakeUpEffect:
        return MakeUpEffect.of(self.sums, self.layers, self.links).apart_from_scale(self.sums, self.weighed)

    @cached_property
    def response(self) -> Matrix:
        """J"""
        response = side_by_side(fastest(self.sums.response), self.make_up.response(self.sums))
        return _expected(response, self.fit, self.sums)

    def weighed(self, columns: Matrix) -> Matrix:
        """The inverse of the errors' covariance times `columns` [bags * outputs, any]."""
        if isinstance(self.errors[0].precision, np.ndarray):
            return self.errors[0].precision @ dense(columns)
        return self._sparse_precision @ columns

    @cached_property
    def _sparse_precision(self) -> sparse.csr_array:
        order = np.argsort(np.concatenate([errors.totals for errors in self.errors]))
        return sparse.block_diag([errors.precision for errors in self.errors], "csr")[order][:, order]

    @cached_property
    def residuals(self) -> np.ndarray:
        return (self.observed.values - self.sums.predicted).ravel()

    @cached_property
    def weighed_residuals(self) -> np.ndarray:
        return self.weighed(self.residuals)

    @cached_property
    def weighed_response(self) -> Matrix:
        return self.weighed(self.response)

    @cached_property
    def precision(self) -> np.ndarray:
        information = cross(self.response, self.weighed_response)
        return np.eye(len(information)) + information

    @cached_property
    def covariance(self) -> np.ndarray:
        """The effects' posterior covariance.

        The basis turns the features' part, [effects * outputs], into the weights'.
        """
        return linalg.inv(self.precision)

    @cached_property
    def gradient(self) -> np.ndarray:
        """The gradient of the log posterior at the fit, with the features' prior centred there."""
        gradient = self.response.T @ self.weighed_residuals
        gradient[-1] += FRACTION_MEAN / FRACTION_DEVIATION
        return gradient

    @cached_property
    def step(self) -> np.ndarray:
        """From the fit to the estimate, in which the features' effects keep their tuned penalty."""
        # A fit takes all rows to vary alike, so where they do not, it has not weighed the totals rightly.
        is_fitted = np.repeat(~self.fit.held_out, self.sums.outputs) & (self.fit.dispersion is None)
        resisted = (self.response.T @ (self.weighed_residuals * is_fitted))[:-1]
        undone = linalg.solve(self.precision[:-1, :-1], resisted, assume_a="pos")
        return self.covariance @ self.gradient - np.r_[undone, 0]

    @cached_property
    def reports(self) -> list[np.ndarray]:
        """The layers that are a whole grouping. Bags that overlap do not divide the rows into groups."""
        counts = np.bincount(grouping := self.fit.totals.grouping)
        return [bags for bags in self.layers if len(bags) == counts[grouping[bags[0]]]]

    def hidden(self, errors: Errors) -> np.ndarray:
        """For each total, its bag's hidden effect if that alone gave the rows a standard deviation of 1."""
        sizes = self.sums.sizes
        rows = max(sizes[layer].sum() for layer in self.layers)
        return np.repeat(np.sqrt(rows / np.maximum(sizes[errors.bags], 1e-12)), self.sums.outputs)

    @cached_property
    def beliefs(self) -> Beliefs:
        totals, sums, errors = self.fit.totals, self.sums, self.errors[0]
        misread = scale_columns(errors.sampling, self.hidden(errors)).T @ self.weighed_response[errors.totals]
        return Beliefs(
            replace(self.fit, totals=totals.take(np.zeros(0, int)), held_out=np.zeros(0, bool)),
            self.make_up.without_bags(),
            sums.predicted.sum(axis=0) / sums.sizes.sum(),
            self.covariance,
            self.step,
            cross(misread, misread),
            float(self.observed.evident_shifts[np.unique(totals.grouping)].min()),
            np.array([self.observed.shifts[totals.grouping[bags[0]]] for bags in self.reports]),
            np.array([totals.sizes[bags].min() for bags in self.reports]),
        )


def _expected(columns: Matrix, fit: Fit, sums: BagSums) -> Matrix:
    """From sums over each bag's rows to what its total expects: nearer the average, if they are a sample."""
    if fit.scatter is None:
        return columns
    by_bag = dense(columns).reshape(len(sums), -1)
    average = np.outer(sums.sizes, by_bag.sum(axis=0) / sums.sizes.sum())
    return (average + reliabilities(fit.totals, fit.scatter)[:, None] * (by_bag - average)).reshape(
        columns.shape
    )
