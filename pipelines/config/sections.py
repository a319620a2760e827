"""The config sections that describe rows: where they are, their label and their features."""

import codecs
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from llp_core import limits
from llp_core.settings import FeatureSettings, Names, Section, distinct, given

if TYPE_CHECKING:
    from llp_core.encoding.times import TimePart

Format = Literal["csv", "json", "parquet", "avro", "stata", "tfrecord", "criteo", "movielens"]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
Paths = str | list[str] | dict[str, str]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is no text encoding; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (LookupError, OSError, ValueError):
        raise ValueError(f"{name!r} is no time zone; give a name such as Europe/Paris or UTC") from None


class Table(Section):
    """Files that together make one table."""

    path: Paths = Field(min_length=1)
    """A file, folder, glob or URI, relative to the config file; a list of them; or a mapping from names to
    them, which gives every row a column `_part` with its name."""
    format: Format | None = None
    """Unset: by each file's name or its first bytes, or else delimited text."""
    columns: Names | None = None
    """The names of the columns, for files with no header."""
    delimiter: str | None = Field(None, pattern=r'^([\t -!#-~]|[^"\\\r\n]{1,8})$')
    """Up to eight characters. Unset: comma, tab, semicolon, bar, `::`, a space or padding, whichever fits."""
    escape: str | None = Field(None, pattern=r"^[!-/:-@\[-`{-~]$")
    """The character before a quote within a cell, such as the backslash that Spark writes. Unset: a second
    quote."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Unset: taken from the top of each file."""
    dates: Literal["day_first", "month_first", "text"] | None = None
    """How to read `01/02/2024`. Unset: taken from the top of each file."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The text encoding."""


class Stack(Section):
    """For a file with a line for each group and a column for each kind of people."""

    columns: Annotated[Names, Field(min_length=2)]
    """Each gives every line one row, which stands for as many people as the cell says."""
    into: str
    """The new column, which holds the name of the column that a row came from."""
    times: str | None = None
    """The column with each line's number of people, if `columns` hold proportions of it."""

    @property
    def read_columns(self) -> list[str]:
        return [*self.columns, *filter(None, [self.times])]


class Data(Table):
    weight: str | None = None
    """The column that says how many like rows each row stands for. It may be fractional, or 0."""
    sampled: bool | None = None
    """Whether `weight` is a survey's. Unset: only if it is equal and above 1 within nearly every bag."""
    stack: Stack | None = None
    """Turns a wide file into weighted rows."""
    max_malformed: float = Field(0, ge=0)
    """Malformed rows to set aside in `rejects.csv` before giving up: a count, or below 1 a fraction."""
    genome: bool = True
    """For `movielens`: use the tag genome where the folder has one. Otherwise the features are genres."""
    block_mb: float = Field(24, ge=0.001, le=512)
    """How much of the input one worker reads at a time."""

    @model_validator(mode="after")
    def _one_weight(self) -> Self:
        if self.stack and self.weight:
            raise ValueError("`stack` gives the rows their weights, so drop `weight`; see `stack.times`")
        if self.sampled and not self.weight:
            raise ValueError(
                "`sampled` is about `weight`. For rows with no weights, give the report's `size`"
            )
        if self.stack and self.stack.into in self.stack.read_columns:
            raise ValueError(
                f"stack.into: {self.stack.into!r} is one of the stacked columns. Choose a new name"
            )
        return self

    @property
    def weight_columns(self) -> list[str]:
        return self.stack.read_columns if self.stack else list(filter(None, [self.weight]))

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight_columns)


