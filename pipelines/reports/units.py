"""Columns in which a report states the unit or the scale of its figures, as statistical offices do."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from llp_core.errors import InputError
from llp_core.reports.settings import PER_ROW
from pipelines.config.report import ReportFile
from pipelines.reports.sheet import Sheet
from pipelines.sources.source import plain_name

_NAMES_A_UNIT = re.compile(r"unit|uom|scal(e|ar|ing)|mult|measure|magnitude|einheit")
_MOST_VALUES = 8
_MEANINGS = (
    (r".*\bper (?:1[ ,.]?000[ ,.]?000|million)\b.*", True, 1e6),
    (r".*\bper (?:100[ ,.]?000|100k|hundred thousand)\b.*|p_hthab", True, 1e5),
    (r".*\bper 10[ ,.]?000\b.*", True, 1e4),
    (r".*\bper (?:1[ ,.]?000|thousand|mille)\b.*|\u2030|p_thab", True, 1e3),
    (r"%|pct|pc(_\w+)?|(in )?(per ?cent(age)?s?|prozent|pourcentage)( of .*)?", True, 100.0),
    (r"(in )?(hundreds)( of .*)?", False, 1e-2),
    (r"(in )?(thousands?|tausend|milliers)( .*)?|.*\((in )?thousands\)|ths(_\w+)?|'?000'?s", False, 1e-3),
    (r"(in )?(millions?)( .*)?|.*\((in )?millions\)|mio(_\w+)?", False, 1e-6),
    (r"(in )?(billions?)( .*)?", False, 1e-9),
)


class StatedUnit(NamedTuple):
    column: str
    value: str
    is_rate: bool
    scale: float
    """The value for `report.scale`. For a rate it is the figure for all the rows, so 100 for a percentage."""

    def setting(self) -> str:
        if self.is_rate and self.scale == 100:
            return "`percent:`"
        return f"`proportion:` with `scale: {self.scale:g}`" if self.is_rate else f"`scale: {self.scale:g}`"


def stated_unit(columns: Iterable[tuple[str, pa.ChunkedArray]], path: str) -> StatedUnit | None:
    """What the lines of data say of their own figures. Raises if they are in different units."""
    for name, cells in columns:
        is_named = bool(_NAMES_A_UNIT.search(plain_name(name)))
        if len(values := pc.unique(cells)) > (_MOST_VALUES if is_named else 1):
            continue
        meanings = {_meaning(name, value): value for value in values.to_pylist() if value}
        if len(meanings) > 1:
            raise InputError(
                f"{path} has figures in different units: its column {name!r} says "
                f"{' and '.join(map(repr, meanings.values()))}. Pick one with `where`, or convert them with "
                "`query`."
            )
        for meaning, value in meanings.items():
            if meaning:
                return StatedUnit(name, value, *meaning)
    return None


def unit_doubts(sheet: Sheet, report: ReportFile, key: str) -> list[str]:
    """A warning if the file states another unit than the config does."""
    layout, request = sheet.export.parts[0].layout, sheet.export.source.request
    if len(layout.names) <= len(request.file_columns) and not report.where and not report.query:
        return []
    others = ((name, cells) for name, cells in sheet.cells() if name not in request.verbatim)
    if not (stated := stated_unit(others, path := str(sheet.lines["file"][0]))):
        return []
    scale = report.scale * (100 if report.unit == "percent" else 1)
    if scale == stated.scale and (report.unit in PER_ROW or not stated.is_rate):
        return []
    return [
        f"the column {stated.column!r} of {path} says {stated.value!r}, so {key} may need {stated.setting()}."
    ]


def _meaning(column: str, value: str) -> tuple[bool, float] | None:
    if plain_name(column) in ("unit_mult", "unit_multiplier") and value in ("2", "3", "6", "9"):
        return False, 10.0 ** -int(value)  # SDMX gives a power of ten
    found = ((rate, scale) for pattern, rate, scale in _MEANINGS if re.fullmatch(pattern, value.lower()))
    return next(found, None)
