"""What cells mean: text, numbers, labels and times. Each parser also says which cells it cannot read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.spelling import SLASH_DATE, respell
from llp_core.encoding.times import DATE_DASHES, ISO_TIME, part_of, seconds_of
from pipelines.config.sections import Derived, Label

MISSING_NUMBERS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?", "-"]
UNLABELLED = -1
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f", "-1")
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$"
_ORNAMENTS = (
    (r"\x{2212}", "-"),
    (r"^(-?)[$€£] ?|[ \x{A0}\x{202F}]?[%$€£]$", r"\1"),
    (r"\b[ '\x{A0}\x{202F}\x{2019}](\d{3})\b", r"\1"),
    ("^true$", "1"),
    ("^false$", "0"),
)

Value = TypeVar("Value")
Column: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Parsed(Generic[Value]):
    value: Value
    unreadable: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each cause, a mask of the rows."""


def matches(values: Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(values, pattern))


def as_strings(column: Column) -> Column:
    if pa.types.is_floating(column.type):  # Arrow would write ten billion as 1e+10
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        integers = pc.if_else(whole, column, 0).cast(pa.int64(), safe=False)
        return pc.if_else(whole, integers.cast(pa.string()), column.cast(pa.string()))
    return column.cast(pa.string())


def parse_text(column: Column, dates: str | None, setting: str) -> Parsed[Text]:
    if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
        column = as_strings(column.cast(getattr(column.type, "value_type", pa.string())))
    text = Text.of(column)
    text = text.with_values(respell(as_strings(text.values), dates))
    if dates == "text" or not (unclear := matches(text.values, SLASH_DATE)).any():
        return Parsed(text)
    problem = f"is no {dates} date" if dates else "may have the day or the month first"
    return Parsed(
        text, {f"{problem}. Set {setting}.dates to day_first, month_first or text": text.per_row(unclear)}
    )


