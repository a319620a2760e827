"""The table inside an export: which lines are data, and which are notes.

A line is data if it has a figure, or if some rows have its keys. Other lines are notes where they stand above
or below the figures, and errors between them.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import matches
from llp_core.encoding.spelling import respell
from llp_core.errors import InputError
from llp_core.reports.keys import RowGroups
from llp_core.reports.reconciliation import EXAMPLES, Reconciliation
from pipelines.config.load import suggest
from pipelines.config.report import ReportFile
from pipelines.reports.sheet import NO_WORD, SAYS_TOTAL, Sheet, is_outside_of, keys_of, per_line
from pipelines.reports.totals_lines import TotalsLines
from pipelines.sources.source import PART_COLUMN, plain_name


@dataclass(frozen=True)
class FoundTable:
    data: Sheet
    totals: Sheet
    """The lines that add up others."""
    unfilled: Sheet
    """`data` before `fill_down`."""
    summary: Reconciliation


def find_table(sheet: Sheet, report: ReportFile, keys: Sequence[str], rows: RowGroups) -> FoundTable:
    """Sets aside notes, the lines that `where` does not pick, and totals. Data may still have faults."""
    key, path = sheet.export.source.key, sheet.lines["file"][0]
    is_note = _find_notes(fill_down(sheet, report, keys), keys, rows)
    if is_note.all():
        sheet.raise_fault()
        raise InputError(f"{key}: {path} has no line with a figure. Name the column that holds its totals.")
    notes, unfilled = sheet.filter(is_note), sheet.filter(~is_note)
    filled = fill_down(unfilled, report, keys)
    is_wanted = _is_wanted(filled, report, key)
    wanted = filled.filter(is_wanted)
    sums = TotalsLines(wanted, report, keys, rows)
    if sums.mask.all():
        raise InputError(f"{key}: {path} has only lines of totals. Export it with a line for each group.")
    data, totals = wanted.filter(~sums.mask), wanted.filter(sums.mask)

    listed = {
        "note_lines": notes,
        "totals_lines": totals,
        "unexplained_lines": data.filter(data["is_unexplained"]),
    }
    counts = Counter(
        {name: len(lines) for name, lines in listed.items()} | {"filtered_lines": int(np.sum(~is_wanted))}
    )
    examples = {
        name: [((place,), lines.quoted(place)) for place in range(min(len(lines), EXAMPLES))]
        for name, lines in listed.items()
    }
    summary = sheet.export.skipped.merge(Reconciliation(counts, examples, sums.doubts()))
    return FoundTable(data, totals, unfilled.filter(~np.isin(unfilled["origin"], totals["origin"])), summary)


def _find_notes(sheet: Sheet, keys: Sequence[str], rows: RowGroups) -> np.ndarray:
    """Second headers, comments, rules and footnotes."""
    is_faulty, is_blank = np.asarray(sheet.lines["fault"].is_valid()), sheet["is_blank"]
    if (bare := ~sheet["has_figure"]).any():
        is_header = _all(sheet, keys, f"^({'|'.join(map(re.escape, keys))})$")
        bare &= is_faulty | is_blank | is_header | _all(sheet, keys, NO_WORD)
    if not bare.any():
        return bare
    outside, fits = is_outside_of(sheet, sheet["has_figure"]), sheet["extra_cells"] == 0
    is_empty = bare & _all(sheet, keys, "^$") & np.where(outside, is_faulty | is_blank, fits & is_blank)
    doubtful = bare & outside
    if (plain := is_empty & ~is_faulty).any():
        # With a number in a column that is not in use, it may be the hidden line of rows that lack a key.
        numbers = [matches(cells, r"^[\d.,]+$") for _, cells in sheet.filter(plain).cells()]
        doubtful[plain], is_empty[plain] = True, ~np.any(numbers, axis=0)
    if (inside := bare & ~outside & ~(fits & is_blank & ~_all(sheet, keys, r"^[#=_*-]"))).any():
        doubtful[inside] = _is_furniture(sheet.filter(inside))
    doubtful &= ~is_empty
    doubtful[doubtful] = rows.sizes(keys_of(sheet, keys, doubtful)) == 0
    return is_empty | doubtful


def _is_furniture(sheet: Sheet) -> np.ndarray:
    """Lines that may stand even between the figures: a rule, a comment, or the header again."""
    columns = dict(sheet.cells())
    joined = pc.binary_join_element_wise(*columns.values(), "")
    again = [
        np.asarray(pc.is_in(cells, pa.array([name, ""])))
        for name, cells in columns.items()
        if plain_name(name)
    ]
    return matches(joined, rf"{NO_WORD}|^#") | np.all(again, axis=0)


def fill_down(sheet: Sheet, report: ReportFile, keys: Sequence[str]) -> Sheet:
    """Does not fill down into a totals line, whose blank keys mean "all values"."""
    if not report.fill_down:
        return sheet
    labels, places = dict(sheet.labels), np.arange(len(sheet))
    names = [name for name in (*keys, *report.sum_over, report.class_column) if name and name != PART_COLUMN]
    is_totals = _all(sheet, names, "^$")
    for name in dict.fromkeys([*names, *report.fill_down]):
        text = labels[name]
        is_worded = per_line(text, SAYS_TOTAL)
        if name in report.fill_down:
            is_blank = per_line(text, "^$")
            above = np.maximum.accumulate(np.where(is_blank, 0, places))
            fills = is_blank & ~is_totals & (sheet.files.codes[above] == sheet.files.codes)
            labels[name] = text.take(np.where(fills, above, places))
        is_totals |= is_worded & (name in names)
    return replace(sheet, labels=labels)


def _is_wanted(sheet: Sheet, report: ReportFile, key: str) -> np.ndarray:
    """The lines that `where` picks. A broken line is kept, since it cannot be told what it is about."""
    wanted = np.ones(len(sheet), bool)
    for name, stated in report.where.items():
        values, text = [stated] if isinstance(stated, str) else list(stated), sheet.labels[name]
        spelled = pc.utf8_lower(respell(pa.array(values), report.dates))
        matching = text.per_row(pc.is_in(pc.utf8_lower(text.values), spelled))
        if not np.any(wanted & matching):
            there = text.values.take(np.unique(text.codes[wanted])).to_pylist()
            raise InputError(
                f"{key}.where: no line has {values[0]!r} in {name!r}. {suggest(values[0], there)} "
                "Name a value that the report has."
            )
        wanted &= matching
    return wanted | (sheet["extra_cells"] != 0)


def check_merged_cells(
    sheet: Sheet, report: ReportFile, keys: Sequence[str], rows: RowGroups, key: str
) -> list[str]:
    """Raises where blank keys match no rows, but would with the key from above. For `where` it warns."""
    merged = [
        name for name in sheet.labels if name not in report.fill_down and looks_merged(sheet.labels[name])
    ]
    finding = (
        f"the column {{0[0]!r}} of {sheet.lines['file'][0]} is blank below the first line of each block, as "
        f"merged cells are saved. To repeat the value above, set {key}.fill_down to {{0}}."
    )
    if gaps := [name for name in keys if name in merged]:
        lines = np.flatnonzero(np.any([per_line(sheet.labels[name], "^$") for name in gaps], axis=0))
        filled = fill_down(sheet, report.model_copy(update={"fill_down": gaps}), keys)
        as_written, as_filled = (
            np.count_nonzero(rows.sizes([one.labels[name].take(lines) for name in keys]))
            for one in (sheet, filled)
        )
        if as_filled > 2 * as_written:
            raise InputError(f"{key}: {finding.format(gaps)}")
    return [finding.format([name]) for name in merged if name in report.where]


def looks_merged(text: Text) -> bool:
    if not matches(text.values, "^$").any():
        return False
    is_blank = per_line(text, "^$")
    return bool(not is_blank[0] and is_blank.mean() >= 0.25 and np.all(np.diff(text.codes)[~is_blank[1:]]))


def _all(sheet: Sheet, names: Sequence[str], pattern: str) -> np.ndarray:
    found = [per_line(sheet.labels[name], pattern) for name in names if name != PART_COLUMN]
    return np.all(found, axis=0) if found else np.zeros(len(sheet), bool)
