"""A side table: a line for each key, small enough for one worker to hold."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core import limits
from llp_core.encoding.columns import KEY_SEPARATOR, Columns, Text
from llp_core.encoding.list_cells import BRACKETED
from llp_core.encoding.parsing import MISSING_NUMBERS, as_strings, matches
from llp_core.errors import InputError
from pipelines.config.load import suggest
from pipelines.config.sections import Data, SideTable
from pipelines.sources.blocks import read_block, with_widths
from pipelines.sources.planning import layout_of, plan_serially, read_raw
from pipelines.sources.sniffing import ROW_NAMES
from pipelines.sources.source import InputFile, Request, Source, Task, list_files, plain_name
from pipelines.storage import files

_NUMBER = r"^[-+$€£]*[\d.,' ]*\d([eE][-+]?\d+)? ?[%$€£]?$"
_CODE = r"^0\d+$|^\d+\.\d\d?\.\d+$"
"""Digits that are no number: a leading zero, a date or a version."""
_VECTOR = r"^\[[-+.\deE\s,]+\]$"
_FIRST_LINES = 1000
_reading = threading.Lock()


@dataclass(frozen=True)
class SideLines:
    keys: pa.Array
    columns: Columns
    table: SideTable
    """The side table's settings, with each feature listed by name and no pattern."""

    def renamed(self, clashing: set[str]) -> SideLines:
        """A name that another table uses too gets the key before it, as in `origin.city` and `dest.city`."""

        def new(name: str) -> str:
            return ".".join([*self.table.row_columns, name]) if name in clashing else name

        texts = {new(name): text for name, text in self.columns.texts.items()}
        numbers = {new(name): column for name, column in self.columns.numbers.items()}
        listed = {kind: tuple(map(new, getattr(self.table, kind))) for kind in self.table.KINDS}
        vectors = {new(name): column for name, column in self.columns.vectors.items()}
        columns = replace(self.columns, texts=texts, numbers=numbers, vectors=vectors)
        return SideLines(self.keys, columns, self.table.model_copy(update=listed))


