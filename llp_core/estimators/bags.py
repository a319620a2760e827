"""From bags, and what a user gives for each of them, to a matrix of bags by rows and arrays in its order."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llp_core.arrays import scale_columns
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.frames import exact_series, in_row_order


@dataclass(frozen=True)
class PerBag:
    """The arguments of `fit` that have an entry for each bag."""

    name: str
    """The name of the argument that gave the `values`."""
    values: Any
    is_mean: bool = False
    upper: Any = None
    noise: Any = 0.0
    laplace: Any = 0.0
    sizes: Any = None
    groupings: Any = None
    distributions: Any = None
    rounded: Any = None

    def aligned(self, membership: sparse.csr_array, ids: pd.Index, table: Any, is_amount: bool) -> PerBag:
        """Each argument as an array in the order of `ids`. `values` and `upper` are [bags, columns]."""

        def read(name: str, values: Any, open_end: float = np.nan) -> np.ndarray:
            values = np.full(len(ids), values) if np.isscalar(values) else values
            return _numbers(name, _once_for_each_bag(name, values, membership, table), ids, open_end)

        def read_scale(name: str, values: Any) -> np.ndarray:
            scale = read(name, values).ravel()
            if len(scale) != len(ids) or (scale < 0).any():
                raise InputError(f"{name} must be 0 or more: one number, or one for each bag.")
            return scale

        if isinstance(self.values, str):
            raise InputError(f"{self.name} is {self.values!r}. Give the figures themselves, not a name.")
        low = read(self.name, self.values, -np.inf if is_amount and self.upper is not None else np.nan)
        high = low if self.upper is None else read("upper", self.upper, np.inf)
        if low.ndim not in (1, 2) or high.shape != low.shape:
            raise InputError(
                f"{self.name} has shape {low.shape} and upper {high.shape}. "
                "Give both as [bags] or as [bags, classes]."
            )
        sizes = np.full(len(ids), np.nan) if self.sizes is None else read_scale("sizes", self.sizes)
        if (empty := (sizes == 0) & (membership.sum(axis=1) > 0)).any():
            raise InputError(f"Bag {ids[empty].tolist()[0]!r} has rows, but its stated size is 0.")
        groupings = _codes("groupings", self.groupings, ids)
        return replace(
            self,
            values=low.reshape(len(ids), -1),
            upper=high.reshape(len(ids), -1),
            noise=read_scale("noise", self.noise),
            laplace=read_scale("laplace", self.laplace),
            sizes=sizes,
            groupings=groupings,
            distributions=groupings
            if self.distributions is None
            else _codes("distributions", self.distributions, ids),
        )


def read_membership(bags: Any, rows: int) -> tuple[sparse.csr_array, pd.Index]:
    """The 0/1 matrix of bags by rows, and the bags' ids: sorted, or the matrix's row numbers."""
    if sparse.issparse(bags):
        membership = sparse.csr_array(bags, dtype=np.float64, copy=True)
        membership.sum_duplicates()
        membership.eliminate_zeros()
        if membership.shape[1] != rows:
            raise InputError(
                f"bags has shape {bags.shape}, but X has {rows} rows. Give it as [bags, rows]. "
                "A splitter cannot slice a matrix of bags: there, give key columns and `reports`."
            )
        if (other := membership.data[membership.data != 1]).size:
            raise InputError(f"bags holds {other[0]:g}. Put 1 where a row is in a bag, and 0 elsewhere.")
        ids = pd.RangeIndex(membership.shape[0])
    else:
        if np.shape(bags)[: 1 if isinstance(bags, pd.DataFrame) else None] != (rows,):
            raise InputError(
                f"bags has shape {np.shape(bags)}, but X has {rows} rows. "
                "Give one bag id for each row, key columns, or a scipy.sparse matrix of bags by rows."
            )
        codes, ids = _factorize(bags)
        members = np.flatnonzero(codes >= 0)
        membership = sparse.csr_array((np.ones(len(members)), (codes[members], members)), (len(ids), rows))
    if not membership.nnz:
        raise InputError("bags puts no row in any bag.")
    return membership, ids


def among_rows(membership: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    """The membership after taking the rows outside the mask out of every bag."""
    kept = sparse.csr_array(scale_columns(membership, 1.0 * rows), copy=True)
    kept.eliminate_zeros()
    return kept


def _factorize(bags: Any) -> tuple[np.ndarray, pd.Index]:
    if isinstance(bags, pd.DataFrame) and bags.shape[1] > 1:
        groups = bags.reset_index(drop=True).groupby(list(bags), observed=True)
        return groups.ngroup().fillna(-1).to_numpy(int), groups.size().index
    # As floats, which a single None would make of a list, ids past 2^53 would merge.
    column = bags.iloc[:, 0] if isinstance(bags, pd.DataFrame) else exact_series(bags)
    if column.dtype.kind == "f" and column.abs().max() >= 2**53:
        raise InputError("bags holds ids past 2^53 as floats, which merge. Give them as integers or text.")
    codes, ids = pd.factorize(column, sort=True)
    return codes, pd.Index(ids)


def _once_for_each_bag(name: str, values: Any, membership: sparse.csr_array, table: Any) -> Any:
    """Figures that are repeated on each of their bag's rows, as `groupby(...).transform` gives them."""
    bags, rows = membership.shape
    if isinstance(values, Mapping) or np.shape(values)[:1] != (rows,) or bags >= rows:
        return values
    # A fold may happen to have as many rows as there are bags in all, and then the index is of bags.
    is_indexed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(table, pd.DataFrame)
    is_of_rows = is_indexed and values.index.isin(table.index).all()
    by_row = np.asarray(in_row_order(values, table, name) if is_of_rows else values)
    sizes = np.diff(membership.indptr)
    firsts = by_row[membership.indices[np.minimum(membership.indptr[:-1], membership.nnz - 1)]]
    if sizes.all() and np.array_equal(by_row[membership.indices], np.repeat(firsts, sizes, axis=0)):
        return firsts
    if name == "y":
        raise InputError(
            "y has a value for each row and differs within a bag, so it is no bag's total. "
            "Give the totals as the third argument, and any row labels to train on as `labels`."
        )
    if is_of_rows and not any(values.index.names):
        message = f"{name} has the index of X, but differs within a bag, so it is read as indexed by bag id."
        warnings.warn(message, BagWarning, stacklevel=8)
    return values


