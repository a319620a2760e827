"""How far predicted totals are from the known ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from llp_core.data.problem import Problem
from llp_core.data.published import true_count
from llp_core.data.totals import Totals
from llp_core.models.predictor import Predictor

_LARGEST_SHIFT = 8.0


def bag_errors(totals: Totals, sums: np.ndarray) -> np.ndarray:
    """Per bag: the deviance of the predicted `sums` [bags, outputs], averaged over the outputs.

    That is twice the log likelihood that they lose against a prediction of just what was published. It is
    near the squared miss over the count's variance, so a perfect model scores 1 or somewhat less. For an
    amount the rows' variance is unknown, so the scale is set by the constant predictor, at about 1.
    """
    totals, sums = totals.in_units(totals.unit), sums / totals.unit
    sizes, counts = totals.sizes[:, None], totals.counts
    # A range that reaches the least or the most that a total can be is likeliest there, or far that way.
    (least, most), far = totals.family.support(sizes), 10 * np.sqrt(sizes + np.abs(counts))
    ranged = np.where(totals.low <= least, least, np.where(totals.high >= most, most, counts))
    ranged = np.where(np.isinf(ranged), counts + np.sign(ranged) * far, ranged)
    ideal = np.where(totals.low < totals.high, ranged, totals.low)
    best, found = (
        true_count(totals.family.marginal, totals.published, totals.logits(one)) for one in (ideal, sums)
    )
    return 2 * np.mean(best.log_likelihood - found.log_likelihood, axis=1)


def errors_on(problem: Problem, predictor: Predictor) -> np.ndarray:
    return bag_errors(problem.totals, problem.total(predictor.means(problem.design)))


def clearly_lower(errors: np.ndarray, others: np.ndarray, margin: float = 2, least: float = 0) -> bool:
    """On the same bags, by `margin` standard errors.

    With a rare label a few bags make all the difference and may be missing, so their spread understates the
    error. The gain must therefore be as large as it would have to be if the deviances had their usual spread,
    unless `least` states that floor.
    """
    gains = others - errors
    return bool(gains.sum() > max(margin * gains.std() * np.sqrt(len(gains)), least or 4 * margin**2))


def rate_ratio(totals: Totals, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per output: how many times the predicted `sums` the totals are, and the standard error of its log.

    The error allows for bags that vary more than chance would make them.
    """
    totals, sums = totals.in_units(totals.unit), sums / totals.unit
    if totals.family.allows_losses:
        return _signed_ratio(totals, sums)
    level = totals.level_of_bags(totals.logits(sums), 0.0, _LARGEST_SHIFT)
    return level.total / sums.sum(axis=0), level.error / np.abs(level.total)


def _signed_ratio(totals: Totals, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For totals that may be negative, and cancel: each counts in the direction of its prediction."""
    ratio, own = np.ones(1), totals.sizes[:, None]
    for _ in range(20 if totals.is_uncertain.any() else 2):
        counts, noise = totals.equivalent(ratio * sums)
        trust = own / (own + noise)
        gradients, size = (
            trust * np.sign(sums) * (counts - ratio * sums),
            np.sum(trust * np.abs(sums)) + 1e-12,
        )
        ratio = ratio + gradients.sum(axis=0) / size
    error = np.sqrt(np.sum(gradients**2, axis=0)) / size
    # The ratio may be 0 or less. This error puts its log as many errors from 0 as it is itself from 1.
    return ratio, error * np.where(ratio == 1, 1, np.log(np.maximum(ratio, 1e-12))) / np.where(
        ratio == 1, 1, ratio - 1
    )


@dataclass(frozen=True)
class BagError:
    """`bag_errors` of a model and of the constant predictor, on the same bags.

    For a model that corrects a base model, that one takes the constant predictor's place.
    """

    model: np.ndarray
    constant: np.ndarray

    @staticmethod
    def of(
        totals: Totals, sums: np.ndarray, rate: np.ndarray, base_sums: np.ndarray | None = None
    ) -> BagError:
        """`rate` is the constant's prediction: `Totals.rate` of the training bags."""
        rival = totals.sizes[:, None] * rate if base_sums is None else base_sums
        return BagError(bag_errors(totals, sums), bag_errors(totals, rival))

    @property
    def skill(self) -> float:
        """The share of the constant predictor's error that the model removes; negative if it does worse."""
        return float(1 - self.model.sum() / max(self.constant.sum(), 1e-12))

    def to_json(self) -> dict[str, float]:
        errors = {"error": float(self.model.mean()), "constant_error": float(self.constant.mean())}
        return {"bags": len(self.model), **errors, "skill": self.skill}
