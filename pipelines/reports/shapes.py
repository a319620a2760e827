"""From a report's lines of data, in whatever shape they are published, to one line for each group."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.hashing import combine
from llp_core.encoding.parsing import label_spelling, matches
from llp_core.errors import InputError
from llp_core.matrices import matrix_of, table_of
from llp_core.reports.keys import RowGroups, key_hashes, key_parts, key_strings
from llp_core.reports.lines import check_unique, place_of
from llp_core.reports.report import is_remainder
from llp_core.reports.settings import PER_ROW, ReportSettings
from llp_core.reports.totals import Legend, add_lines, sizes_from_classes
from pipelines.config.load import suggest
from pipelines.config.report import ReportFile
from pipelines.reports.sheet import Sheet, own_keys, per_line
from pipelines.reports.table import looks_merged
from pipelines.sources.source import PART_COLUMN, plain_name


def one_line_for_each_group(
    sheet: Sheet, keys: Sequence[str], report: ReportFile, legend: Legend
) -> pa.Table:
    """`report` is as the user gave it, and `legend.report` as the lines have settled it."""
    ignore_case = not report.match_case
    parts = [sheet.labels[name] for name in (*keys, *report.sum_over)]
    classes = [sheet.labels[report.class_column]] if report.class_column else []
    hashes = key_hashes(parts[: len(keys)], ignore_case)
    lines = table_of(
        hash=hashes, key=key_strings(parts[: len(keys)]), file=sheet.lines["file"], line=sheet["line"]
    )
    identities = key_hashes(parts + classes, ignore_case) if len(parts + classes) > len(keys) else hashes
    # Lines that have lost their keys cannot be told apart, and the remainder adds them up.
    named = ~is_remainder(own_keys(sheet.labels, keys), report) | bool(report.remainder or classes)
    check_unique(
        lines.filter(named),
        identities[named],
        legend.key,
        lambda: _cure_for_repeats(sheet.filter(named), keys, identities[named], legend.key),
    )

    figures = {name: sheet[name] for name in ("size", "noise", "low", "high", "hidden")}
    first = np.arange(len(sheet))
    if classes:
        groups = Text.of(pa.array(key_hashes(parts, ignore_case))).codes
        first = np.unique(groups, return_index=True)[1]
        figures = _classes_as_columns(sheet, groups, report, legend)
    return table_of(
        **{name: lines[name].take(first) for name in lines.column_names},
        rounding=sheet["rounding"][first],
        arrived=sheet["arrived"][first],
        terms=np.ones(len(first)),
        **figures | {"size": sizes_from_classes(figures, legend.report)},
    )


def sizes_repeat(lines: pa.Table, keys: int, rows: RowGroups) -> bool:
    """Whether a group's lines each give the whole group's size, as deaths by cause repeat the population."""
    groups, sizes = Text.of(lines["hash"]).codes, lines["size"].to_numpy()
    _, first, terms = np.unique(groups, return_index=True, return_counts=True)
    is_split = (terms > 1) & (sizes[first] > 0)
    if not is_split.any() or np.any(np.abs(sizes - sizes[first][groups]) > 0):
        return False
    held = rows.sizes(key_parts(lines["key"].take(first[is_split]), keys))
    ratios = (held / sizes[first[is_split]])[held > 0]
    # Equal parts of groups that differ in size would be a coincidence, unless the rows bear them out.
    return bool(
        len(ratios)
        and np.median(ratios) < 1.25
        and (np.median(ratios) > 0.8 or np.ptp(sizes[first[is_split]]) > 0)
    )


def repeated_parts(lines: pa.Table, legend: Legend) -> list[str]:
    """A warning if the lines that `sum_over` adds up have one figure in nearly every group."""
    groups, figures = Text.of(lines["hash"]).codes, matrix_of(lines, "low")[:, -1]
    _, first, terms = np.unique(groups, return_index=True, return_counts=True)
    telling = (terms > 1) & (figures[first] > 1) & (legend.report.unit not in PER_ROW)
    differ = (
        np.bincount(groups, (figures != figures[first][groups]) | (lines["size"].to_numpy() > 0))[telling] > 0
    )
    if len(differ) < 10 or differ.mean() > 0.1:
        return []
    return [
        f"the lines that {legend.key}.sum_over adds up have equal figures in {np.sum(~differ):,} groups. "
        f"If they count the same events, pick one of them with {legend.key}.where."
    ]


def added_over_splits(lines: pa.Table, report: ReportSettings, sizes_repeat: bool = False) -> pa.Table:
    if len((groups := Text.of(lines["hash"])).values) == len(lines):
        return lines
    added = add_lines(lines, groups.codes, report)
    if not sizes_repeat:
        return added
    columns = {name: added[name] for name in added.column_names} | {"hidden": matrix_of(added, "hidden")}
    terms = added["terms"].to_numpy()
    factor = terms if report.unit in PER_ROW else np.ones(len(terms))
    ends = {end: matrix_of(added, end) * factor[:, None] for end in ("low", "high")}
    scaled = {"size": added["size"].to_numpy() / terms, "rounding": added["rounding"].to_numpy() * factor}
    scaled["noise"] = added["noise"].to_numpy() * (factor if report.noise_is_per_row else 1)
    return table_of(**(columns | ends | scaled))


def _classes_as_columns(
    sheet: Sheet, groups: np.ndarray, report: ReportFile, legend: Legend
) -> dict[str, np.ndarray]:
    key = legend.key
    names, text = (
        [name for name in legend.classes if name != report.rest],
        sheet.labels[str(report.class_column)],
    )
    columns = text.per_row(
        pc.index_in(label_spelling(text.values), label_spelling(pa.array(names))).fill_null(-1)
    )
    for position in np.flatnonzero(columns < 0)[: 0 if report.rest else 1]:
        raise InputError(
            f"{place_of(sheet.lines, position)}: {text.values[text.codes[position]].as_py()!r} is none of "
            f"{key}.classes. List it there, name a class for all others in {key}.rest, or leave its lines "
            f"out with {key}.where."
        )
    for unseen in np.setdiff1d(np.arange(len(names)), columns)[:1]:
        if np.any(columns < 0):  # or a misspelt class would go to the rest
            nearest = suggest(names[unseen], text.values.take(np.unique(text.codes)).to_pylist())
            raise InputError(
                f"{key}.classes: no line is of the class {names[unseen]!r}. {nearest} Correct the list."
            )

    listed, shape = columns >= 0, (groups.max() + 1, len(names))
    absent = report.absent or ("hidden" if report.hidden_below else "zero")
    bound = 0.0 if absent == "zero" else np.inf
    figures = {"low": np.full(shape, 0 - bound), "high": np.full(shape, bound)}
    figures["hidden"] = np.full(shape, absent == "hidden")
    for name, matrix in figures.items():
        matrix[groups[listed], columns[listed]] = sheet[name][listed, 0]
    first = np.unique(groups, return_index=True)[1]
    np.fmax.at(sizes := np.full(shape[0], np.nan), groups, sheet["size"])
    for position in np.flatnonzero(sheet["size"] < sizes[groups])[:1]:
        raise InputError(
            f"{place_of(sheet.lines, position)}: size {sheet['size'][position]:g} differs from "
            f"{sizes[groups[position]]:g} on another line of its group. Set {key}.size to a column with "
            "the whole group's size, or remove it."
        )
    for position in np.flatnonzero(np.abs(sheet["arrived"] - sheet["arrived"][first][groups]) > 0)[:1]:
        raise InputError(
            f"{place_of(sheet.lines, position)}: {key}.arrived differs from that on another line of its "
            "group. Make it the same for all of a group's classes."
        )
    np.maximum.at(noise := np.zeros(shape[0]), groups[listed], sheet["noise"][listed])
    return figures | {"size": sizes, "noise": noise}


def telling_columns(hashes: np.ndarray, others: dict[str, Text]) -> list[str]:
    """A few of the `others` that give each line a distinct hash, or none. Words come before numbers."""
    chosen: list[str] = []
    left = sorted(
        others,
        key=lambda name: (
            np.mean(matches(others[name].values, r"^[\d.,%-]+$")) > 0.5,
            len(others[name].values),
        ),
    )
    left = [name for name in left if len(others[name].values) > 1][:50]

    def distinct(names: Sequence[str]) -> int:
        return len(np.unique(combine([hashes, *(others[name].hashes(ignore_case=True) for name in names)])))

    reached = distinct([])
    for name in left:
        if reached < len(hashes) and (now := distinct([*chosen, name])) > reached:
            chosen, reached = [*chosen, name], now
    for name in list(chosen):
        if distinct(fewer := [other for other in chosen if other != name]) == reached:
            chosen = fewer
    return chosen if reached == len(hashes) else []


def _cure_for_repeats(sheet: Sheet, keys: Sequence[str], hashes: np.ndarray, key: str) -> str:
    if blank := [name for name in keys if looks_merged(sheet.labels[name])]:
        return f"If a blank repeats the key above it, set {key}.fill_down to {blank}."
    used = map(plain_name, (*sheet.labels, *sheet.export.source.request.verbatim))
    unused = set(map(plain_name, sheet.export.cells)) - {*used, PART_COLUMN}
    others = {name: Text.of(cells) for name, cells in sheet.cells() if plain_name(name) in unused}
    keyless = np.all([per_line(text, "^$") for text in own_keys(sheet.labels, keys)], axis=0)
    if len(np.unique(hashes[~keyless])) == np.sum(~keyless):
        return f'If the lines with no key cover the groups that are not listed, set {key}.remainder to "".'
    if not (telling := telling_columns(hashes, others)):
        return "Is the line there twice, or a key column missing? Remove the line, or add that key."
    value = others[telling[0]].values[0].as_py()[:40]
    return (
        f"They differ in {telling}. If the rows have that too, add it to the keys. Otherwise set "
        f"{key}.sum_over to add such lines up, {key}.class_column and classes if it names their "
        f"class, or {key}.where to pick some, as in {{{telling[0]!r}: {value!r}}}."
    )
