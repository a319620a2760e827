"""The totals' response to the effects. With many bags it is huge, so it is never copied whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix, dense
from llp_core.linearisation.blocks import row_slices


@dataclass(frozen=True)
class Response:
    """J [totals, effects], as matrices that stand side by side."""

    parts: tuple[Matrix, ...]

    @property
    def width(self) -> int:
        return sum(part.shape[1] for part in self.parts)

    def beside(self, columns: Matrix) -> Response:
        return Response((*self.parts, columns))

    def rows(self, totals: np.ndarray | slice) -> np.ndarray:
        return np.hstack([dense(part[totals]) for part in self.parts])

    def times(self, left: Matrix, totals: np.ndarray | None = None) -> np.ndarray:
        """`left` J. The columns of `left` may stand for only some `totals`."""
        totals = np.arange(left.shape[1]) if totals is None else totals
        if not isinstance(left, np.ndarray):
            left = sparse.csc_array(left)
            used = np.flatnonzero(np.diff(left.indptr))
            left, totals = left[:, used], totals[used]
        product = np.zeros((left.shape[0], self.width))
        for run in row_slices(len(totals), self.width):
            product += left[:, run] @ self.rows(totals[run])
        return product

    def runs(self, left: Matrix, totals: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """`times`, for some rows of `left` at a time."""
        left = left if isinstance(left, np.ndarray) else sparse.csr_array(left)
        return ((run, self.times(left[run], totals)) for run in row_slices(left.shape[0], self.width))

    def gram(self, left: Matrix, totals: np.ndarray | None = None) -> np.ndarray:
        """M' M, where M is `times` of the same arguments."""
        return sum((run.T @ run for _, run in self.runs(left, totals)), np.zeros((self.width, self.width)))
