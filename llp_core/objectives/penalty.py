"""The L2 penalty, which also ties together neighbouring buckets of a number."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from llp_core.arrays import Array
from llp_core.models.protocol import Trainable

DEFAULT_PENALTY = 10.0
Runs = tuple[tuple[int, int], ...]

# Totals rarely single out one bucket of a number. So the buckets' weights are penalised mostly on the
# differences between neighbours (the tension), and only lightly on their size (the ridge).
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
        """Scaled by one factor, or by one for each input, the same for all buckets of one number."""
        typical = float(np.exp(np.mean(np.log(factors))))
        return Penalty(self.strength * typical, self.ridge * factors, self.tension * factors, self.ordered)

    def within(self, weakest: float, strongest: float) -> Penalty:
        """Clips each input's strength to this range."""
        plain = Penalty.of(1.0, len(self.ridge), self.ordered)
        return plain.times(np.clip(self.ridge / plain.ridge, weakest, strongest))

    def gradient(self, xp: Any, model: Trainable) -> list[Array]:
        """The penalty is quadratic, so its value is half the dot product of this with the parameters."""
        return model.penalty_gradient(partial(self.input_gradient, xp), self.strength)

    def input_gradient(self, xp: Any, weights: Array) -> Array:
        """For the `weights` [width, units] of the first layer."""
        gradient = xp.constant(self.ridge[:, None]) * weights
        if self.ordered:
            by_gap = xp.constant(self.tension[:, None]) * (xp.roll(weights, -1, 0) - weights)
            gradient += xp.roll(by_gap, 1, 0) - by_gap
        return gradient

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
