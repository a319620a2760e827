"""The config section that describes a table of published totals."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from pipelines.config import limits
from pipelines.config.sections import Names, Section, Table, given

TotalColumns = str | Names | dict[str, str]
UNITS = ("count", "proportion", "percent")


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
    """As `count`, for shares from 0 to 1."""
    percent: TotalColumns | None = None
    """As `count`, for shares from 0 to 100."""
    size: str | None = None
    """The column with each group's number of rows. Needed where you hold only a sample of them."""
    keys: Names | None = None
    """The report's names for the grouping's keys, in the same order, where they differ."""
    match_case: bool = False
    """Tell `ab` from `AB` in keys."""
    noise: Noise = Noise()
    """Noise that the publisher added to the counts."""
    hidden_below: PositiveInt | None = None
    """The publisher's threshold: a blank or `*` stands for a count below this."""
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
            raise ValueError("give exactly one of count, proportion and percent")
        if not 1 <= len(self.total_columns) <= limits.CLASSES:
            raise ValueError(f"give between 1 and {limits.CLASSES} columns of totals")
        if self.absent == "hidden" and not self.hidden_below:
            raise ValueError("`absent: hidden` needs the threshold, `hidden_below`")
        if self.remainder and self.absent in ("hidden", "zero"):
            raise ValueError("`remainder` and `absent` both say what unlisted groups hold; give one")
        return self

    @property
    def unit(self) -> str:
        return given(self, *UNITS)[0]

    @property
    def total_columns(self) -> dict[str, str]:
        """Class name to column."""
        columns = getattr(self, self.unit)
        if isinstance(columns, str):
            return {columns: columns}
        return columns if isinstance(columns, dict) else {column: column for column in columns}
