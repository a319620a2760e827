"""The main estimator."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans

from llp_core.arrays import Matrix, dense
from llp_core.data.problem import Problem
from llp_core.errors import InputError
from llp_core.estimators.base import BagClassifier
from llp_core.estimators.columns import Numeric
from llp_core.estimators.subgroups import Evidence, Memory, estimate_frame, row_weights, subgroup_keys
from llp_core.methods import DEFAULT_METHOD, METHODS
from llp_core.models import LINEAR, MLP
from llp_core.models.network import Network
from llp_core.settings import ModelSettings, SolveSettings, TrainSettings
from llp_core.training.recipe import train
from llp_core.training.sources import InMemory
from llp_core.weights.moments import MomentSums

_PROXIES = 50
_DISTRIBUTIONS = 5


class BagWarning(UserWarning):
    """The totals tell little, or give rows' labels away."""


class LLPClassifier(BagClassifier):
    """A logistic model or a network, fitted to convergence by any of the pipeline's losses.

    Args:
        method: The loss. `auto` chooses one, and its penalty, from the bags.
        penalty: L2 penalty on the scale of a summed log likelihood, as 1/C is in `LogisticRegression`.
        hidden: Widths of ReLU layers. With none, the model is linear.
        weights_matrix: W, for the `genbags` methods. Unset: solved for, with clusters of rows as proxies.
        numeric: `buckets` lets a number act along any curve; `scaled` and `raw` keep it a straight line.
        model: As `model.type` in a config. Unset: by `hidden`.

    >>> rows = np.random.default_rng(0).normal(size=(4000, 2))
    >>> bags = np.arange(4000) // 20
    >>> counts = np.bincount(bags, rows[:, 0] > 0)
    >>> LLPClassifier().fit(rows, bags, counts).predict([[2, 0], [-2, 0]])
    array([1, 0])
    """

    _takes_weights = True

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        penalty: float | None = None,
        hidden: tuple[int, ...] = (),
        weights_matrix: np.ndarray | None = None,
        numeric: Numeric = "scaled",
        random_state: int | None = 0,
        model: str | None = None,
    ) -> None:
        self.method = method
        self.penalty = penalty
        self.hidden = hidden
        self.weights_matrix = weights_matrix
        self.numeric = numeric
        self.random_state = random_state
        self.model = model

    def _fit(self, problem: Problem) -> None:
        try:
            settings = TrainSettings(method=self.method, penalty=self.penalty)
            layers = {"hidden": self.hidden} if self.hidden else {}
            model = ModelSettings(type=self.model or (MLP if self.hidden else LINEAR), **layers)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from None
        method = METHODS[settings.method]
        if method.needs_mean_operator:
            raise InputError("Mean Map has an estimator of its own: use llp_core.MeanMap.")
        if method.needs_row_labels and problem.membership.sum(axis=1).max() > 1:
            raise InputError(f"The method {self.method} needs row labels: give each row a bag of its own.")
        seed = int(np.random.default_rng(self.random_state).integers(1 << 31))
        weights = self.weights_matrix
        if method.needs_weights and weights is None:
            problem, weights = solve_for_weights(problem, seed)
        totals = problem.totals
        start = Network.initial(
            problem.design.shape[1], model.hidden, totals.rate, seed, model.type, totals.link
        )
        self.fitted_ = train(InMemory(problem, weights, seed), start, settings, seed, cautious=method.tuned)
        self.network_, self.summary_ = self.fitted_.network, self.fitted_.summary
        self._memory = Memory(partial(Evidence.of, problem, self.fitted_))
        for message in self.fitted_.warnings:
            warnings.warn(message, BagWarning, stacklevel=3)

    def estimate(
        self,
        X: Any,
        by: Any = None,
        *,
        level: float = 0.9,
        sample_weight: Any = None,
        own_rows: bool | None = None,
    ) -> pd.DataFrame:
        """The rate in each subgroup of `X`, with its interval and bounds: the table of `genbags estimate`.

        Args:
            by: A column of `X` or a list of them, or a value for each row. Unset: all rows together.
            level: The probability that an interval holds the truth.
            sample_weight: How many like rows each one stands for. The rows of `fit` keep their weights.
            own_rows: Whether these are the rows of `fit`, which are estimated given every total. Other rows
                are estimated by the model alone. Unset: told by their values.
        """
        design, keys = self._encode(X), subgroup_keys(X, by)
        features = getattr(self, "feature_names_in_", range(self.n_features_in_))
        evidence, weights = self._memory.evidence, row_weights(sample_weight, X)
        classes = self.classes_[-evidence.fit.totals.outputs :]
        table, cautions = estimate_frame(
            evidence, design, weights, keys, list(features), classes, level, own_rows
        )
        for message in cautions:
            warnings.warn(message, BagWarning, stacklevel=2)
        return table

    def _logits(self, design: Matrix) -> np.ndarray:
        return self.network_.layers(design)[-1]


def solve_for_weights(problem: Problem, seed: int) -> tuple[Problem, np.ndarray]:
    """W, and the problem that it is for: a single distribution is first cut into five."""
    from llp_core.weights.sdp import solve_weights  # loads cvxpy

    design, totals = problem.design, problem.totals
    distribution = np.unique(totals.distribution, return_inverse=True)[1]
    if not distribution.any():
        distribution = np.random.default_rng(seed).permutation(len(totals)) % _DISTRIBUTIONS
    if not isinstance(design, np.ndarray):  # scikit-learn takes only 32-bit indices
        design = sparse.csr_array((design.data, *sparse.safely_cast_index_arrays(design)), design.shape)
    clusters = _clusters(design, problem.weights, seed)
    indicators = sparse.eye_array(_PROXIES, format="csr")[clusters]
    proxy_counts = dense(problem.weighted(np.ones(len(clusters))) @ indicators)
    sums = MomentSums.of(proxy_counts[:, proxy_counts.any(axis=0)], distribution, distribution.max() + 1)
    weights = solve_weights(sums.finish(), SolveSettings())
    return replace(problem, totals=replace(totals, distribution=distribution)), weights.matrix


def _clusters(design: Matrix, weights: np.ndarray | None, seed: int) -> np.ndarray:
    """Like rows are merged first, so that repeating a row and weighting it give the same clusters."""
    rows = np.arange(design.shape[0]) if weights is None else np.flatnonzero(weights)
    kinds = pd.factorize((design @ np.random.default_rng(0).normal(size=design.shape[1]))[rows].round(9))[0]
    distinct = design[rows[np.unique(kinds, return_index=True)[1]]]
    k_means = MiniBatchKMeans(min(_PROXIES, distinct.shape[0]), n_init=1, max_iter=10, random_state=seed)
    masses = np.bincount(kinds, None if weights is None else weights[rows])
    return k_means.fit(distinct, sample_weight=masses).predict(design)
