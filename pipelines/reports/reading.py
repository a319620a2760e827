"""A report's lines, checked as far as they can be without the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.errors import InputError
from pipelines.config.groupings import Grouping
from pipelines.config.report import Report
from pipelines.config.sections import Derived
from pipelines.reports.cells import Cells, parse_cells
from pipelines.reports.keys import SEPARATOR, key_hashes, key_strings, shown
from pipelines.sources.blocks import describe_reject, read_block, rejects_table
from pipelines.sources.cells import matches
from pipelines.sources.planning import plan_serially
from pipelines.sources.source import PART_COLUMN, Fault, InputFile, Request, Source, Task
from pipelines.storage.spill import matrix_of, table_of

TOTAL = r"(?i)^\W*(grand |overall )?totals?\b"
_MAY_BE_TOTAL = r"(?i)^(all|sum|overall|gesamt|summe):?$"


@dataclass(frozen=True)
class Published:
    lines: pa.Table
    """`hash`, `key`, `file`, `line`, `size` (NaN if not given), `rounding`, `low` and `high`."""
    remainder: pa.Table | None
    report: Report
    """With `absent` and `zeros_hidden` settled."""
    totals_lines: int


def report_source(
    grouping: Grouping,
    report: Report,
    index: int,
    scratch: str = "",
    derived: Mapping[str, Derived] | None = None,
) -> Source:
    key = f"bags[{index}].report"
    verbatim = dict.fromkeys(report.total_columns.values(), f"{key}.{report.unit}")
    verbatim |= {report.size: f"{key}.size"} if report.size else {}
    keys = dict.fromkeys(report.keys or grouping.key_names, f"{key}.keys")
    rules = {theirs: (derived or {}).get(ours) for theirs, ours in zip(keys, grouping.key_names, strict=True)}
    bands = {name: rule for name, rule in rules.items() if rule and rule.cuts}
    # Faults are collected and not raised at once, because a totals line may cause them.
    return Source(
        key, report, Request(keys, verbatim=verbatim, bands=bands), scratch, tolerates_malformed=True
    )


def read_report(
    inputs: Sequence[InputFile], source: Source, report: Report, classes: Sequence[str]
) -> Published:
    parts = [_read_lines(task, source, report, classes) for task in plan_serially(inputs, source)]
    if not sum(map(len, parts)):
        raise InputError(f"{source.key}: {inputs[0].path} has no lines below its header.")
    lines = pa.concat_tables(parts).combine_chunks()
    is_totals = _totals_lines(lines, report)
    lines = lines.filter(~is_totals)
    _check_unique(lines, report, source.key)
    _check_possible(lines, report, source.key)

    low, high = matrix_of(lines, "low"), matrix_of(lines, "high")
    settled: dict[str, object] = {}
    if report.zeros_hidden is None:
        settled["zeros_hidden"] = bool(report.noise) or not np.any((low == 0) & (high == 0))
    if report.absent is None:
        hides_by_omission = report.hidden_below and not report.remainder and np.all(low == high)
        settled["absent"] = "hidden" if hides_by_omission else "unknown"
    is_remainder = np.zeros(len(lines), bool)
    if report.remainder:
        is_remainder = np.asarray(
            pc.equal(pc.utf8_lower(lines["first_key"]), report.remainder.strip().lower())
        )
        if not is_remainder.any():
            raise InputError(
                f"{source.key}.remainder: no line of {inputs[0].path} starts with {report.remainder!r}."
            )
    remainder = lines.filter(is_remainder) if report.remainder else None
    return Published(
        lines.filter(~is_remainder), remainder, report.model_copy(update=settled), int(is_totals.sum())
    )


def place_of(lines: pa.Table, position: int) -> str:
    return f"{lines['file'][position]} line {lines['line'][position]}"


def _read_lines(task: Task, source: Source, report: Report, classes: Sequence[str]) -> pa.Table:
    block, decimal = read_block(task, source), task.pieces[0].layout.decimal
    short_totals = matches(block.rejects["value"], TOTAL) & matches(block.rejects["column"], "^$")
    if len(rejects := block.rejects.filter(~short_totals)):
        raise InputError(describe_reject(rejects, source.key))
    keys = list(block.columns.texts.values())
    first_key = next(text for name, text in block.columns.texts.items() if name != PART_COLUMN).strings()

    def cells_of(column: str, unit: str) -> Cells:
        parsed = parse_cells(block.verbatim[column], unit, decimal, source.key)
        for cause, rows in parsed.unreadable.items():
            fault = Fault(
                block.lines[rows], block.verbatim[column].filter(rows).combine_chunks(), column, cause
            )
            raise InputError(describe_reject(rejects_table(task, [fault]), source.key))
        return parsed.value

    by_class = report.total_columns
    totals = [cells_of(by_class[name], report.unit) for name in (classes if len(by_class) > 1 else by_class)]
    low = np.column_stack([cells.low for cells in totals])
    high = np.column_stack([cells.high for cells in totals])
    sizes = np.full(len(low), np.nan)
    if report.size:
        stated = cells_of(report.size, "count")
        sizes = np.where(stated.low == stated.high, stated.low, np.nan)
    elif len(totals) > 1 and report.unit == "count" and not report.noise:
        sizes = np.where(np.all(low == high, axis=1), np.where(low == high, low, 0).sum(axis=1), np.nan)
    paths, numbers = task.locate(block.lines)
    return table_of(
        hash=key_hashes(keys, not report.match_case),
        key=key_strings(keys),
        first_key=first_key,
        file=paths,
        line=numbers,
        size=sizes,
        rounding=np.full(len(low), min(cells.rounding for cells in totals)),
        low=low,
        high=high,
    )


def _totals_lines(lines: pa.Table, report: Report) -> np.ndarray:
    """A file's first or last line is its totals if it says so, or has no keys and adds up the others."""
    file_codes = np.asarray(pc.dictionary_encode(lines["file"].combine_chunks()).indices)
    is_last, is_first = np.diff(file_codes, append=-1) != 0, np.diff(file_codes, prepend=-1) != 0
    low, sizes = matrix_of(lines, "low")[:, -1], lines["size"].to_numpy()
    is_totals = np.zeros(len(lines), bool)
    says_so = matches(lines["first_key"], TOTAL + r"\W*$")
    may_be = matches(lines["first_key"], _MAY_BE_TOTAL) | matches(lines["key"], f"^{SEPARATOR}*$")
    for position in np.flatnonzero((is_last | is_first) & (says_so | may_be)):
        if report.remainder and lines["first_key"][position].as_py().lower() == report.remainder.lower():
            continue
        others = (file_codes == file_codes[position]) & (np.arange(len(lines)) != position)
        values = sizes if np.isfinite(sizes[position]) else low
        adds_up = 0 < values[position] < np.inf and np.isclose(values[position], values[others].sum())
        smaller_than_another = report.unit == "count" and -np.inf < low[position] < low[others].max(initial=0)
        is_totals[position] = adds_up or (
            says_so[position] and is_last[position] and not smaller_than_another
        )
    return is_totals


