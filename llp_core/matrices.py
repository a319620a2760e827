"""Matrices as columns of Arrow tables."""

import numpy as np
import pyarrow as pa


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
    chunks, dtype = table[name], np.dtype(table.field(name).metadata[b"dtype"].decode())
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()  # which always copies
    width = column.type.byte_width // dtype.itemsize
    flat = np.frombuffer(column.buffers()[1] or b"", dtype)[column.offset * width :][: len(column) * width]
    return flat.reshape(len(column), width)
