"""A report's sampled lines beside the rows: which columns hold figures, and which are keys of both."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.hashing import combine, mix
from llp_core.encoding.parsing import matches
from llp_core.errors import InputError
from llp_core.reports.cells import Cells, parse_cells
from llp_core.reports.keys import RowGroups, dates_like, key_hashes
from llp_core.reports.periods import Dates
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.settings import UNITS
from pipelines.config.groupings import Grouping
from pipelines.config.report import ReportFile
from pipelines.drafting.columns import Column
from pipelines.drafting.rows import Rows
from pipelines.drafting.sampling import Sample
from pipelines.reports.export import Export, Written
from pipelines.reports.reading import report_source
from pipelines.reports.shapes import telling_columns
from pipelines.reports.sheet import read_sheet
from pipelines.reports.table import find_table, looks_merged
from pipelines.reports.units import StatedUnit, stated_unit
from pipelines.sources.source import plain_name

MOSTLY = 0.8
_GLANCE = 1000
Pairs = Mapping[str, str]
"""From the report's name for each key to the rows' name."""


@dataclass(frozen=True)
class ReportLines:
    written: Written
    """Every line below the header."""
    sample: Sample
    rows: Rows
    paired: Pairs = field(default_factory=dict)
    """Keys that are known to belong together."""
    filled: tuple[str, ...] = ()
    """Columns whose blanks were filled from above."""
    is_table: bool = False
    """Whether `sample` has only the lines of data."""
    totals_lines: Sample | None = None
    _hashes: dict[tuple[tuple[str, str], ...], np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def lines(self) -> dict[str, Column]:
        lines = {name: Column.of(name, self.sample) for name in self.sample.columns}
        return {name: column for name, column in lines.items() if column.distinct}

    @cached_property
    def _parsed(self) -> dict[str, list[tuple[Cells, int]]]:
        """Each column as rates and, unless all its cells are such, as amounts; with its unreadable cells."""
        decimal, key, found = (
            self.sample.layout.decimal,
            self.sample.key,
            dict[str, list[tuple[Cells, int]]](),
        )

        def read(cells: pa.ChunkedArray, unit: str) -> tuple[Cells, int]:
            parsed = parse_cells(cells, unit, decimal, key)
            return parsed.value, int(
                np.any([np.zeros(len(cells), bool), *parsed.unreadable.values()], axis=0).sum()
            )

        for name in self.lines:
            cells = self.sample.columns[name]
            some = cells.take(np.arange(0, len(cells), len(cells) // _GLANCE + 1))
            for unit in ("proportion", "total"):
                # A glance spares the parsing of every key of a long report.
                if len(some) == len(cells) or read(some, unit)[1] < MOSTLY * len(some):
                    found.setdefault(name, []).append(read(cells, unit))
                    if not found[name][-1][1]:
                        break
        return found

    @cached_property
    def cells(self) -> dict[str, Cells]:
        """The columns that could be totals or sizes. Notes around the table may stand in them too."""
        best = {name: min(readings, key=itemgetter(1)) for name, readings in self._parsed.items()}
        # A few unreadable cells are for the reader to name. They must not make another column the total.
        tolerated = 1 - MOSTLY if self.is_table else 1
        return {
            name: cells
            for name, (cells, faults) in best.items()
            if faults < tolerated * cells.has_figure.sum()
        }

    @cached_property
    def dated(self) -> dict[str, Dates]:
        return {name: dates for name, column in self.lines.items() if (dates := Dates.of(column.text.values))}

    @cached_property
    def unit(self) -> StatedUnit | None:
        """What a column of the table says of the figures' unit."""
        return stated_unit(self.sample.columns.items(), self.sample.path)

    def named(self, name: str) -> str:
        return next((ours for ours in self.sample.columns if plain_name(ours) == plain_name(name)), name)

    def take(self, lines: np.ndarray) -> "ReportLines":
        if len(lines) == self.sample.rows:
            return self
        columns = {name: cells.take(lines) for name, cells in self.sample.columns.items()}
        taken = replace(self, sample=replace(self.sample, columns=columns))
        if len(lines) > _GLANCE:  # parsing a long report's cells again would take a third of the time
            parts = (_part_of(column, lines) for column in self.lines.values())
            vars(taken)["lines"] = {column.name: column for column in parts if column.distinct}
        return taken

    def against(self, rows: Rows, paired: Pairs | None = None) -> "ReportLines":
        return self._changed(rows=rows, paired=self.paired if paired is None else paired)

    def _changed(self, **changes: Any) -> "ReportLines":
        """A copy that keeps the work done on its lines, unless those change."""
        changed = replace(self, **changes)
        kept = ("lines", "_parsed", "dated") if changed.sample is self.sample else ()
        vars(changed).update({name: vars(self)[name] for name in kept if name in vars(self)})
        if (
            "with_figures" in vars(self)
            and self.with_figures is not self
            and set(changes) <= {"rows", "paired"}
        ):
            vars(changed)["with_figures"] = self.with_figures._changed(**changes)
        return changed

    @cached_property
    def with_figures(self) -> "ReportLines":
        """Enough of the table to guess its keys from: the lines with as many figures as most have."""
        return self.take(self._lines_with_figures) if len(self._lines_with_figures) else self

    @cached_property
    def _lines_with_figures(self) -> np.ndarray:
        figures = np.sum([cells.has_figure for cells in self.cells.values()], axis=0)
        return np.flatnonzero(figures >= max(np.median(figures) / 2, 1))

    def row_groups(self, pairs: Pairs, ignore_case: bool = True) -> pa.Table:
        """The `hash`, `key` and `size` of the sampled rows' groups."""
        return self.rows.groups(list(pairs.values()), ignore_case)[0]

    def table(self, pairs: Pairs, given: Mapping[str, Any]) -> "ReportLines":
        """The lines of data, as a run finds them under provisional settings."""
        rough, where = self.with_figures, given.get("where")
        stated = [self.named(one) for unit in UNITS if isinstance(one := given.get(unit), str)]
        figures = [name for name in stated if name in self.lines] or [
            one for one in self.cells if one not in pairs
        ]
        if not figures:
            return self._changed(is_table=True)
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
        is_as_guessed = np.array_equal(found.data["origin"], self._lines_with_figures)
        table = rough if is_as_guessed else self.take(found.data["origin"])
        filled = {name: pa.chunked_array([found.data.labels[name].strings()]) for name in merged}
        sample = replace(table.sample, columns=table.sample.columns | filled) if filled else table.sample
        totals = self.take(found.totals["origin"]).sample
        return table._changed(sample=sample, is_table=True, filled=tuple(merged), totals_lines=totals)

    def skipped_figures(self, name: str) -> list[float]:
        """The figures of the totals lines in this column."""
        if not self.totals_lines:
            return []
        decimal, cells = self.sample.layout.decimal, self.totals_lines.columns[name]
        return parse_cells(cells, "total", decimal, self.sample.key).value.shown.tolist()

    def stated_keys(self, keys: Sequence[str], theirs: Sequence[str] | None) -> dict[str, str]:
        known = {ours: name for name, ours in self.paired.items()}
        named = [self.named(name) for name in theirs or (known.get(key, key) for key in keys)]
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
        pairs = {name: ours for name, ours in pairs.items() if ours not in self.paired.values()} | dict(
            self.paired
        )
        for name in sorted(free, key=lambda name: name in self.cells):
            # A column with one value tells no lines apart, even if a feature has that value too.
            if name in pairs or (pairs and self.tell_lines_apart(pairs)) or self.lines[name].distinct < 2:
                continue
            overlaps = {
                ours: self.overlap(name, ours) for ours in self.rows.columns if ours not in pairs.values()
            }
            best = max(overlaps, key=lambda ours: sum(overlaps[ours]), default="")
            if not best:
                continue
            # The report may list far more places or years than the rows have.
            covers_the_rows = overlaps[best][1] > MOSTLY and self.rows.columns[best].distinct > 1
            is_spare = len(set(self.cells) - set(pairs)) > 1
            is_needed = name not in self.cells or (is_spare and self.tell_lines_apart([*pairs, name]))
            if min(overlaps[best]) >= (0.5 if name in self.cells else 0.1) or (covers_the_rows and is_needed):
                pairs[name] = best
        return {name: pairs[name] for name in self.lines if name in pairs}

    def hashes(self, pairs: Pairs) -> np.ndarray:
        if (named := tuple(pairs.items())) not in self._hashes:
            self._hashes[named] = key_hashes([self._spelled(*pair) for pair in named], ignore_case=True)
        return self._hashes[named]

    def held(self, pairs: Pairs, weights: np.ndarray | None = None) -> np.ndarray:
        """The number of sampled rows with each line's keys, or the sum of their `weights`."""
        groups, codes = self.rows.groups(list(pairs.values()))
        sizes = groups["size"].to_numpy() if weights is None else np.bincount(codes, weights)
        places = pc.index_in(pa.array(self.hashes(pairs)), groups["hash"].combine_chunks())
        return np.append(sizes, 0)[places.fill_null(-1).to_numpy()]

    def tell_lines_apart(self, names: Iterable[str]) -> bool:
        codes = [self.lines[name].text.codes.astype(np.uint64) for name in names]
        return bool(codes) and len(pc.unique(pa.array(combine(map(mix, codes))))) == self.sample.rows

    @cached_property
    def _by_name(self) -> dict[str, str]:
        return {plain_name(name): name for name in self.rows.columns}

    def _is_merged(self, rough: "ReportLines", name: str, ours: str) -> bool:
        """A key is filled down only if no row lacks it."""
        is_complete = self.rows.columns[ours].counts.sum() == len(self.rows.columns[ours].text.codes)
        return is_complete and looks_merged(rough.lines[name].text)

    def _spelled(self, name: str, ours: str) -> Text:
        return dates_like(self.rows.columns[ours].text.values[:1000], self.lines[name].text)

    def _adds_up(self, name: str, ours: str, pairs: Pairs) -> bool:
        """Whether a column that is named as one of the rows' is a total of it, and no key."""
        if name not in self.cells:
            return False
        needed = not self.tell_lines_apart([other for other in pairs if other != name])
        return not needed and (self.overlap(name, ours)[0] < MOSTLY or set(self.cells) <= set(pairs))

    def overlap(self, name: str, ours: str) -> tuple[float, float]:
        """The share of the report's values that the rows have, and of the rows that have one of them."""
        theirs, column = pc.utf8_lower(self._spelled(name, ours).values), self.rows.columns[ours]
        theirs, held = theirs.filter(matches(theirs, ".")), pc.utf8_lower(column.text.values)
        covered = column.counts @ np.asarray(pc.is_in(held, theirs)) / len(column.text.codes)
        known = float(np.mean(np.asarray(pc.is_in(theirs, held))))
        return known if self.rows.sample.is_whole or name in self.cells else covered, covered


def _part_of(column: Column, lines: np.ndarray) -> Column:
    used = Text.of(pa.array(column.text.codes[lines]))
    numbers = None if column.numbers is None else column.numbers[used.values.to_numpy()]
    return replace(column, text=Text(column.text.values.take(used.values), used.codes), numbers=numbers)


def agree(first: np.ndarray | int, second: np.ndarray) -> bool:
    """On most of the lines for which `second` is known, to the nearest whole number."""
    return bool(np.any(second > 0) and np.mean((np.abs(first - second) <= 0.5)[second > 0]) >= MOSTLY)
