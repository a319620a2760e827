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
from llp_core.errors import InputError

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


def shown(key: str) -> str:
    return f"({', '.join(repr(part[:60]) for part in key.split(KEY_SEPARATOR))})"


def dates_like(ours: pa.Array, theirs: Text) -> Text:
    """Respells the dates of `theirs` as `20260301` or as `2026-03-01`, to match most of `ours`.

    Eight digits may as well be an id, so they are a date only beside a column of dates.
    """
    for twins in _DATE_TWINS:
        for (pattern, rewrite), (twin, _) in (twins, twins[::-1]):
            if matches(ours, pattern).sum() > matches(ours, ".").sum() / 2 and not matches(ours, twin).any():
                return theirs.with_values(pc.replace_substring_regex(theirs.values, twin, rewrite))
    return theirs


def _check_leading_zeros(lines: pa.Table, groups: Iterable[pa.Table]) -> None:
    """A spreadsheet saves `06001` as `6001`. Such a line would match no rows, and its group no line."""

    def bare(table: pa.Table) -> pa.ChunkedArray:
        return pc.replace_substring_regex(pc.utf8_lower(table["key"]), rf"(^|{KEY_SEPARATOR})0+(\d)", r"\1\2")

    unlisted, is_used = [], np.zeros(len(lines), bool)
    for part in groups:
        is_used |= np.isin(lines["hash"], part["hash"])
        unlisted.append(part.filter(~np.isin(part["hash"], lines["hash"])))
    if not len(unused := lines.filter(~is_used)):
        return
    for part in unlisted:
        twins = pc.index_in(bare(unused), bare(part).combine_chunks())
        for line in np.flatnonzero(twins.is_valid())[:1]:
            raise InputError(
                f"{unused['file'][line]} has the key {shown(unused['key'][line].as_py())} where the rows "
                f"have {shown(part['key'][twins[line].as_py()].as_py())}. One of the two has lost its "
                "leading zeros, as when a spreadsheet saves a code as a number. Restore them, in a report "
                "with `query: select * replace (lpad(KEY, WIDTH, '0') as KEY) from report`."
            )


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
        hashes = pa.array(key_hashes(self.spelled(keys), self.ignore_case))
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
        """`lines` with their `key` and `hash` from `spelled`. Raises if keys have lost leading zeros."""
        top = key_parts(lines["key"][:_SAMPLED_KEYS], keys)
        if any(new is not old for new, old in zip(self.spelled(top), top, strict=True)):
            parts = self.spelled(key_parts(lines["key"], keys))
            lines = lines.drop_columns(["key", "hash"]).append_column("key", key_strings(parts))
            lines = lines.append_column("hash", pa.array(key_hashes(parts, self.ignore_case)))
        if self.parts and any(
            matches(part.values, r"^\d+$").mean() > 0.5 for part in top if len(part.values)
        ):
            _check_leading_zeros(lines, self.parts())
        return lines

    @cached_property
    def _sample(self) -> pa.ChunkedArray | None:
        tables = self.parts() if self.parts else ()
        return next((groups["key"][:_SAMPLED_KEYS] for groups in tables if len(groups)), None)
