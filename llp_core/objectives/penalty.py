"""The L2 penalty, which also ties together neighbouring buckets of a number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from llp_core.objectives.batch import Array

Runs = tuple[tuple[int, int], ...]

# A bucketed number is a random walk from end to end, held loosely near zero.
_RUN_RIDGE = 0.05
_RUN_TENSION = 0.2


@dataclass(frozen=True)
class Penalty:
    """sum ridge_j w_j^2 / 2 + sum tension_j (w_j+1 - w_j)^2 / 2 on the first layer; plain L2 after it."""

    strength: float
    ridge: np.ndarray
    tension: np.ndarray
    ordered: Runs

    @staticmethod
    def of(strength: float, width: int, ordered: Runs) -> Penalty:
        ridge, tension = np.ones(width), np.zeros(width)
        for start, stop in ordered:
            ridge[start:stop] = max(_RUN_RIDGE, 1 / (stop - start))
            tension[start : stop - 1] = _RUN_TENSION * (stop - start)
        return Penalty(strength, strength * ridge, strength * tension, ordered)

    def times(self, factors: np.ndarray | float) -> Penalty:
        """Scaled by one factor, or by one for each input, which must be constant within a run."""
        typical = float(np.exp(np.mean(np.log(factors))))
        return Penalty(self.strength * typical, self.ridge * factors, self.tension * factors, self.ordered)

    def slopes(self, xp: Any, kernels: list[Array]) -> list[Array]:
        """The gradient for each kernel. Half its product with the kernels is the penalty."""
        first = kernels[0]
        slope = xp.constant(self.ridge[:, None]) * first
        if self.ordered:
            pull = xp.constant(self.tension[:, None]) * (xp.roll(first, -1, 0) - first)
            slope += xp.roll(pull, 1, 0) - pull
        return [slope, *(self.strength * kernel for kernel in kernels[1:])]

    def root(self) -> sparse.csr_array:
        """R [width, width] such that the penalty of w = R u is |u|^2 / 2."""
        blocks, done = [], 0
        for start, stop in sorted(self.ordered):
            differences = np.diff(np.eye(stop - start), axis=0)
            precision = (
                np.diag(self.ridge[start:stop]) + differences.T * self.tension[start : stop - 1] @ differences
            )
            blocks += [
                sparse.diags_array(self.ridge[done:start] ** -0.5),
                linalg.inv(linalg.cholesky(precision)),
            ]
            done = stop
        return sparse.csr_array(sparse.block_diag([*blocks, sparse.diags_array(self.ridge[done:] ** -0.5)]))
