"""What the figures of a report mean. Imports nothing numerical, since the config's schema builds on it."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, StrictStr, model_validator

from llp_core import limits
from llp_core.laws import GAUSSIAN, LAWS, RANDOM_ROUNDING, ROUNDING
from llp_core.settings import Names, Section, given

TotalColumns = str | Names | dict[str, str]
Width = Annotated[Annotated[float, Field(ge=0)] | StrictStr, Field(union_mode="left_to_right")]
Arrived = Annotated[float, Field(gt=0, le=1)]
UNITS = ("count", "proportion", "percent", "total", "mean")
AMOUNTS = ("total", "mean")
PER_ROW = ("proportion", "percent", "mean")
"""The units that must be multiplied by a group's size."""


class Noise(Section):
    model_config = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": False})
    __pydantic_extra__: dict[str, Width]  # the width of any other law in `LAWS`

    gaussian: Width = 0.0
    """Standard deviation of Gaussian noise on each count; or a column with each line's, in the figures'
    unit."""
    laplace: Width = 0.0
    """Scale of Laplace noise, likewise."""

    @model_validator(mode="after")
    def _one_law(self) -> Self:
        for name in self.model_extra or ():
            if name not in LAWS or not LAWS[name].variance:
                raise ValueError(f"there is no noise named {name!r}; give gaussian or laplace")
        if len(named := [name for name, width in self if width]) > 1:
            raise ValueError(f"give only one of {' and '.join(named)}")
        return self

    @property
    def law(self) -> str:
        """The name in `LAWS`. Where there is no noise, it is Gaussian with a width of 0."""
        return next((name for name, width in self if width), GAUSSIAN)

    @property
    def width(self) -> float | str:
        return getattr(self, self.law)

    def __bool__(self) -> bool:
        return bool(self.width)


class Rounded(Section):
    to: float = Field(gt=0)
    """The counts are multiples of this."""
    random: bool = False
    """A count goes up or down at random, without bias. Otherwise it goes to the nearest multiple."""

    @property
    def law(self) -> str:
        return RANDOM_ROUNDING if self.random else ROUNDING


class Simulation(Section):
    """What a publisher would do to the totals of labelled rows."""

    noise: Noise = Noise()
    """Noise to add to each count."""
    rounded: Rounded | None = None
    """Rounding to apply, after any noise."""
    hidden_below: PositiveInt | None = None
    """Hide counts below this."""
    zeros_hidden: bool = False
    """Hide zeros too."""

    @model_validator(mode="after")
    def _noise_is_a_number(self) -> Self:
        if isinstance(self.noise.width, str):
            raise ValueError(f"noise must be a number, not {self.noise.width!r}: only a report has columns")
        return self


class ReportSettings(Section):
    """The settings that hold whether a report comes from a file or from a data frame."""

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
    match_case: bool = False
    """Tell `ab` from `AB` in keys."""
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
    arrived: Annotated[Arrived | StrictStr, Field(union_mode="left_to_right")] = 1
    """The part of each true count or amount that is in so far, or a column with each line's."""
    noise: Noise = Noise()
    """Noise that the publisher added to the counts or totals."""
    rounded: Rounded | Literal[False] | None = None
    """How the publisher rounded the counts, or `false` if they are exact. Unset: counts that are all
    multiples of 3, 5, 10 or 100, past any chance, are taken as rounded at random."""
    hidden_below: PositiveInt | None = None
    """The publisher's threshold: a blank or `*` stands for a count or total below this."""
    zeros_hidden: bool | None = None
    """Whether a hidden count can be 0. Unset: only if the report shows no 0."""
    absent: Literal["unknown", "hidden", "zero"] | None = None
    """What a group with no line means. Unset: `hidden` if `hidden_below` is given and the report has neither
    hidden cells nor a remainder line, else `unknown`."""
    remainder: str | None = None
    """The first key of the line that covers the rows of all unlisted groups, such as `(other)`; or `""`
    for the lines with no key."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(given(self, *UNITS)) != 1:
            raise ValueError("give exactly one of count, proportion, percent, total and mean")
        if not self.total_columns or len(self.class_names) > limits.CLASSES:
            raise ValueError(f"give between 1 and {limits.CLASSES} columns of totals")
        if isinstance(self.arrived, str) and self.arrived.strip("%").replace(".", "", 1).isdigit():
            raise ValueError(f"`arrived` is a number above 0 and up to 1, or a column; not {self.arrived!r}")
        if self.absent == "hidden" and not self.hidden_below:
            raise ValueError("`absent: hidden` needs the threshold, `hidden_below`")
        if self.remainder is not None and self.absent in ("hidden", "zero"):
            raise ValueError("`remainder` and `absent` both say what unlisted groups hold; give one")
        if self.rest and (len(self.class_names) < 3 or self.rest in self.class_names[:-1]):
            raise ValueError("`rest` must be a new name beside two or more classes of the report")
        return self

    @property
    def unit(self) -> str:
        return given(self, *UNITS)[0]

    def columns_for(self, classes: Sequence[str]) -> list[str]:
        """The columns with the totals, in the order of `classes`."""
        by_class = self.total_columns
        if len(by_class) > 1:
            return [by_class[name] for name in classes if name in by_class]
        return list(by_class.values())

    @property
    def is_blurred(self) -> bool:
        """Whether a figure that is shown may differ from the true one."""
        return bool(self.noise or self.rounded)

    @property
    def is_late(self) -> bool:
        return self.arrived != 1

    @property
    def noise_is_per_row(self) -> bool:
        """A column of noise is in the unit of the figures beside it. One number for all is in counts."""
        return self.unit in PER_ROW and isinstance(self.noise.width, str)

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
        return (*self.total_columns, *filter(None, [self.rest]))
