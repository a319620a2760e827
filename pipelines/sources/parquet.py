"""Parquet files, cut at row groups."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llp_core.errors import InputError
from pipelines.sources.source import InputFile, Layout, Piece, RawTable, Source, Task, find_columns
from pipelines.storage import files
from pipelines.storage.failures import raise_if_storage_failed

_BYTES_PER_CELL = 8


def layout_of(file: InputFile, source: Source) -> Layout:
    with _opened(file.path) as parquet:
        return layout_from(parquet.schema_arrow, file, source)


def pieces(file: InputFile, source: Source) -> Iterator[Piece]:
    with _opened(file.path) as parquet:
        layout, metadata = layout_from(parquet.schema_arrow, file, source), parquet.metadata
    first_row = 1
    for group in range(metadata.num_row_groups):
        if rows := metadata.row_group(group).num_rows:
            weight = rows * (len(layout.positions) or len(layout.names)) * _BYTES_PER_CELL
            yield Piece(file, layout, file.path, group, group + 1, weight, first_row, rows)
        first_row += rows


def read(task: Task, source: Source) -> RawTable:
    layout = task.pieces[0].layout
    stored, parts = sorted({layout.names[place] for _, place in layout.positions}), []
    for path in dict.fromkeys(piece.path for piece in task.pieces):
        with _opened(path) as parquet:
            groups = [piece.start for piece in task.pieces if piece.path == path]
            parts.append(parquet.read_row_groups(groups, stored, use_threads=False))
    return raw_table(pa.concat_tables(parts, promote_options="default"), layout)


def raw_table(table: pa.Table, layout: Layout) -> RawTable:
    columns = {name: _in_a_common_type(table[layout.names[place]]) for name, place in layout.positions}
    return RawTable(pa.table(columns), np.arange(len(table)))


def _in_a_common_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow's functions take neither half floats nor extension types, such as UUID and JSON."""
    if pa.types.is_float16(column.type):
        distinct, places = np.unique(column.to_numpy(), return_inverse=True)
        return pa.chunked_array([pa.array(distinct.astype(str).astype(float)[places], from_pandas=True)])
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    stored = column.cast(column.type.storage_type)
    if column.type != pa.uuid():
        return stored
    distinct = pc.unique(stored).drop_null()
    spelled = pa.array([str(uuid.UUID(bytes=value)) for value in distinct.to_pylist()], pa.string())
    return spelled.take(pc.index_in(stored, distinct))


def layout_from(schema: pa.Schema, file: InputFile, source: Source) -> Layout:
    positions = find_columns(schema.names, source, file.path)
    for name, place in positions:
        if pa.types.is_nested(schema.types[place]):
            raise InputError(
                f"{file.path}: column {name!r} holds lists or records; single values are needed."
            )
    types = tuple(str(schema.types[place]) for _, place in positions)
    table = source.table
    nested = tuple(field.name for field in schema if pa.types.is_nested(field.type))
    names, decimal = tuple(schema.names), table.decimal or "."
    return Layout("parquet", names, positions, decimal, table.dates, types=types, nested=nested)


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(path) if files.is_local(path) else files.open_file(path) as file:
            yield pq.ParquetFile(file)
    except (pa.ArrowInvalid, OSError) as error:
        raise_if_storage_failed(error)
        raise InputError(f"{path} cannot be read as Parquet; it may be truncated: {error}") from None
