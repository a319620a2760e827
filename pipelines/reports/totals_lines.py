"""Lines that add up other lines.

There is one rule. A totals line leaves some labels open, and covers the lines that share its other labels.
It shows itself by the word `Total`, by having no key, or by adding up what it covers. If some rows have its
keys, it is theirs unless its figure is nearer to that sum than to what they would give.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import matches
from llp_core.laws.law import reach
from llp_core.reports.keys import RowGroups, key_hashes
from llp_core.reports.lines import place_of
from llp_core.reports.question import Question, Reading
from llp_core.reports.report import is_remainder
from llp_core.reports.settings import PER_ROW
from llp_core.reports.totals import line_noise
from pipelines.config.report import ReportFile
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
from pipelines.sources.source import PART_COLUMN, plain_name


@dataclass(frozen=True)
class Covered:
    """For each of some lines, what it states beside the sums of the lines that it covers."""

    lines: np.ndarray
    stated: np.ndarray
    """[lines, 1 + figures]: the size, and then each figure. NaN where it is unknown or does not add up."""
    low: np.ndarray
    high: np.ndarray
    allowed: np.ndarray
    """[lines, 1]: the gap that noise and rounding explain."""
    error: np.ndarray
    """The variance of the gap, from noise and rounding."""
    largest: np.ndarray
    """The largest size among the covered lines, and their largest last figure."""
    group: np.ndarray
    """Equal for lines that cover the same lines."""

    @property
    def gaps(self) -> np.ndarray:
        return self.stated - np.clip(self.stated, self.low, self.high)

    @property
    def differs(self) -> np.ndarray:
        differs = np.abs(self.gaps) > self.allowed
        differs[:, 0] &= self.stated[:, 0] != self.largest[:, 0]  # a group's parts may each repeat its size
        return differs


@dataclass(frozen=True)
class TotalsLines:
    sheet: Sheet
    report: ReportFile
    keys: Sequence[str]
    rows: RowGroups

    @cached_property
    def mask(self) -> np.ndarray:
        is_open, is_marked = self._marked
        is_key = np.array([name in self.keys for name in self._names])
        # Where a group has a line for its total and none for its parts, that line is its data.
        found = is_marked & is_open[:, ~is_key].any(axis=1)
        if found.any():
            found[found] = self._covered(found, ~is_marked, is_open).lines > 0
        doubtful = ((is_marked & is_open[:, is_key].any(axis=1)) | self._is_keyless) & ~found
        doubtful &= ~is_remainder(own_keys(self.sheet.labels, self.keys), self.report)
        if doubtful.any():
            found[doubtful] = ~self._are_of_their_own_rows(doubtful, ~doubtful & ~found)
        return found

    def doubts(self) -> list[str]:
        """A warning if a totals line does not add up. Of several over the same lines, one must fit."""
        is_open = self._marked[0]
        if not (checked := self.mask & (self.sheet["extra_cells"] >= 0)).any():
            return []
        covered = self._covered(checked, ~self.mask, is_open)
        # A grand total may have gained a key from `fill_down`.
        differs, overall = covered.differs, self._covered(checked, ~self.mask, is_open | True).differs
        wrong = differs.any(axis=1) & overall.any(axis=1) & (covered.lines > 0)
        wrong &= ~np.isin(covered.group, covered.group[~wrong])
        for line in np.flatnonzero(wrong)[:1]:
            cell = line, np.flatnonzero(differs[line])[-1]
            summed = f"{'at least ' * int(covered.low[cell] < covered.high[cell])}{covered.low[cell]:,.10g}"
            more = f" So it is with {wrong.sum() - 1:,} more totals lines." * int(wrong.sum() > 1)
            return [
                f"the totals line at {place_of(self.sheet.lines.filter(checked), line)} has the "
                f"{self.report.unit if cell[1] else 'size'} {covered.stated[cell]:,.10g}, but its lines "
                f"add up to {summed}.{more} Were lines left out of the export, or counted twice?"
            ]
        return []

    @cached_property
    def _names(self) -> list[str]:
        names = (*self.keys, *self.report.sum_over, self.report.class_column)
        return [name for name in names if name and name != PART_COLUMN]

    @cached_property
    def _blank(self) -> np.ndarray:
        return np.column_stack([per_line(self.sheet.labels[name], NO_WORD) for name in self._names])

    @cached_property
    def _is_keyless(self) -> np.ndarray:
        return np.asarray(self._blank[:, [name in self.keys for name in self._names]].all(axis=1))

    @cached_property
    def _figures(self) -> np.ndarray:
        """What `Covered.stated` has, for every line."""
        low, adds_up = self.sheet["low"], self.report.unit not in PER_ROW
        return np.column_stack(
            [self.sheet["size"], np.where(adds_up & (low == self.sheet["high"]), low, np.nan)]
        )

    @cached_property
    def _marked(self) -> tuple[np.ndarray, np.ndarray]:
        """[lines, labels]: which labels are open. And the lines that say `Total`, or add up others."""
        is_open, is_marked = self._blank.copy(), np.zeros(len(self.sheet), bool)
        exempt = pc.utf8_lower(pa.array([*(self.report.classes or ()), self.report.remainder or ""]))
        for place, name in enumerate(self._names):
            # The rows tell whether a key such as `Total Wine` is a name. A part must be the bare word.
            text, words = self.sheet.labels[name], f"{JUST_TOTAL}|{HEADED_TOTAL}"
            if (says := matches(text.values, words if name in self.report.sum_over else SAYS_TOTAL)).any():
                says = text.per_row(says & ~np.asarray(pc.is_in(pc.utf8_lower(text.values), exempt)))
                # `North Total` beside a blank is not open: it covers the lines of `North`.
                short = pc.replace_substring_regex(text.values, CLOSING_TOTAL, "")
                names_a_block = text.per_row(
                    pc.and_(pc.not_equal(short, text.values), pc.is_in(short, text.values))
                )
                is_open[:, place] |= says & ~(names_a_block & self._blank.any(axis=1))
                is_marked |= says
        for name, cells in self.sheet.cells() if (lacks_a_label := self._blank.any(axis=1)).any() else ():
            if plain_name(name) not in map(plain_name, self.sheet.labels):
                says = per_line(Text.of(cells), HEADED_TOTAL)
                is_marked |= says & lacks_a_label & (not np.any(says & ~is_open.any(axis=1)))
        plain = ~is_marked & ~self._is_keyless
        for lines, labels, value in self._suspects(plain):
            trial = is_open | (lines[:, None] & labels)
            others = plain & ~lines & ~is_marked & ~self._blank[:, labels].any(axis=1)
            if self._add_up(self._covered(lines, others, trial), labels, value):
                is_open, is_marked = trial, is_marked | lines
        return is_open, is_marked

    def _suspects(self, plain: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, str]]:
        """Sets of lines that could be sums though no word says so, with the labels that they leave open."""
        weights = np.where(
            plain, np.nan_to_num(self._figures[:, 0 if self.report.unit in PER_ROW else -1]), 0
        ).clip(0)
        for name in self.report.sum_over:  # as `Both sexes`
            text = self.sheet.labels[name]
            heaviest = np.argmax(np.bincount(text.codes, weights))
            yield (
                plain & (text.codes == heaviest),
                np.array(self._names) == name,
                text.values[heaviest].as_py(),
            )
        for blanks in np.unique(self._blank[plain & self._blank.any(axis=1)], axis=0):  # as SQL's ROLLUP
            yield plain & (self._blank == blanks).all(axis=1), blanks, ""
        files = self.sheet.files.codes  # as a first or last line with the name of the whole country
        at_an_end = (np.diff(files, prepend=-1) != 0) | (np.diff(files, append=-1) != 0)
        if (heavy := plain & at_an_end & (3 * weights > np.bincount(files, weights)[files])).any():
            yield heavy, np.ones(len(self._names), bool), ""

    def _add_up(self, covered: Covered, labels: np.ndarray, value: str) -> bool:
        """Whether lines are closer to their sums than chance would bring them. A wide margin is no proof."""
        for column in (0, -1):
            telling = (covered.lines > 1) & (covered.stated[:, column] > 0)
            if telling.sum() < 2 and covered.lines[telling].sum() < 5:
                continue
            gaps, whole = covered.gaps[telling, column], covered.stated[telling, column]
            if re.search(r"(?i)\b(all|both|total)\b", value) and abs(gaps.sum()) < 0.1 * whole.sum():
                return True
            is_shown, fits = (
                (covered.low == covered.high)[telling, column],
                not covered.differs[telling].any(),
            )
            if fits and is_shown.mean() >= 0.5 and np.all(np.abs(gaps) <= 0.01 + 1e-9 * whole):
                return True
            # A part that held half of each group would differ from the others as two counts do.
            is_count = column == 0 or not self.report.is_amount
            if (
                is_count
                and is_shown.sum() >= 5
                and np.sum(gaps**2) < 0.2 * 2 * whole[is_shown].sum()
                and (fits or column)
            ):
                return True
            error = np.sqrt(covered.error[telling].sum())
            if fits and value and 8 * error < whole.sum() and abs(gaps.sum()) < 4 * error:
                if whole.sum() < 40 * error:
                    raise self._subtotal_or_part(self._names[np.argmax(labels)], value)
                return True
        return False

    def _subtotal_or_part(self, column: str, value: str) -> Question:
        renumbered = f'''select * exclude ("{column}"), row_number() over () as "{column}" from report'''
        return Question(
            f"{self.sheet.lines['file'][0]}: within their noise, the lines with {value!r} in {column!r} "
            "add up the others.",
            [
                Reading("they are subtotals", {"report.where": {**self.report.where, column: value}}),
                Reading("they are a part", {"report.query": renumbered}),
            ],
            self.sheet.export.source.key,
        )

    def _are_of_their_own_rows(self, lines: np.ndarray, data: np.ndarray) -> np.ndarray:
        """Rows may lack a key, or have a brand named Total, but their line is in proportion to them."""
        (is_open, is_marked), sheet = self._marked, self.sheet
        held, covered = self.rows.sizes(keys_of(sheet, self.keys, lines)), self._covered(lines, data, is_open)
        is_sized = np.isfinite(covered.stated[:, 0])
        figure, whole, largest = (
            np.where(is_sized, one[:, 0], one[:, -1])
            for one in (covered.stated, covered.low, covered.largest)
        )
        is_keyless, is_marked = self._is_keyless[lines], is_marked[lines]
        outweighs = (
            (is_outside_of(sheet, data)[lines] | is_marked) & (covered.lines > 0) & ~(figure < largest)
        )
        is_sum = (held == 0) & (is_marked | outweighs)
        is_bare = np.all(
            [per_line(sheet.labels[name], f"{JUST_TOTAL}|{NO_WORD}")[lines] for name in self.keys], axis=0
        )
        adds_up = np.isclose(figure, whole)
        if not (
            contested := (held > 0) & outweighs & (covered.lines > 1) & (is_bare | adds_up) & (figure != 0)
        ).any():
            return ~is_sum
        keys = keys_of(sheet, self.keys, data)
        sizes, (_, once) = self.rows.sizes(keys), np.unique(key_hashes(keys, True), return_index=True)
        others, everything = max(sizes[once].sum(), 1e-9), self._covered(lines, data, is_open | True).low
        theirs = held * np.where(is_sized, everything[:, 0], everything[:, -1]) / others

        def distance(expected: np.ndarray) -> np.ndarray:
            return np.abs(np.sqrt(np.abs(figure)) - np.sqrt(np.abs(expected)))

        is_nearer_sum = np.fmin(distance(whole), distance(whole + theirs)) < distance(theirs)
        # Rows with no key may well have another rate, so without a size only a few of them settle it.
        is_large = is_nearer_sum & (figure >= 0.9 * whole)
        is_too_large = (figure > held) & (not self.report.is_amount and not self.report.is_blurred)
        is_plain = is_too_large | (is_large & (held < others / 2)) | (adds_up & is_keyless)
        if self.report.unit in PER_ROW:  # a totals line has the rate of all the rows
            rates, own = sheet["low"][data, -1], sheet["low"][lines, -1]
            known = rates == sheet["high"][data, -1]
            overall = rates[known] @ sizes[known] / max(sizes[known].sum(), 1e-9)
            is_plain = np.abs(own - overall) <= sheet["rounding"][lines] + 0.02 * abs(overall)
        for line in np.flatnonzero(lines)[contested & ~is_sized & is_large & is_bare & ~is_plain][:1]:
            key, first = sheet.export.source.key, sheet.labels[self._names[0]].strings()[line].as_py()
            raise Question(
                f"{place_of(sheet.lines, line)} could be a totals line, or the line of the rows with its "
                f"key. {key}.size would settle it. If it is a totals line, leave it out with {key}.query.",
                [Reading("it is theirs", {"report.remainder": first})],
                key,
            )
        return ~(is_sum | (contested & np.where(is_sized, is_nearer_sum & (figure != held), is_plain)))

    def _covered(self, totals: np.ndarray, data: np.ndarray, is_open: np.ndarray) -> Covered:
        sheet, report, own = self.sheet, self.report, self.sheet.lines.filter(totals)
        low = np.where(np.isfinite(sheet["low"]) | report.is_amount | bool(report.noise), sheet["low"], 0)
        terms = np.column_stack([np.ones(len(sheet)), sheet["size"], low, sheet["size"], sheet["high"]])[data]
        sums, largest = np.zeros((len(own), terms.shape[1])), np.zeros((len(own), 2))
        group = np.zeros(len(own), np.uint64)
        for pattern in np.unique(is_open[totals], axis=0):
            shared = [name for name, opened in zip(self._names, pattern, strict=True) if not opened]
            hashes = key_hashes(
                [sheet.files, *(self._without_total(name) for name in shared)], ignore_case=True
            )
            codes, lines = Text.of(pa.array(hashes)).codes, (is_open[totals] == pattern).all(axis=1)
            theirs, groups = codes[totals][lines], codes.max() + 1
            sums[lines] = np.column_stack([np.bincount(codes[data], column, groups) for column in terms.T])[
                theirs
            ]
            for column in (0, -1):
                np.fmax.at(most := np.zeros(groups), codes[data], self._figures[data, column])
                largest[lines, column] = most[theirs]
            group[lines] = hashes[totals][lines]
            if report.class_column and report.class_column not in shared:  # each class repeats the size
                classes = len(np.unique(sheet.labels[report.class_column].codes[data])) or 1
                sums[np.ix_(lines, [1, 2 + low.shape[1]])] /= classes
        (law, noise), added = line_noise(own, own["size"].to_numpy(), report), sums[:, 0] + 1
        allowed = (
            np.nan_to_num(reach(law, added * noise, len(own), added)) + added * own["rounding"].to_numpy() / 2
        )
        allowed = np.maximum(allowed + np.sqrt(added) * (report.is_amount or report.fractional), 0.5)
        low, high = np.hsplit(sums[:, 1:], 2)
        error = np.nan_to_num(added * noise)
        return Covered(sums[:, 0], self._figures[totals], low, high, allowed[:, None], error, largest, group)

    def _without_total(self, name: str) -> Text:
        text = self.sheet.labels[name]
        return text.with_values(pc.replace_substring_regex(text.values, CLOSING_TOTAL, ""))
