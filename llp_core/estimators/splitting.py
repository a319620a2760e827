"""Cross-validation over bags."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from llp_core.errors import InputError
from llp_core.estimators.bags import read_membership
from llp_core.estimators.frames import in_row_order


class BagKFold(BaseCrossValidator):
    """K folds of whole bags. `split` gives positions of rows, and `split_bags` positions of bags.

    A row that is in a test bag is never a training row, even where a training bag holds it too. So where bags
    overlap, use `split_bags`, and keep all the rows.
    """

    def __init__(self, n_splits: int = 5, random_state: int | None = 0) -> None:
        self.n_splits = n_splits
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split_bags(self, bags: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training and test positions among so many `bags`."""
        if not 2 <= self.n_splits <= bags:
            raise InputError(f"n_splits is {self.n_splits}. It must be from 2 to the number of bags, {bags}.")
        folds = np.random.default_rng(self.random_state).permutation(bags) % self.n_splits
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`groups` are the bags, in either form that `fit` takes."""
        if groups is None:
            raise InputError("Pass the rows' bags as `groups`.")
        membership, _ = read_membership(in_row_order(groups, X, "groups"), np.shape(X)[0])
        for _, test in self.split_bags(membership.shape[0]):
            tested = membership[test].sum(axis=0) > 0
            yield np.flatnonzero(~tested), np.flatnonzero(tested)
