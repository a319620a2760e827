"""From a table in memory to a design matrix, by the pipeline's encoding policy."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.sparsefuncs import mean_variance_axis

from llp_core.arrays import Matrix
from llp_core.data.design import Design, design_of
from llp_core.data.features import FeatureSpace
from llp_core.encoding.base_score import base_score_faults
from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.encoders import Buckets, Encoding, Standardised
from llp_core.encoding.list_cells import check_width, commonest_length, parse_lists, parse_vectors
from llp_core.encoding.parsing import Parsed, as_strings, parse_numbers, parse_text
from llp_core.encoding.policy import fit_encoders, token_counts, value_counts
from llp_core.encoding.time_parts import derive
from llp_core.encoding.words import parse_words
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.frames import arrow_column, as_one_vector, as_table, named_columns
from llp_core.estimators.kinds import TableKinds, column_name
from llp_core.families import LOGIT
from llp_core.settings import FeatureSettings

Value = TypeVar("Value")
Numeric = Literal["auto", "buckets", "both", "scaled", "raw"]
_LINEAR_TERMS = {"auto": None, "buckets": False, "both": True}
"""`FeatureSettings.linear_terms` for each choice that cuts numbers into buckets."""
_SHOWN_CHARACTERS = 60
_MOSTLY_ZERO = 0.25
"""A column of a sparse matrix stays sparse if at most this fraction of it is filled."""


@dataclass(frozen=True)
class TableEncoder:
    """Each column is encoded as under the config's key for its kind.

    Buckets would fill a sparse matrix, so its mostly zero columns are only scaled. They come last.
    """

    names: pd.Index
    """The names of the table's columns. Those of an array are `x0`, `x1` and so on."""
    dense: Encoding
    """The encoding of all but the columns that stay sparse."""
    sparse_scales: list[Standardised] = field(default_factory=list)
    item_table: np.ndarray = field(default_factory=lambda: FeatureSpace().item_table)
    kinds: TableKinds = field(default_factory=TableKinds)

    @staticmethod
    def fit(table: Any, numeric: Numeric = "auto") -> TableEncoder:
        return TableEncoder.fit_and_read(table, numeric)[0]

    @staticmethod
    def fit_and_read(
        table: Any,
        numeric: Numeric = "auto",
        weights: np.ndarray | None = None,
        link: str = LOGIT,
        base_score: str | None = None,
        stated: Mapping[Any, str] | None = None,
    ) -> tuple[TableEncoder, Columns]:
        """Also the parsed columns, which `transform` takes. `stated` gives some columns' kinds."""
        if numeric not in get_args(Numeric):
            raise InputError(f"numeric is {numeric!r}. Use one of {', '.join(map(repr, get_args(Numeric)))}.")
        table, cuts = as_table(table), numeric in _LINEAR_TERMS
        names = pd.Index(map(column_name, getattr(table, "columns", range(table.shape[1]))))
        if names.has_duplicates:
            raise InputError(f"X has several columns named {names[names.duplicated()][0]!r}. Rename them.")
        kinds = TableKinds.of(table, stated, weights, base_score, flags_are_numbers=not cuts)
        stays_sparse = np.zeros(len(names), bool)
        if sparse.issparse(table):
            stays_sparse = _numbers(table).count_nonzero(axis=0) <= _MOSTLY_ZERO * table.shape[0]
            stays_sparse &= names.isin(kinds.named("numeric"))
        frame, mostly_zero = _split(table, names, stays_sparse)
        numbers = [name for name in kinds.named("numeric") if name in frame and name != base_score]
        settings = FeatureSettings.model_construct(  # an array may have more columns than a config can list
            categorical=kinds.categorical,
            numeric=tuple(numbers if cuts else ()),
            standardised=(*(() if cuts else numbers), *kinds.named("standardised")),
            hashed=kinds.named("hashed"),
            text=kinds.named("text"),
            lists=kinds.named("lists"),
            vectors=kinds.named("vectors"),
            linear_terms=_LINEAR_TERMS.get(numeric),
            base_score=base_score,
        )
        texts = *settings.categorical, *settings.hashed
        columns = read_columns(frame, texts, settings.numbers, settings.numeric, kinds)
        if base_score:
            _check_base_scores(columns.numbers[base_score], base_score, link)

        counts = {name: value_counts(columns.texts[name], weights) for name in settings.categorical}
        tokens = {name: token_counts(lists, weights) for name, lists in columns.lists.items()}
        encoding, messages = fit_encoders(
            settings, counts, (columns.numbers | columns.vectors).__getitem__, weights, link, tokens=tokens
        )
        for message in (*kinds.cautions, *messages):
            warnings.warn(message, BagWarning, stacklevel=4)
        if numbers and not cuts:
            encoding = _with_plain_numbers(encoding, columns, numbers, numeric == "raw")
        scales = _sparse_scales(mostly_zero, names[stays_sparse], weights, numeric == "raw")
        return TableEncoder(names, encoding, scales, kinds=kinds), columns

    @staticmethod
    def for_matrices(names: Sequence[str], encoding: Encoding) -> TableEncoder:
        """The encoder of a stored model that was fitted on a matrix with these columns."""
        cut = {one.column for one in encoding.slotted if isinstance(one, Buckets)}

        def stays_sparse(scale: Standardised) -> bool:
            return not (scale.mean or scale.missing or scale.limits or scale.base_link or scale.column in cut)

        first = len(encoding.standardised) - len(list(takewhile(stays_sparse, encoding.standardised[::-1])))
        dense = encoding.changed(standardised=encoding.standardised[:first])
        return TableEncoder(pd.Index(names), dense, encoding.standardised[first:])

    @property
    def encoding(self) -> Encoding:
        if not self.sparse_scales:
            return self.dense
        return self.dense.changed(standardised=self.dense.standardised + self.sparse_scales)

    @property
    def feature_names(self) -> np.ndarray:
        """For each column of the design."""
        return np.array(self.encoding.feature_names(), object)

    def transform(self, table: Any, keys: Any = None, parsed: Columns | None = None) -> Matrix:
        """The design matrix. `keys` has the columns that pick a row's make-up."""
        design = self.design(table, keys, parsed)
        return design_of(design.features, design.space) if isinstance(design, Design) else design

    def design(self, table: Any, keys: Any = None, parsed: Columns | None = None) -> Matrix | Design:
        """As `transform`, but text, lists and vectors are not written out, which suits a single product."""
        encoding, table = self.dense, as_table(table)
        if encoding.vectors and not isinstance(table, pd.DataFrame):
            table = as_one_vector(table)
        stays_sparse = self.names.isin([scale.column for scale in self.sparse_scales])
        frame, mostly_zero = _split(table, self.names, stays_sparse)
        cut = [one.column for one in encoding.own.slotted if isinstance(one, Buckets) and one.cuts]
        if inputs := [name for name in encoding.number_columns if name not in self.names]:
            given = named_columns(as_table(keys), inputs, "This pickled model's make_up of small groups")
            frame = frame.assign(**{name: column.to_numpy() for name, column in given.items()})
        texts, numbers, widths = encoding.own.text_columns, encoding.number_columns, encoding.vector_widths
        if parsed:  # numbers are quick to read again, and their precision follows from the encoding
            columns = replace(parsed, numbers=read_columns(frame, (), numbers, cut).numbers)
        else:
            columns = read_columns(frame, texts, numbers, cut, self.kinds, widths)
        if scale := encoding.base_score:
            _check_base_scores(columns.numbers[scale.column], scale.column, str(scale.base_link))
        if within := [name for side in encoding.side_tables for name in side.columns]:
            keys = named_columns(as_table(keys, "X").rename(columns=column_name), within, "make_up")
            columns = replace(columns, texts=columns.texts | read_columns(keys, within).texts)
        features, space = encoding.encode(columns), encoding.space(self.item_table)
        if not self.sparse_scales:
            return Design(features, space) if space.wide else design_of(features, space)
        design = design_of(features, space)
        scaled = mostly_zero.multiply([1 / scale.deviation for scale in self.sparse_scales])
        return sparse.hstack([sparse.csr_array(design), scaled], "csr", np.float64)


