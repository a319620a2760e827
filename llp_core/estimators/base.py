"""The contract that every estimator shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from llp_core.arrays import Matrix, scale_columns
from llp_core.data.problem import Problem
from llp_core.errors import InputError
from llp_core.estimators.bags import check_agreement, read_membership, read_totals
from llp_core.estimators.columns import Columns, Numeric
from llp_core.estimators.frames import as_table, in_row_order, read_weights
from llp_core.families.classes import probabilities


class BagClassifier(BaseEstimator, ABC):
    """A classifier of rows that is fitted to the label counts of bags.

    A subclass learns from a checked `Problem` in `_fit`, and scores encoded rows in `_logits`.
    """

    numeric: Numeric = "scaled"
    """How numeric columns are encoded. A subclass may take it as a parameter."""

    _takes_weights = False
    """Whether `_fit` heeds `Problem.weights`."""

    @abstractmethod
    def _fit(self, problem: Problem) -> None: ...

    @abstractmethod
    def _logits(self, design: Matrix) -> np.ndarray:
        """[rows, outputs]: one output for two classes, else one for each class."""

    def fit(
        self,
        X: Any,
        bags: Any,
        counts: Any,
        *,
        upper: Any = None,
        noise: Any = 0.0,
        laplace: Any = 0.0,
        groupings: Any = None,
        distributions: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn from the rows `X` (a data frame, an array or a sparse matrix) and their bags' counts.

        Whatever is given per bag is a mapping or a pandas object indexed by bag id, or an array in the order
        of the sorted ids.

        Args:
            bags: A bag id for each row (missing: in no bag), or a sparse 0/1 matrix of bags by rows.
            counts: The positives in each bag, or a column of counts for each class.
            upper: Where it is above `counts`, the count is only known to lie between the two.
            noise: Standard deviation of Gaussian noise on the counts: one number, or one per bag.
            laplace: Scale of Laplace noise on the counts, likewise.
            groupings: The report that each bag comes from.
            distributions: Each bag's distribution, for generalized bags. Unset: its grouping.
            sample_weight: How many like rows each row stands for. It may be fractional, or 0.
        """
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        membership, ids = read_membership(in_row_order(bags, X, "bags"), table.shape[0])
        weights = read_weights(sample_weight, table)
        if weights is not None:
            if not self._takes_weights:
                raise InputError(
                    f"{type(self).__name__} cannot take sample_weight. Repeat the rows, or use LLPClassifier."
                )
            membership = scale_columns(membership, np.sign(weights))
            membership.eliminate_zeros()
        sizes = np.diff(membership.indptr) if weights is None else membership @ weights
        totals, self.classes_ = read_totals(
            sizes, ids, counts, upper, noise, laplace, groupings, distributions
        )
        check_agreement(membership, totals)
        self.columns_ = Columns.fit(table, self.numeric, weights)
        design = self.columns_.transform(table)
        problem = Problem(
            design, membership, totals, self.columns_.ordered, self.columns_.sources, weights=weights
        )
        self._fit(problem.take(np.flatnonzero(sizes)))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: [rows] for two classes, else [rows, classes]."""
        logits = self._logits(self._encode(X))
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        shares = probabilities(self._logits(self._encode(X)))
        return np.column_stack([1 - shares, shares]) if shares.shape[1] == 1 else shares

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _encode(self, X: Any) -> Matrix:
        check_is_fitted(self, "columns_")
        table = as_table(X)
        if isinstance(table, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            if absent := [name for name in self.feature_names_in_ if name not in table.columns]:
                raise InputError(f"X lacks the columns {absent}, which it had in `fit`.")
            table = table[self.feature_names_in_]
        if table.shape[1] != self.n_features_in_:
            raise InputError(f"X has {table.shape[1]} columns, but it had {self.n_features_in_} in `fit`.")
        return self.columns_.transform(table)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
