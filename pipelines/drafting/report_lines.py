"""A report's sampled lines beside the rows: which columns hold figures, and which are keys of both."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import matches
from llp_core.errors import InputError
from llp_core.reports.cells import Cells, parse_cells
from llp_core.reports.keys import RowGroups, dates_like, key_hashes, key_strings
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.settings import UNITS
from pipelines.config.groupings import Grouping
from pipelines.config.report import ReportFile
from pipelines.drafting.columns import Column
from pipelines.drafting.sampling import Sample
from pipelines.reports.export import Export, Written
from pipelines.reports.reading import report_source
from pipelines.reports.shapes import telling_columns
from pipelines.reports.sheet import read_sheet
from pipelines.reports.table import find_table, looks_merged
from pipelines.reports.units import StatedUnit, stated_unit
from pipelines.sources.source import plain_name

MOSTLY = 0.8
Pairs = Mapping[str, str]
"""From the report's name for each key to the rows' name."""


@dataclass(frozen=True)
class ReportLines:
    written: Written
    """Every line below the header."""
    sample: Sample
    rows: Mapping[str, Column]
    rows_are_whole: bool
    weights: np.ndarray | None = None
    filled: tuple[str, ...] = ()
    """Columns whose blanks were filled from above."""
    is_table: bool = False
    """Whether `sample` has only the lines of data."""
    totals_lines: Sample | None = None

    @cached_property
    def lines(self) -> dict[str, Column]:
        lines = {name: Column.of(name, self.sample) for name in self.sample.columns}
        return {name: column for name, column in lines.items() if column.distinct}

    @cached_property
    def cells(self) -> dict[str, Cells]:
        """The columns that could be totals or sizes. Notes around the table may stand in them too."""
        decimal, key, readable = self.sample.layout.decimal, self.sample.key, {}
        for name in self.lines:
            for unit in ("proportion", "total"):
                parsed = parse_cells(self.sample.columns[name], unit, decimal, key)
                faults = np.any([np.zeros(self.sample.rows, bool), *parsed.unreadable.values()], axis=0)
                if (
                    faults.sum() < (1 if self.is_table else parsed.value.has_figure.sum())
                    and parsed.value.has_figure.any()
                ):
                    readable[name] = parsed.value
                    break
        return readable

    @cached_property
    def unit(self) -> StatedUnit | None:
        """What a column of the table says of the figures' unit."""
        return stated_unit(self.sample.columns.items(), self.sample.path)

    def named(self, name: str) -> str:
        return next((ours for ours in self.sample.columns if plain_name(ours) == plain_name(name)), name)

    def take(self, lines: np.ndarray) -> "ReportLines":
        columns = {name: cells.take(lines) for name, cells in self.sample.columns.items()}
        return replace(self, sample=replace(self.sample, columns=columns))

    @property
    def with_figures(self) -> "ReportLines":
        """Enough of the table to guess its keys from: the lines with as many figures as most have."""
        figures = np.sum([cells.has_figure for cells in self.cells.values()], axis=0)
        kept = np.flatnonzero(figures >= max(np.median(figures) / 2, 1))
        return self.take(kept) if len(kept) else self

    def row_groups(self, pairs: Pairs, ignore_case: bool = True) -> pa.Table:
        """The `hash`, `key` and `size` of the sampled rows' groups."""
        keys = [self.rows[name].text for name in pairs.values()]
        hashes, first, codes = np.unique(key_hashes(keys, ignore_case), True, True)
        strings = key_strings([key.take(first) for key in keys])
        return pa.table({"hash": hashes, "key": strings, "size": np.bincount(codes, self.weights)})

    def table(self, pairs: Pairs, given: Mapping[str, Any]) -> "ReportLines":
        """The lines of data, as a run finds them under provisional settings."""
        rough, where = self.with_figures, given.get("where")
        stated = [self.named(one) for unit in UNITS if isinstance(one := given.get(unit), str)]
        figures = [name for name in stated if name in self.lines] or [
            one for one in self.cells if one not in pairs
        ]
        if not figures:
            return replace(self, is_table=True)
        column = max(figures, key=lambda name: self.cells[name].shown.sum() if name in self.cells else 0)
        labels = {name: one.text for name, one in rough.lines.items() if name not in (*pairs, *self.cells)}
        splits = [] if rough.tell_lines_apart(pairs) else telling_columns(rough.hashes(pairs), labels)
        merged = [name for name, ours in pairs.items() if self._is_merged(rough, name, ours)]
        unit = "proportion" if self.lines[column].share_matching("%$") else "total"
        where = {self.named(name): value for name, value in where.items()} if isinstance(where, dict) else {}
        settings: dict[str, Any] = {
            unit: column,
            "path": self.sample.path,
            "where": where,
            "fill_down": merged,
        }
        report = ReportFile.model_construct(
            **settings, sum_over=tuple(one for one in splits if one not in where)
        )
        grouping = Grouping.model_construct(keys=tuple(pairs))
        source = report_source(grouping, report, 0)
        export = Export(source, [self.written.select(source)], lambda: self.written, Reconciliation())
        rows = RowGroups(lambda: [self.row_groups(pairs)])
        found = find_table(read_sheet(export, report, [column]), report, list(pairs), rows)
        table = self.take(found.data["origin"])
        filled = {name: pa.chunked_array([found.data.labels[name].strings()]) for name in merged}
        sample = replace(table.sample, columns=table.sample.columns | filled)
        totals = self.take(found.totals["origin"]).sample
        return replace(table, sample=sample, is_table=True, filled=tuple(merged), totals_lines=totals)

    def skipped_figures(self, name: str) -> list[float]:
        """The figures of the totals lines in this column."""
        if not self.totals_lines:
            return []
        decimal, cells = self.sample.layout.decimal, self.totals_lines.columns[name]
        return parse_cells(cells, "total", decimal, self.sample.key).value.shown.tolist()

    def stated_keys(self, keys: Sequence[str], theirs: Sequence[str] | None) -> dict[str, str]:
        named = [self.named(name) for name in theirs or keys]
        if not set(named) <= set(self.lines) or len(named) != len(keys):
            raise InputError(
                f"{self.sample.path} has the columns {list(self.lines)}. Name its own for the keys "
                f"{list(keys)}, in that order, with --set 'report.keys=[a, b]'."
            )
        return dict(zip(named, keys, strict=True))

    def find_keys(self, given: Mapping[str, Any]) -> dict[str, str]:
        """Pairs columns by name, and then by their values until no two lines share a key."""
        taken = [given.get(role) for role in (*UNITS, "size", "class_column")] + list(
            given.get("sum_over", ())
        )
        free = [name for name in self.lines if name not in taken]
        pairs = {name: self._by_name[plain_name(name)] for name in free if plain_name(name) in self._by_name}
        pairs = {name: ours for name, ours in pairs.items() if not self._adds_up(name, ours, pairs)}
        for name in sorted(free, key=lambda name: name in self.cells):
            # A column with one value tells no lines apart, even if a feature has that value too.
            if name in pairs or (pairs and self.tell_lines_apart(pairs)) or self.lines[name].distinct < 2:
                continue
            overlaps = {ours: self._overlap(name, ours) for ours in self.rows if ours not in pairs.values()}
            best = max(overlaps, key=lambda ours: sum(overlaps[ours]), default="")
            if not best:
                continue
            # The report may list far more places or years than the rows have.
            covers_the_rows = overlaps[best][1] > MOSTLY and self.rows[best].distinct > 1
            is_spare = len(set(self.cells) - set(pairs)) > 1
            is_needed = name not in self.cells or (is_spare and self.tell_lines_apart([*pairs, name]))
            if min(overlaps[best]) >= (0.5 if name in self.cells else 0.1) or (covers_the_rows and is_needed):
                pairs[name] = best
        return {name: pairs[name] for name in self.lines if name in pairs}

    def hashes(self, pairs: Pairs) -> np.ndarray:
        return key_hashes([self._spelled(name, ours) for name, ours in pairs.items()], ignore_case=True)

    def held(self, pairs: Pairs, weights: np.ndarray | None = None) -> np.ndarray:
        """The number of sampled rows with each line's keys, or the sum of their `weights`."""
        ours = key_hashes([self.rows[name].text for name in pairs.values()], ignore_case=True)
        codes = Text.of(pa.array(np.r_[ours, self.hashes(pairs)])).codes
        sums = np.bincount(codes[: len(ours)], self.weights if weights is None else weights, codes.max() + 1)
        return sums[codes[len(ours) :]]

    def tell_lines_apart(self, names: Iterable[str]) -> bool:
        keys = [self.lines[name].text for name in names]
        return bool(keys) and len(np.unique(key_hashes(keys, ignore_case=False))) == self.sample.rows

    @cached_property
    def _by_name(self) -> dict[str, str]:
        return {plain_name(name): name for name in self.rows}

    def _is_merged(self, rough: "ReportLines", name: str, ours: str) -> bool:
        """A key is filled down only if no row lacks it."""
        is_complete = self.rows[ours].counts.sum() == len(self.rows[ours].text.codes)
        return is_complete and looks_merged(rough.lines[name].text)

    def _spelled(self, name: str, ours: str) -> Text:
        return dates_like(self.rows[ours].text.values[:1000], self.lines[name].text)

    def _adds_up(self, name: str, ours: str, pairs: Pairs) -> bool:
        """Whether a column that is named as one of the rows' is a total of it, and no key."""
        if name not in self.cells:
            return False
        needed = not self.tell_lines_apart([other for other in pairs if other != name])
        return not needed and (self._overlap(name, ours)[0] < MOSTLY or set(self.cells) <= set(pairs))

    def _overlap(self, name: str, ours: str) -> tuple[float, float]:
        """The share of the report's values that the rows have, and of the rows that have one of them."""
        theirs, column = pc.utf8_lower(self._spelled(name, ours).values), self.rows[ours]
        theirs, held = theirs.filter(matches(theirs, ".")), pc.utf8_lower(column.text.values)
        covered = column.counts @ np.asarray(pc.is_in(held, theirs)) / len(column.text.codes)
        known = float(np.mean(np.asarray(pc.is_in(theirs, held))))
        return known if self.rows_are_whole or name in self.cells else covered, covered


def agree(first: np.ndarray | int, second: np.ndarray) -> bool:
    """On most of the lines for which `second` is known, to the nearest whole number."""
    return bool(np.any(second > 0) and np.mean((np.abs(first - second) <= 0.5)[second > 0]) >= MOSTLY)
