"""The main estimator for classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from llp_core.estimators.base import BagClassifier
from llp_core.estimators.columns import Numeric
from llp_core.estimators.estimator import LLPEstimator
from llp_core.methods import DEFAULT_METHOD


class LLPClassifier(BagClassifier, LLPEstimator):
    """A logistic model, trees or a network, fitted by any of the pipeline's losses.

    Args:
        method: The loss. `auto` is the likelihood, with a penalty chosen from the bags.
        penalty: L2 penalty on the scale of a summed log likelihood, as 1/C is in `LogisticRegression`.
        hidden: Widths of ReLU layers. They make the model an MLP.
        weights_matrix: W, for the `genbags` methods. Unset: solved for, with clusters of rows as proxies.
        numeric: `buckets` lets a number act along any curve, `scaled` and `raw` along a line, or `both`.
            `auto` is the command's choice: `buckets` for classes, and `both` for an amount.
        model: `linear`, `trees`, `mlp`, or a function that builds a Keras network, as docs/own-model.md
            describes. Unset: an MLP with `hidden`; else linear, plus trees if `auto` finds that they help.
        features: The columns of X that the model may use, which can leave out the bags' keys. Unset: all.
        make_up: `{"of": columns, "within": keys}` adds those columns' proportions or means by group.
        base_score: The column of X with another model's predictions. Only a correction to them is learned.
        kinds: Columns' kinds, as in `{"user": "categorical", "title": "text"}`, by the config's names, or
            `time` or `unused`. Other columns go by their type and values, and `kinds_` shows the result.
        residuals: `scaled` or `raw`, as `train.residuals` in a config. Unset: raw only with `weights_matrix`.

    >>> rows = np.random.default_rng(0).normal(size=(4000, 2))
    >>> bags = np.arange(4000) // 20
    >>> counts = np.bincount(bags, rows[:, 0] > 0)
    >>> LLPClassifier().fit(rows, bags, counts).predict([[2, 0], [-2, 0]])
    array([1, 0])
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        penalty: float | None = None,
        hidden: tuple[int, ...] = (),
        weights_matrix: np.ndarray | None = None,
        numeric: Numeric = "auto",
        random_state: int | None = 0,
        model: str | Callable[..., Any] | None = None,
        features: Sequence[str] | None = None,
        make_up: Mapping[str, Sequence[str]] | None = None,
        base_score: str | None = None,
        kinds: Mapping[str, str] | None = None,
        residuals: str | None = None,
    ) -> None:
        self.method = method
        self.penalty = penalty
        self.hidden = hidden
        self.weights_matrix = weights_matrix
        self.numeric = numeric
        self.random_state = random_state
        self.model = model
        self.features = features
        self.make_up = make_up
        self.base_score = base_score
        self.kinds = kinds
        self.residuals = residuals
