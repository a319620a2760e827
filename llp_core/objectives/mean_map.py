"""Mean Map's estimate of each class's mean features, as targets that stand in for the rows' labels.

By weighted least squares, `bag means = proportions @ class means`. The solution is linear in the bags' means,
so it is a weighted sum of the rows. A logistic fit needs the labels only through that sum.
"""

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError

_RANK_TOLERANCE = 1e-10


def proportions(totals: Totals) -> np.ndarray:
    """[bags, classes]. Noise can put a count outside its bag, and the callers have no model of noise."""
    counts = totals.histograms.clip(1e-300)
    return counts / counts.sum(axis=1, keepdims=True)


def mean_map_mixing(totals: Totals) -> np.ndarray:
    """[classes, classes]: a bag's proportions times this matrix are the targets of each of its rows.

    >>> mean_map_mixing(Totals.exact(np.array([4, 4]), np.array([[0.0], [2.0]]))).round(6).tolist()
    [[1.5, -0.5], [-1.5, 2.5]]
    """
    shares = proportions(totals)
    weighted = shares * totals.sizes[:, None]
    gram, class_sizes = shares.T @ weighted, weighted.sum(axis=0)
    eigenvalues, vectors = np.linalg.eigh(gram)
    is_null = eigenvalues <= _RANK_TOLERANCE * eigenvalues[-1]
    if not is_null[0]:
        return np.linalg.inv(gram) * class_sizes
    if len(totals) < len(gram):
        cause = f"{len(gram)} classes need at least {len(gram)} bags, and there are {len(totals)}"
    elif gram.diagonal().min() <= _RANK_TOLERANCE * gram.diagonal().max():
        cause = f"no bag holds a row of class {np.argmin(gram.diagonal())} (counting from 0)"
    elif is_null[-2]:
        cause = f"every bag has the same proportions, {(class_sizes / class_sizes.sum()).round(3).tolist()}"
    else:
        tied = np.flatnonzero(np.abs(vectors[:, 0]) > 1e-6).tolist()
        cause = f"the proportions of classes {tied} (counting from 0) keep one linear relation in every bag"
    raise InputError(
        f"The bags' proportions do not determine the mean of each class: {cause}. "
        "Add bags with other proportions, merge classes, or use the method joint."
    )
