"""The rows that a plan is worked out on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llp_core.encoding.columns import Columns
from llp_core.errors import InputError

SAMPLE_ROWS = 50_000
# Once a model tells rows apart, their labels vary less than the overall rate alone suggests.
_UNEXPLAINED = 0.7


@dataclass(frozen=True)
class PlanningRows:
    """All the rows, or a random `fraction` of them. No weight is 0."""

    columns: Columns
    features: Sequence[str]
    """The columns that the model will see. One that is both text and numbers counts as numbers."""
    weights: np.ndarray
    variances: np.ndarray
    """The variance of each row's label."""
    fraction: float = 1.0


@dataclass(frozen=True)
class Lines:
    """A report over the sample."""

    of_row: np.ndarray
    """Each row's line, or -1."""
    noise: np.ndarray
    """The variance of the noise on each line's total."""


def label_variance(rate: float) -> float:
    """The variance of a typical row's label, where no model has been fitted yet."""
    if not 0 < rate < 1:
        raise InputError(f"rate is {rate}. Give the share of rows that are positive, above 0 and below 1.")
    return _UNEXPLAINED * rate * (1 - rate)
