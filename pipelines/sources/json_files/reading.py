"""Parsing pieces of JSON Lines."""

import codecs
import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from llp_core.encoding.parsing import matches
from llp_core.errors import InputError
from pipelines.sources.json_files.documents import check_depth
from pipelines.sources.json_files.fields import WHOLE_LIST, Path, type_of, values_at
from pipelines.sources.json_files.layout import key_pattern
from pipelines.sources.json_files.syntax import with_values_quoted
from pipelines.sources.source import Fault, RawTable, Source, Task
from pipelines.sources.unpack import encoding_error
from pipelines.storage import files

_PARSED_LINES = 1 << 13
_MOST_FAULTS = 1000
"""The most faults in one block. Each costs several parses to find, and more mean that the file is misread."""


def read(task: Task, source: Source) -> RawTable:
    layout, request = task.pieces[0].layout, source.request
    paths = {name: json.loads(layout.types[place]) or [""] for name, place in layout.positions}
    text = _lines_of(task, source)
    tables, parsed, faults = [], [], []

    def fault(lines: np.ndarray, column: str, cause: str) -> None:
        faults.append(Fault(lines, pc.utf8_trim_whitespace(text.take(lines)), column, cause))

    is_object = np.asarray(pc.starts_with(pc.ascii_ltrim_whitespace(text), "{"))
    others = np.flatnonzero(~is_object)
    if len(others := others[matches(text.take(others), r"\S")]):
        fault(others, "", "is no JSON object")
    objects = np.flatnonzero(is_object)
    pending = np.array_split(objects, len(objects) // _PARSED_LINES + 1)[::-1]
    while pending:
        lines = pending.pop()
        try:
            tables.append(_parse(text.take(lines), paths, layout.decimal or ".", task.pieces[0].file.path))
            parsed.append(lines)
        except pa.ArrowInvalid as error:
            if len(lines) > 1:  # halving finds the lines that Arrow refuses
                pending += np.array_split(lines, 2)[::-1]
                continue
            cause = str(error).removeprefix("JSON parse error: ").split(" in row ")[0].rstrip(".")
            fault(lines, "", f"is no JSON record like the others: {cause}")
        if len(faults) > _MOST_FAULTS:
            names, places = task.locate(faults[0].lines[:1])
            raise InputError(
                f"{names[0]} line {places[0]} {faults[0].cause}. Over {_MOST_FAULTS:,} lines near it "
                "cannot be read either."
            )
    table, lines = pa.concat_tables([_empty(paths), *tables]), np.concatenate([objects[:0], *parsed])

    for name, path in paths.items():
        # A key in another spelling would pass for a missing value.
        key = next(step for step in reversed(path) if isinstance(step, str)).rpartition(".")[2]
        if len(gaps := lines[np.asarray(table[name].is_null())]) and name:
            written = pc.struct_field(pc.extract_regex(text.take(gaps), key_pattern(key)), "key")
            known = pa.array([key, *(one.rpartition(".")[2] for one in layout.names)])
            respelled = np.asarray(pc.and_(written.is_valid(), pc.invert(pc.is_in(written, known))))
            if respelled.any() and key.isascii():
                fault(gaps[respelled], name, f"spells the key {key!r} otherwise than the first lines do")
    numbers = request.numeric_columns - {*request.texts, *request.verbatim} if layout.decimal == "." else ()
    columns = {name: _as_numbers(table[name]) if name in numbers else table[name] for name in paths}
    return RawTable(pa.table(columns), lines, faults)


def _lines_of(task: Task, source: Source) -> pa.Array:
    contents = (files.read(piece.path, piece.start, piece.end) for piece in task.pieces)
    data = b"".join(content.removesuffix(b"\n") + b"\n" for content in contents)
    data = data.replace(codecs.BOM_UTF8 + b"{", b"{").removeprefix(codecs.BOM_UTF8)
    offsets = np.r_[0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1].astype(np.int32)
    lines = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, data))])
    try:
        return lines.cast(pa.string())
    except pa.ArrowInvalid:
        raise encoding_error(task.pieces[0].file.path, source) from None


def _parse(lines: pa.Array, paths: Mapping[str, Path], decimal: str, path: str) -> pa.Table:
    if not len(lines):
        return _empty(paths)
    content = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes()
    content = with_values_quoted(content, decimal)
    schema = pa.schema(type_of(list(paths.values())))
    records = pa.json.read_json(
        pa.BufferReader(content),
        pa.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
        pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )
    check_depth(content, path)
    if len(records) != len(lines):
        raise pa.ArrowInvalid("a line must hold one object")
    return pa.table({name: values_at(records, steps) for name, steps in paths.items()})


def _empty(paths: Mapping[str, Path]) -> pa.Table:
    kinds = {name: type_of([path[-1:] if path[-1] == WHOLE_LIST else ()]) for name, path in paths.items()}
    return pa.schema(kinds).empty_table()


def _as_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """At Arrow's speed where every cell is a plain number."""
    try:
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        return column
