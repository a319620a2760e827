"""From the lines that a user passes to checked totals."""

import hashlib
import warnings
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from llp_core.data.plausibility import Sums, find_contradiction, find_impossible
from llp_core.data.totals import Totals, positive_range
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.bags import Lines
from llp_core.families import LOGIT

_ROUNDING, _ROUNDING_OF_PROPORTIONS = 1e-6, 0.005
_PROBLEMS = {
    "negative": "that is below 0",
    "above size": "that is more than the rows",
    "classes short": "they do not add up to its size",
    "classes over": "they do not add up to its size",
}
_CURES = {
    "sentinel": "If it stands for no figure, give 0 in `counts` and the bag's size in `upper`.",
    "amount": "If a row can count several times, or these are sums of an amount, use LLPRegressor.",
    "scale": "If the publisher multiplies its counts, divide them by that factor.",
    "missing class": "Give counts, not proportions, of every class.",
    "shared rows": "Each row must be in just one class.",
    "noise": "If the counts are noisy, `noise` or `laplace` must give the size of that noise.",
}


def read_totals(lines: Lines, held: np.ndarray, link: str) -> Totals:
    """Of the bags that hold any rows. The `held` rows of a bag of another stated size are a sample of it."""
    sizes = np.where(np.isnan(lines.sizes), held, lines.sizes)
    factors = np.where(lines.is_mean, np.where(sizes > 0, sizes, 1), 1)
    low, high = lines.low * factors[:, None], lines.high * factors[:, None]
    variance, laplace = (lines.noise * factors) ** 2, lines.laplace * factors
    totals = Totals(sizes, low, high, variance, laplace, lines.grouping, lines.distribution, link=link)
    _refuse(lines, totals, (low > high).any(axis=1), "that is above its `upper`.")
    if link == LOGIT:
        totals = _checked_counts(lines, totals)
    elif low.shape[1] > 1:
        raise InputError(f"The totals have {low.shape[1]} columns. Give one amount, or fit a model to each.")
    _check_agreement(lines.membership, totals, is_whole=~lines.is_mean & np.isclose(sizes, held))
    if held.sum() > 1.05 * sizes.sum():
        message = (
            f"The bags hold {held.sum():.10g} rows, but their stated sizes add up to {sizes.sum():.10g}. "
        )
        warnings.warn(message + "The totals are scaled up to fit. Are they of these rows?", BagWarning, 5)
    present = np.flatnonzero(held)
    totals = totals.take(present)
    return totals if np.allclose(totals.sizes, held[present], 1e-9) else totals.shared(held[present])


def _checked_counts(lines: Lines, totals: Totals) -> Totals:
    """With one output for two classes, and no range past what the rows allow."""
    sizes, low, high, exact = totals.sizes, totals.low, totals.high, totals.noise == 0
    slack = np.where(lines.is_mean, _ROUNDING_OF_PROPORTIONS * sizes + (sizes == 0), _ROUNDING * (1 + sizes))
    if found := find_impossible(low, high, sizes, totals.variance, totals.laplace, slack):
        beyond = "" if exact[found.bag] else ", by more than the stated noise explains"
        cause = " ".join([f"{_PROBLEMS[found.problem]}{beyond}.", *(_CURES[cause] for cause in found.causes)])
        if found.bag < 0:
            raise InputError(
                f"The bags have {sizes.sum():.10g} rows and counts of {found.value:,.0f} in all: {cause}"
            )
        if found.is_certain:
            raise InputError(_described(lines, totals, found.bag, cause))
        warnings.warn(_described(lines, totals, found.bag, cause), stacklevel=6)
    is_plain = low.shape[1] == 1 and (low == high).all() and exact.all() and not lines.is_mean.any()
    if is_plain and high.max() <= 1 < sizes.min():
        cure = "these look like proportions. Pass them as `proportions`, or multiply each by its bag's size."
        _refuse(lines, totals, (low % 1 > 0)[:, 0], cure)
    if low.shape[1] == 2:
        low, high = positive_range(sizes[:, None], low, high)
    ranged = low < high
    low, high = (np.where(ranged, np.clip(end, 0, sizes[:, None]), end) for end in (low, high))
    return replace(totals, low=low, high=high, overdispersion=np.zeros(1))


def _described(lines: Lines, totals: Totals, bag: int, cause: str) -> str:
    shown = ", ".join(f"{count:.10g}" for count in totals.low[bag])
    noun = "counts" if totals.link == LOGIT else "a total of"
    return f"Bag {lines.ids.tolist()[bag]!r} has {totals.sizes[bag]:.10g} rows and {noun} {shown}: {cause}"


def _refuse(lines: Lines, totals: Totals, faulty: np.ndarray, cause: str) -> None:
    if faulty.any():
        raise InputError(_described(lines, totals, int(np.argmax(faulty)), cause))


def _check_agreement(membership: sparse.csr_array, totals: Totals, is_whole: np.ndarray) -> None:
    """Groupings whose bags hold the same rows, each as often, must have the same grand total."""
    groupings = [totals.grouping == grouping for grouping in np.unique(totals.grouping)]
    by_rows: dict[bytes, list[tuple[int, Sums]]] = {}
    for number, bags in enumerate(groupings if len(groupings) > 1 else ()):
        if not is_whole[bags].all():
            continue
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
                warnings.warn(message, stacklevel=6)
