"""What `fit` and `score` are told of the labels, and what scikit-learn's `y` stands for among that."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from llp_core.arrays import scale_columns
from llp_core.data.totals import Totals
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.bags import Figures, Lines, read_membership
from llp_core.estimators.frames import column_names, is_frame, read_bags, read_weights, row_values
from llp_core.estimators.labels import classes_of, read_labels, with_labels
from llp_core.estimators.reports import is_report, join_reports
from llp_core.estimators.splitting import CURE, Seen, is_in_a_fold
from llp_core.estimators.totals import read_totals
from llp_core.families import LOGIT

ROUTING = "In a search or in cross-validation, first call sklearn.set_config(enable_metadata_routing=True)."


@dataclass(frozen=True)
class Known:
    """All that is known of the rows' labels, checked. No bag is empty."""

    membership: sparse.csr_array
    totals: Totals
    weights: np.ndarray | None
    classes: np.ndarray | None
    seen: Seen | None


@dataclass(frozen=True)
class Arguments:
    figures: Figures
    bags: Any = None
    reports: Any = None
    labels: Any = None
    sample_weight: Any = None
    y_is: Literal["bags", "totals", "labels"] | None = None

    @staticmethod
    def of(totals: dict[str, Any], means: dict[str, Any], **others: Any) -> Arguments:
        """`totals` and `means` each hold one argument, under the estimator's name for it."""
        ((name, values),), ((mean_name, mean_values),) = totals.items(), means.items()
        own = {key: others.pop(key, None) for key in ("bags", "reports", "labels", "sample_weight")}
        if sum(one is not None for one in (values, mean_values, own["reports"])) > 1:
            raise InputError(f"Give only one of {name}, {mean_name} and reports.")
        is_mean = mean_values is not None
        return Arguments(
            Figures(*((mean_name, mean_values) if is_mean else (name, values)), is_mean, **others), **own
        )

    @property
    def has_totals(self) -> bool:
        return self.figures.values is not None or self.reports is not None

    def with_y(self, y: Any, table: Any) -> Arguments:
        """`y` is whichever of the bags and the totals is missing. With neither, it is the rows' labels."""
        if y is None:
            return self
        if self.bags is None and self.figures.values is not None:
            return replace(self, bags=y, y_is="bags")
        if self.bags is None and self.has_totals and (is_frame(y) or column_names(y, table)):
            return replace(self, bags=y, y_is="bags")
        if self.has_totals:  # it is there for a scorer, and so it must not reach the model
            if self.labels is None and pd.isna(np.asarray(y)).any():
                raise InputError("Beside totals, y is not trained on. Pass labels of some rows as `labels`.")
            return self
        if self.bags is not None:
            return replace(self, figures=replace(self.figures, name="y", values=y), y_is="totals")
        if is_report(y) and np.shape(y) != (table.shape[0], 1):
            return replace(self, reports=y)
        is_plain = isinstance(y, pd.Series | str) or np.asarray(y).ndim == 1
        return replace(self, labels=y if is_plain else column_or_1d(y, warn=True), y_is="labels")

    def for_later(self, table: Any) -> Arguments:
        """What `score` can use again. Values for each row would be of other rows, and give way to `...`."""

        def named(value: Any) -> Any:
            return value if value is None or column_names(value, table) else ...

        figures = replace(self.figures, values=None) if self.y_is == "totals" else self.figures
        return Arguments(figures, named(self.bags), self.reports, None, named(self.sample_weight), self.y_is)

    def for_score(self, y: Any, table: Any, fitted: Arguments, classes: np.ndarray | None) -> Arguments:
        """A search that routes no metadata passes only `y`, so the rest must come from `fit`."""
        if self.has_totals or self.labels is not None:
            return self.with_y(y, table)
        if y is not None and self.bags is None and fitted.y_is != "totals" and not fitted._takes(y, classes):
            return self.with_y(y, table)
        bags = None if y is not None and fitted.y_is == "bags" else fitted.bags
        weights = fitted.sample_weight if self.sample_weight is None else self.sample_weight
        recalled = replace(fitted, bags=bags if self.bags is None else self.bags, sample_weight=weights)
        if y is not None and self.bags is not None:
            recalled = replace(self, sample_weight=weights)
        if recalled.bags is ... or weights is ... or not (y is not None or recalled.has_totals):
            raise InputError(
                "score needs the bags, totals and any weights of these rows, given as to `fit`, or else "
                f"their `labels`. {ROUTING}"
            )
        return recalled.with_y(y, table)

    def _takes(self, y: Any, classes: np.ndarray | None) -> bool:
        """Whether `y` holds bags, as it did in `fit`, and not labels."""
        if self.y_is != "bags":
            return False
        if is_frame(y) or sparse.issparse(y):
            return True
        given, figures = pd.Index(np.asarray(y).ravel()).dropna(), self.figures.values
        if classes is not None:
            return not given.astype(object).isin([*classes.tolist(), True, False]).all()
        if isinstance(figures, Mapping | pd.Series):
            return bool(given.isin(list(figures.keys())).all())
        return is_frame(figures) and bool(
            given.isin(pd.DataFrame(figures).get(getattr(y, "name", None), figures.index)).all()
        )

    def read(self, table: Any, link: str, classes: np.ndarray | None = None, fits: bool = True) -> Known:
        """`classes` are those of a fitted classifier."""
        weights, rows = read_weights(self.sample_weight, table), table.shape[0]
        labels = None if self.labels is None else row_values(self.labels, table, self._labels_name)
        if self.has_totals:
            lines = self._lines(table, link != LOGIT, fits)
            membership = lines.membership
            if weights is not None:
                membership = sparse.csr_array(scale_columns(membership, np.sign(weights)), copy=True)
                membership.eliminate_zeros()
            held = np.diff(membership.indptr) if weights is None else membership @ weights
            if classes is not None:
                lines = _in_order_of(classes, lines)
            totals, seen = (
                read_totals(replace(lines, membership=membership), held, link),
                Seen.of(lines, held),
            )
            membership = membership[np.flatnonzero(held)]
            classes = None if link != LOGIT else lines.classes if classes is None else classes
        elif labels is not None:
            classes = classes_of(labels) if link == LOGIT and classes is None else classes
            outputs = 1 if classes is None or len(classes) == 2 else len(classes)
            totals = Totals.exact(np.zeros(0), np.zeros((0, outputs)), link)
            membership, seen = sparse.csr_array((0, rows)), None
        else:
            raise InputError(
                f"This requires y to be passed, but the target y is None: give bags and {self.figures.name}, "
                "or reports, or labels."
            )
        if labels is not None:
            values = read_labels(labels, classes, self._labels_name)
            if self.y_is == "labels" and np.isnan(values).any():
                raise InputError("y contains NaN. Pass labels of only some rows as `labels`.")
            membership, totals = with_labels(
                membership, totals, values, np.ones(rows) if weights is None else weights
            )
        if not len(totals):
            raise InputError("No row with a weight above zero is in a bag or has a label.")
        return Known(membership, totals, weights, classes, seen)

    @property
    def _labels_name(self) -> str:
        return "y" if self.y_is == "labels" else "labels"

    def _lines(self, table: Any, is_amount: bool, fits: bool) -> Lines:
        bags, reports = None if self.bags is None else read_bags(self.bags, table), self.reports
        keys = bags if isinstance(bags, pd.DataFrame) else None
        if isinstance(bags, pd.Series) and bags.name is not None:
            keys = bags.to_frame()
        values, in_a_fold = self.figures.values, is_in_a_fold()
        if reports is None and (bags is None or _is_keyed(values, keys)):
            reports = values
        if reports is None or (bags is None and not (is_report(reports) or hasattr(reports, "index"))):
            if bags is None:
                raise InputError(f"{self.figures.name} needs the rows' bags: pass them as `bags`.")
            lines = self.figures.lines(*read_membership(bags, table.shape[0]), table, is_amount)
        else:
            if bags is not None and (keys is None or len(keys) != table.shape[0]):
                raise InputError(
                    "Beside reports, bags must be key columns with their names, a line for each row."
                )
            if keys is None:
                keys = (
                    self.features_of(table) if is_frame(table) else pd.DataFrame(index=range(table.shape[0]))
                )
            lines = join_reports(reports, self.figures, keys, is_amount, warns=fits and not in_a_fold)
        # With whole bags, the lines of the test fold's bags would be left over.
        if fits and in_a_fold and lines.has_every_line:
            warnings.warn(
                f"This training fold has rows of every bag, so the folds seem to cut bags, and each total is "
                f"fitted to a part of its rows. {CURE}",
                BagWarning,
                stacklevel=5,
            )
        return lines

    def features_of(self, table: Any) -> Any:
        """Without the columns that are named as weights or labels."""
        named = [name for name in (self.labels, self.sample_weight) if isinstance(name, str)]
        return table.drop(columns=named) if named else table


def _is_keyed(figures: Any, keys: pd.DataFrame | None) -> bool:
    """Whether the figures are a table that has the key columns."""
    if is_frame(figures):
        return keys is not None and set(keys) <= set(
            getattr(figures, "column_names", None) or figures.columns
        )
    return is_report(figures)


def _in_order_of(classes: np.ndarray, lines: Lines) -> Lines:
    if set(lines.classes) == set(classes) and lines.low.shape[1] > 1:
        order = pd.Index(lines.classes).get_indexer(classes)
        return replace(lines, low=lines.low[:, order], high=lines.high[:, order])
    if lines.classes.tolist() != list(range(len(classes))):
        raise InputError(
            f"The counts are of {lines.classes.tolist()}, but the classes are {classes.tolist()}."
        )
    return lines
