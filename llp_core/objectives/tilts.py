"""Newton's method for the tilts of overlapping bags, over rows that may come in chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from llp_core.data.problem import Matrix, dense
from llp_core.objectives.batch import NUMPY, Counts, chances, log_partition, through_link
from llp_core.objectives.likelihood import count_gain, own_tilts, stiffness
from llp_core.objectives.stand_ins import StandIns, StandInsAt

_MOST_FACTORED_BAGS = 2500
_STALE_PASSES = 8
_LONGEST_STEP = 4.0


@dataclass
class Chunks:
    parts: Iterable[tuple[np.ndarray, Matrix]]
    """Logits [rows, outputs] with the membership [bags, rows] of those rows. It is read many times."""
    overlap: bool
    """Whether any row is in two bags."""
    inverse: Callable[[np.ndarray], np.ndarray] | None = None
    """Of the curvature when it was last factored. It preconditions later solves for as long as it serves."""


@dataclass(frozen=True)
class Dual:
    """The dual of the joint likelihood at some tilts."""

    chunks: Chunks
    counts: Counts
    tilts: np.ndarray
    log_partition: float
    """Of the tilted rows, summed."""
    sums: np.ndarray
    variances: np.ndarray
    shares: np.ndarray | None
    """The tilted predictions, where one chunk holds all the rows."""

    @staticmethod
    def at(chunks: Chunks, counts: Counts, tilts: np.ndarray) -> Dual:
        partition = 0.0
        sums, variances = np.zeros((2, *tilts.shape))
        whole = None
        for position, (logits, membership) in enumerate(chunks.parts):
            tilted = logits + membership.T @ tilts
            shares = chances(NUMPY, tilted)
            partition += log_partition(NUMPY, tilted).sum()
            sums += membership @ shares
            variances += membership @ (shares * (1 - shares))
            whole = None if position else shares
        return Dual(chunks, counts, tilts, partition, sums, variances, whole)

    @property
    def value(self) -> float:
        return count_gain(self.counts, self.tilts).sum() - self.log_partition

    @cached_property
    def slopes(self) -> np.ndarray:
        return stiffness(NUMPY, self.counts, self.sums, self.variances)

    @cached_property
    def wanted(self) -> np.ndarray:
        return own_tilts(self.counts, self.tilts, self.sums, self.slopes)

    @property
    def error(self) -> float:
        """The largest miss of a count, in its standard deviations."""
        return np.max(np.abs(self.wanted - self.tilts) * np.sqrt(self.slopes + self.counts.noise))

    def solve(self, target: np.ndarray, tolerance: float = 1e-4, passes: int = 300) -> np.ndarray:
        """Solve (A D A' + noise) x = target, with D the variances of the tilted rows."""
        chunks = self.chunks
        diagonal, binary = self.slopes + self.counts.noise, target.shape[1] == 1
        if binary and not chunks.overlap:
            return target / diagonal

        def iterate(precondition: Callable[[np.ndarray], np.ndarray], most: int) -> tuple[np.ndarray, bool]:
            curvature, inverse = (_operator(apply, target.shape) for apply in (self._response, precondition))
            solution, unfinished = cg(curvature, target.ravel(), rtol=tolerance, maxiter=most, M=inverse)
            return solution.reshape(target.shape), not unfinished

        if not binary or len(target) > _MOST_FACTORED_BAGS:
            return iterate(lambda step: step / diagonal, passes)[0]
        if chunks.inverse is not None:
            solution, finished = iterate(chunks.inverse, min(passes, _STALE_PASSES))
            if finished:
                return solution
        system = np.zeros((len(target), len(target)))
        for shares, membership in self._tilted():
            system += dense(chance_covariance(membership, shares[:, 0]))
        system[np.diag_indices_from(system)] = diagonal[:, 0] * (1 + 1e-12)
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        chunks.inverse = partial(linalg.cho_solve, factor, check_finite=False)
        return chunks.inverse(target)

    def newton_step(self, passes: int) -> np.ndarray:
        miss = self.counts.low - self.sums - self.counts.noise * self.tilts
        return self.solve(miss, 1e-2, passes)

    def improved(self, passes: int) -> Dual | None:
        """One backtracked Newton step, or failing that a step of each bag alone. None at the maximum."""
        for step in (self.newton_step(passes), self.wanted - self.tilts):
            # Disjoint bags are separate problems, so one that is far off need not hold the others back.
            reach = np.abs(step).max(axis=None if self.chunks.overlap else 1, keepdims=True)
            step = step / np.maximum(1, reach / _LONGEST_STEP)
            for halvings in range(8):
                trial = Dual.at(self.chunks, self.counts, self.tilts + step / 2**halvings)
                if trial.value > self.value:
                    return trial
        return None

    def _response(self, step: np.ndarray) -> np.ndarray:
        changes = (bags @ through_link(NUMPY, shares, bags.T @ step) for shares, bags in self._tilted())
        return sum(changes, self.counts.noise * step)

    def _tilted(self) -> Iterator[tuple[np.ndarray, Matrix]]:
        for logits, membership in self.chunks.parts:
            if self.shares is None:
                yield chances(NUMPY, logits + membership.T @ self.tilts), membership
            else:
                yield self.shares, membership


def _operator(apply: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> LinearOperator:
    side = int(np.prod(shape))
    return LinearOperator((side, side), lambda flat: apply(flat.reshape(shape)).ravel(), dtype=float)


def chance_covariance(membership: Matrix, shares: np.ndarray) -> Matrix:
    """A D A': the covariance of the bags' counts when rows are positive independently."""
    return scale_columns(membership, shares * (1 - shares)) @ membership.T


def scale_columns(matrix: Matrix, scales: np.ndarray) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix * scales
    factors = scales[matrix.indices] if matrix.format == "csr" else np.repeat(scales, np.diff(matrix.indptr))
    return type(matrix)((matrix.data * factors, matrix.indices, matrix.indptr), matrix.shape)


def solve_tilts(
    chunks: Chunks,
    stand_ins: StandIns,
    start: np.ndarray,
    tolerance: float = 1e-4,
    steps: int = 100,
    passes: int = 50,
) -> tuple[Dual, StandInsAt]:
    """The dual at its maximum, and the stand-ins there, which follow the tilts from step to step.

    A step reads the chunks at most `passes` times to find its direction.
    """
    dual = Dual.at(chunks, stand_ins.plain, start)
    for left in reversed(range(steps + 1)):
        local = stand_ins.at(dual.sums, dual.tilts)
        dual = replace(dual, counts=local.counts)
        if not left or dual.error < tolerance or (better := dual.improved(passes)) is None:
            break
        dual = better
    return dual, local
