"""AUC, log loss and calibration from a mergeable histogram of scores, in memory that no row count changes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from llp_core.arrays import significant
from llp_core.selection.intervals import auc_interval
from pipelines.runs.records import Metrics

_LOGIT_RANGE = 20.0
_CELLS = 1 << 17
_CALIBRATION_BINS, _ROC_POINTS = 10, 101


@dataclass(frozen=True)
class ScoreSums:
    rows: np.ndarray
    """[outputs, bins]: rows by the logit of their score for that class."""
    positives: np.ndarray
    scores: np.ndarray
    loss: float
    correct: float

    @staticmethod
    def of(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> ScoreSums:
        """From `logits` [rows, outputs] and each row's class."""
        outputs, logits = logits.shape[1], logits.astype(np.float64)
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        full = np.column_stack([np.zeros(len(logits)), logits]) if outputs == 1 else logits
        log_scores = special.log_softmax(full, axis=1)
        scores, bins = np.exp(log_scores[:, -outputs:]), max(_CELLS // outputs, 1 << 12)
        place = np.clip((special.logit(scores) / _LOGIT_RANGE + 1) / 2 * bins, 0, bins - 1).astype(np.int64)
        cells = (place + bins * np.arange(outputs)).ravel()
        is_class = labels[:, None] == np.arange(full.shape[1])
        rows, positives, score_sums = (
            np.bincount(cells, (weights[:, None] * terms).ravel(), outputs * bins).reshape(outputs, bins)
            for terms in (np.ones(outputs), is_class[:, -outputs:], scores)
        )
        correct = weights @ (full.argmax(axis=1) == labels)
        return ScoreSums(rows, positives, score_sums, -weights @ log_scores[is_class], correct)

    def merge(self, other: ScoreSums) -> ScoreSums:
        return ScoreSums(*(getattr(self, name) + getattr(other, name) for name in vars(self)))

    def finish(self, constant: np.ndarray) -> Metrics:
        """The figures, beside those of predicting `constant` [outputs] for every row.

        With more than two classes, AUC and calibration are averaged over each class against the rest.
        """
        total, positives = self.rows[0].sum(), self.positives.sum(axis=1)
        classes = np.r_[total - positives, positives] if len(positives) == 1 else positives
        rates = np.r_[1 - constant, constant] if len(constant) == 1 else constant
        defined = np.flatnonzero((positives > 0) & (positives < total * (1 - 1e-12))).tolist()
        curves = list(map(calibration_curve, self.rows, self.scores, self.positives))
        auc_intervals = [
            auc_interval(self.positives[one], (self.rows - self.positives)[one]) for one in defined
        ]
        errors = [
            np.average(np.abs(np.subtract(curve["predicted"], curve["observed"])), weights=curve["rows"])
            for curve in curves
        ]
        return {
            "rows": significant(total, 7),
            "auc": _rounded(np.mean([self._auc(output) for output in defined])) if defined else None,
            "auc_interval": _rounded(np.mean(auc_intervals, axis=0)) if defined else None,
            "log_loss": _rounded(self.loss / total),
            "calibration_error": _rounded(np.mean(errors)),
            "accuracy": _rounded(self.correct / total),
            "mean_score": _rounded((self.scores.sum(axis=1) / total).squeeze()),
            "label_rate": _rounded((positives / total).squeeze()),
            "constant": {
                "auc": 0.5,
                "log_loss": _rounded(-classes @ np.log(rates) / total),
                "accuracy": _rounded(classes[rates.argmax()] / total),
            },
            "calibration": curves,
            "roc": [self._roc(output) if output in defined else None for output in range(len(positives))],
        }

    def _auc(self, output: int) -> float:
        positives, negatives = self.positives[output], self.rows[output] - self.positives[output]
        return positives @ (np.cumsum(negatives) - negatives / 2) / (positives.sum() * negatives.sum())

    def _roc(self, output: int) -> dict[str, list[float]]:
        rows, positives = (np.r_[0, np.cumsum(sums[output][::-1])] for sums in (self.rows, self.positives))
        points = np.unique(np.searchsorted(rows, np.linspace(0, rows[-1], _ROC_POINTS)))
        negatives = rows - positives
        return {
            "false_positive_rate": _rounded(negatives[points] / negatives[-1]),
            "true_positive_rate": _rounded(positives[points] / positives[-1]),
        }


def calibration_curve(rows: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
    """From sums in fine bins by score: the mean score and label in bins of about equal numbers of rows."""
    bins = ((np.cumsum(rows) - rows / 2) * _CALIBRATION_BINS / (rows.sum() + 1)).astype(int)
    sizes, scores, labels = (np.bincount(bins, sums) for sums in (rows, scores, labels))
    filled = sizes > 0
    return {
        "rows": [significant(size, 7) for size in sizes[filled]],
        "predicted": _rounded(scores[filled] / sizes[filled]),
        "observed": _rounded(labels[filled] / sizes[filled]),
    }


def _rounded(numbers: Any) -> Any:
    """Sums taken in another order differ in their last digits; these do not."""
    return np.round(numbers, 8).tolist()
