"""Lines that add up other lines. They say `Total` in place of a key, or lack one and outweigh the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import matches
from llp_core.reports.keys import RowGroups, key_hashes
from llp_core.reports.lines import place_of
from llp_core.reports.report import is_remainder
from llp_core.reports.settings import PER_ROW
from pipelines.config.report import ReportFile
from pipelines.reports.line_sums import Covered, LineSums
from pipelines.reports.sheet import (
    CLOSING_TOTAL,
    HEADED_TOTAL,
    JUST_TOTAL,
    NO_WORD,
    SAYS_TOTAL,
    Sheet,
    is_outside_of,
    keys_of,
    own_keys,
    per_line,
)
from pipelines.sources.source import plain_name


@dataclass(frozen=True)
class TotalsLines:
    """Finds them, by the labels that they leave open with a blank or a word, and checks their sums."""

    sheet: Sheet
    report: ReportFile
    keys: Sequence[str]
    rows: RowGroups
    _unsure: list[str] = field(default_factory=list)

    @cached_property
    def mask(self) -> np.ndarray:
        return self._found & ~is_remainder(own_keys(self.sheet.labels, self.keys), self.report)

    @cached_property
    def _found(self) -> np.ndarray:
        found = self._sums_of_all
        if not self._open.any():
            return found
        keys = self._is_key
        worded, keyless = _any(self._worded[:, keys]), ~_any(~self._blank[:, keys])
        # Where a group has a line for its total and none for its parts, that line is its data.
        of_parts = _any(self._worded[:, ~keys]) | _any(self._unworded_sums)
        found = found | self._marked_elsewhere(_any(self._blank))
        found[of_parts] |= self._sums.covered(of_parts, ~of_parts & ~found, self._open).lines > 0
        doubtful = (worded | keyless) & ~found
        held = np.zeros(len(found))
        held[doubtful] = self.rows.sizes(keys_of(self.sheet, self.keys, doubtful))
        if held.any():  # a name such as `Total Wine` is theirs, and so is any line with one key of its own
            bare = [per_line(self.sheet.labels[name], f"{JUST_TOTAL}|^$") for name in self.keys]
            doubtful &= (held == 0) | np.all(bare, axis=0)
        found[doubtful] = self._by_the_rows(doubtful, worded, ~doubtful & ~found, held[doubtful])
        return found | self._unmarked_subtotals(~found & ~keyless)

    def doubts(self) -> list[str]:
        return self._mismatches() + self._unsure

    def _mismatches(self) -> list[str]:
        """A warning if a totals line does not add up.

        Where several cover the same lines, one that fits is enough.
        """
        checked = self.mask & (self.sheet["extra_cells"] >= 0) & _any(self._open) & ~self._sums_of_all
        if not checked.any():
            return []
        covered, totals = self._sums.covered(checked, ~self.mask, self._open), self.sheet.filter(checked)
        figure_differs, size_differs = self._sums.differences(totals, covered)
        differs = (figure_differs.any(axis=1) | size_differs) & (covered.lines > 0)
        if differs.any():  # a grand total may have gained a key from `fill_down`
            everything = self._sums.covered(checked, ~self.mask, np.ones_like(self._open))
            differs &= np.column_stack(self._sums.differences(totals, everything)).any(axis=1)
        differs &= ~np.isin(covered.group, covered.group[~differs])
        for position in np.flatnonzero(differs)[:1]:
            what, stated, low, high = "size", totals["size"], covered.size, covered.size
            for column in np.flatnonzero(figure_differs[position])[:1]:
                what, stated = self.report.unit, totals["low"][:, column]
                low, high = covered.low[:, column], covered.high[:, column]
            summed = f"{'at least ' * int(low[position] < high[position])}{low[position]:,.10g}"
            more = f" So it is with {differs.sum() - 1:,} more totals lines." * int(differs.sum() > 1)
            return [
                f"the totals line at {place_of(totals.lines, position)} has the {what} "
                f"{stated[position]:,.10g}, but its lines add up to {summed}.{more} "
                "Were lines left out of the export, or counted twice?"
            ]
        return []

    @cached_property
    def _sums(self) -> LineSums:
        return LineSums(self.sheet, self.report, self.keys)

    @cached_property
    def _is_key(self) -> np.ndarray:
        return np.array([name in self.keys for name in self._sums.names])

    @cached_property
    def _blank(self) -> np.ndarray:
        return np.column_stack([per_line(self.sheet.labels[name], NO_WORD) for name in self._sums.names])

    @cached_property
    def _worded(self) -> np.ndarray:
        """The rows tell whether a key such as `Total Wine` is a name. Other labels must be the bare word."""
        listed = [*(self.report.classes or ()), self.report.remainder or ""]
        exempt = pc.utf8_lower(pa.array(listed))
        columns = []
        for name in self._sums.names:
            text = self.sheet.labels[name]
            worded = matches(
                text.values, f"{JUST_TOTAL}|{HEADED_TOTAL}" if name in self.report.sum_over else SAYS_TOTAL
            )
            if worded.any():
                worded = worded & ~np.asarray(pc.is_in(pc.utf8_lower(text.values), exempt))
            columns.append(text.per_row(worded))
        return np.column_stack(columns)

    @cached_property
    def _open(self) -> np.ndarray:
        """[lines, labels]. `North Total` beside a blank is not open: it covers the lines of `North`."""
        is_open = self._blank | self._worded | self._unworded_sums
        for place, name in enumerate(self._sums.names):
            if self._worded[:, place].any():
                text = self.sheet.labels[name]
                shortened = pc.replace_substring_regex(text.values, CLOSING_TOTAL, "")
                names_a_block = pc.and_(
                    pc.not_equal(shortened, text.values), pc.is_in(shortened, text.values)
                )
                is_open[:, place] &= ~(text.per_row(names_a_block) & self._blank.any(axis=1))
        return is_open

    @cached_property
    def _unworded_sums(self) -> np.ndarray:
        """[lines, labels]: a value under `sum_over`, such as `Both sexes`, whose lines add up the others."""
        found = np.zeros(self._blank.shape, bool)
        plain = ~self._worded.any(axis=1) & ~self._blank[:, self._is_key].all(axis=1)
        for place, name in enumerate(self._sums.names):
            if name not in self.report.sum_over:
                continue
            codes = self.sheet.labels[name].codes
            largest = np.argmax(
                np.bincount(codes, np.where(plain & (self._sums.measure > 0), self._sums.measure, 0))
            )
            trial = np.zeros_like(found)
            trial[:, place] = lines = plain & (codes == largest)
            others = plain & ~lines & ~self._blank[:, place]
            covered, value = self._sums.covered(lines, others, trial), self.sheet.labels[name].values[largest]
            if self._sums.prove_to_be_sums(lines, covered) or self._sums.nearly_add_up(
                lines, covered, name, value.as_py()
            ):
                found[:, place] = lines
        return found

    @cached_property
    def _sums_of_all(self) -> np.ndarray:
        """A first or last line that adds up the rest under a name, such as a country's or the first day's."""
        sheet, found = self.sheet, np.zeros(len(self.sheet), bool)
        files, figures = sheet.files.codes, np.nan_to_num(self._sums.measure, neginf=0)
        is_edge = (np.diff(files, prepend=-1) != 0) | (np.diff(files, append=-1) != 0)
        adds_up = np.isclose(2 * figures, np.bincount(files, figures)[files], rtol=1e-9, atol=0.01)
        named = is_edge & adds_up & (np.bincount(files, figures > 0)[files] > 5)
        if (named := named & ~_any(self._worded) & _any(~self._blank)).any():
            held = self.rows.sizes(keys_of(sheet, self.keys, named))
            hashes = key_hashes([sheet.labels[name] for name in self._sums.names], not self.report.match_case)
            is_repeated = np.isin(hashes[named], hashes[~named])
            is_bounded = bool(self.report.size) or not (self.report.is_amount or self.report.is_blurred)
            found[named] = (held == 0) | is_repeated
            if is_bounded:
                share = self._rows_of(~named) / figures[named] if self.report.size else 2
                found[named] |= held < figures[named] * share / 2
        return found

    def _marked_elsewhere(self, lacks_a_key: np.ndarray) -> np.ndarray:
        """Lines with `Total` in a column that is not in use, unless ordinary lines have it there too."""
        found = np.zeros(len(self.sheet), bool)
        if lacks_a_key.any():
            for name, cells in self.sheet.cells():
                if plain_name(name) not in map(plain_name, self.sheet.labels):
                    says_so = per_line(Text.of(cells), HEADED_TOTAL)
                    found |= says_so & (not np.any(says_so & ~self._open.any(axis=1))) & lacks_a_key
        return found

    def _by_the_rows(
        self, doubtful: np.ndarray, worded: np.ndarray, data: np.ndarray, held: np.ndarray
    ) -> np.ndarray:
        """Which `doubtful` lines are totals.

        Rows may lack a key, or have a brand named Total, but their line is not far larger than their number.
        """
        covered, measure = self._sums.covered(doubtful, data, self._open), self._sums.measure[doubtful]
        whole = covered.size if self.report.size else covered.low[:, -1]
        is_outside = is_outside_of(self.sheet, data)[doubtful] & (covered.lines > 0)
        is_largest = is_outside & (measure >= covered.largest) & (measure > 0)
        is_totals = np.where(held == 0, worded[doubtful] | (is_outside & ~(measure < covered.largest)), False)
        if not np.any(
            contested := is_outside & (held > 0) & (covered.lines > 1) & (is_largest | np.isnan(measure))
        ):
            return is_totals
        others = self._rows_of(data)
        theirs = whole * held / max(others, 1e-9)  # what a line of just those rows would have
        is_sum = np.isclose(measure, whole) & ~(np.isclose(measure, held) & bool(self.report.size))
        is_nearer_sum = np.abs(measure - whole - theirs) < np.abs(measure - theirs)
        if not self.report.size:
            # Rows with no key may well have another rate, so only a few of them settle it.
            is_bounded = not (self.report.is_amount or self.report.is_blurred)
            is_large, is_too_large = is_nearer_sum & (measure >= 0.9 * whole), is_bounded & (measure > held)
            is_nearer_sum = is_too_large | (is_large & (held < others / 2))
            for position in np.flatnonzero(doubtful)[contested & is_large & ~is_nearer_sum & ~is_sum][:1]:
                self._unsure.append(
                    f"{place_of(self.sheet.lines, position)} is taken as the line of the rows with its key, "
                    "but could be a totals line. The report's `size` would settle it."
                )
        is_overall = self._is_overall(doubtful, data, covered, held / (held + others))
        is_overall &= ~worded[doubtful]
        return is_totals | (contested & np.where(np.isnan(measure), is_overall, is_sum | is_nearer_sum))

    def _is_overall(
        self, lines: np.ndarray, data: np.ndarray, covered: Covered, part: np.ndarray
    ) -> np.ndarray:
        """For `lines` with no size: whether the figure is that of all rows. They have this `part` of them."""
        figures = self.sheet["low"][:, -1]
        overall, rounding = covered.low[:, -1], self.sheet["rounding"][lines]
        if self.report.unit in PER_ROW:
            known = data & (figures == self.sheet["high"][:, -1])
            sizes = self.rows.sizes(keys_of(self.sheet, self.keys, known))
            overall = figures[known] @ sizes / max(sizes.sum(), 1e-9)
            part = np.minimum(part, 0.01)
        return np.abs(figures[lines] - overall) <= rounding + 2 * part * np.abs(overall)

    def _rows_of(self, lines: np.ndarray) -> float:
        keys = keys_of(self.sheet, self.keys, lines)
        _, once = np.unique(key_hashes(keys, ignore_case=True), return_index=True)
        return float(self.rows.sizes([key.take(once) for key in keys]).sum())

    def _unmarked_subtotals(self, left: np.ndarray) -> np.ndarray:
        """Lines that leave the same keys blank, as SQL's ROLLUP does, if each adds up the lines under it."""
        found, full = np.zeros(len(self.sheet), bool), left & ~self._open.any(axis=1)
        partial = left & self._blank.any(axis=1) & ~self._worded.any(axis=1)
        for pattern in np.unique(self._blank[partial], axis=0):
            lines = partial & (self._blank == pattern).all(axis=1)
            if self._sums.prove_to_be_sums(lines, self._sums.covered(lines, full, self._open)):
                # Small counts may add up by chance, so rows that lack the same keys get the benefit of doubt.
                held = self.rows.sizes(keys_of(self.sheet, self.keys, lines))
                is_chance = held.any() and (len(held) < 5 or np.allclose(held, self.sheet["size"][lines]))
                found |= lines & (not is_chance)
        return found


def _any(marks: np.ndarray) -> np.ndarray:
    """For each line, whether any of its labels is marked."""
    return np.asarray(marks.any(axis=1))
