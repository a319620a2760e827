"""Whether published counts can be true, given their bags' sizes, their noise and one another.

The pipeline and the Python API share these rules, and each words the cures for its own settings.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from llp_core.laws.law import reach, where_law

Cause = Literal["sentinel", "amount", "scale", "missing class", "shared rows", "noise"]
Problem = Literal["negative", "above size", "classes short", "classes over"]

_GROSS_GAP = 0.2
SENTINELS = (
    *(-int(digit * length) for digit in "123456789" for length in range(2, 13)),
    *(int("9" * length) for length in range(3, 13)),
)
"""Numbers that publishers write where they have no figure, such as -666666666 and 9999."""


@dataclass(frozen=True)
class Impossible:
    """The first count that no labelling of its bag's rows gives, with what would explain all like it."""

    bag: int
    value: float
    problem: Problem
    causes: tuple[Cause, ...]
    """`noise` stands for noise that is not stated, or is larger than stated."""
    is_certain: bool
    """Otherwise it is only very unlikely under the stated noise."""


def find_impossible(
    low: np.ndarray,
    high: np.ndarray,
    sizes: np.ndarray,
    noise: np.ndarray,
    law: np.ndarray | str,
    slack: np.ndarray | float = 0.0,
    lists_every_class: bool = True,
    may_lack_lines: bool = False,
) -> Impossible | None:
    """`low` and `high` are [bags, classes]. A size may be NaN. `slack` is a count's rounding error.

    `noise` is the variance of each bag's noise, and `law` names its law.
    """
    classes = low.shape[1]
    slack = slack + 1e-9 * (1 + np.nan_to_num(sizes))
    error = reach(law, noise, low.size)
    # A publisher may round a noisy count to a whole number.
    each = (slack + error + 0.5 * (error > 0))[:, None]
    # A publisher that shows no negative figure may have hidden, dropped or raised the lower ones. Those
    # that it shows are then the ones that noise took past its threshold, by about a standard deviation.
    lowest = np.min(low, initial=np.inf, where=low == high)
    is_selected = (error > 0) & (0 <= lowest < np.inf) & ~where_law(np.asarray(law, object), "is_bounded")
    is_selected &= may_lack_lines or lowest == 0 or bool(np.any(low < high))
    ceiling = np.where(is_selected, np.clip(lowest, sizes, sizes + error), sizes)
    below, above = -high, low - ceiling[:, None]
    least, most = np.where(np.isinf(low), 0, low).sum(axis=1), high.sum(axis=1)
    noise_of_sum = reach(law, classes * noise, len(low), classes)
    summed = (classes * (2 * slack + 0.5 * (error > 0)) + noise_of_sum)[:, None]

    raised = is_selected * (ceiling - sizes + np.sqrt(noise)) * np.sum(low > 0, axis=1).clip(1)
    checks: list[tuple[Problem, np.ndarray, np.ndarray, np.ndarray]] = [
        ("negative", high, below, each),
        ("above size", low, above, each),
    ]
    if classes > 1:
        checks.append(("classes over", least[:, None], (least - sizes - raised)[:, None], summed))
    if classes > 1 and lists_every_class:
        checks.append(("classes short", most[:, None], (sizes - most)[:, None], summed))
    unlikely = None
    for problem, values, excess, allowed in checks:
        if not (beyond := excess > allowed).any():
            continue
        certain = beyond & ((error == 0)[:, None] | (excess > 2 * allowed))
        if not certain.any() and beyond.sum() >= max(3, beyond.size / 10):
            certain = beyond
        bag, column = np.argwhere(certain if certain.any() else beyond)[0]
        if problem in ("negative", "above size"):
            causes = _causes_of_outlier(values[beyond], low, sizes, below, above)
        else:
            causes = _causes_of_mismatch(problem, least - sizes, sizes - most, summed[:, 0], sizes)
        found = Impossible(int(bag), float(values[bag, column]), problem, causes, bool(certain.any()))
        if found.is_certain:
            return found
        unlikely = unlikely or found
    return _too_large_together(low, sizes + raised, noise, law, slack) or unlikely