def read_columns(
    frame: pd.DataFrame,
    texts: Any,
    numbers: Any = (),
    cut: Any = (),
    kinds: TableKinds | None = None,
    widths: Mapping[str, int] | None = None,
) -> Columns:
    """By the parsers that read files. `kinds` adds the parts of times, text, lists and vectors.

    Numbers that are `cut` into buckets are float32, as the pipeline and the SavedModel read them.
    """
    kinds, names = kinds or TableKinds(), list(dict.fromkeys([*numbers, *cut]))
    cells = cache(lambda name: arrow_column(frame[name]))

    def checked(name: str, parsed: Parsed[Value]) -> Value:
        for cause, rows in parsed.unreadable.items():
            row = int(np.argmax(rows))
            cell = str(as_strings(cells(name)[row : row + 1])[0])[:_SHOWN_CHARACTERS]
            raise InputError(
                f"{name!r} at position {row}: {cell!r} {cause.partition('. ')[0]}. Mend or drop the "
                f"{rows.sum():,} such rows, or give the column another kind in `kinds`."
            )
        return parsed.value

    def text_of(name: str) -> Text:
        if part := kinds.times.get(name):
            return checked(part.source, derive(cells(part.source), part, kinds.dates, "X"))
        return parse_text(cells(name), kinds.dates, "X").value

    def vectors_of(name: str) -> np.ndarray:
        check_width(name, width := widths[name] if widths else commonest_length(cells(name)), "X")
        return checked(name, parse_vectors(cells(name), width))

    dtypes = frame.dtypes
    plain = [name for name in names if dtypes[name].kind in "biufc"]
    values = dict(zip(plain, _numbers(frame[plain]).T, strict=True))
    values |= {
        name: checked(name, parse_numbers(cells(name), ".", "X")) for name in names if name not in values
    }
    values |= {name: values[name].astype(np.float32) for name in cut}
    lists = {name: checked(name, parse_words(cells(name))) for name in kinds.named("text")}
    lists |= {name: checked(name, parse_lists(cells(name))) for name in kinds.named("lists")}
    vectors = {name: vectors_of(name) for name in kinds.named("vectors")}
    return Columns(len(frame), {name: text_of(name) for name in texts}, values, lists, vectors)


