"""Calendar arithmetic. It uses only operators, so NumPy arrays and TensorFlow tensors both pass."""

from bisect import bisect
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

ISO_TIME = (
    r"^(?P<year>\d{4})-(?P<month>0[1-9]|1[0-2])-(?P<day>0[1-9]|[12]\d|3[01])"
    r"(?:[T ](?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.\d*)?)?)?"
    r" ?(?:Z|UTC|(?P<sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?$"
)
DATE_DASHES = (r"(\d\d)(\d\d)$", r"-\1-\2")
"""The rewrite from yyyymmdd to ISO 8601."""
_PACKED_DATE = r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
PACKED = rf"^{_PACKED_DATE}(([01]\d|2[0-3])([0-5]\d){{0,2}})?$"
"""A date in digits alone, perhaps with its hour, minute and second: 20260302, 2026030214."""
PACKED_REWRITES = [
    (rf"^{_PACKED_DATE}$", r"\1-\2-\3"),
    (rf"^{_PACKED_DATE}(\d\d)$", r"\1-\2-\3 \4:00"),
    (rf"^{_PACKED_DATE}(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5"),
    (rf"^{_PACKED_DATE}(\d\d)(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5:\6"),
]
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""The units of a time that is counted from 1970."""
WHOLE_SECONDS = (r"^(\d{9,10})\d{9}$", r"\1000000000")
"""The rewrite that cuts nanoseconds to their second, since a float could round them up to the next."""
PERIODS = ("date", "week", "year_month")
"""The parts that give a date."""
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
HAS_CLOCK = r"\d:\d\d"
_DAY, _DAYS_TO_2100 = 86_400, 47_482
# The formulas count from 1 March of year 0, which puts each leap day at the end of a year.
_DAYS_BEFORE_1970 = 719_468


@dataclass(frozen=True)
class TimePart:
    """A feature that is derived from the timestamp column `source`."""

    source: str
    take: str | None
    modulo: int | None = None
    unit: str = "s"
    """One of `PER_SECOND`, or `packed`."""
    zone: str | None = None
    week_starts: str | None = None
    week_ends: str | None = None

    @property
    def per_second(self) -> int:
        return PER_SECOND.get(self.unit, 1)

    def of(self, seconds: Any) -> Any:
        """The part of these seconds on the local clock. A period gives a date, as the number yyyymmdd."""
        if self.take == "week":
            named = WEEKDAYS.index(self.week_ends or self.week_starts or "monday") + 1
            days_past = part_of(seconds, "weekday") - named
            return part_of(seconds + _DAY * (-days_past % 7 if self.week_ends else -(days_past % 7)), "date")
        if self.take == "year_month":
            return part_of(seconds, "date") // 100 * 100 + 1
        return part_of(seconds, self.take or "")


def seconds_of(parts: dict[str, Any]) -> Any:
    """Seconds since 1970 in UTC, from the groups of `ISO_TIME` as integers, with `sign` 1 or -1."""
    year, month = parts["year"] - (14 - parts["month"]) // 12, (parts["month"] + 9) % 12
    leap_days = year // 4 - year // 100 + year // 400
    days = 365 * year + leap_days + (153 * month + 2) // 5 + parts["day"] - 1 - _DAYS_BEFORE_1970
    return _DAY * days + 3600 * parts["hour"] + 60 * parts["minute"] + parts["second"] - offset_of(parts)


def offset_of(parts: dict[str, Any]) -> Any:
    """The seconds by which a timestamp's own clock is ahead of UTC."""
    return parts["sign"] * (3600 * parts["offset_hours"] + 60 * parts["offset_minutes"])


@cache
def transitions(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The seconds at which the zone's clocks change from 1970 to 2100, and its offsets around them."""
    rules = ZoneInfo(zone)

    def offset(second: int) -> int:
        return int((datetime.fromtimestamp(second, rules).utcoffset() or timedelta()).total_seconds())

    daily = np.array([offset(day * _DAY) for day in range(_DAYS_TO_2100)])
    days = np.flatnonzero(np.diff(daily))

    def has_changed(day: int, second: int) -> bool:
        return bool(offset(day * _DAY + second) != daily[day])

    changes = [
        day * _DAY + bisect(range(_DAY + 1), False, key=partial(has_changed, day)) for day in days.tolist()
    ]
    return np.array(changes, np.int64), np.r_[daily[0], daily[days + 1]]


def part_of(seconds: Any, part: str) -> Any:
    """The year, month, day, weekday or hour; or the date, as the number yyyymmdd."""
    if part == "hour":
        return seconds // 3600 % 24
    if part == "weekday":
        return (seconds // _DAY + 3) % 7 + 1
    quarter_days = 4 * (seconds // _DAY + _DAYS_BEFORE_1970) + 3
    in_century = quarter_days % 146_097 // 4 * 4 + 3
    in_year = 5 * (in_century % 1461 // 4) + 2
    year = 100 * (quarter_days // 146_097) + in_century // 1461 + in_year // 1530
    month, day = (in_year // 153 + 2) % 12 + 1, in_year % 153 // 5 + 1
    return {"year": year, "month": month, "day": day, "date": 10_000 * year + 100 * month + day}[part]
