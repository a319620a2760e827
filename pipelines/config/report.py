"""The config section that describes a table of published totals."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from pipelines.config import limits
from pipelines.config.sections import Names, Section, Table, given

TotalColumns = str | Names | dict[str, str]
UNITS = ("count", "proportion", "percent", "total", "mean")
AMOUNTS = ("total", "mean")
PER_ROW = ("proportion", "percent", "mean")
"""The units that must be multiplied by a group's size."""


class Noise(Section):
    gaussian: float = Field(0, ge=0)
    """Standard deviation of Gaussian noise on each count."""
    laplace: float = Field(0, ge=0)
    """Scale of Laplace noise on each count."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.gaussian and self.laplace:
            raise ValueError("give only one of gaussian and laplace")
        return self

    def __bool__(self) -> bool:
        return bool(self.gaussian or self.laplace)


class Report(Table):
    """A table of totals, joined to the rows on the grouping's keys."""

    count: TotalColumns | None = None
    """The column of positive counts; or one column for each class, as a list or by class name."""
    proportion: TotalColumns | None = None
    """As `count`, for proportions from 0 to 1."""
    percent: TotalColumns | None = None
    """As `count`, for proportions from 0 to 100."""
    total: str | None = None
    """The column with each group's sum of an amount, such as revenue or several conversions for a row."""
    mean: str | None = None
    """As `total`, for the amount's mean over the group's rows."""
    size: str | None = None
    """The column with each group's number of rows. Needed where you hold only a sample of them."""
    keys: Names | None = None
    """The report's names for the grouping's keys, in the same order, where they differ."""
    match_case: bool = False
    """Tell `ab` from `AB` in keys."""
    where: dict[str, str | Annotated[Names, Field(min_length=1)]] = Field(default_factory=dict)
    """Use only the lines that have this value, or one of these values, in each named column."""
    fill_down: Names = ()
    """Columns in which a blank cell repeats the one above it, as merged cells and pivot tables are saved."""
    sum_over: Names = ()
    """Columns that split a group into several lines, and that the rows lack. Those lines are added up."""
    class_column: str | None = None
    """Where there is a line for each group and class: the column that names the class."""
    classes: Annotated[Names, Field(min_length=2)] | None = None
    """The values of `class_column`. Of two, the second is the positive one."""
    rest: str | None = None
    """The name for one more class, which holds the rows that the report's classes leave over."""
    scale: float = Field(1, gt=0)
    """The figures are this many times their true size: 1024 for scaled counts, 0.001 for thousands, and
    100000 for a `proportion` per 100,000. `noise` and `hidden_below` are in true counts."""
    fractional: bool = False
    """Counts may be fractions, as where the credit for a conversion is shared."""
    markers: dict[str, str] = Field(default_factory=dict)
    """What special cells stand for: `unknown`, `hidden`, a number or a range, as in
    `{"-999": unknown, "": 0, DS: "<5"}`."""
    noise: Noise = Noise()
    """Noise that the publisher added to the counts or totals."""
    hidden_below: PositiveInt | None = None
    """The publisher's threshold: a blank or `*` stands for a count or total below this."""
    zeros_hidden: bool | None = None
    """Whether a hidden count can be 0. Unset: only if the report shows no 0."""
    absent: Literal["unknown", "hidden", "zero"] | None = None
    """What a group with no line means. Unset: `hidden` if `hidden_below` is given and the report has neither
    hidden cells nor a remainder line, else `unknown`."""
    remainder: str | None = None
    """The first key of the line that covers the rows of all unlisted groups, such as `(other)`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(given(self, *UNITS)) != 1:
            raise ValueError("give exactly one of count, proportion, percent, total and mean")
        if not self.total_columns or len(self.class_names) > limits.CLASSES:
            raise ValueError(f"give between 1 and {limits.CLASSES} columns of totals")
        if self.absent == "hidden" and not self.hidden_below:
            raise ValueError("`absent: hidden` needs the threshold, `hidden_below`")
        if self.remainder and self.absent in ("hidden", "zero"):
            raise ValueError("`remainder` and `absent` both say what unlisted groups hold; give one")
        if self.sum_over and self.unit in PER_ROW and not self.size:
            raise ValueError(f"`sum_over` can add up lines with a {self.unit} only if `size` is given")
        return self

    @model_validator(mode="after")
    def _classes_are_named_once(self) -> Self:
        if bool(self.class_column) != bool(self.classes):
            raise ValueError("`class_column` and `classes`, the list of its values, go together")
        if self.class_column and (self.is_amount or len(self.total_columns) > 1):
            raise ValueError("`class_column` needs one column under count, proportion or percent")
        if self.rest and (len(self.class_names) < 3 or self.rest in self.class_names[:-1]):
            raise ValueError("`rest` must be a new name beside two or more classes of the report")
        return self

    @property
    def unit(self) -> str:
        return given(self, *UNITS)[0]

    @property
    def is_amount(self) -> bool:
        return self.unit in AMOUNTS

    @property
    def total_columns(self) -> dict[str, str]:
        """Class name to column. A single column stands under its own name."""
        columns = getattr(self, self.unit)
        if isinstance(columns, str):
            return {columns: columns}
        return columns if isinstance(columns, dict) else {column: column for column in columns}

    @property
    def class_names(self) -> tuple[str, ...]:
        """Just one where the report gives the positive class alone, or an amount."""
        return (*(self.classes or self.total_columns), *([self.rest] if self.rest else []))
