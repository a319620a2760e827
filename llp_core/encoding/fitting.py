"""Encoders from what the pipeline has counted and sampled."""

import heapq

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import MISSING_SLOT, Buckets, Standardised, Vocabulary

EXPONENTIAL_CUTS = [1.5**power - 0.51 for power in range(40)]


def fit_vocabulary(column: str, frequent: pa.Table, most: int, mean_for_missing: bool = False) -> Vocabulary:
    """`frequent` has the `value` and `rows` of those that are common enough, with `""` for missing."""
    frequent = frequent.sort_by([("rows", "descending"), ("value", "ascending")])
    is_value = np.asarray(pc.not_equal(frequent["value"], ""))
    kept = frequent.filter((np.cumsum(is_value) <= most) | ~is_value)
    counts = dict(zip(kept["value"].to_pylist(), kept["rows"].to_pylist(), strict=True))
    values = [value for value in counts if value]
    missing_slot = MISSING_SLOT
    if mean_for_missing and values:
        missing_slot = 2 + int(
            np.average(np.arange(len(values)), weights=[counts[value] for value in values])
        )
    elif "" not in counts and "NA" in counts:
        missing_slot = 2 + values.index("NA")  # the training file's way of writing a blank
    return Vocabulary(column=column, values=values, missing_slot=missing_slot)


def fit_buckets(column: str, sample: np.ndarray, cuts: list[float], mean_for_missing: bool) -> Buckets:
    buckets = Buckets(column=column, cuts=cuts)
    present = sample[~np.isnan(sample)]
    if not mean_for_missing or not len(present):
        return buckets
    mean_slot = buckets.encode(Columns(len(present), {}, {column: present})).mean()
    return Buckets(column=column, cuts=cuts, missing_slot=int(mean_slot))


def fit_standardised(column: str, sample: np.ndarray) -> Standardised:
    present = sample[~np.isnan(sample)].astype(np.float64)
    if not len(present):
        return Standardised(column=column, mean=0, deviation=1)
    return Standardised(column=column, mean=present.mean(), deviation=present.std() or 1)


def quantile_cuts(sample: np.ndarray, buckets: int, weights: np.ndarray | None = None) -> list[float]:
    """Cuts for at most `buckets` buckets of about equal frequency.

    A value that overfills a bucket counts as just one bucket's worth, so a column that is nine tenths zeros
    still spends its other buckets on the remaining tenth.
    """
    present = ~np.isnan(sample) if weights is None else ~np.isnan(sample) & (weights > 0)
    values, positions = np.unique(sample[present], return_inverse=True)
    counts = np.bincount(positions, None if weights is None else weights[present])
    if len(values) <= buckets:
        return values[1:].tolist()
    heaviest = np.sort(counts)[::-1][: buckets - 1]
    rest = counts.sum() - np.r_[0, np.cumsum(heaviest)]
    capacity = (rest / np.arange(buckets, 0, -1)).min()
    mass = np.minimum(counts, capacity)
    bucket = ((np.cumsum(mass) - mass / 2) / capacity).astype(int)
    return values[1:][np.diff(bucket) > 0].tolist()


def pack(weights: np.ndarray, groups: int) -> np.ndarray:
    """A group for each weight: the next heaviest goes to the lightest group. Ties go by position."""
    loads = [(0.0, group) for group in range(groups)]
    assigned = np.empty(len(weights), np.int64)
    for position in np.argsort(-weights, kind="stable").tolist():
        load, assigned[position] = loads[0]
        heapq.heapreplace(loads, (load + float(weights[position]), loads[0][1]))
    return assigned
