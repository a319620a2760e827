"""Reports as data frames, joined to the rows on their key columns."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import sparse

from llp_core.encoding.columns import KEY_SEPARATOR, Text
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.bags import Figures, Lines
from llp_core.estimators.frames import as_table, as_text, is_frame, named_columns

_KINDS = ("count", "proportion", "total", "mean")
_SIZES = ("size", "rows")
_MEAN_NAME = r"(?i)(\b|_)(mean|avg|average|per|rate)(\b|_)"


@dataclass(frozen=True, eq=False)
class Report:
    """A table with a line for each bag, and what its columns are. Rows that have no line are in no bag.

    Args:
        table: A pandas, polars or Arrow table. A named index counts as columns.
        keys: The columns that it shares with the rows. Unset: all of those.
        count: The positives, or a column for each class. Or give `proportion`; or, for an amount, `total` or
            `mean`. With none of them, the columns that have no other use are counts or a total.
        size: How many rows the line is about. Where X has fewer, they count as a sample of them. Unset: a
            column named `size` or `rows`.
        upper: Where it is above the figure, that is only known to lie between the two.
        noise: The standard deviation of Gaussian noise on the figures: a number, or a column.
        laplace: The scale of Laplace noise, likewise.

    >>> from llp_core import LLPRegressor
    >>> clicks = pd.DataFrame({"day": [1, 1, 2, 2, 3, 3], "seconds": [1, 2, 3, 5, 8, 9]})
    >>> report = Report(pd.DataFrame({"day": [1, 2, 3], "spend": [3.0, 8.0, 17.0]}), mean="spend")
    >>> model = LLPRegressor("joint", penalty=0, numeric="scaled", features=["seconds"])
    >>> model.fit(clicks, reports=report).coef_.round(2).to_dict()
    {'seconds': 2.0}
    """

    table: Any
    keys: str | Sequence[str] | None = None
    _: KW_ONLY
    count: str | Sequence[str] | None = None
    proportion: str | Sequence[str] | None = None
    total: str | None = None
    mean: str | None = None
    size: str | None = None
    upper: str | Sequence[str] | None = None
    noise: float | str = 0.0
    laplace: float | str = 0.0


def is_report(value: Any) -> bool:
    """Whether it is a report, or a list of them."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Report) or is_frame(first)


def join_reports(reports: Any, shared: Figures, rows: pd.DataFrame, is_amount: bool, warns: bool) -> Lines:
    """`rows` has the columns that may be keys. What a report leaves unset comes from `shared`."""
    listed = list(reports) if isinstance(reports, list | tuple) else [reports]
    if not listed or not all(is_report(one) or isinstance(one, pd.Series) for one in listed):
        raise InputError("reports must be a data frame or a Report, or a list of them.")
    joined = []
    for number, report in enumerate(listed):
        name = f"reports[{number}]" if len(listed) > 1 else "the report"
        report = _completed(report if isinstance(report, Report) else Report(report), shared, name)
        if lines := _join(report, rows, name, shared.is_mean, is_amount, warns):
            joined.append(lines)
    if not joined:
        raise InputError("No row of X has a line in any report.")
    return _stacked(joined)


def _completed(report: Report, shared: Figures, name: str) -> Report:
    table = report.table
    if isinstance(table, pd.Series | pd.DataFrame):
        levels = [level for level in table.index.names if level and level not in pd.DataFrame(table)]
        table = pd.DataFrame(table).reset_index(levels) if levels else pd.DataFrame(table)
    if not is_frame(table):
        raise InputError(f"{name} is a {type(table).__name__}. Give a pandas, polars or Arrow table.")
    defaults = {"upper": shared.upper, "noise": shared.noise, "laplace": shared.laplace, "size": shared.sizes}
    is_plain = all(value is None or np.isscalar(value) for value in defaults.values())
    if not is_plain or shared.groupings is not None or shared.distributions is not None:
        raise InputError(
            "Beside a report, give what differs by bag as its columns, and name them in a Report."
        )
    settings = {key: getattr(report, key) or value for key, value in defaults.items()}
    return replace(report, table=as_table(table, name), **settings)


