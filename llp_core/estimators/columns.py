"""From a table in memory to a design matrix, by the encoding that the pipeline uses too."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.sparsefuncs import mean_variance_axis

from llp_core.arrays import Matrix, one_hot
from llp_core.encoding import columns, fitting
from llp_core.encoding.encoders import Buckets, Encoding, Standardised, Vocabulary
from llp_core.errors import InputError
from llp_core.estimators.frames import as_table, as_text, take_rows
from llp_core.families import LOGIT

Numeric = Literal["scaled", "buckets", "both", "raw"]
_BUCKETS, _RAREST_CATEGORY, _DENSE_FRACTION = 32, 5, 0.25


@dataclass(frozen=True)
class Columns:
    """The encoding of a table. It depends on the values alone, never on their container.

    Text is one-hot. Numbers other than 0/1 are standardised (`scaled`), one-hot by quantile (`buckets`),
    `both`, or left alone (`raw`). A missing number switches on a column of its own; a plain number then takes
    the mean.
    """

    names: pd.Index
    """Of the table's columns. Those of an array are `x0`, `x1` and so on."""
    encoding: Encoding
    kept: np.ndarray
    """The positions of the encoding that the design has: those that told the training rows apart."""
    is_dense: bool = False

    @staticmethod
    def fit(table: Any, numeric: Numeric, weights: np.ndarray | None = None, link: str = LOGIT) -> Columns:
        if numeric not in get_args(Numeric):
            raise InputError(f"numeric is {numeric!r}. Use 'scaled', 'buckets', 'both' or 'raw'.")
        table = as_table(table)
        weights = np.ones(table.shape[0]) if weights is None else weights
        if not weights.all():
            table, weights = take_rows(table, np.flatnonzero(weights)), weights[weights > 0]
        labels = getattr(table, "columns", range(table.shape[1]))
        names = pd.Index([f"x{label}" if isinstance(label, int) else str(label) for label in labels])
        if names.has_duplicates:
            raise InputError(f"X has several columns named {names[names.duplicated()][0]!r}. Rename them.")
        is_text = np.zeros(len(names), bool)
        if isinstance(table, pd.DataFrame):
            is_text = ~table.dtypes.map(pd.api.types.is_numeric_dtype).to_numpy(bool)
        texts, numbers = _split(table, names, is_text)
        slotted, standardised = _fit_numbers(numbers, names[~is_text], numeric, weights, link)
        vocabularies = [_fit_text(name, text, weights) for name, text in texts.items()]
        encoding = Encoding(slotted=[*vocabularies, *slotted], standardised=standardised)

        design = Columns(names, encoding, np.arange(len(encoding.feature_names())))._design(texts, numbers)
        kept = np.bincount(design.indices, minlength=design.shape[1]) > 0
        kept[encoding.offsets[-1] :] = True
        for encoder, offset in zip(encoding.slotted, encoding.offsets, strict=False):
            kept[offset + 1] &= not isinstance(encoder, Buckets) or bool(encoder.cuts)  # "not missing"
        is_plain = not texts and not any(encoder.cuts for encoder in slotted)
        is_dense = is_plain and numbers.nnz > np.prod(numbers.shape) * _DENSE_FRACTION
        return Columns(names, encoding, np.flatnonzero(kept), is_dense)

    @property
    def feature_names(self) -> np.ndarray:
        """For each column of the design."""
        return np.array(self.encoding.feature_names(), object)[self.kept]

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]:
        """Half-open runs of the design's columns that are consecutive buckets of one number."""
        runs = np.searchsorted(self.kept, self.encoding.ordered).tolist()
        return tuple((start, stop) for start, stop in runs if start < stop)

    @property
    def sources(self) -> np.ndarray:
        """For each column of the design, the input column that it encodes."""
        encoders: list[Any] = [*self.encoding.slotted, *self.encoding.standardised]
        widths = [getattr(encoder, "slots", 1) for encoder in encoders]
        return np.repeat(self.names.get_indexer([encoder.column for encoder in encoders]), widths)[self.kept]

    def transform(self, table: Any) -> Matrix:
        """The one-hot columns, then the plain numbers in their order."""
        is_text = self.names.isin(self.encoding.text_columns)
        design = self._design(*_split(as_table(table), self.names, is_text))
        return design.toarray() if self.is_dense else design

    def _design(self, texts: dict[str, columns.Text], numbers: sparse.csc_array) -> sparse.csr_array:
        """What `Encoding.encode` gives, but with the zeros of a sparse matrix left out."""
        encoding, rows, names = self.encoding, numbers.shape[0], self.names.drop(list(texts))
        cut = [encoder.column for encoder in encoding.slotted if isinstance(encoder, Buckets)]
        dense = dict(zip(cut, numbers[:, names.get_indexer(cut)].T.toarray(), strict=True))
        ids = Encoding(slotted=encoding.slotted).encode(columns.Columns(rows, texts, dense)).ids
        plain = numbers[:, names.get_indexer([scale.column for scale in encoding.standardised])]
        if any(scale.limits for scale in encoding.standardised):
            limits = np.array([scale.limits or (-np.inf, np.inf) for scale in encoding.standardised])
            plain = _clipped(plain, *limits.T)
        settings = [(scale.mean, scale.deviation, scale.missing) for scale in encoding.standardised]
        means, deviations, missing = np.reshape(settings, (-1, 3)).T
        centres = sparse.csc_array(np.ones((rows, 1))) @ sparse.csc_array(means[None])
        values = sparse.csr_array((plain - centres).multiply(1 / deviations))
        values.data = np.where(np.isnan(values.data), missing[values.indices], values.data)
        return sparse.hstack([one_hot(ids, encoding.offsets[-1]), values], "csr", np.float64)[:, self.kept]


