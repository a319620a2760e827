"""The columns that trees may split, and their bins, chosen from a problem's rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from llp_core.data.parts import in_threads
from llp_core.data.problem import Problem
from llp_core.encoding.fitting import between_values, quantile_cuts
from llp_core.models.trees import Binning

_MOST_BINS, _BINS_OF_A_NUMBER, _MOST_CATEGORIES = 128, 32, 32
_MOST_COLUMNS, _MOST_PROJECTION_ENTRIES = 64, 1 << 25
_MOST_ENTRIES, _LEAST_FILLED = 16, 0.005
"""Of all the texts, lists and vectors together; and the share of the rows in which a number must not be 0."""
_SAMPLED_ROWS, _ROWS_AT_ONCE = 20_000, 16_384
_MOST_KEYS, _FEWEST_ROWS = 8, 5


class _Column(NamedTuple):
    inputs: np.ndarray
    coefficients: np.ndarray
    """The column's number is the product of these with the `inputs` of the design."""
    cuts: np.ndarray
    influence: float
    """The variance of what it adds to the linear model's logits."""
    is_categorical: bool = False


@dataclass(frozen=True)
class Binned:
    """A problem's rows in bins."""

    binning: Binning
    categorical: list[int]
    count: int
    """The most bins in a column."""
    bins: np.ndarray
    """uint8 [columns, rows]"""

    @staticmethod
    def of(problem: Problem, weights: np.ndarray) -> Binned:
        """Past the limit, the columns are those that move the linear model with these `weights` most."""
        width = problem.design.shape[1]
        most = int(np.clip(_MOST_PROJECTION_ENTRIES // width, 8, _MOST_COLUMNS))
        columns = sorted(_columns(problem, weights), key=lambda column: -column.influence)[:most]
        projection = np.zeros((width, len(columns)), np.float32)
        cuts = np.full((len(columns), max((len(one.cuts) for one in columns), default=0)), np.inf, np.float32)
        for place, column in enumerate(columns):
            projection[column.inputs, place], cuts[place, : len(column.cuts)] = (
                column.coefficients,
                column.cuts,
            )
        categorical = [place for place, column in enumerate(columns) if column.is_categorical]
        binning = Binning(projection, cuts)
        count = max((len(one.cuts) or int(one.coefficients.max()) for one in columns), default=0) + 1

        def of_run(first: int) -> np.ndarray:
            run = problem.design[first : first + _ROWS_AT_ONCE]
            return np.array(binning.bins(run), np.uint8).reshape(len(columns), run.shape[0])

        bins = np.hstack(list(in_threads(of_run, range(0, problem.design.shape[0], _ROWS_AT_ONCE))))
        return Binned(binning, categorical, count, bins)

    def key_pairs(self, problem: Problem, groupings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Trees.key_pairs` and `seen_keys` for these `groupings`. A key is constant in every bag."""
        pairs: set[tuple[int, ...]] = set()
        for grouping in groupings:
            bags = problem.membership[np.flatnonzero(problem.totals.grouping == grouping)]
            firsts = np.repeat(bags.indices[bags.indptr[:-1]], np.diff(bags.indptr))
            keys = [place for place, one in enumerate(self.bins) if np.all(one[bags.indices] == one[firsts])]
            pairs |= set(combinations(keys[:_MOST_KEYS], 2)) or {(key, key) for key in keys}
        ordered = np.array(sorted(pairs), int).reshape(-1, 2)
        cells = self.count * self.bins[ordered[:, 0]].astype(int) + self.bins[ordered[:, 1]]
        rows = np.array([np.bincount(one, problem.weights, self.count**2) for one in cells])
        return ordered, (rows.reshape(-1, self.count**2) >= _FEWEST_ROWS).astype(np.float32)


def _columns(problem: Problem, weights: np.ndarray) -> Iterator[_Column]:
    """Each category and number that varies, and some entries of the texts, lists and vectors.

    No bin depends on the `weights`. They have seen every bag, and would leak the held-out totals.
    """
    rows, width = problem.design.shape
    sample = sparse.csc_array(problem.design[:: -(-rows // _SAMPLED_ROWS)])
    sample.eliminate_zeros()
    means, filled = sample.mean(axis=0), np.diff(sample.indptr)
    variances = np.maximum(sample.power(2).mean(axis=0) - means**2, 0)
    influences, is_number = variances * np.sum(weights**2, axis=1), filled >= _LEAST_FILLED * sample.shape[0]
    sources = np.arange(width) if problem.sources is None else problem.sources
    runs = {stop - 1: start for start, stop in problem.ordered if filled[start:stop].any()}
    is_entry = np.bincount(sources)[sources] > 1
    for source in np.unique(sources[is_entry]):
        inputs = np.flatnonzero(sources == source)
        own = sample[:, inputs]
        if not (np.all(own.data == 1) and np.all(own.sum(axis=1) == 1)):
            continue
        is_number[inputs], influence = False, influences[inputs].sum()
        if np.count_nonzero(filled[inputs]) < 2:
            continue
        # Bin 0 is for the column's other slots: a missing number, or a rare or new category.
        if last := max(runs.keys() & set(inputs.tolist()), default=0):
            buckets = np.arange(runs[last], last + 1)
            bins = np.arange(len(buckets)) * min(len(buckets), _MOST_BINS - 1) // len(buckets)
            yield _Column(buckets, 1 + bins, np.zeros(0), influence)
        else:
            frequent = inputs[np.argsort(-filled[inputs], kind="stable")[:_MOST_CATEGORIES]]
            frequent = frequent[filled[frequent] > 0]
            yield _Column(frequent, 1 + np.arange(len(frequent)), np.zeros(0), influence, is_categorical=True)
    for some, most in ((~is_entry, _MOST_COLUMNS), (is_entry, _MOST_ENTRIES)):
        inputs = np.flatnonzero(some & is_number)
        for one in inputs[np.argsort(-influences[inputs], kind="stable")[:most]]:
            numbers = sample[:, [one]].toarray()[:, 0].astype(np.float32)
            # A cut lies between two values, so it is no row's, and rounding moves no row across it.
            if cuts := between_values(quantile_cuts(numbers, _BINS_OF_A_NUMBER), numbers):
                yield _Column(np.array([one]), np.ones(1), np.array(cuts), influences[one])
