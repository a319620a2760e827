"""Keys that are times: the periods that a report's dates stand for, and the rules that take rows to them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.parsing import matches
from llp_core.encoding.spelling import respell, rewritten
from llp_core.encoding.time_parts import derive, unit_of
from llp_core.encoding.times import ISO_TIME, PACKED, PACKED_REWRITES, WEEKDAYS, TimePart

_DATE = r"^\d{4}-\d\d-\d\d$"
_ISO_WEEK = r"^\d{4}-?W\d\d$"
_MONTH_NAME = r"(?i)^((?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)[- ](\d{4})$"
_MONTH_NUMBER = r"^((?:19|20)\d\d)[-/M]?(0[1-9]|1[0-2])$"
_MOSTLY = 0.8
_ZONES = (
    *("Europe/London", "Europe/Paris", "Europe/Athens", "Europe/Moscow", "Asia/Dubai", "Asia/Karachi"),
    *("Asia/Kolkata", "Asia/Dhaka", "Asia/Jakarta", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney"),
    *("Australia/Brisbane", "Australia/Adelaide", "Pacific/Auckland", "Africa/Lagos", "Africa/Johannesburg"),
    *("America/Sao_Paulo", "America/Halifax", "America/New_York", "America/Chicago", "America/Denver"),
    *("America/Los_Angeles", "America/Bogota", "America/Mexico_City", "America/Phoenix", "Pacific/Honolulu"),
)
"""The zones that are tried where times seem to be in another zone than a report's days."""


def as_dates(values: pa.Array) -> pa.Array:
    """Days, months and ISO weeks as the dates on which they start. Other values stay as they are."""
    if (are_weeks := matches(values, _ISO_WEEK)).any():
        values = pc.replace_with_mask(
            values, are_weeks, pa.array(map(_monday, values.filter(are_weeks).to_pylist()))
        )
    to_days = [PACKED_REWRITES[0], (_MONTH_NUMBER, r"\1-\2-01"), (_MONTH_NAME, r"1 \1 \2")]
    return respell(rewritten(to_days)(values))


def _monday(week: str) -> str:
    with suppress(ValueError):
        return date.fromisoformat(week).isoformat()
    return week


@dataclass(frozen=True)
class Dates:
    """The distinct values of a column of days, weeks or months."""

    days: np.ndarray
    """Sorted, as `datetime64[D]`."""
    are_spelled_as_periods: bool
    """As `2026-03` and `2026-W10` are, which cannot mean one day."""

    @staticmethod
    def of(values: pa.Array) -> Dates | None:
        """None unless most of the distinct `values` are dates."""
        if not len(values) or matches(as_dates(values[:50]), _DATE).mean() < 0.5:
            return None
        dates = as_dates(values)
        days = pc.strptime(dates.filter(matches(dates, _DATE)), "%Y-%m-%d", "s", error_is_null=True)
        if (
            len(days := np.unique(days.drop_null().to_numpy().astype("datetime64[D]")))
            < _MOSTLY * len(values) - 2
        ):
            return None
        named = matches(values, f"{_ISO_WEEK}|{_MONTH_NUMBER}|{_MONTH_NAME}").mean() > 0.5
        return Dates(days, bool(named)) if len(days) else None

    @property
    def step(self) -> int:
        """The fewest days between two of the dates, or 0 for a single date."""
        return int(np.diff(self.days).min().astype(int)) if len(self.days) > 1 else 0

    @property
    def are_months(self) -> bool:
        """Whether all are first days of their months, or all last days."""
        return any(np.all(one.astype("datetime64[M]") == one) for one in (self.days, self.days + 1))

    @property
    def weekday(self) -> str | None:
        """The day of the week, if all fall on one."""
        weekdays = np.unique((self.days.astype(int) + 3) % 7)
        return WEEKDAYS[weekdays[0]] if len(weekdays) == 1 else None

    def holding(self, dates: pa.Array, rule: TimePart) -> np.ndarray:
        """Which of the `dates` that `rule` gave are among these."""
        days = (
            self.days.astype("datetime64[M]").astype("datetime64[D]")
            if rule.take == "year_month"
            else self.days
        )
        return np.asarray(pc.is_in(dates, pa.array(days.astype(str))))

    def describe(self) -> str:
        if len(self.days) == 1:
            return f"the one date {self.days[0]}"
        if self.are_months:
            return "months"
        if self.step == 7 and self.weekday:
            return f"weeks, named by their {self.weekday.capitalize()}s"
        return "days" if self.step == 1 else f"dates that are {self.step} days apart"


