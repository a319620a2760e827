"""The greedy search: add the grouping that leaves the least uncertainty, until the budget is spent."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import combinations

import numpy as np

from llp_core.encoding.bands import Bands
from llp_core.errors import InputError
from llp_core.planning.advice import AdvisedReport, Budget, Plan
from llp_core.planning.information import Design
from llp_core.planning.keys import Grouping, Key, groups_of, is_line, round_cuts
from llp_core.planning.sample import Lines, PlanningRows

_BAND_COUNTS = (100, 32, 20, 14, 10, 7, 5, 4, 3, 2)
_MOST_BANDS = 32
_PAIRED_COLUMNS, _EXTENDED_PAIRS = 32, 8
_LEAST_GAIN = 1e-6
_NEARLY_ALL = 0.95
_KEPT_MATRICES = 2048

Names = tuple[str, ...]
Gain = Callable[[Grouping], float]
Scored = tuple[float, Grouping]


def advise(
    sample: PlanningRows,
    columns: Sequence[str],
    budget: Budget,
    count_lines: Callable[[Grouping], int | None],
    held: Sequence[Lines] = (),
    bands: Mapping[str, Bands] | None = None,
    taken: Collection[str] = (),
) -> Plan:
    """The best groupings by one, two or three of `columns`.

    Args:
        count_lines: A grouping's lines among all the rows, or None if it is over the budget.
        held: The reports that there are already.
        bands: The bands that have a name already. Their columns are not cut in another way.
        taken: Names that new bands may not have.
    """
    names = {Key(one.source, tuple(one.cuts)): name for name, one in (bands or {}).items()}
    search = _Search(sample, columns, budget, cache(count_lines), held, list(names))
    chosen: list[Grouping] = []
    while len(chosen) < budget.reports and (best := search.best_beside(chosen)):
        chosen.append(best)
    if not chosen:
        raise InputError(
            f"No grouping by {', '.join(map(repr, columns[:10]))} has from 2 to {budget.max_lines:,} groups "
            f"of {budget.min_size:,} rows or more and tells anything {'new ' * bool(held)}about the "
            "features. Allow other columns, more lines or smaller groups."
        )
    reports: list[AdvisedReport] = []
    for place, grouping in enumerate(chosen):
        gain = search.gain_beside(chosen[:place])
        for key in grouping:
            if key.cuts and key not in names:
                names[key] = _free_name(f"{key.column}_band", {*taken, *columns, *names.values()})
        keys = tuple(names.get(key, key.column) for key in grouping)
        banded = {names[key]: Bands(key.column, key.cuts) for key in grouping if key.cuts}
        reports.append(AdvisedReport(keys, search.count_lines(grouping) or 0, gain(grouping), banded))
    return Plan(tuple(reports), budget)


def sample_lines(groups: np.ndarray, sample: PlanningRows, budget: Budget) -> Lines:
    """The groups that are large enough to be lines. One row of a sample is no evidence of that."""
    listed = is_line(np.bincount(groups, sample.weights) / sample.fraction, budget.min_size)
    if sample.fraction < 1:
        listed &= np.bincount(groups) > 1
    line = np.where(listed, np.cumsum(listed) - 1, -1)
    return Lines(line[groups], np.full(np.count_nonzero(listed), budget.noise**2))


@dataclass
class _Search:
    sample: PlanningRows
    columns: Sequence[str]
    budget: Budget
    count_lines: Callable[[Grouping], int | None]
    held: Sequence[Lines]
    named_bands: Sequence[Key]

    def __post_init__(self) -> None:
        self.design = Design.of(self.sample)
        self.known = sum(map(self.design.information, self.held), np.zeros_like(self.design.second_moment))
        self.information = lru_cache(_KEPT_MATRICES)(lambda one: self.design.information(self.lines_of(one)))
        self.sampled_lines = cache(lambda grouping: len(self.lines_of(grouping).noise))
        self.key = cache(self._key)
        self.text = cache(lambda key: key.of(self.sample.columns))
        self.lines_of = lru_cache(1)(self._lines_of)

    def gain_beside(self, chosen: Sequence[Grouping]) -> Gain:
        """The fraction of the uncertainty left by the held and `chosen` reports that a grouping removes."""
        known = sum(map(self.information, chosen), self.known)
        remaining = max(self.design.uncertainty(known), _LEAST_GAIN)

        def gain(grouping: Grouping) -> float:
            left = self.design.uncertainty(known + self.information(grouping))
            return 1 - left / remaining if remaining > _LEAST_GAIN else 0.0

        return gain

    def best_beside(self, chosen: Sequence[Grouping]) -> Grouping | None:
        """Tries every column, the pairs of the best columns, and the most promising pairs with a third."""
        fixed = {key.column: key for keys in (self.named_bands, *chosen) for key in keys if key.cuts}
        refused: set[Grouping] = set()
        score = partial(self._best_bands, gain_of=self.gain_beside(chosen), fixed=fixed, refused=refused)
        scored: dict[Names, Scored] = {(name,): score((name,)) for name in self.columns}
        best_columns = sorted(self.columns, key=lambda name: -scored[name,][0])[:_PAIRED_COLUMNS]
        columns = [name for name in self.columns if name in best_columns]
        pairs: dict[Names, Scored] = {pair: score(pair) for pair in combinations(columns, 2)}
        extended = self._promising(pairs)
        triples = (one for one in combinations(columns, 3) if not extended.isdisjoint(combinations(one, 2)))
        scored |= pairs | {triple: score(triple) for triple in triples}
        others = [*self.held, *map(self.lines_of, chosen)]
        while True:
            # Of equal gains the first wins, so a column that splits no group is not added.
            names = max(scored, key=lambda names: round(scored[names][0], 6))
            gain, grouping = scored[names]
            if gain < _LEAST_GAIN:
                return None
            is_new = not any(_follows_from(self.lines_of(grouping), other) for other in others)
            if is_new and (self.count_lines(grouping) or 0) > 1:
                return grouping
            refused.add(grouping)
            scored[names] = score(names)

    def _promising(self, pairs: Mapping[Names, Scored]) -> set[Names]:
        """The best pairs, and the best of those that leave room in the budget for a third column."""
        ranked = sorted((pair for pair in pairs if pairs[pair][0]), key=lambda pair: -pairs[pair][0])
        most = self.budget.max_lines / 2
        roomy = [pair for pair in ranked if self.sampled_lines(pairs[pair][1]) <= most]
        return {*ranked[:_EXTENDED_PAIRS], *roomy[:_EXTENDED_PAIRS]}

    def _best_bands(
        self, names: Names, gain_of: Gain, fixed: Mapping[str, Key], refused: set[Grouping]
    ) -> Scored:
        """From the finest bands that fit the budget to coarser ones, for as long as that gains."""

        def key(name: str, bands: int) -> Key:
            own = self.key(name, bands)
            return fixed.get(name, own) if own.cuts else own

        best: Scored = (0.0, ())
        for grouping in dict.fromkeys(tuple(key(name, bands) for name in names) for bands in _BAND_COUNTS):
            if grouping in refused or not 1 < self.sampled_lines(grouping) <= self.budget.max_lines:
                continue
            gain = gain_of(grouping)
            if gain <= best[0] and best[1]:
                break
            best = max(best, (gain, grouping), key=lambda one: one[0])
        return best

    def _key(self, name: str, bands: int) -> Key:
        columns = self.sample.columns
        if name not in columns.numbers or (
            name in columns.texts and len(columns.texts[name].values) <= bands
        ):
            return Key(name)
        cuts = round_cuts(columns.numbers[name], min(bands, _MOST_BANDS))
        return Key(name, cuts or (() if name in columns.texts else (0,)))

    def _lines_of(self, grouping: Grouping) -> Lines:
        return sample_lines(groups_of(list(map(self.text, grouping))), self.sample, self.budget)


def _follows_from(own: Lines, other: Lines) -> bool:
    """Whether a report only repeats or adds up the lines of another. Its information would count twice."""
    both = (own.of_row >= 0) & (other.of_row >= 0)
    if both.sum() < _NEARLY_ALL * np.sum(own.of_row >= 0):
        return False
    cells = len(np.unique(other.of_row[both] * len(own.noise) + own.of_row[both]))
    is_coarser = cells == len(np.unique(other.of_row[both]))
    # A sum of noisy lines is noisier than one line, so under noise a coarser report is still worth having.
    return is_coarser and (cells == len(np.unique(own.of_row[both])) or not other.noise.any())


def _free_name(name: str, taken: Collection[str]) -> str:
    names = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(one for one in names if one not in taken)
