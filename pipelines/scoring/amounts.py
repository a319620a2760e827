"""R squared, RMSE, deviance and calibration of an amount, from mergeable sums."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from llp_core.arrays import significant
from pipelines.runs.records import Metrics
from pipelines.scoring.metrics import calibration_curve

_BIN_BITS = 16


@dataclass(frozen=True)
class AmountSums:
    by_score: np.ndarray
    """[3, bins]: the rows, their scores and their amounts."""
    squares: np.ndarray
    """[2]: the squared errors of the model and of the constant predictor."""
    deviances: np.ndarray
    """[2]: their squared errors again, or under the log link their Poisson deviances."""

    @staticmethod
    def of(
        scores: np.ndarray, amounts: np.ndarray, weights: np.ndarray | None, constant: float, link: str
    ) -> AmountSums:
        scores, amounts = scores.astype(np.float64), amounts.astype(np.float64)
        weights = np.ones(len(amounts)) if weights is None else weights.astype(np.float64)
        bins = _bins(scores - constant)
        by_score = [np.bincount(bins, weights * terms, 1 << _BIN_BITS) for terms in (1, scores, amounts)]
        predicted = np.array([scores, np.full(len(scores), constant)])
        squares = deviances = (amounts - predicted) ** 2
        if link == "log":  # a negative amount has no best score, so that of 0 is used
            gains, means = np.maximum(amounts, 0), np.maximum(predicted, 1e-300)
            deviances = 2 * (special.xlogy(gains, gains) - amounts * np.log(means) - gains + means)
        return AmountSums(np.array(by_score), squares @ weights, deviances @ weights)

    def merge(self, other: AmountSums) -> AmountSums:
        return AmountSums(*(getattr(self, name) + getattr(other, name) for name in vars(self)))

    def finish(self, constant: np.ndarray) -> Metrics:
        """The figures, beside those of the `constant` [1] that `of` was given."""
        rows, scores, amounts = self.by_score.sum(axis=1)
        spread = self.squares[1] - rows * (amounts / rows - constant[0]) ** 2
        model, baseline = (
            {"rmse": _rounded(np.sqrt(squares / rows)), "deviance": _rounded(deviance / rows)}
            | ({"r2": round(float(1 - squares / spread), 8)} if spread > 1e-10 * self.squares[1] else {})
            for squares, deviance in zip(self.squares, self.deviances, strict=True)
        )
        return {
            "rows": significant(rows, 7),
            "r2": model.get("r2"),
            "rmse": model["rmse"],
            "deviance": model["deviance"],
            "mean_score": _rounded(scores / rows),
            "mean_label": _rounded(amounts / rows),
            "constant": baseline,
            "calibration": [calibration_curve(*self.by_score)],
        }


def _bins(numbers: np.ndarray) -> np.ndarray:
    """Rising bins that suit any scale: the leading bits of a float order it within its sign."""
    middle = 1 << _BIN_BITS - 1
    leading = np.abs(numbers).astype(np.float32).view(np.int32) >> 32 - _BIN_BITS
    return np.where(numbers < 0, middle - 1 - leading, middle + leading)


def _rounded(number: float) -> float:
    return float(significant(number, 8))
