"""From a report's files to one checked line for each group."""

from collections.abc import Mapping, Sequence

from llp_core.errors import InputError
from llp_core.reports.checks import check_lines
from llp_core.reports.keys import RowGroups, key_parts
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.report import CheckedReport, is_remainder, settled, with_rounding
from llp_core.reports.totals import Legend
from pipelines.config.groupings import Grouping
from pipelines.config.report import ReportFile
from pipelines.config.sections import Derived
from pipelines.reports.export import read_export
from pipelines.reports.shapes import added_over_splits, one_line_for_each_group, repeated_parts, sizes_repeat
from pipelines.reports.sheet import own_keys, read_sheet
from pipelines.reports.table import check_merged_cells, find_table
from pipelines.reports.units import unit_doubts
from pipelines.sources.sniffing import ROW_NAMES
from pipelines.sources.source import InputFile, Request, Source


def report_source(
    grouping: Grouping,
    report: ReportFile,
    index: int,
    scratch: str = "",
    derived: Mapping[str, Derived] | None = None,
) -> Source:
    key = f"bags[{index}].report"
    verbatim = dict.fromkeys(report.total_columns.values(), f"{key}.{report.unit}")
    verbatim |= {report.size: f"{key}.size"} if report.size else {}
    verbatim |= {report.noise.width: f"{key}.noise"} if isinstance(report.noise.width, str) else {}
    verbatim |= {report.arrived: f"{key}.arrived"} if isinstance(report.arrived, str) else {}
    if isinstance(report.arrived, tuple):
        raise InputError(f"{key}.arrived: a list by the window's age is for `retrain`. Give one number.")
    labels = dict.fromkeys((name or ROW_NAMES for name in report.keys or grouping.key_names), f"{key}.keys")
    rules = {
        theirs: (derived or {}).get(ours) for theirs, ours in zip(labels, grouping.key_names, strict=True)
    }
    bands = {name: rule for name, rule in rules.items() if rule and rule.cuts}
    for setting, names in (
        ("class_column", [report.class_column] if report.class_column else []),
        ("sum_over", report.sum_over),
        ("where", report.where),
        ("fill_down", report.fill_down),
    ):
        for name in names:
            if name in labels and setting in ("class_column", "sum_over"):
                raise InputError(f"{key}.{setting}: {name!r} is already under {labels[name]}. Remove one.")
            labels.setdefault(name, f"{key}.{setting}")
    return Source(key, report, Request(labels, verbatim=verbatim, bands=bands), scratch)


def read_report(
    inputs: Sequence[InputFile],
    source: Source,
    report: ReportFile,
    classes: Sequence[str],
    rows: RowGroups,
    row_keys: tuple[str, ...] | None = None,
) -> CheckedReport:
    """`row_keys` is for `Legend.keys`."""
    key = source.key
    keys = [name for name, setting in source.request.texts.items() if setting == f"{key}.keys"]
    sheet = read_sheet(read_export(inputs, source, report.query), report, report.columns_for(classes))
    # Subtotals are recognised within their rounding, but a totals line may itself be exact.
    table = find_table(sheet, with_rounding(report, sheet.lines)[0], keys, rows)
    (sheet := table.data).raise_fault()
    report, doubts = with_rounding(report, sheet.lines)
    doubts += check_merged_cells(table.unfilled, report, keys, rows, key) + unit_doubts(sheet, report, key)

    legend = settled(
        Legend(key, inputs[0].path, row_keys, report, tuple(classes), names=tuple(keys)), sheet.lines
    )
    lines = one_line_for_each_group(sheet, keys, report, legend)
    if report.sum_over and sizes_repeat(lines, len(keys), rows):
        lines = added_over_splits(lines, legend.report, sizes_repeat=True)
    doubts += check_lines(lines, legend, bool(sheet["has_percent_signs"].any()))
    if report.sum_over:
        doubts += repeated_parts(lines, legend)
        lines = added_over_splits(lines, legend.report)
    named = dict(zip(keys, key_parts(lines["key"], len(keys)), strict=True))
    remainders = is_remainder(own_keys(named, keys), report)
    return CheckedReport.of(lines, remainders, legend, table.summary.merge(Reconciliation(doubts=doubts)))
