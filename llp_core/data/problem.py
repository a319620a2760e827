"""Rows, bags and totals that fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from llp_core.arrays import NUMPY, Array, Matrix, fastest, scale_columns
from llp_core.data.parts import Part, Parts
from llp_core.data.totals import Totals

_WORTH_MERGING = 0.8
_WORTH_THREADS, _ENTRIES_PER_PART = 1_000_000, 4_000_000


def membership_of(bags: np.ndarray, count: int, dtype: type = np.float64) -> sparse.csc_array:
    """The 0/1 matrix [count, rows], from each row's bags [rows, overlap], padded with -1."""
    present = bags >= 0
    starts = np.zeros(len(bags) + 1, np.int32)
    starts[1:] = np.cumsum(present, dtype=np.int32)[bags.shape[1] - 1 :: bags.shape[1]]
    return sparse.csc_array((np.ones(starts[-1], dtype), bags[present], starts), (count, len(bags)))


Logits = Callable[[Array], np.ndarray]
"""A model: from a design to its rows' logits."""


@dataclass(frozen=True)
class SplitProblem:
    """A problem of any size, with its rows in parts."""

    parts: Parts
    designs: Sequence[Array]
    totals: Totals
    row_entries: int = 0
    """Where rows hold text, lists or vectors: the numbers in an average row."""

    @property
    def rows(self) -> int:
        return int(self.parts.sum(lambda part: [np.int64(part.membership.shape[1])])[0])

    def scored(self, logits: Logits) -> SplitProblem:
        """The same problem, with the rows' logits as the designs."""
        return replace(self, designs=self.parts.map(lambda _, design: logits(design), self.designs))

    def sums(self, logits: Logits) -> list[np.ndarray]:
        """Each bag's predicted counts and their variances, both [bags, outputs]."""
        family = self.totals.family

        def of_part(part: Part, design: Array) -> list[np.ndarray]:
            means = family.mean(NUMPY, logits(design).astype(np.float64, copy=False))
            return [part.total(means), part.total(family.variance(means))]

        return self.parts.sum(of_part, self.designs)


@dataclass(frozen=True)
class Problem:
    design: Matrix
    """[rows, width], with no constant column."""
    membership: sparse.csr_array
    """[bags, rows]: 1 where the row is in the bag."""
    totals: Totals
    ordered: tuple[tuple[int, int], ...] = ()
    """Half-open runs of columns that are consecutive buckets of one number."""
    sources: np.ndarray | None = None
    """[width]: which column of the user's table each column encodes."""
    bags: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """Each bag's position among all bags, where these are only some of them."""
    weights: np.ndarray | None = None
    """[rows]: how many like rows each one stands for."""
    wide: tuple[tuple[int, int], ...] = ()
    """Half-open runs of columns that are one column of text, lists or vectors."""

    def __post_init__(self) -> None:
        if len(self.bags) != len(self.totals):
            object.__setattr__(self, "bags", np.arange(len(self.totals)))

    @property
    def overlap(self) -> bool:
        """Whether any row is in two bags."""
        return bool(self.membership.sum(axis=0).max(initial=0) > 1)

    @property
    def row_weights(self) -> np.ndarray | float:
        """A factor for arrays of [rows, columns]."""
        return 1.0 if self.weights is None else self.weights[:, None]

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each bag's sum of `values`, which have an entry for each row."""
        return self.membership @ (values if self.weights is None else (values.T * self.weights).T)

    def weighted(self, values: np.ndarray) -> sparse.csr_array:
        """The membership with each row's column multiplied by its weight and its entry of `values`."""
        return scale_columns(self.membership, values if self.weights is None else values * self.weights)

    def take(self, bags: np.ndarray) -> Problem:
        """These bags alone, over the same rows."""
        return replace(
            self, membership=self.membership[bags], totals=self.totals.take(bags), bags=self.bags[bags]
        )

    def reweighted(self, totals: Totals, weight: float) -> Problem:
        """With other `totals`, for which each row counts `weight` times as much."""
        weights = np.ones(self.design.shape[0]) if self.weights is None else self.weights
        return replace(self, totals=totals, weights=weight * weights)

    def scored(self, logits: Logits) -> Problem:
        """The same problem, with the rows' logits as the design."""
        return replace(self, design=logits(self.design), ordered=(), sources=None, wide=())

    def sums(self) -> list[np.ndarray]:
        """Where the design is logits: each bag's predicted counts and their variances."""
        means = self.totals.family.mean(NUMPY, self.design)
        return [self.total(means), self.total(self.totals.family.variance(means))]

    def split(self, whole: bool = False) -> SplitProblem:
        """In one part if it is small or must stay `whole`, and else in an even number of them."""
        entries = (self.design.size + self.membership.nnz) * self.totals.outputs
        count = 1 if whole or entries < _WORTH_THREADS else 2 * -(-entries // (2 * _ENTRIES_PER_PART))
        ends, membership = np.linspace(0, self.design.shape[0], count + 1, dtype=int), self.membership.tocsc()
        runs = list(map(slice, ends[:-1], ends[1:]))
        parts = [
            Part(fastest(membership[:, rows]), 1.0 if self.weights is None else self.weights[rows, None])
            for rows in runs
        ]
        designs = [self.design] if count == 1 else [self.design[rows] for rows in runs]
        filled = self.design.size // self.design.shape[0] if self.wide else 0
        return SplitProblem(Parts(parts, self.overlap), designs, self.totals, filled)

    def merged(self) -> Problem:
        """Merges rows with the same features and the same bags into one weighted row."""
        random = np.random.default_rng(0)
        # Random projections tell rows apart, with no need to compare them.
        keys = [matrix @ random.normal(size=matrix.shape[1]) for matrix in (self.design, self.membership.T)]
        _, rows, merged_row = np.unique(keys[0] + 1j * keys[1], return_index=True, return_inverse=True)
        if len(rows) > _WORTH_MERGING * len(merged_row):
            return self
        weights = np.bincount(merged_row, self.weights).astype(np.float64)
        return replace(self, design=self.design[rows], membership=self.membership[:, rows], weights=weights)

    def covered(self) -> Problem:
        """Drops the rows that are in no bag."""
        rows = np.flatnonzero(self.membership.sum(axis=0))
        if len(rows) == self.design.shape[0]:
            return self
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, design=self.design[rows], membership=self.membership[:, rows], weights=weights)
