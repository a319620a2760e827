"""Parquet files, cut at row groups."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import compress, groupby
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llp_core.encoding.parsing import in_a_common_type, is_list, with_struct_fields
from llp_core.errors import InputError
from pipelines.sources.source import (
    InputFile,
    Layout,
    Piece,
    RawTable,
    Source,
    Task,
    find_columns,
    refuse_nested,
)
from pipelines.storage import files, spill
from pipelines.storage.failures import raise_if_storage_failed

_BYTES_PER_CELL, _BYTES_PER_ENTRY, _LONG_CELL_BYTES = 8, 4, 64
_COPY = ".arrow"


def layout_of(file: InputFile, source: Source) -> Layout:
    with _opened(file.path) as parquet:
        return layout_from(parquet.schema_arrow, file, source)


def pieces(file: InputFile, source: Source) -> Iterator[Piece]:
    """A row group can only be read from its top. One of many long cells is copied to scratch in pieces."""
    with _opened(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
        layout, first_row = layout_from(parquet.schema_arrow, file, source), 1
        stored = _stored_names(layout)
        for group in range(parquet.num_row_groups):
            if not (rows := (metadata := parquet.metadata.row_group(group)).num_rows):
                continue
            long_bytes = _long_cell_bytes(metadata, stored)
            weight = rows * (len(layout.positions) or len(layout.names)) * _BYTES_PER_CELL + long_bytes
            if long_bytes <= 2 * source.block_bytes:
                yield Piece(file, layout, file.path, group, group + 1, weight, first_row, rows)
                first_row += rows
                continue
            step = max(rows * source.block_bytes // weight, 1)
            for batch in _read_ahead(parquet.iter_batches(step, [group], stored, use_threads=False)):
                path = files.join(source.scratch, f"rows-{file.position}-{first_row}{_COPY}")
                spill.write_table(path, pa.table(batch))
                yield Piece(
                    file, layout, path, group, group + 1, weight * len(batch) // rows, first_row, len(batch)
                )
                first_row += len(batch)


def _read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A second thread decodes the next batch while the caller writes this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _stored_names(layout: Layout) -> list[str]:
    return sorted({layout.names[place] for _, place in layout.positions})


def _long_cell_bytes(group: pq.RowGroupMetaData, names: list[str]) -> int:
    """The size of those of these columns that hold long texts or lists."""
    chunks, lists = map(group.column, range(group.num_columns)), tuple(f"{name}." for name in names)
    sizes = (
        max(chunk.total_uncompressed_size, chunk.num_values * _BYTES_PER_ENTRY)
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(lists)
    )
    return sum(size for size in sizes if size > _LONG_CELL_BYTES * group.num_rows)


def read(task: Task, source: Source) -> RawTable:
    layout, parts = task.pieces[0].layout, []
    for (path, file), run in groupby(task.pieces, attrgetter("path", "file")):
        if path == file.path or not path.endswith(_COPY):
            with _opened(path) as parquet:
                groups = [piece.start for piece in run]
                parts.append(parquet.read_row_groups(groups, _stored_names(layout), use_threads=False))
        else:
            parts.append(spill.read_table(path))
    return raw_table(pa.concat_tables(map(with_struct_fields, parts), promote_options="default"), layout)


def raw_table(table: pa.Table, layout: Layout) -> RawTable:
    table = with_struct_fields(table)
    columns = {name: in_a_common_type(table[layout.names[place]]) for name, place in layout.positions}
    return RawTable(pa.table(columns), np.arange(len(table)))


def layout_from(schema: pa.Schema, file: InputFile, source: Source) -> Layout:
    schema = (
        with_struct_fields(schema.empty_table()).schema
        if any(map(pa.types.is_struct, schema.types))
        else schema
    )
    positions, table = find_columns(schema.names, source, file.path), source.table
    kinds = [getattr(kind, "storage_type", kind) for kind in schema.types]
    layout = Layout(
        "parquet",
        tuple(schema.names),
        positions,
        table.decimal or ".",
        table.dates,
        types=tuple(str(schema.types[place]) for _, place in positions),
        nested=tuple(compress(schema.names, map(pa.types.is_nested, kinds))),
        lists=tuple(compress(schema.names, map(is_list, kinds))),
    )
    if layout.nested:
        refuse_nested(layout, source, file.path)
    return layout


def _readable(metadata: pq.FileMetaData) -> pq.FileMetaData:
    """Arrow cannot read a null among lists of a fixed size, which Polars writes. It can among plain lists."""
    if not metadata.created_by.startswith("Polars"):
        return metadata
    fields = [
        field.with_type(pa.list_(field.type.value_field))
        if pa.types.is_fixed_size_list(field.type)
        else field
        for field in metadata.schema.to_arrow_schema()
    ]
    pq.write_metadata(pa.schema(fields), footer := pa.BufferOutputStream())
    if not (plain := pq.read_metadata(pa.BufferReader(footer.getvalue()))).schema.equals(metadata.schema):
        return metadata
    plain.append_row_groups(metadata)
    return plain


@contextmanager
def _opened(path: str, **options: object) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(path) if files.is_local(path) else files.open_file(path) as file:
            yield pq.ParquetFile(file, metadata=_readable(pq.read_metadata(file)), **options)
    except (pa.ArrowInvalid, OSError) as error:
        raise_if_storage_failed(error)
        raise InputError(f"{path} cannot be read as Parquet; it may be truncated: {error}") from None
