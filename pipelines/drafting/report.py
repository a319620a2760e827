"""A report's settings, drafted from its lines and then tried with the reader that a run uses.

A setting that changes what the figures mean is drafted only where the files prove it. Otherwise the draft
ends in a `Question`.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from llp_core.encoding.hashing import combine
from llp_core.encoding.kinds import guess_kind
from llp_core.encoding.parsing import matches
from llp_core.errors import InputError
from llp_core.reports.join import shown_figures
from llp_core.reports.keys import RowGroups, is_among, key_parts
from llp_core.reports.mismatch import check_keys
from llp_core.reports.periods import time_unit
from llp_core.reports.question import MANY, Question, Reading
from llp_core.reports.reconciliation import Reconciliation, readings_of_absence, statement
from llp_core.reports.report import CheckedReport, join_remainder, join_report
from llp_core.reports.settings import PER_ROW
from pipelines.config.groupings import Grouping
from pipelines.config.sections import Derived
from pipelines.drafting.columns import Column
from pipelines.drafting.periods import with_period
from pipelines.drafting.report_figures import FigureColumns
from pipelines.drafting.report_lines import Pairs, ReportLines, agree
from pipelines.drafting.rows import WEIGHT_NAME
from pipelines.drafting.sampling import columns_of
from pipelines.drafting.writing import Noted, without_notes
from pipelines.reports.reading import read_report, report_source
from pipelines.reports.sheet import per_line
from pipelines.sources.source import list_files, plain_name

_REMAINDER = r"(?i)^\W*(all )?others?\W*$"


@dataclass(frozen=True)
class Keyed:
    """A report's lines of data, and how they join the rows."""

    report: ReportLines
    pairs: Pairs
    given: Mapping[str, Any]
    """The report's settings, as the user has stated them."""


def keyed(
    report: ReportLines, keys: Sequence[str], given: Mapping[str, Any], derived: Mapping[str, Derived]
) -> Keyed:
    """`keys` are the rows' columns that the user has named, if any."""

    def keys_in(lines: ReportLines) -> Pairs:
        pairs = lines.stated_keys(keys, given.get("keys")) if keys else lines.find_keys(given)
        if not pairs:
            raise InputError(
                f"Cannot tell how {report.sample.path} joins to the rows. No column is shared. Name the "
                "rows' keys with --key and, where the report's names differ, those with --set "
                "'report.keys=[a, b]'. If its keys are packed or encoded, reshape it with --set "
                "report.query=SQL."
            )
        return pairs

    def sizes_agree(lines: ReportLines) -> bool:
        held = lines.with_figures.held(keys_in(lines.with_figures))
        return any(agree(cells.low, held) for cells in lines.with_figures.cells.values())

    if given.get("dates") != "text":
        report = with_period(report, keys, derived, sizes_agree)
    rough, pairs = report.with_figures, keys_in(report.with_figures)
    table = report.table(pairs, given)
    return Keyed(table, pairs if table.sample is rough.sample else keys_in(table), given)


def possible_keys(report: ReportLines, given: Mapping[str, Any]) -> set[str]:
    """The rows' columns that the join may need."""
    lines, columns = report.with_figures, report.rows.columns
    pairs = lines.find_keys(given)
    lacks_a_date = lines.dated and not set(lines.dated) & set(pairs)
    times = (name for name, column in columns.items() if lacks_a_date and time_unit(column.text.values))
    return {*pairs.values(), *times, *(name for name in columns if WEIGHT_NAME.fullmatch(plain_name(name)))}


