"""The counts as a Gaussian linear model, near a fitted one.

With J the Jacobian of the bags' sums in the weights, counts = J w + error. The error's covariance is that of
the rows' labels, A D A', plus the stated noise, plus a shift of each whole bag that no feature explains.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import cg

from llp_core.arrays import NUMPY, Array, Matrix, dense, scale_columns
from llp_core.data.problem import Problem
from llp_core.errors import SolverError
from llp_core.linearisation.blocks import column_blocks, gram
from llp_core.linearisation.curvature import root_with_intercept
from llp_core.linearisation.shifts import Residuals
from llp_core.linearisation.sums import BagSums, Chunk
from llp_core.models.predictor import Predictor
from llp_core.objectives.penalty import Penalty

_DISCRETENESS, _DISCRETENESS_OF_AMOUNTS = 0.001, 0.1
"""Variance added to an exact total, since a normal fits a count of 0 or 1 rows badly. With less, rare
purchases are learned by heart. With more, small bags of a rare class seem to tell nothing.
Set on seeds 7 and 8 of the recovery grid."""
_FEW_BAGS, _DRAWS = 1000, 64


@dataclass(frozen=True)
class Usage:
    """For some random effects: their squared estimates, and how many of them the counts determine."""

    squares: np.ndarray
    determined: np.ndarray


@dataclass(frozen=True)
class WeightLikelihood:
    """The log likelihood of the weights w and the intercept is gradient.w - w' information w / 2."""

    information: np.ndarray
    gradient: np.ndarray

    def usage(self, variances: np.ndarray) -> Usage:
        """The weights' `Usage`, where their prior has these `variances`."""
        deviations = np.sqrt(np.r_[variances, 1])
        covariance = np.linalg.inv(
            np.eye(len(deviations)) + self.information * deviations * deviations[:, None]
        )
        weights = deviations * (covariance @ (deviations * self.gradient))
        return Usage(weights[:-1] ** 2, 1 - covariance.diagonal()[:-1])


