"""Training to convergence on a problem that fits in memory, with no TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from llp_core.data.problem import Matrix, Problem
from llp_core.data.totals import Totals
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, Batch, chances
from llp_core.objectives.likelihood import tilted_likelihood
from llp_core.objectives.methods import LIKELIHOODS, Objective, exact_bags
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.stand_ins import StandIns
from llp_core.objectives.tilts import Chunks, solve_tilts
from llp_core.training.curvature import gauss_newton, root_with_intercept
from llp_core.training.lbfgs import Precondition, minimise

RowLoss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From all rows' logits to the loss and its slope in them."""

_LEAST_TUPLES = 8192
_EXACT_BAGS_AT_ONCE = 2048
_MOST_DENSE_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Solution:
    network: Network
    losses: list[float]
    """The penalised loss per bag, at the start and after each step."""
    converged: bool


def fit_full_batch(
    problem: Problem,
    objective: Objective,
    penalty: Penalty,
    start: Network,
    seed: int = 0,
    steps: int = 300,
    tolerance: float = 1e-3,
) -> Solution:
    """Minimise the loss plus the penalty until a step gains less than `tolerance` in log likelihood."""
    problem = problem.covered()
    loss = row_loss(problem, objective, seed)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        network = _unflatten(point, start)
        layers = network.layers(problem.design)
        value, slope = loss(layers[-1])
        gradient = _backpropagate(network, problem.design, layers, slope / objective.unit)
        pulls = penalty.slopes(NUMPY, list(network.kernels))
        pull = _flatten(Network(tuple(pulls), tuple(0 * bias for bias in network.biases)))
        return value / objective.unit + pull @ point / 2, _flatten(gradient) + pull

    # A preconditioner needs some penalty, even where the fit has none.
    floor = penalty if penalty.strength > 0.01 else Penalty.of(0.01, len(penalty.ridge), ())
    root = root_with_intercept(floor)

    def preconditioner(point: np.ndarray) -> Precondition:
        if len(start.kernels) > 1:
            return lambda gradient: gradient / problem.design.shape[0]
        shares = chances(NUMPY, _unflatten(point, start).layers(problem.design)[-1])
        variances = np.mean(shares * (1 - shares), axis=1) + 1e-4
        curvature = _curvature(problem, objective, problem.membership @ shares, variances)
        solve = gauss_newton(problem, variances, curvature, root)
        return lambda gradient: solve(gradient.reshape(-1, shares.shape[1])).ravel()

    minimum = minimise(evaluate, _flatten(start), preconditioner, steps, tolerance)
    losses = [float(value) / len(problem.totals) for value in minimum.values]
    return Solution(_unflatten(minimum.point, start), losses, minimum.converged)


def row_loss(problem: Problem, objective: Objective, seed: int) -> RowLoss:
    """The objective summed over all bags. Every row must be in one."""
    if objective.method == "count":
        return separate_loss(problem, exact=True)
    membership = fastest_form(problem.membership)
    if objective.method == "joint":
        return joint_loss(membership, problem.totals, problem.overlap)
    batch = Batch.of(membership, problem.totals)
    if objective.factor is not None:
        tuples = balanced_tuples(problem.totals.distribution, np.random.default_rng(seed))
        batch = replace(batch, tuples=tuples, weight=batch.weight * len(problem.totals) / len(tuples))
    return lambda logits: objective.loss(batch, logits)


def joint_loss(membership: Matrix, totals: Totals, overlap: bool) -> RowLoss:
    """-log P(all that was published). Each call starts from the tilts of the last."""
    batch, stand_ins = Batch.of(membership, totals), StandIns.of(totals)
    tilts, chunks = np.zeros(totals.low.shape), Chunks([], overlap)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        chunks.parts = [(logits, membership)]
        dual, local = solve_tilts(chunks, stand_ins, tilts)
        tilts[:] = dual.tilts
        correction, by_tilt = local.correction(dual.variances)
        value, gradient = tilted_likelihood(
            replace(batch, counts=dual.counts), logits, tilts, dual.solve, by_tilt=by_tilt
        )
        return value + correction, gradient

    return loss


def fastest_form(membership: sparse.csr_array) -> Matrix:
    """Dense if it is well filled; otherwise stored row by row, so that products read the rows in order."""
    entries = membership.shape[0] * membership.shape[1]
    return membership.toarray() if 8 * membership.nnz > entries < _MOST_DENSE_ENTRIES else membership.tocsc()


def balanced_tuples(distribution: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[tuples, distributions]: independent columns, in each of which every bag stands about equally often."""
    members = [np.flatnonzero(distribution == index) for index in np.unique(distribution)]
    count = max(_LEAST_TUPLES, 4 * max(map(len, members)))
    return np.column_stack([random.permutation(np.resize(bags, count)) for bags in members])


def separate_loss(problem: Problem, exact: bool) -> RowLoss:
    """The likelihood of each bag apart, on its own copy of its rows.

    The `exact` form for small bags takes many numbers a row, so those bags go apart, some at a time.
    """
    small = exact_bags(problem.totals) & exact
    groups = np.array_split(np.flatnonzero(small), 1 + small.sum() // _EXACT_BAGS_AT_ONCE)
    parts: list[tuple[np.ndarray, RowLoss]] = []
    for bags in filter(len, (*groups, np.flatnonzero(~small))):
        part = problem.take(bags)
        rows, starts = part.membership.indices, part.membership.indptr
        copies = sparse.csr_array((np.ones(len(rows)), np.arange(len(rows)), starts))
        if small[bags[0]]:
            parts.append(
                (rows, partial(Objective.of("count", part.totals).loss, Batch.of(copies, part.totals)))
            )
        else:
            parts.append((rows, joint_loss(copies, part.totals, overlap=False)))

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = 0.0, np.zeros_like(logits)
        for rows, part_loss in parts:
            part_value, part_slope = part_loss(logits[rows])
            value += part_value
            np.add.at(slope, rows, part_slope)
        return value, slope

    return loss


def _curvature(problem: Problem, objective: Objective, sums: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Roughly, the loss's second derivative in each bag's sum."""
    totals = problem.totals
    if objective.method in LIKELIHOODS:
        noise = totals.equivalent(sums)[1].mean(axis=1) + totals.extra_variance
        return 1 / (problem.membership @ variances + noise)
    if objective.method in ("bag_kl", "centred_square", "easy_llp"):
        return 1 / (totals.sizes * totals.row_variance)
    return np.full(len(totals), 1 / (totals.sizes.mean() * totals.row_variance))


def _backpropagate(network: Network, design: Matrix, layers: list[np.ndarray], slope: np.ndarray) -> Network:
    kernels, biases = [], [slope.sum(axis=0)]
    for kernel, units in zip(network.kernels[:0:-1], layers[-2::-1], strict=True):
        kernels.append(np.maximum(units, 0).T @ slope)
        slope = (slope @ kernel.T) * (units > 0)
        biases.append(slope.sum(axis=0))
    return Network((design.T @ slope, *kernels[::-1]), tuple(biases[::-1]))


def _flatten(network: Network) -> np.ndarray:
    return np.concatenate([array.ravel() for array in (*network.kernels, *network.biases)], dtype=np.float64)


def _unflatten(point: np.ndarray, like: Network) -> Network:
    shapes = [array.shape for array in (*like.kernels, *like.biases)]
    parts = np.split(point, np.cumsum([np.prod(shape) for shape in shapes[:-1]]))
    arrays = tuple(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
    return Network(arrays[: len(like.kernels)], arrays[len(like.kernels) :])
