"""Figures in memory, read, checked and joined to their bags by the code that reads a report's file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError
from scipy import sparse

from llp_core import limits
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.estimators.bags import PerBag
from llp_core.matrices import table_of
from llp_core.reports.agreement import Keys, Margins, add_margins
from llp_core.reports.checks import check_lines
from llp_core.reports.lines import place_of, read_figures
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.report import CheckedReport, join_remainder, join_report, settled, with_rounding
from llp_core.reports.settings import ReportSettings
from llp_core.reports.totals import Legend, sizes_from_classes

WORDING = {
    "weight": "`sample_weight`",
    "query": "Convert the keys of one to those of the other.",
    "leave out": "Correct a faulty line, or leave it out.",
    "derived": "Give the rows a column with the dates of its lines, and join on that.",
}
_PER_BAG_WORDING = WORDING | {
    "noise": "`noise` or `laplace`",
    "size": "`sizes`",
    "rounded": "`rounded`",
    "markers": "If it stands for no figure, give the least that it can be, and the most in `upper`.",
    "proportion": "pass them as `proportions`",
    "percent": "divide them by 100 and pass them as `proportions`",
    **dict.fromkeys(("total", "mean"), "use LLPRegressor"),
}


@dataclass(frozen=True)
class ReportedBags:
    """The bags of one report that hold any rows."""

    membership: sparse.csr_array
    totals: Totals
    ids: pd.Index
    """The bags' names, which are distinct even among several reports."""
    is_unsized: np.ndarray
    """Whether the bag's size is not stated, so that the rows at hand must be all of it."""
    legend: Legend
    margins: Margins = field(default_factory=dict)
    warnings: Sequence[str] = ()
    reconciliation: Reconciliation = field(default_factory=Reconciliation)


def reconciliations(reports: Sequence[ReportedBags]) -> pd.DataFrame:
    """A line for each report: its `total`, what was left out of it and why, and what was `used`."""

    def line(report: ReportedBags) -> dict[str, float]:
        summary = report.reconciliation.to_json()
        used = summary["total"] - sum(summary["left_out"].values())
        counts = (
            "lines",
            "lines_with_no_rows",
            "hidden_lines",
            "impossible_lines",
            "rows",
            "rows_with_no_line",
        )
        left_out = {name: figure for name, figure in summary["left_out"].items() if name != "size_limits"}
        return {"total": summary["total"], **left_out, "used": used} | {
            name: summary[name] for name in counts
        }

    return pd.DataFrame(map(line, reports), [report.legend.path for report in reports])


