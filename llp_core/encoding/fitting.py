"""Each kind of encoder, from the counts of a column's values or a sample of its numbers."""

import heapq
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import MISSING_SLOT, WIDE_NORM, Buckets, Standardised, Tokens, Vocabulary

EXPONENTIAL_CUTS = [1.5**power - 0.51 for power in range(40)]
_WILD_FACTOR = 10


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


def fit_tokens(kind: Literal["text", "lists"], column: str, frequent: pa.Table, most: int) -> Tokens:
    """`frequent` has the `value` and `rows` of those that are common enough, with `""` for all the rows."""
    frequent = frequent.sort_by([("rows", "descending"), ("value", "ascending")])
    kept = frequent.filter(pc.field("value") != "")[:most].sort_by("value")
    rows, total = kept["rows"].to_numpy(), frequent["rows"].to_numpy().max(initial=1)
    weights = np.round(1 + np.log(total / rows), 3).tolist() if kind == "text" else []
    per_row = round(rows.sum() / total, 1)
    return Tokens(
        kind=kind, column=column, values=kept["value"].to_pylist(), weights=weights, per_row=per_row
    )


def fit_vector(
    name: str, sample: np.ndarray, weights: np.ndarray | None = None, entries: Sequence[str] = ()
) -> list[Standardised]:
    """Each entry of a vector, from a `sample` [rows, width]. `entries` names them, if each is a column.

    The entries are centred, and share one scale, which keeps the vectors' geometry.
    """
    present = ~np.isnan(sample)
    weights, sample = np.ones(len(sample)) if weights is None else weights, np.where(present, sample, 0.0)
    counts = np.maximum(weights @ present, np.finfo(float).tiny)
    means = weights @ sample / counts
    variance = np.sum(weights @ (present * (sample - means) ** 2) / counts)
    is_constant = variance <= 1e-20 * (means @ means)
    deviation = 1 if is_constant else np.sqrt(variance / min(WIDE_NORM**2, len(means)))
    return [
        Standardised(
            column=entries[place] if entries else f"{name}[{place}]",
            mean=mean,
            deviation=deviation,
            vector=name,
            place=None if entries else place,
        )
        for place, mean in enumerate(means)
    ]


def fit_buckets(
    column: str,
    sample: np.ndarray,
    cuts: list[float],
    mean_for_missing: bool,
    weights: np.ndarray | None = None,
) -> Buckets:
    buckets = Buckets(column=column, cuts=cuts)
    present, weights = _present(sample, weights)
    if not mean_for_missing or not len(present):
        return buckets
    mean_slot = np.average(buckets.encode(Columns(len(present), {}, {column: present})), weights=weights)
    return Buckets(column=column, cuts=cuts, missing_slot=int(mean_slot))


def fit_standardised(column: str, sample: np.ndarray, weights: np.ndarray | None = None) -> Standardised:
    present, weights = _present(sample.astype(np.float64), weights)
    if not len(present):
        return Standardised(column=column, mean=0, deviation=1)
    mean = np.average(present, weights=weights)
    deviation = np.sqrt(np.average((present - mean) ** 2, weights=weights))
    return Standardised(column=column, mean=mean, deviation=deviation if np.ptp(present) else 1)


def fit_linear_term(
    column: str, sample: np.ndarray, link: str, weights: np.ndarray | None = None
) -> tuple[Standardised, list[float]]:
    """A standardised column that no wild value can dominate, and cuts that give such values their own bucket.

    Values are clipped to the range of the ordinary ones. Those end at the first gap beyond which a value is
    ten times as far from the median, as a code like 999999 is and a long tail is not. The log link
    exponentiates the term, so there the outermost 1% on each side are clipped too.

    >>> term, cuts = fit_linear_term("age", np.array([20.0, 30, 40, 50, 60, 9999]), "identity")
    >>> term.limits, cuts
    ((20.0, 60.0), [9999.0])
    """
    present, weights = _present(sample, weights)
    if not len(present):
        return fit_standardised(column, sample), []
    first, median, last = np.quantile(present, [0.01, 0.5, 0.99], weights=weights, method="inverted_cdf")
    distances = np.abs(present.astype(np.float64) - median)
    reach, differs = 0.0, distances > 0
    if differs.any():
        typical = np.quantile(
            distances[differs],
            0.5,
            weights=None if weights is None else weights[differs],
            method="inverted_cdf",
        )
        outer = np.unique(distances[distances >= typical])
        reach = outer[np.argmax(np.r_[outer[1:] > _WILD_FACTOR * outer[:-1], True])]
    ordinary, wild = present[distances <= reach], present[distances > reach]
    low, high = ordinary.min(), ordinary.max()
    cuts = [low] * bool(np.any(wild < low)) + np.sort(wild[wild > high])[:1].tolist()
    limits = (float(max(low, first)), float(min(high, last))) if link == "log" else (float(low), float(high))
    term = fit_standardised(column, np.clip(present, *limits), weights)
    return term.model_copy(update={"limits": limits}), list(map(float, cuts))


def _present(sample: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    kept = ~np.isnan(sample) if weights is None else ~np.isnan(sample) & (weights > 0)
    return sample[kept], None if weights is None else weights[kept]


def quantile_cuts(sample: np.ndarray, buckets: int, weights: np.ndarray | None = None) -> list[float]:
    """Cuts for at most `buckets` buckets of about equal frequency.

    A value that overfills a bucket counts as just one bucket's worth. So a column that is nine tenths zeros
    spends all of its other buckets on the remaining tenth.

    A counter, such as a month, gets one more bucket for the values past its last. A linear model takes those
    much as it takes the last value, and trees know that they have not seen them.

    >>> quantile_cuts(np.array([1.0, 2, 2, 3]), 32), quantile_cuts(np.array([1.0, 2, 2, 7]), 32)
    ([2.0, 3.0, 4.0], [2.0, 7.0])
    """
    present, weights = _present(sample, weights)
    values, positions = np.unique(present, return_inverse=True)
    if len(values) <= buckets:
        is_counter = len(values) > 2 and np.all(np.diff(values) == 1)
        return [*values[1:].tolist(), *([float(values[-1] + 1)] if is_counter else [])]
    counts = np.bincount(positions, weights)
    heaviest = np.sort(counts)[::-1][: buckets - 1]
    rest = counts.sum() - np.r_[0, np.cumsum(heaviest)]
    capacity = (rest / (buckets - np.arange(len(rest)))).min()
    mass = np.minimum(counts, capacity)
    bucket = ((np.cumsum(mass) - mass / 2) / capacity).astype(int)
    return values[1:][np.diff(bucket) > 0].tolist()


def between_values(cuts: list[float], numbers: np.ndarray) -> list[float]:
    """Cuts that make the same buckets of `numbers`, each half way down to the next lower number."""
    values = np.unique(numbers[~np.isnan(numbers)]).astype(np.float64)
    below = values[np.maximum(np.searchsorted(values, cuts) - 1, 0)]
    return np.unique((below + cuts) / 2).tolist()


def pack(weights: np.ndarray, groups: int) -> np.ndarray:
    """A group for each weight: the next heaviest goes to the lightest group. Ties go by position."""
    loads = [(0.0, group) for group in range(groups)]
    assigned = np.empty(len(weights), np.int64)
    for position in np.argsort(-weights, kind="stable").tolist():
        load, assigned[position] = loads[0]
        heapq.heapreplace(loads, (load + float(weights[position]), loads[0][1]))
    return assigned