def time_unit(values: pa.Array) -> str | None:
    """The `unit` in which these distinct values are times, if they are."""
    values = values[:1000].filter(~matches(values[:1000], "^(NA)?$"))
    for pattern, unit in ((ISO_TIME, "s"), (PACKED, "packed")):
        if len(values) and matches(values, pattern).all():
            return unit
    is_counted = len(values) and matches(values, r"^\d{9,19}(\.\d*)?$|^\d\.\d+e\+\d\d$").all()
    return unit_of(values.cast(pa.float64()).to_numpy()) if is_counted else None


def rules_to(theirs: Dates, ours: pa.Array, rows: np.ndarray) -> dict[TimePart, float]:
    """The rules that could take `ours` to `theirs`, each with the part of the rows that would then match.

    `ours` are distinct times, and `rows` counts the rows with each.
    """
    if not (unit := time_unit(ours)):
        return {}
    periods = [TimePart("", "date", unit=unit)] * (theirs.step <= 1 and not theirs.are_spelled_as_periods)
    if theirs.are_months and theirs.step <= 31:
        periods.append(TimePart("", "year_month", unit=unit))
    if theirs.weekday and theirs.step in (0, 7) and not (theirs.are_months and theirs.are_spelled_as_periods):
        periods.append(TimePart("", "week", unit=unit, week_starts=theirs.weekday))
        periods += [TimePart("", "week", unit=unit, week_ends=theirs.weekday)] * (
            not theirs.are_spelled_as_periods
        )
    rows = rows * ~matches(ours, "^(NA)?$")

    def matched(rule: TimePart) -> float:
        dates = derive(ours, rule, None, "").value
        return float(rows @ dates.per_row(theirs.holding(dates.values, rule)) / max(rows.sum(), 1e-9))

    found = {rule: matched(rule) for rule in periods}
    for rule in periods if max(found.values(), default=0) > 0 else ():
        zoned = (
            replace(rule, zone=zone) for zone in _likely_zones(ours, rule, theirs, found[rule] > 1 - 1e-9)
        )
        found |= {one: matched(one) for one in zoned}
    # One date could name any period, so there it takes all the rows to suggest a week or a month.
    return {
        rule: part for rule, part in found.items() if part > 0.95 * (not theirs.step and rule.take != "date")
    }


def _likely_zones(ours: pa.Array, rule: TimePart, theirs: Dates, all_match: bool) -> Iterator[str]:
    """The first zone whose midnights the times are, or in which they just fill the report's periods."""
    counted = derive(ours, TimePart("", None, 1 << 40, rule.unit), None, "").value.values
    seconds = np.sort(counted.filter(matches(counted, ".")).cast(pa.int64()).to_numpy())
    if not np.any(seconds % 86_400) or matches(ours[:1000], r"[+-]\d\d:?\d\d$").any():
        return  # they are dates, or state their zone
    spread = seconds[np.linspace(0, len(seconds) - 1, 24).astype(int)].tolist()
    clocks = {zone: [datetime.fromtimestamp(one, ZoneInfo(zone)) for one in spread] for zone in _ZONES}
    midnights = [zone for zone, times in clocks.items() if all(one.time() == time() for one in times)]
    if midnights or all_match:
        yield from midnights[:1]
        return

    def slack(zone: str) -> float:
        """The seconds of the first and the last day that have no rows, if both days are in the report."""
        first, last = ends = clocks[zone][0], clocks[zone][-1]
        dates = derive(pa.array([str(one.date()) for one in ends]), replace(rule, unit="s"), None, "").value
        gaps = [(one - one.replace(hour=0, minute=0, second=0)).total_seconds() for one in (first, last)]
        return gaps[0] + 86_400 - gaps[1] if theirs.holding(dates.values, rule).all() else np.inf

    if np.isfinite(slack(tightest := min(_ZONES, key=slack))):
        yield tightest


def stated(rule: TimePart) -> dict[str, str]:
    """The keys of a `derived` rule, but for `from`."""
    keys = {
        "take": rule.take,
        "week_starts": rule.week_starts,
        "week_ends": rule.week_ends,
        "zone": rule.zone,
    }
    return {name: value for name, value in (keys | {"unit": rule.unit * (rule.unit != "s")}).items() if value}


def meaning_of(rule: TimePart) -> str:
    period = {"date": "a day", "year_month": "a month"}.get(
        str(rule.take), f"the week that {'ends' if rule.week_ends else 'starts'} on its date"
    )
    return f"a line covers {period}" + f" in {rule.zone}" * bool(rule.zone)
