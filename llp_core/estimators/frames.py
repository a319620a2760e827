"""The tables and columns that users hold: NumPy, SciPy, pandas, polars and Arrow."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from llp_core.errors import InputError


def as_table(table: Any) -> Any:
    """A pandas data frame, a sparse matrix or a numeric array, with at least one row and one column."""
    if _is_arrow(table) and len(np.shape(table)) == 2:
        arrow = pa.table(table)
        table = pd.concat(map(_as_series, arrow.columns), axis=1).set_axis(arrow.column_names, axis=1)
    if not isinstance(table, pd.DataFrame) and not sparse.issparse(table):
        table = np.asarray(table)
    if table.ndim != 2 or 0 in table.shape:
        raise InputError(f"X has shape {table.shape}. Give a table of at least one row and one column.")
    if isinstance(table, np.ndarray) and table.dtype.kind in "OSU":
        table = pd.DataFrame(table)
    return table.infer_objects() if isinstance(table, pd.DataFrame) else table


def in_row_order(values: Any, table: Any, name: str) -> Any:
    """Something given for each row of `table`. A pandas Series follows the index of a pandas table."""
    if _is_arrow(values):
        return _as_series(values)
    if not (isinstance(values, pd.Series) and isinstance(table, pd.DataFrame)) or len(values) != len(table):
        return values
    theirs, ours = values.index, table.index
    if theirs.equals(ours):
        return values
    if theirs.is_unique and ours.is_unique and ours.isin(theirs).all():
        return values.reindex(ours)
    counts_up = pd.RangeIndex(len(table)).equals
    if counts_up(theirs) or counts_up(ours) or not ours.isin(theirs).any():
        return values  # the two indexes say nothing of each other
    raise InputError(
        f"The index of {name} begins {theirs[:3].tolist()} and that of X {ours[:3].tolist()}, and they "
        f"do not match one to one. Give them the same index, or pass {name}.to_numpy() to go by position."
    )


def take_rows(table: Any, rows: np.ndarray) -> Any:
    if isinstance(table, pd.DataFrame):
        return table.iloc[rows]
    return sparse.csr_array(table)[rows] if sparse.issparse(table) else table[rows]


def read_weights(sample_weight: Any, table: Any) -> np.ndarray | None:
    """How many like rows each row of `table` stands for."""
    if sample_weight is None:
        return None
    values = in_row_order(sample_weight, table, "sample_weight")
    if np.shape(values) != table.shape[:1]:
        raise InputError(
            f"sample_weight has shape {np.shape(values)}, but X has {table.shape[0]} rows. Give one each."
        )
    values = pd.Series(values)
    weights = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (faulty := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(np.argmax(faulty))
        raise InputError(
            f"sample_weight is {values.tolist()[row]!r} at position {row}. "
            "Give every row a number of 0 or more; a row of weight 0 is left out."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero, which leaves no row. Give some rows a weight above 0.")
    return weights


def _is_arrow(data: Any) -> bool:
    """Whether it is a table or a column of Arrow, polars or the like."""
    exports = hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")
    return exports and not isinstance(data, pd.DataFrame | pd.Series)


def _as_series(column: Any) -> pd.Series:
    """An Arrow column in pandas, where long ids keep every digit despite missing values."""
    column = pa.chunked_array(column)
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([pa.array(column.to_pandas().astype(object), from_pandas=True)])
    if pa.types.is_decimal(column.type) or pa.types.is_boolean(column.type):
        column = column.cast(pa.float64())
    return column.to_pandas(types_mapper=pd.ArrowDtype if pa.types.is_integer(column.type) else None)
