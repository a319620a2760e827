"""The curvature of a linear model's loss, as a preconditioner for L-BFGS."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Array, Matrix, dense
from llp_core.data.parts import Part
from llp_core.data.problem import Problem, SplitProblem
from llp_core.data.totals import Totals
from llp_core.families import Family
from llp_core.linearisation.blocks import column_blocks, gram, row_products
from llp_core.linearisation.sums import response_of
from llp_core.methods import Method
from llp_core.models.network import Network
from llp_core.objectives.batch import NOISE_FLOOR
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.tilts import class_covariances, with_noise

Solve = Callable[[np.ndarray], np.ndarray]

_SKETCHED_BAGS, _BLOCK, _PROBES = 2000, 500, 12
_MOST_FACTORED = 2500
"""The side of the largest dense matrix that is worth factoring."""
_INTERCEPT_SCALE = 10.0
_ROWS_AT_ONCE = 1 << 15
_MOST_COUPLED_WEIGHTS, _MOST_COUPLED_ENTRIES = 1000, 1 << 22


def root_with_intercept(penalty: Penalty) -> sparse.csr_array:
    return sparse.block_diag([penalty.root(), sparse.csr_array([[_INTERCEPT_SCALE]])], format="csr")


def is_factorable(bags: int, width: int) -> bool:
    return min(bags, width + 1) <= _MOST_FACTORED


def preconditioner_of(
    sample: Problem, whole: SplitProblem, network: Network, method: Method, penalty: Penalty, rough: bool
) -> Solve:
    """Roughly the inverse Hessian of a linear model's loss on the `whole` problem.

    It is the Gauss-Newton matrix J' diag(curvature) J + penalty. `sample` holds some or all of the bags.
    """
    # A preconditioner needs some penalty, even where the fit has none.
    root = root_with_intercept(
        penalty if penalty.strength > 0.01 else Penalty.of(0.01, len(penalty.ridge), ())
    )
    bags = len(whole.totals)
    if method.by_row and not method.needs_row_labels:  # labelled rows are bags of one
        return _by_rows(sample, network, whole.totals.sizes.sum() / sample.totals.sizes.sum(), root)
    if rough or len(sample.totals) < bags:
        return _sketched(sample, whole, network, method, root)
    means = network.means(sample.design)
    if method.is_likelihood and not method.by_row and _can_couple_classes(sample):
        return _for_classes(sample, means, _noise(sample.totals, sample.total(means)) + NOISE_FLOOR, root)
    jacobian = _weighed_jacobian(sample, means, method, root)
    by_bags = bags < jacobian.shape[1]
    inverse = _inverse(gram(column_blocks(jacobian if by_bags else jacobian.T)))

    def solve(white: np.ndarray) -> np.ndarray:
        return white - jacobian.T @ inverse(jacobian @ white) if by_bags else inverse(white)

    return lambda gradient: root @ solve(root.T @ gradient)


def _sketched(
    sample: Problem, whole: SplitProblem, network: Network, method: Method, root: sparse.csr_array
) -> Solve:
    """A block for the weights with the most curvature, from some bags, and a diagonal for the others."""
    sums, variances = whole.sums(network.layers)
    scales = np.sqrt(_curvature(whole.totals, sums, variances.mean(axis=1), method))[:, None]
    probes = scales * np.random.default_rng(0).choice([-1.0, 1.0], (len(scales), _PROBES))

    def probed(part: Part, design: Array) -> list[np.ndarray]:
        """J' times random signs, whose squares estimate the diagonal."""
        slopes = part.weights * _mean_variance(network.family, network.means(design))[:, None]
        by_row = slopes * part.spread(probes)
        return [np.vstack([(by_row.T @ design).T, by_row.sum(axis=0)])]

    diagonal = np.mean((root.T @ whole.parts.sum(probed, whole.designs)[0]) ** 2, axis=1)

    some = sample.take(np.arange(0, len(sample.totals), -(-len(sample.totals) // _SKETCHED_BAGS))).covered()
    jacobian = _weighed_jacobian(some, network.means(some.design), method, root)
    seen = row_products(jacobian.T, jacobian.T)
    scale = np.median((diagonal / (seen + 1e-300))[np.argsort(-seen)[: min(_BLOCK, np.count_nonzero(seen))]])
    block = np.argsort(-np.minimum(diagonal, scale * seen), kind="stable")[:_BLOCK]
    # The bags may miss most of a weight's curvature, which would make its steps too long.
    unseen = np.maximum(diagonal / 4 - scale * seen, 0)[block]
    diagonal = np.clip(scale * seen, diagonal, 3 * diagonal)  # a few probes may fall far short
    values, axes = np.linalg.eigh(scale * gram(column_blocks(jacobian[:, block].T)) + np.diag(unseen))
    by_class = variances.sum(axis=0) / variances.sum(axis=0).mean()

    def solve(gradient: np.ndarray) -> np.ndarray:
        white = root.T @ gradient
        step = white / (1 + np.outer(diagonal, by_class))
        step[block] = axes @ (axes.T @ white[block] / (1 + np.outer(np.maximum(values, 0), by_class)))
        return root @ step

    return solve


def _by_rows(sample: Problem, network: Network, scale: float, root: sparse.csr_array) -> Solve:
    """For a loss of single rows, in which the `sample` stands for `scale` times as many."""
    variances = _mean_variance(network.family, network.means(sample.design))
    deviations = np.sqrt(scale * sample.weighted(variances).sum(axis=0))
    jacobian = response_of(sparse.eye_array(len(variances)), deviations[:, None, None], sample.design, root)
    if not is_factorable(*[jacobian.shape[1]] * 2):
        diagonal = 1 + row_products(jacobian.T, jacobian.T)[:, None]
        return lambda gradient: root @ (root.T @ gradient / diagonal)
    inverse = _inverse(dense(jacobian.T @ jacobian))
    return lambda gradient: root @ inverse(root.T @ gradient)


def _weighed_jacobian(problem: Problem, means: np.ndarray, method: Method, root: sparse.csr_array) -> Matrix:
    variances = _mean_variance(problem.totals.family, means)
    curvature = _curvature(problem.totals, problem.total(means), problem.total(variances), method)
    groups = sparse.diags_array(np.sqrt(curvature)) @ problem.membership
    return response_of(groups, (problem.row_weights * variances[:, None])[:, None], problem.design, root)


def _mean_variance(family: Family, means: np.ndarray) -> np.ndarray:
    return family.variance(means).mean(axis=1) + 1e-4


def _curvature(totals: Totals, sums: np.ndarray, variances: np.ndarray, method: Method) -> np.ndarray:
    """Roughly, the loss's second derivative in each bag's sum."""
    if method.is_likelihood:
        return 1 / (variances + _noise(totals, sums).mean(axis=1) + 1e-12)
    return 1 / (
        np.where(method.weighs_bags == "by size", totals.sizes, totals.sizes.mean()) * totals.row_variance
    )


def _noise(totals: Totals, sums: np.ndarray) -> np.ndarray:
    """[bags, outputs]: the variance of each total beyond that of its rows' labels."""
    return totals.equivalent(sums)[1] + totals.extra_variance


def _inverse(information: np.ndarray) -> Solve:
    """Of the identity plus `information`."""
    information[np.diag_indices_from(information)] += 1 + 1e-12 * information.max()
    factor = linalg.cho_factor(information, overwrite_a=True, check_finite=False)
    return partial(linalg.cho_solve, factor, check_finite=False)


def _can_couple_classes(problem: Problem) -> bool:
    """Whether there are several outputs, and `_for_classes` is cheap."""
    weights, outputs = (problem.design.shape[1] + 1) * problem.totals.outputs, problem.totals.outputs
    entries = len(problem.totals) * outputs * weights
    return outputs > 1 and weights <= _MOST_COUPLED_WEIGHTS and entries <= _MOST_COUPLED_ENTRIES


def _for_classes(problem: Problem, means: np.ndarray, noise: np.ndarray, root: sparse.csr_array) -> Solve:
    """For a likelihood, with each class's own curvature and the terms between classes.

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
    inverse = _inverse(white.T @ white)
    return lambda gradient: root @ inverse((root.T @ gradient).ravel()).reshape(gradient.shape)


def _inputs_by_bag(design: Matrix, membership: sparse.csc_array) -> sparse.csr_array:
    """[bags * (width + 1), rows]: for each bag, the inputs of its own rows and then a constant."""
    (rows, width), members = design.shape, membership.tocoo()
    inputs = sparse.hstack([sparse.csr_array(design), np.ones((rows, 1))], "csr")[members.col].tocoo()
    places = members.row[inputs.row] * (width + 1) + inputs.col, members.col[inputs.row]
    return sparse.csr_array((inputs.data, places), (membership.shape[0] * (width + 1), rows))
