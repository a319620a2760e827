"""Intervals for figures that were measured on a limited number of held-out rows or bags."""

import numpy as np
from scipy import special

LEVEL = 0.9
Interval = tuple[float, float]


def auc_interval(positives: np.ndarray, negatives: np.ndarray) -> Interval:
    """From each class's rows in bins of rising score.

    The variance is DeLong's. The interval is symmetric in logits, so it stays within 0 and 1.

    >>> np.round(auc_interval(np.array([20, 80]), np.array([80, 20])), 2)
    array([0.75, 0.84])
    """
    sizes = np.array([positives.sum(), negatives.sum()])
    # For a positive, the share of negatives that it outranks; for a negative, of positives that outrank it.
    outranks = (np.cumsum(negatives) - negatives / 2) / sizes[1]
    outranked = 1 - (np.cumsum(positives) - positives / 2) / sizes[0]
    auc = positives @ outranks / sizes[0]
    if sizes.min() < 2:
        return 0.0, 1.0
    squares = np.array([positives @ (outranks - auc) ** 2, negatives @ (outranked - auc) ** 2])
    if not 0 < auc < 1:
        # No pair is out of order, so bound the risk as for that many trials without a failure.
        reach = 1 - ((1 - LEVEL) / 2) ** (1 / sizes.min())
        return (1 - reach, 1.0) if auc else (0.0, reach)
    margin = _margin(np.sum(squares / (sizes * (sizes - 1))), sizes.min()) / (auc * (1 - auc))
    return float(special.expit(special.logit(auc) - margin)), float(
        special.expit(special.logit(auc) + margin)
    )


def skill_interval(model: np.ndarray, constant: np.ndarray) -> Interval | None:
    """For one less the ratio of two summed errors of the same bags. None if there are too few to tell.

    The log of the ratio has the jackknife's variance, since a few bags can hold most of the error.
    """
    bags, sums = len(model), np.array([model.sum(), constant.sum()])
    without_each = sums - np.column_stack([model, constant])
    if bags < 3 or without_each.min() <= 0:
        return None
    margin = _margin((bags - 1) * np.var(np.log(without_each[:, 0] / without_each[:, 1])), bags)
    low, high = 1 - sums[0] / sums[1] * np.exp(np.minimum([margin, -margin], 50))
    return float(low), float(high)


def _margin(variance: float, cases: float) -> float:
    return special.stdtrit(cases - 1, (1 + LEVEL) / 2) * np.sqrt(variance)
