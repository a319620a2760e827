"""The loss behind each method's name."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.objectives import residuals
from llp_core.objectives.batch import Counts, Loss
from llp_core.objectives.likelihood import EXACT_ROWS, disjoint_likelihood, has_exact_likelihood

DEFAULT_PENALTY = 10.0
LIKELIHOODS = ("joint", "count", "supervised")


@dataclass(frozen=True)
class Objective:
    method: str
    loss: Loss
    unit: float = 1.0
    """Divided by this, the loss has the scale of a log likelihood, so one penalty suits every method."""
    factor: np.ndarray | None = None
    """[distributions, rank], with W = factor factor', where the loss takes tuples of bags."""

    @staticmethod
    def of(method: str, totals: Totals, weights: np.ndarray | None = None, tilt_steps: int = 7) -> Objective:
        """`weights` is W, with a row for each distribution. Those with no bag in `totals` are left out."""
        rate, size = totals.rate, float(totals.sizes.mean())
        row_variance = totals.row_variance
        power = 1 if method.endswith("_l1") else 2
        unit = 2 * size * row_variance if power == 2 else (size * row_variance) ** 0.5
        match method:
            case "genbags" | "genbags_l1" | "random_l2" | "random_l1":
                factor = _factor(method, totals, weights)
                loss = partial(residuals.generalized_bags, power=power, factor=factor)
                return Objective(method, loss, unit * float(np.sum(factor**2)) ** (power / 2), factor)
            case "bag_l2" | "bag_l1":
                return Objective(method, partial(residuals.single_bags, power=power), unit)
            case "bag_kl":
                return Objective(method, residuals.bag_divergence)
            case "easy_llp":
                return Objective(method, partial(residuals.easy_llp, rate=rate), size)
            case "centred_square":
                return Objective(method, partial(residuals.centred_square, rate=rate), 2 * row_variance)
            case "supervised":
                return Objective(method, residuals.cross_entropy)
            case "joint" | "count":
                exact_rows = int(totals.sizes[exact_bags(totals)].max(initial=0)) if method == "count" else 0
                return Objective(
                    method, partial(disjoint_likelihood, steps=tilt_steps, exact_rows=exact_rows)
                )
        raise InputError(f"There is no loss named {method!r}.")


def exact_bags(totals: Totals) -> np.ndarray:
    """Per bag: whether the method `count` computes its likelihood exactly."""
    return has_exact_likelihood(Counts.of(totals), EXACT_ROWS)[:, 0] & (totals.outputs == 1)


def _factor(method: str, totals: Totals, weights: np.ndarray | None) -> np.ndarray:
    present = np.unique(totals.distribution)
    if method.startswith("random"):
        return np.eye(len(present))
    if weights is None:
        raise InputError(f"The method {method} needs the weights W, which solving the SDP gives.")
    weights = np.asarray(weights, np.float64)
    if weights.ndim != 2 or not weights.shape[0] == weights.shape[1] > present[-1]:
        raise InputError(f"W has shape {weights.shape}, but there are {present[-1] + 1} bag distributions.")
    if not np.isfinite(weights).all() or not np.allclose(
        weights, weights.T, atol=1e-6 * np.abs(weights).max()
    ):
        raise InputError("W must be finite and symmetric.")
    values, vectors = np.linalg.eigh(weights[np.ix_(present, present)])
    # A W copied from print is rounded, so may have slightly negative eigenvalues.
    if values[-1] <= 0 or values[0] < -0.01 * values[-1]:
        raise InputError(f"W has eigenvalues from {values[0]:g} to {values[-1]:g}; it must be a covariance.")
    kept = values > 1e-9 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])