def draft_report(found: Keyed, reading: Mapping[str, Any]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The keys of `report`, and the entries of its reconciliation. `reading` says how to read its file."""
    report, pairs, given = found.report, found.pairs, found.given
    settings: dict[str, Any] = {}
    if any(plain_name(report.rows.key_name(ours)) != plain_name(theirs) for theirs, ours in pairs.items()):
        settings["keys"] = Noted(list(pairs), "its names for the keys above; check them")
    settings |= FigureColumns(report, pairs, given).settings()
    if merged := [name for name in report.filled if name in pairs]:
        settings["fill_down"] = Noted(merged, "blank below the first line of each block, as merged cells are")
    first, ours = next((report.lines[theirs], report.rows.columns[ours]) for theirs, ours in pairs.items())
    others = first.text.values.filter(matches(first.text.values, _REMAINDER))
    if len(others) == 1 and not ours.share_matching(_REMAINDER):
        settings["remainder"] = Noted(others[0].as_py(), "this line covers the groups that are not listed")
    elif not ours.share_matching("^$") and "remainder" not in given and _pools_unlisted(report, pairs):
        settings["remainder"] = Noted("", "the line with no key covers the groups that are not listed")
    return settings, _reconciled(found, {**reading, **without_notes(settings), **given})


def _pools_unlisted(report: ReportLines, pairs: Pairs) -> bool:
    """Whether a line with no key has a figure that is the number of rows without a line, as in Snowflake."""
    groups = report.row_groups(pairs)
    if not (
        unlisted := groups["size"].to_numpy() @ ~is_among(groups["hash"], pa.array(report.hashes(pairs)))
    ):
        return False
    every = replace(report, sample=replace(report.sample, columns=columns_of(report.written)), is_table=False)
    keyless = np.all([per_line(every.lines[name].text, "^$") for name in pairs], axis=0)
    return any(cells.low[keyless].sum() == unlisted for cells in every.cells.values())


def find_weight(found: Keyed) -> str | None:
    """A column of the rows that says how many rows each stands for, if the report shows that they do."""
    report, pairs = found.report, found.pairs
    held = report.held(pairs)
    figures = [cells.low for name, cells in report.cells.items() if name not in pairs]
    if not report.rows.sample.is_whole or not figures or any(agree(one, held) for one in figures):
        return None
    scale = report.unit.scale if report.unit and not report.unit.is_rate else 1
    for name, column in report.rows.columns.items():
        if name in pairs.values() or column.numbers is None or np.mean(column.numbers >= 0) < 0.5:
            continue
        is_named_so = WEIGHT_NAME.fullmatch(plain_name(name))
        # A lone column that is the sum of the rows' own is their label's total, and no size.
        if (len(figures) > 1 or is_named_so) and np.nanmax(column.numbers) > 1:
            sums = report.held(pairs, weights_of(column))
            if any(
                agree(one, sums) and (is_named_so or np.all(one >= np.max(figures, axis=0)))
                for one in (*figures, sum(figures))
            ):
                return name
            counts = [one[held > 0] / scale for one in figures]
            if is_named_so and any(
                np.mean(one > held[held > 0]) > 0.5 and not np.any(one > sums[held > 0]) for one in counts
            ):
                return name
    return None


def check_kind_of_weight(name: str, columns: Mapping[str, Column], keys: Sequence[str]) -> None:
    """Counts of like rows are whole, and no two such rows are alike. Other weights may be a survey's."""
    weights = weights_of(columns[name])
    alike = [one for one in columns.values() if one.name in keys or guess_kind(one, True)[0] != "unused"]
    rows = combine(one.text.hashes() for one in alike if one.name != name)[weights > 0]
    if (is_fractional := np.any(weights % 1 > 0)) or len(np.unique(rows)) < (1 - MANY) * len(rows):
        raise Question(
            f"The column {name!r} of the rows adds up to the report's groups, so it is a weight, but "
            f"{'it has fractions' if is_fractional else 'like rows repeat within a group'}. Is it a survey's "
            "weight? The rates are the same either way, but the effects and the intervals are not.",
            [
                Reading("the rows are a sample, with survey weights", {"data.sampled": True}),
                Reading("it counts like rows", {"data.sampled": False}),
            ],
        )


def weights_of(column: Column) -> np.ndarray:
    if column.numbers is None:
        raise InputError(
            f"--set data.weight: {column.name!r} is no column of numbers. "
            + f"{column.doubt}. " * bool(column.doubt)
            + "Name one that is."
        )
    return np.fmax(column.text.per_row(column.numbers), 0)


def _reconciled(found: Keyed, settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Raises what a run would, so that no config is drafted that is known to fail."""
    keys = list(map(found.report.rows.key_name, found.pairs.values()))
    try:
        grouping = Grouping.model_validate({"keys": keys, "report": settings})
    except ValidationError:
        return []  # the check of the whole draft names the key
    assert grouping.report
    groups = found.report.row_groups(found.pairs, grouping.ignores_case)
    groups = groups.filter(groups["size"].to_numpy() > 0)
    rows = RowGroups(lambda: [groups], grouping.ignores_case, grouping.report.dates != "text")
    try:
        with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
            source = report_source(grouping, grouping.report, 0, scratch)
            inputs, classes = list_files(grouping.report, "report"), grouping.report.class_names
            published = read_report(inputs, source, grouping.report, classes, rows)
        published = replace(published, lines=rows.respelled(published.lines, len(keys)))
        if not found.report.rows.sample.is_whole:
            total = shown_figures(published.lines, published.legend).sum()
            return [
                ("File", f"{total:,.15g} in all; the rows are too many to join here, so check gives the rate")
            ]
        for warning in check_keys(published.lines, rows, published.legend):
            raise InputError(warning)
        return list(statement(_joined(published, groups, settings).to_json(), grouping.report.is_amount))
    except Question as question:
        raise Question(question.cause.replace("bags[0].report", "report"), question.readings) from None
    except InputError as error:
        raise InputError(
            f"{str(error).replace('bags[0].report', 'report')}\nGive init a setting as in --set "
            f"report.total=COLUMN, and the rows' keys with --key; it took them to be {keys}."
        ) from None


def _joined(published: CheckedReport, groups: pa.Table, settings: Mapping[str, Any]) -> Reconciliation:
    """Asks where many rows or lines are left over, and no setting says why."""
    legend, report = published.legend, published.legend.report
    summary = published.summary.merge(join_report(groups, published.lines, legend, []).summary)
    summary.warnings(replace(legend, least_shown=np.nan))
    if (lost := summary.counts["rows_with_no_line"]) and published.remainder:
        return summary.merge(
            join_remainder(pa.table({"size": [lost]}), published.remainder, legend, []).summary
        )
    if lost > MANY * summary.counts["rows"] and not {"absent", "hidden_below", "remainder"} & set(settings):
        raise Question(
            f"In {legend.path}, {summary.rows_with_no_line()}. What does a missing line mean?",
            readings_of_absence(legend),
        )
    if (
        summary.sums["no_rows"] > MANY * summary.sums["file"] > 0
        and "size" not in settings
        and report.unit not in PER_ROW
    ):
        # Lines of other places or years are no concern. Lines of these, whose events have no rows, are.
        unused = published.lines.filter(~is_among(published.lines["hash"], groups["hash"]))
        parts = (key_parts(table["key"], len(legend.names)) for table in (unused, groups))
        are_ours = np.all(
            [one.per_row(is_among(one.values, ours.values)) for one, ours in zip(*parts, strict=True)], axis=0
        )
        if (orphans := shown_figures(unused, legend) @ are_ours) > MANY * summary.sums["file"]:
            raise Question(
                f"{legend.path} counts {orphans:,.15g} in groups that have no rows: "
                f"{summary.lines_with_no_rows()}. If the rows are a sample, the rate is too high unless the "
                "report gives each group's size.",
                [Reading("the other lines have all their rows here", {"report.size": None})],
            )
    return summary
