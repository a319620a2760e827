"""Which of a report's columns are keys shared with the rows, which hold the totals, and which the sizes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from llp_core.errors import InputError
from pipelines.config.report import UNITS
from pipelines.drafting.columns import Column
from pipelines.drafting.sampling import Sample
from pipelines.drafting.writing import Noted
from pipelines.reports.cells import Cells, parse_cells
from pipelines.reports.keys import key_hashes
from pipelines.reports.table import JUST_TOTAL
from pipelines.sources.cells import matches
from pipelines.sources.source import plain_name

_SIZE = re.compile(r"^(n|total|size|rows|population|denominator|impressions)$|(^|_)(size|rows)$")
_PERCENT = re.compile(r"%|(^|[\W_])(percent|percentage|pct)($|[\W_])")
_SHARE = re.compile(r"(^|[\W_])(rate|share|proportion|ratio|fraction|ctr|cvr)($|[\W_])")
_REMAINDER = r"(?i)^\W*(all )?others?\W*$"
_MOSTLY = 0.8


def draft_report(
    sample: Sample,
    rows: Mapping[str, Column],
    rows_are_whole: bool,
    keys: Sequence[str],
    given: Mapping[str, Any],
) -> tuple[list[str], dict[str, Any]]:
    """The rows' key columns, and the keys of `report`. `keys` and `given` are what the user has stated."""
    is_totals = np.any([matches(cells, JUST_TOTAL) for cells in sample.columns.values()], axis=0)
    is_totals[1:-1] = False
    sample = replace(
        sample, columns={name: cells.filter(~is_totals) for name, cells in sample.columns.items()}
    )
    report = _Report(sample, rows, rows_are_whole)
    pairs = report.stated_keys(keys, given.get("keys")) if keys else report.find_keys(given)
    settings: dict[str, Any] = {}
    if any(plain_name(ours) != plain_name(theirs) for theirs, ours in pairs.items()):
        settings["keys"] = Noted(list(pairs), "its names for the keys above; check them")
    settings |= report.totals(pairs, given)
    first, ours = next(iter(pairs.items()))
    others = report.lines[first].text.values.filter(matches(report.lines[first].text.values, _REMAINDER))
    if len(others) == 1 and not rows[ours].share_matching(_REMAINDER):
        settings["remainder"] = Noted(others[0].as_py(), "this line covers the groups that are not listed")
    return list(pairs.values()), settings


