"""What each column of the rows seems to hold."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.parsing import matches, parse_numbers, parse_text
from llp_core.encoding.times import ISO_TIME
from pipelines.drafting.sampling import Sample
from pipelines.sources.source import plain_name

Kind = Literal["categorical", "numeric", "time", "unused"]
_ID = re.compile(r"(?i:(^|[\W_])(u?u?id|guid|key|index|row|unnamed)([\W_\d]*$))|[a-z](Id|ID)$")
_CODE = re.compile(r"(^|_)(code|zip|zipcode|postcode|fips|sku|no|nr|type|category|status|pos)$")
_QUANTITY = re.compile(r"price|cost|amount|size|count|total|(^|_)(age|n|num|days|hours|minutes|seconds)($|_)")
_ANONYMOUS = re.compile(r"([a-z]|var|col|cat|feat|feature)_?\d+")
_TIME = re.compile(r"time|date|(^|_)(ts|at|epoch)$")
_SECONDS = (5e8, 2.5e9)
_FEW_ROWS = 20


@dataclass(frozen=True)
class Column:
    name: str
    text: Text
    numbers: np.ndarray | None
    """For each distinct value, if all are numbers or missing."""
    doubt: str
    """Why a column that is mostly numbers or dates cannot be read as such."""

    @staticmethod
    def of(name: str, sample: Sample) -> "Column":
        parsed = parse_text(sample.columns[name], sample.layout.dates, sample.key)
        text = parsed.value
        numbers = parse_numbers(text.values, sample.layout.decimal, sample.key)
        faults = {cause: text.per_row(mask) for cause, mask in numbers.unreadable.items()}
        nearly_numbers = {
            cause: rows for cause, rows in faults.items() if np.mean(rows) < 0.02 or "mark" in cause
        }
        doubts = (
            f"{text.values[text.codes[np.argmax(rows)]].as_py()[:40]!r} {cause}"
            for cause, rows in (
                parsed.unreadable or (nearly_numbers if len(nearly_numbers) == len(faults) else {})
            ).items()
        )
        return Column(name, text, None if faults else numbers.value, next(doubts, ""))

    @cached_property
    def counts(self) -> np.ndarray:
        """Rows with each distinct value, and 0 for the missing ones."""
        missing = matches(self.text.values, "^$") if self.numbers is None else np.isnan(self.numbers)
        return np.where(missing, 0, np.bincount(self.text.codes, minlength=len(missing)))

    @cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.counts))

    @cached_property
    def is_whole_numbers(self) -> bool:
        return self.numbers is not None and not np.any(self.numbers[self.counts > 0] % 1)

    def commonest(self, how_many: int) -> list[str]:
        order = np.argsort(-self.counts, kind="stable")[: min(how_many, self.distinct)]
        return self.text.values.take(order).to_pylist()

    def share_matching(self, pattern: str) -> float:
        return self.counts @ matches(self.text.values, pattern) / max(self.counts.sum(), 1)


def guess_kind(column: Column, is_whole: bool) -> tuple[Kind, str]:
    """The kind, and the reason in a few words."""
    filled, distinct = int(column.counts.sum()), column.distinct
    if not distinct:
        return "unused", "empty"
    if len(column.text.values) == 1 and is_whole:
        return "unused", "the same in every row"
    if _is_time(column):
        return "time", "a date or time"
    hardly_repeats = filled >= _FEW_ROWS and distinct > filled / 2
    if _ID.search(column.name) and (hardly_repeats or distinct > max(50, filled / 5)):
        return "unused", "an id, by its name"
    if column.numbers is not None and not _is_code(column):
        numbers = column.numbers[column.counts > 0]
        if column.is_whole_numbers and _FEW_ROWS <= filled == distinct > np.ptp(numbers) / 2:
            return "unused", "a row number or id"
        if distinct > 2:
            return "numeric", f"from {numbers.min():.7g} to {numbers.max():.7g}"
    if column.doubt and distinct > _FEW_ROWS:
        return "unused", column.doubt
    lengths = np.asarray(pc.utf8_length(column.text.values))
    if column.share_matching(r"\S+\s+\S+\s+\S") > 0.5 and (
        hardly_repeats or (distinct > 100 and np.average(lengths, weights=column.counts) > 40)
    ):
        return "unused", "free text"
    if hardly_repeats:
        return "unused", "an id or name: most values stand once"
    examples = ", ".join(repr(value[:20]) for value in column.commonest(3))
    return "categorical", f"{distinct:,} value{'s' * (distinct > 1)}: {examples}{', ...' * (distinct > 3)}"


def time_parts(column: Column) -> list[str]:
    """The parts of a time that recur in later data, and so can be learned from."""
    has_hours = column.numbers is not None or column.share_matching(r":\d\d") > 0.5
    return ["month", "weekday", "hour"] if has_hours else ["month", "weekday"]


def _is_time(column: Column) -> bool:
    if column.numbers is None:
        return column.share_matching(f"{ISO_TIME}|^NA$") == 1 and column.share_matching("^NA$") < 1
    numbers = column.numbers[column.counts > 0]
    in_range = _SECONDS[0] < numbers.min() and numbers.max() < _SECONDS[1]
    return bool(_TIME.search(plain_name(column.name)) and in_range)


def _is_code(column: Column) -> bool:
    """Digits whose size means nothing."""
    name = plain_name(column.name)
    if column.numbers is None or not column.is_whole_numbers:
        return False
    if _ID.search(column.name) or _CODE.search(name) or column.share_matching(r"^0\d"):
        return True
    order = np.argsort(column.numbers)
    values, counts = (one[order][column.counts[order] > 0] for one in (column.numbers, column.counts))
    if _QUANTITY.search(name) or counts.sum() < 10 * len(values):
        return False
    is_narrow = np.ptp(values) < values[0] / 20  # as 1001 to 1012
    if len(values) <= 12:
        return bool(is_narrow or _ANONYMOUS.fullmatch(name))
    # Unlike codes, neighbouring values of a quantity are about as common, bar heaps at 0 or round numbers.
    is_heaped = (
        counts[values == 0].sum() > counts.sum() / 2 or np.average(values % 5 == 0, weights=counts) > 0.7
    )
    steps = np.diff(np.log(counts + 1))
    is_jagged = np.average(np.abs(steps), weights=np.sqrt(np.maximum(counts[1:], counts[:-1]))) > 1.2
    return bool(
        (is_narrow and values[0] > 3000) or (is_jagged and not is_heaped and np.mean(steps > 0) > 0.25)
    )
