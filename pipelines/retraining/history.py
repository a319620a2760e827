"""The levels of past windows, against which the gate judges a new one.

A window's level is its totals over what a model predicts for its rows. Levels are kept on the scale of the
registry's first model: each later model records how many times that model's predictions its own are.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from llp_core.selection.errors import rate_ratio
from pipelines.retraining.trial import CANDIDATE, CURRENT, Trial
from pipelines.runs.registry import Index


@dataclass(frozen=True)
class Usual:
    """The median level of past windows, over the current model's. The ends have a value for each output.

    An even number of windows has two medians. A shortfall is measured from the higher and an excess from the
    lower, so that one short window in two does not lower the bar.
    """

    low: np.ndarray | float = 1.0
    high: np.ndarray | float = 1.0
    windows: int = 0
    """With none, the current model stands for them."""

    @staticmethod
    def of(index: Index, windows: Collection[str], asked: str) -> Usual:
        known = {name: index.windows[name].level for name in (*windows, asked) if name in index.windows}
        levels = [level for name, level in known.items() if level and name != asked]
        current = index.current_model
        if not levels:  # a window that is restated upwards is no excess over itself
            return Usual(low=np.inf) if current and current.window == asked else Usual()
        ranked = np.sort(levels, axis=0) / current_level(index)
        return Usual(ranked[(len(levels) - 1) // 2], ranked[len(levels) // 2], len(levels))


def past_windows(index: Index, asked: str, most: int, skipped: Collection[str]) -> list[str]:
    """The newest windows before `asked` that passed the gate, back to the last change that was accepted."""
    served = index.current_model.window if index.current_model else ""
    accepted = [one.window for one in index.attempts if one.accepted and one.window <= served]
    passed = [name for name, attempt in index.latest_attempts.items() if attempt.outcome != "rejected"]
    since = max(accepted, default="")
    return sorted(name for name in passed if since <= name < asked and name not in skipped)[-most:]


def current_level(index: Index) -> np.ndarray:
    attempt = index.current_model and index.attempt_of(index.current_model)
    return np.array((attempt and attempt.model_level) or 1.0)


def against_prediction(trial: Trial) -> np.ndarray:
    """The window's totals over the current model's prediction, or the candidate's if it is the first."""
    return rate_ratio(trial.totals, trial.sums[min(CURRENT, len(trial.sums) - 1)])[0]


def candidate_level(trial: Trial, index: Index) -> np.ndarray:
    """Predictions count by their size, since those of a signed amount may cancel."""
    sizes = np.abs(trial.sums).sum(axis=1) + 1e-12
    return sizes[CANDIDATE] / sizes[-1] * current_level(index)
