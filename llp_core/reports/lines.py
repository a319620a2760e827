"""A report as an Arrow table with one line for each group.

| Column | Holds |
|---|---|
| `hash`, `key` | The group's keys |
| `file`, `line` | Where the line was read. A table in memory has 0 for every `line` |
| `low`, `high`, `hidden` | [lines, columns]: the ends of each figure, and whether it is marked as withheld |
| `size` | The number of rows that the line is about, or NaN |
| `rounding` | The unit of the last digit, if the figures stand for more digits than they show |
| `noise` | The standard deviation or the scale of the noise |
| `arrived` | The part of the true figure that is in so far |
| `terms` | How many lines of the file the line adds up |
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import Column
from llp_core.errors import InputError
from llp_core.reports.cells import Cells, parse_cells
from llp_core.reports.keys import shown
from llp_core.reports.settings import PER_ROW, ReportSettings

Unreadable = list[tuple[str, str, np.ndarray]]
"""Each entry is a column's name, a cause, and a mask of the lines."""


def place_of(lines: pa.Table, position: int) -> str:
    file, line = lines["file"][position], lines["line"][position].as_py()
    return f"{file} line {line}" if line else f"{file} at {shown(lines['key'][position].as_py())}"


def read_figures(
    table: pa.Table | Mapping[str, Column],
    names: Sequence[str],
    report: ReportSettings,
    key: str,
    decimal: Callable[[str], str | None] = lambda name: ".",
) -> tuple[dict[str, np.ndarray], Unreadable]:
    """The columns of a table of lines that come from its figures, and flags that say what its cells hold.

    `names` are the columns of `table` with the totals. `key` is the report's name in messages, and
    `decimal` gives a column's decimal mark.
    """
    unreadable: Unreadable = []

    def read(name: str, unit: str, markers: Mapping[str, str]) -> Cells:
        parsed = parse_cells(table[name], unit, decimal(name), key, markers, whole=not report.fractional)
        unreadable.extend((name, cause, mask) for cause, mask in parsed.unreadable.items())
        return parsed.value

    def read_plain(name: str, unit: str) -> tuple[Cells, np.ndarray]:
        cells = read(name, unit, dict.fromkeys(report.markers, "unknown"))
        return cells, np.where(cells.low == cells.high, cells.low, np.nan)

    figures = [read(name, report.unit, report.markers) for name in names]
    low, high, hidden = (
        np.column_stack([getattr(cells, end) for cells in figures]) for end in ("low", "high", "hidden")
    )
    sizes, described = np.full(len(low), np.nan), list(figures)
    if report.size:
        cells, sizes = read_plain(report.size, "count")
        described.append(cells)
    if isinstance(width := report.noise.width, str):
        noise = read_plain(width, report.unit)[1] / report.scale
        is_lacking = ~(noise >= 0) & np.any(low == high, axis=1)
        unreadable.append((width, "is not the size of a noise, which is a number of 0 or more", is_lacking))
    else:
        noise = np.full(len(low), width)
    if isinstance(report.arrived, str):
        arrived = read_plain(report.arrived, "proportion")[1]
        is_lacking = ~((arrived > 0) & (arrived <= 1)) & np.any(np.isfinite(low) | np.isfinite(high), axis=1)
        unreadable.append((report.arrived, "is not a part that has arrived, above 0 and up to 1", is_lacking))
    elif isinstance(report.arrived, Mapping):
        parts = Text.of(table["_part"])
        arrived = np.array([report.arrived.get(name, 1.0) for name in parts.values.to_pylist()])[parts.codes]
    else:
        arrived = np.full(len(low), float(report.arrived))
    is_rounded = report.unit in PER_ROW or report.scale < 1
    columns = {
        "size": sizes,
        "rounding": np.full(len(low), is_rounded * min(cells.rounding for cells in figures) / report.scale),
        "noise": np.fmax(noise, 0),
        "arrived": np.where(arrived > 0, arrived, np.nan),
        "terms": np.ones(len(low)),
        "low": low / report.scale,
        "high": high / report.scale,
        "hidden": hidden,
        "has_figure": np.any([cells.has_figure for cells in described], axis=0),
        "is_blank": np.all([cells.is_blank for cells in described], axis=0),
        "is_unexplained": np.any([cells.unexplained for cells in figures], axis=0),
        "has_percent_signs": np.full(len(low), any(cells.has_percent_signs for cells in figures)),
    }
    return columns, [entry for entry in unreadable if entry[2].any()]


def check_unique(lines: pa.Table, hashes: np.ndarray, key: str, cure: Callable[[], str]) -> None:
    """Raises if two lines have the same hash. `cure` is asked only if their keys are spelled alike."""
    if np.all(np.diff(np.sort(hashes))):
        return
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    position = int(np.argmax(first[inverse] != np.arange(len(hashes))))
    original = first[inverse[position]]
    is_alike = lines["key"][position] == lines["key"][original]
    raise InputError(
        f"{place_of(lines, position)}: the key {shown(lines['key'][position].as_py())} is also on "
        f"{place_of(lines, original) if lines['line'][original].as_py() else 'an earlier line'}. "
        + (cure() if is_alike else f"If letter case tells them apart, set {key}.match_case.")
    )
