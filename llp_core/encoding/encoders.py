"""The fitted encoding: one encoder for each feature, stored as JSON."""

from __future__ import annotations

import base64
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field
from scipy import sparse

from llp_core.arrays import NUMPY
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.base_score import base_logits
from llp_core.encoding.columns import KEY_SEPARATOR, Columns, Text
from llp_core.encoding.hashing import below, combine, hash_text
from llp_core.errors import InputError

MISSING_SLOT, OTHER_SLOT = 0, 1
_OTHER_FLAG = {"true": "1", "false": "0", "1": "true", "0": "false"}
WIDE_NORM = 4.0
"""The Euclidean norm of an encoded text or vector. It suits the default penalty, which only `auto` tunes."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Vocabulary(_Frozen):
    """Slot 0 is for missing values, slot 1 for rare and unseen ones, and the rest for `values`."""

    kind: Literal["vocabulary"] = "vocabulary"
    column: str
    values: list[str]
    missing_slot: int = MISSING_SLOT

    @property
    def slots(self) -> int:
        return len(self.values) + 2

    def slot_names(self) -> list[str]:
        return [
            f"{self.column} {name}" for name in ("missing", "other", *(f"= {value}" for value in self.values))
        ]

    @cached_property
    def exact(self) -> tuple[pa.Array, np.ndarray]:
        return pa.array(["", *self.values]), np.r_[self.missing_slot, 2 : self.slots]

    @cached_property
    def lenient(self) -> tuple[pa.Array, np.ndarray]:
        """For a value that is not known as it is spelled: its lower case, where the first match wins.

        True and false stand for 1 and 0, and the reverse: a gap can turn a column of one into the other.
        """
        spellings, slots = [*self.values, "na"], [*range(2, self.slots), self.missing_slot]
        if set(self.values) <= set(_OTHER_FLAG):
            spellings, slots = spellings + [_OTHER_FLAG[value] for value in self.values], slots + slots[:-1]
        return pc.ascii_lower(pa.array(spellings)), np.array(slots)

    def encode(self, columns: Columns) -> np.ndarray:
        text = columns.texts[self.column]
        slots = _look_up(text.values, *self.exact)
        if (unknown := slots == OTHER_SLOT).any():
            slots[unknown] = _look_up(pc.ascii_lower(text.values.filter(unknown)), *self.lenient)
        return text.per_row(slots)


class Hashed(_Frozen):
    """One column's value, or several columns' values together, hashed into `slots`."""

    kind: Literal["hashed"] = "hashed"
    columns: list[str]
    slots: int

    def slot_names(self) -> list[str]:
        return [f"{' x '.join(self.columns)} hash {slot} of {self.slots}" for slot in range(self.slots)]

    def encode(self, columns: Columns) -> np.ndarray:
        return below(combine(columns.texts[name].hashes() for name in self.columns), self.slots)


class Buckets(_Frozen):
    """Slot 0 is for missing values, and slot 1 + j for those that reach exactly j of the cuts."""

    kind: Literal["buckets"] = "buckets"
    column: str
    cuts: list[float]
    missing_slot: int = MISSING_SLOT

    @property
    def slots(self) -> int:
        return len(self.cuts) + 2

    def slot_names(self) -> list[str]:
        lows, highs = [-np.inf, *self.cuts], [*self.cuts, np.inf]
        ranges = [f"{self.column} in [{low:.7g}, {high:.7g})" for low, high in zip(lows, highs, strict=True)]
        return [f"{self.column} missing", *ranges]

    def encode(self, columns: Columns) -> np.ndarray:
        numbers = columns.numbers[self.column]
        cuts = np.array(self.cuts, numbers.dtype)
        if len(cuts) < 64:  # comparing with every cut is vectorised, and beats a binary search for each row
            slots = 1 + (numbers >= cuts[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
        else:
            slots = 1 + np.searchsorted(cuts, numbers, side="right")
        return np.where(np.isnan(numbers), slots.dtype.type(self.missing_slot), slots)


class Tokens(_Frozen):
    """The words of a text, or the items of a list.

    A row switches on the slot of each of the `values` that it has. If it has none of them, it takes slot 0
    where it is empty, and else slot 1. An item counts 1. Words count as their `weights`, scaled to a fixed
    Euclidean norm, so that a long text moves a score no further than a short one.
    """

    kind: Literal["text", "lists"]
    column: str
    values: list[str]
    """Sorted."""
    weights: list[float] = []
    """For text: each word's inverse document frequency."""
    per_row: float = 1
    """How many of the values an average training row has."""

    @property
    def slots(self) -> int:
        return len(self.values) + 2

    def slot_names(self) -> list[str]:
        values = (f"has {unicodedata.normalize('NFC', value)}" for value in self.values)
        return [f"{self.column} {name}" for name in ("empty", "other", *values)]

    @cached_property
    def _known(self) -> tuple[pa.Array, np.ndarray]:
        return pa.array(self.values, pa.string()), np.array(self.weights or [1] * len(self.values), "<f4")

    def encode(self, columns: Columns) -> sparse.csr_array:
        lists, (values, weights) = columns.lists[self.column], self._known
        present, shape = lists.present, (columns.rows, self.slots)
        # The smaller side is the one to hash, which for a single row is not the vocabulary.
        places = pc.index_in(values, lists.values).fill_null(len(lists.values)).to_numpy()
        slots, by_value = np.zeros(len(lists.values) + 1, np.int32), np.zeros(len(lists.values) + 1, "<f4")
        slots[places], by_value[places] = np.arange(2, self.slots), weights
        entries = by_value.take(present.indices), slots.take(present.indices), present.indptr.copy()
        known = sparse.csr_array(entries, shape)
        known.eliminate_zeros()
        counts = np.diff(known.indptr)
        if self.kind == "text":
            squares = np.add.reduceat(known.data**2, known.indptr[:-1][counts > 0], dtype=np.float64)
            known.data *= np.repeat((WIDE_NORM / np.sqrt(squares)).astype("<f4"), counts[counts > 0])
        if not len(lacking := np.flatnonzero(counts == 0)):
            return known
        flags = np.where(np.diff(present.indptr)[lacking], OTHER_SLOT, MISSING_SLOT)
        starts = np.r_[0, np.cumsum(np.maximum(counts, 1))].astype(known.indptr.dtype)
        at = known.indptr[lacking]
        return sparse.csr_array(
            (np.insert(known.data, at, 1), np.insert(known.indices, at, flags), starts), shape
        )


