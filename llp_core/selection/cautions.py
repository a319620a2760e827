"""Warnings that the totals tell too little, or give too much away."""

import numpy as np
from scipy import stats

from llp_core.data.parts import Parts
from llp_core.data.totals import Totals
from llp_core.selection.errors import BagError, rate_ratio
from llp_core.selection.pinned import count_pinned_rows

_FEW_BAGS = 50
_FEW_SHOWN, _SMALL_SHARE, _SHOWN_AMOUNTS = 15, 0.25, 0.5
_CLEAR_DEVIANCE = 16.0
_ROUGH, _LOST = 0.25, 0.4
"""Standard errors of a rate, over the rate. Past `_LOST`, chance alone could have lifted it from 0."""
LOST_RATE = (
    "The totals cannot tell even the overall rate, so the model and its level may be far off. "
    "Ask for fewer, larger groups, for less noise, or for a grand total."
)
_MANY_BAGS = 10_000


def cautions(totals: Totals, parts: Parts | None) -> list[str]:
    """`parts` are needed only where bags overlap."""
    errors, bags = _rate_errors(totals), len(totals)
    found = [LOST_RATE] if errors.min() > _LOST else []
    if bags < _FEW_BAGS:
        found.append(
            f"There are only {bags} training bags, and each gives one total. "
            "Expect a rough model; finer or further reports would help most."
        )
    if 1 < bags < _MANY_BAGS and _look_random(totals):
        found.append(
            "The bags' proportions are no more spread than chance would make them, "
            f"so the {bags:,} bags tell at most about as much as {bags:,} labelled rows."
        )
    least, most = totals.family.support(totals.sizes[:, None])
    # Narrow bands, such as those of rounded percents, say nearly as much as counts.
    is_open = (totals.low <= least) | (totals.high >= most)
    by_class = np.sort(np.sum(~(is_open & (totals.low < totals.high)), axis=0))
    shown = int(by_class[(len(by_class) - 1) // 2])
    # What a hidden amount is likely to be depends on the shape of its distribution, which we only guess.
    enough = _SHOWN_AMOUNTS * bags if totals.family.is_amount else min(_FEW_SHOWN, _SMALL_SHARE * bags)
    if shown < enough:
        found.append(
            f"{bags - shown:,} of the {bags:,} totals are hidden, so the model and its overall "
            "rate may be wrong. Ask for larger groups, or for a grand total."
        )
    elif errors.min() <= _LOST and errors.max() > _ROUGH:
        which = "the overall rate" if totals.outputs == 1 else "the rate of some classes"
        found.append(
            f"The totals tell {which} only roughly, so the model's level may be wrong by half or more. "
            "Ask for fewer, larger groups, for less noise, or for a grand total."
        )
    if parts and (pinned := count_pinned_rows(totals, parts)):
        found.append(
            f"Adding and subtracting the exact counts of overlapping bags gives away the label of {pinned:,} "
            "of the rows. If the labels are private, the reports need noise or coarser groups."
        )
    return found


def doubted_effects(totals: Totals, sums: np.ndarray) -> list[str]:
    """For noisy or hidden totals: a warning unless the predicted `sums` clearly beat a constant."""
    errors = BagError.of(totals, sums, totals.rate)
    if totals.outputs * np.sum(errors.constant - errors.model) > _CLEAR_DEVIANCE:
        return []
    return [
        "The features explain no more of these noisy or hidden totals than chance would, so the model's "
        "effects may be wrong. Ask for larger groups, or for less noise."
    ]


def _rate_errors(totals: Totals) -> np.ndarray:
    """The standard error over the rate, for every class but the largest.

    It is 0 where noise and hiding do not double it, since a rare class is no fault of a report.
    """
    # A mean that can be 0 has no relative error.
    if not totals.is_uncertain.any() or totals.family.allows_losses:
        return np.zeros(1)
    expected = totals.sizes[:, None] * totals.rate
    errors, if_exact = rate_ratio(totals, expected)[1], (expected.sum(axis=0) / totals.unit) ** -0.5
    errors = np.where(errors > 2 * np.minimum(if_exact, 1), errors, 0)
    return errors if totals.outputs == 1 else np.delete(errors, totals.rate.argmax())


def _look_random(totals: Totals) -> bool:
    """Whether a chi-squared test at 1% cannot tell exact counts from those of random bags."""
    if totals.family.is_amount:  # its rows' variance is unknown
        return False
    expected = totals.sizes[:, None] * totals.rate
    spread = np.mean((totals.counts - expected) ** 2 / (expected * (1 - totals.rate)), axis=1).sum()
    # Single rows always look random, and so do bags that mostly hold no positive.
    can_tell = totals.sizes.max() > 1 and expected.mean(axis=0).min() > 1 and not totals.is_uncertain.any()
    can_tell &= bool(np.all(totals.scale >= 1))  # totals of more rows than we hold are less spread by chance
    return can_tell and stats.chi2.sf(spread, len(totals) - 1) > 0.01
