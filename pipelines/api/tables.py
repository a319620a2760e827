"""Rows in memory, read by the very code that reads a Parquet file."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse

from llp_core.encoding.parsing import with_struct_fields
from llp_core.errors import InputError
from llp_core.estimators.frames import arrow_column, is_frame
from pipelines.sources import parquet
from pipelines.sources.blocks import Block, parse_block
from pipelines.sources.source import BLOCK_ROWS, InputFile, Piece, Source, Task, name_simplifier

_FILE = InputFile(0, "X", "", "parquet", 0, 0)


def arrow_table(X: Any, source: Source, every_column: bool = False) -> pa.Table:
    """From a data frame, one row as a dict, a dict of columns or a list of rows."""
    if isinstance(X, Mapping):
        is_row = _is_one_row(X, source)
        named = [(name, [value] if is_row else value) for name, value in X.items()]
    elif isinstance(X, list | tuple) and all(isinstance(row, Mapping) for row in X):
        named = [
            (name, [row.get(name) for row in X]) for name in dict.fromkeys(key for row in X for key in row)
        ]
    elif isinstance(X, pd.DataFrame):
        named = list(X.items())
    else:
        named = list(zip(pa.table(X).column_names, pa.table(X).columns, strict=True)) if is_frame(X) else []
    lengths = {0 if column is None or np.isscalar(column) else len(column) for _, column in named}
    if len(lengths) != 1 or 0 in lengths:
        columns = list(source.request.file_columns)
        raise InputError(
            f"X must be a table with rows, a dict or a list of dicts, with the columns {columns}."
        )
    simplify = name_simplifier(source)
    wanted = set(map(simplify, source.request.file_columns))
    wanted |= {name.partition(".")[0] for name in wanted}  # a struct, whose fields are columns
    named = [pair for pair in named if every_column or simplify(str(pair[0])) in wanted] or named[:1]
    table = pa.table([arrow_column(column) for _, column in named], [str(name) for name, _ in named])
    return with_struct_fields(table)


def only_row(X: Any) -> Mapping[Any, Any] | None:
    """The cells of a dict, or of a table or a list with a single row."""
    if isinstance(X, pd.DataFrame):
        is_one = len(X) == 1 and X.columns.is_unique
        return dict(zip(X.columns.tolist(), X.to_numpy(object)[0], strict=True)) if is_one else None
    if is_frame(X) and len(X) == 1 and len(set((table := pa.table(X)).column_names)) == table.num_columns:
        X = table.to_pylist()
    if isinstance(X, list | tuple) and len(X) == 1:
        X = X[0]
    return X if isinstance(X, Mapping) else None


def is_matrix(X: Any) -> bool:
    """Whether its columns have no names: an array, a sparse matrix, or a list of lists."""
    if isinstance(X, list | tuple):
        return bool(X) and not isinstance(X[0], Mapping)
    is_numbered = isinstance(X, pd.DataFrame) and isinstance(X.columns, pd.RangeIndex)
    return is_numbered or isinstance(X, np.ndarray) or sparse.issparse(X)


def _is_one_row(X: Mapping[Any, Any], source: Source) -> bool:
    """A sequence is a column, unless it can be one list or vector beside single values."""
    simplify, request = name_simplifier(source), source.request
    kinds = {simplify(name): kind for name, (_, kind) in request.wide.items()}
    is_sequence = {
        simplify(str(name)): is_list_like(cell) and not isinstance(cell, dict) for name, cell in X.items()
    }
    if any(
        is_sequence.get(simplify(name)) and kinds.get(simplify(name), "text") == "text"
        for name in request.file_columns
    ):
        return False
    vectors = [
        cell for name, cell in X.items() if kinds.get(simplify(str(name))) == "vectors" and is_list_like(cell)
    ]
    return not all(is_sequence.values()) or any(isinstance(next(iter(cell), None), Real) for cell in vectors)


def blocks_of(table: pa.Table, source: Source) -> Iterator[Block]:
    layout = parquet.layout_from(table.schema, _FILE, source)
    for first in range(0, len(table), BLOCK_ROWS):
        part = table.slice(first, BLOCK_ROWS)
        task = Task(0, (Piece(_FILE, layout, _FILE.path, 0, 0, 0, first + 1, len(part)),))
        try:
            yield parse_block(parquet.raw_table(part, layout), task, source)
        except InputError as error:
            raise InputError(str(error).replace("X line", "X row", 1)) from None
