"""Estimates as a table with a line for each subgroup and class, and what to warn its reader of."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from llp_core.encoding.columns import as_text
from llp_core.encoding.encoders import Encoding, Vocabulary
from llp_core.errors import InputError
from llp_core.inference.among import among, has_nobody
from llp_core.inference.estimates import LITTLE_FROM_TOTALS, Estimates, Rates
from llp_core.inference.fit import Fit
from llp_core.inference.joint import Comparisons, compare, draw, largest
from llp_core.inference.priors import Relation

CLASS, LARGEST = "class", "largest"
_NAMED_SUBGROUPS, _NAMED_VALUES = 3, 20
_MOST_DOUBT = 10


def relation_of(by: Collection[str], encoding: Encoding, fit: Fit) -> Relation:
    """A fit that leaves effects out may have left out those of `by`."""
    categories = {encoder.column for encoder in encoding.slotted if isinstance(encoder, Vocabulary)}
    if by and not (fit.keeps_every_effect and set(by) <= {*categories, *encoding.number_columns}):
        return "other"
    return "features" if len(by) > 1 else "category" if set(by) <= categories else "number"


@dataclass(frozen=True)
class Question:
    level: float = 0.9
    versus: Any = None
    """Each subgroup is compared with the one that has this value in the last key, and is otherwise alike."""
    population: bool = False
    """Whether the rates are of the population that the rows are drawn from, and not of these very rows."""
    among: Sequence[Any] | None = None
    """Each rate is a share of the rows that are in these classes."""
    doubt: float = 1.0
    """The factor on the allowance for confounding."""

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(f"The level is {self.level}. Give a number between 0 and 1, such as 0.9.")
        if not 0 <= self.doubt <= _MOST_DOUBT:
            raise InputError(
                f"The doubt is {self.doubt}. Give a number from 0, which assumes no confounding, to "
                f"{_MOST_DOUBT}. The default is 1."
            )

    def chosen(self, classes: np.ndarray) -> np.ndarray:
        """The positions in `classes` of those that get a line. An amount has one class, with no name."""
        if self.among is None:
            return np.arange(len(classes) == 2, len(classes))
        if len(classes) == 1:
            raise InputError("among names classes, and this model is of an amount. Leave it out.")
        names = [self.among] if np.isscalar(self.among) else self.among
        matches = (_matching(pd.Series(classes), name, "among", "no class") for name in names)
        chosen = pd.unique(np.array([match.argmax() for match in matches], int))
        if len(chosen) < 2:
            raise InputError(
                "among needs two classes or more, such as all the candidates. "
                f"The classes are {_listed(pd.Series(classes))}."
            )
        return chosen

    def asked(self, rates: Rates, classes: np.ndarray) -> tuple[Rates, np.ndarray, np.ndarray]:
        """The rates that this asks for, their classes, and for each subgroup whether it has no such rate."""
        chosen, is_empty = self.chosen(classes), np.zeros(len(rates.rate), bool)
        if self.among is not None:
            rates, is_empty = among(rates, chosen), has_nobody(rates, chosen)
        return rates.in_population() if self.population else rates, classes[chosen], is_empty


def key_names(by: Sequence[str]) -> list[str]:
    """The table's names for the columns `by`. One that the table uses itself, such as `class`, gets `by_`."""
    names, own = [], {CLASS, LARGEST, *(column.name for column in (*fields(Estimates), *fields(Comparisons)))}
    for name in by:
        renamed = name
        while renamed in own or (renamed != name and renamed in by):
            renamed = f"by_{renamed}"
        names.append(renamed)
    return names


def estimates_table(
    rates: Rates, keys: pd.DataFrame, classes: np.ndarray, question: Question
) -> tuple[pd.DataFrame, list[str]]:
    """The table and its warnings. `keys` has a line for each subgroup, and `classes` names every class."""
    rates, classes, is_empty = question.asked(rates, classes)
    estimates = rates.estimates(question.level)
    columns = dict(vars(estimates)) | ({LARGEST: largest(rates)} if len(classes) > 1 else {})
    if question.versus is not None:
        others = counterparts(keys, question.versus)
        columns |= vars(compare(rates, np.where(is_empty[others], -1, others), question.level))
    rows, fragile = np.repeat(columns.pop("rows"), len(classes)), estimates.fragile & ~is_empty[:, None]
    figures = {name: np.where(is_empty[:, None], np.nan, one).ravel() for name, one in columns.items()}
    table = _line_names(keys, classes).assign(rows=rows, **figures | {"fragile": fragile.ravel()})
    is_uninformed = fragile & (estimates.from_totals < LITTLE_FROM_TOTALS)
    warnings = []
    if (is_disputed := fragile & rates.is_disputed).any():
        own_rows = bool(rates.subgroups.members.nnz)
        warnings.append(_dispute_warning(estimates, is_disputed, keys, classes, own_rows))
    if is_uninformed.any():
        warnings.append(_ignorance_warning(is_uninformed, keys))
    return table, warnings


