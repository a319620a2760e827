"""The fitted encoding: one encoder for each feature, stored as JSON."""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.columns import Columns
from llp_core.encoding.hashing import below, combine

MISSING_SLOT, OTHER_SLOT = 0, 1


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Vocabulary(_Stored):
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


class Hashed(_Stored):
    """One column's value, or several columns' values together, hashed into `slots`."""

    kind: Literal["hashed"] = "hashed"
    columns: list[str]
    slots: int

    def slot_names(self) -> list[str]:
        return [f"{' x '.join(self.columns)} hash {slot} of {self.slots}" for slot in range(self.slots)]

    def encode(self, columns: Columns) -> np.ndarray:
        return below(combine(columns.texts[name].hashes() for name in self.columns), self.slots)


class Buckets(_Stored):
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
        cuts = np.array(self.cuts, np.float32)
        if len(cuts) < 64:  # comparing with every cut is vectorised, and beats a binary search for each row
            slots = 1 + (numbers >= cuts[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
        else:
            slots = 1 + np.searchsorted(cuts, numbers, side="right")
        return np.where(np.isnan(numbers), slots.dtype.type(self.missing_slot), slots)


class Standardised(_Stored):
    """(x - mean) / deviation, and 0 where x is missing."""

    column: str
    mean: float
    deviation: float

    def encode(self, columns: Columns) -> np.ndarray:
        return np.nan_to_num(
            (columns.numbers[self.column] - np.float32(self.mean)) / np.float32(self.deviation)
        )


class Items(_Stored):
    """A row of the item table for each of `ids`, and its last row, their mean, for any other."""

    column: str
    ids: list[str]
    score_names: list[str]

    @cached_property
    def _ids(self) -> pa.Array:
        return pa.array(self.ids, pa.string())

    def encode(self, columns: Columns) -> np.ndarray:
        text = columns.texts[self.column]
        return text.per_row(pc.index_in(text.values, self._ids).fill_null(len(self.ids)))


class Encoding(_Stored):
    slotted: list[Annotated[Vocabulary | Hashed | Buckets, Field(discriminator="kind")]]
    standardised: list[Standardised] = []
    items: Items | None = None

    @property
    def offsets(self) -> list[int]:
        """Each slotted encoder's first slot, and last the number of slots."""
        return [0, *accumulate(encoder.slots for encoder in self.slotted)]

    @property
    def text_columns(self) -> list[str]:
        names = [encoder.column for encoder in self.slotted if isinstance(encoder, Vocabulary)]
        names += [name for encoder in self.slotted if isinstance(encoder, Hashed) for name in encoder.columns]
        return list(dict.fromkeys([*names, *([self.items.column] if self.items else [])]))

    @property
    def number_columns(self) -> list[str]:
        names = [encoder.column for encoder in self.slotted if isinstance(encoder, Buckets)]
        return list(dict.fromkeys(names + [encoder.column for encoder in self.standardised]))

    def space(self, item_table: np.ndarray) -> FeatureSpace:
        ordered = tuple(
            (offset + 1, offset + encoder.slots)
            for offset, encoder in zip(self.offsets, self.slotted, strict=False)
            if isinstance(encoder, Buckets)
        )
        return FeatureSpace(len(self.slotted), self.offsets[-1], len(self.standardised), ordered, item_table)

    def feature_names(self) -> list[str]:
        """A name for each position of the feature space."""
        names = [name for encoder in self.slotted for name in encoder.slot_names()]
        names += [f"{encoder.column} standardised" for encoder in self.standardised]
        return names + (self.items.score_names if self.items else [])

    def encode(self, columns: Columns) -> Features:
        offsets = self.offsets
        ids = np.empty((len(self.slotted), columns.rows), FeatureSpace(slots=offsets[-1]).id_dtype)
        for position, encoder in enumerate(self.slotted):
            ids[position] = encoder.encode(columns)
            ids[position] += offsets[position]

        def stacked(encoders: list[Standardised] | list[Items], dtype: str) -> np.ndarray:
            encoded = np.array([encoder.encode(columns) for encoder in encoders], dtype)
            return encoded.reshape(len(encoders), columns.rows).T.copy()

        items = [self.items] if self.items else []
        return Features(ids.T.copy(), stacked(self.standardised, "<f4"), stacked(items, "<i4"))

    def unseen(self, features: Features) -> dict[str, int]:
        """For each column with a vocabulary or an item table, the rows whose value is rare or unseen."""
        counts = {
            encoder.column: int(np.count_nonzero(features.ids[:, position] == offset + OTHER_SLOT))
            for position, (offset, encoder) in enumerate(zip(self.offsets, self.slotted, strict=False))
            if isinstance(encoder, Vocabulary)
        }
        if self.items:
            counts[self.items.column] = int(np.count_nonzero(features.items == len(self.items.ids)))
        return counts


def _look_up(values: pa.Array, known: pa.Array, slots: np.ndarray) -> np.ndarray:
    positions = pc.index_in(values, known).fill_null(len(known)).to_numpy()
    return np.append(slots, OTHER_SLOT).astype(np.int32)[positions]
