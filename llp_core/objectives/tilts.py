"""Newton's method for the tilts of bags that overlap. The rows may come in chunks, so need not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from llp_core.data.problem import Matrix, dense
from llp_core.objectives.batch import NUMPY, Counts, chances, log_partition, through_link
from llp_core.objectives.likelihood import count_gain, is_free, own_tilts, stiffness

_MOST_FACTORED_BAGS = 700
_MOST_STORED_PAIRS = 20_000_000
_LONGEST_STEP = 4.0


@dataclass(frozen=True)
class Chunks:
    parts: Iterable[tuple[np.ndarray, Matrix]]
    """Logits [rows, outputs] with the membership [bags, rows] of those rows. It is read many times."""
    pairs: int
    """The sum of `count_pairs` over the parts."""


def count_pairs(membership: Matrix) -> int:
    """How often two bags meet in a row."""
    bags = membership.sum(axis=0)
    return int(bags @ (bags - 1))


@dataclass(frozen=True)
class Dual:
    """The dual of the joint likelihood at some tilts."""

    chunks: Chunks
    counts: Counts
    tilts: np.ndarray
    value: float
    sums: np.ndarray
    variances: np.ndarray

    @staticmethod
    def at(chunks: Chunks, counts: Counts, tilts: np.ndarray) -> Dual:
        value = count_gain(NUMPY, counts, tilts).sum()
        sums, variances = np.zeros((2, *tilts.shape))
        for logits, membership in chunks.parts:
            tilted = logits + membership.T @ tilts
            shares = chances(NUMPY, tilted)
            value -= log_partition(NUMPY, tilted).sum()
            sums += membership @ shares
            variances += membership @ (shares * (1 - shares))
        return Dual(chunks, counts, tilts, value, sums, variances)

    @cached_property
    def slopes(self) -> np.ndarray:
        return stiffness(NUMPY, self.counts, self.sums, self.variances)

    @cached_property
    def wanted(self) -> np.ndarray:
        return own_tilts(NUMPY, self.counts, self.tilts, self.sums, self.slopes)

    @property
    def error(self) -> float:
        """The largest miss of a count, in its standard deviations."""
        return np.max(np.abs(self.wanted - self.tilts) * np.sqrt(self.slopes + self.counts.noise))

    def solve(self, target: np.ndarray, tolerance: float = 1e-4, passes: int = 300) -> np.ndarray:
        """Solve (A D A' + noise) x = target over the free tilts; x is 0 for the others."""
        free = is_free(NUMPY, self.counts, self.wanted)
        diagonal = self.slopes + self.counts.noise
        if not self.chunks.pairs and target.shape[1] == 1:
            return free * target / diagonal
        if self._covariance is not None and len(target) <= _MOST_FACTORED_BAGS:
            system = dense(self._covariance) * free * free.T + np.diag(self.counts.noise[:, 0])
            return linalg.cho_solve(linalg.cho_factor(system, check_finite=False), free * target)

        def operator(apply: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
            shape = (target.size, target.size)
            return LinearOperator(shape, lambda flat: apply(flat.reshape(target.shape)).ravel(), dtype=float)

        curvature = operator(lambda step: free * self._response(free * step) + self.counts.noise * step)
        scaling = operator(lambda step: step / diagonal)
        most = passes if self._covariance is None else 1000
        solution, _ = cg(curvature, (free * target).ravel(), rtol=tolerance, maxiter=most, M=scaling)
        return solution.reshape(target.shape)

    def improved(self, passes: int) -> Dual | None:
        """One backtracked Newton step, or failing that a step of each bag alone. None at the maximum."""
        counts, alone = self.counts, self.wanted - self.tilts
        free = is_free(NUMPY, counts, self.wanted)
        newton = np.where(free, self.solve(alone * (self.slopes + counts.noise), 1e-2, passes), alone)
        # The dual has a kink where a range's tilt changes sign, so a step stops there.
        ranged = counts.low < counts.high
        least = np.where(ranged & (self.wanted >= 0) & (self.tilts >= 0), 0, -counts.bound)
        most = np.where(ranged & (self.wanted <= 0) & (self.tilts <= 0), 0, counts.bound)
        for step in (newton, alone):
            # Disjoint bags are separate problems, so one that is far off need not hold the others back.
            reach = np.abs(step).max(axis=None if self.chunks.pairs else 1, keepdims=True)
            step = step / np.maximum(1, reach / _LONGEST_STEP)
            for halvings in range(8):
                trial = Dual.at(self.chunks, counts, np.clip(self.tilts + step / 2**halvings, least, most))
                if trial.value > self.value:
                    return trial
        return None

    @cached_property
    def _covariance(self) -> Matrix | None:
        """A D A', where it is small enough to keep."""
        if self.tilts.shape[1] > 1 or min(self.chunks.pairs, len(self.tilts) ** 2) > _MOST_STORED_PAIRS:
            return None
        parts = (chance_covariance(membership, shares[:, 0]) for shares, membership in self._tilted())
        return sum(parts, next(parts))

    def _response(self, step: np.ndarray) -> np.ndarray:
        """How the sums change with a `step` in the tilts."""
        if self._covariance is not None:
            return self._covariance @ step
        changes = (bags @ through_link(NUMPY, shares, bags.T @ step) for shares, bags in self._tilted())
        return sum(changes, np.zeros_like(step))

    def _tilted(self) -> Iterator[tuple[np.ndarray, Matrix]]:
        for logits, membership in self.chunks.parts:
            yield chances(NUMPY, logits + membership.T @ self.tilts), membership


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
    counts: Counts,
    start: np.ndarray,
    tolerance: float = 1e-4,
    steps: int = 100,
    passes: int = 50,
) -> Dual:
    """The dual at its maximum. A step reads the chunks at most `passes` times to find its direction."""
    dual = Dual.at(chunks, counts, start)
    for _ in range(steps):
        if dual.error < tolerance or (better := dual.improved(passes)) is None:
            break
        dual = better
    return dual