def _too_large_together(
    low: np.ndarray, sizes: np.ndarray, noise: np.ndarray, law: np.ndarray | str, slack: np.ndarray
) -> Impossible | None:
    """Large noise can hide an excess in each count, but not in their sum, which stands as bag -1."""
    known = np.isfinite(sizes) & np.isfinite(low).all(axis=1)
    if not known.any():
        return None
    total = low[known].sum(axis=0).max()
    error = reach(law, noise[known].sum(), 1, known.sum()).max()
    if total - sizes[known].sum() <= 1.5 * error + slack[known].sum():
        return None
    return Impossible(-1, float(total), "above size", ("amount", "scale"), True)


def _causes_of_outlier(
    outliers: np.ndarray, low: np.ndarray, sizes: np.ndarray, below: np.ndarray, above: np.ndarray
) -> tuple[Cause, ...]:
    """Noise errs to both sides, by amounts that differ and are not enormous. Other causes do not."""
    distinct = np.unique(outliers)
    if np.isin(distinct.round(6), SENTINELS).all():
        return ("sentinel",)
    deepest, highest = (np.max(excess, initial=0, where=excess > 0) for excess in (below, above))
    largest_size = np.max(sizes, initial=0, where=np.isfinite(sizes))
    if outliers[0] < 0:
        is_one_code = len(distinct) == 1 and distinct[0] % 1 == 0
        is_enormous = deepest > 3 * max(30, largest_size, np.max(low, initial=0))
        if is_enormous or (is_one_code and len(outliers) > 3):
            return ("sentinel",)
        if highest > 4 * max(deepest, 3):
            return ("amount", "scale")
        return ("noise", "sentinel") if is_one_code else ("noise",)
    is_slight = not np.any(above > np.maximum(3, 0.05 * sizes)[:, None])
    is_one_sided = not deepest and np.sum(above > 0) >= 5 and np.sum(low == 0) >= 5
    if (is_slight and not is_one_sided) or deepest >= highest / 4:
        return ("noise", "amount")
    return ("scale", "amount") if np.sum(above > 0) >= np.sum(low > 0) / 2 else ("amount",)


def _causes_of_mismatch(
    problem: Problem, over: np.ndarray, short: np.ndarray, allowed: np.ndarray, sizes: np.ndarray
) -> tuple[Cause, ...]:
    """Noise leaves some sums short and others over. A missing class leaves them all short."""
    gaps, others = (over, short) if problem == "classes over" else (short, over)
    wrong, opposite = np.sum(gaps > allowed), np.sum(others > 1e-6)
    systematic: Cause = "shared rows" if problem == "classes over" else "missing class"
    if wrong > 2:
        return ("noise",) if opposite >= wrong / 4 else (systematic,)
    is_slight = not np.any(gaps > allowed + np.maximum(3, 0.02 * sizes))
    return (systematic, "noise") if is_slight else (systematic,)


@dataclass(frozen=True)
class Sums:
    """What one report says of some sets of rows: [sets, outputs] for the ends, and [sets] for the noise."""

    low: np.ndarray
    high: np.ndarray
    noise: np.ndarray
    """The variance of all the noise in each sum."""
    law: np.ndarray | str
    terms: np.ndarray | int = 1
    """How many figures each sum adds up."""

    def shown(self, position: int, output: int) -> str:
        low, high = (f"{round(end[position, output], 2):,.15g}" for end in (self.low, self.high))
        return low if low == high else f"{low} to {high}"


@dataclass(frozen=True)
class Contradiction:
    position: int
    """The set of rows on which the reports differ most."""
    output: int
    sets: int
    """How many they differ on."""
    is_gross: bool
    """Too large a difference to come from a late correction or a few stray rows."""


def find_contradiction(first: Sums, second: Sums) -> Contradiction | None:
    """Where two reports on the same sets of rows differ by more than their ranges and noise allow."""
    gaps = np.maximum(first.low - second.high, second.low - first.high)
    ends = np.abs([first.low, first.high, second.low, second.high])
    magnitude = np.max(ends, axis=0, initial=0, where=np.isfinite(ends))
    error = np.hypot(*(reach(sums.law, sums.noise, gaps.size, sums.terms) for sums in (first, second)))
    excess = gaps - error[:, None] - 1e-6 * (1 + magnitude)
    if not (differ := (excess > 0).any(axis=1)).any():
        return None
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    is_gross = excess[worst] > max(_GROSS_GAP * magnitude[worst], 3 * np.sqrt(magnitude[worst]))
    return Contradiction(int(worst[0]), int(worst[1]), int(differ.sum()), bool(is_gross))