def _check_unique(lines: pa.Table, report: Report, key: str) -> None:
    _, first, inverse = np.unique(lines["hash"].to_numpy(), return_index=True, return_inverse=True)
    for position in np.flatnonzero(first[inverse] != np.arange(len(lines)))[:1]:
        original = first[inverse[position]]
        keys = [lines["key"][place].as_py() for place in (position, original)]
        cure = (
            f"If letter case tells them apart, set {key}.match_case."
            if keys[0] != keys[1]
            else "Is a key column missing?"
        )
        raise InputError(
            f"{place_of(lines, position)}: the key {shown(keys[0])} is also on "
            f"{place_of(lines, original)}. {cure}"
        )


def _check_possible(lines: pa.Table, report: Report, key: str) -> None:
    if report.noise:
        return
    low, high, sizes = matrix_of(lines, "low"), matrix_of(lines, "high"), lines["size"].to_numpy()[:, None]
    shown_scale = 100 if report.unit == "percent" else 1
    exact = np.where(low == high, low, 0)
    total = np.where(np.all(low == high, axis=1, keepdims=True), exact.sum(axis=1, keepdims=True), np.nan)
    checks = [(high < 0, high, "is negative")]
    if report.unit == "count":
        checks += [
            (
                exact % 1 != 0,
                low,
                'is not a whole number. If the point marks thousands, set {key}.decimal to ","',
            ),
            (low > sizes, low, "exceeds size {size:g}"),
        ]
        mismatch = np.abs(total - sizes) > 0
    else:
        checks += [(low > 1 + 1e-9, low, f"exceeds {shown_scale}")]
        mismatch = np.abs(total - 1) > low.shape[1] * lines["rounding"].to_numpy()[:, None] + 1e-6
    if low.shape[1] > 1:
        whole = "size {size:g}" if report.unit == "count" else str(shown_scale)
        checks += [(mismatch, total, f"over all classes is not {whole}")]
    for failed, values, cause in checks:
        for position, column in np.argwhere(failed)[:1]:
            raise InputError(
                f"{place_of(lines, position)}: {report.unit} {shown_scale * values[position, column]:g} "
                f"{cause.format(size=sizes[position, 0], key=key)}. If the totals are noisy, set {key}.noise"
                + ("." if report.unit == "percent" else ", and if they are percentages, use `percent`.")
            )
    for position in np.flatnonzero(sizes < 0)[:1]:
        raise InputError(f"{place_of(lines, position)}: size {sizes[position, 0]:g} is negative.")
