"""The tables and columns that users hold: NumPy, SciPy, pandas, polars and Arrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils import check_array

from llp_core.arrays import dense
from llp_core.encoding.parsing import in_a_common_type, with_struct_fields
from llp_core.errors import InputError


def as_table(table: Any, name: str = "X") -> Any:
    """A pandas data frame, a sparse matrix or a numeric array, with at least one row and one column.

    Each field of a column of structs or dicts becomes a column, such as `device.category`.
    """
    if _is_arrow(table) and len(np.shape(table)) == 2:
        arrow = with_struct_fields(pa.table(table))
        columns = (_as_series(column, keeps_categories=True) for column in arrow.columns)
        table = pd.concat(columns, axis=1).set_axis(arrow.column_names, axis=1)
    if not isinstance(table, pd.DataFrame) and not sparse.issparse(table):
        table = np.asarray(table)
    if table.ndim != 2:
        raise InputError(f"{name} has shape {table.shape}. Reshape your data to a table of rows and columns.")
    if 0 in table.shape:
        raise InputError(
            f"{name} has {table.shape[0]} row(s) and {table.shape[1]} feature(s) (shape={table.shape}) while "
            "a minimum of 1 is required."
        )
    if isinstance(table, np.ndarray) and table.dtype.kind in "OSU":
        table = pd.DataFrame(table)
    return _with_struct_fields(table.infer_objects()) if isinstance(table, pd.DataFrame) else table


def as_one_vector(matrix: Any) -> pd.DataFrame:
    """An array or a sparse matrix as a table whose one column, `X`, holds each row as a vector."""
    numbers = check_array(matrix, accept_sparse=True, dtype=np.float32, ensure_all_finite="allow-nan")
    cells = pa.FixedSizeListArray.from_arrays(dense(numbers).ravel(), numbers.shape[1])
    return pd.DataFrame({"X": pd.arrays.ArrowExtensionArray(cells)})


def arrow_column(column: Any) -> pa.ChunkedArray:
    """Values of several types become text, and so do pandas' own, such as intervals."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            found = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            found = None
        if found is None or "pandas." in str(found.type):
            found = pa.array(pd.Series(column, dtype=object).astype("string"))
        column = found.cast(pa.string()) if pa.types.is_null(found.type) else found
    return in_a_common_type(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)


def first_cell(column: pd.Series) -> Any:
    """The first that is not missing, or None."""
    return next((cell for cell in column.array if pd.isna(cell) is not True), None)


def in_row_order(values: Any, table: Any, name: str) -> Any:
    """Something given for each row of `table`. A pandas object follows the index of a pandas table."""
    if _is_arrow(values):
        return (
            as_table(values, name)
            if is_frame(values)
            else _as_series(values).rename(getattr(values, "name", None))
        )
    is_indexed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(table, pd.DataFrame)
    if not is_indexed or len(values) != len(table):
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


def exact_series(values: Any) -> pd.Series:
    """A list of integers keeps every digit, even if some are missing."""
    if isinstance(values, list | tuple):
        return pd.Series(values, dtype=object).convert_dtypes()
    return pd.Series(values)


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or (_is_arrow(data) and len(np.shape(data)) == 2)


def column_names(value: Any, table: Any) -> list[str] | None:
    """`value` as a list, if it names columns and does not hold something for each row."""
    if isinstance(value, str):
        return [value]
    if not isinstance(value, list | tuple) or not value or not isinstance(value[0], str):
        return None
    is_one_each = len(value) == table.shape[0] and not set(value) <= set(getattr(table, "columns", ()))
    return None if is_one_each else list(value)


def named_columns(table: Any, names: Sequence[Any], argument: str, owner: str = "X") -> pd.DataFrame:
    known = list(getattr(table, "columns", ()))
    if absent := [name for name in names if name not in known]:
        raise InputError(
            f"{argument} names {absent[0]!r}, but the columns of {owner} are {known[:30] or 'unnamed'}."
            + " If an earlier step of a Pipeline drops a column, pass the column itself." * (owner == "X")
        )
    return table[list(names)]


def read_bags(bags: Any, table: Any) -> Any:
    """Ids, key columns or a matrix, in the order of the rows of `table`."""
    names = column_names(bags, table)
    return named_columns(table, names, "bags") if names else in_row_order(bags, table, "bags")


def row_values(values: Any, table: Any, name: str) -> pd.Series:
    """One value for each row of `table`, from the values or from the name of its column."""
    if isinstance(values, str):
        return named_columns(table, [values], name)[values]
    values = in_row_order(values, table, name)
    values = values if isinstance(values, pd.Series | list) else np.asarray(values)
    if np.shape(values) != table.shape[:1]:
        raise InputError(
            f"{name} has shape {np.shape(values)}, but X has {table.shape[0]} rows. Give one each."
        )
    return pd.Series(values)


def read_weights(sample_weight: Any, table: Any) -> np.ndarray | None:
    """How many like rows each row of `table` stands for."""
    if sample_weight is None:
        return None
    values = row_values(sample_weight, table, "sample_weight")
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


def _as_series(column: Any, keeps_categories: bool = False) -> pd.Series:
    """An Arrow column in pandas, where long ids keep every digit despite missing values."""
    column = in_a_common_type(pa.chunked_array([column] if isinstance(column, pa.Array) else column))
    if pa.types.is_dictionary(column.type) and not keeps_categories:
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):  # by way of its digits, so that 0.3 is the float nearest to 0.3
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.float64())
    stays_arrow = pa.types.is_integer(column.type) or pa.types.is_nested(column.type)
    return column.to_pandas(types_mapper=pd.ArrowDtype if stays_arrow else None)


def _with_struct_fields(frame: pd.DataFrame) -> pd.DataFrame:
    def holds_structs(place: int, dtype: Any) -> bool:
        if isinstance(dtype, pd.ArrowDtype):
            return pa.types.is_struct(dtype.pyarrow_dtype)
        return dtype == np.dtype(object) and isinstance(first_cell(frame.iloc[:, place]), dict)

    if not (places := [place for place, dtype in enumerate(frame.dtypes) if holds_structs(place, dtype)]):
        return frame
    parts = [column for _, column in frame.items()]
    for place in places:
        if pa.types.is_struct((cells := arrow_column(parts[place])).type):
            parts[place] = as_table(pa.table({str(parts[place].name): cells})).set_axis(frame.index)
    return pd.concat(parts, axis=1)