def parse_numbers(column: Column, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    """float64, NaN where missing. `12%` is 0.12. With `decimal` unknown, a cell must show which it means."""
    unreadable = {}
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
    else:
        text = parse_text(column, "text", setting).value
        plain = _without_ornaments(text.values)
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


def parse_weights(column: Column, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    parsed = parse_numbers(column, decimal, setting)
    weights = parsed.value
    refused = {
        "is no weight. Write 1 for a single row, or 0 to leave it out": np.isnan(weights),
        "is negative, and a weight is a number of rows": weights < 0,
    }
    unreadable = {**parsed.unreadable, **{cause: rows for cause, rows in refused.items() if rows.any()}}
    # Records keep weights as float32, in which anything smaller is 0.
    return Parsed(np.where(weights < np.finfo(np.float32).tiny, 0.0, weights), unreadable)


def decimal_evidence(cells: list[str]) -> tuple[int, int, list[str]]:
    """How many cells can only have a decimal point, how many only a comma, and which could have either."""
    plain = _without_ornaments(pa.array(cells, pa.string()))
    point, comma = matches(plain, _WITH_POINT), matches(plain, _WITH_COMMA)
    return np.sum(point & ~comma), np.sum(comma & ~point), plain.filter(point & comma).to_pylist()


def _without_ornaments(values: pa.Array) -> pa.Array:
    for pattern, replacement in _ORNAMENTS:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values


def label_spelling(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(respell(values)), r"^(-?\d+)[.,]00?$|(.)\.$", r"\1\2")


def parse_labels(column: Column, label: Label, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    """The class of each row, from 0, or `UNLABELLED`."""
    if label.is_numeric:
        parsed = parse_numbers(column, decimal, setting)
        numbers = parsed.value
        positive = numbers > label.above if label.above is not None else numbers >= label.at_least
        return Parsed(np.where(np.isnan(numbers), UNLABELLED, positive).astype(np.int16), parsed.unreadable)

    text = parse_text(column, "text", setting).value
    values = label_spelling(text.values)

    def among(*names: str) -> np.ndarray:
        return np.asarray(pc.is_in(values, label_spelling(pa.array(names))))

    missing = among("", "na")
    if label.classes:
        classes = (
            pc.index_in(values, label_spelling(pa.array(label.classes))).fill_null(UNLABELLED).to_numpy()
        )
        cause = f"is none of label.classes, {list(label.classes)}"
    elif label.positive is None:
        classes = np.select([among(*_YES), among(*_NO)], [1, 0], UNLABELLED)
        cause = "is not 0/1, yes/no or true/false. Set label.positive, label.above or label.classes"
    else:
        name = label_spelling(pa.array([str(label.positive)]))[0].as_py()
        # A lone letter may be a class of its own, so only the words and 0/1 stand for one another.
        positive = among(*next((words[:3] for words in (_YES, _NO) if name in words[:3]), (name,)))
        classes, cause = np.select([positive, ~missing], [1, 0], UNLABELLED), ""
    unknown = (classes == UNLABELLED) & ~missing
    return Parsed(
        text.per_row(classes.astype(np.int16)), {cause: text.per_row(unknown)} if unknown.any() else {}
    )


def derive(column: Column, rule: Derived, dates: str | None, setting: str) -> Parsed[Text]:
    """The part or the remainder of each timestamp, as text."""
    parsed = _parse_seconds(column, rule, dates, setting)
    seconds, unreadable = parsed.value, dict(parsed.unreadable)
    if rule.take:
        doubtful = (np.abs(seconds) > 1e11) | ((seconds >= 19000101) & (seconds <= 21001231))
        if doubtful.any():
            cause = "is unlikely as seconds since 1970. Write dates as 2024-03-01, or set `unit: ms`"
            unreadable[cause] = doubtful
        # Seconds since midnight do have an hour, but come as whole numbers.
        serial = (seconds >= 20_000) & (seconds < 80_000)
        if serial.any() and (serial := serial & ((rule.take != "hour") | (seconds % 1 > 0))).any():
            unreadable["looks like a spreadsheet's count of days. Format the column as dates"] = serial
    missing = np.isnan(seconds)
    whole = np.where(missing, 0, np.floor(seconds)).astype(np.int64)
    numbers = part_of(whole, rule.take) if rule.take else whole % (rule.modulo or 1)
    text = Text.of(pa.array(numbers, mask=missing))
    values = text.values.cast(pa.string()).fill_null("")
    if rule.take == "date":
        values = pc.replace_substring_regex(values, *DATE_DASHES)
    return Parsed(Text(values, text.codes), unreadable)


def _parse_seconds(column: Column, rule: Derived, dates: str | None, setting: str) -> Parsed[np.ndarray]:
    per_second = 1000 if rule.unit == "ms" else 1
    try:
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
        if np.all(np.abs(numbers) <= 2.0**53, where=~np.isnan(numbers)):
            return Parsed(numbers / per_second)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass  # dates, or numbers among blanks
    parsed = parse_text(column, dates, setting)
    text, values = parsed.value, parsed.value.values
    groups = pc.extract_regex(values, ISO_TIME)
    parts = {}
    for name, group in zip(groups.type.names, groups.flatten(), strict=True):
        digits = (
            pc.binary_join_element_wise(group, "1", "") if name == "sign" else pc.utf8_lpad(group, 1, "0")
        )
        parts[name] = pc.utf8_ltrim(digits, "+").cast(pa.int64()).fill_null(0).to_numpy()
    numbers = pc.if_else(matches(values, r"^-?\d{1,15}(\.\d*)?$"), values, None).cast(pa.float64())
    seconds = np.where(np.asarray(groups.is_valid()), seconds_of(parts), np.asarray(numbers) / per_second)
    unknown = np.isnan(seconds) & ~matches(
        values, f"^(NA)?$|{SLASH_DATE}" if parsed.unreadable else "^(NA)?$"
    )
    cause = {"is neither a date nor a number of seconds": text.per_row(unknown)} if unknown.any() else {}
    return Parsed(text.per_row(seconds), {**parsed.unreadable, **cause})
