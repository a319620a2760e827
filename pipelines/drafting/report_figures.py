"""Which of a report's columns hold its totals and its sizes, and in what unit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from llp_core.data.plausibility import SENTINELS
from llp_core.encoding.columns import Text
from llp_core.errors import InputError
from llp_core.reports.checks import are_few
from llp_core.reports.question import MANY, Question, Reading
from llp_core.reports.settings import AMOUNTS, PER_ROW, UNITS
from pipelines.drafting.report_lines import MOSTLY, Pairs, ReportLines, agree
from pipelines.drafting.report_shape import SplitLines, as_classes, negative_first
from pipelines.drafting.writing import Noted
from pipelines.reports.shapes import telling_columns
from pipelines.sources.source import plain_name


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^|[\W_])({words})($|[\W_])")


SIZE_NAME = re.compile(r"^(n|total|size|rows|population|denominator|impressions|impr\.?)$|(^|_)(size|rows)$")
_OUTCOME = re.compile(r"conversions|results|key_events|purchases|deaths|cases|votes")
_NO_FIGURE = re.compile(
    r"(^|_)(code|id|fips|period|year|month|week|day|date|district|moe)$|^row\.names$|_\d+m$"
)
_PERCENT = re.compile(rf"%|{_words('percent|percentage|pct').pattern}")
_SHARE = _words("rate|share|proportion|ratio|fraction|ctr|cvr")
_MEAN = _words("mean|avg|average|per")
_MONEY = _words("revenue|value|spend|spent|cost|amount|income|profit")
_SMALLEST_SAMPLE = 100
"""The rows are not taken for a sample of fewer than one in this many."""
_ONLY_A_SIZE = re.compile(r"^(n|denominator)$|(^|_)(size|rows)$")
_COUNTS_ROWS = _words("clicks|visits|visitors|sessions|users|people|patients|voters|sent|delivered")


@dataclass(frozen=True)
class FigureColumns:
    report: ReportLines
    pairs: Pairs
    given: Mapping[str, Any]

    def settings(self) -> dict[str, Any]:
        stated = [unit for unit in UNITS if unit in self.given]
        settings = {} if stated else self._totals()
        if stated and (said := self.report.unit) and "count" in stated and "scale" not in self.given:
            if said.is_rate:
                raise InputError(
                    f"The column {said.column!r} of {self.report.sample.path} says {said.value!r}, so its "
                    "figures are no counts. In place of --count, use --set to give the report "
                    f"{said.setting()}."
                )
            settings["scale"] = Noted(said.scale, f"the column {said.column!r} says {said.value!r}")
        if self.size and "size" not in self.given:
            settings["size"] = Noted(self.size, "the number of rows in each group")
        unit = next(unit for unit in UNITS if unit in stated or unit in settings)
        column = self.given[unit] if stated else settings[unit].value
        names = list(map(self.report.named, _listed(column)))
        if not set(names) <= set(self.report.cells):
            return settings  # the reader names the column or the cell
        if unit == "count":
            settings |= self._fractional(names)
        if unit not in PER_ROW:
            self._check_size(names)
        if isinstance(column, str):
            settings |= self._values(names[0], unit) | self._shape(names[0], unit)
        elif stated and "rest" not in self.given:
            settings |= self._rest(names, unit)
        return settings

    @cached_property
    def size(self) -> str | None:
        if "size" in self.given:
            return self.given["size"] and self.report.named(self.given["size"])
        named = (name for name in self._size_candidates if SIZE_NAME.search(plain_name(name)))
        return self._proven_size or next(named, None)

    @cached_property
    def _size_candidates(self) -> list[str]:
        return self._candidates * (len(self._candidates) > (not any(unit in self.given for unit in UNITS)))

    @cached_property
    def _proven_size(self) -> str | None:
        """A column that has the rows' number in each group, on one line or over the group's lines."""
        ways = ((name, of) for of in (self._figures, self._summed) for name in self._size_candidates)
        return next((name for name, of in ways if agree(of(name), self._held)), None)

    @cached_property
    def _candidates(self) -> list[str]:
        stated = [self.report.named(name) for unit in UNITS for name in _listed(self.given.get(unit))]
        left = [name for name in self.report.cells if name not in (*self.pairs, *stated)]
        return [name for name in left if not self._is_label(name)] or left

    def _is_label(self, name: str) -> bool:
        """Whether numbers are codes: by their look, or by just numbering the lines of each group."""
        column = self.report.lines[name]
        if _NO_FIGURE.search(plain_name(name)) or column.share_matching(r"^0\d") > 0.1:
            return True
        pairs = self._groups.astype(np.int64) * len(column.text.values) + column.text.codes
        return bool(
            1 < column.distinct == np.bincount(self._groups).max() and len(np.unique(pairs)) == len(pairs)
        )

    @cached_property
    def _held(self) -> np.ndarray:
        return self.report.held(self.pairs)

    @cached_property
    def _whole(self) -> np.ndarray:
        """Each line's number of rows, as far as it is known."""
        if self.size in self.report.cells:
            return self._figures(str(self.size))
        return np.where((self._held > 0) & self.report.rows.sample.is_whole, self._held, np.nan)

    @cached_property
    def _groups(self) -> np.ndarray:
        return Text.of(pa.array(self.report.hashes(self.pairs))).codes

    def _figures(self, name: str) -> np.ndarray:
        """NaN where a cell is no single number."""
        cells = self.report.cells[name]
        return np.where(
            (cells.low == cells.high) & ~np.isin(cells.low, self._sentinels(name)), cells.low, np.nan
        )

    def _sentinels(self, name: str) -> np.ndarray:
        shown = self.report.cells[name].shown
        is_code = np.isin(shown, SENTINELS)
        is_apart = np.abs(shown) > 100 * np.abs(shown[~is_code]).max(initial=0)
        return np.unique(shown[is_code & (is_apart | ((shown < 0) & np.all(shown[~is_code] >= 0)))])

    def _summed(self, name: str) -> np.ndarray:
        """For each line, the sum over the lines of its group."""
        return np.bincount(self._groups, np.nan_to_num(self._figures(name)))[self._groups]

    def _totals(self) -> dict[str, Any]:
        left = [name for name in self._candidates if name != self.size]
        if len(left) == 1 and not self.size and agree(self._figures(left[0]), self._held * (self._held > 1)):
            raise InputError(
                f"{left[0]!r}, the only column of figures in {self.report.sample.path}, is each group's "
                "number of rows. Name the column of totals with --count."
            )
        varying = [name for name in left if self.report.lines[name].distinct > 1] or left
        units = {name: self._unit(name) for name in left}
        for unit in ("count", "proportion", "percent"):
            if len(names := [name for name in left if units[name] == unit]) > 1:
                sums = np.sum([self._figures(name) for name in names], axis=0) / self._full(unit, names[0])
                if (rest := as_classes(sums, unit)) is not None and not (
                    rest and any(map(_names_a_step, names))
                ):
                    positive = ", of which the second is the positive one" * (len(names) + len(rest) == 2)
                    note = f"they add up to the group, so each is a class{positive}"
                    return {unit: Noted(negative_first(names), note)} | rest
        counts = [name for name in varying if units[name] == "count"]
        if len(counts) < len(varying):  # figures above the size count something other than the rows
            counts = [
                name
                for name in counts
                if not np.sum(self._figures(name) > self._whole) > np.sum(self._whole > 0) / 2
            ] or ([name for name in varying if units[name] != "count"])
        chosen = [name for name in left if _OUTCOME.fullmatch(plain_name(name))] or counts or varying
        if len(chosen) != 1:
            doubts = [f" In {one.name!r}, {one.doubt}." for one in self.report.lines.values() if one.doubt]
            raise Question(
                f"Cannot tell which column of {self.report.sample.path} holds the totals; besides the keys "
                f"{list(self.pairs)} it has numbers in {left}.{''.join(doubts)} Name it with --count, or "
                "with --set report.UNIT=COLUMN, where UNIT is proportion, percent, total or mean.",
                [Reading(f"{name!r} holds them", {f"report.{units[name]}": name}) for name in chosen[:4]],
            )
        name, note = chosen[0], "the total to learn from"
        if stated := self.report.unit:
            note += f"; the column {stated.column!r} says {stated.value!r}"
            if stated.is_rate and stated.scale == 100:
                return {"percent": Noted(name, note)}
            if stated.is_rate:
                return {"proportion": Noted(name, note), "scale": stated.scale}
            is_amount = (
                units[name] in AMOUNTS
                or np.sum(self._figures(name) / stated.scale > self._whole + 0.5 / stated.scale) > 1
            )
            return {"total" if is_amount else "count": Noted(name, note), "scale": stated.scale}
        if units[name] == "count":
            self._check_size([name])  # which decides whether they are too large to be counts
        unit = (units[name] == "count" and self._amount(name)) or units[name]
        if unit in AMOUNTS:
            note = f"the {unit} of an amount; if it is a count or a rate times some factor, see `scale`"
        if self.report.cells[name].hidden.any() and "hidden_below" not in self.given:
            note += (
                '; some are blank or hidden: add `hidden_below` for a threshold, or `markers: {"": 0}` for 0'
            )
        return {unit: Noted(name, note)}

    def _full(self, unit: str, name: str) -> np.ndarray | float:
        """The figure for all of a group's rows."""
        if unit == "count":
            return np.where(self._whole > 0, self._whole, np.nan)
        return 100 if unit == "percent" and not self.report.cells[name].has_percent_signs else 1

    def _unit(self, name: str) -> str:
        cells, plain = self.report.cells[name], plain_name(name)
        figures = self._figures(name)
        shown = figures[np.isfinite(figures)]
        ends = np.r_[shown, cells.low[np.isfinite(cells.low) & (cells.low < cells.high)]]
        if cells.has_percent_signs:
            return "percent"
        if _PERCENT.search(plain):
            # As percentages of their groups, shares of 1 would not come to one row.
            is_too_small = (
                len(shown) and np.all(ends <= 1) and np.all(self._whole * figures < 50, where=figures > 0)
            )
            return "proportion" if is_too_small else "percent"
        if _SHARE.search(plain):
            return "proportion" if np.all(ends <= 1) else "percent" if np.all(ends <= 100) else "mean"
        if _MEAN.search(plain):
            return "mean"
        if (_MONEY.search(plain) and np.any(shown % 1)) or self.report.lines[name].share_matching(r"\p{Sc}"):
            return "total"
        is_share = np.all(np.abs(ends) <= 1) and np.any(shown % 1) and not _OUTCOME.fullmatch(plain)
        return "proportion" if is_share else "count"

    def _amount(self, name: str) -> str | None:
        """`total` or `mean`, for figures that are too large to be counts of rows."""
        figures, sizes = self._figures(name), self._whole
        over = figures > sizes
        are_slips = are_few(
            over.sum(), int(np.sum(sizes > 0)), np.sum((figures - sizes)[over]), np.nansum(figures[sizes > 0])
        )
        if {"noise", "scale"} & set(self.given) or np.sum(figures > 1.05 * sizes + 3) < 2 or are_slips:
            return None
        known = (figures > 0) & (sizes > 0)
        figures, sizes = figures[known], sizes[known]
        if _MONEY.search(plain_name(name)):
            return "total"
        if not np.any(figures % 1) and np.gcd.reduce(figures.astype(np.int64)) >= 100:
            return None  # more likely scaled, by a factor that the file does not show
        readings = [Reading(f"they are {unit}s of a number", {f"report.{unit}": name}) for unit in AMOUNTS]
        if not self.size and not np.any(figures % 1) and np.median(figures / sizes) < _SMALLEST_SAMPLE:
            raise Question(
                f"{name!r} of {self.report.sample.path} exceeds the rows of {over.sum():,} groups. If the "
                "rows are a sample, the report needs a column with each group's size; if each stands for "
                "several, set data.weight.",
                readings,
            )
        if np.std(np.log(sizes)) > 0.3:  # a total grows with its group, and a mean does not
            return "total" if np.polyfit(np.log(sizes), np.log(figures), 1)[0] > 0.5 else "mean"
        if np.any(figures % 1) or self._is_written_with_decimals(name):
            raise Question(
                f"Cannot tell whether {name!r} in {self.report.sample.path} holds sums or means of a number. "
                "Say which, with --set report.total=COLUMN or --set report.mean=COLUMN.",
                readings,
            )
        return "total"

    def _is_written_with_decimals(self, name: str) -> bool:
        return any(
            re.search(r"[.,]00?$", cell or "") for cell in self.report.sample.columns[name][:100].to_pylist()
        )

    def _values(self, name: str, unit: str) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if len(codes := self._sentinels(name)):
            markers = {f"{code:.15g}": "unknown" for code in codes}
            settings["markers"] = Noted(markers, "publishers write such numbers where they have no figure")
        figures = self._figures(name)
        shown = figures[np.isfinite(figures)]
        if (
            unit in ("count", "total")
            and self.report.cells[name].is_blank.any()
            and shown.sum() in self.report.skipped_figures(name)
        ):
            settings["markers"] = Noted({"": "0"}, "the totals line shows that the blanks add nothing")
        return settings

    def _shape(self, name: str, unit: str) -> dict[str, Any]:
        report = self.report
        if self._groups.max() + 1 == len(self._groups) and "class_column" not in self.given:
            return {}
        used = (*self.pairs, *self._candidates, name)
        labels = {other: one.text for other, one in report.lines.items() if other not in used}
        # A number for each line would tell any lines apart, even one that is there twice.
        labels = {other: text for other, text in labels.items() if len(text.values) < len(text.codes)}
        parts, has_size = self._summed(name) / self._full(unit, name), self.size in report.cells
        lines = SplitLines(report, self.given, name, unit, self._figures(name), self._groups, parts, has_size)
        sizes_add_up = has_size and agree(self._summed(str(self.size)), self._held)
        return lines.settings(telling_columns(report.hashes(self.pairs), labels), sizes_add_up)

    def _rest(self, names: Sequence[str], unit: str) -> dict[str, Any]:
        """For stated classes. If they fall short of most groups, something must hold the other rows."""
        parts = np.sum([self._figures(name) for name in names], axis=0) / self._full(unit, names[0])
        if (rest := as_classes(parts, unit, least=0)) is None and np.mean(parts < 0.98) > 0.5:
            raise Question(
                f"{list(names)} of {self.report.sample.path} fall short of most groups' rows, but exceed "
                f"those of {np.sum(parts > 1):,} groups. Are the rows counted rightly?",
                [
                    Reading("the other rows are of one more class", {"report.rest": "other"}),
                    Reading("only the shares among these classes matter", {"report.rest": None}),
                ],
            )
        return rest or {}

    def _check_size(self, totals: Sequence[str]) -> None:
        """Asks about a column that looks like the groups' sizes, and yet is not the number of their rows."""
        held, rows = self._held, self.report.rows
        if "size" in self.given or self._proven_size or not np.any(held > 0):
            return
        counted = np.sum([self._figures(name) for name in totals], axis=0)

        def holds_the_rows(name: str) -> bool:
            sizes = np.fmax(self._figures(name), self._summed(name))
            return bool(np.mean(sizes[held > 0] >= held[held > 0]) >= MOSTLY)

        def looks_like_a_size(name: str) -> bool:
            sizes, plain = self._figures(name), plain_name(name)
            if name in totals or _MONEY.search(plain) or self._unit(name) != "count" or self._is_label(name):
                return False
            is_whole = not np.any(sizes % 1 > 0) or rows.weights is not None
            is_larger = np.mean(sizes < counted) <= MANY or _MONEY.search(plain_name(totals[0]))
            may_be = SIZE_NAME.search(plain) or _COUNTS_ROWS.search(plain) or holds_the_rows(name)
            return bool(name == self.size or (is_whole and is_larger and may_be))

        likely = [name for name in self._candidates if looks_like_a_size(name)]
        if not rows.sample.is_whole:  # the rows' number is unknown, so a name must do
            likely = likely * (not self.size)
        elif (
            likely == [self.size] and _ONLY_A_SIZE.search(plain_name(likely[0])) and holds_the_rows(likely[0])
        ):
            return
        if likely:
            stated, found = (
                np.nansum(self._figures(likely[0])[held > 0]),
                held @ (1 / np.bincount(self._groups)[self._groups]),
            )
            raise Question(
                f"{likely[0]!r} of {self.report.sample.path} looks like each group's number of rows, but "
                f"adds up to {stated:,.10g} where {found:,.10g} rows were read. "
                + ("Are the rows a sample?" if stated > found else "Are some rows there twice?"),
                [
                    *(
                        Reading(f"{name!r} counts all the rows of a line", {"report.size": name})
                        for name in likely[:4]
                    ),
                    Reading("a line counts just the rows that are here", {"report.size": None}),
                ],
            )

    def _fractional(self, names: Sequence[str]) -> dict[str, Any]:
        """For counts that have fractions or a rate's name. Shared credit adds up to a whole number."""
        shown = np.concatenate([figures[np.isfinite(figures)] for figures in map(self._figures, names)])
        if (
            {"noise", "scale", "fractional"} & set(self.given)
            or self.report.unit
            or not len(shown)
            or shown.min() < 0
        ):
            return {}
        plain, fractions = plain_name(names[0]), np.mean(shown % 1 > 0)
        is_named_a_rate = shown.max() <= 100 and (_PERCENT.search(plain) or _SHARE.search(plain))
        if not fractions and not is_named_a_rate:
            return {}
        # With one decimal, a tenth of all columns of percentages would add up to a whole number.
        is_past_chance = fractions < 0.5 or not np.allclose(shown, shown.round(1), rtol=0)
        is_credit = _OUTCOME.fullmatch(plain) or (
            is_past_chance and abs(shown.sum() - shown.sum().round()) < 1e-6
        )
        if (
            not is_named_a_rate
            and shown.max() > 1
            and (is_credit or (self.report.rows.weights is not None and shown.max() > 100))
        ):
            return {"fractional": Noted(True, "the counts are fractions, as where credit is shared")}
        column = names[0] if len(names) == 1 else list(names)
        readings = [Reading("they are shares of 1", {"report.proportion": column})] * bool(shown.max() <= 1)
        readings += [Reading("they are percentages", {"report.percent": column})] * bool(shown.max() <= 100)
        readings += [Reading("they are counts", {"report.fractional": bool(fractions)})]
        readings += [Reading("they are sums of an amount", {"report.total": column})] * (
            len(names) == 1 and not is_named_a_rate
        )
        raise Question(
            f"{names[0]!r} of {self.report.sample.path} has figures from {shown.min():.4g} to "
            f"{shown.max():.4g}, which {'by its name are rates' if is_named_a_rate else 'are not whole'}, so "
            "they may be no counts. If they are noisy counts, set report.noise.",
            readings,
        )


def _names_a_step(name: str) -> bool:
    """Clicks and their conversions count some of the same rows, so they are no classes."""
    return any(pattern.search(plain_name(name)) for pattern in (SIZE_NAME, _COUNTS_ROWS))


def _listed(columns: str | Sequence[str] | Mapping[str, str] | None) -> list[str]:
    return (
        [columns]
        if isinstance(columns, str)
        else list(columns.values() if isinstance(columns, Mapping) else columns or ())
    )