def checked_settings(name: str, **settings: Any) -> ReportSettings:
    try:
        return ReportSettings(**{key: value for key, value in settings.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{'.'.join([name, *map(str, fault['loc'][:1])])}: {fault['msg']}. Correct that argument."
        ) from None


def read_lines(
    columns: Mapping[str, pa.Array], keys: pa.Table, legend: Legend, upper: np.ndarray | None
) -> tuple[pa.Table, Legend, list[str]]:
    """Checked lines, their settled legend, and warnings. `keys` has `hash` and `key`."""
    report, names = legend.report, legend.report.columns_for(legend.classes)
    if upper is not None:  # beside its upper end, a range may be open below
        columns = {name: _without_minus_infinity(column) for name, column in columns.items()}
    figures, unreadable = read_figures(columns, names, report, legend.key)
    places = {"file": pa.repeat(legend.path, len(keys)), "line": np.zeros(len(keys), int)}
    places |= {name: keys[name] for name in keys.column_names}
    for name, cause, rows in unreadable:
        line = int(np.argmax(rows))
        raise InputError(
            f"{place_of(pa.table(places), line)}, {name!r}: {columns[name][line].as_py()!r} {cause}. "
            f"{legend.how_to_leave_out}"
        )
    if upper is not None:
        upper = upper / report.scale / (100 if report.unit == "percent" else 1)
        figures["high"] = np.where(np.isnan(upper), figures["high"], upper)
        figures["hidden"] = figures["hidden"] & np.isnan(upper)
        for line, _ in np.argwhere(figures["low"] > figures["high"])[:1]:
            raise InputError(
                f"{place_of(pa.table(places), line)}: the figure is above its `upper`. Swap the two."
            )
    report, notices = with_rounding(report, table_of(**places, **figures))
    lines = table_of(**places, **figures | {"size": sizes_from_classes(figures, report)})
    legend = settled(replace(legend, report=report), lines)
    return lines, legend, notices + check_lines(lines, legend, bool(figures["has_percent_signs"].any()))


def _without_minus_infinity(column: pa.Array) -> pa.Array:
    return (
        pc.if_else(pc.equal(column, -np.inf), None, column) if pa.types.is_floating(column.type) else column
    )


def join_groups(
    report: CheckedReport, groups: pa.Table, membership: sparse.csr_array, compared: Sequence[Keys]
) -> ReportedBags:
    """`groups` has `hash`, `key` and `size`, and `membership` has the rows of each."""
    legend, keys = report.legend, groups["key"].to_numpy()
    joined = join_report(groups, report.lines, legend, compared)
    parts = [(membership[part.groups], keys[part.groups], part) for part in joined.described]
    summary, margins = report.summary.merge(joined.summary), dict(joined.margins)
    if report.remainder and not joined.listed.all():
        group = pa.table({"size": [groups["size"].to_numpy()[~joined.listed].sum()]})
        rest = join_remainder(group, report.remainder, legend, compared)
        rows = sparse.csr_array(1.0 * ~joined.listed[None]) @ membership
        parts.append((rows, report.remainder["key"].to_numpy(), rest.described[0]))
        margins |= {on: add_margins([margins[on], sums]) for on, sums in rest.margins.items()}
        summary = summary.merge(rest.summary)
    warnings = summary.warnings(legend, may_be_part=True)
    if not parts:
        raise InputError(f"No row of X has a line in {legend.path}. Give the report of these rows.")
    return ReportedBags(
        sparse.csr_array(sparse.vstack([rows for rows, _, _ in parts])),
        Totals.stacked([part.totals for _, _, part in parts]),
        pd.Index(np.concatenate([ids for _, ids, _ in parts])),
        np.concatenate([np.isnan(part.lines["size"].to_numpy()) for _, _, part in parts]),
        legend,
        margins,
        warnings,
        summary,
    )


def join_per_bag(
    given: PerBag, membership: sparse.csr_array, ids: pd.Index, held: np.ndarray, classes: Sequence[str]
) -> list[ReportedBags]:
    """`given` is aligned with `ids`. Each grouping is read as one report. An amount has no `classes`."""
    columns = given.values.shape[1]
    if columns > limits.CLASSES:
        raise InputError(f"The totals have {columns:,} classes; the limit is {limits.CLASSES}. Merge some.")
    if columns > 1 and not classes:
        raise InputError(f"The totals have {columns} columns. Give one amount, or fit a model to each.")
    is_laplace, reports = 2 * given.laplace**2 > given.noise**2, []
    widths = np.sqrt((given.noise**2 + 2 * given.laplace**2) / (1 + is_laplace))
    unit = (("total", "mean"), ("count", "proportion"))[bool(classes)][given.is_mean]
    names, keys = (
        list(classes) if columns > 1 else [given.name],
        ids.to_flat_index().map(str).to_numpy(object),
    )
    kinds = np.where(held > 0, 2 * given.groupings + is_laplace, -1)
    covered = [(given.groupings == number) @ membership for number in range(given.groupings.max() + 1)]
    are_alike = (
        len(covered) > 1 and not np.ptp(covered, axis=0).any() and len(np.unique(kinds)) == len(covered)
    )
    for kind in np.unique(kinds[kinds >= 0]):
        bags = np.flatnonzero(kinds == kind)
        values, sizes = given.values[bags], given.sizes[bags]
        is_fractional = unit == "count" and not widths[bags].any() and np.any(values % 1 > 1e-9)
        if is_fractional and columns == 1 and values.max() <= 1 < held[bags].min():
            raise InputError(f"{given.name} look like proportions. Pass them as `proportions`.")
        cells = {**dict(zip(names, values.T, strict=True)), " noise": widths[bags]}
        cells[" size"] = np.where(np.isnan(sizes) & (columns > 1), held[bags], sizes)
        settings = checked_settings(
            given.name,
            **{unit: names if columns > 1 else given.name},
            size=" size",
            noise={"laplace" if kind % 2 else "gaussian": " noise"} if widths[bags].any() else None,
            rounded=given.rounded,
            fractional=bool(is_fractional),
        )
        path = f"{given.name} of grouping {kind // 2}" if len(covered) > 1 else given.name
        legend = Legend(
            "Report", path, () if are_alike else None, settings, tuple(classes), 0, _PER_BAG_WORDING
        )
        groups = pa.table({"hash": bags.astype(np.uint64), "key": keys[bags], "size": held[bags]})
        arrow = {name: pa.array(column) for name, column in cells.items()}
        upper = None if np.isnan(given.upper).all() else given.upper[bags]
        lines, legend, doubts = read_lines(arrow, groups.drop_columns("size"), legend, upper)
        report = CheckedReport.of(lines, np.zeros(len(bags), bool), legend, Reconciliation(doubts=doubts))
        found = join_groups(report, groups, membership[bags], [()] if are_alike else [])
        totals = replace(found.totals, grouping=given.groupings[bags], distribution=given.distributions[bags])
        reports.append(replace(found, totals=totals, ids=ids[bags], is_unsized=np.isnan(sizes)))
    return reports
