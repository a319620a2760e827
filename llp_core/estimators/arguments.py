"""What `fit` and `score` are told of the labels, and what scikit-learn's `y` stands for among that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy import sparse
from sklearn.utils import column_or_1d

from llp_core.errors import InputError
from llp_core.estimators.bags import PerBag
from llp_core.estimators.frames import column_names, is_frame
from llp_core.estimators.reports import is_report
from llp_core.settings import Settings

Checked = TypeVar("Checked", bound=Settings)
_BY_ROW = ...
"""Marks an argument that applies only to the training rows."""


def checked_settings(kind: type[Checked], **parameters: Any) -> Checked:
    """Settings from parameters that have the config's names."""
    try:
        return kind(**parameters)
    except ValidationError as error:
        fault = error.errors()[0]
        name = "model" if fault["loc"][0] == "type" else fault["loc"][0]
        raise InputError(f"{name} is {fault['input']!r}. {fault['msg']}.") from None


@dataclass(frozen=True)
class Arguments:
    figures: PerBag
    bags: Any = None
    reports: Any = None
    labels: Any = None
    sample_weight: Any = None
    y_is: Literal["bags", "totals", "labels"] | None = None
    bag_ids: tuple[Any, bool, int, int] | None = None
    """Where `y` was one id for each row: its `_outline`, by which `score` tells bags from labels."""
    sampled: bool | None = None

    @staticmethod
    def of(totals: dict[str, Any], means: dict[str, Any], **others: Any) -> Arguments:
        """`totals` and `means` each hold one argument, under the estimator's name for it."""
        ((name, values),), ((mean_name, mean_values),) = totals.items(), means.items()
        own = {
            key: others.pop(key, None) for key in ("bags", "reports", "labels", "sample_weight", "sampled")
        }
        if sum(one is not None for one in (values, mean_values, own["reports"])) > 1:
            raise InputError(f"Give only one of {name}, {mean_name} and reports.")
        if mean_values is not None:
            return Arguments(PerBag(mean_name, mean_values, is_mean=True, **others), **own)
        return Arguments(PerBag(name, values, **others), **own)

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
        if is_report(y) and getattr(y, "shape", None) != (table.shape[0], 1):
            return replace(self, reports=y)
        is_plain = isinstance(y, pd.Series | str) or np.asarray(y).ndim == 1
        return replace(self, labels=y if is_plain else column_or_1d(y, warn=True), y_is="labels")

    def for_later(self, table: Any) -> Arguments:
        """What `score` can use again, on other rows."""

        def named(value: Any) -> Any:
            return value if value is None or column_names(value, table) else _BY_ROW

        figures = replace(self.figures, values=None) if self.y_is == "totals" else self.figures
        is_by_row = any(getattr(one, "shape", ())[:1] == table.shape[:1] for one in vars(figures).values())
        return Arguments(
            PerBag(figures.name, _BY_ROW) if is_by_row else figures,
            named(self.bags),
            self.reports,
            named(self.labels),
            named(self.sample_weight),
            self.y_is,
            _outline(self.bags) if self.y_is == "bags" and np.ndim(self.bags) == 1 else None,
            self.sampled,
        )

    def without_totals(self) -> Arguments:
        """Keeps only the names of columns, among the arguments from `for_later`."""
        return replace(self, figures=PerBag(self.figures.name, _BY_ROW), reports=None)

    def for_score(self, y: Any, table: Any, fitted: Arguments, classes: Any) -> Arguments:
        """A search that routes no metadata passes only `y`, so the rest must come from `fit`."""
        y_is = fitted.y_is if y is not None and fitted.y_is in ("bags", "totals") else None
        if y_is == "bags" and not _holds_bags(y, table.shape[0], fitted, classes):
            y_is = None
        given = self
        if self.sample_weight is None and isinstance(fitted.sample_weight, str):
            given = replace(self, sample_weight=fitted.sample_weight)
        if (
            self.has_totals
            or self.labels is not None
            or (y is not None and (not y_is or self.bags is not None))
        ):
            return given.with_y(y, table)
        bags = self.bags if self.bags is not None or y_is == "bags" else fitted.bags
        weights = fitted.sample_weight if self.sample_weight is None else self.sample_weight
        recalled = replace(fitted, bags=bags, labels=None, sample_weight=weights)
        is_lost = any(one is _BY_ROW for one in (bags, weights, fitted.figures.values))
        if is_lost or not (y_is or recalled.has_totals):
            raise InputError(
                "score needs the bags, totals and any weights of these rows, given as to `fit`, or else "
                "their `labels`. In a search, call sklearn.set_config(enable_metadata_routing=True)."
            )
        return replace(recalled, bags=y) if y_is == "bags" else recalled.with_y(y, table)

    def features_of(self, table: Any) -> Any:
        """The table without the columns that are named as weights or labels."""
        named = [name for name in (self.labels, self.sample_weight) if isinstance(name, str)]
        return table.drop(columns=named, errors="ignore") if named and is_frame(table) else table


def _holds_bags(y: Any, rows: int, fitted: Arguments, classes: Any) -> bool:
    """Whether the `y` of `score` is bags, as that of `fit` was, or else labels.

    A doubtful `y` is taken as bags, because labels in their place are refused, while ids would get a score.
    """
    if sparse.issparse(y) or isinstance(y, str):
        return True
    if is_frame(y) and np.shape(y)[1] > 1:
        return np.shape(y)[0] == rows
    if is_report(y):
        return False
    y = y if isinstance(y, pd.Series) else pd.Series(np.asarray(y).ravel())
    if classes is not None:
        return not y.dropna().isin(classes).all() and not y.dropna().isin([0, 1]).all()
    if fitted.bag_ids is None:
        return False
    name, is_fractional, length, distinct = _outline(y)
    their_name, were_fractional, their_length, their_distinct = fitted.bag_ids
    is_renamed = name is not None and name != their_name
    return not (
        is_renamed
        or is_fractional > were_fractional
        or (length == their_length and distinct != their_distinct)
    )


def _outline(ids: Any) -> tuple[Any, bool, int, int]:
    """The name, whether there are fractions, the length, and the number of distinct values."""
    values = pd.Series(np.asarray(ids))
    is_fractional = values.dtype.kind == "f" and bool((values % 1 > 0).any())
    return getattr(ids, "name", None), is_fractional, len(values), values.nunique()
