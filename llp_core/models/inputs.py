"""The inputs of a user's network, by name."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Id:
    """A category, or a number in buckets."""

    column: int
    """Among `PlainRows.ids`."""
    first: int
    size: int
    """Its slots."""


@dataclass(frozen=True)
class Ids:
    """The words of a text, or the items of a list."""

    first: int
    size: int
    """Its slots among the tokens."""
    length: int
    """Every row is padded to this length, so that its score does not depend on the rows beside it."""


@dataclass(frozen=True)
class Floats:
    """A standardised number, or a vector. It is `PlainRows.numbers` times `deviations` plus `means`."""

    first: int
    size: int
    means: np.ndarray | float = 0.0
    deviations: np.ndarray | float = 1.0


Input = Id | Ids | Floats
