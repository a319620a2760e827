"""Pairs of columns that act together.

A tree finds an interaction only below a split that gains by itself, and the linear model has left no such
gain. So the pairs are scanned directly.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from llp_core.optimisers.binning import Binned

_MOST_COLUMNS, _MOST_ROWS, _QUANTILES = 24, 60_000, 4
_FEWEST_COLUMNS = 4
"""Among fewer, a tree soon tries every pair by itself."""
_STANDS_OUT, _MOST_PAIRS = 4.0, 4
"""In standard deviations of a pair's gain by chance."""


class PairScan:
    def __init__(self, binned: Binned) -> None:
        self._rows = slice(None, None, -(-binned.bins.shape[1] // _MOST_ROWS))
        self._bins = [
            one.astype(np.intp) if place in binned.categorical else _quantiles(one)
            for place, one in enumerate(binned.bins[:_MOST_COLUMNS, self._rows])
        ]

    def strongest(self, gradient: np.ndarray, curvature: np.ndarray) -> list[tuple[int, ...]]:
        """The pairs for which one step in each cell would gain clearly more than for a typical pair."""
        if len(self._bins) < _FEWEST_COLUMNS:
            return []
        outputs, curvature = gradient[self._rows].T.copy(), curvature[self._rows].mean(axis=1)
        pairs, counts = list(combinations(range(len(self._bins)), 2)), [one.max() + 1 for one in self._bins]
        gains, freedom = np.zeros((2, len(pairs)))
        for place, (first, second) in enumerate(pairs):
            cells = counts[second] * self._bins[first] + self._bins[second]
            weights = np.bincount(cells, curvature)
            shrunk = 1 / (weights + 10 * curvature.mean())
            gains[place] = sum(np.bincount(cells, one) ** 2 for one in outputs) @ shrunk
            freedom[place] = len(outputs) * weights @ shrunk
        scores = (gains / (np.median(gains / freedom) + 1e-300) - freedom) / np.sqrt(2 * freedom)
        best = np.argsort(-scores, kind="stable")[:_MOST_PAIRS]
        return [pairs[place] for place in best if scores[place] > _STANDS_OUT]


def _quantiles(bins: np.ndarray) -> np.ndarray:
    rows = np.bincount(bins)
    return (_QUANTILES * (np.cumsum(rows) - rows / 2) // rows.sum()).astype(np.intp)[bins]
