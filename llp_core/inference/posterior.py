"""The totals as a Gaussian linear model near the fit, and what they leave unknown of the features' effects.

With C = A D A' and T the variances of the bags' shifts, the totals' errors have the covariance
C + C T C + noise. With J the totals' response to the effects, the effects have the posterior precision
I + J' covariance^-1 J.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Matrix, dense
from llp_core.inference.blocks import block_diagonal, cross, fastest, inverses, plus_diagonal, positions
from llp_core.inference.fit import Fit
from llp_core.inference.layers import overlaps, split_into_layers
from llp_core.inference.observed import Observed
from llp_core.inference.sums import BagSums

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
    precision: Matrix

    @staticmethod
    def of_disjoint(bags: np.ndarray, sums: BagSums, shifts: np.ndarray, noise: np.ndarray) -> Errors:
        sampling = sums.derivatives[bags]
        covariance = sampling + shifts[bags, None, None] * sampling @ sampling
        floor = _JITTER * covariance.max(axis=(1, 2))[:, None]
        precision = inverses(plus_diagonal(covariance, noise[bags] + floor))
        totals, shifts = positions(bags, sums.outputs), np.repeat(shifts[bags], sums.outputs)
        return Errors(bags, totals, block_diagonal(sampling), shifts, block_diagonal(precision))

    @staticmethod
    def of_all(sums: BagSums, shifts: np.ndarray, noise: np.ndarray) -> Errors:
        sampling, shifts = sums.shared.toarray(), np.repeat(shifts, sums.outputs)
        covariance = sampling + (sampling * shifts) @ sampling
        covariance[np.diag_indices_from(covariance)] += noise.ravel() + _JITTER * covariance.diagonal()
        precision = linalg.inv(covariance, assume_a="pos", overwrite_a=True)
        return Errors(np.arange(len(sums)), np.arange(len(sampling)), sampling, shifts, precision)


@dataclass(frozen=True)
class Posterior:
    fit: Fit
    sums: BagSums
    response: Matrix
    """J"""
    observed: Observed
    overlap: bool
    layers: list[np.ndarray]
    errors: list[Errors]
    """One for all the totals, or one for each layer where they are too many and overlap."""

    @staticmethod
    def of(fit: Fit, sums: BagSums) -> Posterior:
        totals, held_out = fit.totals, fit.held_out
        response = fastest(sums.response)
        fitted = sparse.diags_array(np.repeat(~held_out, sums.outputs).astype(float)) @ response
        observed = Observed.of(totals, sums.predicted, sums.derivatives, fitted)
        links, shifts = overlaps(sums), observed.shifts[totals.grouping]
        layers = split_into_layers(links, totals.grouping)
        if links.nnz and totals.low.size <= MOST_JOINT_TOTALS:
            errors = [Errors.of_all(sums, shifts, observed.noise)]
        else:
            apart = layers if links.nnz else [np.arange(len(totals))]
            errors = [Errors.of_disjoint(bags, sums, shifts, observed.noise) for bags in apart]
        return Posterior(fit, sums, response, observed, bool(links.nnz), layers, errors)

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
    def weighed_residuals(self) -> np.ndarray:
        return self.weighed((self.observed.values - self.sums.predicted).ravel())

    @cached_property
    def weighed_response(self) -> Matrix:
        return self.weighed(self.response)

    @cached_property
    def precision(self) -> np.ndarray:
        information = cross(self.response, self.weighed_response)
        return np.eye(len(information)) + information

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the effects: [effects * outputs] on each side. The basis turns it into that of the weights."""
        return linalg.inv(self.precision)
