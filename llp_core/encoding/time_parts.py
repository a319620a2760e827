"""A part of each timestamp, such as its hour, as a categorical column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import Column, Parsed, as_strings, matches, parse_text
from llp_core.encoding.spelling import SLASH_DATE, rewritten
from llp_core.encoding.times import (
    DATE_DASHES,
    HAS_CLOCK,
    ISO_TIME,
    PACKED,
    PACKED_REWRITES,
    PER_SECOND,
    PERIODS,
    WHOLE_SECONDS,
    TimePart,
    offset_of,
    seconds_of,
    transitions,
)

_FEW_TIMES = 3
"""Fewer distinct counts of seconds than this may all look like packed hours by chance."""
_FIRST_MONTHS = 1e7
"""A time that comes to fewer seconds since 1970 than this is in a larger unit than stated."""
_USUAL_SECONDS = (5e8, 2.5e9)


def unit_of(numbers: np.ndarray) -> str | None:
    """The unit in which all of these counts since 1970 fall between 1985 and 2049."""
    first, last = _USUAL_SECONDS
    fitting = (
        unit for unit, per in PER_SECOND.items() if first < numbers.min() / per <= numbers.max() / per < last
    )
    return next(fitting, None)


def derive(column: Column, rule: TimePart, dates: str | None, setting: str) -> Parsed[Text]:
    """The part or the remainder of each timestamp, as text."""
    unreadable = {}
    if rule.unit == "packed":
        digits = parse_text(column, "text", setting).value
        column = rewritten(PACKED_REWRITES)(digits.values).take(digits.codes)
        if (misfits := matches(column, r"^-?[\d.]+$")).any():
            unreadable["is no packed time such as 20260302 or 2026030214"] = misfits
    parsed = _parse_seconds(column, rule, dates, setting)
    (seconds, offsets), unreadable = parsed.value, unreadable | dict(parsed.unreadable)
    if rule.take:
        doubtful = (np.abs(seconds) > 1e11) | ((seconds >= 19000101) & (seconds <= 21001231))
        doubtful |= (
            (rule.unit in ("us", "ns")) & (seconds > 0) & (seconds < _FIRST_MONTHS) & (rule.take != "hour")
        )
        if doubtful.any():
            unit = unit_of(seconds[doubtful] * rule.per_second)
            cure = f"Set `unit: {unit}`" if unit else "Set `unit` to s, ms, us, ns, or packed for 20260302"
            unreadable[f"is unlikely as a time since 1970 in `unit: {rule.unit}`. {cure}"] = doubtful
        if rule.unit == "s" and _are_packed_hours(column, seconds):
            unreadable["looks like a date and an hour, not seconds. Set `unit: packed`"] = ~np.isnan(seconds)
        # Seconds since midnight do have an hour, but come as whole numbers.
        serial = (seconds >= 20_000) & (seconds < 80_000)
        if serial.any() and (serial := serial & ((rule.take != "hour") | (seconds % 1 > 0))).any():
            unreadable["looks like a spreadsheet's count of days. Format the column as dates"] = serial
    missing = np.isnan(seconds)
    whole = np.where(missing, 0, np.floor(seconds).clip(-(2.0**53), 2.0**53)).astype(np.int64)
    if rule.zone:
        changes, zone_offsets = transitions(rule.zone)
        offsets = np.where(np.isnan(offsets), 0, zone_offsets[np.searchsorted(changes, whole, "right")])
    local = whole + np.nan_to_num(offsets).astype(np.int64)
    numbers = rule.of(local) if rule.take else whole % (rule.modulo or 1)
    text = Text.of(pa.array(numbers, mask=missing))
    values = text.values.cast(pa.string()).fill_null("")
    if rule.take in PERIODS:
        values = pc.replace_substring_regex(values, *DATE_DASHES)
    return Parsed(Text(values, text.codes), unreadable)


def _parse_seconds(
    column: Column, rule: TimePart, dates: str | None, setting: str
) -> Parsed[tuple[np.ndarray, np.ndarray]]:
    """Seconds in UTC, and the offset that each cell states: NaN for a bare date, which no zone moves."""
    per_second = rule.per_second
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
    number = r"^-?\d{1,19}(\.\d*)?(e\+\d\d)?$" if rule.take or per_second > 1000 else r"^-?\d{1,15}(\.\d*)?$"
    numbers = pc.if_else(matches(values, number), values, None)
    if rule.unit == "ns":
        numbers = pc.replace_substring_regex(numbers, *WHOLE_SECONDS)
    numbers = numbers.cast(pa.float64())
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


def _are_packed_hours(column: Column, seconds: np.ndarray) -> bool:
    """Whether all are like 2026030214, which would pass for a second of the year 2034."""
    if not np.all((seconds > 19e8) & (seconds < 21e8), where=~np.isnan(seconds)):
        return False
    written = parse_text(column, "text", "").value.values
    written = written.filter(~matches(written, "^(NA)?$"))
    return len(written) >= _FEW_TIMES and bool(matches(written, PACKED).all())
