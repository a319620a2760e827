"""Sets of bags that share no rows. A report is one; overlapping bags of one grouping make several."""

import numpy as np
from scipy import sparse

from llp_core.linearisation.sums import BagSums


def overlaps(sums: BagSums) -> sparse.csr_array:
    """[bags, bags]: an entry for each two different bags that share a row."""
    shared = sums.shared[:: sums.outputs, :: sums.outputs].tocoo()
    apart = shared.row != shared.col
    return sparse.csr_array(
        (np.ones(apart.sum(), bool), (shared.row[apart], shared.col[apart])), shared.shape
    )


def split_into_layers(links: sparse.csr_array, grouping: np.ndarray) -> list[np.ndarray]:
    """The bags of each layer, given their `overlaps`. No layer mixes groupings."""
    layers = []
    for number in np.unique(grouping):
        bags = np.flatnonzero(grouping == number)
        within = links[bags][:, bags] if links.nnz else links
        colours = _colour(within) if within.nnz else np.zeros(len(bags), int)
        layers += [bags[colours == colour] for colour in range(colours.max() + 1)]
    return layers


def _colour(links: sparse.csr_array) -> np.ndarray:
    """A bag joins the one before it where it can, which finds reports that were stacked without names."""
    colours, colour = np.full(links.shape[0], -1), 0
    for bag in range(len(colours)):
        taken = colours[links.indices[links.indptr[bag] : links.indptr[bag + 1]]]
        if colour in taken:
            colour = np.setdiff1d(np.arange(len(taken) + 1), taken)[0]
        colours[bag] = colour
    return colours
