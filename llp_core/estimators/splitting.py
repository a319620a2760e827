"""Cross-validation over bags, and the signs that a splitter has cut them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.estimators.bags import read_membership
from llp_core.estimators.frames import as_table, read_bags
from llp_core.estimators.joining import ReportedBags

_CURE = (
    "Keep bags whole, as in cv=BagKFold(), or state each bag's full size (`sizes`, or a report's `size`), so "
    "that its rows here count as a sample. Overlapping reports always need their sizes."
)


class BagKFold(BaseCrossValidator):
    """K folds of whole bags. `split` gives positions of rows, and `split_bags` positions of bags.

    A row that is in a test bag is never a training row, even where a training bag holds it too. So where a
    matrix of bags overlaps, use `split_bags`, and keep all the rows.

    >>> [test.tolist() for _, test in BagKFold(2).split(np.eye(4), groups=["a", "b", "a", "b"])]
    [[0, 2], [1, 3]]
    """

    __metadata_request__split: ClassVar = {"groups": True, "bags": True}

    def __init__(self, n_splits: int = 5, random_state: int | None = 0) -> None:
        self.n_splits = n_splits
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None, *, bags: Any = None) -> int:
        return self.n_splits

    def split_bags(self, bags: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training and test positions, given the number of `bags`."""
        if not 2 <= self.n_splits <= bags:
            raise InputError(f"n_splits is {self.n_splits}. It must be from 2 to the number of bags, {bags}.")
        folds = np.random.default_rng(self.random_state).permutation(bags) % self.n_splits
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def split(
        self, X: Any, y: Any = None, groups: Any = None, *, bags: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The bags are the first of `groups`, the routed `bags` and `y`, in any form that `fit` takes."""
        if (groups := next((one for one in (groups, bags, y) if one is not None), None)) is None:
            raise InputError("Pass the rows' bags as `groups`.")
        table = as_table(X) if np.ndim(X) == 2 else np.empty((np.shape(X)[0], 0))
        membership, _ = read_membership(read_bags(groups, table), table.shape[0])
        for _, test in self.split_bags(membership.shape[0]):
            tested = membership[test].sum(axis=0) > 0
            yield np.flatnonzero(~tested), np.flatnonzero(tested)


@dataclass(frozen=True)
class Seen:
    """The bags of no stated size that `fit` was given, so that `score` can tell if a split has cut them."""

    ids: pd.Index
    figures: np.ndarray
    held: np.ndarray

    @staticmethod
    def of(reports: Sequence[ReportedBags]) -> Seen:
        totals = Totals.stacked([report.totals for report in reports])
        ids = reports[0].ids.to_flat_index().append([report.ids.to_flat_index() for report in reports[1:]])
        kept = np.concatenate([report.is_unsized for report in reports]) & ~ids.duplicated()
        figures = np.hstack([totals.low, totals.high]) / totals.scale[:, None]
        return Seen(ids[kept], figures[kept], totals.sizes[kept])

    def check_whole(self, scored: Seen) -> None:
        """The same figures for other numbers of rows mean that at least one side has only a part."""
        places = self.ids.get_indexer(scored.ids)
        ours, theirs = places[places >= 0], np.flatnonzero(places >= 0)
        cut = ~np.isclose(self.held[ours], scored.held[theirs])
        per_row = (
            seen.figures[bags] / seen.held[bags, None] for seen, bags in ((self, ours), (scored, theirs))
        )
        if cut.any() and (
            np.array_equal(self.figures[ours], scored.figures[theirs]) or np.allclose(*per_row)
        ):
            first = np.argmax(cut)
            raise InputError(
                f"Bag {self.ids.tolist()[ours[first]]!r} had {self.held[ours[first]]:.10g} rows in `fit` and "
                f"has {scored.held[theirs[first]]:.10g} here, with the same total, so the split cuts it. "
                f"{_CURE}"
            )
