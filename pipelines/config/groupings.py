"""The config sections that describe bags: how rows are grouped, and where the totals come from."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from llp_core import limits
from llp_core.reports.settings import Simulation
from llp_core.settings import DISTRIBUTIONS, PROXIES, Names, Section
from pipelines.config.report import ReportFile
from pipelines.config.sections import Table


class Membership(Table):
    """A table with a line for each row of each bag, so that bags can overlap freely."""

    row: str
    """Its column of row ids."""
    bag: str
    """Its column of bag ids."""
    id: str | None = None
    """The rows' column of ids. Unset: named as `row`."""


class Distributions(Section):
    count: int = Field(DISTRIBUTIONS, ge=1, le=limits.DISTRIBUTIONS)
    """How many bag distributions to cut the grouping into."""
    by: str | None = None
    """A column that is constant within a bag. Its values are packed so that each distribution has about as
    many bags. Unset: bags are dealt at random."""


class Grouping(Section):
    keys: Names = ()
    """Rows that agree on these columns form a bag."""
    membership: Membership | None = None
    """In place of `keys`."""
    min_size: PositiveInt = 1
    """Smaller bags are left out."""
    max_size: PositiveInt | None = None
    """Larger bags are left out."""
    distributions: Distributions | None = None
    """Unset: five for a single grouping, and one each for several."""
    report: ReportFile | None = None
    """Where the totals come from. Unset: from `label`."""
    simulate: Simulation | None = None
    """Noise and hiding to apply to the totals of labelled rows."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.keys) == bool(self.membership):
            raise ValueError("give either keys or membership")
        if self.max_size and self.max_size < self.min_size:
            raise ValueError(f"max_size {self.max_size} is below min_size {self.min_size}")
        if self.report and self.simulate:
            raise ValueError("simulate is for labelled rows; a report's own noise goes under report.noise")
        if self.report and self.report.keys and len(self.report.keys) != len(self.key_names):
            raise ValueError(f"report.keys must name one column for each of {list(self.key_names)}")
        return self

    @property
    def key_names(self) -> tuple[str, ...]:
        return (self.membership.bag,) if self.membership else self.keys

    @property
    def comparable_keys(self) -> tuple[str, ...] | None:
        """None for a membership table, whose bags may overlap or leave rows out."""
        return None if self.membership else self.keys

    @property
    def name(self) -> str:
        return " x ".join(self.key_names)

    @property
    def row_columns(self) -> list[str]:
        """The columns that the rows must have."""
        keys = [self.membership.id or self.membership.row] if self.membership else self.keys
        return [*keys, *([self.distributions.by] if self.distributions and self.distributions.by else [])]

    @property
    def ignores_case(self) -> bool:
        return self.report is not None and not self.report.match_case


class Proxy(Section):
    """The stand-ins for single rows over which the SDP makes bags isotropic."""

    column: str | None = None
    """Its values are packed into buckets of about equal frequency. Unset: clusters of the rows' features."""
    buckets: int = Field(PROXIES, ge=1, le=limits.PROXIES)
    """The most proxies."""
    split: int = Field(1, ge=1, le=100)
    """Cut each value of `column` into this many random parts first, to even out very frequent values."""
