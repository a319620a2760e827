"""A trained linear model or MLP, scored with NumPy so that Beam workers need no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

import numpy as np
from scipy import sparse, special

from llp_core.data.features import Features, FeatureSpace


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
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            units = np.maximum(units, 0) @ kernel + bias
        return units

    def save(self, file: IO[bytes]) -> None:
        np.savez(file, *self.kernels, *self.biases)

    @staticmethod
    def load(file: IO[bytes]) -> Network:
        with np.load(file) as stored:
            arrays = tuple(stored[f"arr_{position}"] for position in range(len(stored)))
        return Network(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
