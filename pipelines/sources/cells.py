"""Cells as weights, labels and times. Each parser also says which cells it cannot read."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.base_score import base_score_faults
from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import (
    Column,
    Parsed,
    as_strings,
    label_spelling,
    matches,
    parse_numbers,
    parse_text,
)
from llp_core.encoding.spelling import SLASH_DATE
from llp_core.encoding.times import (
    DATE_DASHES,
    HAS_CLOCK,
    ISO_TIME,
    offset_of,
    part_of,
    seconds_of,
    transitions,
)
from pipelines.config.sections import Derived, Label
from pipelines.sources.source import Fault, RawTable

UNLABELLED = -1
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f", "-1")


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


def parse_base_scores(column: Column, link: str, decimal: str | None, setting: str) -> Parsed[np.ndarray]:
    parsed = parse_numbers(column, decimal, setting)
    return Parsed(parsed.value, {**base_score_faults(parsed.value, link), **parsed.unreadable})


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
    (seconds, offsets), unreadable = parsed.value, dict(parsed.unreadable)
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
    if rule.zone:
        changes, zone_offsets = transitions(rule.zone)
        offsets = np.where(np.isnan(offsets), 0, zone_offsets[np.searchsorted(changes, whole, "right")])
    local = whole + np.nan_to_num(offsets).astype(np.int64)
    numbers = part_of(local, rule.take) if rule.take else whole % (rule.modulo or 1)
    text = Text.of(pa.array(numbers, mask=missing))
    values = text.values.cast(pa.string()).fill_null("")
    if rule.take == "date":
        values = pc.replace_substring_regex(values, *DATE_DASHES)
    return Parsed(Text(values, text.codes), unreadable)


def _parse_seconds(
    column: Column, rule: Derived, dates: str | None, setting: str
) -> Parsed[tuple[np.ndarray, np.ndarray]]:
    """Seconds in UTC, and the offset that each cell states: NaN for a bare date, which no zone moves."""
    per_second = 1000 if rule.unit == "ms" else 1
    try:
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
        if np.all(np.abs(numbers) <= 2.0**53, where=~np.isnan(numbers)):
            return Parsed((numbers / per_second, np.zeros(len(numbers))))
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
    offsets = text.per_row(offset_of(parts)).astype(float)
    if rule.zone:  # respelled, midnight in UTC looks like a bare date
        has_clock = matches(as_strings(column).fill_null(""), HAS_CLOCK)
        offsets[text.per_row(groups.is_valid()) & ~has_clock] = np.nan
    return Parsed((text.per_row(seconds), offsets), {**parsed.unreadable, **cause})


def faults_of(raw: RawTable, column: str, unreadable: Mapping[str, np.ndarray]) -> list[Fault]:
    """`unreadable` has a mask of the rows for each cause."""
    return [
        Fault(raw.lines[rows], as_strings(raw.table[column].filter(rows)).combine_chunks(), column, cause)
        for cause, rows in unreadable.items()
    ]
