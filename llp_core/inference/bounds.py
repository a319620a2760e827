"""What the totals allow with no model at all (Duncan and Davis, "An Alternative to Ecological Correlation").

In a bag of n rows with c positives, m of the rows hold between max(0, c - (n - m)) and min(m, c) of them.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from llp_core.data.totals import Totals
from llp_core.inference.sums import SubgroupSums

NOISE_RISK = 1e-3
"""The probability that the noise on any total at all is larger than the bounds allow for."""
_ROUNDING = 1e-9


def true_range(totals: Totals) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each total [bags, outputs] was before any noise."""
    risk = NOISE_RISK / totals.low.size
    slack = (-special.ndtri(risk / 2) * np.sqrt(totals.variance) - np.log(risk) * totals.laplace)[:, None]
    sizes = totals.sizes[:, None]
    # The publisher may have counted more rows than we hold, or fewer, and the difference may hold anything.
    scale = totals.scale[:, None]
    extra = sizes / scale - sizes
    low = np.clip((totals.low - slack) / scale - np.maximum(extra, 0), 0, sizes)
    high = np.clip((totals.high + slack) / scale - np.minimum(extra, 0), 0, sizes)
    if totals.outputs == 1:
        return low, high
    # A class holds whatever the others do not.
    least, most = (sizes - end.sum(axis=1, keepdims=True) + end for end in (high, low))
    return np.clip(least, low, high), np.clip(most, low, high)


def subgroup_bounds(
    subgroups: SubgroupSums,
    bag_sizes: np.ndarray,
    totals: tuple[np.ndarray, np.ndarray],
    layers: Sequence[np.ndarray],
    labels: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each subgroup's least and greatest rate [subgroups, outputs], and whether it consists of whole bags.

    Args:
        totals: The ends of `true_range`.
        labels: The least and the most that one row's label can be. Either may be infinite.
    """
    sizes, members = subgroups.sizes[:, None], sparse.csc_array(subgroups.members)
    low, high = (np.full(subgroups.predicted.shape, float(end)) for end in labels)
    whole = np.zeros(len(sizes), bool)
    for bags in layers:
        pairs = members[:, bags].tocoo()
        add_up = sparse.csr_array(
            (np.ones(pairs.nnz), (pairs.row, np.arange(pairs.nnz))), (len(sizes), pairs.nnz)
        )
        bag, inside = bags[pairs.col], pairs.data[:, None]
        others = _remainder(bag_sizes[bag, None], inside)
        unreported = _remainder(sizes, add_up @ inside)
        least = np.maximum(_times(inside, labels[0]), totals[0][bag] - _times(others, labels[1]))
        most = np.minimum(_times(inside, labels[1]), totals[1][bag] - _times(others, labels[0]))
        low = np.maximum(low, (add_up @ least + _times(unreported, labels[0])) / sizes)
        high = np.minimum(high, (add_up @ most + _times(unreported, labels[1])) / sizes)
        whole |= (add_up @ others + unreported)[:, 0] == 0
    # Rounding, or reports that disagree a little, can make the ends cross.
    return np.minimum(low, high), np.maximum(low, high), whole


def _remainder(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    return np.where(whole - part > _ROUNDING * whole, whole - part, 0)


def _times(rows: np.ndarray, label: float) -> np.ndarray:
    """No rows hold nothing, even where a label has no limit."""
    return rows * np.where(rows > 0, label, 0)
