"""Matching a report's lines to the groups of rows, and saying how that went."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.errors import InputError
from pipelines.config.report import Report
from pipelines.reports.keys import shown
from pipelines.reports.reading import place_of
from pipelines.storage.spill import matrix_of

_EXAMPLES = 3
_ALMOST_ALL = 0.9
_FINDINGS = {
    "sizes_larger": (
        "count more rows than there are",
        "The rows are taken as a sample, and the counts scaled down.",
    ),
    "sizes_smaller": (
        "count fewer rows than there are",
        "Their counts are scaled up. Do rows and report cover the same period?",
    ),
    "unbounded_lines": (
        "have a blank or hidden total that says nothing",
        "If the publisher hides small counts, set {key}.hidden_below.",
    ),
}
_COUNTS = (
    *("lines", "lines_with_no_rows", "groups", "groups_with_no_line", "rows", "rows_with_no_line"),
    *("sizes_larger", "sizes_smaller", "hidden_lines", "unbounded_lines", "totals_lines"),
)


@dataclass(frozen=True)
class JoinSummary:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[tuple[Any, str]]] = field(default_factory=dict)
    """For some of the counts, the first few cases as (rank, description)."""

    def merge(self, other: JoinSummary) -> JoinSummary:
        examples = {
            name: sorted(self.examples.get(name, []) + other.examples.get(name, []))[:_EXAMPLES]
            for name in self.examples | other.examples
        }
        return JoinSummary(self.counts + other.counts, examples)

    def to_json(self) -> dict[str, Any]:
        examples = {
            name: [text for _, text in cases] for name, cases in sorted(self.examples.items()) if cases
        }
        return {name: self.counts[name] for name in _COUNTS} | {"examples": examples}

    def warnings(self, key: str, path: str, unlisted: str) -> list[str]:
        """Raises if almost nothing matched. `unlisted` says what becomes of rows with no line."""
        counts = self.counts
        lost_lines, lost_rows = counts["lines_with_no_rows"], counts["rows_with_no_line"]
        lines = f"{lost_lines:,} of {counts['lines']:,} lines match no rows"
        lines += self._such_as("lines_with_no_rows")
        rows = f"{lost_rows:,} of {counts['rows']:,} rows have no line" + self._such_as("groups_with_no_line")
        if lost_lines >= _ALMOST_ALL * counts["lines"] and lost_rows >= _ALMOST_ALL * counts["rows"]:
            raise InputError(
                f"{key}: {path} matches almost nothing: {lines}, and {rows}. "
                "Keys must be spelled alike in both files; `007` is not `7`."
            )
        sentences = [f"{lines}."] * bool(lost_lines) + [f"{rows}. {unlisted}"] * bool(lost_rows)
        sentences += [
            f"{counts[name]:,} lines {finding}{self._such_as(name)}. {consequence.format(key=key)}"
            for name, (finding, consequence) in _FINDINGS.items()
            if counts[name]
        ]
        return [f"{key}: {sentence}" for sentence in sentences]

    def _such_as(self, name: str) -> str:
        cases = [text for _, text in self.examples.get(name, [])]
        return f", such as {'; '.join(cases)}" if cases else ""


def join_lines(
    groups: pa.Table, sizes: np.ndarray, lines: pa.Table | None, report: Report
) -> tuple[np.ndarray, pa.Table | None, JoinSummary]:
    """Which groups have a line, those lines in the groups' order, and the summary."""
    listed, matched = np.zeros(len(groups), bool), None
    counts = Counter(groups=len(groups), rows=int(sizes.sum()))
    examples = {}

    def note(name: str, table: pa.Table, mask: np.ndarray, held: np.ndarray | None = None) -> None:
        counts[name] = int(mask.sum())
        cases = np.flatnonzero(mask)
        examples[name] = [
            (
                (table["file"][case].as_py(), table["line"][case].as_py()),
                f"{place_of(table, case)} {shown(table['key'][case].as_py())}"
                + ("" if held is None else f" with {table['size'][case].as_py():g} against {held[case]}"),
            )
            for case in cases[np.argsort(table["line"].to_numpy()[cases], kind="stable")[:_EXAMPLES]]
        ]

    if lines is not None:
        places = pc.index_in(groups["hash"], lines["hash"].combine_chunks())
        listed, matched = np.asarray(places.is_valid()), lines.take(places.drop_null())
        counts["lines"] = len(lines)
        note("lines_with_no_rows", lines, ~np.isin(lines["hash"].to_numpy(), groups["hash"].to_numpy()))
        note("sizes_larger", matched, matched["size"].to_numpy() > sizes[listed], sizes[listed])
        note("sizes_smaller", matched, matched["size"].to_numpy() < sizes[listed], sizes[listed])
        low, high = matrix_of(matched, "low"), matrix_of(matched, "high")
        counts["hidden_lines"] = int(np.any(low < high, axis=1).sum())
        counts["unbounded_lines"] = (
            0 if report.hidden_below else int(np.all(np.isinf(low) & np.isinf(high), axis=1).sum())
        )
    counts.update(groups_with_no_line=int(np.sum(~listed)), rows_with_no_line=int(sizes[~listed].sum()))
    unlisted = np.flatnonzero(~listed)
    largest = unlisted[np.lexsort((groups["hash"].to_numpy()[unlisted], -sizes[unlisted]))[:_EXAMPLES]]
    examples["groups_with_no_line"] = [
        (
            (-int(sizes[case]), groups["hash"][case].as_py()),
            f"{shown(groups['key'][case].as_py())} with {sizes[case]:,} rows",
        )
        for case in largest
    ]
    return listed, matched, JoinSummary(counts, examples)
