"""The one rule that tells a column's kind from its name, Arrow type and values.

`genbags init`, `genbags plan` and the estimators all go by it. docs/columns.md states it for users.
"""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding import parsing
from llp_core.encoding.columns import Text
from llp_core.encoding.list_cells import BRACKETED, commonest_length, parse_lists, parse_vectors
from llp_core.encoding.parsing import as_strings, matches, parse_numbers, parse_text
from llp_core.encoding.spelling import plain_name
from llp_core.encoding.time_parts import unit_of
from llp_core.encoding.times import ISO_TIME, PACKED, TimePart
from llp_core.encoding.words import UNSPACED

Kind = Literal["categorical", "numeric", "time", "text", "lists", "vectors", "unused"]
_ID = re.compile(r"(?i:(^|[\W_])(u?u?id|guid|key|index|row|unnamed)([\W_\d]*$))|[a-z](Id|ID)$")
_CODE = re.compile(r"(^|_)(code|zip|zipcode|postcode|fips|sku|no|nr|type|category|status|pos)$")
_QUANTITY = re.compile(r"price|cost|amount|size|count|total|(^|_)(age|n|num|days|hours|minutes|seconds)($|_)")
_ANONYMOUS = re.compile(r"([a-z]|var|col|cat|feat|feature)_?\d+")
_TIME = re.compile(r"time|date|(^|_)(ts|at|epoch)$")
_PERIOD = re.compile(r"(^|_)(day|hour|dt|ds)($|_)")
_PROSE = re.compile(r"title|text|review|descr|comment|query|keywords|subject|headline|summary|message|note")
_FEW_ROWS, _FREQUENT_ROWS, _INSPECTED_VALUES = 20, 5, 2000
_LONGEST_NUMBER, _LONGEST_CATEGORY = 64, 256


