"""What the totals allow with no model at all (Duncan and Davis, "An Alternative to Ecological Correlation").

In a bag of n rows with c positives, m of the rows hold between max(0, c - (n - m)) and min(m, c) of them.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from llp_core.data.totals import Totals
from llp_core.families import Family
from llp_core.linearisation.sums import SubgroupSums
from llp_core.selection.sampling import held_fractions, sampled_fractions

_ROUNDING = 1e-9


def label_range(family: Family) -> tuple[float, float]:
    """The least and the most that one row's label can be. For an amount, either may be infinite."""
    least, most = family.support(np.ones(1))
    return least[0], most[0]


def true_range(totals: Totals, unions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each total [bags, outputs] was before any noise or rounding."""
    slack, sizes = totals.reach, totals.sizes[:, None]
    # The publisher may have counted more rows than we hold, or fewer, and those may hold anything.
    scale, (least, most) = totals.scale[:, None], label_range(totals.family)
    theirs, ours = np.maximum(sizes / scale - sizes, 0), np.maximum(sizes - sizes / scale, 0)
    low = (totals.low - slack) / scale - _times(theirs, most) + _times(ours, least)
    high = (totals.high + slack) / scale - _times(theirs, least) + _times(ours, most)
    low, high = (np.clip(end, *totals.family.support(sizes)) for end in (low, high))
    if totals.outputs == 1:
        return low, high
    # A class holds whatever the others do not.
    sums = [end.sum(axis=1, keepdims=True) for end in (low, high)]
    if unions is not None:
        low, high = low @ unions.T, high @ unions.T
    fewest, fullest = sizes - sums[1] + high, sizes - sums[0] + low
    return np.clip(fewest, low, high), np.clip(fullest, low, high)


def subgroup_bounds(
    subgroups: SubgroupSums,
    totals: Totals,
    bag_sizes: np.ndarray,
    layers: Sequence[np.ndarray],
    unions: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each subgroup's least and greatest rate [subgroups, outputs], and whether it consists of whole bags.

    With `unions` [any, outputs], which mark some of many classes, the rates are those of each union.
    """
    labels, ends = label_range(totals.family), true_range(totals, unions)
    sizes, members = subgroups.sizes[:, None], sparse.csc_array(subgroups.members)
    low, high = (np.full((len(sizes), ends[0].shape[1]), float(end)) for end in labels)
    whole = np.zeros(len(sizes), bool)
    is_surveyed = sampled_fractions(totals) < held_fractions(totals)
    for bags in layers:
        pairs = members[:, bags].tocoo()
        add_up = sparse.csr_array(
            (np.ones(pairs.nnz), (pairs.row, np.arange(pairs.nnz))), (len(sizes), pairs.nnz)
        )
        bag, inside = bags[pairs.col], pairs.data[:, None]
        others = _remainder(bag_sizes[bag, None], inside)
        unreported = _remainder(sizes, add_up @ inside)
        least = np.maximum(_times(inside, labels[0]), ends[0][bag] - _times(others, labels[1]))
        most = np.minimum(_times(inside, labels[1]), ends[1][bag] - _times(others, labels[0]))
        # A survey gives a bag's make-up only roughly, so nothing is certain of a subgroup that cuts one.
        is_known = add_up @ (others * is_surveyed[bag, None]) == 0
        low = np.where(
            is_known, np.maximum(low, (add_up @ least + _times(unreported, labels[0])) / sizes), low
        )
        high = np.where(
            is_known, np.minimum(high, (add_up @ most + _times(unreported, labels[1])) / sizes), high
        )
        whole |= (add_up @ others + unreported)[:, 0] == 0
    # Rounding, or reports that disagree a little, can make the ends cross.
    return np.minimum(low, high), np.maximum(low, high), whole


def _remainder(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    return np.where(whole - part > _ROUNDING * whole, whole - part, 0)


def _times(rows: np.ndarray, label: float) -> np.ndarray:
    """Zero rows sum to 0, even when the label's bound is infinite."""
    return rows * np.where(rows > 0, label, 0)
