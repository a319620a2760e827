"""Cells that hold several values, as lists of items or as vectors.

A cell is an Arrow list, or text: `Comedy|Drama`, or a list as JSON, Python, NumPy or PostgreSQL print one.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core import limits
from llp_core.encoding.columns import Lists, Text
from llp_core.encoding.parsing import (
    Column,
    Parsed,
    as_strings,
    is_list,
    matches,
    parse_numbers,
    parse_text,
    translated,
)
from llp_core.encoding.spelling import MISSING, Rewrites, rewritten
from llp_core.errors import InputError

ITEM_SEPARATOR = "\x1f"
_QUOTED = r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'"""
BRACKETED = rf"(?s)^\s*[\[{{](?:{_QUOTED}|[^|\[\]{{}}])*[\]}}]\s*$"
LIST_FORMS: list[tuple[str, Rewrites]] = [
    (r"^\s*\[[-\d\s.]*\]\s*$", [(r"\.?[\s\[\]]+", ITEM_SEPARATOR)]),
    (
        BRACKETED,
        [
            (r"^\s*[\[{]|[\]}]\s*$", ""),
            (rf"(?s)[\s,]*(?:{_QUOTED}|None\s*(?:,|$)|([^,]+))[\s,]*", rf"\1\2\3{ITEM_SEPARATOR}"),
            (r"""\\(["'\\/])""", r"\1"),
        ],
    ),
    *((f"(?s)^.*[{mark}].*$", [(f"[{mark}]", ITEM_SEPARATOR)]) for mark in "|;,"),
]
"""The first pattern that a cell matches gives the RE2 rewrites that part its items."""
_JSON_ESCAPES = r"(?:\\u[0-9a-fA-F]{4})+"
_BETWEEN_NUMBERS = bytes(ord(" ") if byte in b"[]{}(),;|\"'" else byte for byte in range(256))
_DECIMAL_COMMAS = r"^[^.]*\d,\d+[;| ]+-?\d+,\d[^.]*$"


def parse_lists(column: Column) -> Parsed[Lists]:
    """Each cell's distinct items, spelled as categories are.

    >>> parse_lists(pa.array(["b|a", "['a', 'c, d']", "[7.0, null]", ""])).value.to_arrow(False).to_pylist()
    [['a', 'b'], ['a', 'c, d'], ['7'], []]
    """
    cells = None if is_list(column.type) else Text.of(as_strings(column).fill_null(""))
    lists = column if cells is None else split_items(cells.values)
    lengths = _lengths(lists)
    items = parse_text(pc.list_flatten(lists), "text", "").value
    if cells is not None and matches(items.values, _JSON_ESCAPES).any():
        items = items.with_values(pa.array(list(map(_unescaped, items.values.to_pylist())), pa.string()))
    found, too_long = Lists.of(items, lengths), lengths > limits.LIST_ITEMS
    if cells is not None:
        found, too_long = found.take(cells.codes), cells.per_row(too_long)
    cause = f"is a list of over {limits.LIST_ITEMS:,} items, the limit"
    return Parsed(found, {cause: too_long} if too_long.any() else {})


def split_items(cells: pa.Array) -> pa.ListArray:
    waiting = np.ones(len(cells), bool)
    for pattern, rewrites in LIST_FORMS:
        if waiting.any() and (chosen := waiting & matches(cells, pattern)).any():
            cells = pc.replace_with_mask(cells, pa.array(chosen), rewritten(rewrites)(cells.filter(chosen)))
            waiting &= ~chosen
    return pc.split_pattern(cells, ITEM_SEPARATOR)


def commonest_length(column: Column) -> int:
    """The length of most of a column's vectors, or 0 if every cell is missing."""
    lengths = _lengths(_entries(column))
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def check_width(name: str, width: int, setting: str) -> None:
    if not width:
        raise InputError(f"{setting}: {name!r} is missing in every row. Leave that column out.")
    if width > limits.VECTOR_WIDTH:
        raise InputError(
            f"{setting}: {name!r} has vectors of {width:,} numbers; the limit is {limits.VECTOR_WIDTH:,}. "
            "Reduce them first, as by their principal components."
        )


def parse_vectors(column: Column, width: int) -> Parsed[np.ndarray]:
    """float32 [rows, width], with NaN for a missing entry and throughout a missing or empty cell.

    >>> parsed = parse_vectors(pa.array(["[1, 2.5]", "", "[3]"]), 2)
    >>> parsed.value[:2].tolist(), list(parsed.unreadable)
    ([[1.0, 2.5], [nan, nan]], ['is no vector of 2 numbers, as the other cells are'])
    """
    lists = _entries(column)
    lengths = _lengths(lists)
    fits, unreadable = lengths == width, {}
    if (misfits := ~fits & (lengths > 0)).any():
        unreadable[f"is no vector of {width:,} numbers, as the other cells are"] = misfits
        lists = lists.filter(fits)
    entries = pc.list_flatten(lists)
    try:
        numbers = np.asarray(entries.cast(pa.float32(), safe=False))
        faults = {"is infinite or too large": np.isinf(numbers)}
    except pa.ArrowInvalid:
        parsed = parse_numbers(entries, ".", "data")
        numbers, faults = parsed.value.astype(np.float32), dict(parsed.unreadable)
    for cause, mask in faults.items():
        if mask.any():
            unreadable[f"has an entry that {cause}"] = rows = np.zeros(len(fits), bool)
            rows[fits] = mask.reshape(-1, width).any(axis=1)
    if fits.all():
        return Parsed(numbers.reshape(-1, width), unreadable)
    vectors = np.full((len(fits), width), np.nan, np.float32)
    vectors[fits] = numbers.reshape(-1, width)
    return Parsed(vectors, unreadable)


def _entries(column: Column) -> Column:
    if is_list(column.type):
        return column
    cells = as_strings(column).fill_null("")
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if (commas := matches(cells, _DECIMAL_COMMAS)).any():
        cells = pc.if_else(commas, pc.replace_substring(cells, ",", "."), cells)
    cells = pc.ascii_trim_whitespace(translated(cells, _BETWEEN_NUMBERS))
    return pc.ascii_split_whitespace(pc.if_else(matches(cells, f"^(NA|None)?$|{MISSING}"), None, cells))


def _lengths(lists: Column) -> np.ndarray:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _unescaped(item: str) -> str:
    def characters(found: re.Match[str]) -> str:
        return bytes.fromhex(found[0].replace("\\u", "")).decode("utf-16-be", "replace")

    return re.sub(_JSON_ESCAPES, characters, item)
