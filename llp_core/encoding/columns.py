"""Clean columns: what the readers produce and the encoding consumes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from llp_core.encoding.hashing import hash_text
from llp_core.encoding.spelling import respell
from llp_core.matrices import matrix_of, table_of

if TYPE_CHECKING:
    import pandas as pd

KEY_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Text:
    """A categorical column as distinct values and a code for each row, so that work is done once a value."""

    values: pa.StringArray
    codes: np.ndarray

    @staticmethod
    def of(column: pa.Array | pa.ChunkedArray) -> Text:
        """Values stand in order of first appearance."""
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        return Text(encoded.dictionary, encoded.indices.to_numpy())

    @staticmethod
    def together(parts: Sequence[Text]) -> Text:
        """One key from several columns."""
        if len(parts) == 1:
            return parts[0]
        return Text.of(pc.binary_join_element_wise(*(part.strings() for part in parts), KEY_SEPARATOR))

    def with_values(self, values: pa.StringArray) -> Text:
        """Each value replaced by the one at its position in `values`; those that become equal merge."""
        if values.equals(self.values):
            return self
        merged = Text.of(values)
        return Text(merged.values, merged.codes[self.codes])

    def take(self, rows: np.ndarray) -> Text:
        return Text(self.values, self.codes.take(rows))

    def per_row(self, per_value: np.ndarray | pa.Array) -> np.ndarray:
        return np.asarray(per_value).take(self.codes)

    def strings(self) -> pa.StringArray:
        return self.values.take(self.codes)

    def to_arrow(self, dictionary: bool = True) -> pa.Array:
        if not dictionary:
            return self.strings()
        codes = self.codes.astype(np.min_scalar_type(len(self.values)))
        return pa.DictionaryArray.from_arrays(codes, self.values, safe=False)

    def hashes(self, ignore_case: bool = False) -> np.ndarray:
        return self.per_row(hash_text(pc.utf8_lower(self.values) if ignore_case else self.values))


def as_text(column: pd.Series) -> Text:
    """Spelled as in files, so that 7, 7.0 and "7" are one value."""
    text = Text.of(pa.array(column.astype("string"), pa.string()))
    return text.with_values(respell(text.values))


@dataclass(frozen=True)
class Lists:
    """A column of words or of items, as its distinct values and the ones that each row has."""

    values: pa.StringArray
    """Sorted, so that a row's entries stand in one order whichever rows are beside it."""
    present: sparse.csr_array
    """[rows, values]"""

    @staticmethod
    def of(items: Text, lengths: np.ndarray) -> Lists:
        """From every row's items, one row after another. Repeated and blank items are dropped."""
        order = np.asarray(pc.sort_indices(items.values))
        ranks, values = np.empty(len(order), np.int32), items.values.take(order)
        ranks[order] = np.arange(len(order))
        starts = np.r_[0, np.cumsum(lengths)].astype(sparse.get_index_dtype(maxval=len(items.codes)))
        entries = items.per_row(pc.not_equal(items.values, "")), items.per_row(ranks), starts
        present = sparse.csr_array(entries, (len(lengths), len(order)))
        present.eliminate_zeros()
        present.sum_duplicates()
        return Lists(values, present)

    def take(self, rows: np.ndarray) -> Lists:
        return Lists(self.values, self.present[rows])

    def to_arrow(self, dictionaries: bool = True) -> pa.LargeListArray:
        items = Text(self.values, self.present.indices).to_arrow(dictionaries)
        return pa.LargeListArray.from_arrays(self.present.indptr, items)

    @staticmethod
    def from_arrow(column: pa.ChunkedArray) -> Lists:
        items, lengths = Text.of(pc.list_flatten(column)), np.asarray(pc.list_value_length(column))
        if column.num_chunks > 1 or not pa.types.is_dictionary(column.type.value_type):
            return Lists.of(items, lengths)
        starts = np.r_[0, np.cumsum(lengths)].astype(np.int32)
        entries = np.ones(len(items.codes), bool), items.codes.astype(np.int32), starts
        return Lists(items.values, sparse.csr_array(entries, (len(lengths), len(items.values))))


@dataclass(frozen=True)
class Columns:
    """A column that is used in two ways stands in two mappings.

    Missing is `""` in `texts`, and NaN in `numbers` and `vectors`.
    """

    rows: int
    texts: dict[str, Text]
    numbers: dict[str, np.ndarray]
    lists: dict[str, Lists] = field(default_factory=dict)
    """The words of free text, and the items of lists."""
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    """float32 [rows, width]"""

    @property
    def cells(self) -> int:
        """Each word, item and entry of a vector counts as one."""
        several = [one.present.nnz for one in self.lists.values()] + [
            one.size for one in self.vectors.values()
        ]
        return self.rows * (len(self.texts) + len(self.numbers)) + sum(several)

    def take(self, rows: np.ndarray) -> Columns:
        return Columns(
            len(rows),
            {name: text.take(rows) for name, text in self.texts.items()},
            {name: numbers.take(rows) for name, numbers in self.numbers.items()},
            {name: lists.take(rows) for name, lists in self.lists.items()},
            {name: vectors.take(rows, axis=0) for name, vectors in self.vectors.items()},
        )

    def with_missing_row(self) -> Columns:
        """For a side table, which has no `lists`."""
        texts = {
            name: Text.of(pa.concat_arrays([text.strings(), pa.array([""])]))
            for name, text in self.texts.items()
        }
        numbers, vectors = (
            {name: np.insert(column, self.rows, np.nan, axis=0) for name, column in kind.items()}
            for kind in (self.numbers, self.vectors)
        )
        return Columns(self.rows + 1, texts, numbers, {}, vectors)

    def to_arrow(self, dictionaries: bool = True) -> pa.Table:
        return table_of(
            **{f"text:{name}": text.to_arrow(dictionaries) for name, text in self.texts.items()},
            **{f"number:{name}": numbers for name, numbers in self.numbers.items()},
            **{f"list:{name}": lists.to_arrow(dictionaries) for name, lists in self.lists.items()},
            **{f"vector:{name}": vectors for name, vectors in self.vectors.items()},
        )

    @staticmethod
    def from_arrow(table: pa.Table) -> Columns:
        def of_kind(kind: str) -> Sequence[tuple[str, pa.ChunkedArray]]:
            named = zip(table.column_names, table.columns, strict=True)
            return [(name.removeprefix(kind), column) for name, column in named if name.startswith(kind)]

        return Columns(
            len(table),
            {name: Text.of(column) for name, column in of_kind("text:")},
            {name: column.to_numpy() for name, column in of_kind("number:")},
            {name: Lists.from_arrow(column) for name, column in of_kind("list:")},
            {name: matrix_of(table, f"vector:{name}") for name, _ in of_kind("vector:")},
        )
