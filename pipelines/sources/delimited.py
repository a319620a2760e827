"""Parsing pieces of delimited text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from llp_core.errors import InputError
from pipelines.config import limits
from pipelines.sources.cells import MISSING_NUMBERS
from pipelines.sources.quoting import inside_quotes, line_breaks
from pipelines.sources.source import Fault, Layout, RawTable, Source, Task
from pipelines.sources.unpack import encoding_error
from pipelines.storage import files


def read(task: Task, source: Source) -> RawTable:
    layout, request = task.pieces[0].layout, source.request
    contents = (files.read(piece.path, piece.start, piece.end) for piece in task.pieces)
    data = b"".join(content if content.endswith(b"\n") else content + b"\n" for content in contents)
    if layout.spaced:
        data = data.replace(f'{layout.delimiter} "'.encode(), f'{layout.delimiter}"'.encode())
    numbers = request.numeric_columns - {*request.texts, *request.verbatim} if layout.decimal else set()
    try:
        table = _parse(data, layout, numbers, [])
        if len(table) == sum(piece.lines for piece in task.pieces) and not _has_empty_row(table):
            return RawTable(table, np.arange(len(table)))
    except pa.ArrowInvalid:
        pass  # the careful reading finds the line, or reads a number that Arrow cannot
    return _read_carefully(data, task, source)


def _read_carefully(data: bytes, task: Task, source: Source) -> RawTable:
    """For text in which a line is not always a row: empty rows, quoted line breaks, too many or few cells."""
    layout, breaks = task.pieces[0].layout, line_breaks(data)
    last_lines = np.flatnonzero(~inside_quotes(data, breaks, layout.delimiter, spaced=False))
    lines, offsets = np.r_[0, last_lines[:-1] + 1], np.r_[0, breaks[last_lines] + 1]
    records = pa.Array.from_buffers(
        pa.large_binary(), len(lines), [None, *map(pa.py_buffer, (offsets, data))]
    )
    filled = pc.invert(pc.match_substring_regex(records, rf'^[\s"\x{ord(layout.delimiter):02x}]*$'))
    records, lines = records.filter(filled), lines[np.asarray(filled)]

    def refuse(faulty: pa.Array, cause: str) -> None:
        if faulty.true_count:
            paths, numbers = task.locate(lines[np.asarray(faulty)])
            raise InputError(f"{paths[0]} line {numbers[0]} {cause}")

    refuse(
        pc.greater(pc.binary_length(records), limits.LINE_BYTES),
        f"starts a record of over {limits.LINE_BYTES:,} bytes, the limit. Is a quote left open?",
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
    cells = np.array([row.actual_columns for row in misfits], np.int64)
    faults = [
        Fault(
            lines[skipped[cells == count]],
            pc.utf8_rtrim(text.take(skipped[cells == count]), "\r\n").cast(pa.string()),
            "",
            f"has {count} cells where {len(layout.names)} are expected",
        )
        for count in np.unique(cells)
    ]
    return RawTable(table, np.delete(lines, skipped), faults)


def _parse(data: bytes, layout: Layout, numbers: set[str], misfits: list[pa.csv.InvalidRow]) -> pa.Table:
    """The requested columns. Rows with too many or too few cells go to `misfits`."""

    def set_aside(row: pa.csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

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
            newlines_in_values=b'"' in data,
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
