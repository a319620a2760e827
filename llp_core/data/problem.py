"""Rows, bags and totals that fit in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from llp_core.data.totals import Totals

Matrix: TypeAlias = np.ndarray | sparse.csr_array


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def membership_of(bags: np.ndarray, count: int) -> sparse.csc_array:
    """The 0/1 matrix [count, rows], from each row's bags [rows, overlap], padded with -1."""
    present = bags >= 0
    starts = np.zeros(len(bags) + 1, np.int32)
    starts[1:] = np.cumsum(present, dtype=np.int32)[bags.shape[1] - 1 :: bags.shape[1]]
    return sparse.csc_array((np.ones(starts[-1]), bags[present], starts), (count, len(bags)))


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

    @property
    def overlap(self) -> bool:
        """Whether any row is in two bags."""
        return bool(self.membership.sum(axis=0).max() > 1)

    def take(self, bags: np.ndarray) -> Problem:
        """These bags alone, over the same rows."""
        return replace(self, membership=self.membership[bags], totals=self.totals.take(bags))

    def covered(self) -> Problem:
        """Without the rows that are in no bag."""
        rows = np.flatnonzero(self.membership.sum(axis=0))
        if len(rows) == self.design.shape[0]:
            return self
        return replace(self, design=self.design[rows], membership=self.membership[:, rows])
