"""Warnings that the totals tell too little, or give too much away."""

import numpy as np
from scipy import stats

from llp_core.data.parts import Parts
from llp_core.data.totals import Totals
from llp_core.selection.errors import rate_ratio
from llp_core.selection.pinned import count_pinned_rows

_FEW_BAGS = 50
_FEW_SHOWN, _SMALL_SHARE, _SHOWN_AMOUNTS = 15, 0.25, 0.2
_LOST = 3.0
_MANY_BAGS = 10_000


def cautions(totals: Totals, parts: Parts | None) -> list[str]:
    """`parts` are needed only where bags overlap."""
    found, bags = [], len(totals)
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
    shown = int(np.sum(~(is_open & (totals.low < totals.high)).all(axis=1)))
    # What a hidden amount is likely to be depends on the shape of its distribution, which we only guess.
    enough = _SHOWN_AMOUNTS * bags if totals.family.is_amount else min(_FEW_SHOWN, _SMALL_SHARE * bags)
    if shown < enough:
        found.append(
            f"{bags - shown:,} of the {bags:,} totals are hidden, so the model and its overall "
            "rate may be wrong. Ask for larger groups, or for a grand total."
        )
    elif totals.noise.any() and _rate_is_lost(totals):
        found.append(
            "The noise is so large that the totals do not show even the overall rate, so the model may be "
            "wrong. Ask for fewer, larger groups, or for less noise."
        )
    elif totals.family.is_amount and _spread_is_all_noise(totals):
        found.append(
            "The totals differ no more than the stated noise would make them, so the model's effects may be "
            "wrong. Ask for larger groups, or for less noise."
        )
    if parts and (pinned := count_pinned_rows(totals, parts)):
        found.append(
            f"Adding and subtracting the exact counts of overlapping bags gives away the label of {pinned:,} "
            "of the rows. If the labels are private, the reports need noise or coarser groups."
        )
    return found


def _rate_is_lost(totals: Totals) -> bool:
    """Whether its standard error is several times its size, for every class but the largest."""
    if np.isinf(totals.family.support(totals.sizes)[0]).any():  # a mean that can be 0 has no relative error
        return False
    errors = np.sort(rate_ratio(totals, totals.sizes[:, None] * totals.rate)[1])
    return bool(errors[min(1, len(errors) - 1)] > _LOST)


def _spread_is_all_noise(totals: Totals) -> bool:
    """Whether a chi-squared test at 1% cannot tell an amount's totals from a constant plus their noise."""
    if not totals.noise.all() or (totals.low < totals.high).any():
        return False
    misses = totals.low[:, 0] - totals.sizes * totals.rate[0]
    return bool(stats.chi2.sf(np.sum(misses**2 / totals.noise), len(totals) - 1) > 0.01)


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