def _check_base_scores(scores: np.ndarray, name: str, link: str) -> None:
    for cause, rows in base_score_faults(scores, link).items():
        raise InputError(f"{name!r} at position {np.argmax(rows)}: {scores[np.argmax(rows)]:g} {cause}.")


def _numbers(table: Any) -> Any:
    """The table as float64, in an array or a sparse array by columns. Missing numbers are NaN."""
    try:
        if isinstance(table, pd.DataFrame):
            table = table.to_numpy(np.float64, na_value=np.nan)
        table = check_array(
            table, "csc", dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_features=0
        )
        if (abs(table) > np.finfo(np.float32).max).sum():
            raise ValueError("Input contains a value that is too large for float32.")
    except (TypeError, ValueError) as error:
        raise InputError(f"A numeric column of X holds something that is no finite number: {error}") from None
    return sparse.csc_array(table) if sparse.issparse(table) else table


def _split(table: Any, names: pd.Index, stays_sparse: np.ndarray) -> tuple[pd.DataFrame, sparse.csc_array]:
    """The ordinary columns by name, and those that stay sparse, in which a missing number is 0."""
    if isinstance(table, pd.DataFrame) and not stays_sparse.any():
        return table.set_axis(names, axis=1), sparse.csc_array((len(table), 0))
    numbers = _numbers(table)
    ordinary, mostly_zero = numbers[:, ~stays_sparse], sparse.csc_array(numbers[:, stays_sparse])
    mostly_zero.data = np.nan_to_num(mostly_zero.data)
    ordinary = ordinary.toarray() if sparse.issparse(ordinary) else ordinary
    return pd.DataFrame(ordinary, columns=names[~stays_sparse]), mostly_zero


def _with_plain_numbers(encoding: Encoding, columns: Columns, names: Sequence[str], is_raw: bool) -> Encoding:
    """Columns of 0 and 1 are not scaled. A column with gaps gets buckets with no cut, which flag the gaps."""
    flags, scales, plain = [], [], set(names)
    for scale in encoding.standardised:
        if scale.column not in plain:
            scales.append(scale)
            continue
        numbers = columns.numbers[scale.column]
        if (missing := np.isnan(numbers)).any():
            flags.append(Buckets(column=scale.column, cuts=[]))
        as_it_is = Standardised(column=scale.column, mean=0, deviation=1, missing=scale.mean)
        scales.append(as_it_is if is_raw or np.isin(numbers[~missing], (0, 1)).all() else scale)
    return encoding.changed(slotted=[*encoding.slotted, *flags], standardised=scales)


def _sparse_scales(
    numbers: sparse.csc_array, names: pd.Index, weights: np.ndarray | None, is_raw: bool
) -> list[Standardised]:
    """Centring would fill these columns. Those of 0 and 1 are not scaled either."""
    if names.empty:
        return []
    variances = mean_variance_axis(numbers, 0, weights)[1]
    is_scaled = ((numbers != (numbers != 0)).sum(axis=0) > 0) & (variances > 0) & (not is_raw)
    deviations = np.where(is_scaled, np.sqrt(variances), 1)
    return [
        Standardised(column=name, mean=0, deviation=one) for name, one in zip(names, deviations, strict=True)
    ]
