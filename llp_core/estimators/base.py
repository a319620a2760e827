"""The contract that every estimator shares."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from llp_core.arrays import NUMPY, Matrix
from llp_core.data.problem import Problem
from llp_core.encoding.columns import Columns
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.arguments import Arguments
from llp_core.estimators.bags import PerBag
from llp_core.estimators.columns import Numeric, TableEncoder
from llp_core.estimators.frames import as_table
from llp_core.estimators.joining import reconciliations
from llp_core.estimators.known import read_known
from llp_core.estimators.order import order_doubts
from llp_core.estimators.splitting import Seen
from llp_core.families import LOGIT, family_of
from llp_core.selection.errors import BagError

ROUTED = dict.fromkeys(
    ("bags", "reports", "upper", "noise", "laplace", "sizes", "groupings", "distributions", "sample_weight"),
    True,
) | {"labels": True, "rounded": True, "sampled": True}
"""No argument about the totals can be done without, so each is asked for with no `set_fit_request`."""


class BagEstimator(BaseEstimator, ABC):
    """A model of rows that is fitted to the totals of bags."""

    numeric: Numeric = "scaled"
    """How numeric columns are encoded. A subclass may take it as a parameter."""
    kinds: Mapping[Any, str] | None = None
    """The kinds of columns that the user states. A subclass may take it as a parameter."""
    _takes_weights = False
    """Whether `_fit` heeds `Problem.weights`."""
    classes_: np.ndarray
    _fit_arguments = Arguments(PerBag("totals", None))
    _bags_seen: Seen | None = None
    _training_rate: np.ndarray | None = None

    @property
    def _link_name(self) -> str:
        return LOGIT

    @property
    def kinds_(self) -> dict[str, str]:
        """The kind of each column of `fit`, as the parameter `kinds` would state it."""
        return dict(self.columns_.kinds.by_column)

    @abstractmethod
    def _fit(self, problem: Problem) -> None: ...

    def _remember(self, problem: Problem, table: Any) -> None:
        """Called after `_fit`, so that an estimator can keep what questions about the training rows need."""

    def _base_sums(self, X: Any, sum_up: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        """What a base model predicts for the bags, if there is one."""
        return None

    @abstractmethod
    def _logits(self, design: Matrix) -> np.ndarray:
        """[rows, outputs]: one output for two classes or an amount, else one for each class."""

    def _select_features(self, table: Any) -> Any:
        return table

    def _fit_encoder(
        self, features: Any, table: Any, weights: np.ndarray | None
    ) -> tuple[TableEncoder, Columns]:
        """`features` are the columns of `table` that the model may use."""
        return TableEncoder.fit_and_read(features, self.numeric, weights, self._link_name, stated=self.kinds)

    def _fit_to(self, X: Any, y: Any, arguments: Arguments) -> Self:
        table = as_table(X)
        arguments = arguments.with_y(y, table)
        if arguments.sample_weight is not None and not self._takes_weights:
            raise InputError(
                f"{type(self).__name__} cannot take sample_weight. Repeat the rows, or use LLPClassifier."
            )
        known = read_known(arguments, table, self._link_name, None, fits=True)
        if arguments.y_is == "labels":
            message = "No totals were given, so y is taken as the rows' labels. If so, pass it as `labels`."
            warnings.warn(message, BagWarning, stacklevel=3)
        features = self._select_features(arguments.features_of(table))
        validate_data(self, features, skip_check_array=True)
        if known.classes is not None:
            self.classes_ = known.classes
        self.columns_, parsed = self._fit_encoder(features, table, known.weights)
        self._fit_arguments = arguments.for_later(table)
        self._bags_seen, self._training_rate = known.seen, known.totals.rate
        design, membership, totals = (
            self.columns_.transform(features, table, parsed),
            known.membership,
            known.totals,
        )
        del parsed  # a vector's copy is as large as X
        if not self._takes_weights:  # its sizes are numbers of rows, and may serve as indices
            totals = replace(totals, sizes=np.rint(totals.sizes).astype(np.int64))
        encoding = self.columns_.encoding
        problem = Problem(
            design,
            membership,
            totals,
            encoding.ordered,
            encoding.sources,
            weights=known.weights,
            wide=encoding.wide,
        )
        self.reconciliation_ = reconciliations(known.reports)
        if known.reports and not known.reports[0].legend.names:
            for message in order_doubts(problem, len(known.reports)):
                warnings.warn(message, BagWarning, stacklevel=3)
        self._fit(problem)
        self._remember(problem, table)
        return self

    def _score_on(self, X: Any, y: Any, arguments: Arguments) -> float:
        means, table, classes = self._predicted_means(X), as_table(X), getattr(self, "classes_", None)
        arguments = arguments.for_score(y, table, self._fit_arguments, classes)
        if arguments.has_totals:  # labels beside them are for `fit` alone
            table = replace(self._fit_arguments, sample_weight=None).features_of(table)
            arguments = replace(arguments, labels=None)
        known = read_known(arguments, table, self._link_name, classes, fits=False)
        totals = known.totals
        if not arguments.has_totals:
            labels, means = totals.low / totals.sizes[:, None], known.membership @ means
            if classes is None:
                return float(r2_score(labels, means, sample_weight=totals.sizes))
            truth, guess = (with_every_class(one).argmax(axis=1) for one in (labels, means))
            return float(accuracy_score(truth, guess, sample_weight=totals.sizes))
        if self._bags_seen and known.seen:
            self._bags_seen.check_whole(known.seen)
        sum_up = Problem(means, known.membership, totals, weights=known.weights).total
        rate = totals.rate if self._training_rate is None else self._training_rate
        return BagError.of(totals, sum_up(means), rate, self._base_sums(X, sum_up)).skill

    def _row_logits(self, X: Any) -> np.ndarray:
        return self._logits(self._encode(X))

    def _predicted_means(self, X: Any) -> np.ndarray:
        logits = self._row_logits(X)
        return family_of(logits.shape[1], self._link_name).mean(NUMPY, logits)

    def _encode(self, X: Any) -> Matrix:
        features = self._features_in(X)
        return self.columns_.transform(features, X)

    def _features_in(self, X: Any) -> Any:
        """The columns of `fit`, in their order."""
        check_is_fitted(self, "columns_")
        table = as_table(X)
        if isinstance(table, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            if absent := [name for name in self.feature_names_in_ if name not in table.columns]:
                raise InputError(f"X lacks the columns {absent}, which it had in `fit`.")
            table = table[self.feature_names_in_]
        if table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input, as it had in `fit`."
            )
        return table

    def __getstate__(self) -> dict[str, Any]:
        """A pickle is handed on, so it keeps no total, no bag and no table of people."""
        state = dict(super().__getstate__())
        if "columns_" in state:
            state |= {
                "reconciliation_": None,
                "_bags_seen": None,
                "_fit_arguments": self._fit_arguments.without_totals(),
            }
            state["columns_"] = replace(self.columns_, dense=self.columns_.dense.bare)
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy stays here, so it keeps what a pickle does not."""
        twin = object.__new__(type(self))
        twin.__dict__ = deepcopy(dict(vars(self)), memo)
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class BagClassifier(ClassifierMixin, BagEstimator):
    """A classifier of rows that is fitted to the label counts of bags.

    A subclass learns from a checked `Problem` in `_fit`, and scores encoded rows in `_logits`.
    """

    __metadata_request__fit: ClassVar = ROUTED | {"counts": True, "proportions": True}
    __metadata_request__score: ClassVar = __metadata_request__fit

    def fit(
        self,
        X: Any,
        y: Any = None,
        counts: Any = None,
        *,
        bags: Any = None,
        proportions: Any = None,
        reports: Any = None,
        labels: Any = None,
        sample_weight: Any = None,
        **per_bag: Any,
    ) -> Self:
        """Learn from the rows `X` and their bags' counts: `fit(X, bags, counts)` or `fit(X, reports=...)`.

        Whatever is given per bag is a mapping or a pandas object indexed by bag id, or an array in the order
        of the sorted ids.

        Args:
            X: A pandas, polars or Arrow table, an array or a sparse matrix.
            y: The bags. Where `bags` gives those, the counts; and beside both it is not read. Alone, labels.
            counts: The positives in each bag, or a column of counts for each class.
            bags: A bag id for each row (missing: in no bag), key columns or their names in `X`, or a sparse
                0/1 matrix of bags by rows.
            proportions: In place of `counts`.
            reports: In place of `counts`: a data frame with key columns, a `Report`, or a list of them.
            labels: Each row's class, missing where it is unknown; or the name of that column.
            sample_weight: How many like rows each row stands for, 0 or more; or the name of that column.
            per_bag: `upper`, `noise`, `laplace`, `rounded`, `sizes`, `groupings` and `distributions`, and
                also `sampled`, as docs/python-api.md describes them.
        """
        others = {"bags": bags, "reports": reports, "labels": labels, "sample_weight": sample_weight}
        arguments = Arguments.of({"counts": counts}, {"proportions": proportions}, **others, **per_bag)
        return self._fit_to(X, y, arguments)

    def score(
        self,
        X: Any,
        y: Any = None,
        counts: Any = None,
        *,
        proportions: Any = None,
        sample_weight: Any = None,
        **others: Any,
    ) -> float:
        """The fraction of the constant predictor's deviance on the totals that the model removes.

        It takes the arguments of `fit`. With labels and no totals, it is the accuracy.
        """
        arguments = Arguments.of(
            {"counts": counts}, {"proportions": proportions}, sample_weight=sample_weight, **others
        )
        return self._score_on(X, y, arguments)

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: [rows] for two classes, else [rows, classes]."""
        logits = self._row_logits(X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        return with_every_class(self._predicted_means(X))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def with_every_class(means: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - means, means]) if means.shape[1] == 1 else means
