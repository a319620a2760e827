"""Parsing pieces of delimited text."""

import csv
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from llp_core import limits
from llp_core.encoding.parsing import MISSING_NUMBERS, Column
from llp_core.errors import InputError
from pipelines.config.sections import Data
from pipelines.sources.aligned import STAND_IN, single, with_single_delimiter
from pipelines.sources.quoting import inside_quotes, line_breaks, without_escapes
from pipelines.sources.source import Fault, Layout, RawTable, Source, Task
from pipelines.sources.unpack import encoding_error
from pipelines.storage import files

_TAIL_BYTES = 1 << 16
_TOTALS = re.compile(rb'(?i)("?(?:grand )?totals?)\b[-\d\s.,;:|"%$]*\d%?')


def read(task: Task, source: Source) -> RawTable:
    contents = [files.read(piece.path, piece.start, piece.end) for piece in task.pieces]
    raw = _read_records(contents, task, source)
    if not isinstance(source.table, Data):
        return raw  # a report expects a totals line, and checks it against its other lines
    totals = _totals_lines(contents, task)
    if not totals:
        return raw
    lines, kept = np.array(list(totals)), ~np.isin(raw.lines, list(totals))
    fault = Fault(lines, pa.array(totals.values()), "", "looks like a line of totals, not a row. Delete it")
    return RawTable(raw.table.filter(kept), raw.lines[kept], [fault, *raw.faults])


def split_record(record: str, layout: Layout) -> list[str]:
    """The cells of a line that does not fit the header."""
    mark = single(layout.delimiter)
    return next(
        csv.reader(
            [record.replace(layout.delimiter, mark)],
            delimiter=mark,
            escapechar=layout.escape.strip('"') or None,
        )
    )


def _totals_lines(contents: list[bytes], task: Task) -> dict[int, str]:
    """Last lines that start with `Total` and hold only numbers and blanks, unless other rows start alike."""
    found, lines = {}, 0
    for content, piece in zip(contents, task.pieces, strict=True):
        lines += piece.lines
        tail = content[-_TAIL_BYTES:].removesuffix(b"\n")
        last = tail.rstrip(b'\r\n ,;\t|"').rpartition(b"\n")[2]
        if (match := _TOTALS.fullmatch(last)) and (b"\n" + content).count(b"\n" + match[1]) == 1:
            found[lines - 1 - tail.count(b"\n", tail.rindex(last))] = last.decode()
    return found


def _read_records(contents: list[bytes], task: Task, source: Source) -> RawTable:
    layout = task.pieces[0].layout
    data = b"".join(content if content.endswith(b"\n") else content + b"\n" for content in contents)
    if single(layout.delimiter) == layout.delimiter:
        return _read_text(data, layout, task, source)
    try:
        data = with_single_delimiter(data, layout.delimiter, layout.gutters)
    except UnicodeError:
        raise encoding_error(_first_undecodable(data, task), source) from None
    raw = _read_text(data, replace(layout, delimiter=STAND_IN), task, source)

    def restored(cells: Column) -> Column:
        is_text = pa.types.is_string(cells.type)
        return pc.replace_substring(cells, STAND_IN, layout.delimiter) if is_text else cells

    table = raw.table
    if b'"' in data:  # a quoted cell may hold the delimiter
        table = pa.table(list(map(restored, table.columns)), table.column_names)
    return RawTable(table, raw.lines, [replace(fault, values=restored(fault.values)) for fault in raw.faults])


def _read_text(data: bytes, layout: Layout, task: Task, source: Source) -> RawTable:
    request = source.request
    if layout.spaced:
        data = data.replace(f'{layout.delimiter} "'.encode(), f'{layout.delimiter}"'.encode())
    numbers = request.numeric_columns - {*request.texts, *request.verbatim} if layout.decimal else set()
    try:
        table = _parse(data, layout, numbers, [])
        if len(table) == sum(piece.lines for piece in task.pieces) and not _has_empty_row(table):
            return RawTable(table, np.arange(len(table)))
    except pa.ArrowInvalid:
        pass  # the careful reading finds the line, or reads a number that Arrow cannot
    return _read_carefully(data, layout, task, source)


