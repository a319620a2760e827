"""A report's files as lines of text below their headers, reshaped by `report.query` if there is one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.parsing import as_strings, matches
from llp_core.errors import InputError
from llp_core.reports.lines import place_of
from llp_core.reports.reconciliation import EXAMPLES, Reconciliation
from pipelines.reports.query import run_query
from pipelines.sources.blocks import describe_reject, rejects_table
from pipelines.sources.delimited import split_record
from pipelines.sources.planning import plan_serially, read_raw
from pipelines.sources.recognition import with_folder_columns
from pipelines.sources.sniffing import date_order, decimal_mark
from pipelines.sources.source import (
    PART_COLUMN,
    InputFile,
    Layout,
    RawTable,
    Request,
    Source,
    Task,
    find_columns,
    plain_name,
)
from pipelines.storage import files

_MOST_MISFITS = 10_000
"""With more lines than this of the wrong length, the file is being misread: they cannot all be notes."""
_NUMBER = r"^\s*-?[\d.,]+%?\s*$"
_CORRECT = " Correct or delete that line."
_FITTING = {"fault": pa.scalar(None, pa.string()), "extra_cells": 0, "numbers": 0, "overflow": ""}


@dataclass(frozen=True)
class Written:
    """Some lines of a report, as text. A misfit, which has too few or many cells, is read from the left."""

    cells: pa.Table
    lines: pa.Table
    """`file` and `line`. For a misfit: the message in `fault`, its `extra_cells` (negative if it has too
    few), how many `numbers` it has, and the `overflow` past the last column."""
    layout: Layout
    computed: frozenset[str] = frozenset()
    """The columns in which a query wrote a decimal point, whatever mark the file has."""

    def decimal(self, name: str) -> str | None:
        return "." if name in self.computed else self.layout.decimal

    def select(self, source: Source) -> Written:
        """The columns that `source` asks for. They alone decide the decimal mark and the order of dates."""
        names = self.cells.column_names
        found = {
            name: names[place] for name, place in find_columns(names, source, str(self.lines["file"][0]))
        }
        found |= {PART_COLUMN: PART_COLUMN} if PART_COLUMN in names else {}
        cells = pa.table({name: self.cells[own] for name, own in found.items()})
        computed = frozenset(name for name, own in found.items() if own in self.computed)

        def values(columns: set[str]) -> set[str]:
            return {
                cell for name in columns - computed for cell in pc.unique(cells[name][:10_000]).to_pylist()
            }

        layout = replace(self.layout, dates=source.table.dates or date_order(values(set(found))))
        if layout.format == "csv" and not source.table.decimal:
            mark = decimal_mark(values(set(source.request.verbatim)), layout.delimiter)
            layout = replace(layout, decimal=mark)
        return Written(cells, self.lines, layout, computed)


@dataclass(frozen=True)
class Export:
    """A report's lines. The columns that the config does not name are read only when they are needed."""

    source: Source
    parts: Sequence[Written]
    """The columns that `source` asks for."""
    every_column: Callable[[], Written]
    skipped: Reconciliation
    """The titles above the header, and the notes that a query was not shown."""

    @cached_property
    def cells(self) -> dict[str, pa.ChunkedArray]:
        """Every column, with a cell for each line of all the `parts`. The name of the overflow is blank."""
        whole = self.every_column()
        columns = dict(zip(whole.cells.column_names, whole.cells.columns, strict=True))
        return {name: columns[name] for name in columns if name != PART_COLUMN} | {
            "": whole.lines["overflow"]
        }


def read_export(inputs: Sequence[InputFile], source: Source, query: str | None) -> Export:
    if query:
        whole, skipped = read_whole(inputs, source, query)
        return Export(source, [whole.select(source)], lambda: whole, skipped)
    tasks = _planned(inputs, source)
    parts = [_read(task, source) for task in tasks]
    if not any(len(part.lines) for part in parts):
        raise _no_lines(inputs, source)
    return Export(source, parts, lambda: _every_column(tasks, source), _titles(tasks))


