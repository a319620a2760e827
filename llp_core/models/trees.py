"""Trees on top of a linear model, with one forward pass for NumPy and TensorFlow.

No tree is walked. For each bin of each column, a tree has a bit for every leaf that such a row can reach.
The one bit that all of a row's columns leave set is its leaf.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from llp_core.arrays import NUMPY, Array
from llp_core.models import TREES, ModelType, dense
from llp_core.models.dense import Dense
from llp_core.models.protocol import Export

MOST_LEAVES = 31
"""The bits of an int32."""
_CACHED_LEAVES = 1 << 16


@dataclass(frozen=True)
class Binning:
    """From a design to the columns that trees split."""

    projection: Array
    """[width, columns]: the design times this is a number for each column."""
    cuts: Array
    """[columns, most cuts], padded with infinity. A row's bin is the number of cuts that it reaches.

    In a column with no cut, the number itself is the bin.
    """

    def bins(self, design: Array, xp: Any = NUMPY) -> list[Array]:
        """For each column, [rows]."""
        numbers = xp.columns(design @ self.projection)
        return [
            xp.searchsorted(cuts, numbers[place]) if np.isfinite(cuts).any() else xp.whole(numbers[place])
            for place, cuts in enumerate(self.cuts)
        ]


@dataclass(frozen=True)
class Trees:
    linear: Dense
    binning: Binning
    reach: Array
    """int32 [columns, bins, trees]: a bit for each leaf. The trees take the outputs in turn."""
    leaves: Array
    """[trees, `MOST_LEAVES`]: what each leaf adds to the logit."""
    key_pairs: np.ndarray
    """[pairs, 2]: pairs of columns that are keys of one report."""
    seen_keys: Array
    """[pairs, bins x bins]: 1 where training had rows with that pair of bins, and else 0.

    Trees can learn what single groups did, such as the weather of each day. That tells nothing of a later
    day, so a row with keys that were not seen together gets the linear model alone.
    """

    @property
    def type(self) -> ModelType:
        return TREES

    @property
    def width(self) -> int:
        return self.linear.width

    @property
    def outputs(self) -> int:
        return self.linear.outputs

    @property
    def rounds(self) -> int:
        return self.leaves.shape[0] // self.outputs

    def logits(self, design: Array, xp: Any = NUMPY) -> Array:
        bins = self.binning.bins(design, xp)
        if xp is NUMPY:  # in runs of rows whose bits fit the processor's cache
            step = -(-_CACHED_LEAVES // len(self.leaves))
            runs = (slice(first, first + step) for first in range(0, len(bins[0]) or 1, step))
            added = np.concatenate([self._added([column[run] for column in bins], xp) for run in runs])
        else:
            added = self._added(bins, xp)
        for pair, (first, second) in enumerate(self.key_pairs.tolist()):
            added *= xp.take(self.seen_keys[pair], bins[first] * self.reach.shape[1] + bins[second])[:, None]
        return self.linear.logits(design, xp) + added

    def _added(self, bins: Sequence[Array], xp: Any) -> Array:
        reached = reduce(operator.iand, (xp.take(self.reach[place], one) for place, one in enumerate(bins)))
        first_leaves = MOST_LEAVES * np.arange(self.leaves.shape[0], dtype=np.int32)
        values = xp.take(xp.reshape(self.leaves, [-1]), xp.bit_count(reached - 1) + first_leaves)
        return values @ np.tile(np.eye(self.outputs, dtype=np.float32), (self.rounds, 1))

    def export(self, export: Export) -> Trees:
        binning = Binning(export.keep(export.old_by_new @ self.binning.projection), self.binning.cuts)
        kept = {name: export.keep(getattr(self, name)) for name in ("reach", "leaves", "seen_keys")}
        return replace(self, linear=self.linear.export(export), binning=binning, **kept)

    def save(self) -> dict[str, np.ndarray]:
        own = {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return self.linear.save() | vars(self.binning) | own


def load(arrays: Mapping[str, np.ndarray]) -> Trees:
    own = (arrays[name] for name in ("reach", "leaves", "key_pairs", "seen_keys"))
    return Trees(dense.load(arrays), Binning(arrays["projection"], arrays["cuts"]), *own)
