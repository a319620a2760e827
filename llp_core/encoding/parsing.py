"""Cells as text and as numbers. Each parser also says which cells it cannot read."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.spelling import SLASH_DATE, respell

MISSING_NUMBERS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?", "-"]
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$"
_DURATION = r"^(?P<days>-?\d+) days?,? \+?(?P<hours>\d\d?):(?P<minutes>\d\d):(?P<seconds>\d\d(?:\.\d+)?)$"
"""As pandas writes one."""
_ORNAMENTS = (
    (r"\x{2212}", "-"),
    (r"^(-?)[$€£] ?|[ \x{A0}\x{202F}]?[%$€£]$", r"\1"),
    (r"\b[ '\x{A0}\x{202F}\x{2019}](\d{3})\b", r"\1"),
    ("^true$", "1"),
    ("^false$", "0"),
)
_UNCOMMON_ENTRIES = {pa.string_view(): pa.large_string(), pa.float16(): pa.float32()}

Value = TypeVar("Value")
Column: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Parsed(Generic[Value]):
    value: Value
    unreadable: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each cause, a mask of the rows."""


def matches(values: Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(values, pattern))


def is_list(kind: pa.DataType) -> bool:
    """Whether cells of this type are lists of single values."""
    kinds = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    return isinstance(kind, kinds) and not pa.types.is_nested(kind.value_type)


def with_struct_fields(table: pa.Table) -> pa.Table:
    """Each field of a struct as a column, such as `device.category`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def in_a_common_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow's functions take no half floats, string views or extension types, such as UUID and JSON."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    if is_list(column.type) and (kind := column.type.value_type) in _UNCOMMON_ENTRIES:
        return column.cast(pa.large_list(_UNCOMMON_ENTRIES[kind]))
    if pa.types.is_float16(column.type):
        distinct, places = np.unique(column.to_numpy(), return_inverse=True)
        return pa.chunked_array([pa.array(distinct.astype(str).astype(float)[places], from_pandas=True)])
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    stored = column.cast(column.type.storage_type)
    if column.type != pa.uuid():
        return stored
    distinct = pc.unique(stored).drop_null()
    spelled = pa.array([str(uuid.UUID(bytes=value)) for value in distinct.to_pylist()], pa.string())
    return spelled.take(pc.index_in(stored, distinct))


def translated(cells: pa.StringArray, table: bytes) -> pa.StringArray:
    """`bytes.translate` of every cell, for a `table` that changes ASCII alone."""
    present, offsets, content = cells.buffers()
    changed = pa.py_buffer(bytes(content or b"").translate(table))
    return pa.Array.from_buffers(cells.type, len(cells), [present, offsets, changed], offset=cells.offset)


def as_strings(column: Column) -> Column:
    """A list is written as in JSON, and a duration as its seconds."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_list(column.type):
        return _lists_as_strings(column)
    if pa.types.is_duration(column.type):
        column = _seconds(column)
    if pa.types.is_floating(column.type):  # Arrow would write ten billion as 1e+10
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        integers = pc.if_else(whole, column, 0).cast(pa.int64(), safe=False)
        return pc.if_else(whole, integers.cast(pa.string()), column.cast(pa.string()))
    if pa.types.is_decimal(column.type):  # Arrow would write 7 as 7.000000000, and 0 as 0E-9
        digits = pc.replace_substring_regex(column.cast(pa.string()), r"^0E.*", "0")
        return pc.replace_substring_regex(digits, r"\.0*$|(\.\d*[1-9])0*$", r"\1")
    return column.cast(pa.string())


