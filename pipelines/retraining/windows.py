"""Data windows, and the config that trains on several of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from dateutil.parser import isoparse
from dateutil.relativedelta import relativedelta

from llp_core.errors import InputError
from pipelines.config.load import check_config, with_paths
from pipelines.config.retraining import Period
from pipelines.config.schema import Config
from pipelines.config.sections import Table
from pipelines.runs.folder import input_paths
from pipelines.sources.source import PART_COLUMN
from pipelines.storage import files

ROWS_KEY = "data.path"
_LONGEST_HEADER = 1 << 16
_PLACEHOLDER = re.compile(r"\{window(?::([^{}]+))?\}")
_DIRECTIVES: dict[Period, str] = {"hour": "H", "day": "dejF", "week": "VW", "month": "mbB", "year": "Yy"}
_FIRST_OF: dict[Period, dict[str, int]] = {"month": {"day": 1}, "year": {"month": 1, "day": 1}}


class LateData(InputError):
    """A window's data has not arrived, so the same command may succeed later."""


@dataclass(frozen=True, order=True)
class Window:
    """An hour, day, week from Monday, month or year, in UTC."""

    start: datetime
    period: Period

    @staticmethod
    def around(moment: datetime, period: Period) -> Window:
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        start = datetime(moment.year, moment.month, moment.day, moment.hour if period == "hour" else 0)
        start += relativedelta(days=-start.weekday() * (period == "week"), **_FIRST_OF.get(period, {}))
        return Window(start, period)

    @staticmethod
    def parse(text: str, period: Period, key: str = "--window") -> Window:
        try:
            return Window.around(isoparse(text.strip()), period)
        except (ValueError, OverflowError):
            raise InputError(
                f"{key}: {text!r} is no date. Write it as 2026-03, 2026-03-01 or 2026-03-01T14."
            ) from None

    @property
    def name(self) -> str:
        """Names sort as the windows do."""
        return self.start.isoformat(timespec="hours") if self.period == "hour" else str(self.start.date())

    def earlier(self, windows: int) -> Window:
        return Window(self.start - relativedelta(**{f"{self.period}s": windows}), self.period)

    def fill(self, path: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self.start.strftime(found[1]) if found[1] else self.name, path)


def choose_window(config: Config, asked: str | None, now: datetime | None = None) -> Window:
    """The window around `asked`, or else the last complete one, less `retrain.lag`."""
    paths = windowed_paths(config).values()
    period = config.retrain.every or _finest_period(" ".join(paths))
    if asked is None:
        window = Window.around(now or datetime.now(UTC), period).earlier(1 + config.retrain.lag)
    else:
        window = Window.parse(asked, period)
    if same := [
        path for path in paths if window.fill(path) in {window.earlier(n).fill(path) for n in (1, -1)}
    ]:
        raise InputError(
            f"{same[0]} is the same for one {period} and the next. Give its placeholder a finer format, or "
            "change retrain.every."
        )
    return window


def report_key(index: int) -> str:
    return f"bags[{index}].report.path"


def _tables(config: Config) -> dict[str, Table]:
    return {ROWS_KEY: config.data} | {report_key(index): one for index, one in enumerate(config.reports)}


def table_paths(config: Config, window: Window, windowed: bool = False) -> dict[str, list[str]]:
    """The paths of a window's rows and reports, by config key; or only those with a placeholder."""
    keys = windowed_paths(config) if windowed else _tables(config)
    return {key: list(map(window.fill, input_paths(_tables(config)[key]))) for key in keys}


def has_arrived(pattern: str) -> bool:
    """An export that runs before its data is in leaves an empty file, or a header alone."""
    for file in files.find(pattern):
        if file.size_in_bytes > _LONGEST_HEADER:
            return True
        most = 1 if file.path.lower().endswith((".csv", ".tsv", ".txt")) else 0
        if len(files.read(file.path).strip().splitlines()) > most:
            return True
    return False


def windowed_paths(config: Config) -> dict[str, str]:
    """The training tables' paths that have a placeholder, by config key."""
    windowed = {}
    for key, table in _tables(config).items():
        path = table.path
        if _PLACEHOLDER.search(str(path)):
            if not isinstance(path, str):
                raise InputError(f"{key}: with {{window}}, give one file, folder or glob, not several.")
            windowed[key] = path
    if ROWS_KEY not in windowed:
        raise InputError(
            "data.path has no {window} in it, so every window would train on the same rows. Write it as in "
            "'rows/{window:%Y-%m}.csv'."
        )
    return windowed


def config_for(
    config: Config, windows: Sequence[Window], arrived: Callable[[int, Window], float] | None = None
) -> Config:
    """Reads all of `windows` and holds out bags. The last window fills `evaluate.path`.

    The window's name joins the keys, so that keys which recur stay separate bags, and a bag has the same hash
    in every look-back. A report with no placeholder spans the windows, and must tell them apart itself.
    `arrived` gives the part that is in of one report for one window.
    """
    raw, paths = config.model_dump(mode="json"), windowed_paths(config)

    def by_window(key: str) -> dict[str, str]:
        return {window.name: window.fill(paths[key]) for window in windows}

    raw["data"]["path"] = by_window(ROWS_KEY)
    for index, grouping in enumerate(raw["bags"]):
        report, key = grouping["report"], report_key(index)
        if report and key not in paths:
            if isinstance(report["arrived"], list):
                raise InputError(
                    f"bags[{index}].report.arrived: a list by age needs {{window}} in the report's path. "
                    "For one report of all windows, name a column."
                )
            continue
        if report:
            report["path"] = by_window(key)
            if arrived and report["arrived"] != 1 and not isinstance(report["arrived"], str):
                report["arrived"] = {window.name: arrived(index, window) for window in windows}
        if PART_COLUMN not in grouping["keys"]:
            grouping["keys"].append(PART_COLUMN)
            if report and report["keys"]:
                report["keys"].append(PART_COLUMN)
    raw["evaluate"]["hold_out"] = "bags"
    raw |= {name: with_paths(raw[name], windows[-1].fill) for name in ("features", "evaluate")}
    return check_config(raw, "retrain")


def _finest_period(paths: str) -> Period:
    formats = "".join(given or "%F" for given in _PLACEHOLDER.findall(paths))
    used = set(re.findall(r"%-?(\w)", formats))
    return next((period for period, letters in _DIRECTIVES.items() if used & set(letters)), "day")
