"""What to read, and the units in which it is read: files, pieces of them, and tasks of several pieces."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from llp_core import limits
from llp_core.encoding.spelling import plain_name
from llp_core.errors import InputError
from pipelines.config.formats import FOLDER_FILES, FOLDER_MARKS
from pipelines.config.load import suggest
from pipelines.config.sections import Derived, Label, Stack, Table
from pipelines.sources.table_formats import refuse_logged_tables, refuse_uncommitted_parts
from pipelines.storage import files

PART_COLUMN = "_part"
BLOCK_ROWS = 250_000
"""The most rows in a task, however short they are. More would not fit the processor's cache."""
_FORMAT_BY_NAME = {
    "parquet": r"\.(parquet|parq|pq)$",
    "tfrecord": r"[._]tfrecords?(-\d+-of-\d+)?(\.gz)?$",
    "avro": r"\.avro$",
    "stata": r"\.dta(\.\w+)?$",
}


@dataclass(frozen=True)
class Request:
    """The columns to read, each with the config key that asks for it."""

    texts: Mapping[str, str] = field(default_factory=dict)
    numbers: Mapping[str, str] = field(default_factory=dict)
    verbatim: Mapping[str, str] = field(default_factory=dict)
    """Text exactly as written."""
    label: Label | None = None
    derived: Mapping[str, Derived] = field(default_factory=dict)
    joins: tuple[Any, ...] = ()
    """A `side_tables.Join` for each side table to consult. That module reads through this one."""
    may_lack: str | None = None
    """The label column, which a file with no header may be without."""
    bands: Mapping[str, Derived] = field(default_factory=dict)
    """A report's keys that name the bands of a derived column, each with that column's rule."""
    weight: str | None = None
    stack: Stack | None = None
    base_links: Mapping[str, str] = field(default_factory=dict)
    """The `numbers` that are a base model's scores, each with that model's link."""
    wide: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Columns of several values to a cell, each with its config key and `text`, `lists` or `vectors`."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """The length of each column's vectors, once it is known."""

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, (_, kind) in self.wide.items() if kind in kinds]

    keeps_blank_rows: bool = False
    """A line of bare delimiters is a row, as it must be where scores are matched to rows by position."""

    @property
    def joined(self) -> list[str]:
        return [name for join in self.joins for name in join.table.joined]

    @property
    def file_columns(self) -> dict[str, str]:
        asked = {**self.numbers, **self.texts, **{name: key for name, (key, _) in self.wide.items()}}
        computed = (*self.derived, *self.joined, PART_COLUMN)
        stored = {**self.verbatim, **{name: key for name, key in asked.items() if name not in computed}}
        for name, rule in self.derived.items():
            if rule.source and name in asked:
                stored.setdefault(rule.source, f"derived.{name}.from")
        stored |= {self.weight: "data.weight"} if self.weight else {}
        if self.stack:
            stored = {name: key for name, key in stored.items() if name != self.stack.into}
            stored |= dict.fromkeys(self.stack.read_columns, "data.stack")
        return stored | ({self.label.column: "label.column"} if self.label else {})

    @property
    def numeric_columns(self) -> set[str]:
        label = self.label.column if self.label and self.label.is_numeric else None
        stacked = self.stack.read_columns if self.stack else ()
        return {*self.numbers, *stacked, *filter(None, [label, self.weight])}

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.stack)


@dataclass(frozen=True)
class Source:
    key: str
    """Where the config names this table, as in `bags[0].report`."""
    table: Table
    request: Request
    scratch: str = ""
    block_bytes: int = 32 << 20
    tolerates_malformed: bool = False


@dataclass(frozen=True)
class InputFile:
    position: int
    path: str
    part: str
    format: str
    size: int
    modified: float

    @property
    def stem(self) -> str:
        """The name without its extensions, so that a compressed or converted copy gets the same folds."""
        return re.sub(r"(\.[A-Za-z][A-Za-z0-9]*)+$", "", files.name_of(self.path))

    @property
    def folders(self) -> dict[str, str]:
        return folder_columns(self.path)


def folder_columns(path: str) -> dict[str, str]:
    """The columns that Hive, Spark and Arrow write into folder names, as in `day=2026-03-01/part-0.csv`."""
    pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)
    return {unquote(name): unquote(value.replace("__HIVE_DEFAULT_PARTITION__", "")) for name, value in pairs}


@dataclass(frozen=True)
class Layout:
    """How a file spells its table. Pieces with equal layouts can be parsed as one."""

    format: str
    names: tuple[str, ...]
    positions: tuple[tuple[str, int], ...]
    """Each requested column's place among `names`."""
    decimal: str | None = "."
    dates: str | None = None
    delimiter: str = ""
    spaced: bool = False
    """A space follows each delimiter."""
    escape: str = ""
    """The character that makes the next one text, in a file that does not double its quotes."""
    gutters: tuple[tuple[int, int], ...] = ()
    """Where the spaces between aligned columns start and end."""
    types: tuple[str, ...] = ()
    """In Parquet, the types of the requested columns. In JSON, the path to each of `names`."""
    nested: tuple[str, ...] = ()
    """The columns whose cells are no single values."""
    lists: tuple[str, ...] = ()
    """Those of `nested` whose cells are lists of single values. The others cannot be read."""


@dataclass(frozen=True)
class Piece:
    """Whole records from one file: a range of bytes of `path`, or of Parquet row groups."""

    file: InputFile
    layout: Layout
    path: str
    """The file itself, or its unpacked copy."""
    start: int
    end: int
    weight: int
    """About how many bytes it takes to parse."""
    first_line: int = 1
    lines: int = 0
    """Physical lines of text, or else records."""


