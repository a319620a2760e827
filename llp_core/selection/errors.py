"""How far predicted totals are from the known ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from llp_core.data.totals import Totals


def bag_errors(totals: Totals, sums: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Per bag: the squared miss of the predicted `sums` [bags, outputs], to a range's nearest end.

    It is divided by the variance that the count would have, noise included, if every row had the chances
    `rate`. That scale is the same for all models. A perfect model scores 1 or somewhat less.
    """
    misses = sums - np.clip(sums, totals.low, totals.high)
    variances = totals.sizes[:, None] * rate * (1 - rate) + totals.noise[:, None]
    return np.mean(misses**2 / variances, axis=1)


@dataclass(frozen=True)
class BagError:
    """`bag_errors` of a model and of the constant predictor, on the same bags."""

    model: np.ndarray
    constant: np.ndarray

    @staticmethod
    def of(totals: Totals, sums: np.ndarray, rate: np.ndarray) -> BagError:
        """`rate` is the constant's prediction: `Totals.rate` of the training bags."""
        return BagError(
            bag_errors(totals, sums, rate), bag_errors(totals, totals.sizes[:, None] * rate, rate)
        )

    @property
    def skill(self) -> float:
        """The share of the constant predictor's error that the model removes; negative if it does worse."""
        return float(1 - self.model.sum() / max(self.constant.sum(), 1e-12))

    def to_json(self) -> dict[str, float]:
        errors = {"error": float(self.model.mean()), "constant_error": float(self.constant.mean())}
        return {"bags": len(self.model), **errors, "skill": self.skill}