class Standardised(_Frozen):
    """(x - mean) / deviation, and `missing` where x is missing."""

    column: str
    mean: float
    deviation: float
    missing: float = 0
    limits: tuple[float, float] | None = None
    """x is clipped to these first."""
    base_link: str | None = None
    """For a base model's score: the link that turns it into x."""
    vector: str | None = None
    """The vector that x is an entry of. All its entries share a penalty."""
    place: int | None = None
    """Where that vector is one column of list cells: the position of x in a cell."""

    def encode(self, columns: Columns) -> np.ndarray:
        numbers = columns.numbers[self.column]
        numbers = np.clip(numbers, *self.limits) if self.limits else numbers
        numbers = base_logits(NUMPY, numbers.astype(float), self.base_link) if self.base_link else numbers
        return np.nan_to_num((numbers - self.mean) / self.deviation, nan=self.missing)


class Keys(_Frozen):
    """A side table's keys. A row's values in `columns` pick its line, or the one past the last."""

    columns: list[str]
    keys: list[int]
    """The hash of each line's values."""
    has_dates: bool = False
    is_private: bool = False
    """The lines describe single people, so a model that is handed on does not hold them."""
    packed: str = ""
    """The lines' encoded `ids` and `values`: two NumPy files, in Base64."""

    @staticmethod
    def of(columns: Sequence[str], keys: pa.Array, is_private: bool = False) -> Keys:
        hashes, dated = hash_text(keys).tolist(), has_dates(keys.to_pylist())
        return Keys(columns=list(columns), keys=hashes, has_dates=dated, is_private=is_private)

    @cached_property
    def _keys(self) -> pa.Array:
        return pa.array(self.keys, pa.uint64())

    @cached_property
    def lines(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.packed:
            return np.zeros((len(self.keys) + 1, 0), np.int32), np.zeros((len(self.keys) + 1, 0), np.float32)
        file = io.BytesIO(base64.b64decode(self.packed))
        return np.load(file), np.load(file)

    def holding(self, ids: np.ndarray, values: np.ndarray) -> Keys:
        np.save(file := io.BytesIO(), ids)
        np.save(file, values)
        stated = {name: getattr(self, name) for name in Keys.model_fields}
        return Keys(**stated | {"packed": base64.b64encode(file.getvalue()).decode()})

    def emptied(self) -> Keys:
        """A copy that holds only the line for missing keys, which keeps the table's width."""
        return Keys(columns=self.columns, keys=[], is_private=True).holding(
            *(part[-1:] for part in self.lines)
        )

    def encode(self, columns: Columns) -> np.ndarray:
        text = Text.together([columns.texts[name] for name in self.columns])
        return text.per_row(pc.index_in(hash_text(text.values), self._keys).fill_null(len(self.keys)))


class Items(_Frozen):
    """The numbers of the first side table: the item table, which a model multiplies once for each key."""

    column: str
    score_names: list[str]
    scales: list[Standardised] = []


class Encoding(_Frozen):
    """In `slotted` and in `standardised` the rows' own columns come first, and then each side table's."""

    slotted: list[Annotated[Vocabulary | Hashed | Buckets, Field(discriminator="kind")]]
    standardised: list[Standardised] = []
    side_tables: list[Keys] = []
    items: Items | None = None
    tokens: list[Tokens] = []

    def with_side_tables(
        self, tables: Sequence[tuple[Keys, Encoding, Columns]]
    ) -> tuple[Encoding, np.ndarray]:
        """The encoding with these side tables, and the item table.

        Each table's columns end with a missing row, for the keys that it lacks.
        """
        whole = Encoding(slotted=list(self.slotted), standardised=list(self.standardised), tokens=self.tokens)
        items, item_table = None, FeatureSpace().item_table
        # Private tables come first, so that without their keys their columns count among the rows' own.
        tables = sorted(tables, key=lambda table: (not table[0].is_private, -len(table[1].standardised)))
        for keys, own, lines in tables:
            ids, values = own.encode_lines(lines, whole.offsets[-1])
            if own.standardised and not whole.side_tables and not keys.is_private:
                names = [scale.column for scale in own.standardised]
                items = Items(column=" x ".join(keys.columns), score_names=names, scales=own.standardised)
                item_table, values = values, values[:, :0]
            else:
                whole.standardised.extend(own.standardised)
            whole.slotted.extend(own.slotted)
            whole.side_tables.append(keys.holding(ids, values))
        return whole.changed(items=items), item_table

    def encode_lines(self, lines: Columns, first_slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The `ids` and `values` of a side table whose encoders are these."""
        wide = {name: numbers.astype(np.float64) for name, numbers in lines.numbers.items()}
        encoded = self.encode(replace(lines, numbers=wide))
        return encoded.ids.astype(np.int32) + first_slot, encoded.values

    def of_side_table(self, place: int) -> tuple[Encoding, int]:
        """The encoders of one side table that is not the item table, and their first slot."""
        widths = [[part.shape[1] for part in keys.lines] for keys in self.side_tables[: place + 1]]
        *_, (first_id, first_value), (ids, values) = np.cumsum(
            [self._shape.stored_columns[:2], *widths], axis=0
        )
        own = Encoding(slotted=self.slotted[first_id:ids], standardised=self.standardised[first_value:values])
        return own, self.offsets[first_id]

    def changed(self, **fields: object) -> Encoding:
        """A copy that, unlike `model_copy`, keeps nothing that was computed from the old fields."""
        return Encoding(**{name: getattr(self, name) for name in Encoding.model_fields} | fields)

    @property
    def without_people(self) -> Encoding:
        """What a model may hold: the private side tables have no lines."""
        return self.changed(
            side_tables=[one.emptied() if one.is_private else one for one in self.side_tables]
        )

    @property
    def bare(self) -> Encoding:
        """The same features, with the columns of the private side tables as inputs."""
        return self.changed(side_tables=[one for one in self.side_tables if not one.is_private])

    @property
    def base_score(self) -> Standardised | None:
        return next((scale for scale in self.standardised if scale.base_link), None)

    def skip(self, width: int) -> np.ndarray | None:
        """`Predictor.skip`: the weights that turn the standardised base score back into logits, less their
        mean."""
        if not (scale := self.base_score):
            return None
        weights = np.zeros((width, 1))
        weights[self.offsets[-1] + self.standardised.index(scale)] = scale.deviation
        return weights

    @property
    def offsets(self) -> list[int]:
        """Each slotted encoder's first slot, and last the number of slots."""
        return [0, *accumulate(encoder.slots for encoder in self.slotted)]

    @property
    def own(self) -> Encoding:
        """The encoding without its side tables."""
        ids, values, _ = self._shape.stored_columns
        return Encoding(
            slotted=self.slotted[:ids], standardised=self.standardised[:values], tokens=self.tokens
        )

    @property
    def scales(self) -> list[Standardised]:
        """The scales of the inputs that follow the slots."""
        return self.standardised + (self.items.scales if self.items else [])

    @property
    def text_columns(self) -> list[str]:
        slotted = self.own.slotted
        names = [encoder.column for encoder in slotted if isinstance(encoder, Vocabulary)]
        hashed = [encoder for encoder in slotted if isinstance(encoder, Hashed)]
        names += [name for encoder in hashed for name in encoder.columns]
        return list(dict.fromkeys(names + [name for keys in self.side_tables for name in keys.columns]))

    @property
    def number_columns(self) -> list[str]:
        names = [encoder.column for encoder in self.own.slotted if isinstance(encoder, Buckets)]
        scales = [scale.column for scale in self.own.standardised if scale.place is None]
        return list(dict.fromkeys(names + scales))

    @property
    def vector_widths(self) -> dict[str, int]:
        """The rows' own columns of vectors."""
        return {name: len(means) for name, (_, means, _) in self.vectors.items()}

    @cached_property
    def vectors(self) -> dict[str, tuple[slice, np.ndarray, np.ndarray]]:
        """Each column of vectors: its run among the rows' own values, its means and its deviations."""
        scales, found = self.own.standardised, {}
        for start, stop in _vector_runs(scales):
            if scales[start].place is not None:
                means, deviations = np.array(
                    [(one.mean, one.deviation) for one in scales[start:stop]], "<f4"
                ).T
                found[str(scales[start].vector)] = slice(start, stop), means.copy(), deviations.copy()
        return found

    @property
    def token_offsets(self) -> list[int]:
        """Each text's or list's first slot among the tokens, and last the number of those."""
        return [0, *accumulate(encoder.slots for encoder in self.tokens)]

    @property
    def wide(self) -> tuple[tuple[int, int], ...]:
        """Half-open runs of positions that are one column of vectors, text or lists."""
        slots = self.offsets[-1]
        first_token = slots + len(self.standardised) + (len(self.items.score_names) if self.items else 0)
        vectors = ((slots + start, slots + stop) for start, stop in _vector_runs(self.scales))
        return *vectors, *pairwise(first_token + offset for offset in self.token_offsets)

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]:
        """Half-open runs of slots that are consecutive buckets of one number."""
        placed = zip(self.offsets, self.slotted, strict=False)
        return tuple((first + 1, first + one.slots) for first, one in placed if isinstance(one, Buckets))

    @property
    def sources(self) -> np.ndarray:
        """For each position of the feature space, the number of the column that it encodes."""
        slots = np.repeat(np.arange(len(self.slotted)), [one.slots for one in self.slotted])
        return np.r_[slots, self._shape.sources_past_slots]

    def space(self, item_table: np.ndarray) -> FeatureSpace:
        slots = self.offsets[-1]
        dtype = FeatureSpace(slots=slots).id_dtype
        side = tuple((keys.lines[0].astype(dtype), keys.lines[1]) for keys in self.side_tables)
        return FeatureSpace(
            id_columns=len(self.slotted),
            slots=slots,
            value_columns=len(self.standardised),
            ordered=self.ordered,
            item_table=item_table,
            side=side,
            token_slots=self.token_offsets[-1],
            tokens_per_row=sum(int(one.per_row) + 1 for one in self.tokens),
            wide=self.wide,
        )

    @property
    def flat_space(self) -> FeatureSpace:
        """The space in which each row holds its own copy of what the side tables give it."""
        shape = self._shape
        values = shape.first_token - shape.slots
        return replace(shape, value_columns=values, item_table=FeatureSpace().item_table, side=())

    @cached_property
    def _shape(self) -> FeatureSpace:
        """The space with a stand-in for the item table, whose content encoding has no need of."""
        return self.space(np.zeros((1, len(self.items.score_names) if self.items else 0)))

    def feature_names(self) -> list[str]:
        """A name for each position of the feature space."""
        names = [name for encoder in self.slotted for name in encoder.slot_names()]
        names += [f"{encoder.column} standardised" for encoder in self.standardised]
        names += self.items.score_names if self.items else []
        return names + [name for encoder in self.tokens for name in encoder.slot_names()]

    def encode(self, columns: Columns) -> Features:
        return self._shape.restore(self.encode_for_storage(columns))

    def encode_for_storage(self, columns: Columns) -> Features:
        """The rows' own features, with their line of each side table as `items`."""
        own, offsets = self.own, self.offsets
        ids = np.empty((len(own.slotted), columns.rows), self._shape.id_dtype)
        for position, encoder in enumerate(own.slotted):
            ids[position] = encoder.encode(columns)
            ids[position] += offsets[position]

        def stacked(encoders: list[Standardised] | list[Keys], dtype: str) -> np.ndarray:
            encoded = np.array([encoder.encode(columns) for encoder in encoders], dtype)
            return encoded.reshape(len(encoders), columns.rows).T.copy()

        plain = [place for place, scale in enumerate(own.standardised) if scale.place is None]
        values = numbers = stacked([own.standardised[place] for place in plain], "<f4")
        if self.vectors:
            values = np.empty((columns.rows, len(own.standardised)), "<f4")
            values[:, plain] = numbers
        for name, (run, means, deviations) in self.vectors.items():
            if (width := columns.vectors[name].shape[1]) != len(means):
                raise InputError(
                    f"{name!r} has vectors of {width:,} numbers, and the model takes {len(means):,}."
                )
            entries = np.subtract(columns.vectors[name], means, out=values[:, run])
            entries /= deviations
            entries[np.isnan(entries)] = 0
        parts = [encoder.encode(columns) for encoder in self.tokens]
        tokens = sparse.hstack(parts, "csr") if len(parts) > 1 else next(iter(parts), None)
        return Features(ids.T.copy(), values, stacked(self.side_tables, "<i4"), tokens=tokens)

    def unseen(self, features: Features) -> dict[str, int]:
        """For each column with a vocabulary or a side table, the rows whose value is rare or unseen.

        A text or a list counts if all its words or items are.
        """

        def rows(mask: np.ndarray) -> int:
            weights = features.weights
            return int(np.count_nonzero(mask) if weights is None else weights[mask].sum(dtype=float).round())

        counts = {
            encoder.column: rows(features.ids[:, position] == offset + OTHER_SLOT)
            for position, (offset, encoder) in enumerate(zip(self.offsets, self.own.slotted, strict=False))
            if isinstance(encoder, Vocabulary)
        }
        for offset, tokens in zip(self.token_offsets, self.tokens, strict=False):
            assert features.tokens is not None
            counts[tokens.column] = rows(features.tokens[:, [offset + OTHER_SLOT]].toarray()[:, 0] > 0)
        for keys, lines in zip(self.side_tables, features.items.T, strict=True):
            counts[" x ".join(keys.columns)] = rows(lines == len(keys.keys))
        return counts


def _vector_runs(scales: Sequence[Standardised]) -> list[tuple[int, int]]:
    runs = [(vector, len(list(run))) for vector, run in groupby(scale.vector for scale in scales)]
    ends = pairwise([0, *accumulate(length for _, length in runs)])
    return [run for run, (vector, _) in zip(ends, runs, strict=True) if vector is not None]


def has_dates(values: Sequence[str]) -> bool:
    return any(re.search(rf"(^|{KEY_SEPARATOR})\d{{4}}-\d\d-\d\d", value) for value in values)


def _look_up(values: pa.Array, known: pa.Array, slots: np.ndarray) -> np.ndarray:
    positions = pc.index_in(values, known).fill_null(len(known)).to_numpy()
    return np.append(slots, OTHER_SLOT).astype(np.int32)[positions]