@dataclass(frozen=True)
class Join:
    """How one job joins its rows to a side table."""

    key: str
    """Where the config names it."""
    table: SideTable = field(hash=False)
    trains: bool
    """A trained model holds the features, so later jobs read the table only for its `joined` columns."""
    rows: Data = field(hash=False)
    scratch: str = ""
    leaves_out: ClassVar[bool] = False
    """Whether training does without the rows that have no line."""

    def files(self) -> list[InputFile]:
        return list_files(self.table, self.key)

    def check(self) -> None:
        """Raises for a column that is missing."""
        layout_of(self.files(), self._source(self._expanded()))

    def lookup(self) -> SideLines:
        """The keys and the joined columns, read once in each process."""
        with _reading:
            return _lookup(self)

    def read(self, features: bool) -> SideLines:
        table = self.table.model_copy(update=dict.fromkeys(SideTable.KINDS, ()))
        if features:
            table = self._expanded() if self.table.lists_columns else self._guessed()
        source = self._source(table)
        tasks = self._tasks(source)
        source = self._with_list_cells(source, tasks, table.vector)
        blocks = [read_block(task, source) for task in tasks]
        if not sum(block.columns.rows for block in blocks):
            raise InputError(f"{self.key}.path holds no lines.")
        columns = Columns.from_arrow(pa.concat_tables(block.columns.to_arrow(False) for block in blocks))
        keys = Text.together([columns.texts[name] for name in table.keys])

        def place(line: int) -> str:
            for task, block in zip(tasks, blocks, strict=True):
                if line < len(block.lines):
                    paths, numbers = task.locate(block.lines[[line]])
                    return f"{paths[0]} line {numbers[0]}"
                line -= len(block.lines)
            raise IndexError(line)

        for line in np.flatnonzero(keys.per_row(matches(keys.values, f"^{KEY_SEPARATOR}*$")))[:1]:
            raise InputError(f"{self.key}: {place(line)} has no {' or '.join(table.keys)}. Delete the line.")
        # Codes count up in order of first appearance, so the first repeat is the first that falls behind.
        for line in np.flatnonzero(keys.codes != np.arange(columns.rows))[:1]:
            raise InputError(
                f"{self.key}: {place(line)} repeats the key {shown(keys.strings()[line].as_py())} of "
                f"{place(keys.codes[line])}; {columns.rows - len(keys.values):,} of {columns.rows:,} lines "
                f"repeat one. Keep one line for each key, or add a column to {self.key}.keys."
            )
        return SideLines(keys.values, columns, table)

    def _tasks(self, source: Source) -> list[Task]:
        tasks = plan_serially(self.files(), source)
        self._check_size(tasks, len(source.request.file_columns))
        return tasks

    def _check_size(self, tasks: list[Task], columns: int) -> None:
        if (
            size := columns * sum(piece.lines for task in tasks for piece in task.pieces)
        ) > limits.SIDE_CELLS:
            raise InputError(
                f"{self.key} has {size:,} cells in use; the limit is {limits.SIDE_CELLS:,}. List fewer "
                "columns, or join the table to the rows beforehand."
            )

    def _source(self, table: SideTable) -> Source:
        def asked(*kinds: str) -> dict[str, str]:
            return {name: f"{self.key}.{kind}" for kind in kinds for name in getattr(table, kind)}

        texts, numbers = asked("keys", "joined", "categorical"), asked("numeric", "standardised")
        request = Request(texts, numbers, asked("vector"))
        return Source(self.key, table, request, files.join(self.scratch, re.sub(r"\W", "", self.key)))

    def _with_list_cells(self, source: Source, tasks: list[Task], vector: tuple[str, ...]) -> Source:
        """A column of `vector` holds one entry of a vector, or whole vectors if its first cells are lists."""
        if not (vector and tasks):
            return source
        top, key = read_raw(tasks[0], source).table[:_FIRST_LINES], f"{self.key}.vector"
        whole = [name for name in vector if matches(as_strings(top[name]).drop_null(), BRACKETED).any()]
        numbers = {**source.request.numbers, **{name: key for name in vector if name not in whole}}
        request = Request(source.request.texts, numbers, wide=dict.fromkeys(whole, (key, "vectors")))
        source = with_widths(tasks, replace(source, request=request))
        self._check_size(tasks, len(request.file_columns) + sum(source.request.widths.values()))
        return source

    def _other_columns(self) -> list[str]:
        source = self._source(self.table.model_copy(update=dict.fromkeys(SideTable.KINDS, ())))
        layout = layout_of(self.files(), source)
        keys = {place for name, place in layout.positions if name in self.table.keys}
        names = (name.strip() for place, name in enumerate(layout.names) if place not in keys)
        names = (name for name in names if name.rpartition(".")[0] not in layout.lists)  # JSON's `vector.0`
        return [name for name in names if name not in ("", ROW_NAMES, "__index_level_0__")]  # row numbers

    def _expanded(self) -> SideTable:
        """A name with `*` stands for the columns that it matches and that no other name has claimed."""
        listed = {kind: getattr(self.table, kind) for kind in SideTable.KINDS}
        claimed = {plain_name(name) for names in listed.values() for name in names}
        others, expanded = self._other_columns(), {}
        for kind, names in listed.items():
            found: list[str] = []
            for name in names:
                if "*" not in name or name in others:
                    found.append(name)
                    continue
                pattern = re.compile(".*".join(map(re.escape, plain_name(name).split("*"))))
                fitting = [one for one in others if pattern.fullmatch(plain_name(one))]
                if not (fitting := [one for one in fitting if plain_name(one) not in claimed]):
                    raise InputError(f"{self.key}.{kind}: no column fits {name!r}. {suggest(name, others)}")
                found += fitting
                claimed.update(map(plain_name, fitting))
            expanded[kind] = tuple(found)
        return self.table.model_copy(update=expanded)

    def _guessed(self) -> SideTable:
        """A column is numeric if most of its values are numbers, so that a stray word in it is an error."""
        if not (names := self._other_columns()):
            raise InputError(f"{self.key}.path has no column but the keys.")
        source = replace(self._source(self.table), request=Request(verbatim=dict.fromkeys(names, self.key)))
        numbers, values, codes, lists = np.zeros((4, len(names)), np.int64)
        for task in self._tasks(source):
            for place, column in enumerate(read_block(task, source).verbatim.values()):
                distinct = pc.utf8_trim_whitespace(pc.unique(column).drop_null())
                distinct = distinct.filter(pc.invert(pc.is_in(distinct, pa.array(MISSING_NUMBERS))))
                values[place] += len(distinct)
                numbers[place] += matches(distinct, _NUMBER).sum()
                codes[place] += matches(distinct, _CODE).sum()
                lists[place] += matches(distinct, _VECTOR).sum()
        is_numeric, is_vector = (2 * numbers > values) & (codes == 0), 2 * lists > values
        masks = {"standardised": is_numeric, "categorical": ~is_numeric & ~is_vector, "vector": is_vector}
        kinds = {kind: np.array(names)[mask] for kind, mask in masks.items()}
        return self.table.model_copy(update={kind: tuple(found.tolist()) for kind, found in kinds.items()})


@lru_cache(maxsize=16)
def _lookup(join: Join) -> SideLines:
    return join.read(features=False)


def shown(key: str) -> str:
    return " / ".join(map(repr, key.split(KEY_SEPARATOR)))
