"""The mean operator, which is all that a logistic fit needs of the labels, estimated from bag means."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from llp_core.errors import InputError

_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class MeanOperatorSums:
    """The normal equations of `bag means = proportions @ class means`, by weighted least squares.

    >>> proportions, means = np.array([[1, 0], [0.5, 0.5]]), np.array([[2.0], [4.0]])
    >>> MeanOperatorSums.of(proportions, means, np.ones(2)).finish().round(6).tolist()
    [[1.5, 1.5]]
    """

    bags: int
    gram: np.ndarray
    """[classes, classes]"""
    products: np.ndarray
    """[width, classes]"""
    class_weights: np.ndarray

    @staticmethod
    def of(proportions: np.ndarray, means: Any, weights: np.ndarray) -> MeanOperatorSums:
        """From `proportions` [bags, classes], dense or sparse `means` [bags, width], and the bags' sizes."""
        weighted = proportions * np.asarray(weights, np.float64)[:, None]
        products = np.asarray(means.T @ weighted)
        return MeanOperatorSums(len(weighted), proportions.T @ weighted, products, weighted.sum(axis=0))

    def merge(self, other: MeanOperatorSums) -> MeanOperatorSums:
        return MeanOperatorSums(
            self.bags + other.bags,
            self.gram + other.gram,
            self.products + other.products,
            self.class_weights + other.class_weights,
        )

    @property
    def prior(self) -> np.ndarray:
        """Each class's proportion of the rows in these bags."""
        return self.class_weights / self.class_weights.sum()

    @property
    def is_determined(self) -> bool:
        eigenvalues = np.linalg.eigvalsh(self.gram)
        return bool(eigenvalues[0] > _RANK_TOLERANCE * eigenvalues[-1])

    def class_means(self) -> np.ndarray:
        """[width, classes]"""
        if not self.is_determined:
            raise InputError(
                f"The bags' proportions do not determine the mean of each class: {self._deficiency()}. "
                "Add bags with other proportions, merge classes, or use the method joint."
            )
        return np.linalg.solve(self.gram, self.products.T).T

    def finish(self) -> np.ndarray:
        """The mean operator [width, classes]: each class's mean times its prior."""
        return self.class_means() * self.prior

    def _deficiency(self) -> str:
        classes = len(self.gram)
        if self.bags < classes:
            return f"{classes} classes need at least {classes} bags, and there are {self.bags}"
        squares = np.diag(self.gram)
        if squares.min() <= _RANK_TOLERANCE * squares.max():
            return f"no bag holds a row of class {np.argmin(squares)} (counting from 0)"
        eigenvalues, vectors = np.linalg.eigh(self.gram)
        if eigenvalues[-2] <= _RANK_TOLERANCE * eigenvalues[-1]:
            return f"every bag has the same proportions, {self.prior.round(3).tolist()}"
        tied = np.flatnonzero(np.abs(vectors[:, 0]) > 1e-6).tolist()
        return f"the proportions of classes {tied} (counting from 0) keep one linear relation in every bag"
