"""The table inside an export: which lines are data, which are notes, and which add up other lines.

A line is data if it has a figure, or if some rows have its keys. Other lines are notes where they stand above
or below the figures, and errors between them. A totals line says so, or has no key and outweighs the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.data.plausibility import noise_reach
from llp_core.encoding.columns import Text
from pipelines.config.report import PER_ROW, Report
from pipelines.reports.keys import RowGroups, key_hashes
from pipelines.reports.sheet import Sheet, place_of
from pipelines.sources.cells import matches
from pipelines.sources.source import PART_COLUMN, plain_name

_TOTAL = r"(grand |overall |sub-?)?(totals?|totale|totaal|gesamt|insgesamt|summe)"
_SIGNS = r"[^\pL\pN]*"
NO_WORD = f"^{_SIGNS}$"
JUST_TOTAL = rf"(?i)^{_SIGNS}({_TOTAL}|all|sum|overall){_SIGNS}$"
SAYS_TOTAL = rf"{JUST_TOTAL}|^{_SIGNS}{_TOTAL}\b|\b{_TOTAL}{_SIGNS}$"
_CLOSING_TOTAL = rf"(?i)[^\pL\pN]+{_TOTAL}{_SIGNS}$"


def per_line(text: Text, pattern: str) -> np.ndarray:
    return text.per_row(matches(text.values, pattern))


def find_notes(sheet: Sheet, keys: Sequence[str], rows: RowGroups) -> np.ndarray:
    """Second headers, comments, rules and footnotes."""
    is_faulty, is_blank = np.asarray(sheet.lines["fault"].is_valid()), sheet["is_blank"]
    if (bare := ~sheet["has_figure"]).any():
        bare &= is_faulty | is_blank | _all(sheet, keys, NO_WORD)
    if not bare.any():
        return bare
    outside, fits = _outside(sheet, sheet["has_figure"]), sheet["extra_cells"] == 0
    is_empty = bare & _all(sheet, keys, "^$") & np.where(outside, is_faulty | is_blank, fits & is_blank)
    doubtful = bare & outside
    if (inside := bare & ~outside & ~(fits & is_blank & ~_all(sheet, keys, r"^[#=_*-]"))).any():
        doubtful[inside] = _is_furniture(sheet.filter(inside))
    doubtful &= ~is_empty
    doubtful[doubtful] = rows.sizes(_keys_of(sheet, keys, doubtful)) == 0
    return is_empty | doubtful


def _is_furniture(sheet: Sheet) -> np.ndarray:
    """Lines that may stand even between the figures: a rule, a comment, or the header again."""
    columns = dict(sheet.cells())
    joined = pc.binary_join_element_wise(*columns.values(), "")
    again = [
        np.asarray(pc.is_in(cells, pa.array([name, ""])))
        for name, cells in columns.items()
        if plain_name(name)
    ]
    return matches(joined, rf"{NO_WORD}|^#") | np.all(again, axis=0)


@dataclass(frozen=True)
class _Covered:
    """For each of some totals lines, the lines of data that it would add up."""

    lines: np.ndarray
    low: np.ndarray
    high: np.ndarray
    size: np.ndarray
    largest: np.ndarray
    """The largest size among them, or where sizes are not given the largest figure."""
    group: np.ndarray
    """Equal for totals lines that cover the same lines."""


@dataclass(frozen=True)
class TotalsLines:
    """Finds the lines that add up others, and compares the two.

    Such a line leaves some labels open, by a blank or a word, and covers the lines that share the rest.
    """

    sheet: Sheet
    report: Report
    keys: Sequence[str]
    rows: RowGroups

    @cached_property
    def mask(self) -> np.ndarray:
        found = np.zeros(len(self.sheet), bool)
        if not self._open.any():
            return found
        keys = self._is_key
        worded, keyless = self._worded[:, keys].any(axis=1), self._blank[:, keys].all(axis=1)
        # Where a group has a line for its total and none for its parts, that line is its data.
        of_parts = self._worded[:, ~keys].any(axis=1) | self._sums_parts
        found[of_parts] = self._covered(of_parts, ~of_parts).lines > 0
        found |= self._marked_elsewhere(self._blank[:, keys].any(axis=1))
        doubtful = (worded | keyless) & ~found
        found[doubtful] = self._by_the_rows(doubtful, worded, ~doubtful & ~found)
        return found | self._unmarked_subtotals(~found & ~keyless)

    def mismatches(self) -> list[str]:
        """Of several totals lines for the same lines of data, one that fits is enough."""
        checked = self.mask & (self.sheet["extra_cells"] >= 0) & self._open.any(axis=1)
        if not checked.any():
            return []
        covered, totals = self._covered(checked, ~self.mask), self.sheet.filter(checked)
        figure_differs, size_differs = self._differences(totals, covered)
        differs = (figure_differs.any(axis=1) | size_differs) & (covered.lines > 0)
        if differs.any():  # a grand total may have gained a key from `fill_down`
            everything = self._covered(checked, ~self.mask, np.ones_like(self._open))
            differs &= np.column_stack(self._differences(totals, everything)).any(axis=1)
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
    def _names(self) -> list[str]:
        names = (*self.keys, *self.report.sum_over, self.report.class_column)
        return [name for name in names if name and name != PART_COLUMN]

    @cached_property
    def _is_key(self) -> np.ndarray:
        return np.array([name in self.keys for name in self._names])

    @cached_property
    def _blank(self) -> np.ndarray:
        return np.column_stack([per_line(self.sheet.labels[name], NO_WORD) for name in self._names])

    @cached_property
    def _worded(self) -> np.ndarray:
        """The rows tell whether a key such as `Total Wine` is a name. Other labels must be the bare word."""
        listed = [*(self.report.classes or ()), self.report.remainder or ""]
        exempt = pc.utf8_lower(pa.array(listed))
        columns = []
        for name in self._names:
            text = self.sheet.labels[name]
            worded = matches(text.values, JUST_TOTAL if name in self.report.sum_over else SAYS_TOTAL)
            if worded.any():
                worded = worded & ~np.asarray(pc.is_in(pc.utf8_lower(text.values), exempt))
            columns.append(text.per_row(worded))
        return np.column_stack(columns)

    @cached_property
    def _open(self) -> np.ndarray:
        """[lines, labels]. `North Total` beside a blank is not open: it covers the lines of `North`."""
        is_open = self._blank | self._worded | self._unworded_sums
        for place, name in enumerate(self._names):
            if self._worded[:, place].any():
                text = self.sheet.labels[name]
                shortened = pc.replace_substring_regex(text.values, _CLOSING_TOTAL, "")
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
        for place, name in enumerate(self._names):
            if name not in self.report.sum_over:
                continue
            codes = self.sheet.labels[name].codes
            largest = np.argmax(np.bincount(codes, np.where(plain & (self._measure > 0), self._measure, 0)))
            trial = np.zeros_like(found)
            trial[:, place] = lines = plain & (codes == largest)
            covered = self._covered(lines, plain & ~lines, trial)
            figure_differs, size_differs = self._differences(self.sheet.filter(lines), covered)
            several = covered.lines > 1
            if several.sum() > 2 and np.mean((figure_differs.any(axis=1) | size_differs)[several]) < 0.1:
                found[:, place] = lines
        return found

    @property
    def _sums_parts(self) -> np.ndarray:
        return self._unworded_sums.any(axis=1)

    @cached_property
    def _measure(self) -> np.ndarray:
        """How much each line weighs: its size, or else its figure if figures add up."""
        if self.report.size:
            return self.sheet["size"]
        return np.full(len(self.sheet), np.nan) if self.report.unit in PER_ROW else self.sheet["low"][:, -1]

    def _marked_elsewhere(self, lacks_a_key: np.ndarray) -> np.ndarray:
        """Lines with `Total` in a column that is not in use, unless ordinary lines have it there too."""
        found = np.zeros(len(self.sheet), bool)
        if lacks_a_key.any():
            for name, cells in self.sheet.cells():
                if plain_name(name) not in map(plain_name, self.sheet.labels):
                    says_so = per_line(Text.of(cells), rf"(?i)^{_SIGNS}{_TOTAL}({_SIGNS}$| ?[:(-])")
                    found |= says_so & (not np.any(says_so & ~self._open.any(axis=1))) & lacks_a_key
        return found

    def _by_the_rows(self, doubtful: np.ndarray, worded: np.ndarray, data: np.ndarray) -> np.ndarray:
        """Some rows may lack a key, or be of a brand named Total. A far larger line is not theirs."""
        held = self.rows.sizes(_keys_of(self.sheet, self.keys, doubtful))
        covered, measure = self._covered(doubtful, data), self._measure[doubtful]
        whole = covered.size if self.report.size else covered.low[:, -1]
        is_outside = _outside(self.sheet, data)[doubtful] & (covered.lines > 0)
        is_largest = is_outside & (measure >= covered.largest) & (measure > 0)
        is_totals = np.where(held == 0, worded[doubtful] | (is_outside & ~(measure < covered.largest)), False)
        if (contested := is_largest & (held > 0)).any():
            _, once = np.unique(
                key_hashes(keys := _keys_of(self.sheet, self.keys, data), True), return_index=True
            )
            others = self.rows.sizes([key.take(once) for key in keys]).sum()
            if self.report.size:
                is_theirs = held * whole >= measure * others / 2
            else:
                can_hold = (measure <= held) | self.report.is_amount | bool(self.report.noise)
                is_theirs = can_hold & ((measure < 0.9 * whole) | (held >= others / 2))
            is_totals |= contested & (np.isclose(measure, whole) | ~is_theirs)
        return is_totals

    def _unmarked_subtotals(self, left: np.ndarray) -> np.ndarray:
        """Lines that leave the same keys blank, as SQL's ROLLUP does, if each adds up the lines under it."""
        found, full = np.zeros(len(self.sheet), bool), left & ~self._open.any(axis=1)
        partial = left & self._blank.any(axis=1) & ~self._worded.any(axis=1)
        for pattern in np.unique(self._blank[partial], axis=0):
            lines = partial & (self._blank == pattern).all(axis=1)
            covered = self._covered(lines, full)
            figure_differs, size_differs = self._differences(self.sheet.filter(lines), covered)
            telling = (covered.lines > 1) & (self._measure[lines] > covered.largest)
            if telling.sum() > 1 and not np.any(figure_differs.any(axis=1) | size_differs):
                found |= lines
        return found

    def _covered(self, totals: np.ndarray, data: np.ndarray, is_open: np.ndarray | None = None) -> _Covered:
        sheet, is_open = self.sheet, self._open if is_open is None else is_open
        low, high = np.where(np.isfinite(sheet["low"]), sheet["low"], 0), sheet["high"]
        if self.report.is_amount:
            low = sheet["low"]
        terms = np.column_stack([np.ones(len(sheet)), sheet["size"], low, high])[data]
        sums, largest = np.zeros((len(sheet), terms.shape[1])), np.zeros(len(sheet))
        group = np.zeros(len(sheet), np.uint64)
        for pattern in np.unique(is_open[totals], axis=0):
            shared = [name for name, opened in zip(self._names, pattern, strict=True) if not opened]
            labels = [_without_closing_total(sheet.labels[name]) for name in shared]
            hashes = key_hashes([sheet.files, *labels], ignore_case=True)
            codes, lines = Text.of(pa.array(hashes)).codes, totals & (is_open == pattern).all(axis=1)
            by_code = [np.bincount(codes[data], column, codes.max() + 1) for column in terms.T]
            sums[lines], group[lines] = np.column_stack(by_code)[codes[lines]], hashes[lines]
            np.fmax.at(most := np.zeros(codes.max() + 1), codes[data], self._measure[data])
            largest[lines] = most[codes[lines]]
            if self.report.class_column and self.report.class_column not in shared:
                sums[lines, 1] /= len(np.unique(sheet.labels[self.report.class_column].codes[data])) or 1
        lines, size, *ends = sums[totals].T
        low, high = np.hsplit(np.column_stack(ends), 2)
        return _Covered(lines, low, high, size, largest[totals], group[totals])

    def _differences(self, totals: Sheet, covered: _Covered) -> tuple[np.ndarray, np.ndarray]:
        """Whether each figure, and the size, is further from the sum than noise and rounding explain."""
        noise, terms = self.report.noise, covered.lines + 1
        variance = terms * (noise.gaussian**2 + 2 * noise.laplace**2)
        allowed = noise_reach(variance, np.array(noise.laplace), len(totals)) + 1e-6
        if self.report.is_amount or self.report.fractional:
            allowed = allowed + np.sqrt(terms)
        allowed = allowed + terms * totals["rounding"] / 2
        with np.errstate(invalid="ignore"):
            gaps = np.maximum(totals["low"] - covered.high, covered.low - totals["high"])
        figure_differs = (gaps > allowed[:, None]) & (self.report.unit not in PER_ROW)
        return figure_differs, np.abs(totals["size"] - covered.size) > np.maximum(allowed, 0.5)


