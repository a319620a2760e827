"""What the classical estimators share: limits, the kernel, and the prior of the rows to be scored."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix
from llp_core.classical.kernel import GaussianFeatures
from llp_core.classical.objective import Linear
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.estimators.base import BagClassifier
from llp_core.objectives.mean_map import mean_map_mixing, proportions

_KERNEL_ROWS = 200_000
"""Kernel features take 4 kB a row."""


def pooled_prior(totals: Totals) -> np.ndarray:
    return np.average(proportions(totals), axis=0, weights=totals.sizes)


def averaging(problem: Problem) -> sparse.csr_array:
    """[bags, rows]: multiplied by the rows' features, it gives each bag's mean features."""
    return sparse.diags_array(1 / problem.totals.sizes).tocsr() @ problem.membership


def mean_map_targets(problem: Problem) -> np.ndarray:
    """[rows, classes], summed over the bags that a row is in."""
    return problem.membership.T @ (proportions(problem.totals) @ mean_map_mixing(problem.totals))


def counted_labels(problem: Problem) -> np.ndarray:
    """[rows in bags, outputs], bag after bag. A bag with the count k gets k ones, and then zeros."""
    sizes = problem.totals.sizes
    places = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    counts = sizes[:, None] * proportions(problem.totals)[:, -problem.totals.outputs :]
    return (np.repeat(counts, sizes, axis=0) - places[:, None]).clip(0, 1)


def as_logits(probabilities: np.ndarray) -> np.ndarray:
    """[..., classes] to [..., outputs]. The probabilities need not add up to 1."""
    logs = np.log(probabilities.clip(1e-12))
    return logs[..., 1:] - logs[..., :1] if probabilities.shape[-1] == 2 else logs


def check_choice(name: str, value: Any, *choices: str) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Use {' or '.join(map(repr, choices))}.")


def check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name} is {value!r}. Give a number above 0.")


class ClassicalClassifier(BagClassifier):
    """A row that is in several bags counts once for each, as in the methods' published code."""

    kernel: str = "linear"
    width: float = 1.0
    """The Gaussian kernel's width, as a multiple of the median distance between rows."""
    prior: Sequence[float] | None = None
    """The classes' proportions among the rows to be scored. Unset: their proportions in the bags."""
    random_state: int = 0

    is_binary = False
    most_rows: float = 2_000_000
    most_bags: float = np.inf

    def check_size(self, *, rows: int, bags: int, classes: int) -> None:
        """Refuses input that is past the method's limits. `rows` counts a row once for each of its bags."""
        name, most_rows = (
            type(self).__name__,
            min(self.most_rows, _KERNEL_ROWS if self.kernel == "rbf" else np.inf),
        )
        if self.is_binary and classes > 2:
            raise InputError(
                f"{name} takes two classes, and these bags have {classes}. Use mean_map or joint."
            )
        for what, count, limit in (("rows in bags", rows, most_rows), ("bags", bags, self.most_bags)):
            if count > limit:
                raise InputError(
                    f"{name} works in memory on at most {limit:,} {what}, and there are {count:,}. "
                    "Use mean_map, genbags or joint in the pipeline, which stream any number."
                )

    @abstractmethod
    def _learn(self, problem: Problem, rng: np.random.Generator) -> Any:
        """A model with `logits(design)`, for rows whose classes are as frequent as in the bags."""

    def _fit(self, problem: Problem) -> None:
        check_choice("kernel", self.kernel, "linear", "rbf")
        check_positive(width=self.width)
        classes = len(self.classes_)
        self.check_size(rows=problem.membership.nnz, bags=len(problem.totals), classes=classes)
        pooled = pooled_prior(problem.totals)
        self.prior_ = pooled if self.prior is None else _checked_prior(self.prior, classes)
        self.shift_ = as_logits(self.prior_) - as_logits(pooled)
        problem, rng = problem.covered(), np.random.default_rng(self.random_state)
        self.features_ = (
            GaussianFeatures.fit(problem.design, self.width, rng) if self.kernel == "rbf" else None
        )
        self.model_ = self._learn(replace(problem, design=self._features(problem.design)), rng)

    def _logits(self, design: Matrix) -> np.ndarray:
        return self.model_.logits(self._features(design)) + self.shift_

    def _features(self, design: Matrix) -> Matrix:
        return design if self.features_ is None else self.features_.transform(design)


class Majority(ClassicalClassifier):
    """Gives every row the prior, and so predicts the commonest class."""

    most_rows = np.inf

    def __init__(self, prior: Sequence[float] | None = None) -> None:
        self.prior = prior

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Linear:
        coefficients = np.zeros((problem.design.shape[1], problem.totals.outputs))
        return Linear(coefficients, as_logits(pooled_prior(problem.totals)))


def _checked_prior(prior: Sequence[float], classes: int) -> np.ndarray:
    given = np.asarray(prior, np.float64)
    if given.shape != (classes,) or not (given > 0).all() or abs(given.sum() - 1) > 1e-3:
        raise InputError(
            f"prior is {prior!r}. Give {classes} shares above 0, one per class, that add up to 1."
        )
    return given / given.sum()
