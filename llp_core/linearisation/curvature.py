"""The curvature of a linear model's loss, as a preconditioner for L-BFGS.

It is the Gauss-Newton matrix J' diag(curvature) J + penalty, in weights that the penalty makes standard
normal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Array, Matrix, dense
from llp_core.data.design import matrix_rows
from llp_core.data.parts import Part
from llp_core.data.problem import SplitProblem
from llp_core.linearisation.blocks import column_blocks, gram, row_products
from llp_core.linearisation.sums import response_of
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import NOISE_FLOOR
from llp_core.objectives.deviations import relative_draws
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.tilts import class_covariances, with_noise

Solve = Callable[[np.ndarray], np.ndarray]

_MOST_FACTORED = 2500
"""The side of the largest dense matrix that is worth factoring."""
_BLOCKS, _BAGS_PER_WEIGHT, _PROBES = (500, 2000), 3, 12
_SKETCHED_STEP = 0.2
"""A sketch misses curvature, so a whole first step would overshoot. L-BFGS scales the later steps itself."""
_INTERCEPT_SCALE, _LEAST_VARIANCE = 10.0, 1e-4
_MOST_COUPLED_WEIGHTS, _MOST_COUPLED_ENTRIES = 1000, 1 << 22
_MOST_JACOBIAN_ENTRIES, _FEW_ROW_ENTRIES = 1 << 24, 64


def root_with_intercept(penalty: Penalty) -> sparse.csr_array:
    return sparse.block_diag([penalty.root(), sparse.csr_array([[_INTERCEPT_SCALE]])], format="csr")


def is_factorable(bags: int, width: int) -> bool:
    return min(bags, width + 1) <= _MOST_FACTORED


def preconditioner_of(
    problem: SplitProblem,
    predictor: Predictor,
    objective: Objective,
    penalty: Penalty,
    rough: bool,
    sketched_step: float = _SKETCHED_STEP,
) -> Solve:
    """Roughly the inverse Hessian, on [width + 1, outputs]. A `rough` one factors no large matrix."""
    # A preconditioner needs some penalty, even where the fit has none.
    width, (bags, outputs) = len(penalty.ridge), problem.totals.low.shape
    root = root_with_intercept(penalty if penalty.strength > 0.01 else Penalty.of(0.01, width, ()))
    curvature, weights = _Curvature(problem, predictor, objective, root), (width + 1) * outputs
    method = objective.method
    has_long_rows = problem.row_entries > _FEW_ROW_ENTRIES and bags > _BAGS_PER_WEIGHT * _BLOCKS[0]
    if method.by_row:
        solve = curvature.by_rows()
    elif has_long_rows or (
        rough and (min(bags, width) > _BLOCKS[0] or bags * width > _MOST_JACOBIAN_ENTRIES)
    ):
        solve = curvature.sketched(sketched_step)
    elif method.is_likelihood and _can_couple_classes(bags, outputs, weights):
        solve = curvature.by_classes()
    else:
        solve = _inverse_gram(curvature.jacobian(np.arange(bags)))
    return lambda gradient: root @ solve(root.T @ gradient)


def _can_couple_classes(bags: int, outputs: int, weights: int) -> bool:
    return (
        outputs > 1 and weights <= _MOST_COUPLED_WEIGHTS and bags * outputs * weights <= _MOST_COUPLED_ENTRIES
    )


@dataclass(frozen=True)
class _Curvature:
    problem: SplitProblem
    predictor: Predictor
    objective: Objective
    root: sparse.csr_array

    @cached_property
    def sums(self) -> list[np.ndarray]:
        return self.problem.sums(self.predictor.logits)

    @cached_property
    def noise(self) -> np.ndarray:
        """[bags, outputs]: the variance of each total beyond that of its rows' labels."""
        return self.problem.totals.equivalent(self.sums[0])[1] + self.problem.totals.extra_variance

    @cached_property
    def scales(self) -> np.ndarray:
        """[bags]: roughly, the root of the loss's second derivative in each bag's sum."""
        totals, method = self.problem.totals, self.objective.method
        if (variances := self.objective.residual_variances) is not None:
            return np.mean((relative_draws(totals) if method.takes_tuples else 1) / variances, axis=1) ** 0.5
        if method.is_likelihood:
            return ((self.sums[1] + self.noise).mean(axis=1) + _LEAST_VARIANCE * totals.sizes) ** -0.5
        sizes = np.where(method.weighs_bags == "by size", totals.sizes, totals.sizes.mean())
        return (sizes * totals.row_variance) ** -0.5

    def slopes(self, part: Part, design: Array) -> np.ndarray:
        """[rows, 1]: each row's weight times its variance, averaged over the outputs."""
        variances = self.predictor.family.variance(self.predictor.means(design))
        return part.weights * (variances.mean(axis=1, keepdims=True) + _LEAST_VARIANCE)

    def summed(self, bags: np.ndarray, work: Callable[[Part, Matrix], Array]) -> Array:
        """The sum of `work` over runs of the rows of these `bags`, with their designs written out."""

        def of_part(part: Part, design: Array) -> list[Array]:
            membership = sparse.csc_array(part.membership)[bags]
            runs = matrix_rows(design, np.flatnonzero(np.diff(membership.indptr)))
            return [
                reduce(
                    add,
                    (
                        work(Part(membership[:, rows], part.row_weights[rows]), matrix)
                        for rows, matrix in runs
                    ),
                )
            ]

        return self.problem.parts.sum(of_part, self.problem.designs)[0]

    def jacobian(self, bags: np.ndarray) -> Matrix:
        """The Jacobian of these bags' sums, each times its scale."""

        def of_rows(part: Part, design: Matrix) -> Matrix:
            response = response_of(part.membership, self.slopes(part, design)[:, None], design, self.root)
            return dense(response) if isinstance(design, np.ndarray) else sparse.csr_array(response)

        return sparse.diags_array(self.scales[bags]) @ self.summed(bags, of_rows)

    def sketched(self, length: float) -> Solve:
        """A block for the weights with the most curvature, from some bags, and a diagonal for the others."""
        problem, bags = self.problem, len(self.scales)
        probes = self.scales[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (bags, _PROBES))

        def probed(part: Part, design: Array) -> list[np.ndarray]:
            """J' times random signs, whose squares estimate the diagonal."""
            by_row = self.slopes(part, design) * part.spread(probes)
            return [np.vstack([(by_row.T @ design).T, by_row.sum(axis=0)])]

        diagonal = np.mean((self.root.T @ problem.parts.sum(probed, problem.designs)[0]) ** 2, axis=1)
        # The more a pass over the rows costs, the larger the block that is worth a few passes less.
        side = int(np.clip(0.8 * np.sqrt(problem.rows), *_BLOCKS))
        some = np.arange(0, bags, -(-bags // (_BAGS_PER_WEIGHT * side)))
        jacobian = np.sqrt(bags / len(some)) * self.jacobian(some)
        seen = row_products(jacobian.T, jacobian.T)
        block = np.argsort(-np.minimum(diagonal, seen), kind="stable")[:side]
        # The bags may miss most of a weight's curvature, and a few probes may fall far short of it.
        unseen, diagonal = np.maximum(diagonal / 4 - seen, 0)[block], np.clip(seen, diagonal, 3 * diagonal)
        by_class = self.sums[1].sum(axis=0) / self.sums[1].sum(axis=0).mean()
        of_block = _inverse_by_class(gram(column_blocks(jacobian[:, block].T)) + np.diag(unseen), by_class)

        def solve(gradient: np.ndarray) -> np.ndarray:
            step = gradient / (1 + np.outer(diagonal, by_class))
            step[block] = of_block(gradient[block])
            return length * step

        return solve

    def by_rows(self) -> Solve:
        """For a loss of single rows. A wide model takes the diagonal alone."""
        is_wide = self.root.shape[1] > _MOST_FACTORED

        def of_rows(part: Part, design: Matrix) -> np.ndarray:
            deviations = np.sqrt(self.slopes(part, design) * part.membership.sum(axis=0)[:, None])
            jacobian = response_of(
                sparse.eye_array(len(deviations)), deviations[:, None], design, self.root
            ).T
            return row_products(jacobian, jacobian)[:, None] if is_wide else dense(jacobian @ jacobian.T)

        information = self.summed(np.arange(len(self.problem.totals)), of_rows)
        return (1 / (1 + information)).__mul__ if is_wide else _inverse(information)

    def by_classes(self) -> Solve:
        """Takes a curvature for each class, and the terms between classes.

        One curvature for all classes takes many times the steps where some are far rarer than others.
        """

        def of_rows(part: Part, design: Matrix) -> np.ndarray:
            return class_covariances(
                self.predictor.means(design), _inputs_by_bag(design, part.membership), part.weights
            )

        bags, outputs = self.noise.shape
        blocks = self.summed(np.arange(bags), of_rows).reshape(bags, -1, outputs**2)
        covariances = with_noise(blocks[:, -1].reshape(bags, outputs, outputs), self.noise + NOISE_FLOOR)
        jacobian = (self.root.T.toarray() @ blocks).reshape(bags, -1, outputs).transpose(0, 2, 1)
        white = (np.linalg.inv(np.linalg.cholesky(covariances)) @ jacobian).reshape(bags * outputs, -1)
        inverse = _inverse(white.T @ white)
        return lambda gradient: inverse(gradient.ravel()).reshape(gradient.shape)


def _inverse_gram(jacobian: Matrix) -> Solve:
    """Multiplies by the inverse of I + J'J, which is factored on the smaller side of J."""
    if jacobian.shape[0] >= jacobian.shape[1]:
        return _inverse(gram(column_blocks(jacobian.T)))
    inverse = _inverse(gram(column_blocks(jacobian)))
    return lambda gradient: gradient - jacobian.T @ inverse(jacobian @ gradient)


def _inverse(information: np.ndarray) -> Solve:
    """Multiplies by the inverse of the identity plus `information`."""
    information[np.diag_indices_from(information)] += 1 + 1e-12 * information.max()
    factor = linalg.cho_factor(information, overwrite_a=True, check_finite=False)
    return partial(linalg.cho_solve, factor, check_finite=False)


def _inverse_by_class(information: np.ndarray, factors: np.ndarray) -> Solve:
    """As `_inverse`, with `information` times a factor for each column. One factor needs no eigenvectors."""
    if len(factors) == 1:
        return _inverse(factors * information)
    values, axes = np.linalg.eigh(information)
    return lambda gradient: axes @ (axes.T @ gradient / (1 + np.outer(np.maximum(values, 0), factors)))


def _inputs_by_bag(design: Matrix, membership: Matrix) -> sparse.csr_array:
    """[bags * (width + 1), rows]: for each bag, the inputs of its rows and then a constant."""
    (rows, width), members = design.shape, sparse.coo_array(membership)
    inputs = sparse.hstack([sparse.csr_array(design), np.ones((rows, 1))], "csr")[members.col].tocoo()
    places = members.row[inputs.row] * (width + 1) + inputs.col, members.col[inputs.row]
    return sparse.csr_array((inputs.data, places), (membership.shape[0] * (width + 1), rows))
