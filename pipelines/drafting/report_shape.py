"""Where a group has several lines: whether they are its classes, its parts, or the same events again."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from llp_core import limits
from llp_core.reports.checks import are_few
from llp_core.reports.question import Question, Reading
from llp_core.reports.settings import AMOUNTS, PER_ROW
from pipelines.drafting.report_lines import MOSTLY, ReportLines
from pipelines.drafting.writing import Noted
from pipelines.sources.source import plain_name

_CLASS = re.compile(r"(^|[\W_])(class|choice|candidate|party|answer|response|option)($|[\W_])")
_REST = Noted("other", "the classes fall short of the group, so one more holds the rest")
_MOST_VALUES = 5


@dataclass(frozen=True)
class SplitLines:
    report: ReportLines
    given: Mapping[str, Any]
    column: str
    unit: str
    figures: np.ndarray
    groups: np.ndarray
    """Each line's group."""
    parts: np.ndarray
    """For each line, the part of its group that all of the group's lines add up to."""
    has_size: bool

    def settings(self, telling: Sequence[str], sizes_add_up: bool) -> dict[str, Any]:
        """`telling` are the columns in which a group's lines differ."""
        stated = [self.report.named(name) for name in self.given.get("sum_over") or ()]
        telling = [name for name in telling if name not in stated]
        if (column := self.report.named(self.given.get("class_column") or "")) in self.report.lines:
            return self._long(column, [name for name in telling if name != column], least=0) or {
                "classes": self._classes(column)
            }
        if sizes_add_up and not stated:
            return _summing(telling, "its sizes add up to the rows of each group")
        named = [name for name in telling if _CLASS.search(plain_name(name))]
        if len(named or telling) == 1 and self.unit not in AMOUNTS:
            (column,) = named or telling
            others = [name for name in telling if name != column]
            if self.report.lines[column].distinct < limits.CLASSES and (
                long := self._long(column, others, 1 - bool(named))
            ):
                return {"class_column": Noted(column, "a group has a line for each of its values")} | long
        if len(telling) == 1 and not stated and self._have_subtotals:
            return _summing(telling, "they add up to each group's totals line")
        if telling:
            raise self._question(telling, may_be_classes=len(telling) == 1 and self.unit not in AMOUNTS)
        return {}  # the reader names any line that is there twice

    def _long(self, column: str, others: Sequence[str], least: float) -> dict[str, Any] | None:
        """Lines that fill their group exactly are in it once each, whatever `others` split them by."""
        if (rest := as_classes(self.parts, self.unit, least)) is None:
            return None
        if rest and others:
            raise self._question(others, may_be_classes=False)
        return (
            {"classes": self._classes(column)} | rest | _summing(others, "the classes add up to each group")
        )

    @property
    def _have_subtotals(self) -> bool:
        """Whether most groups have a totals line that agrees with them, beside any grand total."""
        totals = self.report.skipped_figures(self.column)
        ratio = sum(totals) / max(np.nansum(self.figures), 1e-9)
        return (
            self.unit not in PER_ROW
            and len(totals) > MOSTLY * (self.groups.max() + 1) > 1
            and min(abs(ratio - 1), abs(ratio - 2)) < 0.1
        )

    def _question(self, telling: Sequence[str], may_be_classes: bool) -> Question:
        column, where = telling[0], self.given.get("where") or {}
        values = self._by_weight(column)
        if self.report.totals_lines:
            labels = pc.value_counts(self.report.totals_lines.columns[column]).to_pylist()
            values = [
                one["values"]
                for one in labels
                if one["values"] and one["counts"] > 1 and one["values"] not in values
            ][:1] + values
        readings = [
            Reading(f"only the lines of {value!r} count", {"report.where": {**where, column: value}})
            for value in values[:_MOST_VALUES]
        ]
        if self.has_size or self.unit not in PER_ROW:
            added = [*(self.given.get("sum_over") or ()), *telling]
            readings.insert(0, Reading("no two of them count the same thing", {"report.sum_over": added}))
        if (
            may_be_classes
            and len(values) <= _MOST_VALUES
            and as_classes(self.parts, self.unit, 0.5) is not None
        ):
            readings.append(Reading("its values are classes of the rows", {"report.class_column": column}))
        return Question(
            f"A group has several lines in {self.report.sample.path}, which differ in {list(telling)}. They "
            "may be parts for report.sum_over to add up, or count the same events again, so that "
            "report.where must pick one.",
            readings,
        )

    def _by_weight(self, column: str) -> list[str]:
        text = self.report.lines[column].text
        order = np.argsort(
            -np.bincount(text.codes, np.nan_to_num(self.figures), len(text.values)), kind="stable"
        )
        return [name for name in text.values.take(order).to_pylist() if name]

    def _classes(self, column: str) -> Noted:
        return Noted(negative_first(self._by_weight(column)), "of two, the second is the positive one")


def _summing(columns: Sequence[str], proof: str) -> dict[str, Any]:
    return {"sum_over": Noted(list(columns), f"these lines are parts, since {proof}")} if columns else {}


def as_classes(parts: np.ndarray, unit: str, least: float = 0.8) -> dict[str, Any] | None:
    """For figures that add up to these `parts` of their groups: what makes them classes, or None."""
    parts, rounding = parts[np.isfinite(parts)], 1e-9 if unit == "count" else 0.02
    if len(parts) and np.mean(np.abs(parts - 1) <= rounding) >= MOSTLY:
        return {}
    over = parts[parts > 1 + rounding]
    fit = len(parts) and are_few(len(over), len(parts), np.sum(over.clip(max=2) - 1), parts.sum())
    return {"rest": _REST} if fit and least < 1 and np.mean(parts) >= least else None


def negative_first(names: Sequence[str]) -> list[str]:
    is_pair = len(names) == 2 and plain_name(names[0]) in ("yes", "y", "true", "1", "positive")
    return list(names[::-1] if is_pair else names)
