"""Ways to group labelled rows into many bags of a usable size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from llp_core.encoding.columns import Text
from pipelines.drafting.columns import Column
from pipelines.drafting.writing import Noted

BAG_ROWS = 20
_MOST_GROUPINGS, _MOST_KEYS, _MOST_CANDIDATES = 3, 4, 24
_LEAST_BAGS, _LEAST_COVERAGE = 20, 0.8


def propose_groupings(candidates: Sequence[Column]) -> list[dict[str, Any]]:
    """Each adds the key that gives the most bags, while these hold most rows. No two share a key."""
    left = [column for column in candidates if 1 < column.distinct < len(column.text.codes) / 5]
    left = sorted(left, key=lambda column: -column.distinct)[:_MOST_CANDIDATES]
    groupings: list[dict[str, Any]] = []
    while left and len(groupings) < _MOST_GROUPINGS:
        keys: list[str] = []
        groups, bags = np.zeros(len(left[0].text.codes), np.int64), np.zeros(0)
        while left and len(keys) < _MOST_KEYS:
            tried = [_bag_sizes(_refined(groups, column)) for column in left]
            best = int(np.argmax([len(sizes) for sizes in tried]))
            if len(tried[best]) <= 1.2 * len(bags):
                break
            column, bags = left.pop(best), tried[best]
            keys, groups = [*keys, column.name], _refined(groups, column)
        if len(bags) < _LEAST_BAGS:
            break
        note = (
            f"{len(bags):,} bags of median size {np.median(bags):,.0f}, "
            f"with {bags.sum() / len(groups):.0%} of the rows that were read"
        )
        groupings.append({"keys": Noted(keys, note), "min_size": BAG_ROWS // 2})
    return groupings


def _refined(groups: np.ndarray, column: Column) -> np.ndarray:
    return Text.of(pa.array(groups * len(column.text.values) + column.text.codes)).codes.astype(np.int64)


def _bag_sizes(groups: np.ndarray) -> np.ndarray:
    """The sizes of the groups that are large enough, or none if those leave out too many rows."""
    sizes = np.bincount(groups)
    bags = sizes[sizes >= BAG_ROWS]
    return bags if bags.sum() >= _LEAST_COVERAGE * len(groups) else bags[:0]
