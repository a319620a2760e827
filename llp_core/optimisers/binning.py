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

_MOST_BINS, _BINS_OF_A_NUMBER = 128, 32
_MOST_COLUMNS, _MOST_PROJECTION_ENTRIES = 64, 1 << 25
_FEW_CATEGORIES = 32
"""A tree may split this many in any way. More are ordered by their linear weights, or they would overfit."""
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
    """One for each column of the user's table that varies."""
    rows, width = problem.design.shape
    sample = sparse.csc_array(problem.design[:: -(-rows // _SAMPLED_ROWS)])
    sources = np.arange(width) if problem.sources is None else problem.sources
    order, filled = np.argsort(sources, kind="stable"), np.diff(sample.indptr)
    runs = {stop - 1: start for start, stop in problem.ordered}
    for inputs in np.split(order, np.flatnonzero(np.diff(sources[order])) + 1):
        if len(inputs) == 1 and width > 16 * _MOST_COLUMNS and filled[inputs[0]] < _SAMPLED_ROWS // 100:
            continue  # one of a wide sparse matrix's many columns
        own = sample[:, inputs]
        effects = own @ weights[inputs]
        output, influence = effects.var(axis=0).argmax(), float(effects.var(axis=0).sum())
        if last := next((one for one in inputs.tolist() if one in runs), 0):
            buckets = np.arange(runs[last], last + 1)
            column = _levels(
                buckets, np.arange(len(buckets)) * min(1, (_MOST_BINS - 1) / len(buckets)), influence
            )
        elif len(inputs) > 1 and np.all(own.data[own.data != 0] == 1) and np.all(own.sum(axis=1) == 1):
            frequent = inputs[np.argsort(-filled[inputs], kind="stable")[: _MOST_BINS - 1]]
            frequent = frequent[filled[frequent] > 0]
            by_weight = frequent[np.argsort(weights[frequent, output], kind="stable")]
            column = _levels(by_weight, np.arange(len(frequent)), influence)
            column = column._replace(is_categorical=len(frequent) <= _FEW_CATEGORIES)
        else:  # a number, or all that a text, a list or a vector adds to the linear model
            coefficients = weights[inputs, output] if len(inputs) > 1 else np.ones(1)
            column = _Column(inputs, coefficients, _cuts(own @ coefficients), influence)
        if np.ptp((sample[:, column.inputs] @ column.coefficients).astype(np.float32)):
            yield column


def _levels(slots: np.ndarray, levels: np.ndarray, influence: float) -> _Column:
    """Bin 0 is for the column's other slots: a missing number, or a rare or new category."""
    return _Column(slots, 1 + levels.astype(int), np.zeros(0), influence)


def _cuts(numbers: np.ndarray) -> np.ndarray:
    """At quantiles. Each lies between two values, so it is no row's, and rounding moves no row across it."""
    numbers = numbers.astype(np.float32)
    return np.array(between_values(quantile_cuts(numbers, _BINS_OF_A_NUMBER), numbers))