class Label(Section):
    """With only `column`, the values must be 0/1, yes/no or true/false."""

    column: str
    """The column that holds the label."""
    type: Literal["class", "amount"] | None = None
    """An `amount` is a number, such as revenue. Unset: a class, unless the reports give `total` or `mean`."""
    train: bool = False
    """With reports: also train on the rows that have a label. A blank cell is a row without one."""
    above: float | None = None
    """Positive where the number is greater than this."""
    at_least: float | None = None
    """Positive where the number is this or greater."""
    positive: str | bool | None = None
    """Positive where the value is this; letter case and a closing full stop do not matter."""
    classes: Annotated[Names, Field(min_length=2, max_length=limits.CLASSES)] | None = None
    """Every value that the label takes. Of two, the second is the positive one."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if len(rules := self.rules) > 1:
            raise ValueError(f"give only one of {' and '.join(rules)}")
        if rules and self.is_amount:
            raise ValueError(f"`{rules[0]}` makes the label a class, so it cannot be an amount")
        return self

    @property
    def rules(self) -> list[str]:
        return given(self, "above", "at_least", "positive", "classes")

    @property
    def is_amount(self) -> bool:
        return self.type == "amount"

    @property
    def is_numeric(self) -> bool:
        return self.is_amount or bool(given(self, "above", "at_least"))


class Derived(Section):
    """A column computed from a timestamp, cut from a number, or drawn at random."""

    source: str | None = Field(None, alias="from")
    """A column of dates, times, or seconds since 1970. With `cuts`, of numbers."""
    take: Literal["date", "year", "month", "day", "weekday", "hour", "week", "year_month"] | None = None
    """The part to keep. Monday is weekday 1. `week` and `year_month` give the period's first date."""
    week_starts: Weekday | None = None
    """The first day of a `week`. Unset: Monday."""
    week_ends: Weekday | None = None
    """In place of `week_starts`, the last day of a `week`, which then gives that date."""
    zone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """The time zone in which to `take` it, such as `America/Los_Angeles`. Unset: the zone or offset that
    each time carries. Times that carry none are in UTC."""
    modulo: PositiveInt | None = None
    """Keep the remainder of the seconds, or of any whole number, after division by this."""
    unit: Literal["s", "ms", "us", "ns", "packed"] = "s"
    """The unit of a numeric timestamp. `packed` is for digits such as 20260302 or 2026030214."""
    random: PositiveInt | None = None
    """A seeded random number below this for each row. As a key it makes that many random bags."""
    cuts: tuple[float, ...] | None = Field(None, min_length=1, max_length=1024)
    """Rising numbers that cut the column into bands. A value at a cut is in the upper band."""
    names: Names | None = None
    """The bands' names, from the lowest. Unset: as in `under 25`, `25 to under 40` and `40 and over`."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        rules = given(self, "take", "modulo", "cuts", "random")
        if len(rules) != 1 or len(given(self, "source", "random")) != 1:
            raise ValueError("give `from` with one of `take`, `modulo` and `cuts`, or `random` alone")
        if self.zone and not self.take:
            raise ValueError("`zone` goes with `take`")
        if len(given(self, "week_starts", "week_ends")) > (self.take == "week"):
            raise ValueError("give one of `week_starts` and `week_ends` at most, and only with `take: week`")
        if self.cuts and list(self.cuts) != sorted(set(self.cuts)):
            raise ValueError(f"each of the cuts must be above the one before; found {list(self.cuts)}")
        if self.names is not None and not (self.cuts and len(self.names) == len(self.cuts) + 1):
            raise ValueError(
                "`names` needs `cuts`, and a name for each band, which is one more than the cuts"
            )
        if self.names and len({name.strip().casefold() for name in self.names} - {""}) < len(self.names):
            raise ValueError("`names` must not be blank, and must differ by more than letter case")
        return self

    @property
    def time_part(self) -> "TimePart":
        from llp_core.encoding.times import TimePart  # a config loads without NumPy

        named = self.model_dump(include={"take", "modulo", "unit", "zone", "week_starts", "week_ends"})
        return TimePart(str(self.source), **named)


class SideTable(Table):
    """A table with a line for each key, whose columns are features of the rows that have that key.

    If no column is listed, all but the keys are features: numbers `standardised`, the rest `categorical`.
    """

    KINDS: ClassVar = ("categorical", "numeric", "standardised", "vector")

    keys: Annotated[Names, Field(min_length=1)]
    """The columns that tell its lines apart."""
    row_keys: Names | None = None
    """The rows' names for `keys`, in the same order, where they differ."""
    categorical: Names = ()
    """As `features.categorical`. In this list and the next three, `*` in a name stands for any text."""
    numeric: Names = ()
    """As `features.numeric`."""
    standardised: Names = ()
    """As `features.standardised`."""
    vector: Names = ()
    """As `features.vectors`: a column of list cells, or numbers that together are one vector."""
    joined: Names = ()
    """Text columns that the rows gain, for use as a bag's key or as the proxy."""
    required: bool = False
    """A training row whose key has no line is malformed. Otherwise the table's columns are missing for it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.row_columns) != len(self.keys):
            raise ValueError(f"row_keys must name one column for each of {list(self.keys)}")
        return self

    @property
    def row_columns(self) -> tuple[str, ...]:
        return self.row_keys or self.keys

    @property
    def features(self) -> list[str]:
        return [name for kind in self.KINDS for name in getattr(self, kind)]

    @property
    def lists_columns(self) -> bool:
        return bool(self.features or self.joined)

    @property
    def has_features(self) -> bool:
        return bool(self.features or not self.joined)


class GroupMakeUp(Section):
    """Features that tell each row what its group is made of."""

    of: Annotated[Names, Field(min_length=1)]
    """Features: a categorical one gives each frequent value's proportion, and a number its mean."""
    within: Annotated[Names, Field(min_length=1)]
    """The columns that define a group, as a rule a report's keys."""


class FeatureColumns(FeatureSettings):
    side_tables: tuple[SideTable, ...] = Field((), max_length=limits.SIDE_TABLES)
    """Other tables of features, joined to the rows by key and stored once."""
    make_up: GroupMakeUp | None = None
    """A group's own make-up as features of its rows, for where that may act on all of them."""
    item: str | None = None
    """For `movielens`: the column that picks a movie's genome scores or genres."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.texts or self.numbers or self.wide):
            raise ValueError("name at least one column, as under `categorical` or `numeric`")
        for name in set(self.make_up.of if self.make_up else ()) - {*self.categorical, *self.numbers}:
            raise ValueError(f"make_up.of names {name!r}, which is no categorical or numeric feature")
        joined = distinct(tuple(name for table in self.side_tables for name in table.joined))
        keys = [name for table in self.side_tables for name in table.row_columns]
        for name in set(joined) & {*keys, *self.numbers, *self.vectors}:
            raise ValueError(f"{name!r} is joined, so it can be neither a side table's key nor a number")
        return self

    @property
    def texts(self) -> list[str]:
        crossed = [column for cross in self.crosses for column in cross]
        keys = [name for table in self.side_tables if table.has_features for name in table.row_columns]
        keys += self.make_up.within if self.make_up else ()
        return [*self.categorical, *self.hashed, *crossed, *keys, *filter(None, [self.item])]