def fill_down(sheet: Sheet, report: Report, keys: Sequence[str]) -> Sheet:
    """A totals line's blanks are its own: all of them, or those after the word."""
    if not report.fill_down:
        return sheet
    labels, places = dict(sheet.labels), np.arange(len(sheet))
    names = [name for name in (*keys, *report.sum_over, report.class_column) if name and name != PART_COLUMN]
    is_totals = _all(sheet, names, "^$")
    for name in dict.fromkeys([*names, *report.fill_down]):
        text = labels[name]
        is_worded = per_line(text, SAYS_TOTAL)
        if name in report.fill_down:
            is_blank = per_line(text, "^$")
            above = np.maximum.accumulate(np.where(is_blank, 0, places))
            fills = is_blank & ~is_totals & (sheet.files.codes[above] == sheet.files.codes)
            labels[name] = text.take(np.where(fills, above, places))
        is_totals |= is_worded & (name in names)
    return replace(sheet, labels=labels)


def _without_closing_total(text: Text) -> Text:
    return text.with_values(pc.replace_substring_regex(text.values, _CLOSING_TOTAL, ""))


def _keys_of(sheet: Sheet, keys: Sequence[str], lines: np.ndarray) -> list[Text]:
    return [sheet.labels[name].take(np.flatnonzero(lines)) for name in keys]


def _all(sheet: Sheet, names: Sequence[str], pattern: str) -> np.ndarray:
    found = [per_line(sheet.labels[name], pattern) for name in names if name != PART_COLUMN]
    return np.all(found, axis=0) if found else np.zeros(len(sheet), bool)


def _outside(sheet: Sheet, body: np.ndarray) -> np.ndarray:
    """Whether each line stands above the first or below the last of its file's `body` lines."""
    files = sheet.files.codes
    before = np.maximum.accumulate(np.where(body, files, -1))
    after = np.minimum.accumulate(np.where(body, files, len(files))[::-1])[::-1]
    return (before != files) | (after != files)
