"""Newton's method for the tilts of overlapping bags, over rows that come in parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from llp_core.arrays import NUMPY, Matrix, dense, scale_columns
from llp_core.data.parts import Part, Parts
from llp_core.data.problem import SplitProblem
from llp_core.families import Family
from llp_core.objectives.batch import Counts
from llp_core.objectives.likelihood import count_gain
from llp_core.objectives.stand_ins import StandIns, StandInsAt

_FEW_BAGS, _MOST_FACTORED_BAGS = 500, 2500
_DAMPING = 0.05
"""Iterating is cheaper than factoring at this tolerance, or where noise is this share of every variance."""
_MOST_BLOCK_CLASSES, _MOST_BLOCK_ENTRIES = 64, 1 << 23
_CACHED_ENTRIES = 1 << 20
_WORTH_A_PRODUCT = 20_000
"""A bag that needs this many multiplications gets a separate matrix product."""
_STALE_PASSES = 8
_LONGEST_STEP = 4.0


@dataclass
class TiltedRows:
    """The rows whose tilts are to be found."""

    parts: Parts
    logits: Sequence[np.ndarray]
    """Before any tilt, for each part."""
    family: Family
    inverse: Callable[[np.ndarray], np.ndarray] | None = None
    """The inverse of an earlier curvature. It preconditions later solves, until they become slow."""

    @staticmethod
    def of(scored: SplitProblem) -> TiltedRows:
        return TiltedRows(scored.parts, scored.designs, scored.totals.family)


@dataclass(frozen=True)
class Dual:
    """The dual of the joint likelihood at some tilts."""

    rows: TiltedRows
    counts: Counts
    tilts: np.ndarray
    means: Sequence[np.ndarray]
    """The tilted predictions, for each part."""
    cumulant: np.ndarray
    """The sum of the tilted rows' cumulants."""
    sums: np.ndarray
    variances: np.ndarray

    @staticmethod
    def at(rows: TiltedRows, counts: Counts, tilts: np.ndarray) -> Dual:
        def of_part(part: Part, logits: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            family, tilted = rows.family, logits + part.spread(tilts)
            means, cumulant = (
                family.mean(NUMPY, tilted),
                np.sum(part.weights * family.cumulant(NUMPY, tilted)),
            )
            return means, [cumulant, part.total(means), part.total(family.variance(means))]

        means, sums = rows.parts.map_and_sum(of_part, rows.logits)
        return Dual(rows, counts, tilts, means, *sums)

    @property
    def value(self) -> float:
        return count_gain(self.counts, self.tilts).sum() - self.cumulant

    @cached_property
    def curvatures(self) -> np.ndarray:
        return self.rows.family.tilt_curvature(NUMPY, self.counts.sizes, self.sums, self.variances)

    @property
    def own_steps(self) -> np.ndarray:
        """A Newton step for each bag's tilt, with the others fixed."""
        return self.miss / (self.curvatures + self.counts.noise)

    @cached_property
    def miss(self) -> np.ndarray:
        """The dual's gradient."""
        return self.counts.low - self.sums - self.counts.noise * self.tilts

    @property
    def errors(self) -> np.ndarray:
        """The miss of each count, in its standard deviations."""
        return np.abs(self.miss) / np.sqrt(self.curvatures + self.counts.noise)

    def solve(
        self, target: np.ndarray, tolerance: float = 1e-4, passes: int = 300, start: np.ndarray | None = None
    ) -> np.ndarray:
        """Solve (A D A' + noise) x = target, with D the variances of the tilted rows. `start` is a guess."""
        rows = self.rows
        diagonal, binary = self.curvatures + self.counts.noise, target.shape[1] == 1
        if binary and not rows.parts.overlap:
            return target / diagonal
        if not rows.parts.overlap and has_few_classes(*target.shape):
            return np.linalg.solve(self._blocks, target[:, :, None])[:, :, 0]

        def iterate(precondition: Callable[[np.ndarray], np.ndarray], most: int) -> tuple[np.ndarray, bool]:
            curvature, inverse = (_operator(apply, target.shape) for apply in (self._response, precondition))
            guess = None if start is None else start.ravel()
            solution, unfinished = cg(
                curvature, target.ravel(), guess, rtol=tolerance, maxiter=most, M=inverse
            )
            return solution.reshape(target.shape), not unfinished

        if not binary and has_few_classes(*target.shape):
            inverses = np.linalg.inv(self._blocks)
            return iterate(lambda step: np.einsum("bkl,bl->bk", inverses, step), passes)[0]
        is_quick = (
            len(target) > _FEW_BAGS and max(np.min(self.counts.noise / diagonal), tolerance) >= _DAMPING
        )
        if not binary or is_quick or len(target) > _MOST_FACTORED_BAGS:
            return iterate(lambda step: step / diagonal, passes)[0]
        if rows.inverse is not None:
            solution, finished = iterate(rows.inverse, min(passes, _STALE_PASSES))
            if finished:
                return solution
        system = self.summed(lambda part, means: dense(count_covariance(part, rows.family.variance(means))))
        system[np.diag_indices_from(system)] = diagonal[:, 0] * (1 + 1e-12)
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        rows.inverse = partial(linalg.cho_solve, factor, check_finite=False)
        return rows.inverse(target)

    def newton_step(self, passes: int, tolerance: float = 1e-2) -> np.ndarray:
        return self.solve(self.miss, tolerance, passes)

    def improved(self, passes: int, tolerance: float = 1e-2) -> Dual | None:
        """One backtracked Newton step, or failing that a step of each bag alone. None at the maximum."""
        for step in (self.newton_step(passes, tolerance), self.own_steps):
            # Disjoint bags are separate problems, so one that is far off need not hold the others back.
            reach = np.abs(step).max(axis=None if self.rows.parts.overlap else 1, keepdims=True)
            step = step / np.maximum(1, reach / _LONGEST_STEP)
            for halvings in range(8):
                trial = Dual.at(self.rows, self.counts, self.tilts + step / 2**halvings)
                if trial.value > self.value:
                    return trial
        return None

    @cached_property
    def _blocks(self) -> np.ndarray:
        """The curvature within each bag. Very unequal classes make it too ill-conditioned to iterate on."""
        covariances = self.summed(lambda part, means: class_covariances(means, *part))
        return with_noise(covariances, self.counts.noise)

    def _response(self, step: np.ndarray) -> np.ndarray:
        times = partial(self.rows.family.covariance_times, NUMPY)
        return self.counts.noise * step + self.summed(
            lambda part, means: part.total(times(means, part.spread(step)))
        )

    def summed(self, work: Callable[[Part, np.ndarray], np.ndarray]) -> np.ndarray:
        """The sum of `work` over the parts and their tilted means."""
        return self.rows.parts.sum(lambda part, means: [work(part, means)], self.means)[0]


def _operator(apply: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> LinearOperator:
    side = int(np.prod(shape))
    return LinearOperator((side, side), lambda flat: apply(flat.reshape(shape)).ravel(), dtype=float)


def count_covariance(part: Part, variances: np.ndarray) -> Matrix:
    """A D A': the covariance of the bags' counts, where the rows' labels have `variances` [rows, 1]."""
    return scale_columns(part.membership, (part.weights * variances)[:, 0]) @ part.membership.T


def has_few_classes(bags: int, classes: int) -> bool:
    """Whether a matrix of classes by classes for each bag is cheap."""
    return classes <= _MOST_BLOCK_CLASSES and bags * classes**2 <= _MOST_BLOCK_ENTRIES


def class_covariances(means: np.ndarray, membership: Matrix, weights: np.ndarray | float) -> np.ndarray:
    """[bags, classes, classes]: the covariance of each bag's counts, where its rows have these `means`."""
    weighted, classes = weights * means, np.arange(means.shape[1])
    if means.size * len(classes) > _WORTH_A_PRODUCT * membership.shape[0]:
        by_bag = sparse.csr_array(membership)
        bags = zip(
            *(np.split(one, by_bag.indptr[1:-1]) for one in (by_bag.indices, by_bag.data)), strict=True
        )
        covariances = -np.array([(times * means[rows].T) @ weighted[rows] for rows, times in bags])
    else:
        parts = np.array_split(means, min(len(classes), 1 + means.size * len(classes) // _CACHED_ENTRIES), 1)
        products = (
            np.einsum("ik,il->ikl", some, weighted).reshape(-1, some.shape[1] * len(classes))
            for some in parts
        )
        covariances = -np.hstack([membership @ one for one in products]).reshape(-1, *[len(classes)] * 2)
    covariances[:, classes, classes] += membership @ weighted
    return covariances


def with_noise(covariances: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A bag's counts add up to its size, so some noise is needed to keep their covariance invertible."""
    least = 1e-12 * (1 + covariances.max(axis=(1, 2)))[:, None]
    return covariances + (noise + least)[:, :, None] * np.eye(covariances.shape[1])


def solve_tilts(
    rows: TiltedRows,
    stand_ins: StandIns,
    start: np.ndarray,
    tolerance: float = 1e-4,
    steps: int = 100,
    passes: int = 50,
    fraction: float = 0.0,
) -> tuple[Dual, StandInsAt]:
    """The dual at its maximum, and the stand-ins there, which follow the tilts from step to step.

    A step reads the rows at most `passes` times to find its direction. The search also ends once the misses
    have shrunk to this `fraction` of the first ones.
    """
    dual, enough = Dual.at(rows, stand_ins.plain, start), None
    for left in reversed(range(steps + 1)):
        local = stand_ins.at(dual.sums, dual.tilts)
        dual = replace(dual, counts=local.counts)
        length = np.linalg.norm(errors := dual.errors)
        enough = fraction * length if enough is None else enough
        if not left or errors.max() < tolerance or length < enough:
            break
        if (better := dual.improved(passes, max(fraction / 2, 1e-2))) is None:
            break
        dual = better
    return dual, local
