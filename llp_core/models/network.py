"""A trained linear model or MLP, scored with NumPy so that Beam workers need no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import numpy as np
from scipy import sparse, special

from llp_core.data.features import Features, FeatureSpace
from llp_core.data.problem import Matrix


def probabilities(logits: np.ndarray) -> np.ndarray:
    """[rows, outputs]: the positive class alone where there is one output, else every class."""
    return special.expit(logits) if logits.shape[1] == 1 else special.softmax(logits, axis=1)


def one_hot(ids: np.ndarray, slots: int) -> sparse.csr_array:
    starts = np.arange(len(ids) + 1) * ids.shape[1]
    return sparse.csr_array((np.ones(ids.size, np.float32), ids.ravel(), starts), (len(ids), slots))


@dataclass(frozen=True)
class Network:
    """Dense layers with ReLU between them. One layer is a linear model.

    The first kernel has a row for each position of the feature space: [space.width, units].
    """

    kernels: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    def logits(self, features: Features, space: FeatureSpace) -> np.ndarray:
        by_slot, by_value, by_score = np.split(
            self.kernels[0], [space.slots, space.slots + space.value_columns]
        )
        units = one_hot(features.ids, space.slots) @ by_slot + features.values @ by_value + self.biases[0]
        if space.item_columns:
            items, positions = np.unique(features.items[:, 0], return_inverse=True)
            units += (space.item_table[items] @ by_score)[positions]
        return self._layers(units)[-1]

    def layers(self, design: Matrix) -> list[np.ndarray]:
        """Each layer's units before ReLU, for rows given as a matrix. The last are the logits."""
        return self._layers(design @ self.kernels[0] + self.biases[0])

    def _layers(self, first: np.ndarray) -> list[np.ndarray]:
        layers = [first]
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            layers.append(np.maximum(layers[-1], 0) @ kernel + bias)
        return layers

    def rescaled(self, shift: np.ndarray, slope: float = 1.0) -> Network:
        """The network whose logits are `slope` times these, plus `shift`."""
        kernel, bias = self.kernels[-1] * slope, self.biases[-1] * slope + shift
        return Network((*self.kernels[:-1], kernel), (*self.biases[:-1], bias))

    def astype(self, dtype: type) -> Network:
        return Network(
            *(tuple(array.astype(dtype) for array in part) for part in (self.kernels, self.biases))
        )

    @staticmethod
    def initial(width: int, hidden: tuple[int, ...], rate: np.ndarray, seed: int) -> Network:
        """A start that predicts about `rate` [outputs] for every row."""
        shapes = list(pairwise((width, *hidden, len(rate))))
        random = np.random.default_rng(seed)
        kernels = [random.normal(0, np.sqrt(2 / sum(shape)) if hidden else 0, shape) for shape in shapes]
        prior = special.logit(rate) if len(rate) == 1 else np.log(rate)
        return Network(tuple(kernels), (*(np.zeros(units) for units in hidden), prior))

    def save(self, file: IO[bytes]) -> None:
        np.savez(file, *self.kernels, *self.biases)

    @staticmethod
    def load(file: IO[bytes]) -> Network:
        with np.load(file) as stored:
            arrays = tuple(stored[f"arr_{position}"] for position in range(len(stored)))
        return Network(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
