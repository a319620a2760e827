"""Reports as data frames, joined to the rows on their key columns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from llp_core.arrays import significant
from llp_core.encoding.columns import as_text
from llp_core.errors import InputError
from llp_core.estimators.bags import PerBag
from llp_core.estimators.frames import as_table, is_frame, named_columns
from llp_core.estimators.joining import WORDING, ReportedBags, checked_settings, join_groups, read_lines
from llp_core.reports.agreement import Keys, shared_keys
from llp_core.reports.keys import RowGroups, key_hashes, key_parts, key_strings
from llp_core.reports.lines import check_unique
from llp_core.reports.mismatch import check_keys
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.report import CheckedReport, is_remainder
from llp_core.reports.settings import AMOUNTS, UNITS, ReportSettings
from llp_core.reports.totals import Legend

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
        noise: The standard deviation of Gaussian noise on the figures: a number, or a column. Or as in a
            config, such as `{"laplace": 2}`.
        laplace: The scale of Laplace noise, likewise.

    Cells may be text, such as `<5` or `*`. The other arguments are those of a config's `report`.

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
    percent: str | Sequence[str] | None = None
    total: str | None = None
    mean: str | None = None
    size: str | None = None
    upper: str | Sequence[str] | None = None
    noise: float | str | Mapping[str, float | str] = 0.0
    laplace: float | str = 0.0
    rounded: Mapping[str, Any] | Literal[False] | None = None
    hidden_below: int | None = None
    zeros_hidden: bool | None = None
    absent: Literal["unknown", "hidden", "zero"] | None = None
    remainder: str | None = None
    rest: str | None = None
    markers: Mapping[str, str] | None = None
    scale: float = 1
    fractional: bool = False
    match_case: bool = False
    arrived: float | str = 1.0


def is_report(value: Any) -> bool:
    """Whether it is a report, or a list of them."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Report) or is_frame(first)


def join_reports(
    reports: Any, shared: PerBag, rows: pd.DataFrame, weights: np.ndarray, is_amount: bool, classes: Any
) -> tuple[list[ReportedBags], np.ndarray | None]:
    """The bags of each report, and the classes.

    `rows` has the columns that may be keys. What a report leaves unset comes from `shared`. `classes` are
    those of a fitted classifier.
    """
    listed = list(reports) if isinstance(reports, list | tuple) else [reports]
    if not listed or not all(is_report(one) or isinstance(one, pd.Series) for one in listed):
        raise InputError("reports must be a data frame or a Report, or a list of them.")
    names = [f"reports[{number}]" for number in range(len(listed))] if len(listed) > 1 else ["the report"]
    listed = [
        _with_columns(_with_defaults(one, shared, name), rows, name, shared.is_mean, is_amount)
        for one, name in zip(listed, names, strict=True)
    ]
    if not is_amount:
        classes = agreed_classes([_classes_of(report) for report in listed], classes)
    keys, joined = [tuple(map(str, report.keys)) for report in listed], []
    for number, (report, name) in enumerate(zip(listed, names, strict=True)):
        found = _join(report, rows, weights, name, class_names(classes), shared_keys(keys, number))
        totals = replace(
            found.totals, grouping=np.array([number], np.int32), distribution=np.array([number], np.int32)
        )
        joined.append(replace(found, totals=totals, ids=f"{' / '.join(keys[number])} = " + found.ids))
    return joined, classes


def class_names(classes: np.ndarray | None) -> tuple[str, ...]:
    return () if classes is None else tuple(map(str, classes))


def agreed_classes(named: Sequence[np.ndarray], fitted: np.ndarray | None) -> np.ndarray:
    """The one list of classes. A report with a single column names none: it counts the second of two."""
    lists = [one for one in ([] if fitted is None else [fitted]) + list(named) if len(one) > 1]
    classes = lists[0] if lists else np.arange(2)
    is_plain = len(classes) == 2 and (set(classes) == {0, 1} or all(len(own) == 1 for own in named))
    for own in named:
        if set(own) != set(classes) if len(own) > 1 else not is_plain:
            raise InputError(
                f"A report counts the classes {own.tolist()}, but the classes are {classes.tolist()}. "
                "Give the reports the same columns."
            )
    return classes


def _classes_of(report: Report) -> np.ndarray:
    return pd.Index([*_figure_columns(report), *filter(None, [report.rest])]).to_numpy()


def _figure_columns(report: Report) -> list[Any]:
    return next(getattr(report, unit) for unit in UNITS if getattr(report, unit) is not None)


def _with_defaults(report: Any, shared: PerBag, name: str) -> Report:
    report = report if isinstance(report, Report) else Report(report)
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
    rounded = shared.rounded if report.rounded is None else report.rounded
    return replace(report, table=as_table(table, name), rounded=rounded, **settings)


