"""Encoding a single row, as a service is asked to.

A call into Arrow costs as much for one cell as for a thousand. So the text cells of the row are parsed
together, as one column, and are then looked up in dictionaries.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from llp_core.data.features import Features
from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import OTHER_SLOT, Buckets, Encoding, Hashed, Vocabulary
from llp_core.encoding.hashing import below, combine, hash_text
from llp_core.encoding.parsing import parse_numbers, parse_text

_EXACT = 2**53
_LARGEST = float(np.finfo(np.float32).max)


class RowEncoder:
    """For an encoding of categories and numbers alone. It gives what `Encoding.encode` would."""

    def __init__(self, encoding: Encoding, dates: str | None, decimal: str) -> None:
        self._encoding, self._dates, self._decimal = encoding, dates, decimal
        self._texts, self._numbers = encoding.text_columns, encoding.number_columns
        self._offsets = np.array(encoding.offsets[:-1], encoding.space(np.zeros((0, 0))).id_dtype)
        self._tables = [_table(encoder) for encoder in encoding.slotted]
        self._hashes = any(isinstance(encoder, Hashed) for encoder in encoding.slotted)

    @staticmethod
    def suits(encoding: Encoding) -> bool:
        return not (encoding.side_tables or encoding.tokens or encoding.vectors or encoding.base_score)

    def encode(self, row: Mapping[Any, Any]) -> Features | None:
        """None if a cell is absent, unreadable or of an unusual type, which the reader of tables explains."""
        try:
            texts, numbers = self._parsed_texts(row), self._parsed_numbers(row)
        except (KeyError, TypeError):
            return None
        hashes = {}
        if self._hashes:
            hashes = dict(zip(texts, hash_text(pa.array(texts.values()))[:, None], strict=True))
        slots = []
        for encoder, table in zip(self._encoding.slotted, self._tables, strict=True):
            if isinstance(encoder, Vocabulary):
                exact, lenient = table
                slot = exact.get(text := texts[encoder.column])
                slots.append(lenient.get(text.encode().lower(), OTHER_SLOT) if slot is None else slot)
            elif isinstance(encoder, Buckets):
                number = numbers[encoder.column]
                slots.append(1 + bisect_right(table, number) if number == number else encoder.missing_slot)
            else:
                slots.append(below(combine(hashes[name] for name in encoder.columns), encoder.slots)[0])
        scales = self._encoding.standardised
        columns = Columns(1, {}, {one.column: np.array([numbers[one.column]], np.float32) for one in scales})
        values = np.array([scale.encode(columns) for scale in scales], "<f4").reshape(1, -1)
        return Features(
            np.array([slots], self._offsets.dtype) + self._offsets, values, np.zeros((1, 0), "<i4")
        )

    def _parsed_texts(self, row: Mapping[Any, Any]) -> dict[str, str]:
        cells = pa.array([_as_text(row[name]) for name in self._texts], pa.string())
        if (parsed := parse_text(cells, self._dates, "")).unreadable:
            raise TypeError
        values = parsed.value.values.to_pylist()
        return dict(zip(self._texts, map(values.__getitem__, parsed.value.codes.tolist()), strict=True))

    def _parsed_numbers(self, row: Mapping[Any, Any]) -> dict[str, float]:
        cells = {name: row[name] for name in self._numbers}
        if written := {name: cell for name, cell in cells.items() if isinstance(cell, str)}:
            if (parsed := parse_numbers(pa.array(written.values()), self._decimal, "")).unreadable:
                raise TypeError
            cells |= zip(written, parsed.value.tolist(), strict=True)
        return dict(
            zip(cells, np.array(list(map(_as_number, cells.values())), np.float32).tolist(), strict=True)
        )


def _table(encoder: Vocabulary | Hashed | Buckets) -> Any:
    if isinstance(encoder, Vocabulary):
        exact, lenient = encoder.exact, (encoder.lenient[0].cast(pa.binary()), encoder.lenient[1])
        # Reversed, so that the first of two equal spellings wins.
        return [
            dict(zip(keys.to_pylist()[::-1], slots[::-1].tolist(), strict=True))
            for keys, slots in (exact, lenient)
        ]
    return np.array(encoder.cuts, np.float32).tolist() if isinstance(encoder, Buckets) else None


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if (number := _as_number(cell)) != number:
        return ""
    if number % 1 or abs(number) >= _EXACT:
        raise TypeError
    return str(int(number))


def _as_number(cell: Any) -> float:
    if cell is None:
        return np.nan
    is_number = isinstance(cell, float | int | np.integer | np.float32) and not isinstance(cell, bool)
    if not is_number or abs(cell) > _LARGEST:
        raise TypeError
    return float(cell)