def _join(
    report: Report, rows: pd.DataFrame, name: str, is_mean: bool, is_amount: bool, warns: bool
) -> Lines | None:
    keys, figures = _read_columns(report, rows, name, is_mean, is_amount)
    theirs, ours = (
        Text.together([as_text(column) for _, column in named_columns(table, keys, "keys", owner).items()])
        for table, owner in ((report.table, name), (rows, "X"))
    )

    def shown(values: Any) -> pd.Index:
        return (
            " / ".join(map(str, keys)) + " = " + pd.Index(pc.replace_substring(values, KEY_SEPARATOR, " / "))
        )

    if len(theirs.values) < len(theirs.codes):
        repeated = shown(theirs.values)[np.bincount(theirs.codes) > 1][0]
        raise InputError(
            f"{name} has several lines for {repeated}. Add them up, or pass the key that tells them apart."
        )
    places = pc.index_in(ours.values, theirs.strings()).fill_null(-1).to_numpy()
    members = np.flatnonzero(ours.per_row(places) >= 0)
    used, bags = np.unique(ours.per_row(places)[members], return_inverse=True)
    ids, unused = shown(theirs.strings()), len(theirs.codes) - len(used)
    if warns and unused and len(members) < len(rows):
        message = (
            f"{len(rows) - len(members):,} of {len(rows):,} rows have no line in {name}, such as those with "
            f"{shown(ours.values)[places < 0][0]}, and {unused:,} of its lines have no rows, such as "
            f"{ids.delete(used)[0]}. Are the keys written alike?"
        )
        if not len(used):
            raise InputError(message)
        warnings.warn(message, BagWarning, stacklevel=6)
    if not len(used):
        return None
    membership = sparse.csr_array((np.ones(len(members)), (bags, members)), (len(used), len(rows)))
    by_line = {
        key: value.iloc[used].set_axis(ids[used])
        for key, value in vars(figures).items()
        if isinstance(value, pd.Series | pd.DataFrame)
    }
    lines = replace(figures, **by_line).lines(membership, ids[used], None, is_amount)
    return replace(lines, left_over=unused / len(ids) if figures.sizes is None else 1)


def _read_columns(
    report: Report, rows: pd.DataFrame, name: str, is_mean: bool, is_amount: bool
) -> tuple[list[str], Figures]:
    """The keys, and the figures of every line."""
    table, kinds = report.table, [kind for kind in _KINDS if getattr(report, kind) is not None]
    if len(kinds) > 1:
        raise InputError(f"{name} sets {' and '.join(kinds)}. Give only one of them.")
    if not is_amount and (report.total or report.mean):
        raise InputError(f"{name} sets {kinds[0]}, which is of an amount. Use LLPRegressor, or set count.")
    values = _names(getattr(report, kinds[0])) if kinds else []
    taken = [*values, *_names([report.size, report.noise, report.laplace]), *_names(report.upper)]
    keys = _names(report.keys) or [column for column in table if column in rows and column not in taken]
    if not keys:
        raise InputError(
            f"{name} has the columns {list(table)}, and X has no key among them. "
            "If X does not hold the key columns, pass them as `bags`."
        )
    rest = [column for column in table if column not in (*keys, *taken)]
    size = report.size or next((column for column in rest if column in _SIZES), None)
    if not kinds:
        values = [column for column in rest if column != size]
        may_be_mean = not is_mean and any(re.search(_MEAN_NAME, str(column)) for column in values)
        if not values or (is_amount and (len(values) > 1 or may_be_mean)):
            choice = "total=... or mean=..." if is_amount else "count=... or proportion=..."
            raise InputError(
                f"{name} has the keys {keys}, and besides them {values or 'no column'}. "
                f"Say which holds its figures: Report(table, {choice})."
            )

    def column(key: str, value: Any) -> Any:
        return named_columns(table, [value], key, name)[value] if isinstance(value, str) else value

    low = named_columns(table, values, kinds[0] if kinds else "count", name)
    upper = named_columns(table, _names(report.upper), "upper", name) if report.upper else None
    if upper is not None and upper.shape == low.shape:
        upper = upper.set_axis(low.columns, axis=1).astype(object).where(upper.notna().to_numpy(), low)
    noise, laplace, sizes = (
        column("noise", report.noise),
        column("laplace", report.laplace),
        column("size", size),
    )
    is_mean = kinds[0] in ("proportion", "mean") if kinds else is_mean
    return keys, Figures(f"{values} of {name}", low, is_mean, upper, noise, laplace, sizes)


def _names(value: Any) -> list[str]:
    return [name for name in ([value] if isinstance(value, str) else value or ()) if isinstance(name, str)]


def _stacked(reports: list[Lines]) -> Lines:
    """One grouping each, with the classes in the first one's order."""
    classes, width = reports[0].classes, reports[0].low.shape[1]
    for number, lines in enumerate(reports):
        if set(lines.classes) != set(classes) or lines.low.shape[1] != width:
            raise InputError(
                f"One report counts the classes {classes.tolist()} and another {lines.classes.tolist()}. "
                "Give them the same columns."
            )
        order = pd.Index(lines.classes).get_indexer(classes)[:width]
        reports[number] = replace(lines, low=lines.low[:, order], high=lines.high[:, order])
    names = ("low", "high", "is_mean", "noise", "laplace", "sizes")
    low, high, is_mean, noise, laplace, sizes = (
        np.concatenate([getattr(lines, name) for lines in reports]) for name in names
    )
    grouping = np.repeat(np.arange(len(reports), dtype=np.int32), [len(lines.ids) for lines in reports])
    ids = reports[0].ids.append([lines.ids for lines in reports[1:]])
    if ids.has_duplicates:  # two reports by the same keys
        ids = ids + " in report " + grouping.astype(str)
    membership = sparse.csr_array(sparse.vstack([lines.membership for lines in reports]))
    left_over = min(lines.left_over for lines in reports)
    return Lines(
        membership, ids, low, high, is_mean, noise, laplace, sizes, grouping, grouping, classes, left_over
    )
