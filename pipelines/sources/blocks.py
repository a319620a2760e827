"""A task's rows as clean columns, with every row that is left out accounted for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.bands import Bands
from llp_core.encoding.columns import KEY_SEPARATOR, Columns, Lists, Text
from llp_core.encoding.list_cells import check_width, commonest_length, parse_lists, parse_vectors
from llp_core.encoding.time_parts import derive
from llp_core.encoding.words import parse_words
from llp_core.errors import InputError
from pipelines.sources import cells
from pipelines.sources.bands import cut_into_bands, recognise_bands
from pipelines.sources.planning import read_raw
from pipelines.sources.source import PART_COLUMN, Fault, RawTable, Source, Task
from pipelines.sources.stacking import stacked

Value = TypeVar("Value")
REJECTS = pa.schema(
    {"file": "string", "line": "int64", "column": "string", "value": "string", "cause": "string"}
)
NO_SIDE_LINE, ZERO_WEIGHT = -2, -3
"""Codes in place of a label: the row has no line in a side table that it needs, or has weight 0."""
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Block:
    columns: Columns
    labels: np.ndarray | None
    """A class, or 0 for any amount. Negative where the row has no label or is not to be used."""
    verbatim: dict[str, pa.ChunkedArray]
    lines: np.ndarray
    rejects: pa.Table
    """The malformed rows, which the other fields leave out."""
    label_values: frozenset[str]
    """A few of them, to show where `label.positive` seems not to fit."""
    amounts: np.ndarray | None = None
    weights: np.ndarray | None = None


def read_block(task: Task, source: Source) -> Block:
    """Raises at the first malformed row unless the source tolerates them."""
    return parse_block(read_raw(task, source), task, source)


def with_widths(tasks: Sequence[Task], source: Source) -> Source:
    """A column's vectors have the length that is commonest in the first block that holds any."""
    request, widths = source.request, dict(source.request.widths)
    for task in tasks:
        if not (unknown := [name for name in request.of_kind("vectors") if not widths.get(name)]):
            break
        table = read_raw(task, source).table
        widths |= {name: commonest_length(table[name]) for name in unknown}
    for name in request.of_kind("vectors") if tasks else ():
        check_width(name, widths.get(name, 0), request.wide[name][0])
    return replace(source, request=replace(request, widths=widths))


