"""A method's loss, made ready for one set of totals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from llp_core.methods import METHODS, Method
from llp_core.objectives.batch import Counts, Loss


@dataclass(frozen=True)
class Objective:
    loss: Loss
    unit: float = 1.0
    """Divided by this, the loss has the scale of a log likelihood, so one penalty suits every method."""
    factor: np.ndarray | None = None
    """[distributions, rank], with W = factor factor', where the loss takes tuples of bags."""
    name: str = ""
    counts: Counts | None = None
    """The counts to fit, where they are not the published ones."""

    @property
    def method(self) -> Method:
        return METHODS[self.name]

    @property
    def residual_variances(self) -> np.ndarray | None:
        """[bags, outputs], where the loss divides each residual by its deviation."""
        return self.counts.noise if self.counts and self.method.scaled else None
