"""From the bags and counts that a user passes to a checked membership matrix and its totals."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llp_core.data.plausibility import Sums, find_contradiction, find_impossible
from llp_core.data.totals import Totals, positive_range
from llp_core.errors import InputError

_ROUNDING = 1e-6
_PROBLEMS = {
    "negative": "that is below 0",
    "above size": "that is more than the rows",
    "classes short": "they do not add up to its size",
    "classes over": "they do not add up to its size",
}
_CURES = {
    "sentinel": "If it stands for no figure, give 0 in `counts` and the bag's size in `upper`.",
    "amount": "If a row can count several times, or these are sums of a number, they are amounts.",
    "scale": "If the publisher multiplies its counts, divide them by that factor.",
    "missing class": "Give counts, not proportions, of every class.",
    "shared rows": "Each row must be in just one class.",
    "noise": "If the counts are noisy, `noise` or `laplace` must give the size of that noise.",
}


def read_membership(bags: Any, rows: int) -> tuple[sparse.csr_array, pd.Index]:
    """The 0/1 matrix of bags by rows, and the bags' ids: sorted, or the matrix's row numbers."""
    if sparse.issparse(bags):
        membership = sparse.csr_array(bags, dtype=np.float64, copy=True)
        membership.sum_duplicates()
        membership.eliminate_zeros()
        if membership.shape[1] != rows:
            raise InputError(f"bags has shape {bags.shape}, but X has {rows} rows. Give it as [bags, rows].")
        if (other := membership.data[membership.data != 1]).size:
            raise InputError(f"bags holds {other[0]:g}. Put 1 where a row is in a bag, and 0 elsewhere.")
        ids = pd.RangeIndex(membership.shape[0])
    else:
        if np.shape(bags) != (rows,):
            raise InputError(
                f"bags has shape {np.shape(bags)}, but X has {rows} rows. "
                "Give one bag id for each row, or a scipy.sparse matrix of bags by rows."
            )
        codes, ids = pd.factorize(pd.Series(bags), sort=True)
        members = np.flatnonzero(codes >= 0)
        membership = sparse.csr_array((np.ones(len(members)), (codes[members], members)), (len(ids), rows))
    if not membership.nnz:
        raise InputError("bags puts no row in any bag.")
    return membership, pd.Index(ids)


def read_totals(
    sizes: np.ndarray,
    ids: pd.Index,
    counts: Any,
    upper: Any,
    noise: Any,
    laplace: Any,
    groupings: Any,
    distributions: Any,
) -> tuple[Totals, np.ndarray]:
    """The totals, and the names of the classes."""
    low = _numbers("counts", counts, ids)
    high = low if upper is None else _numbers("upper", upper, ids)
    if low.ndim not in (1, 2) or high.shape != low.shape:
        raise InputError(
            f"counts has shape {low.shape} and upper {high.shape}. Give both as [bags] or as [bags, classes]."
        )
    low, high = low.reshape(len(ids), -1), high.reshape(len(ids), -1)
    deviation, scale = _scale("noise", noise, ids), _scale("laplace", laplace, ids)
    exact = deviation + scale == 0
    slack = _ROUNDING * (1 + sizes)

    def described(bag: int, cause: str) -> str:
        shown = ", ".join(f"{count:.10g}" for count in low[bag])
        return f"Bag {ids.tolist()[bag]!r} has {sizes[bag]:.10g} rows and counts {shown}: {cause}"

    def refuse(faulty: Any, cause: str) -> None:
        if faulty.any():
            raise InputError(described(int(np.argmax(faulty)), cause))

    refuse((low > high).any(axis=1), "that is above its `upper`.")
    if found := find_impossible(low, high, sizes, deviation**2, scale, slack):
        beyond = "" if exact[found.bag] else ", by more than the stated noise explains"
        cause = " ".join([f"{_PROBLEMS[found.problem]}{beyond}.", *(_CURES[cause] for cause in found.causes)])
        if found.bag < 0:
            raise InputError(
                f"The bags have {sizes.sum():.10g} rows and counts of {found.value:,.0f} in all: {cause}"
            )
        if found.is_certain:
            raise InputError(described(found.bag, cause))
        warnings.warn(described(found.bag, cause), stacklevel=3)
    if low.shape[1] == 1 and upper is None and exact.all() and high.max() <= 1 < sizes.min():
        refuse((low % 1 > 0)[:, 0], "these look like proportions. Multiply each by its bag's size.")

    classes = np.arange(max(2, low.shape[1]))
    if isinstance(counts, pd.DataFrame) and low.shape[1] > 1:
        classes = counts.columns.to_numpy()
    if low.shape[1] == 2:
        low, high = positive_range(sizes[:, None], low, high)
    ranged = low < high
    low, high = (np.where(ranged, np.clip(end, 0, sizes[:, None]), end) for end in (low, high))
    grouping = _codes("groupings", groupings, ids)
    distribution = grouping if distributions is None else _codes("distributions", distributions, ids)
    return Totals(sizes, low, high, deviation**2, scale, grouping, distribution), classes


def check_agreement(membership: sparse.csr_array, totals: Totals) -> None:
    """Groupings whose bags hold the same rows, each as often, must have the same grand total."""
    groupings = [totals.grouping == grouping for grouping in np.unique(totals.grouping)]
    by_rows: dict[bytes, list[tuple[int, Sums]]] = {}
    for number, bags in enumerate(groupings if len(groupings) > 1 else ()):
        low, high = (end[bags].sum(axis=0, keepdims=True) for end in (totals.low, totals.high))
        sums = Sums(low, high, totals.noise[bags].sum(keepdims=True), totals.laplace[bags].max(keepdims=True))
        by_rows.setdefault(hashlib.sha256((bags @ membership).tobytes()).digest(), []).append((number, sums))
    for alike in by_rows.values():
        for (first, ours), (second, theirs) in combinations(alike, 2):
            if found := find_contradiction(ours, theirs):
                message = (
                    f"The groupings numbered {first} and {second}, in sorted order from 0, hold the same "
                    f"rows, but their counts add up to {ours.shown(0, found.output)} and to "
                    f"{theirs.shown(0, found.output)}. Do they count the same thing, over the same period?"
                )
                if found.is_gross:
                    raise InputError(message)
                warnings.warn(message, stacklevel=3)


def _by_bag(name: str, values: Any, ids: pd.Index) -> np.ndarray:
    if isinstance(values, Mapping):
        values = pd.DataFrame(list(values.values()), list(values))
    if isinstance(values, pd.Series | pd.DataFrame):
        if values.index.has_duplicates:
            raise InputError(
                f"{name} lists bag {values.index[values.index.duplicated()].tolist()[0]!r} twice."
            )
        positions = values.index.get_indexer(ids)
        if (positions < 0).any():
            raise InputError(
                f"{name} has no entry for bag {ids[positions < 0].tolist()[0]!r}; "
                f"its index begins {values.index[:3].tolist()}. Index it by bag id."
            )
        values = values.iloc[positions]
    array = np.asarray(values)
    if array.shape[:1] != (len(ids),):
        raise InputError(
            f"{name} has shape {array.shape}, but there are {len(ids)} bags. Give one entry each."
        )
    return array


def _numbers(name: str, values: Any, ids: pd.Index) -> np.ndarray:
    array = _by_bag(name, values, ids)
    try:
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} holds something that is no number: {error}") from error
    if (unknown := ~np.isfinite(array).reshape(len(ids), -1).all(axis=1)).any():
        raise InputError(
            f"{name} is not finite for bag {ids[unknown].tolist()[0]!r}. "
            "For a hidden count, give the least that it can be in `counts` and the most in `upper`."
        )
    return array


def _scale(name: str, values: Any, ids: pd.Index) -> np.ndarray:
    scale = _numbers(name, np.full(len(ids), values) if np.isscalar(values) else values, ids).ravel()
    if len(scale) != len(ids) or (scale < 0).any():
        raise InputError(f"{name} must be 0 or more: one number, or one for each bag.")
    return scale


def _codes(name: str, values: Any, ids: pd.Index) -> np.ndarray:
    if values is None:
        return np.zeros(len(ids), np.int32)
    codes = pd.factorize(_by_bag(name, values, ids).ravel(), sort=True)[0]
    if len(codes) != len(ids) or (codes < 0).any():
        raise InputError(f"{name} must hold one value for each bag, and none may be missing.")
    return codes.astype(np.int32)
