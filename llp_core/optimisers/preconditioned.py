"""Minibatch steps for a linear model, scaled by the inverse curvature that L-BFGS uses too.

Totals tell some directions of the weights thousands of times better than others. Adam scales each weight
alone, and would need hundreds of epochs for the weak directions.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from llp_core.arrays import Array
from llp_core.linearisation.curvature import Solve
from llp_core.optimisers.step import Pass, Stepper, Table, flattened
from llp_core.tensors.framework import tf

_USUAL_LOSS = 0.5
"""For each bag, where the residuals are as large as chance makes them."""
_LONGEST_MOVE = 0.2
"""Of a weight in one step, over the largest weight. Far out a sigmoid is flat, and a fit stays there."""


class PreconditionedStepper(Stepper):
    def __init__(self, solve: Solve, *arguments: Any) -> None:
        """`solve` multiplies by the inverse curvature. The other arguments are those of `Stepper`."""
        super().__init__(*arguments)
        self._solve, self.variables = solve, self._weights
        self._measure = tf.function(self._next_gradient, autograph=False)

    def run(self, iterator: Any, table: Table, steps: int, factor: float = 1.0) -> Pass:
        plan, point = self._plan, self.predictor().vector()
        losses, rows, gradients = 0.0, 0, np.zeros_like(point)
        with threadpool_limits(1, "blas"):  # its idle threads spin, on the cores that TensorFlow needs
            for _ in range(steps):
                found = self._measure(iterator, table, tf.constant(point, tf.float32))
                loss, gradient, seen = (one.numpy() for one in found)
                if not np.isfinite(loss):
                    return Pass(loss, rows, gradients)
                direction = plan.units * self._solve(gradient.reshape(self._weights[0].shape[0] + 1, -1))
                # Polyak's bound: no step is asked to gain more than the minibatch's whole loss.
                longest = max(abs(loss), _USUAL_LOSS) / (gradient @ direction.ravel() + 1e-300)
                reach = _LONGEST_MOVE * max(np.abs(point).max(), 1) / (np.abs(direction).max() + 1e-300)
                point -= min(factor * plan.learning_rate, longest, reach) * direction.ravel()
                losses, rows, gradients = losses + loss, rows + seen, gradients + gradient
        self._assign(tf.constant(self._team.from_chief(point)[0], tf.float32))
        return Pass(losses / steps, rows, gradients / steps)

    def _next_gradient(self, iterator: Any, table: Table, point: Array) -> tuple[Array, Array, Array]:
        self._assign(point)
        minibatch = iterator.get_next()
        loss, gradients = self._agreed(*self._compiled_gradient(minibatch, table))
        return loss, flattened(gradients), tf.reduce_sum(minibatch.sizes)

    def _assign(self, point: Array) -> None:
        for weight, part in zip(self._weights, self._shaped(point), strict=True):
            weight.assign(part)
