"""The posterior of the model's effects: those of the features, and last the fraction of `within`.

It holds nothing of any single bag, and its priors can be changed without reading the totals again.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from llp_core.inference.priors import Priors, Settled

_LEAST_DEVIATION = 1e-9


@dataclass(frozen=True)
class Effects:
    """With J the totals' response to the effects and V the covariance of the totals' errors."""

    information: np.ndarray
    """J' V^-1 J"""
    gradient: np.ndarray
    """J' V^-1 times the totals' residuals."""
    resisted: np.ndarray
    """The part of the features' gradient that the fit has seen, and its penalty has withstood."""
    priors: Priors
    spread: float
    imitable: float
    """Both are as `Priors.settled` takes them."""

    def doubting(self, doubt: float) -> Effects:
        return self if doubt == self.priors.doubt else replace(self, priors=replace(self.priors, doubt=doubt))

    @property
    def settled(self) -> Settled:
        return self.priors.settled(self.spread, self.imitable)

    @cached_property
    def deviations(self) -> np.ndarray:
        """The effects' prior deviations."""
        scale, _, fraction = self.settled
        return np.r_[np.full(len(self.resisted), scale), max(fraction, _LEAST_DEVIATION)]

    @cached_property
    def covariance(self) -> np.ndarray:
        """`Fit.basis` turns the features' part, [effects * outputs], into the weights'."""
        scales = np.outer(self.deviations, self.deviations)
        return scales * linalg.inv(np.eye(len(scales)) + scales * self.information)

    @cached_property
    def free_step(self) -> np.ndarray:
        """From the fit to the posterior mean, with the features' prior centred at the fit."""
        start = np.r_[0 * self.resisted, self.settled.fraction_mean]
        return start + self.covariance @ (self.gradient - self.information @ start)

    @cached_property
    def step(self) -> np.ndarray:
        """From the fit to the estimate, in which the features' effects keep their tuned penalty."""
        precision = np.diag(self.deviations[:-1] ** -2) + self.information[:-1, :-1]
        return self.free_step - np.r_[linalg.solve(precision, self.resisted, assume_a="pos"), 0]