def _by_bag(name: str, values: Any, ids: pd.Index) -> np.ndarray:
    if isinstance(values, Mapping):
        values = pd.DataFrame(list(values.values()), list(values))
    if isinstance(values, pd.Series | pd.DataFrame):
        if values.index.has_duplicates:
            raise InputError(
                f"{name} lists bag {values.index[values.index.duplicated()].tolist()[0]!r} twice."
            )
        if ids.nlevels > 1 and set(values.index.names) == set(ids.names):
            values = values.reorder_levels(ids.names)
        positions = values.index.get_indexer(ids)
        if (positions < 0).any():
            raise InputError(
                f"{name} has no entry for bag {ids[positions < 0].tolist()[0]!r}; "
                f"its index begins {values.index[:3].tolist()}. Index it by bag id."
            )
        values = values.iloc[positions]
    array = np.asarray(values)
    if array.shape[:1] != (len(ids),):
        raise InputError(
            f"{name} has shape {array.shape}, but there are {len(ids)} bags. Give one entry each or, "
            "where X is only some of the rows, as in cross-validation, a pandas Series indexed by bag id."
        )
    return array


def _numbers(name: str, values: Any, ids: pd.Index, open_end: float) -> np.ndarray:
    """The `values` as numbers, which must be finite or equal `open_end`."""
    array = _by_bag(name, values, ids)
    try:
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} holds something that is no number: {error}") from error
    if (unknown := ~(np.isfinite(array) | (array == open_end)).reshape(len(ids), -1).all(axis=1)).any():
        raise InputError(
            f"{name} is not finite for bag {ids[unknown].tolist()[0]!r}. "
            "For a hidden figure, give the least that it can be, and the most in `upper`."
        )
    return array


def _codes(name: str, values: Any, ids: pd.Index) -> np.ndarray:
    if values is None:
        return np.zeros(len(ids), np.int32)
    codes = pd.factorize(_by_bag(name, values, ids).ravel(), sort=True)[0]
    if len(codes) != len(ids) or (codes < 0).any():
        raise InputError(f"{name} must hold one value for each bag, and none may be missing.")
    return codes.astype(np.int32)