def read_whole(
    inputs: Sequence[InputFile], source: Source, query: str | None
) -> tuple[Written, Reconciliation]:
    """Every column, whatever `source` asks for, and the lines that were skipped."""
    by_part = PART_COLUMN in source.request.texts or isinstance(getattr(source.table, "arrived", 1), dict)
    source = replace(source, request=Request())
    tasks = _planned(inputs, source)
    whole, skipped = _every_column(tasks, source), _titles(tasks)
    if not len(whole.lines):
        raise _no_lines(inputs, source)
    if not query:
        return whole, skipped
    fits = whole.lines["extra_cells"].to_numpy() == 0
    _refuse_broken_data(whole.lines, fits)
    notes = [((place,), place_of(whole.lines, place)) for place in np.flatnonzero(~fits)[:EXAMPLES].tolist()]
    skipped = skipped.merge(Reconciliation(Counter(note_lines=int(np.sum(~fits))), {"note_lines": notes}))
    run = _run_on_each_part if by_part and PART_COLUMN not in query else run_query
    cells, computed = run(query, whole.cells.filter(fits), source.key)
    if by_part and PART_COLUMN not in cells.column_names:
        raise InputError(
            f"{source.key}.query uses `{PART_COLUMN}`, and does not give it. Select that column too."
        )
    name = pa.repeat(f"the query's result for {inputs[0].path}", len(cells))
    return Written(cells, _fitting_lines(name, np.arange(len(cells)) + 1), whole.layout, computed), skipped


def _run_on_each_part(query: str, cells: pa.Table, key: str) -> tuple[pa.Table, frozenset[str]]:
    """Where the part is a key and the query does not name it, as with the windows of `retrain`."""
    tables, computed = [], frozenset[str]()
    for part in pc.unique(cells[PART_COLUMN]):
        own = cells.filter(pc.equal(cells[PART_COLUMN], part)).drop_columns([PART_COLUMN])
        table, fractions = run_query(query, own, key)
        tables.append(table.append_column(PART_COLUMN, pa.repeat(part, len(table))))
        computed |= fractions
    joined = pa.concat_tables(tables, promote_options="default")  # a PIVOT's columns depend on the cells
    return pa.table([column.fill_null("") for column in joined.columns], joined.column_names), computed


def _refuse_broken_data(lines: pa.Table, fits: np.ndarray) -> None:
    """A query sees no misfits. One with a number is no note if it stands among or right below sound lines."""
    steps = np.diff(lines["line"].to_numpy())
    is_among = np.r_[False, fits[:-1] & (steps > 0)] & np.r_[fits[1:] & (steps > 0), False]
    is_data = is_among | np.r_[False, fits[:-1] & (steps == 1)] | ~fits.any()
    for position in np.flatnonzero(is_data & (lines["numbers"].to_numpy() > 0))[:1]:
        raise InputError(lines["fault"][position].as_py())


def _planned(inputs: Sequence[InputFile], source: Source) -> list[Task]:
    if not (tasks := plan_serially(inputs, source)):
        raise _no_lines(inputs, source)
    return tasks


def _no_lines(inputs: Sequence[InputFile], source: Source) -> InputError:
    return InputError(
        f"{source.key}: {inputs[0].path} has no lines below its header. Export it again, with its figures."
    )


def _every_column(tasks: Sequence[Task], source: Source) -> Written:
    """A name that stands again gets its column's number. Files may spell a name in different ways."""
    parts, spellings = [], dict[str, str]()
    for task in tasks:
        layout, places = task.pieces[0].layout, dict[str, int]()
        for place, written in enumerate(layout.names):
            name = spellings.setdefault(plain_name(written), written.strip())
            if written not in layout.nested:
                places[f"{name or 'column'}_{place + 1}" if name in places or not name else name] = place
        layout = replace(layout, positions=tuple(places.items()))
        folders = [name for name in task.pieces[0].file.folders if plain_name(name) not in spellings]
        asking = replace(source, request=Request(verbatim=dict.fromkeys(folders, source.key)))
        parts.append(
            _read(Task(task.index, tuple(replace(one, layout=layout) for one in task.pieces)), asking)
        )
    table = pa.concat_tables([part.cells for part in parts], promote_options="default")
    cells = pa.table({name: table[name].fill_null("") for name in table.column_names})
    if parts[0].layout.format != "json":  # there a space is part of the text, as in a key that spells bytes
        cells = pa.table(list(map(pc.utf8_trim_whitespace, cells.columns)), cells.column_names)
    return Written(cells, pa.concat_tables(part.lines for part in parts), parts[0].layout)


