"""The `retrain` section of the config."""

from typing import Literal

from pydantic import Field, PositiveInt

from llp_core.settings import Section

Period = Literal["hour", "day", "week", "month", "year"]


class MaxDrift(Section):
    """How far a figure may rise or fall from that of the current model's window: 0.3 is 30%."""

    label_rate: float | None = Field(None, ge=0)
    """The overall rate of each class. Unset: a change is only logged."""
    rows: float | None = Field(None, ge=0)
    """The number of rows."""
    coverage: float | None = Field(None, ge=0)
    """For each grouping, the proportion of the rows that are in one of its bags."""


class Retrain(Section):
    every: Period | None = None
    """The length of a window. Unset: the finest unit in the paths' placeholders; `{window}` is a day."""
    look_back: int = Field(1, ge=1, le=10_000)
    """Train on this many windows, ending with the one asked for."""
    lag: int = Field(0, ge=0, le=10_000)
    """Without `--window`, go this many windows further back than the last complete one."""
    skip: tuple[str, ...] = ()
    """Windows to leave out of look-backs, such as one whose data never came."""
    warm_start: bool = False
    """Start from the current model's weights."""
    confidence: float = Field(0.95, ge=0.5, le=0.999)
    """How sure the gate must be that one error is below another."""
    tolerance: float = Field(0.05, ge=0)
    """The fraction of the current model's lead over the constant predictor that a candidate may lose."""
    max_regression: float | None = Field(0.25, ge=0)
    """As `tolerance`, on the current model's own window. With null, that window is not read again."""
    history: int = Field(7, ge=1, le=100)
    """A window's level is judged against this many past windows, whose files are watched for changes."""
    max_shortfall: float | None = Field(0.3, ge=0, le=1)
    """How far a report's totals may fall below the median level of those windows, for the same rows."""
    max_excess: float | None = Field(0.5, ge=0)
    """How far they may rise above it. With null, either is not limited."""
    max_drift: MaxDrift = MaxDrift()
    keep: PositiveInt = 10
    """How many of the newest models, and of the newest runs, stay in the registry."""
