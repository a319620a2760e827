"""Watching, stopping and resuming a streamed fit."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from llp_core.models.network import Network

OnEpoch = Callable[[int, int, Callable[[], Network]], None]
"""Takes the epoch that has ended, from 1; the number of epochs; and a way to get the model as it stands."""


@dataclass(frozen=True)
class Stopping:
    """Training bags that are set aside to choose the epoch."""

    bags: np.ndarray
    error: Callable[[Network], float]


class Checkpoints(Protocol):
    """Keeps the latest state of one fit. The caller discards it when the data or the settings change."""

    def load(self) -> bytes | None: ...

    def save(self, state: bytes, /) -> None: ...


@dataclass
class Progress:
    history: list[dict[str, Any]] = field(default_factory=list)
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
    def from_bytes(state: bytes) -> Progress:
        with np.load(io.BytesIO(state)) as stored:
            progress = Progress(json.loads(stored["history"].item()))
            for key in stored.files[1:]:
                progress.arrays.setdefault(key.partition(".")[0], []).append(stored[key])
        return progress
