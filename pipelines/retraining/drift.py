"""How a window's data differs from that of the current model's window."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from llp_core.encoding.drift import BLANK, FAR, UNSEEN, rises
from pipelines.retraining.trial import CANDIDATE, Trial

_NOTABLE_FACTOR = 1.5


class Figures(BaseModel):
    """What is kept of a window, for later ones to be compared with."""

    rows: int | float
    bags: int
    median_bag_size: float
    label_rate: list[float]
    rare_or_unseen: dict[str, float] = {}
    """By column, the proportion of rows whose value was rare or unseen in a model's training."""
    blank: dict[str, float] = {}
    out_of_range: dict[str, float] = {}
    coverage: list[float] = []
    """By grouping, the proportion of rows that are in a bag."""
    label_scale: float = 0
    """For an amount, the mean size of the totals for each row. Their signed mean may be near 0."""

    @staticmethod
    def of(trial: Trial, groupings: int, model: int = CANDIDATE) -> Figures:
        in_bags = np.bincount(trial.totals.grouping, trial.totals.sizes, groupings)
        return Figures(
            rows=trial.rows,
            bags=len(trial.totals),
            median_bag_size=float(np.median(trial.totals.sizes)),
            label_rate=trial.totals.rate.tolist(),
            coverage=(in_bags / trial.rows).tolist(),
            label_scale=np.abs(trial.totals.counts).sum() / in_bags.sum() * (trial.totals.link == "identity"),
            **trial.odd_cells[model],
        )


@dataclass(frozen=True)
class Change:
    figure: str
    before: float
    now: float
    scale: float = 0
    """The least that a change is measured against."""

    @property
    def relative(self) -> float:
        """-0.3 for a fall of 30%."""
        return (self.now - self.before) / max(abs(self.before), self.scale, 1e-12)

    def __str__(self) -> str:
        before, now = (f"{round(side, 4):,}" for side in (self.before, self.now))
        return f"{self.figure.replace('_', ' ')} from {before} to {now}"


@dataclass(frozen=True)
class Drift:
    before: Figures
    now: Figures

    def changes(self, figure: str) -> list[Change]:
        """One for each class or grouping that both windows have."""
        before, now = (np.ravel(getattr(side, figure)).tolist() for side in (self.before, self.now))
        scale = self.before.label_scale * (figure == "label_rate")
        return [Change(figure, pair[0], pair[1], scale) for pair in zip(before, now, strict=False)]

    def warnings(self) -> Iterator[str]:
        for figure in ("rows", "bags", "median_bag_size", "label_rate", "coverage"):
            for change in self.changes(figure):
                if not 1 / _NOTABLE_FACTOR <= 1 + change.relative <= _NOTABLE_FACTOR:
                    yield str(change)
        before, now = (side.model_dump(include={BLANK, UNSEEN, FAR}) for side in (self.before, self.now))
        yield from rises(before, now, self.now.rows)

    def to_json(self) -> dict[str, dict[str, object]]:
        return {name: {"before": getattr(self.before, name), "now": now} for name, now in self.now}
