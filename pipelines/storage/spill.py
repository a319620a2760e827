"""A shuffle through files: Beam moves only the references.

The local runner holds a `GroupByKey` in memory at several bytes for each byte shuffled. Here a writer sorts
its table by partition into one file, and each reader fetches its own byte range from every writer.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipelines.storage import files


@dataclass(frozen=True)
class Spill:
    path: str
    offsets: np.ndarray
    """Partition p is the bytes from `offsets[p]` to `offsets[p + 1]`."""


def write_table(path: str, table: pa.Table) -> None:
    with files.create(path) as file, pa.ipc.new_stream(pa.PythonFile(file, "w"), table.schema) as writer:
        writer.write_table(table)


def read_table(path: str, start: int = 0, end: int | None = None) -> pa.Table:
    return pa.ipc.open_stream(files.read(path, start, end)).read_all()


def write_spill(path: str, table: pa.Table, partition: np.ndarray, partitions: int) -> Spill:
    """Rows keep their order within a partition."""
    narrow = partition.astype(np.min_scalar_type(partitions))  # NumPy sorts narrow integers by radix
    table = table.take(np.argsort(narrow, kind="stable"))
    sizes = np.bincount(narrow, minlength=partitions)
    starts = np.cumsum(sizes) - sizes
    sink, ends = pa.BufferOutputStream(), np.zeros(partitions + 1, np.int64)
    for index in np.flatnonzero(sizes):
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.slice(starts[index], sizes[index]))
        ends[index + 1] = sink.tell()
    if len(table):
        files.write(path, sink.getvalue())
    return Spill(path, np.maximum.accumulate(ends))


def read_partition(spills: Iterable[Spill], partition: int) -> pa.Table | None:
    """The partition's rows from every writer, in the order of their paths; None if there are none."""
    parts = [
        read_table(spill.path, int(spill.offsets[partition]), int(spill.offsets[partition + 1]))
        for spill in sorted(spills, key=lambda spill: spill.path)
        if spill.offsets[partition] < spill.offsets[partition + 1]
    ]
    return pa.concat_tables(parts).combine_chunks() if parts else None


def table_of(**columns: np.ndarray | pa.Array | pa.ChunkedArray) -> pa.Table:
    """A table in which a matrix is one column of fixed-size bytes, which Arrow reorders fastest."""
    fields, arrays = [], []
    for name, column in columns.items():
        metadata = None
        if isinstance(column, np.ndarray) and column.ndim == 2:
            metadata, width = {"dtype": column.dtype.str}, column.shape[1] * column.itemsize
            content = pa.py_buffer(np.ascontiguousarray(column).reshape(-1))
            column = pa.Array.from_buffers(pa.binary(width), len(column), [None, content])
        arrays.append(pa.array(column) if isinstance(column, np.ndarray) else column)
        fields.append(pa.field(name, arrays[-1].type, metadata=metadata))
    return pa.table(arrays, pa.schema(fields))


def matrix_of(table: pa.Table, name: str) -> np.ndarray:
    column, dtype = table[name].combine_chunks(), np.dtype(table.field(name).metadata[b"dtype"].decode())
    width = column.type.byte_width // dtype.itemsize
    flat = np.frombuffer(column.buffers()[1] or b"", dtype)[column.offset * width :][: len(column) * width]
    return flat.reshape(len(column), width)
