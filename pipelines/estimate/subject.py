"""What an estimate is about, in the user's own names."""

from __future__ import annotations

from dataclasses import dataclass

from llp_core.formats import BINARY_CLASSES
from llp_core.inference.table import Question
from pipelines.config.schema import Config
from pipelines.prepare.output import Prepared


@dataclass(frozen=True)
class Subject:
    run: str
    by: tuple[str, ...]
    target: str
    """The amount, or the second of two classes. It is empty for many classes."""
    is_amount: bool
    groupings: tuple[str, ...]
    """For each grouping, what one of its bags is, such as `precinct`."""

    @staticmethod
    def of(run: str, by: tuple[str, ...], config: Config, prepared: Prepared) -> Subject:
        columns = [list(report.total_columns.values())[-1] for report in config.reports]
        column = columns[0] if columns or not config.label else config.label.column
        is_named = not config.is_amount and tuple(config.classes) != BINARY_CLASSES
        target = "" if config.outputs > 1 else config.classes[-1] if is_named else column
        if is_named and target and not columns:
            target = f"{column} = {target}"
        groupings = tuple(" and ".join(one["keys"]) for one in prepared.summary["groupings"])
        return Subject(run, by, target, config.is_amount, groupings)

    @property
    def noun(self) -> str:
        return "mean" if self.is_amount else "rate"

    def measure(self, question: Question) -> str:
        """Such as `rate of Ash`."""
        if question.among:
            *others, last = map(str, question.among)
            return f"share among {', '.join(others)} and {last}"
        return f"{self.noun} of {self.target or 'each class'}"
