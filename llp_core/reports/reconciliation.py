"""What became of a report's lines and total, as `init`, `check`, `run` and the estimators show it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from llp_core.errors import InputError
from llp_core.reports.checks import are_few
from llp_core.reports.question import MANY, Reading
from llp_core.reports.totals import Legend

EXAMPLES = 3
_ALMOST_ALL = 0.9
_ENOUGH_LINES = 10
"""A shorter report may lack a 0 by chance."""
_FINDINGS = {
    "impossible_lines": (
        "count more than all of their rows",
        "Each is cut to its rows, or says nothing if it is over twice them. The other lines are used as they "
        "stand. If the counts are noisy, set {noise}. {leave_out}",
    ),
    "sizes_larger": (
        "count more rows than there are",
        "The rows are taken as a sample, and the counts scaled down. If each row stands for several, name "
        "the column with their number in {weight}.",
    ),
    "sizes_smaller": (
        "count fewer rows than there are",
        "Their counts are scaled up. Do rows and report cover the same period?",
    ),
    "unbounded_lines": (
        "have a blank or hidden total that says nothing",
        "If the publisher hides small counts, set {key}.hidden_below; if a blank means 0, set {key}.markers "
        'to {{"": 0}}.',
    ),
    "unexplained_lines": (
        "have a marker for their total",
        "It is taken to say nothing. To give it a meaning, such as `hidden` or `<5`, set {key}.markers.",
    ),
    "sizes_zero": ("have size 0 though there are rows", "They are taken to say nothing about those rows."),
}
_UNLISTED = {
    "unknown": "They are left out.",
    "hidden": "Their counts are taken as hidden.",
    "zero": "Their counts are taken as 0.",
}
_SKIPPED = {
    "title_lines": "above the header",
    "note_lines": "of notes",
    "totals_lines": "of totals",
    "filtered_lines": "that `where` leaves out",
}
STEPS = {
    "no_rows": "on lines that match no rows",
    "impossible": "beyond the rows of their lines",
    "other_sizes": "for the difference between the lines' sizes and the rows",
    "late": "that have yet to arrive",
    "size_limits": "in groups outside min_size and max_size",
}
"""What is left out of the file's total on the way to the total in use. A negative step adds to it."""
_COUNTS = (
    *("lines", "lines_with_no_rows", "groups", "groups_with_no_line", "rows", "rows_with_no_line"),
    *("hidden_lines", "shown_bags", "shown_rows", *_FINDINGS, *_SKIPPED),
)


@dataclass(frozen=True)
class Reconciliation:
    """Of some lines and groups. Parts merge into that of the whole report, in any order."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[tuple[Any, str]]] = field(default_factory=dict)
    """For some of the counts, the first few cases as (rank, description)."""
    doubts: list[str] = field(default_factory=list)
    """Warnings about single figures."""
    sums: Mapping[str, float] = field(default_factory=dict)
    """The `file`'s total of shown figures, each of the `STEPS`, and the `listed` total that remains. For an
    amount, the `squares` of its totals over their sizes. The `implied_rows` get their 0 from `absent`."""
    used: Mapping[str, float] = field(default_factory=dict)
    """By class, the total of the `shown_bags`. A lone class has no name."""
    unlisted: Mapping[float, float] = field(default_factory=dict)
    """The rows that have no line, by the size of their group."""

    def merge(self, other: Reconciliation) -> Reconciliation:
        def added(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> dict[Any, Any]:
            return {name: first.get(name, 0) + second.get(name, 0) for name in {**first, **second}}

        examples = {
            name: sorted(self.examples.get(name, []) + other.examples.get(name, []))[:EXAMPLES]
            for name in self.examples | other.examples
        }
        sums = (added(getattr(self, name), getattr(other, name)) for name in ("sums", "used", "unlisted"))
        return Reconciliation(self.counts + other.counts, examples, self.doubts + other.doubts, *sums)

    def to_json(self) -> dict[str, Any]:
        examples = {
            name: [text for _, text in cases] for name, cases in sorted(self.examples.items()) if cases
        }
        return {name: self.counts[name] for name in _COUNTS} | {
            "total": round(self.sums.get("file", 0), 6),
            "left_out": {name: round(self.sums.get(name, 0), 6) for name in STEPS},
            "used": {name: round(total, 6) for name, total in self.used.items()},
            "examples": examples,
        }

    def warnings(self, legend: Legend, may_be_part: bool = False) -> list[str]:
        """Raises where what did not match would make the level wrong.

        Rows that `may_be_part` of the data, such as a fold, are expected to leave lines over.
        """
        self._check_level(legend, may_be_part)
        counts, key, report = self.counts, legend.key, legend.report
        unlisted = _UNLISTED[str(report.absent)] if report.remainder is None else "They form the remainder."
        sentences = [f"{self.lines_with_no_rows()}."] * bool(counts["lines_with_no_rows"])
        sentences += [f"{self.rows_with_no_line()}. {unlisted}"] * bool(counts["rows_with_no_line"])
        if may_be_part and len(sentences) < 2:
            sentences = []
        wording = {name: legend.setting(name) for name in ("weight", "noise")}
        wording |= {"key": key, "leave_out": legend.how_to_leave_out}
        sentences += [
            f"{counts[name]:,} lines {finding}{self._such_as(name)}. {consequence.format(**wording)}"
            for name, (finding, consequence) in _FINDINGS.items()
            if counts[name] and not (may_be_part and name == "sizes_larger")
        ]
        return [f"{key}: {sentence}" for sentence in sentences + self.doubts[:EXAMPLES]]

    def _check_level(self, legend: Legend, may_be_part: bool) -> None:
        counts, key, report = self.counts, legend.key, legend.report
        lines, rows, many = self.lines_with_no_rows(), self.rows_with_no_line(), MANY * counts["rows"]
        advice = "Keys must be spelled alike in both; `007` is not `7`. " + legend.wording.get(
            "query", f"To convert the report's keys, or to drop lines of other rows, set {key}.query."
        )
        lost_rows, lost_total = counts["rows_with_no_line"], self.sums.get("no_rows", 0)
        if (
            counts["lines_with_no_rows"] >= _ALMOST_ALL * counts["lines"]
            and lost_rows >= _ALMOST_ALL * counts["rows"]
        ):
            raise InputError(f"{key}: {legend.path} matches almost nothing: {lines}, and {rows}. {advice}")
        total = self.sums.get("file", 0) - lost_total
        if not are_few(counts["impossible_lines"], self._matched, self.sums.get("impossible", 0), total):
            raise InputError(self.examples["refusals"][0][1])
        are_too_large = lost_rows - self._rows_that_may_have(report.hidden_below or 1) > many
        if report.absent != "unknown" and not may_be_part and lost_total > MANY * total > 0 and are_too_large:
            raise InputError(
                f"{key}: {rows}. {_UNLISTED[str(report.absent)]} But their groups are too large for that, "
                f"and {lines}. {advice}"
            )
        if self._matched >= _ENOUGH_LINES and self._rows_that_may_have(legend.least_shown) > many:
            raise legend.question(
                f"{key}: {rows}, and {legend.path} shows no 0. If it leaves out its smallest figures, the "
                "rate of the other rows is too high.",
                readings_of_absence(legend),
            )

    def lines_with_no_rows(self) -> str:
        lost, lines = self.counts["lines_with_no_rows"], self.counts["lines"]
        return f"{lost:,} of {lines:,} lines match no rows{self._such_as('lines_with_no_rows')}"

    def rows_with_no_line(self) -> str:
        lost, rows = self.counts["rows_with_no_line"], self.counts["rows"]
        return f"{lost:,.15g} of {rows:,.15g} rows have no line{self._such_as('groups_with_no_line')}"

    @property
    def _matched(self) -> int:
        return self.counts["lines"] - self.counts["lines_with_no_rows"]

    def _rows_that_may_have(self, below: float) -> float:
        """The rows with no line whose groups could well count under `below`, at the listed groups' rate."""
        rows = self.counts["shown_rows"] - self.sums.get("implied_rows", 0)
        if not rows > 0 or not (total := self.sums.get("listed", 0)) > 0:
            return 0.0
        rate, sizes = total / rows, np.array(list(self.unlisted))
        if "squares" in self.sums:  # an amount has about as many events as its scatter between groups shows
            scatter = (self.sums["squares"] - total * rate) / max(self._matched - 1, 1)
            rate, below = rate**2 / max(scatter, 1e-12) / 2, np.sign(below)
        return float(np.array(list(self.unlisted.values())) @ (rate * sizes < below + 2 * np.sqrt(below)))

    def _such_as(self, name: str) -> str:
        cases = [text for _, text in self.examples.get(name, [])]
        return f", such as {'; '.join(cases)}" if cases else ""


