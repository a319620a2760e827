"""When minibatches take smaller steps, and when they stop, if the number of epochs is not given.

An epoch's mean gradient is nearly that of all the bags. Its product with the epoch's move is therefore what
the epoch gained, and the loss itself, which is far noisier, need not be compared.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Settling:
    factor: float = 1.0
    """On the step size."""
    gain: float = np.inf
    """Of the last epoch, in log likelihood."""
    move: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The last epoch's change in the parameters."""

    def after(self, move: np.ndarray, gradient: np.ndarray) -> Settling:
        """The step is halved once an epoch turns against the one before, as noise makes it do."""
        gain, factor = abs(float(gradient @ move)), self.factor
        if len(self.move) and gradient @ self.move > 0:
            factor /= 2
        return Settling(factor, gain, move)

    def to_arrays(self) -> list[np.ndarray]:
        return [np.array([self.factor, self.gain]), self.move]

    @staticmethod
    def of(arrays: list[np.ndarray] | None) -> Settling:
        return Settling(float(arrays[0][0]), float(arrays[0][1]), arrays[1]) if arrays else Settling()
