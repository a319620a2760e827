"""What an optimiser returns, and how a fit is watched, stopped and resumed."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

import numpy as np

from llp_core.models.predictor import Predictor
from llp_core.optimisers.lbfgs import Search
from llp_core.team import Team

OnEpoch = Callable[[int, int, Callable[[], Predictor]], None]
"""Takes the epoch that has ended, from 1; the number of epochs, or 0 if unknown; and a model getter."""


class Epoch(TypedDict, total=False):
    """The record of an epoch of minibatches, or of one step of L-BFGS."""

    epoch: int
    loss: float
    steps: int
    rows: int
    gain: float
    held_out_error: float


@dataclass(frozen=True)
class Solution:
    predictor: Predictor
    optimiser: str
    history: list[Epoch]
    steps: int
    rows_seen: int
    converged: bool = True

    @staticmethod
    def of(predictor: Predictor, search: Search, bags: int, rows: int) -> Solution:
        history = [Epoch(epoch=step, loss=float(value) / bags) for step, value in enumerate(search.values)]
        return Solution(
            predictor, "full batch", history, len(history) - 1, rows * len(history), search.converged
        )


@dataclass(frozen=True)
class Stopping:
    """Chooses when to stop, by the error on bags that are set aside."""

    error: Callable[[Predictor], float]


class Checkpoints(Protocol):
    """Keeps the latest state of one fit. The caller discards it when the data or the settings change."""

    def load(self) -> bytes | None: ...

    def save(self, state: bytes, /) -> None: ...


@dataclass
class Progress:
    history: list[Epoch] = field(default_factory=list)
    """An entry for each finished epoch."""
    arrays: dict[str, list[np.ndarray]] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        named: dict[str, Any] = {
            f"{name}.{position}": array
            for name, arrays in self.arrays.items()
            for position, array in enumerate(arrays)
        }
        file = io.BytesIO()
        np.savez(file, history=json.dumps(self.history), **named)
        return file.getvalue()

    @staticmethod
    def resumed(checkpoints: Checkpoints | None, team: Team) -> Progress:
        """From the chief's checkpoint, if there is one."""
        if not (state := team.gather((checkpoints and checkpoints.load()) or b"")[0]):
            return Progress()
        with np.load(io.BytesIO(state)) as stored:
            progress = Progress(json.loads(stored["history"].item()))
            for key in stored.files[1:]:
                progress.arrays.setdefault(key.partition(".")[0], []).append(stored[key])
        return progress