@dataclass(frozen=True)
class Task:
    index: int
    pieces: tuple[Piece, ...]

    def pieces_of(self, lines: np.ndarray) -> np.ndarray:
        """The piece of each of `lines`, which count from 0 through the whole task."""
        return np.searchsorted(np.cumsum([piece.lines for piece in self.pieces]), lines, side="right")

    def locate(self, lines: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """The file and the line in it."""
        pieces, sizes = self.pieces_of(lines), np.array([piece.lines for piece in self.pieces])
        shifts = np.array([piece.first_line for piece in self.pieces]) - (np.cumsum(sizes) - sizes)
        return pa.array([piece.file.path for piece in self.pieces]).take(pieces), lines + shifts[pieces]


@dataclass(frozen=True)
class Fault:
    """Lines of a task that are malformed for one cause."""

    lines: np.ndarray
    values: pa.Array
    column: str
    cause: str


@dataclass(frozen=True)
class RawTable:
    """The requested columns of a task, as text or in the file's own types."""

    table: pa.Table
    lines: np.ndarray
    faults: Sequence[Fault] = ()


def list_files(table: Table, key: str) -> list[InputFile]:
    paths = [table.path] if isinstance(table.path, str) else table.path
    found: dict[str, InputFile] = {}
    for part, pattern in paths.items() if isinstance(paths, dict) else (("", path) for path in paths):
        matches = files.find(pattern)
        if (names := FOLDER_FILES.get(table.format)) and not re.search(r"\.(csv|dat|data)(\.gz)?$", pattern):
            editions = (files.find(files.join(pattern, name)) for name in names)
            matches, pattern = next(filter(None, editions), []), files.join(pattern, next(iter(names)))
        if not matches:
            raise InputError(f"{key}.path: there is no file at {pattern}.")
        refuse_logged_tables((match.path for match in matches), key)
        refuse_uncommitted_parts([match.path for match in matches], key)
        if not table.format and len(matches) > 1 and (named := data_set_in(pattern, matches)):
            raise InputError(
                f"{key}.path: {pattern} holds several different tables, as that data set's folders do. "
                f"Set `format: {named}` under {key}, or name one file."
            )
        for match in matches:
            if match.path in found:
                raise InputError(f"{key}.path names {match.path} twice.")
            kind = _format_of(match.path, table.format)
            modified = match.last_updated_in_seconds
            found[match.path] = InputFile(len(found), match.path, part, kind, match.size_in_bytes, modified)
    return list(found.values())


def data_set_in(pattern: str, matches: Sequence[Any] = ()) -> str | None:
    """The `format` for a folder that holds a known data set."""
    names = {files.name_of(match.path) for match in matches or files.find(pattern)}
    marked = (FOLDER_MARKS[name] for name in names & FOLDER_MARKS.keys())
    return next((named for named in marked if names & FOLDER_FILES[named].keys()), None)


def _format_of(path: str, stated: str | None) -> str:
    if stated in ("csv", "json", *_FORMAT_BY_NAME):
        return stated
    return next((kind for kind, ending in _FORMAT_BY_NAME.items() if re.search(ending, path, re.I)), "csv")


def name_simplifier(source: Source) -> Callable[[str], str]:
    if source.table.format == "criteo":  # Kaggle's header calls the numeric columns I1..I13
        return lambda name: re.sub(r"^i(?=\d+$)", "n", plain_name(name))
    return plain_name


def reshaping_advice(source: Source) -> str:
    is_report = hasattr(source.table, "query") and not source.table.query
    return f" If the table has another shape, see {source.key}.query." if is_report else ""


def refuse_nested(layout: Layout, source: Source, path: str) -> None:
    """Raises for a column whose cells are not of the shape that is asked for."""
    request = source.request
    single = {*request.texts, *request.numbers}
    takes_lists = {*request.wide, *request.verbatim} - single
    for name, place in layout.positions:
        written = layout.names[place]
        if name and written in layout.nested and not (written in layout.lists and name in takes_lists):
            cells = "objects, or lists" if layout.format == "json" else "lists or records"
            raise InputError(
                f"{path}: column {name!r} holds {cells}; single values are needed here. A list of single "
                "values can be a feature under features.lists or features.vectors."
            )


def find_columns(names: Sequence[str], source: Source, path: str) -> tuple[tuple[str, int], ...]:
    """The position of each requested column among the file's `names`, unless only a folder's name has it."""
    if len(names) > limits.COLUMNS:
        raise InputError(f"{path} has {len(names):,} columns; the limit is {limits.COLUMNS:,}.")
    simplify = name_simplifier(source)
    by_name: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_name.setdefault(simplify(name), []).append(position)
    positions, folders = [], folder_columns(path)
    for column, key in source.request.file_columns.items():
        matches = by_name.get(simplify(column), [])
        matches = [position for position in matches if names[position].strip() == column] or matches
        if not matches and plain_name(column) in map(plain_name, folders):
            continue
        if not matches:
            known = [*map(str.strip, names), *folders]
            advice = suggest(column, known) + reshaping_advice(source)
            raise InputError(f"{key}: {path} has no column {column!r}. {advice}")
        if len(matches) > 1:
            raise InputError(
                f"{key}: {path} has {len(matches)} columns named {column!r}. Rename all but one."
            )
        positions.append((column, matches[0]))
    if source.request.file_columns and not positions:
        return (("", 0),)  # some column must tell how many rows there are
    return tuple(positions)
