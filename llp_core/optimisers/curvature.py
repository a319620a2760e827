"""How bag sums respond to a linear model's weights, and the preconditioner that follows from it."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Matrix, dense
from llp_core.data.problem import Problem
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.tilts import class_covariances, with_noise

MOST_FACTORED = 2500
"""The side of the largest dense matrix that is worth factoring."""
_INTERCEPT_SCALE = 10.0
_DENSE_SHARE = 0.03
_BLOCK_ENTRIES = 1 << 24
_ROWS_AT_ONCE = 1 << 15
_MOST_COUPLED_WEIGHTS, _MOST_COUPLED_ENTRIES = 1000, 1 << 22


def jacobian_of(problem: Problem, variances: np.ndarray, root: sparse.csr_array) -> sparse.csr_array:
    """[bags, width + 1]: the derivative of each bag's sum in u, where (weights, intercept) = `root` u."""
    weighted = problem.weighted(variances)
    jacobian = [sparse.csr_array(weighted @ problem.design), sparse.csr_array(weighted.sum(axis=1)[:, None])]
    return sparse.hstack(jacobian, format="csr") @ root


def root_with_intercept(penalty: Penalty) -> sparse.csr_array:
    return sparse.block_diag([penalty.root(), sparse.csr_array([[_INTERCEPT_SCALE]])], format="csr")


def column_blocks(matrix: sparse.sparray) -> Iterator[tuple[np.ndarray, Matrix]]:
    """The columns that are not empty, some at a time. Well-filled ones come dense, for BLAS."""
    columns = sparse.csc_array(matrix)
    side, entries = columns.shape[0], np.diff(columns.indptr)
    filled = entries > _DENSE_SHARE * side
    for is_dense, chosen in (
        (True, np.flatnonzero(filled)),
        (False, np.flatnonzero(~filled & (entries > 0))),
    ):
        for first in range(0, len(chosen), _BLOCK_ENTRIES // side):
            part = chosen[first : first + _BLOCK_ENTRIES // side]
            yield part, columns[:, part].toarray() if is_dense else columns[:, part]


def gram(matrix: sparse.sparray) -> np.ndarray:
    """matrix matrix'"""
    product = np.zeros((matrix.shape[0], matrix.shape[0]))
    for _, block in column_blocks(matrix):
        product += dense(block @ block.T)
    return product


def gauss_newton(
    problem: Problem, variances: np.ndarray, curvature: np.ndarray, root: sparse.csr_array
) -> Callable[[np.ndarray], np.ndarray]:
    """The inverse of J' diag(curvature) J + penalty, on [width + 1, outputs]; its diagonal's where large."""
    jacobian = sparse.diags_array(np.sqrt(curvature)) @ jacobian_of(problem, variances, root)
    if min(jacobian.shape) > MOST_FACTORED:
        diagonal = 1 + jacobian.power(2).sum(axis=0)[:, None]
        return lambda gradient: root @ (root.T @ gradient / diagonal)
    by_bags = jacobian.shape[0] < jacobian.shape[1]
    system = gram(jacobian if by_bags else jacobian.T)
    system[np.diag_indices_from(system)] += 1 + 1e-12 * system.max()
    factor = linalg.cho_factor(system, overwrite_a=True, check_finite=False)

    def solve(gradient: np.ndarray) -> np.ndarray:
        white = root.T @ gradient
        if by_bags:
            return root @ (
                white - jacobian.T @ linalg.cho_solve(factor, jacobian @ white, check_finite=False)
            )
        return root @ linalg.cho_solve(factor, white, check_finite=False)

    return solve


def can_couple_classes(problem: Problem) -> bool:
    """Whether there are several outputs, and `gauss_newton_for_classes` is cheap."""
    weights, outputs = (problem.design.shape[1] + 1) * problem.totals.outputs, problem.totals.outputs
    entries = len(problem.totals) * outputs * weights
    return outputs > 1 and weights <= _MOST_COUPLED_WEIGHTS and entries <= _MOST_COUPLED_ENTRIES


def gauss_newton_for_classes(
    problem: Problem, means: np.ndarray, noise: np.ndarray, root: sparse.csr_array
) -> Callable[[np.ndarray], np.ndarray]:
    """As `gauss_newton` for a likelihood, but with each class's own curvature and the terms between classes.

    One curvature for all classes takes many times the steps where some are far rarer than others.
    """
    (bags, outputs), membership = noise.shape, problem.membership.tocsc()
    weights = np.broadcast_to(problem.row_weights, (len(means), 1))
    blocks = np.zeros((bags * (problem.design.shape[1] + 1), outputs, outputs))
    for rows in (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(means), _ROWS_AT_ONCE)):
        inputs = _inputs_by_bag(problem.design[rows], membership[:, rows])
        blocks += class_covariances(means[rows], inputs, weights[rows])
    blocks = blocks.reshape(bags, -1, outputs**2)
    covariances = with_noise(blocks[:, -1].reshape(bags, outputs, outputs), noise)
    jacobian = (root.T.toarray() @ blocks).reshape(bags, -1, outputs).transpose(0, 2, 1)
    white = (np.linalg.inv(np.linalg.cholesky(covariances)) @ jacobian).reshape(bags * outputs, -1)
    system = white.T @ white
    system[np.diag_indices_from(system)] += 1 + 1e-12 * system.max()
    factor = linalg.cho_factor(system, overwrite_a=True, check_finite=False)

    def solve(gradient: np.ndarray) -> np.ndarray:
        step = linalg.cho_solve(factor, (root.T @ gradient).ravel(), check_finite=False)
        return root @ step.reshape(gradient.shape)

    return solve


def _inputs_by_bag(design: Matrix, membership: sparse.csc_array) -> sparse.csr_array:
    """[bags * (width + 1), rows]: for each bag, the inputs of its own rows and then a constant."""
    (rows, width), members = design.shape, membership.tocoo()
    inputs = sparse.hstack([sparse.csr_array(design), np.ones((rows, 1))], "csr")[members.col].tocoo()
    places = members.row[inputs.row] * (width + 1) + inputs.col, members.col[inputs.row]
    return sparse.csr_array((inputs.data, places), (membership.shape[0] * (width + 1), rows))