def _lists_as_strings(column: Column) -> Column:
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(list(map(_lists_as_strings, column.chunks)), pa.string())
    items, kind = as_strings(column.flatten()), column.type.value_type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        items = pc.binary_join_element_wise(
            '"', pc.replace_substring_regex(items, r'["\\]', r"\\\0"), '"', ""
        )
    starts = np.r_[0, np.cumsum(pc.list_value_length(column).fill_null(0))].astype(np.int32)
    lists = pa.ListArray.from_arrays(starts, items.fill_null("null"), mask=column.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")


def _seconds(durations: Column) -> Column:
    per_second = 1000.0 ** ["s", "ms", "us", "ns"].index(durations.type.unit)
    return pc.divide(durations.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)


def parse_text(column: Column, dates: str | None, setting: str) -> Parsed[Text]:
    if len(column) == 1 and column.type in (pa.string(), pa.large_string(), pa.int64()):
        return _parse_one(column[0].as_py(), column.type, dates, setting)
    return _parse_text(column, dates, setting)


@lru_cache(maxsize=1 << 14)
def _parse_one(value: object, kind: pa.DataType, dates: str | None, setting: str) -> Parsed[Text]:
    """Arrow compiles its patterns at each call, which is half the time of scoring a single row."""
    return _parse_text(pa.array([value], kind), dates, setting)


def _parse_text(column: Column, dates: str | None, setting: str) -> Parsed[Text]:
    if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type) or is_list(column.type):
        column = as_strings(column)
    text = Text.of(column)
    text = text.with_values(respell(as_strings(text.values), dates))
    if dates == "text" or not (unclear := matches(text.values, SLASH_DATE)).any():
        return Parsed(text)
    problem = f"is no {dates} date" if dates else "may have the day or the month first"
    return Parsed(
        text, {f"{problem}. Set {setting}.dates to day_first, month_first or text": text.per_row(unclear)}
    )


def parse_numbers(column: Column, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    """float64, NaN where missing. `12%` is 0.12, and a duration is its seconds.

    With `decimal` unknown, a cell must show which mark it means.
    """
    unreadable = {}
    if pa.types.is_duration(column.type):
        column = _seconds(column)
    if pa.types.is_decimal(column.type):  # by way of its digits, so that 0.3 is the float nearest to 0.3
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
    else:
        text = parse_text(column, "text", setting).value
        plain = _without_ornaments(_durations_as_seconds(text.values, decimal))
        point = matches(plain, _WITH_POINT) & (decimal != ",")
        comma = matches(plain, _WITH_COMMA) & (decimal != ".")
        either = point & comma & matches(plain, "[.,]")
        by_comma = pc.replace_substring(pc.replace_substring(plain, ".", ""), ",", ".")
        spelled = pc.if_else(point, pc.replace_substring(plain, ",", ""), pc.if_else(comma, by_comma, None))
        scale = np.where(matches(text.values, "%$"), 100, 1)
        numbers = text.per_row(np.asarray(spelled.cast(pa.float64())) / scale)
        missing = np.asarray(pc.is_in(pc.utf8_lower(text.values), pc.utf8_lower(pa.array(MISSING_NUMBERS))))
        other_mark = ~(point | comma) & matches(plain, f"{_WITH_POINT}|{_WITH_COMMA}")
        unreadable = {
            f'could have a decimal mark or a thousands mark. Set {setting}.decimal to "." or ","': either,
            f"does not use the file's decimal mark, {decimal!r}. See {setting}.decimal": other_mark,
            "is not a number": ~(point | comma | missing | other_mark),
        }
        unreadable = {cause: text.per_row(mask) for cause, mask in unreadable.items() if mask.any()}
    if (huge := np.abs(numbers) > np.finfo(np.float32).max).any():
        unreadable["is infinite or too large"] = huge
        numbers = np.where(huge, np.nan, numbers)
    return Parsed(numbers, unreadable)


def decimal_evidence(cells: list[str]) -> tuple[int, int, list[str]]:
    """How many cells can only have a decimal point, how many only a comma, and which could have either."""
    plain = _without_ornaments(pa.array(cells, pa.string()))
    point, comma = matches(plain, _WITH_POINT), matches(plain, _WITH_COMMA)
    return np.sum(point & ~comma), np.sum(comma & ~point), plain.filter(point & comma).to_pylist()


def _durations_as_seconds(values: pa.Array, decimal: str | None) -> pa.Array:
    if not (found := pc.match_substring(values, " day")).true_count:
        return values
    parts = pc.extract_regex(values.filter(found), _DURATION).flatten()
    seconds = np.column_stack([part.cast(pa.float64()) for part in parts]) @ [86_400, 3600, 60, 1]
    # An exponent keeps 1.234 from looking like a thousand and more.
    spelled = pa.array(np.char.replace(np.char.mod("%.15e", seconds), ".", decimal or "."), values.type)
    return pc.replace_with_mask(values, found, pc.if_else(np.isnan(seconds), values.filter(found), spelled))


def _without_ornaments(values: pa.Array) -> pa.Array:
    for pattern, replacement in _ORNAMENTS:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values


def label_spelling(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(respell(values)), r"^(-?\d+)[.,]00?$|(.)\.$", r"\1\2")
