"""A linear model or a stack of ReLU layers, with one forward pass for NumPy and TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from llp_core.arrays import NUMPY, Array, Matrix
from llp_core.models import LINEAR, MLP, ModelType
from llp_core.models.protocol import Export, TrainingStep


@dataclass(frozen=True)
class Dense:
    """The first kernel has a row for each input: [width, units]. With one layer, the units are the logits."""

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]

    @staticmethod
    def initial(width: int, hidden: Sequence[int], level: np.ndarray, seed: int, is_amount: bool) -> Dense:
        """A start whose logits are about `level` [outputs] for every row."""
        random = np.random.default_rng(seed)
        shapes = pairwise((width, *hidden, len(level)))
        kernels = [random.normal(0, np.sqrt(2 / sum(shape)) if hidden else 0, shape) for shape in shapes]
        if is_amount:  # random weights would have a scale, and the amount has any
            kernels[-1] *= 0
        return Dense(tuple(kernels), (*(np.zeros(units) for units in hidden), level))

    @property
    def type(self) -> ModelType:
        return LINEAR if len(self.kernels) == 1 else MLP

    @property
    def width(self) -> int:
        return self.kernels[0].shape[0]

    @property
    def outputs(self) -> int:
        return self.kernels[-1].shape[1]

    def forward(self, design: Array, xp: Any = NUMPY) -> list[Array]:
        """Each layer's units before activation."""
        layers = [design @ self.kernels[0] + self.biases[0]]
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            layers.append(xp.relu(layers[-1]) @ kernel + bias)
        return layers

    def logits(self, design: Array, xp: Any = NUMPY) -> Array:
        return self.forward(design, xp)[-1]

    # Training

    @property
    def parameters(self) -> list[Array]:
        return [*self.kernels, *self.biases]

    @property
    def learned(self) -> int:
        return 2 * len(self.kernels)

    def with_parameters(self, arrays: Sequence[Array]) -> Dense:
        return Dense(tuple(arrays[: len(arrays) // 2]), tuple(arrays[len(arrays) // 2 :]))

    def in_training(self, design: Array, xp: Any) -> TrainingStep:
        return TrainingStep(self.logits(design, xp))

    def gradient(self, design: Array, forward: list[np.ndarray], by_logit: np.ndarray) -> list[np.ndarray]:
        inputs, by_layer = [design, *map(NUMPY.relu, forward[:-1])], self._backward(forward, by_logit)
        kernels = [(gradient.T @ given).T for given, gradient in zip(inputs, by_layer, strict=True)]
        return [*kernels, *(gradient.sum(axis=0) for gradient in by_layer)]

    def mean_derivative(self, design: Matrix) -> np.ndarray:
        """[width, outputs]: of the logits in each input, over these rows."""
        layers = self.forward(design)
        by_output = [np.broadcast_to(output, layers[-1].shape) for output in np.eye(self.outputs)]
        by_unit = np.column_stack([self._backward(layers, one)[0].mean(axis=0) for one in by_output])
        return self.kernels[0] @ by_unit

    def _backward(self, layers: list[np.ndarray], by_logit: np.ndarray) -> list[np.ndarray]:
        """From a gradient in the logits to that in each of the `layers`."""
        gradients = [by_logit]
        for kernel, units in zip(self.kernels[:0:-1], layers[-2::-1], strict=True):
            gradients.insert(0, gradients[0] @ kernel.T * (units > 0))
        return gradients

    def penalty_gradient(self, by_input: Callable[[Array], Array], strength: float) -> list[Array]:
        """Later kernels have plain L2, and biases no penalty."""
        later = (strength * kernel for kernel in self.kernels[1:])
        return [by_input(self.kernels[0]), *later, *(0 * bias for bias in self.biases)]

    # Other models from this one

    def rescaled(self, shift: np.ndarray | float, slope: float) -> Dense:
        """The model whose logits are `slope` times these, plus `shift`, in double precision."""
        wide = self.with_parameters([np.asarray(array, np.float64) for array in self.parameters])
        kernel, bias = wide.kernels[-1] * slope, wide.biases[-1] * slope + shift
        return Dense((*wide.kernels[:-1], kernel), (*wide.biases[:-1], bias))

    def with_inputs(self, old_by_new: Matrix, offset: np.ndarray | None = None) -> Dense:
        """The same function of other inputs x, where the old inputs are x @ `old_by_new` + `offset`."""
        first, bias = self.kernels[0], self.biases[0]
        bias = bias if offset is None else bias + offset @ first
        return Dense((old_by_new @ first, *self.kernels[1:]), (bias, *self.biases[1:]))

    def export(self, export: Export) -> Dense:
        return self.with_parameters(list(map(export.keep, self.with_inputs(export.old_by_new).parameters)))

    def save(self) -> dict[str, np.ndarray]:
        return {f"layers_{place}": one.astype(np.float32) for place, one in enumerate(self.parameters)}


def load(arrays: Mapping[str, np.ndarray]) -> Dense:
    count = sum(name.startswith("layers_") for name in arrays)
    return Dense((), ()).with_parameters([arrays[f"layers_{place}"] for place in range(count)])
