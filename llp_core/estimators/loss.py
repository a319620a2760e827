"""The losses on totals as public functions of logits, for a learner of the user's own."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llp_core.data.problem import Problem
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.arguments import Arguments, checked_settings
from llp_core.estimators.frames import as_table, is_frame
from llp_core.estimators.known import check_method, checked_link, read_known
from llp_core.families import LOGIT
from llp_core.methods import JOINT, METHODS
from llp_core.objectives.deviations import counts_near
from llp_core.objectives.losses import objective_of
from llp_core.objectives.whole import WholeLoss
from llp_core.selection.sampling import Sampling, sampled_fractions
from llp_core.settings import TrainSettings

_TOLERANCE = 1e-8
"""Of the tilts. Line searches and checks of the gradient compare values at nearby logits."""


class BagLoss:
    """A method's loss on the totals, as a function of the rows' logits.

    It is a sum over the bags, on the scale of a negative log likelihood. An amount's loss is that of rows
    whose dispersion is 1, as in LightGBM's own losses.

    Args:
        bags: As in `fit`. Key columns are a table, with a line for each row.
        counts: As in `fit`. Or give `proportions`, or `reports`; for an amount, `totals` or `means`.
        method: A loss from docs/methods.md.
        link: `identity` or `log`, which says that the label is an amount. Unset: `identity` for `totals`
            and `means`, and else classes.
        weights_matrix: W, for the `genbags` methods.
        residuals: As for the estimators.
        near: Logits of an earlier model. A loss that is no likelihood reads each residual's deviation, and
            each hidden count, near these. They also show how far rows that are a sample flatten the effects.
        others: `sample_weight`, `labels`, `upper`, `noise` and the rest, as in `fit`.

    >>> loss = BagLoss(bags=["a", "a", "b", "b"], counts={"a": 0, "b": 2})
    >>> value, gradient = loss(np.zeros(4))
    >>> round(value, 2), gradient.round(2)
    (2.77, array([ 0.5,  0.5, -0.5, -0.5]))
    """

    classes_: np.ndarray | None
    """With three classes or more, the logits have a column for each, in this order."""
    level: np.ndarray
    """[outputs]: the logits of the overall rate, from which a learner can start."""

    def __init__(
        self,
        bags: Any = None,
        counts: Any = None,
        method: str = JOINT,
        *,
        link: str | None = None,
        weights_matrix: np.ndarray | None = None,
        residuals: str | None = None,
        near: Any = None,
        **others: Any,
    ) -> None:
        residuals = residuals or ("scaled" if weights_matrix is None else "raw")
        settings = checked_settings(TrainSettings, method=method, residuals=residuals)
        figures = {"counts": counts} | {
            key: others.pop(key, None) for key in ("totals", "proportions", "means")
        }
        if len(given := [key for key, one in figures.items() if one is not None]) > 1:
            raise InputError(f"Give only one of {' and '.join(given)}.")
        name = given[0] if given else "counts"
        link = checked_link(link) if link else "identity" if name in ("totals", "means") else LOGIT
        names = ("counts", name) if name in ("proportions", "means") else (name, "proportions")
        arguments = Arguments.of(*({one: figures[one]} for one in names), bags=bags, **others)
        known = read_known(arguments, _rows_of(arguments), link, None, fits=True)
        rows, self._family = known.membership.shape[1], known.totals.family
        self.classes_, self.level = known.classes, self._family.link(known.totals.rate)
        self._shape = rows, known.totals.outputs
        start = np.broadcast_to(self.level, self._shape) if near is None else self._checked(near, "near")
        problem = Problem(start, known.membership, known.totals, weights=known.weights)
        check_method(method, problem)
        if METHODS[method].needs_weights and weights_matrix is None:
            raise InputError(f"The method {method} needs W. Give `weights_matrix`, or use the method joint.")
        if (
            near is None
            and not METHODS[method].is_likelihood
            and (known.totals.low < known.totals.high).any()
        ):
            message = f"{method} reads hidden totals near the overall rate, which flattens the effects."
            warnings.warn(f"{message} Give `near`, or use the method joint.", BagWarning, stacklevel=2)
        if (sampled_fractions(problem.totals) < 1).any():
            if near is None:
                message = "The rows are a sample of their bags, which flattens the effects."
                warnings.warn(f"{message} Give `near` to correct for that.", BagWarning, stacklevel=2)
            else:
                sampling = Sampling.of(problem, problem.totals)
                problem = problem.reweighted(sampling.corrected(problem.totals), sampling.weight)

        unit, rate = problem.totals.unit, problem.totals.rate
        self._shift, self._slope = self._family.logit_change(unit)
        self._scale = unit**2 * float(
            np.mean(self._family.variance(rate / unit) / self._family.variance(rate))
        )
        problem = replace(problem, design=self._in_units(start), totals=problem.totals.in_units(unit))
        sums, variances = problem.sums()
        objective = objective_of(
            method, problem.totals, weights_matrix, counts_near(problem.totals, sums, variances, settings)
        )
        self._loss = WholeLoss(problem, objective, 0, _TOLERANCE)

    def __call__(self, logits: Any) -> tuple[float, np.ndarray]:
        """The loss, and its gradient in the `logits`: [rows] or, for three or more, [rows, classes]."""
        value, gradient = self._loss(self._in_units(self._checked(logits)))
        return self._scale * value, (self._scale * self._slope * gradient).reshape(np.shape(logits))

    def objective(self, logits: Any, _: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and a positive curvature for each logit, as LightGBM and XGBoost want them."""
        gradient, curvature = self._loss.derivatives(self._in_units(self._checked(logits)))
        scale, shape = self._scale * self._slope, np.shape(logits)
        return (scale * gradient).reshape(shape), (scale * self._slope * curvature).reshape(shape)

    def _in_units(self, logits: np.ndarray) -> np.ndarray:
        return self._slope * logits + self._shift

    def _checked(self, logits: Any, name: str = "logits") -> np.ndarray:
        (rows, outputs), logits = self._shape, np.asarray(logits, np.float64)
        if logits.shape not in (self._shape, (rows,) if outputs == 1 else None):
            wanted = f"({rows},): one for each row" if outputs == 1 else f"{self._shape}: rows by classes"
            raise InputError(f"The {name} have the shape {logits.shape}. They must be {wanted}.")
        if not np.isfinite(logits).all():
            raise InputError(
                f"The {name} hold NaN or infinity. If a learner has diverged, lower its step size."
            )
        return logits.reshape(self._shape)


def _rows_of(arguments: Arguments) -> Any:
    """A table in the place of `X`, with the length and any index of what is given for each row."""
    rows = arguments.labels if arguments.bags is None else arguments.bags
    if rows is None or isinstance(rows, str):
        raise InputError(
            "BagLoss needs `bags`: an id for each row, a table of keys, or a matrix of bags by rows."
        )
    if is_frame(rows):
        return as_table(rows, "bags")
    if isinstance(rows, pd.Series):
        return pd.DataFrame(index=rows.index)
    return pd.DataFrame(index=range(rows.shape[1] if sparse.issparse(rows) else len(rows)))
