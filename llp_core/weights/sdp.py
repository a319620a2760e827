"""Choosing the weights' covariance W, so that generalized bags count errors on every proxy alike."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from llp_core.errors import InputError
from llp_core.settings import SolveSettings
from llp_core.weights import conic, descent
from llp_core.weights.moments import Moments
from llp_core.weights.problem import WeightProblem

# Clarabel's cost grows with the sixth power of the distributions; past these sizes descent takes over.
_CONIC_DISTRIBUTIONS = 24
_CONIC_COEFFICIENTS = 120_000

_EXACT_COST = 1e5
_EXACT_MISS = 1e-3
_IGNORED_FRACTION = 1e-3
_DISTORTION = 0.1


@dataclass(frozen=True)
class Weights:
    raw_matrix: np.ndarray
    """W as solved, to which the certificate refers."""
    exact_feasible: bool | None
    """Whether some W, balanced if that was asked for, gives M(W) = I. None where it was not tried."""
    status: str
    eigenvalues: np.ndarray
    """The eigenvalues of M(W), ascending. They are all 1 where the bags are isotropic, which is the aim."""
    plain_eigenvalues: np.ndarray
    """The same for single bags from a uniformly chosen distribution, scaled to a mean of one."""
    sample_size_bound: float
    warnings: tuple[str, ...]

    @property
    def matrix(self) -> np.ndarray:
        """W divided by its trace, for training."""
        return self.raw_matrix / np.trace(self.raw_matrix)

    def to_json(self) -> dict[str, Any]:
        return {
            "W": self.matrix.tolist(),
            "certificate": {
                "problem": "exact" if self.exact_feasible else "relaxed",
                "exact_feasible": self.exact_feasible,
                "status": self.status,
                "trace": float(np.trace(self.raw_matrix)),
                "eigenvalues": self.eigenvalues.tolist(),
                "plain_eigenvalues": self.plain_eigenvalues.tolist(),
                "condition": _condition(self.eigenvalues),
                "plain_condition": _condition(self.plain_eigenvalues),
                "sample_size_bound": {"generalized_bags": self.sample_size_bound, "delta": _DISTORTION},
            },
            "warnings": list(self.warnings),
        }


def solve_weights(moments: Moments, settings: SolveSettings) -> Weights:
    """Minimise tr W subject to M(W) = I or, where that is infeasible, with a cost on each miss.

    >>> two_copies = Moments(np.full((2, 2), 0.5), np.array([[[0.5, 0.25], [0.25, 0.5]]] * 2))
    >>> solve_weights(two_copies, SolveSettings()).raw_matrix.round(3).tolist()
    [[2.0, -2.0], [-2.0, 2.0]]
    """
    if not (np.isfinite(moments.means).all() and np.isfinite(moments.second_moments).all()):
        raise InputError("The bags' moments hold NaN or infinity. Every distribution needs at least one bag.")
    held = np.flatnonzero(np.einsum("iuu->u", moments.second_moments))
    if not len(held):
        raise InputError("No bag holds a row of any proxy, so there is nothing to solve the weights on.")
    problem = _pose(moments.over(held), settings)

    solution = None if settings.mode == "relaxed" else _solve_exact(problem)
    exact_feasible = None if settings.mode == "relaxed" else solution is not None
    if solution is None and settings.mode == "exact":
        balanced = " with solve.balance on" if settings.balance else ""
        raise InputError(
            f"solve.mode is exact, but no W makes these bags isotropic{balanced}. Set it to auto."
        )
    weights, status = solution or _solve(problem)

    eigenvalues = np.linalg.eigvalsh(problem.moments.combine(weights)).clip(0)
    if eigenvalues[-1] < 1e-4:
        raise InputError(
            f"The relaxed SDP's best W is 0, which would discard every bag: a diagonal penalty of "
            f"{problem.costs[0, 0]:g} is too small for {len(held)} proxies. "
            "Raise solve.diagonal_penalty, or use fewer proxies."
        )
    plain = np.linalg.eigvalsh(problem.moments.second_moments.mean(axis=0)).clip(0)
    return Weights(
        raw_matrix=weights,
        exact_feasible=exact_feasible,
        status=status,
        eigenvalues=eigenvalues,
        plain_eigenvalues=plain / plain.mean(),
        sample_size_bound=_sample_size_bound(problem.moments, weights),
        warnings=_warnings(weights, absent=moments.means.shape[1] - len(held)),
    )


def _pose(moments: Moments, settings: SolveSettings) -> WeightProblem:
    proxies = moments.means.shape[1]
    costs = np.full((proxies, proxies), settings.off_diagonal_penalty / 2)
    np.fill_diagonal(costs, settings.diagonal_penalty or 2 * proxies + 1)
    return WeightProblem(moments, costs, settings.balance)


def _solve(problem: WeightProblem) -> tuple[np.ndarray, str]:
    small = problem.distributions <= _CONIC_DISTRIBUTIONS and problem.coefficients <= _CONIC_COEFFICIENTS
    return conic.solve(problem) if small else descent.solve(problem)


def _solve_exact(problem: WeightProblem) -> tuple[np.ndarray, str] | None:
    """M(W) = I by a heavy cost on each miss, or None where a miss remains.

    As hard constraints, the equations often allow only singular W, on which Clarabel fails.
    """
    weights, status = _solve(replace(problem, costs=np.full_like(problem.costs, _EXACT_COST * problem.unit)))
    return (weights, status) if np.abs(problem.misses(weights)).max() <= _EXACT_MISS else None


def _sample_size_bound(moments: Moments, weights: np.ndarray) -> float:
    """tr W k^2 n log n / delta^2. The mean square norm of a bag's proxy counts replaces n if larger."""
    distributions, proxies = moments.means.shape
    norms = np.maximum(np.einsum("iuu->i", moments.second_moments), proxies)
    return float(np.trace(weights) * distributions * norms.sum() * np.log(max(proxies, 2)) / _DISTORTION**2)


def _condition(eigenvalues: np.ndarray) -> float | None:
    singular = eigenvalues[0] <= 1e-12 * eigenvalues[-1]
    return None if singular else float(eigenvalues[-1] / eigenvalues[0])


def _warnings(weights: np.ndarray, absent: int) -> tuple[str, ...]:
    warnings = []
    ignored = np.flatnonzero(np.diag(weights) < _IGNORED_FRACTION * weights.max())
    if len(ignored):
        warnings.append(
            f"W all but ignores the bags of distribution {', '.join(map(str, ignored))}. "
            "Set solve.balance to true to train on them."
        )
    if absent:
        warnings.append(f"No bag holds a row of {absent} of the proxies, so W was solved without them.")
    return tuple(warnings)