@dataclass(frozen=True)
class Profile:
    """A column's distinct values, and how often each occurs."""

    name: str
    text: Text
    numbers: np.ndarray | None
    """For each distinct value, if all are numbers or missing."""
    doubt: str
    """Why a column that is mostly numbers or dates cannot be read as such."""
    arrow_type: str = ""
    weights: np.ndarray | None = None
    """How many like rows each row stands for."""

    @classmethod
    def read(
        cls, name: str, cells: parsing.Column, dates: str | None, decimal: str | None, setting: str
    ) -> Self:
        kind = str(cells.type)
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            distinct = Text.of(cells)
            values = parse_numbers(distinct.values, decimal, setting).value
            spelled = pc.if_else(np.isnan(values), "", as_strings(distinct.values))
            return cls(name, Text(spelled, distinct.codes), values, "", kind)
        cells = as_strings(cells)
        length = pc.mean(pc.binary_length(cells)).as_py() or 0
        if length > _LONGEST_CATEGORY:
            return cls(name, Text.of(cells.fill_null("")), None, "", kind)
        parsed = parse_text(cells, dates, setting)
        if length > _LONGEST_NUMBER:
            return cls(name, parsed.value, None, "", kind)
        text = parsed.value
        numbers = parse_numbers(text.values, decimal, setting)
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
        return cls(name, text, None if faults else numbers.value, next(doubts, ""), kind)

    @cached_property
    def counts(self) -> np.ndarray:
        """Rows with each distinct value, and 0 for the missing ones."""
        missing = matches(self.text.values, "^$") if self.numbers is None else np.isnan(self.numbers)
        return np.where(missing, 0, np.bincount(self.text.codes, self.weights, len(missing)))

    @cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.counts))

    @cached_property
    def is_whole_numbers(self) -> bool:
        return self.numbers is not None and not np.any(self.numbers[self.counts > 0] % 1)

    @cached_property
    def rare_share(self) -> float:
        """The proportion of the filled rows whose value is too rare to get a weight of its own."""
        return self.counts[self.counts < _FREQUENT_ROWS].sum() / max(self.counts.sum(), 1)

    @cached_property
    def some_values(self) -> pa.Array:
        """Distinct ones, from all over the column."""
        filled = np.flatnonzero(self.counts)
        return self.text.values.take(filled[:: -(-len(filled) // _INSPECTED_VALUES)])

    def commonest(self, how_many: int) -> list[str]:
        order = np.argsort(-self.counts, kind="stable")[: min(how_many, self.distinct)]
        return self.text.values.take(order).to_pylist()

    def share_matching(self, pattern: str) -> float:
        return self.counts @ matches(self.text.values, pattern) / max(self.counts.sum(), 1)


def guess_kind(column: Profile, is_whole: bool) -> tuple[Kind, str]:
    """The kind, and the reason in a few words. `is_whole` says that the profile is of all the rows."""
    filled, distinct = int(column.counts.sum()), column.distinct
    if not distinct:
        return "unused", "empty"
    if len(column.text.values) == 1 and is_whole:
        return "unused", "the same in every row"
    if _time_unit(column):
        return "time", "a date or time"
    if column.numbers is None and not column.doubt and (several := _kind_of_several_values(column)):
        return several
    hardly_repeats = filled >= _FEW_ROWS and distinct > filled / 2
    may_be_id = _ID.search(column.name) and (column.numbers is None or column.is_whole_numbers)
    if may_be_id and (hardly_repeats or (distinct > max(50, filled / 5) and column.rare_share > 0.5)):
        return "unused", "an id, by its name"
    if column.numbers is not None and not _is_code(column):
        numbers = column.numbers[column.counts > 0]
        if column.is_whole_numbers and _FEW_ROWS <= filled == distinct > np.ptp(numbers) / 2:
            return "unused", "a row number or id"
        if distinct > 2 or not column.is_whole_numbers:
            return "numeric", f"from {numbers.min():.7g} to {numbers.max():.7g}"
    if column.doubt and distinct > _FEW_ROWS:
        return "unused", column.doubt
    if column.numbers is None and _is_prose(column):
        return "text", "free text"
    if hardly_repeats:
        return "unused", "an id or name: most values stand once"
    examples = ", ".join(repr(value[:20]) for value in column.commonest(3))
    return "categorical", f"{distinct:,} value{'s' * (distinct > 1)}: {examples}{', ...' * (distinct > 3)}"


def is_plainly_numeric(name: str, numbers: np.ndarray) -> bool:
    """A short cut for floats with fractions, to which `guess_kind` gives `numeric` unless they are times."""
    return (
        bool(np.any(numbers > np.floor(numbers)))
        and not _TIME.search(plain_name(name))
        and np.ptp(numbers) != 0
    )


def time_parts(column: Profile, taken: Container[str]) -> dict[str, TimePart]:
    """The parts of a time that recur in later data, and so can be learned from, each under a free name."""
    unit = _time_unit(column) or "s"
    clock = r"\d{10}" if unit == "packed" else r":\d\d" if column.numbers is None else "."
    parts = {}
    for take in ["month", "weekday", "hour"][: 2 + (column.share_matching(clock) > 0.5)]:
        name = f"{column.name}_{take}"
        while name in taken:
            name += "_"
        parts[name] = TimePart(column.name, take, unit=unit)
    return parts


def _time_unit(column: Profile) -> str | None:
    """As `TimePart.unit`, or None for a column that holds no times."""
    if column.numbers is None:
        if not matches(column.some_values, f"{ISO_TIME}|^NA$").all():
            return None
        is_time = column.share_matching(f"{ISO_TIME}|^NA$") > 1 - 1e-9 and column.share_matching("^NA$") < 1
        return "s" if is_time else None
    name = plain_name(column.name)
    if (_TIME.search(name) or _PERIOD.search(name)) and column.share_matching(PACKED) > 1 - 1e-9:
        return "packed"
    return unit_of(column.numbers[column.counts > 0]) if _TIME.search(name) else None


def _kind_of_several_values(column: Profile) -> tuple[Kind, str] | None:
    """For cells such as `[0.3, -1.2]`, `["a", "b"]` and `Comedy|Drama`."""
    cells = column.some_values
    is_bracketed = np.mean(matches(cells, BRACKETED)) > 0.5
    if np.mean(matches(cells, r'^\s*\{\s*["\'][^"\']*["\']\s*:')) > 0.5:
        return None  # objects
    if np.mean(matches(cells, r"^[\s\[{(\x22]*(?i:[-+.\d]|nan|null)")) > 0.9 and (
        width := _vector_width(cells, is_bracketed)
    ):
        return "vectors", f"{width:,} numbers in each row"
    by_bars = np.mean(matches(cells, r"\|")) > 0.05
    if not (is_bracketed or by_bars or np.mean(matches(cells, "[;,]")) > 0.5):
        return None
    lists = parse_lists(cells).value
    lengths, uses = np.diff(lists.present.indptr), lists.present.sum(axis=0)
    recurring = uses[uses > 1].sum() / max(uses.sum(), 1)
    if not is_bracketed:
        if by_bars:  # `Brand | Search` with a few values is a category, and `Headline | Site` is text
            varies = np.ptp(lengths) > 0 or column.distinct > 50
            fits = varies and (recurring > 0.6 or np.mean(matches(lists.values, r"\s")) < 0.1)
        else:  # `Paris, France` is a category, and clauses that end in a full stop are text
            is_short = np.mean(pc.count_substring(lists.values, " ")) < 1.5
            is_short &= np.mean(matches(cells, r"[.!?]\s*$")) < 0.5
            fits = np.ptp(lengths) > 1 and column.distinct > _FEW_ROWS and recurring > 0.8 and is_short
        if not fits:
            return None
    examples = lists.values.take(np.argsort(-uses, kind="stable")[: min(3, np.count_nonzero(uses))])
    return "lists", f"lists of items such as {', '.join(repr(item[:20]) for item in examples.to_pylist())}"


def _vector_width(cells: pa.Array, is_bracketed: bool) -> int:
    """0 unless most cells are that many numbers which are no ids."""
    if (width := commonest_length(cells)) < (2 if is_bracketed else 3):
        return 0
    parsed = parse_vectors(cells, width)
    sound = parsed.value[~np.any([np.zeros(len(cells)), *parsed.unreadable.values()], axis=0)]
    if 2 * len(sound) < len(cells) or not len(numbers := sound[~np.isnan(sound)]):
        return 0
    # Whole numbers are ids, unless they are signed, or so few that they repeat as pixels and counts do.
    repeats = np.mean(np.diff(np.sort(sound, axis=1), axis=1) == 0)
    are_amounts = numbers.min() < -1 or (
        numbers.max() < 256 and repeats > 0.2 and (width >= 16 or numbers.max() <= 1)
    )
    return width if np.any(numbers % 1) or are_amounts else 0


def _is_prose(column: Profile) -> bool:
    """Several words to a cell, in cells that are too varied to serve as categories."""
    cells, name = column.some_values, plain_name(column.name)
    # Where no space parts the words, two characters count as one.
    spaces, unspaced = (np.asarray(pc.count_substring_regex(cells, one)) for one in (r"\S\s+\S", UNSPACED))
    words = np.mean(1 + spaces + np.maximum(unspaced / 2 - 1, 0))
    if column.distinct <= _FEW_ROWS or words < (1.2 if _PROSE.search(name) else 2.5):
        return False
    return column.rare_share > 0.2 or (column.distinct > 100 and words > 7)


def _is_code(column: Profile) -> bool:
    """Digits whose size means nothing."""
    name = plain_name(column.name)
    if column.arrow_type.startswith("dictionary"):
        return True
    if column.numbers is None or not column.is_whole_numbers or column.arrow_type.startswith("duration"):
        return False
    if _ID.search(column.name) or _CODE.search(name) or column.share_matching(r"^0\d"):
        return True
    if column.arrow_type.endswith("string") and not _QUANTITY.search(name):
        return True  # a table with types could have held them as numbers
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
