"""A method's loss, made ready for one set of totals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.methods import METHODS, Method
from llp_core.objectives.batch import Loss


@dataclass(frozen=True)
class Objective:
    loss: Loss
    unit: float = 1.0
    """Divided by this, the loss has the scale of a log likelihood, so one penalty suits every method."""
    factor: np.ndarray | None = None
    """[distributions, rank], with W = factor factor', where the loss takes tuples of bags."""
    name: str = ""

    @property
    def method(self) -> Method:
        return METHODS[self.name]

    @staticmethod
    def of(name: str, totals: Totals, weights: np.ndarray | None = None) -> Objective:
        """`weights` is W, with a row for each distribution. Those with no bag in `totals` are left out."""
        method = METHODS.get(name)
        if not method or not method.objective:
            raise InputError(f"There is no loss named {name!r}.")
        if method.needs_weights and weights is None:
            raise InputError(f"The method {name} needs the weights W, which solving the SDP gives.")
        return replace(method.objective(totals, weights), name=name)