def _read(task: Task, source: Source) -> Written:
    raw, layout = read_raw(task, source), task.pieces[0].layout
    if raw.faults and (layout.format != "csv" or sum(len(one.lines) for one in raw.faults) > _MOST_MISFITS):
        raise InputError(describe_reject(rejects_table(task, raw.faults), source.key) + _CORRECT)
    try:
        cells = pa.table({name: as_strings(raw.table[name]) for name in raw.table.column_names})
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{task.pieces[0].file.path} has a column that is not text: {error}. Export it as text."
        ) from None
    numbers, lines = raw.lines, _fitting_lines(*task.locate(raw.lines))
    for fault in raw.faults:
        records = [split_record(record, layout) for record in fault.values.to_pylist()]
        padded = {
            name: ["".join(one[place : place + 1]) for one in records] for name, place in layout.positions
        }
        misfits = with_folder_columns(RawTable(pa.table(padded), fault.lines), task, source).table
        paths, places = task.locate(fault.lines)
        described = {
            "file": paths,
            "line": places,
            "fault": fault_messages(paths, places, "", fault.values, fault.cause),
            "extra_cells": [len(one) - len(layout.names) for one in records],
            "numbers": [int(matches(pa.array(one), _NUMBER).sum()) for one in records],
            "overflow": [" ".join(one[len(layout.names) :]).strip() for one in records],
        }
        cells = pa.concat_tables([cells, misfits.select(cells.column_names)])
        numbers, lines = np.r_[numbers, fault.lines], pa.concat_tables([lines, pa.table(described)])
    if isinstance(source.table.path, dict) or PART_COLUMN in source.request.texts:
        parts = pa.array([piece.file.part for piece in task.pieces])
        cells = cells.append_column(PART_COLUMN, parts.take(task.pieces_of(numbers)))
    order = np.argsort(numbers, kind="stable")
    return Written(cells.take(order), lines.take(order), layout)


def _fitting_lines(paths: pa.Array, places: np.ndarray) -> pa.Table:
    same = {name: pa.repeat(value, len(places)) for name, value in _FITTING.items()}
    return pa.table({"file": paths, "line": places} | same)


def fault_messages(paths: pa.Array, lines: np.ndarray, column: str, values: pa.Array, cause: str) -> pa.Array:
    """A message for each of the `values`, with its file and line."""
    shown = pc.replace_substring(pc.utf8_slice_codeunits(values, 0, 200), "\t", r"\t")
    shown = pc.replace_substring_regex(shown, r"\pC", " ")
    where = f", column {column!r}: '" if column else ": '"
    return pc.binary_join_element_wise(
        paths,
        " line ",
        pc.cast(lines, pa.string()),
        where,
        shown,
        f"' {cause}.{_CORRECT * ('. ' not in cause)}",
        "",
    )


def _titles(tasks: Sequence[Task]) -> Reconciliation:
    """The lines above each file's header."""
    firsts = {piece.file.position: piece for task in tasks[::-1] for piece in task.pieces[::-1]}
    titles = [
        ((position, number), f"{piece.file.path} line {number} {text[:60]!r}")
        for position, piece in sorted(firsts.items())
        if piece.layout.format == "csv" and piece.first_line > 2
        for number, line in enumerate(files.read(piece.path, 0, piece.start).splitlines()[:-1], start=1)
        if (text := line.decode("utf-8-sig", "replace").strip(f'" \t{piece.layout.delimiter}'))
    ]
    return Reconciliation(Counter(title_lines=len(titles)), {"title_lines": titles[:EXAMPLES]})
