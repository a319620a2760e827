"""The totals as a Gaussian linear model near the fit, and what they leave unknown of the effects.

With C = A D A' and T the variances of the bags' shifts, the totals' errors have the covariance
C + C T C + noise. With J the totals' response to the effects, the totals hold the information
J' covariance^-1 J. The features' effects come first, and last that of the bags' make-up.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Matrix, dense, fastest, scale_columns
from llp_core.inference.effects import Effects
from llp_core.inference.fit import Fit
from llp_core.inference.layers import overlaps, split_into_layers
from llp_core.inference.observed import Observed
from llp_core.inference.response import Response
from llp_core.inference.within import MakeUpEffect
from llp_core.linearisation.blocks import (
    block_diagonal,
    inverses,
    per_output,
    plus_diagonal,
    positions,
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
    effects: Effects
    level: np.ndarray
    """[outputs, effects]: how the effects move the logits of the average row."""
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
    of_features: Response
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
        response = Response((_expected(fastest(sums.response), fit, sums),))
        unseen = sums.predicted - _expected(sums.predicted, fit, sums)
        observed = Observed.of(
            totals, sums.predicted, sums.derivatives, response, fit.held_out, unseen, fit.least_shifts
        )
        shifts = observed.shifts.likeliest[totals.grouping]
        if links.nnz and totals.low.size <= MOST_JOINT_TOTALS:
            errors = [Errors.of_all(sums, shifts, observed)]
        else:
            apart = (
                sorted(layers, key=lambda bags: -sums.sizes[bags].sum())
                if links.nnz
                else [np.arange(len(totals))]
            )
            errors = [Errors.of_disjoint(bags, sums, shifts, observed) for bags in apart]
        return Posterior(fit, sums, response, observed, links, layers, errors)

    @cached_property
    def make_up(self) -> MakeUpEffect:
        shifts = self.observed.shifts.most[self.fit.totals.grouping]
        effect = MakeUpEffect.of(self.sums, self.layers, self.links, shifts)
        return effect.apart_from_scale(self.sums, self.weighed)

    @cached_property
    def response(self) -> Response:
        return self.of_features.beside(_expected(self.make_up.response(self.sums), self.fit, self.sums))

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

    @property
    def information(self) -> np.ndarray:
        precision = self.errors[0].precision
        runs = self.response.runs(precision if isinstance(precision, np.ndarray) else self._sparse_precision)
        return reduce(np.add, (self.response.rows(run).T @ weighed for run, weighed in runs))

    @cached_property
    def effects(self) -> Effects:
        # A fit takes all rows to vary alike, so where they do not, it has not weighed the totals rightly.
        is_fitted = np.repeat(~self.fit.held_out, self.sums.outputs) & (self.fit.dispersion is None)
        gradient, resisted = self.response.times(
            self.weighed_residuals * np.array([np.ones_like(is_fitted), is_fitted])
        )
        return Effects(
            self.information,
            gradient,
            resisted[:-1],
            self.fit.priors,
            self.make_up.spread,
            self.make_up.imitable,
        )

    def level(self, response: Response) -> np.ndarray:
        """[outputs, effects]: how effects with this `response` of the totals move the average logits."""
        outputs = self.sums.outputs
        overall = response.times(per_output(np.ones((1, len(self.sums))), outputs))
        return np.linalg.pinv(self.sums.slopes.sum(axis=0), 1e-9) @ overall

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
        misread = scale_columns(errors.sampling, self.hidden(errors)).T @ errors.precision
        return Beliefs(
            replace(self.fit, totals=totals.take(np.zeros(0, int)), held_out=np.zeros(0, bool)),
            self.make_up.without_bags(),
            sums.predicted.sum(axis=0) / sums.sizes.sum(),
            self.effects,
            self.level(self.response),
            self.response.gram(misread, errors.totals),
            float(self.observed.shifts.least[np.unique(totals.grouping)].min()),
            np.array([self.observed.shifts.likeliest[totals.grouping[bags[0]]] for bags in self.reports]),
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
