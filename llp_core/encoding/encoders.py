"""The fitted encoding: one encoder for each feature, stored as JSON."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from llp_core.arrays import NUMPY
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.base_score import base_logits
from llp_core.encoding.columns import KEY_SEPARATOR, Columns, Text
from llp_core.encoding.hashing import below, combine, hash_text

MISSING_SLOT, OTHER_SLOT = 0, 1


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
        """For a value that is not known as it is spelled: its lower case, where the first match wins."""
        lower = pc.ascii_lower(pa.array([*self.values, "na"]))
        return lower, np.r_[2 : self.slots, self.missing_slot]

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

    def with_side_tables(
        self, tables: Sequence[tuple[Keys, Encoding, Columns]]
    ) -> tuple[Encoding, np.ndarray]:
        """The encoding with these side tables, and the item table.

        Each table's columns end with a missing row, for the keys that it lacks.
        """
        whole = Encoding(slotted=list(self.slotted), standardised=list(self.standardised))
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
        encoded = self.encode(Columns(lines.rows, lines.texts, wide))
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
        """`Network.skip`: the weights that turn the standardised base score back into logits, less their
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
        return Encoding(slotted=self.slotted[:ids], standardised=self.standardised[:values])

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
        return list(dict.fromkeys(names + [encoder.column for encoder in self.own.standardised]))

    @property
    def ordered(self) -> tuple[tuple[int, int], ...]:
        """Half-open runs of slots that are consecutive buckets of one number."""
        placed = zip(self.offsets, self.slotted, strict=False)
        return tuple((first + 1, first + one.slots) for first, one in placed if isinstance(one, Buckets))

    @property
    def sources(self) -> np.ndarray:
        """For each position of the feature space, its encoder's number. The item table counts as one."""
        widths = [one.slots for one in self.slotted] + [1] * len(self.standardised)
        widths.append(len(self.items.score_names) if self.items else 0)
        return np.repeat(np.arange(len(widths)), widths)

    def space(self, item_table: np.ndarray) -> FeatureSpace:
        slots = self.offsets[-1]
        dtype = FeatureSpace(slots=slots).id_dtype
        side = tuple((keys.lines[0].astype(dtype), keys.lines[1]) for keys in self.side_tables)
        return FeatureSpace(len(self.slotted), slots, len(self.standardised), self.ordered, item_table, side)

    @cached_property
    def _shape(self) -> FeatureSpace:
        """The space with a stand-in for the item table, whose content encoding has no need of."""
        return self.space(np.zeros((1, len(self.items.score_names) if self.items else 0)))

    def feature_names(self) -> list[str]:
        """A name for each position of the feature space."""
        names = [name for encoder in self.slotted for name in encoder.slot_names()]
        names += [f"{encoder.column} standardised" for encoder in self.standardised]
        return names + (self.items.score_names if self.items else [])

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

        return Features(ids.T.copy(), stacked(own.standardised, "<f4"), stacked(self.side_tables, "<i4"))

    def unseen(self, features: Features) -> dict[str, int]:
        """For each column with a vocabulary or a side table, the rows whose value is rare or unseen."""

        def rows(mask: np.ndarray) -> int:
            weights = features.weights
            return int(np.count_nonzero(mask) if weights is None else weights[mask].sum(dtype=float).round())

        counts = {
            encoder.column: rows(features.ids[:, position] == offset + OTHER_SLOT)
            for position, (offset, encoder) in enumerate(zip(self.offsets, self.own.slotted, strict=False))
            if isinstance(encoder, Vocabulary)
        }
        for keys, lines in zip(self.side_tables, features.items.T, strict=True):
            counts[" x ".join(keys.columns)] = rows(lines == len(keys.keys))
        return counts


def has_dates(values: Sequence[str]) -> bool:
    return any(re.search(rf"(^|{KEY_SEPARATOR})\d{{4}}-\d\d-\d\d", value) for value in values)


def _look_up(values: pa.Array, known: pa.Array, slots: np.ndarray) -> np.ndarray:
    positions = pc.index_in(values, known).fill_null(len(known)).to_numpy()
    return np.append(slots, OTHER_SLOT).astype(np.int32)[positions]
