"""What may be asked for, and what is advised."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from llp_core.encoding.bands import Bands
from llp_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_REPORTS = 64


@dataclass(frozen=True)
class Budget:
    reports: int = 3
    max_lines: int = 400
    """For each report. Only groups of `min_size` rows or more are lines."""
    min_size: int = 20
    noise: float = 0.0
    """The standard deviation of the noise that the publisher will add to each total."""

    def __post_init__(self) -> None:
        limits = {"reports": (1, MOST_REPORTS), "max_lines": (2, math.inf), "min_size": (1, math.inf)}
        for name, (least, most) in (limits | {"noise": (0, math.inf)}).items():
            value, whole = getattr(self, name), name in limits
            if not (math.isfinite(value) and least <= value <= most) or (whole and value % 1):
                allowed = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"{name} is {value}. Give a {'whole ' * whole}number {allowed}.")


@dataclass(frozen=True)
class AdvisedReport:
    keys: tuple[str, ...]
    lines: int
    """Its groups of at least the minimum size, among all the rows."""
    gain: float
    """The expected fraction that it removes of the uncertainty that the reports before it leave."""
    bands: Mapping[str, Bands]
    """The keys that are numbers cut into bands."""

    @property
    def cuts(self) -> dict[str, list[float]]:
        return {bands.source: list(bands.cuts) for bands in self.bands.values()}


@dataclass(frozen=True)
class Plan:
    """The reports to ask for, best first. They are fewer than the budget if no other adds anything."""

    reports: tuple[AdvisedReport, ...]
    budget: Budget

    def __iter__(self) -> Iterator[AdvisedReport]:
        return iter(self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def bands(self) -> dict[str, Bands]:
        return {name: bands for report in self for name, bands in report.bands.items()}

    def sections(self) -> dict[str, Any]:
        """The `derived` and `bags` sections of a config, less each report's file."""
        derived = {name: {"from": one.source, "cuts": list(one.cuts)} for name, one in self.bands.items()}
        bags = [{"keys": list(report.keys), "min_size": self.budget.min_size} for report in self]
        return ({"derived": derived} if derived else {}) | {"bags": bags}

    def to_arrow(self) -> pa.Table:
        return pa.table(
            {
                "keys": ["+".join(report.keys) for report in self],
                "lines": [report.lines for report in self],
                "gain": [float(f"{report.gain:.4g}") for report in self],
                "cuts": [json.dumps(report.cuts, ensure_ascii=False) for report in self],
            }
        )

    def to_frame(self) -> pd.DataFrame:
        """The table that `genbags plan` writes."""
        return self.to_arrow().to_pandas()
