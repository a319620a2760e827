"""A linear model or a stack of dense layers, with one forward pass for NumPy and TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import IO, Any, Self

import numpy as np

from llp_core.arrays import NUMPY, Array, Matrix
from llp_core.data.design import Design
from llp_core.data.features import Features, FeatureSpace
from llp_core.families import LOGIT, Family, family_of
from llp_core.models import LINEAR, MLP, MODELS


@dataclass(frozen=True)
class Network:
    """The first kernel has a row for each input: [width, units]. With one layer, the units are the logits."""

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]
    type: str = MLP
    """Its name in `MODELS`."""
    link: str = LOGIT
    skip: np.ndarray | None = None
    """[width, outputs]: fixed weights that carry a base model's logits from the inputs past the layers.

    The layers then learn a correction to the base model, and a penalty pulls that correction toward 0.
    """
    base_level: float = 0.0
    """The bias at which the base model alone fits the training totals best."""

    @staticmethod
    def initial(
        width: int, hidden: tuple[int, ...], rate: np.ndarray, seed: int, type: str = MLP, link: str = LOGIT
    ) -> Network:
        """A start that predicts about `rate` [outputs] for every row."""
        hidden = () if type == LINEAR else hidden
        random = np.random.default_rng(seed)
        shapes = pairwise((width, *hidden, len(rate)))
        kernels = [random.normal(0, np.sqrt(2 / sum(shape)) if hidden else 0, shape) for shape in shapes]
        biases = (*(np.zeros(units) for units in hidden), family_of(len(rate), link).link(rate))
        if link != LOGIT:  # random weights would have a scale, and the amount has any
            kernels[-1] *= 0
        return Network(tuple(kernels), biases, type if hidden else LINEAR, link)

    def linear_start(self, rate: np.ndarray) -> Network:
        """A linear model of the same inputs that has learned nothing but the level."""
        return replace(Network.initial(self.shapes[0][0], (), rate, 0, link=self.link), skip=self.skip)

    @property
    def base_model(self) -> Network | None:
        """At its best level: the model to beat."""
        if self.skip is None:
            return None
        return Network((0 * self.skip,), (np.array([self.base_level]),), LINEAR, self.link, self.skip)

    @staticmethod
    def linear(kernel: np.ndarray, bias: np.ndarray) -> Network:
        return Network((kernel,), (bias,), LINEAR)

    @property
    def is_linear(self) -> bool:
        return len(self.kernels) == 1

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [kernel.shape for kernel in self.kernels]

    @property
    def family(self) -> Family:
        return family_of(self.shapes[-1][1], self.link)

    # Predicting

    def forward(self, xp: Any, product: Callable[[Array], Array]) -> list[Array]:
        """Each layer's units before activation; the last are the logits. `product` is inputs @ kernel."""
        layers = [product(self.kernels[0]) + self.biases[0]]
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            layers.append(MODELS[self.type].activate(xp, layers[-1]) @ kernel + bias)
        if self.skip is not None:
            layers[-1] = layers[-1] + product(xp.constant(self.skip))
        return layers

    def offset(self, design: Matrix) -> np.ndarray | float:
        """[rows, outputs]: the part of the logits that comes from a base model, and is not learned."""
        return 0.0 if self.skip is None else design @ self.skip

    def layers(self, design: Matrix | Design) -> list[np.ndarray]:
        return self.forward(NUMPY, lambda kernel: design @ kernel)

    def logits(self, features: Features, space: FeatureSpace) -> np.ndarray:
        return self.layers(Design(features, space))[-1]

    def means(self, design: Matrix | Design) -> np.ndarray:
        """[rows, outputs]: each row's expected label."""
        return self.family.mean(NUMPY, self.layers(design)[-1])

    def predict(self, features: Features, space: FeatureSpace) -> np.ndarray:
        return self.means(Design(features, space))

    # Derivatives

    def backward(self, layers: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray]:
        """From a gradient in the logits [rows, outputs] to that in each of the `layers`."""
        gradients = [gradient]
        for kernel, units in zip(self.kernels[:0:-1], layers[-2::-1], strict=True):
            gradients.insert(0, gradients[0] @ kernel.T * MODELS[self.type].activation_derivative(units))
        return gradients

    def gradient(self, design: Matrix | Design, layers: list[np.ndarray], by_logit: np.ndarray) -> Self:
        """In the parameters, as a network of the same shape."""
        inputs = [design, *(MODELS[self.type].activate(NUMPY, units) for units in layers[:-1])]
        by_layer = self.backward(layers, by_logit)
        kernels = [(gradient.T @ given).T for given, gradient in zip(inputs, by_layer, strict=True)]
        return self.with_parameters([*kernels, *(gradient.sum(axis=0) for gradient in by_layer)])

    def effects(self, design: Matrix) -> np.ndarray:
        """[width, outputs]: the derivative of the logits in each input, averaged over these rows."""
        layers = self.layers(design)
        by_output = [np.broadcast_to(output, layers[-1].shape) for output in np.eye(self.shapes[-1][1])]
        learned = self.kernels[0] @ np.column_stack(
            [self.backward(layers, one)[0].mean(0) for one in by_output]
        )
        return learned if self.skip is None else learned + self.skip

    def penalty_gradient(self, first: Callable[[Array], Array], strength: float) -> Self:
        """`first` gives it for the first kernel. Later kernels have plain L2, and biases no penalty."""
        kernels = first(self.kernels[0]), *(strength * kernel for kernel in self.kernels[1:])
        return replace(self, kernels=kernels, biases=tuple(0 * bias for bias in self.biases))

    # Other networks from this one

    @property
    def parameters(self) -> list[Array]:
        """For an optimiser, which treats them all alike."""
        return [*self.kernels, *self.biases]

    def with_parameters(self, arrays: list[Array]) -> Self:
        return replace(
            self, kernels=tuple(arrays[: len(arrays) // 2]), biases=tuple(arrays[len(arrays) // 2 :])
        )

    def map(self, change: Callable[[Array], Array]) -> Self:
        return self.with_parameters([change(array) for array in self.parameters])

    def astype(self, dtype: Any) -> Self:
        return self.map(lambda array: array.astype(dtype))

    def vector(self) -> np.ndarray:
        return np.concatenate([array.ravel() for array in self.parameters], dtype=np.float64)

    def with_vector(self, vector: np.ndarray) -> Self:
        parts = iter(np.split(vector, np.cumsum([array.size for array in self.parameters])))
        return self.map(lambda array: next(parts).reshape(array.shape))

    def rescaled(self, shift: np.ndarray | float, factor: float = 1.0) -> Self:
        """The network whose learned logits are `factor` times these, plus `shift`."""
        kernel, bias = self.kernels[-1] * factor, self.biases[-1] * factor + shift
        return replace(self, kernels=(*self.kernels[:-1], kernel), biases=(*self.biases[:-1], bias))

    def in_units(self, unit: float) -> Self:
        """The network that predicts the amount divided by `unit`."""
        shift, factor = self.family.logit_change(unit)
        return replace(self.rescaled(shift, factor), skip=None if self.skip is None else factor * self.skip)

    def with_inputs(self, old_by_new: Matrix, offset: np.ndarray | None = None) -> Self:
        """The same function of other inputs x, where the old inputs are x @ `old_by_new` + `offset`."""
        first, bias = self.kernels[0], self.biases[0]
        bias = bias if offset is None else bias + offset @ first
        moved = replace(
            self, kernels=(old_by_new @ first, *self.kernels[1:]), biases=(bias, *self.biases[1:])
        )
        if self.skip is None:
            return moved
        moved = replace(moved, skip=old_by_new @ self.skip)
        return moved if offset is None else moved.rescaled(offset @ self.skip)

    def save(self, file: IO[bytes]) -> None:
        base: dict[str, Any] = {} if self.skip is None else {"skip": self.skip, "base_level": self.base_level}
        np.savez(file, *self.parameters, type=self.type, link=self.link, **base)

    @staticmethod
    def load(file: IO[bytes]) -> Network:
        with np.load(file) as stored:
            arrays = [stored[name] for name in stored.files if name.startswith("arr_")]
            name = str(stored.get("type", LINEAR if len(arrays) == 2 else MLP))  # version 1 named none
            link, skip = str(stored.get("link", LOGIT)), stored.get("skip")
            level = float(stored.get("base_level", 0))
        return Network((), (), name, link, skip, level).with_parameters(arrays)