@dataclass(frozen=True)
class Linearised:
    jacobian: Matrix
    """[bags, width + 1], in weights that the base penalty makes standard normal."""
    targets: np.ndarray
    row_covariance: sparse.csr_array
    """A D A'"""
    noise: np.ndarray

    @staticmethod
    def at(
        problem: Problem, predictor: Predictor, output: int, base: Penalty, blur: Array = 0.0
    ) -> Linearised:
        """Linearises one class against the rest. `blur` is as `Totals.equivalent` takes it."""
        totals, family = problem.totals, problem.totals.family
        logits = predictor.logits(problem.design)
        means = family.mean(NUMPY, logits)
        counts, noise = (part[:, output] for part in totals.equivalent(problem.total(means), blur))
        # The intercept has a wide prior about 0, but an amount's level can be anything.
        learned = (
            logits - predictor.offset(problem.design) - (family.link(totals.rate) if family.is_amount else 0)
        )
        own = family.marginal.link(means[:, [output]])
        weights = (np.ones_like(own) * problem.row_weights)[:, 0]
        offset = own - learned[:, [output]]
        chunk = Chunk(family.marginal, own, problem.membership, np.zeros(0), weights, offset=offset)
        sums = BagSums.of(chunk, problem.design, root_with_intercept(base))
        least = _DISCRETENESS_OF_AMOUNTS if family.is_amount else _DISCRETENESS
        noise = noise + totals.extra_variance[:, output] + least * ~totals.is_uncertain[:, output]
        return Linearised(sums.response, counts + (sums.pulls - sums.predicted)[:, 0], sums.shared, noise)

    def signal(self, variances: np.ndarray) -> np.ndarray:
        """The covariance of J w, where the weights have `variances` [width]."""
        deviations = np.sqrt(np.r_[variances, 1])
        return gram((columns, scale_columns(block, deviations[columns])) for columns, block in self._blocks)

    @cached_property
    def _blocks(self) -> list[tuple[np.ndarray, Matrix]]:
        return list(column_blocks(self.jacobian))

    def error(self, shifts: np.ndarray, dispersion: float = 1.0) -> sparse.csr_array:
        """The errors' covariance, where each bag's logits shift together with variance `shifts` [bags].

        The rows have `dispersion` times their family's variance.
        """
        rows = self.row_covariance
        return dispersion * rows + sparse.diags_array(self.noise + shifts * rows.diagonal() ** 2)

    def usage(
        self, variances: np.ndarray, shifts: np.ndarray, dispersion: float = 1.0
    ) -> tuple[Usage, Usage, Residuals]:
        """The `Usage` of the weights and of the rows' errors, and the residuals that show the bags' shifts.

        The marginal likelihood is greatest where each variance equals squares / determined (MacKay's rule).
        The number determined follows from the squares that counts drawn from the model itself would give.
        For a few bags one draw along each axis makes that exact. For many, some random draws suffice.
        """
        bags, error = len(self.targets), self.error(shifts, dispersion)
        factor = _cholesky(self.signal(variances) + dense(error))
        solve = partial(linalg.solve_triangular, factor, lower=True, check_finite=False)
        draws = np.eye(bags)
        if bags > _FEW_BAGS:
            draws = np.random.default_rng(0).choice([-1.0, 1.0], (bags, _DRAWS)) / np.sqrt(_DRAWS)
        gradients = solve(np.c_[solve(self.targets), draws], trans="T")
        by_weight = np.zeros((self.jacobian.shape[1], 2))
        for columns, block in self._blocks:
            by_weight[columns] = _real_and_drawn((block.T @ gradients) ** 2)
        by_row = _real_and_drawn(gradients * (self.row_covariance @ gradients)).sum(axis=0)
        kinds = (variances, by_weight[:-1].T), (dispersion, by_row)
        weights, rows = (Usage(variance**2 * real, variance * drawn) for variance, (real, drawn) in kinds)
        (real, drawn), own, slopes = (
            _real_and_drawn(gradients**2).T,
            error.diagonal(),
            self.row_covariance.diagonal(),
        )
        return weights, rows, Residuals(own**2 * real, own * drawn, dispersion * slopes, self.noise, slopes)

    def logit_variances(self, variances: np.ndarray, shifts: np.ndarray, dispersion: float) -> np.ndarray:
        """[bags]: the posterior variance of each bag's mean logit, from fits to simulated counts."""
        random, signal, error = (
            np.random.default_rng(0),
            self.signal(variances),
            self.error(shifts, dispersion),
        )
        weights = np.sqrt(np.r_[variances, 1])[:, None] * random.normal(size=(len(variances) + 1, _DRAWS))
        sums = self.jacobian @ weights
        counts = sums + np.sqrt(error.diagonal())[:, None] * random.normal(size=sums.shape)
        misses = sums - signal @ linalg.cho_solve((_cholesky(signal + dense(error)), True), counts)
        return np.mean(misses**2, axis=1) / self.row_covariance.diagonal() ** 2

    def evidence(self, shifts: np.ndarray, dispersion: float) -> WeightLikelihood:
        """What the counts say of the weights. Its cost grows with the width, and hardly with the bags."""
        error = self.error(shifts, dispersion)
        scaling, jacobian = sparse.diags_array(1 / error.diagonal()), dense(self.jacobian)
        solved = np.array([cg(error, column, rtol=1e-4, maxiter=50, M=scaling)[0] for column in jacobian.T])
        information = solved @ jacobian
        return WeightLikelihood((information + information.T) / 2, solved @ self.targets)


def _real_and_drawn(squares: np.ndarray) -> np.ndarray:
    return np.c_[squares[:, 0], squares[:, 1:].sum(axis=1)]


def _cholesky(covariance: np.ndarray) -> np.ndarray:
    covariance[np.diag_indices_from(covariance)] *= 1 + 1e-11
    try:
        return linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise SolverError(
            "The counts' covariance is singular. Look for huge values among the features."
        ) from None