@dataclass(frozen=True)
class _Report:
    sample: Sample
    rows: Mapping[str, Column]
    rows_are_whole: bool

    @cached_property
    def lines(self) -> dict[str, Column]:
        lines = {name: Column.of(name, self.sample) for name in self.sample.columns}
        return {name: column for name, column in lines.items() if column.distinct}

    @cached_property
    def cells(self) -> dict[str, Cells]:
        """The columns that could be totals or sizes."""
        decimal, key = self.sample.layout.decimal, self.sample.key
        parsed = {
            name: parse_cells(self.sample.columns[name], "proportion", decimal, key) for name in self.lines
        }
        readable = {name: one.value for name, one in parsed.items() if not one.unreadable}
        return {name: cells for name, cells in readable.items() if np.any(cells.low == cells.high)}

    def stated_keys(self, keys: Sequence[str], theirs: Sequence[str] | None) -> dict[str, str]:
        by_name = {plain_name(name): name for name in self.lines}
        named = [by_name.get(plain_name(name)) for name in theirs or keys]
        if None in named or len(named) != len(keys):
            raise InputError(
                f"{self.sample.path} has the columns {list(self.lines)}. Name its own for the keys "
                f"{list(keys)}, in that order, with --set 'report.keys=[a, b]'."
            )
        return dict(zip(map(str, named), keys, strict=True))

    def find_keys(self, given: Mapping[str, Any]) -> dict[str, str]:
        """The report's name to the rows' name: by name, and then by values until no two lines share a key."""
        by_name = {plain_name(name): name for name in self.rows}
        free = [name for name in self.lines if name not in [given.get(role) for role in (*UNITS, "size")]]
        pairs = {name: by_name[plain_name(name)] for name in free if plain_name(name) in by_name}
        pairs = {name: ours for name, ours in pairs.items() if not self._adds_up(name, ours, pairs)}
        for name in sorted(free, key=lambda name: name in self.cells):
            if name in pairs or (name in self.cells and self._tell_lines_apart(pairs)):
                continue
            shares = {ours: self._overlap(name, ours) for ours in self.rows if ours not in pairs.values()}
            best = max(shares, key=lambda ours: sum(shares[ours]), default="")
            if best and min(shares[best]) >= (0.5 if name in self.cells else 0.1):
                pairs[name] = best
        if not self._tell_lines_apart(pairs):
            found = (
                f"Its lines repeat on the shared columns {list(pairs)}" if pairs else "No column is shared"
            )
            raise InputError(
                f"Cannot tell how {self.sample.path} joins to the rows. {found}. Name the rows' key "
                "columns with --key and, where the report's names differ, those with --set "
                "'report.keys=[a, b]'."
            )
        return {name: pairs[name] for name in self.lines if name in pairs}

    def totals(self, pairs: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, Any]:
        stated = [given[unit] for unit in UNITS if unit in given]
        left = [name for name in self.cells if name not in (*pairs, *stated)]
        settings: dict[str, Any] = {}
        if size := given.get("size") or self._find_size(pairs, left, needs_total=not stated):
            settings["size"] = Noted(size, "the number of rows in each group")
            left = [name for name in left if name != size]
        if stated:
            return settings
        counts = [name for name in left if self._unit(name) == "count"]
        whole = self.cells[size].low if size in self.cells else self._held(pairs)
        if len(counts) > 1 and _agree(sum(self.cells[name].low for name in counts), whole):
            positive = ", of which the second is the positive one" * (len(counts) == 2)
            return {
                "count": Noted(counts, f"they add up to the group, so each is a class{positive}")
            } | settings
        if len(chosen := counts or left) != 1:
            doubts = [f" In {one.name!r}, {one.doubt}." for one in self.lines.values() if one.doubt]
            raise InputError(
                f"Cannot tell which column of {self.sample.path} holds the totals; besides the keys "
                f"{list(pairs)} it has numbers in {left}.{''.join(doubts)} Name it with --count, or "
                "with --set report.proportion=COLUMN or report.percent=COLUMN."
            )
        name, cells = chosen[0], self.cells[chosen[0]]
        note = "the total to learn from"
        if np.any(np.isinf(cells.low) & np.isinf(cells.high)):
            note += "; some are blank or hidden: if the publisher hides small counts, add `hidden_below`"
        shown = cells.low[cells.low == cells.high]
        if self._unit(name) == "count" and np.any((shown % 1 != 0) | (shown < 0)) and "noise" not in given:
            raise InputError(
                f"{self.sample.path}: {name!r} has fractions or negative numbers. If they are noisy, add "
                "--set report.noise.gaussian=DEVIATION; if percentages, --set report.percent=COLUMN."
            )
        return {self._unit(name): Noted(name, note)} | settings

    def _find_size(self, pairs: Mapping[str, str], left: Sequence[str], needs_total: bool) -> str | None:
        if len(left) <= needs_total:
            return None
        held = self._held(pairs)
        by_count = (name for name in left if _agree(self.cells[name].low, held))
        return next(by_count, None) or next((name for name in left if _SIZE.search(plain_name(name))), None)

    def _held(self, pairs: Mapping[str, str]) -> np.ndarray:
        """The number of sampled rows with each line's keys."""
        ours = np.sort(key_hashes([self.rows[name].text for name in pairs.values()], ignore_case=True))
        theirs = key_hashes([self.lines[name].text for name in pairs], ignore_case=True)
        return np.searchsorted(ours, theirs, "right") - np.searchsorted(ours, theirs, "left")

    def _unit(self, name: str) -> str:
        cells, plain = self.cells[name], plain_name(name)
        shown = cells.low[cells.low == cells.high]
        if self.lines[name].share_matching("%$") or _PERCENT.search(plain):
            return "percent"
        if _SHARE.search(plain) and shown.max() > 1:
            return "percent"
        return "proportion" if shown.max() <= 1 and np.any(shown % 1) else "count"

    def _adds_up(self, name: str, ours: str, pairs: Mapping[str, str]) -> bool:
        """Whether a column that is named as one of the rows' is a total of it, and no key."""
        if name not in self.cells:
            return False
        needed = not self._tell_lines_apart([other for other in pairs if other != name])
        return not needed and (self._overlap(name, ours)[0] < _MOSTLY or set(self.cells) <= set(pairs))

    def _overlap(self, name: str, ours: str) -> tuple[float, float]:
        """The share of the report's values that the rows have, and of the rows that have one of them."""
        theirs, column = pc.utf8_lower(self.lines[name].text.values), self.rows[ours]
        held = pc.utf8_lower(column.text.values)
        covered = column.counts @ np.asarray(pc.is_in(held, theirs)) / len(column.text.codes)
        known = float(np.mean(np.asarray(pc.is_in(theirs, held))))
        return known if self.rows_are_whole or name in self.cells else covered, covered

    def _tell_lines_apart(self, names: Iterable[str]) -> bool:
        keys = [self.lines[name].text for name in names]
        return bool(keys) and len(np.unique(key_hashes(keys, ignore_case=False))) == self.sample.rows


def _agree(first: np.ndarray | int, second: np.ndarray) -> bool:
    return bool(second.any() and np.mean(np.equal(first, second)[second > 0]) >= _MOSTLY)
