"""From a user's table to a design matrix in which one penalty suits every column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import check_array
from sklearn.utils.sparsefuncs import mean_variance_axis

from llp_core.data.problem import Matrix
from llp_core.errors import InputError

Numeric = Literal["scaled", "buckets", "raw"]
_BUCKETS = 32
_RAREST_CATEGORY = 5
_DENSE_SHARE = 0.25


@dataclass(frozen=True)
class Columns:
    """The encoding of a table. It depends on the values alone, never on their container.

    Text is one-hot. Numbers other than 0/1 are standardised (`scaled`), one-hot by quantile
    (`buckets`), or left alone (`raw`). A missing number takes the mean and switches on a column of its own.
    """

    text: np.ndarray
    """Per input column: whether it holds categories."""
    categories: OneHotEncoder | None
    means: np.ndarray
    centres: np.ndarray
    scales: np.ndarray
    gaps: np.ndarray
    """The numeric columns that had missing values."""
    cuts: dict[int, np.ndarray]
    is_dense: bool

    @staticmethod
    def fit(table: Any, numeric: Numeric) -> Columns:
        if numeric not in ("scaled", "buckets", "raw"):
            raise InputError(f"numeric is {numeric!r}. Use 'scaled', 'buckets' or 'raw'.")
        table = as_table(table)
        text = np.zeros(table.shape[1], bool)
        if isinstance(table, pd.DataFrame):
            text = np.array([not pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes])
        words, numbers = _split(table, text)
        categories = None
        if text.any():
            categories = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=_RAREST_CATEGORY)
            categories.fit(words)

        rows, width = numbers.shape
        column = np.repeat(np.arange(width), np.diff(numbers.indptr))
        missing = np.isnan(numbers.data)
        means, variances = np.nan_to_num(mean_variance_axis(numbers, 0)) if width else np.zeros((2, 0))
        scaled = (np.bincount(column, ~missing & (numbers.data != 1), width) > 0) & (numeric != "raw")
        # Centring a column that is mostly zero would fill it, and its mean is small anyway.
        centred = scaled & (np.diff(numbers.indptr) > rows * _DENSE_SHARE)
        cuts = {
            int(index): _cuts(numbers[:, [index]]) for index in np.flatnonzero(scaled) if numeric == "buckets"
        }
        return Columns(
            text,
            categories,
            means,
            centres=np.where(centred, means, 0),
            scales=np.where(scaled & (variances > 1e-24 * means**2), np.sqrt(variances), 1),
            gaps=np.unique(column[missing]),
            cuts={index: points for index, points in cuts.items() if len(points) > 1},
            is_dense=not text.any() and not cuts and numbers.nnz > rows * width * _DENSE_SHARE,
        )

    @property
    def plain(self) -> np.ndarray:
        """The numeric columns that stay numbers."""
        return np.setdiff1d(np.arange(len(self.means)), list(self.cuts))

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]:
        ends = len(self.plain) + np.cumsum([0] + [len(points) + 1 for points in self.cuts.values()])
        return tuple(zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True))

    @property
    def sources(self) -> np.ndarray:
        """For each column of the design, the input column that it encodes."""
        numeric = np.flatnonzero(~self.text)
        buckets = [np.full(len(points) + 1, numeric[index]) for index, points in self.cuts.items()]
        parts = [numeric[self.plain], *buckets, numeric[self.gaps]]
        if self.categories is not None:
            known, rare = self.categories.categories_, self.categories.infrequent_categories_
            merged = [0 if words is None else len(words) - 1 for words in rare]
            parts.append(np.repeat(np.flatnonzero(self.text), np.subtract(list(map(len, known)), merged)))
        return np.concatenate(parts)

    def transform(self, table: Any) -> Matrix:
        """The plain numbers in their order, then the buckets, the flags of missing numbers, and the text."""
        words, numbers = _split(as_table(table), self.text)
        rows = numbers.shape[0]
        flags = sparse.csr_array(np.isnan(numbers[:, self.gaps].toarray()))
        means = np.repeat(self.means, np.diff(numbers.indptr))
        numbers.data = np.where(np.isnan(numbers.data), means, numbers.data)
        centres = sparse.csc_array(np.ones((rows, 1))) @ sparse.csc_array(self.centres[None])
        blocks = [sparse.csc_array((numbers - centres).multiply(1 / self.scales))[:, self.plain]]
        for index, points in self.cuts.items():
            bucket = np.searchsorted(points, numbers[:, [index]].toarray()[:, 0])
            blocks.append(sparse.eye_array(len(points) + 1, format="csr")[bucket])
        blocks.append(flags)
        if self.categories is not None:
            blocks.append(self.categories.transform(words))
        design = sparse.csr_array(sparse.hstack(blocks), dtype=np.float64)
        return design.toarray() if self.is_dense else design


def as_table(table: Any) -> Any:
    """A data frame, a sparse matrix or a numeric array, with at least one row and one column."""
    if not isinstance(table, pd.DataFrame) and not sparse.issparse(table):
        table = np.asarray(table)
    if table.ndim != 2 or 0 in table.shape:
        raise InputError(f"X has shape {table.shape}. Give a table of at least one row and one column.")
    if isinstance(table, np.ndarray) and table.dtype.kind in "OSU":
        table = pd.DataFrame(table)
    return table.infer_objects() if isinstance(table, pd.DataFrame) else table


def _split(table: Any, text: np.ndarray) -> tuple[np.ndarray | None, sparse.csc_array]:
    words = None
    try:
        if text.any():
            words = pd.DataFrame(table).loc[:, text].astype("string").fillna("").to_numpy(object)
            table = pd.DataFrame(table).loc[:, ~text]
        if isinstance(table, pd.DataFrame):
            table = table.to_numpy(np.float64, na_value=np.nan)
        table = check_array(
            table, "csc", dtype=np.float64, copy=True, ensure_all_finite="allow-nan", ensure_min_features=0
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A numeric column of X holds something that is no finite number: {error}"
        ) from error
    numbers = sparse.csc_array(table)
    numbers.sum_duplicates()
    numbers.eliminate_zeros()
    return words, numbers


def _cuts(column: sparse.csc_array) -> np.ndarray:
    """Upper ends of buckets. A value that fills a bucket alone leaves the others' resolution as it is."""
    values = column.toarray()[:, 0]
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    weight = np.cumsum(np.minimum(counts, max(1, len(values) // _BUCKETS)))
    return distinct[:-1][np.diff((weight * _BUCKETS - 1) // weight[-1]) > 0]
