"""The config section that describes a table of published totals."""

from typing import Annotated, Self

from pydantic import Field, StrictStr, model_validator

from llp_core.reports.settings import PER_ROW, Arrived, ReportSettings
from llp_core.settings import Names
from pipelines.config.sections import Table


class ReportFile(ReportSettings, Table):
    """A table of totals, joined to the rows on the grouping's keys."""

    arrived: Annotated[
        Arrived | StrictStr | tuple[Arrived, ...] | dict[str, Arrived],
        Field(union_mode="left_to_right"),
    ] = 1  # type: ignore[assignment]
    """The part of each true count or amount that is in so far: a number, a column, or a number for each named
    part of `path`. Under `retrain` it may be a list by the window's age, from the newest report back."""
    query: str | None = None
    """For an unusual shape: DuckDB's SQL over `report`, the file's table with every cell as text. The other
    settings then apply to its result. It can read no file or address."""
    keys: Names | None = None
    """The report's names for the grouping's keys, in the same order, where they differ."""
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

    @model_validator(mode="after")
    def _splits_can_be_added(self) -> Self:
        if self.sum_over and self.unit in PER_ROW and not self.size:
            raise ValueError(f"`sum_over` can add up lines with a {self.unit} only if `size` is given")
        return self

    @model_validator(mode="after")
    def _classes_are_named_once(self) -> Self:
        if bool(self.class_column) != bool(self.classes):
            raise ValueError("`class_column` and `classes`, the list of its values, go together")
        if self.class_column and (self.is_amount or len(self.total_columns) > 1):
            raise ValueError("`class_column` needs one column under count, proportion or percent")
        return self

    @model_validator(mode="after")
    def _arrived_names_parts(self) -> Self:
        parts = self.path if isinstance(self.path, dict) else {}
        if isinstance(self.arrived, dict) and (not parts or set(self.arrived) - set(parts)):
            raise ValueError("the names under `arrived` must be those of parts under `path`")
        return self

    @property
    def class_names(self) -> tuple[str, ...]:
        return (*self.classes, *filter(None, [self.rest])) if self.classes else super().class_names