def parse_block(raw: RawTable, task: Task, source: Source) -> Block:
    request, layout, weights = source.request, task.pieces[0].layout, None
    if request.stack:
        raw, weights = stacked(raw, request.stack, layout.decimal, source.key)
    table, faults = raw.table, list(raw.faults)

    def checked(name: str, parsed: cells.Parsed[Value]) -> Value:
        faults.extend(cells.faults_of(raw, name, parsed.unreadable))
        return parsed.value

    def text_of(name: str) -> Text:
        if name == PART_COLUMN:
            parts = Text.of(pa.array([piece.file.part for piece in task.pieces]))
            return parts.take(task.pieces_of(raw.lines))
        if (rule := request.bands.get(name)) and rule.source and rule.cuts:
            written = cells.parse_text(table[name], "text", source.key).value
            return checked(name, recognise_bands(written, Bands(rule.source, rule.cuts, rule.names)))
        if (rule := request.derived.get(name)) and rule.source and rule.cuts:
            bands = Bands(rule.source, rule.cuts, rule.names)
            return checked(rule.source, cut_into_bands(table[rule.source], bands, layout.decimal, source.key))
        if rule and rule.source:
            return checked(rule.source, derive(table[rule.source], rule.time_part, layout.dates, source.key))
        return checked(name, cells.parse_text(table[name], layout.dates, source.key))

    def numbers_of(name: str) -> np.ndarray:
        if link := request.base_links.get(name):
            parsed = cells.parse_base_scores(table[name], link, layout.decimal, source.key)
        else:
            parsed = cells.parse_numbers(table[name], layout.decimal, source.key)
        return checked(name, parsed).astype(np.float32)

    def lists_of(name: str, column: cells.Column) -> Lists:
        parsed = (parse_words if request.wide[name][1] == "text" else parse_lists)(column)
        return parsed.value if name in later else checked(name, parsed)

    labels, amounts, label_values = None, None, []
    later = {*request.joined, *(name for name, rule in request.derived.items() if rule.random)}
    try:
        texts = {name: text_of(name) for name in request.texts if name not in later}
        lists = {
            name: lists_of(name, table[name])
            for name in request.of_kind("text", "lists")
            if name not in later
        }
        vectors = {
            name: checked(name, parse_vectors(table[name], request.widths[name]))
            for name in request.of_kind("vectors")
        }
        numbers = {name: numbers_of(name) for name in request.numbers}
        columns = Columns(len(table), texts, numbers, lists, vectors)
        if name := request.weight:
            weights = checked(name, cells.parse_weights(table[name], layout.decimal, source.key))
        if (label := request.label) and label.is_amount:
            amounts = checked(
                label.column, cells.parse_numbers(table[label.column], layout.decimal, source.key)
            )
            labels = np.where(np.isnan(amounts), cells.UNLABELLED, 0).astype(np.int16)
        elif label:
            labels = checked(
                label.column, cells.parse_labels(table[label.column], label, layout.decimal, source.key)
            )
            if label.positive is not None:
                distinct = cells.as_strings(pc.unique(table[label.column]))
                label_values = cells.label_spelling(distinct)[:20].to_pylist()
        verbatim = {name: cells.as_strings(table[name]) for name in request.verbatim}
    except pa.ArrowInvalid as error:
        raise InputError(f"{task.pieces[0].file.path} has a column that is not text: {error}") from None

    for join in request.joins:
        side, keys = join.lookup(), Text.together([texts[name] for name in join.table.row_columns])
        places = pc.index_in(keys.values, side.keys)
        for name in set(join.table.joined) & set(request.texts):
            texts[name] = keys.with_values(side.columns.texts[name].strings().take(places).fill_null(""))
        for name in set(join.table.joined) & set(request.wide):
            lists[name] = lists_of(name, side.columns.texts[name].strings().take(places)).take(keys.codes)
        unmatched = keys.per_row(places.is_null()) & join.trains
        if join.leaves_out and unmatched.any():
            labels = np.where(unmatched, NO_SIDE_LINE, 0 if labels is None else labels).astype(np.int16)
        elif join.table.required and unmatched.any():
            values = pc.replace_substring(keys.strings().filter(unmatched), KEY_SEPARATOR, " / ")
            cause = f"has no line in {join.key}, which is required"
            faults.append(Fault(raw.lines[unmatched], values, " / ".join(join.table.row_columns), cause))

    if weights is not None:
        labels = np.where(weights == 0, ZERO_WEIGHT, 0 if labels is None else labels).astype(np.int16)
    rejects, lines = rejects_table(task, faults), raw.lines
    if len(rejects):
        if not source.tolerates_malformed:
            raise InputError(describe_reject(rejects, source.key))
        sound = np.flatnonzero(~np.isin(lines, np.concatenate([fault.lines for fault in faults])))
        columns, lines = columns.take(sound), lines[sound]
        labels, amounts, weights = (None if one is None else one[sound] for one in (labels, amounts, weights))
        verbatim = {name: column.take(sound) for name, column in verbatim.items()}
    return Block(
        columns, labels, verbatim, lines, rejects, frozenset(label_values) - {"", "na"}, amounts, weights
    )


def rejects_table(task: Task, faults: Sequence[Fault]) -> pa.Table:
    """One entry for each malformed row, with its first fault, in input order."""
    if not faults:
        return REJECTS.empty_table()
    lines, first = np.unique(np.concatenate([fault.lines for fault in faults]), return_index=True)
    fault_of = np.repeat(np.arange(len(faults)), [len(fault.lines) for fault in faults])[first]
    values = pa.concat_arrays([fault.values for fault in faults]).take(first)
    columns, causes = (
        pa.array(texts).take(fault_of) for texts in zip(*((f.column, f.cause) for f in faults), strict=True)
    )
    shown = pc.utf8_slice_codeunits(values, 0, _SHOWN_CHARACTERS)
    return pa.table([*task.locate(lines), columns, shown, causes], schema=REJECTS)


def describe_reject(rejects: pa.Table, key: str) -> str:
    first = rejects.slice(0, 1).to_pylist()[0]
    column = f", column {first['column']!r}" if first["column"] else ""
    cure = (
        " To set such rows aside and go on, raise data.max_malformed." if key in ("data", "evaluate") else ""
    )
    return f"{first['file']} line {first['line']}{column}: {first['value']!r} {first['cause']}.{cure}"