def _with_columns(report: Report, rows: pd.DataFrame, name: str, is_mean: bool, is_amount: bool) -> Report:
    """A copy of the report that states its keys, its size and a list of its figures' columns."""
    table, units = report.table, [unit for unit in UNITS if getattr(report, unit) is not None]
    if len(units) > 1:
        raise InputError(f"{name} sets {' and '.join(units)}. Give only one of them.")
    if not is_amount and (report.total or report.mean):
        raise InputError(f"{name} sets {units[0]}, which is of an amount. Use LLPRegressor, or set count.")
    values = _listed(getattr(report, units[0])) if units else []
    widths = report.noise.values() if isinstance(report.noise, Mapping) else [report.noise]
    taken = [*values, *(one for one in (report.size, *widths, report.laplace) if isinstance(one, str))]
    taken += _listed(report.upper) + [report.arrived] * isinstance(report.arrived, str)
    keys = _listed(report.keys) or [column for column in table if column in rows and column not in taken]
    if not keys:
        raise InputError(
            f"{name} has the columns {list(table)}, and X has no key among them. "
            "If X does not hold the key columns, pass them as `bags`."
        )
    rest = [column for column in table if column not in (*keys, *taken)]
    size = report.size or next((column for column in rest if column in _SIZES), None)
    if not units:
        values = [column for column in rest if column != size]
        may_be_mean = not is_mean and any(re.search(_MEAN_NAME, str(column)) for column in values)
        if not values or (is_amount and (len(values) > 1 or may_be_mean)):
            choice = "total=... or mean=..." if is_amount else "count=... or proportion=..."
            raise InputError(
                f"{name} has the keys {keys}, and besides them {values or 'no column'}. "
                f"Say which holds its figures: Report(table, {choice})."
            )
    unit = units[0] if units else "proportion" if is_mean else "count"
    named_columns(table, values, unit, name)
    if is_amount and unit not in AMOUNTS:
        unit = "total" if unit == "count" else "mean"
    figures: dict[str, Any] = {**dict.fromkeys(UNITS), unit: values}
    return replace(report, keys=keys, size=size, **figures)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else [value] if np.isscalar(value) else list(value)


def _join(
    report: Report,
    rows: pd.DataFrame,
    weights: np.ndarray,
    name: str,
    classes: tuple[str, ...],
    compared: Sequence[Keys],
) -> ReportedBags:
    table, keys, ignore_case = report.table, _listed(report.keys), not report.match_case
    theirs, ours = (
        [as_text(column) for _, column in named_columns(source, keys, "keys", owner).items()]
        for source, owner in ((table, name), (rows, "X"))
    )
    members = np.flatnonzero(weights)
    hashes, first, codes = np.unique(key_hashes(ours, ignore_case)[members], True, True)
    order = np.argsort(first)  # so that the bags' order does not depend on the hash
    hashes, first, codes = hashes[order], members[first[order]], np.argsort(order)[codes]
    sizes = significant(np.bincount(codes, weights[members]))
    groups = pa.table({"hash": hashes, "key": key_strings([key.take(first) for key in ours]), "size": sizes})
    membership = sparse.csr_array((np.ones(len(members)), (codes, members)), (len(hashes), len(rows)))

    cells, settings = _cells(report, name, is_weighted=bool(np.any(sizes % 1 > 0)))
    names = tuple(map(str, keys))
    legend = Legend("Report", name, names, settings, classes, wording=WORDING, names=names)
    upper = named_columns(table, _listed(report.upper), "upper", name) if report.upper else None
    if upper is not None and len(_figure_columns(report)) > 1:
        upper = upper.set_axis(list(settings.total_columns), axis=1).filter(classes)
    places = pa.table({"hash": key_hashes(theirs, ignore_case), "key": key_strings(theirs)})
    listed = places.append_column("file", pa.repeat(name, len(places))).filter(
        ~is_remainder(theirs, settings)
    )
    listed = listed.append_column("line", pa.repeat(0, len(listed)))
    cure = "Add them up, or pass the key that tells them apart."
    check_unique(listed, listed["hash"].to_numpy(), legend.key, lambda: cure)
    ends = None if upper is None else upper.to_numpy(np.float64, na_value=np.nan)
    lines, legend, doubts = read_lines(cells, places, legend, ends)
    lines = (held := RowGroups(lambda: [groups], ignore_case)).respelled(lines, len(keys))
    remainders = is_remainder(key_parts(lines["key"], len(keys)), settings)
    doubts += check_keys(lines.filter(~remainders), held, legend, may_be_part=True)
    checked = CheckedReport.of(lines, remainders, legend, Reconciliation(doubts=doubts))
    return join_groups(checked, groups, membership, compared)


def _cells(report: Report, name: str, is_weighted: bool) -> tuple[dict[str, pa.Array], ReportSettings]:
    """The columns in use, and the settings that name them. A number for a size or a noise becomes a
    column."""
    table, columns = report.table, _figure_columns(report)
    cells = {str(column): table[column] for column in columns}
    laws = report.noise if isinstance(report.noise, Mapping) else {"gaussian": report.noise}
    laws = {law: width for law, width in {"laplace": report.laplace, **laws}.items() if width}
    for key, value in {"size": report.size, **laws}.items():
        if value:
            column = named_columns(table, [value], key, name)[value] if isinstance(value, str) else value
            cells[f" {key}"] = pd.Series(column, table.index)
    if isinstance(report.arrived, str):
        cells[report.arrived] = named_columns(table, [report.arrived], "arrived", name)[report.arrived]
    own = {one.name for one in fields(Report)} & set(ReportSettings.model_fields) - {*UNITS, "size", "noise"}
    unit = next(unit for unit in UNITS if getattr(report, unit) is not None)
    settings = checked_settings(
        name,
        **{key: getattr(report, key) for key in own} | {"fractional": report.fractional or is_weighted},
        **{unit: list(map(str, columns)) if len(columns) > 1 else str(columns[0])},
        size=" size" if report.size else None,
        noise={law: f" {law}" for law in laws},
    )
    as_read = {
        key: one.astype(float if pd.api.types.is_numeric_dtype(one) else "string")
        for key, one in cells.items()
    }
    return {key: pa.array(column) for key, column in as_read.items()}, settings