def readings_of_absence(legend: Legend) -> list[Reading]:
    """What a group with no line may mean."""
    readings = [Reading("a group with no line has none", {"report.absent": "zero"})]
    if (least := legend.least_shown) > 1 and not legend.report.is_amount:
        readings.append(Reading(f"it has under {least:.0f}", {"report.hidden_below": int(least)}))
    return [*readings, Reading("nothing is known of it", {"report.absent": "unknown"})]


def statement(summary: Mapping[str, Any], is_amount: bool) -> Iterator[tuple[str, str]]:
    """A title and a text for each entry, from `Reconciliation.to_json`. Examples follow on further lines."""

    def examples(name: str) -> str:
        return "".join(f"\n    {text}" for text in summary["examples"].get(name, []))

    for name, kind in _SKIPPED.items():
        if count := summary[name]:
            yield "Skipped", f"{count:,} {'line' if count == 1 else 'lines'} {kind}{examples(name)}"
    lost_lines, lost_rows = summary["lines_with_no_rows"], summary["rows_with_no_line"]
    used = summary["lines"] - lost_lines
    yield "Lines", f"{used:,} used, {lost_lines:,} match no rows{examples('lines_with_no_rows')}"
    listed = summary["rows"] - lost_rows
    yield "Rows", f"{listed:,.15g} have a line, {lost_rows:,.15g} have none{examples('groups_with_no_line')}"
    yield (
        "File",
        f"{_figure(summary['total'])} in all"
        + ", besides its hidden figures" * bool(summary["hidden_lines"]),
    )
    for name, figure in summary["left_out"].items():
        if round(figure, 2):
            yield "Left out" if figure > 0 else "Added", f"{_figure(abs(figure))} {STEPS[name]}"
    for name, total in summary["used"].items() if (rows := summary["shown_rows"]) else ():
        rate = f"{total / rows:.4g} for each" if is_amount else f"{total / rows:.2%}"
        of_class = f" {name!r}" * bool(name)
        yield (
            "Sum",
            f"{_figure(total)}{of_class} in {summary['shown_bags']:,} bags of {rows:,.15g} rows: {rate}",
        )


def in_columns(entries: Iterator[tuple[str, str]] | list[tuple[str, str]]) -> list[str]:
    """The lines to print, indented under the report's name."""
    lines = []
    for title, text in entries:
        first, *rest = text.split("\n")
        lines += [f"  {title:<9}{first}", *(f"  {'':<7}{line}" for line in rest)]
    return lines


def _figure(number: float) -> str:
    return f"{round(number, 2):,.15g}"
