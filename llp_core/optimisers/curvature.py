"""How bag sums respond to a linear model's weights, and the preconditioner that follows from it."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Matrix, dense
from llp_core.data.problem import Problem
from llp_core.objectives.penalty import Penalty

MOST_FACTORED = 2500
"""The side of the largest dense matrix that is worth factoring."""
_INTERCEPT_SCALE = 10.0
_DENSE_SHARE = 0.03
_BLOCK_ENTRIES = 1 << 24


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