def _read_carefully(data: bytes, layout: Layout, task: Task, source: Source) -> RawTable:
    """For text in which a line is not always a row: empty rows, quoted line breaks, too many or few cells."""
    breaks, plain = line_breaks(data), without_escapes(data, layout.escape)
    last_lines = np.flatnonzero(~inside_quotes(plain, breaks, layout.delimiter, spaced=False))
    lines, offsets = np.r_[0, last_lines[:-1] + 1], np.r_[0, breaks[last_lines] + 1]
    records, unescaped = (
        pa.Array.from_buffers(pa.large_binary(), len(lines), [None, *map(pa.py_buffer, (offsets, text))])
        for text in (data, plain)
    )
    mark = rf"\x{ord(layout.delimiter):02x}"
    filled = pc.invert(pc.match_substring_regex(records, rf'^(\xEF\xBB\xBF)*[\s"{mark}]*$'))
    if source.request.keeps_blank_rows:
        cells = pc.add(pc.count_substring(records, layout.delimiter), 1)
        is_written = pc.match_substring_regex(records, f'["{mark}]')
        filled = pc.or_(filled, pc.and_(is_written, pc.equal(cells, len(layout.names))))
    records, lines = records.filter(filled), lines[np.asarray(filled)]

    def refuse(faulty: pa.Array, cause: str) -> None:
        if faulty.true_count:
            paths, numbers = task.locate(lines[np.asarray(faulty)])
            raise InputError(f"{paths[0]} line {numbers[0]} {cause}")

    refuse(
        pc.greater(pc.binary_length(records), limits.LINE_BYTES),
        f"starts a record of over {limits.LINE_BYTES:,} bytes, the limit. Is a quote left open?",
    )
    refuse(
        _swallows_rows(unescaped.filter(filled), layout.delimiter),
        "opens a quote that runs on into later lines and ends within a cell. Close it, or double it.",
    )
    if escape := layout.escape.strip('"'):
        refuse(
            pc.match_substring_regex(unescaped.filter(filled), rf"\x{ord(escape):02x}\r?\n$"),
            "ends in the escape character. Put quotes around a cell that holds a line break.",
        )
    misfits: list[pa.csv.InvalidRow] = []
    try:
        text = records.cast(pa.large_string())
    except pa.ArrowInvalid:
        raise encoding_error(_first_undecodable(data, task), source) from None
    content = records.buffers()[2][: pc.sum(pc.binary_length(records)).as_py() or 0].to_pybytes()
    table = _parse(content or b"\n", layout, set(), misfits)
    if len(table) + len(misfits) != len(records):
        refuse(pc.match_substring_regex(records, r"\r[^\n]"), "holds a carriage return with no line feed.")
    skipped = np.array([row.number - 1 for row in misfits], np.int64)
    widths = np.array([row.actual_columns for row in misfits], np.int64)
    faults = [
        Fault(
            lines[skipped[widths == count]],
            pc.utf8_rtrim(text.take(skipped[widths == count]), "\r\n").cast(pa.string()),
            "",
            f"has {count} cells where {len(layout.names)} are expected",
        )
        for count in np.unique(widths)
    ]
    return RawTable(table, np.delete(lines, skipped), faults)


def _swallows_rows(records: pa.Array, delimiter: str) -> pa.Array:
    """Two stray quotes would join the rows between them into one cell, which may even fit the header."""
    mark = rf"\x{ord(delimiter):02x}"
    cell = rf'(?:"(?:[^"]|"")*" *|"(?:[^"\n]|"")*"[^"\n{mark}][^\n{mark}]*|(?:[^"\n{mark}][^\n{mark}]*)?)'
    spans_lines = pc.greater(pc.count_substring(records, "\n"), 1)
    sound = pc.match_substring_regex(records.filter(spans_lines), rf"^{cell}(?:{mark}{cell})*\r?\n$")
    return pc.replace_with_mask(spans_lines, spans_lines, pc.invert(sound))


def _parse(data: bytes, layout: Layout, numbers: set[str], misfits: list[pa.csv.InvalidRow]) -> pa.Table:
    """The requested columns. Rows with too many or too few cells go to `misfits`."""

    def set_aside(row: pa.csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    has_quotes = b'"' in data
    as_text = {place for name, place in layout.positions if name not in numbers}
    types = {str(place): pa.string() if place in as_text else pa.float64() for _, place in layout.positions}
    table = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(
            column_names=[str(place) for place in range(len(layout.names))],
            block_size=limits.LINE_BYTES,
            use_threads=False,  # the runner already has a task on every core
        ),
        pa.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if has_quotes else False,  # without quoting Arrow parses a quarter faster
            escape_char=layout.escape.strip('"') or False,
            newlines_in_values=has_quotes or bool(layout.escape),
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=MISSING_NUMBERS,
            decimal_point=layout.decimal or ".",
        ),
    )
    return pa.table({name: table[str(place)] for name, place in layout.positions})


def _has_empty_row(table: pa.Table) -> bool:
    empty = None
    for column in table.columns:
        blank = (
            pc.utf8_is_space(pc.utf8_lpad(column, 1)) if pa.types.is_string(column.type) else column.is_null()
        )
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return False
    return True


def _first_undecodable(data: bytes, task: Task) -> str:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        paths, lines = task.locate(np.array([data.count(b"\n", 0, error.start)]))
        return f"{paths[0]} line {lines[0]}"
    return task.pieces[0].file.path
