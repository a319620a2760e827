"""A bag's keys as one hash and one string, the same from rows and from a report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import KEY_SEPARATOR, Text
from llp_core.encoding.hashing import combine
from llp_core.encoding.parsing import matches
from llp_core.reports.periods import Dates, as_dates

_MONTH, _DAY = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
# Each is the pattern of one way to write a day or a month, and the rewrite that gives it from its twin's.
_DATE_TWINS = (
    ((rf"^(19\d\d|20\d\d){_MONTH}{_DAY}$", r"\1\2\3"), (rf"^(\d{{4}})-{_MONTH}-{_DAY}$", r"\1-\2-\3")),
    ((rf"^(19\d\d|20\d\d){_MONTH}$", r"\1\2"), (rf"^(\d{{4}})-{_MONTH}$", r"\1-\2")),
)
_SAMPLED_KEYS = 1000


def key_hashes(keys: Sequence[Text], ignore_case: bool) -> np.ndarray:
    return combine(key.hashes(ignore_case) for key in keys)


def key_strings(keys: Sequence[Text]) -> pa.Array:
    return pc.binary_join_element_wise(*(key.strings() for key in keys), KEY_SEPARATOR)


def key_parts(strings: pa.Array | pa.ChunkedArray, keys: int) -> list[Text]:
    parts = pc.split_pattern(strings, KEY_SEPARATOR)
    return [Text.of(pc.list_element(parts, place)) for place in range(keys)]


def is_among(values: pa.Array | pa.ChunkedArray, others: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(
        pc.is_in(values, others.combine_chunks() if isinstance(others, pa.ChunkedArray) else others)
    )


def shown(key: str) -> str:
    return f"({', '.join(repr(part[:60]) for part in key.split(KEY_SEPARATOR))})"


def dates_like(ours: pa.Array, theirs: Text) -> Text:
    """Respells the dates of `theirs` as `20260301` or as `2026-03-01`, to match most of `ours`.

    Eight digits may as well be an id, so they are a date only beside a column of dates. Where both have
    months or ISO weeks, and ours name them by their first dates, so do theirs.
    """
    if matches(ours, _DATE_TWINS[0][1][0]).sum() > len(ours) / 2 and (dates := Dates.of(theirs.values)):
        are_firsts = matches(ours, r"^\d{4}-\d\d-01$|^$").all()
        if are_firsts and dates.are_months:
            return theirs.with_values(
                pc.replace_substring_regex(as_dates(theirs.values), r"^(\d{4}-\d\d)-\d\d$", r"\1-01")
            )
        own = Dates.of(ours) if dates.are_spelled_as_periods and not dates.are_months else None
        if own and own.weekday == "monday":
            return theirs.with_values(as_dates(theirs.values))
    for twins in _DATE_TWINS:
        for (pattern, rewrite), (twin, _) in (twins, twins[::-1]):
            if matches(ours, pattern).sum() > matches(ours, ".").sum() / 2 and not matches(ours, twin).any():
                return theirs.with_values(pc.replace_substring_regex(theirs.values, twin, rewrite))
    return theirs


class RowsNeededError(Exception):
    """The report cannot be read until the rows' groups are counted."""


@dataclass(frozen=True)
class RowGroups:
    """What reading a report may ask about the rows that it describes."""

    parts: Callable[[], Iterable[pa.Table]] | None
    """Tables of `hash`, `key` and `size`, one line for each group. None while the rows are not yet read."""
    ignore_case: bool = True
    has_dates: bool = True

    def sizes(self, keys: Sequence[Text]) -> np.ndarray:
        """The number of rows that have each of these keys."""
        sizes = np.zeros(len(keys[0].codes))
        if not len(sizes):
            return sizes
        if not self.parts:
            raise RowsNeededError
        # A few lines still carry the distinct values of the whole report, which need no hash.
        keys = [
            Text.of(key.strings()) if len(key.codes) < len(key.values) else key for key in self.spelled(keys)
        ]
        hashes = pa.array(key_hashes(keys, self.ignore_case))
        for groups in self.parts():
            found = groups["size"].take(pc.index_in(hashes, groups["hash"].combine_chunks()))
            sizes += found.fill_null(0).to_numpy()
        return sizes

    def spelled(self, keys: Sequence[Text]) -> list[Text]:
        """A report's keys, with dates written as the rows write them."""
        if not self.has_dates or not self._sample:
            return list(keys)
        ours = key_parts(self._sample, len(keys))
        return [dates_like(mine.values, key) for mine, key in zip(ours, keys, strict=True)]

    def respelled(self, lines: pa.Table, keys: int) -> pa.Table:
        """`lines` with their `key` and `hash` from `spelled`."""
        top = key_parts(lines["key"].take(_spread(len(lines))), keys)
        if any(new is not old for new, old in zip(self.spelled(top), top, strict=True)):
            parts = self.spelled(key_parts(lines["key"], keys))
            lines = lines.drop_columns(["key", "hash"]).append_column("key", key_strings(parts))
            lines = lines.append_column("hash", pa.array(key_hashes(parts, self.ignore_case)))
        return lines

    @cached_property
    def _sample(self) -> pa.ChunkedArray | None:
        tables = self.parts() if self.parts else ()
        return next((groups["key"].take(_spread(len(groups))) for groups in tables if len(groups)), None)


def _spread(lines: int) -> np.ndarray:
    """Some positions from all over a table, whose top may hold just one date."""
    return np.unique(np.linspace(0, lines - 1, min(lines, _SAMPLED_KEYS)).astype(int))