def draws_table(
    rates: Rates, keys: pd.DataFrame, classes: np.ndarray, question: Question, count: int, seed: int | None
) -> pd.DataFrame:
    """The columns are named by the keys, and by the class if there are many."""
    rates, classes, is_empty = question.asked(rates, classes)
    names = _line_names(keys, classes)
    if len(classes) == 1 and not keys.columns.empty:
        names = names.drop(columns=CLASS)
    columns = pd.MultiIndex.from_frame(names) if names.shape[1] > 1 else pd.Index(names.iloc[:, 0])
    drawn = np.where(is_empty[:, None], np.nan, draw(rates, count, seed))
    return pd.DataFrame(drawn.reshape(count, -1), columns=columns)


def _line_names(keys: pd.DataFrame, classes: np.ndarray) -> pd.DataFrame:
    """The keys and the class, for each subgroup and class."""
    lines = keys.iloc[np.repeat(np.arange(len(keys)), len(classes))].reset_index(drop=True)
    named = lines.set_axis(key_names(list(map(str, keys))), axis=1)
    return named.assign(**{CLASS: np.tile(classes, len(keys))})


def counterparts(keys: pd.DataFrame, value: Any) -> np.ndarray:
    """For each subgroup, the number of the one to compare it with, or -1."""
    if keys.columns.empty:
        raise InputError("versus compares subgroups, so it needs `by`.")
    what = f"no value of the last column in `by`, {keys.columns[-1]!r}"
    is_chosen = _matching(keys.iloc[:, -1], value, "versus", what)
    rest = [np.zeros(len(keys)), *(column.to_numpy() for _, column in keys.iloc[:, :-1].items())]
    chosen = pd.Series(np.where(is_chosen, np.arange(len(keys)), -1))
    return chosen.groupby(rest, dropna=False, sort=False).transform("max").to_numpy()


def _matching(values: pd.Series, value: Any, argument: str, what: str) -> np.ndarray:
    """Which `values` are spelled as `value` is, or failing that differ from it in case alone."""
    spelled, wanted = (
        as_text(one).strings().to_pandas()
        for one in (values.astype(object), pd.Series([value], dtype=object))
    )
    is_chosen = spelled == wanted[0]
    if not is_chosen.any() and spelled[alike := spelled.str.lower() == wanted[0].lower()].nunique() == 1:
        is_chosen = alike
    if not is_chosen.any():
        raise InputError(f"{argument} is {value!r}, which is {what}. The choices are {_listed(values)}.")
    return is_chosen.to_numpy()


def _listed(values: pd.Series) -> str:
    return ", ".join(map(repr, values.astype(object).unique()[:_NAMED_VALUES]))


def subgroup_names(keys: pd.DataFrame) -> list[str]:
    values = keys.astype(object).fillna("").to_numpy()
    return [" / ".join(str(value) or "(missing)" for value in line) or "all rows" for line in values]


def _ignorance_warning(is_uninformed: np.ndarray, keys: pd.DataFrame) -> str:
    subgroups = np.flatnonzero(is_uninformed.any(axis=1))
    examples = ", ".join(map(repr, subgroup_names(keys.iloc[subgroups[:_NAMED_SUBGROUPS]])))
    return (
        f"The totals say little of {len(subgroups):,} of {len(keys):,} subgroups, such as {examples}, so "
        "their rates are fragile: the intervals come mostly from what is assumed. A report whose bags differ "
        "more in these subgroups would help, as would larger subgroups."
    )


def _dispute_warning(
    estimates: Estimates, is_disputed: np.ndarray, keys: pd.DataFrame, classes: np.ndarray, own_rows: bool
) -> str:
    gaps = np.abs(estimates.rate - estimates.neighbourhood) * is_disputed
    count = np.count_nonzero(gaps.max(axis=1))
    worst, examples = np.argsort(-gaps.max(axis=1), kind="stable")[: min(count, _NAMED_SUBGROUPS)], []
    for subgroup, name in zip(worst, subgroup_names(keys.iloc[worst]), strict=True):
        place = subgroup, gaps[subgroup].argmax()
        of_class = f", class {classes[place[1]]}," if len(classes) > 1 else ""
        examples.append(
            f"{name!r}{of_class} has {estimates.rate[place]:.3g} against {estimates.neighbourhood[place]:.3g}"
        )
    rival = "the neighbourhood estimate, which fits the totals as well" if own_rows else "the overall rate"
    return (
        f"The rates of {count:,} of {len(keys):,} subgroups are fragile: they lie far from {rival} "
        f"({'; '.join(examples)}). They assume that features act within bags about as they do between bags, "
        "and the intervals allow for the difference that is usual in real groups. If something else sets "
        "these bags apart, the truth may be anywhere within the bounds. Labels for a random sample of the "
        "rows would settle it."
    )