def _clipped(numbers: sparse.csc_array, low: np.ndarray, high: np.ndarray) -> sparse.csc_array:
    """Each column to its own limits, which may exclude 0."""
    zeros, clipped = np.clip(0, low, high), numbers.copy()
    column = np.repeat(np.arange(len(low)), np.diff(numbers.indptr))
    clipped.data = np.clip(numbers.data, low[column], high[column]) - zeros[column]
    return clipped + sparse.csc_array(np.ones((numbers.shape[0], 1))) @ sparse.csc_array(zeros[None])


def _split(
    table: Any, names: pd.Index, is_text: np.ndarray
) -> tuple[dict[str, columns.Text], sparse.csc_array]:
    texts = {}
    try:
        if is_text.any():
            table = pd.DataFrame(table).set_axis(names, axis=1)
            for name in names[is_text]:
                texts[name] = as_text(table.pop(name))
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
    return texts, numbers


def _fit_text(name: str, text: columns.Text, weights: np.ndarray) -> Vocabulary:
    rows = np.bincount(text.codes, weights)
    frequent = pa.table({"value": text.values, "rows": rows}).filter(rows >= _RAREST_CATEGORY)
    return fitting.fit_vocabulary(name, frequent, len(frequent))


def _fit_numbers(
    numbers: sparse.csc_array, names: pd.Index, numeric: Numeric, weights: np.ndarray, link: str
) -> tuple[list[Buckets], list[Standardised]]:
    """A number that is not cut into buckets but has gaps gets buckets with no cut, which flag the gaps."""
    width = numbers.shape[1]
    column, missing = np.repeat(np.arange(width), np.diff(numbers.indptr)), np.isnan(numbers.data)
    filled = np.bincount(column, weights[numbers.indices], width)
    means, variances = np.nan_to_num(mean_variance_axis(numbers, 0, weights)) if width else np.zeros((2, 0))
    scaled = (np.bincount(column, ~missing & (numbers.data != 1), width) > 0) & (numeric != "raw")
    # Centring a column that is mostly zero would fill it, and its mean is small anyway.
    centres = np.where(scaled & (filled > weights.sum() * _DENSE_FRACTION), means, 0)
    deviations = np.where(scaled & (variances > 1e-24 * means**2), np.sqrt(variances), 1)
    has_gaps, fills = np.bincount(column, missing, width) > 0, (means - centres) / deviations
    buckets, standardised = [], []
    for place, name in enumerate(names):
        cuts = []
        if numeric in ("buckets", "both") and scaled[place]:
            values = numbers[:, [place]].toarray()[:, 0]
            cuts = fitting.quantile_cuts(values, _BUCKETS, weights, fine_tail=False)
        if len(cuts) < 2:
            scale = Standardised(
                column=name, mean=centres[place], deviation=deviations[place], missing=fills[place]
            )
            cuts = []
            standardised.append(scale)
        elif numeric == "both":
            scale, wild_cuts = fitting.fit_linear_term(name, values, link, weights)
            cuts = sorted({*cuts, *wild_cuts})
            standardised.append(scale)
        if cuts or has_gaps[place]:
            buckets.append(Buckets(column=name, cuts=cuts))
    return buckets, standardised
