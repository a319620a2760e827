"""Gradient boosting by LightGBM, on a loss that it knows only by its gradient."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from llp_core.models.trees import MOST_LEAVES
from llp_core.optimisers.binning import Binned
from llp_core.optimisers.pairs import PairScan

ROUNDS_PER_STAGE = 4
"""A loss on totals costs more than a tree, so this many rounds follow one quadratic bound on it."""
_OVERSHOOT = 1.5
"""Totals tell less than labels, so the bound is loose. A step of up to twice its length still gains."""
_STAGES_PER_SCAN = 8
_ROWS_PER_LEAF = 50
_SETTINGS = {
    "objective": "none",
    "learning_rate": 0.3,
    "num_leaves": MOST_LEAVES,
    "max_depth": 10,
    "lambda_l2": 20,
    "min_data_in_bin": 1,
    "bin_construct_sample_cnt": 20_000,
    "feature_pre_filter": False,
    "use_missing": False,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}
"""The rate, the leaves and the penalty were set on the jobs of docs/accuracy.md, at other seeds."""


class Grown(NamedTuple):
    stages: tuple[range, ...]
    """The places of each stage's trees in the booster."""
    added: np.ndarray
    """What the trees add to each row's logits."""


class Boosting:
    """Trees that grow in stages."""

    def __init__(self, binned: Binned, outputs: int, mean_weight: float) -> None:
        """A row stands for `mean_weight` rows, on average."""
        try:
            import lightgbm
        except OSError as error:
            raise OSError(
                f"LightGBM cannot load ({error}). It needs OpenMP: run `apt install libgomp1` or `brew "
                "install libomp`. To go without trees, set model.type to linear."
            ) from None
        rows, fewest = binned.bins.shape[1], math.ceil(_ROWS_PER_LEAF / max(mean_weight, 1))
        settings = _SETTINGS | {"num_class": outputs, "min_data_in_leaf": fewest}
        settings["min_data_per_group"] = 2 * fewest
        bins = binned.bins.T.astype(np.float32)
        data = lightgbm.Dataset(bins, np.zeros(rows), categorical_feature=binned.categorical, params=settings)
        self._booster, self._binned = lightgbm.Booster(settings, data), binned
        self._scan, self._pairs = PairScan(binned), list[tuple[int, ...]]()
        self._scores = np.zeros((rows, outputs))
        """The sum of all the booster's trees, including any that `rewind` has dropped."""
        self.grown = Grown((), self._scores)

    def grow(self, gradient: np.ndarray, curvature: np.ndarray) -> bool:
        """One stage, from the loss's derivatives at `grown`. False if no tree found a split."""
        booster, start = self._booster, self._scores
        slopes, single, first = curvature / _OVERSHOOT, curvature.astype(np.float32), booster.num_trees()

        def bound(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            moved = gradient + slopes * (scores.reshape(start.shape) - start)
            return moved.reshape(scores.shape), single.reshape(scores.shape)

        def read(scores: np.ndarray, _: object) -> tuple[str, float, bool]:
            self._scores = scores.reshape(start.shape).copy()
            return "", 0, False

        stage, columns = len(self.grown.stages), range(len(self._binned.bins))
        if not stage or (self._pairs and stage % _STAGES_PER_SCAN == 0):
            self._pairs = self._scan.strongest(gradient, curvature)
        if self._pairs:  # the first tree may split only one pair's columns
            pair = self._pairs[stage % len(self._pairs)]
            booster.reset_parameter({"feature_contri": [float(column in pair) for column in columns]})
            booster.update(fobj=bound)
            booster.reset_parameter({"feature_contri": [1.0] * len(columns)})
        for _ in range(ROUNDS_PER_STAGE - bool(self._pairs)):
            booster.update(fobj=bound)
        booster.eval_train(read)
        change = self._scores - start
        self.grown = Grown((*self.grown.stages, range(first, booster.num_trees())), self.grown.added + change)
        return bool(change.any())

    def rewind(self, earlier: Grown) -> None:
        self.grown = earlier

    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """`Trees.reach` and `Trees.leaves`."""
        every_tree, bins = self._booster.dump_model()["tree_info"], np.arange(self._binned.count)
        trees = [every_tree[place] for stage in self.grown.stages for place in stage]
        reach = np.full((len(trees), len(self._binned.bins), len(bins)), -1, np.int32)
        leaves = np.zeros((len(trees), MOST_LEAVES), np.float32)

        def bits(tree: int, node: dict[str, Any]) -> int:
            """Of the leaves under the node."""
            if "leaf_value" in node:
                leaves[tree, node.get("leaf_index", 0)] = node["leaf_value"]
                return 1 << node.get("leaf_index", 0)
            left, right, limit = (
                bits(tree, node["left_child"]),
                bits(tree, node["right_child"]),
                node["threshold"],
            )
            goes_left = (
                np.isin(bins, list(map(int, limit.split("||")))) if isinstance(limit, str) else bins <= limit
            )
            reach[tree, node["split_feature"]] &= np.where(goes_left, ~right, ~left)
            return left | right

        for place, tree in enumerate(trees):
            reach[place] &= bits(place, tree["tree_structure"])
        return np.ascontiguousarray(reach.transpose(1, 2, 0)), leaves
