"""The kind of each column of a table in memory: as the user states it, or else by the one rule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llp_core.encoding.kinds import Profile, guess_kind, is_plainly_numeric, time_parts
from llp_core.encoding.parsing import is_list
from llp_core.encoding.spelling import date_order
from llp_core.encoding.times import TimePart
from llp_core.errors import InputError
from llp_core.estimators.frames import arrow_column
from llp_core.settings import FeatureSettings

KINDS = "categorical", "numeric", "standardised", "hashed", "text", "lists", "vectors", "time", "unused"
_SAMPLED_ROWS, _SAMPLED_BYTES, _FIRST_ROWS, _RUNS = 200_000, 8 << 20, 1000, 20


@dataclass(frozen=True)
class TableKinds:
    by_column: dict[str, str] = field(default_factory=dict)
    times: dict[str, TimePart] = field(default_factory=dict)
    """The categorical columns that are derived from the times, by name."""
    dates: str | None = None
    """Whether the day or the month comes first in `01/02/2024`, if the table shows that."""
    cautions: tuple[str, ...] = ()

    def named(self, kind: str) -> tuple[str, ...]:
        return tuple(name for name, own in self.by_column.items() if own == kind)

    @property
    def categorical(self) -> tuple[str, ...]:
        """With the parts of each time, in its place."""
        parts = [(part.source, name) for name, part in self.times.items()]
        found = (
            [name] if kind == "categorical" else [part for source, part in parts if source == name]
            for name, kind in self.by_column.items()
        )
        return tuple(name for names in found for name in names)

    @staticmethod
    def of(
        table: Any,
        stated: Mapping[Any, str] | None = None,
        weights: np.ndarray | None = None,
        base_score: str | None = None,
        flags_are_numbers: bool = False,
    ) -> TableKinds:
        """The columns of an array or a sparse matrix are numbers. A flag is a number with two values."""
        labels = list(getattr(table, "columns", range(table.shape[1])))
        names = list(map(column_name, labels))
        given = _checked(stated, names) | dict.fromkeys(filter(None, [base_score]), "numeric")
        if not isinstance(table, pd.DataFrame):
            return TableKinds(dict.fromkeys(names, "numeric") | given)
        kinds, times, reasons = {}, dict[str, TimePart](), {}
        samples = {}
        for name, (_, column) in zip(names, table.items(), strict=True):
            if name in given and given[name] != "time":
                kinds[name] = given[name]
            elif (
                name not in given
                and column.dtype in (np.float64, np.float32)
                and is_plainly_numeric(name, column.to_numpy()[:_FIRST_ROWS])
            ):
                kinds[name] = "numeric"
            else:
                kinds[name], samples[name] = "", _sample(column)
        written = (cells[:_FIRST_ROWS] for cells, _ in samples.values() if "string" in str(cells.type)[:12])
        dates = date_order({cell for cells in written for cell in cells.unique().drop_null().to_pylist()})
        for label, name in zip(labels, names, strict=True):
            if name not in samples:
                continue
            cells, rows = samples[name]
            if pa.types.is_nested(cells.type) and not is_list(cells.type):
                kinds[name] = "unused"
                reasons[name] = (
                    f"The column {name!r} is left out: maps and nested lists cannot be read. Flatten it."
                )
                continue
            # A column's number says nothing of what it holds, although `x3` in a file's header does.
            profile = Profile.read(name if isinstance(label, str) else "", cells, dates, ".", "X")
            if weights is not None:
                profile = replace(profile, weights=np.ceil(weights[rows]))
            kind, reason = ("time", "") if name in given else guess_kind(profile, len(rows) == len(table))
            is_flag = (
                profile.numbers is not None
                and profile.distinct <= 2
                and not pa.types.is_dictionary(cells.type)
            )
            kinds[name] = "numeric" if kind == "categorical" and is_flag and flags_are_numbers else kind
            if kind == "time":
                times |= time_parts(replace(profile, name=name), {*names, *times})
            elif kind == "unused":
                reasons[name] = _left_out(name, reason, profile)
        if set(kinds.values()) == {"unused"}:  # the model can still learn the overall rate
            kinds |= {
                name: "categorical" for name in reasons if not pa.types.is_nested(samples[name][0].type)
            }
        if set(kinds.values()) == {"unused"}:
            raise InputError(" ".join(["X has no column to learn from.", *reasons.values()]))
        return TableKinds(kinds, times, dates, tuple(reasons.values()))


def column_name(label: Any) -> str:
    return f"x{label}" if isinstance(label, int) else str(label)


def _checked(stated: Any, names: list[str]) -> dict[str, str]:
    if not isinstance(stated or {}, Mapping):
        raise InputError(f"kinds is {stated!r}. Give it as {{'user': 'categorical', 'title': 'text'}}.")
    kinds = {column_name(label): kind for label, kind in (stated or {}).items()}
    for name, kind in kinds.items():
        if name not in names:
            raise InputError(f"kinds names {name!r}, but the features of X are {names[:30]}.")
        if kind not in KINDS:
            raise InputError(f"kinds gives {name!r} the kind {kind!r}. Use one of {', '.join(KINDS)}.")
    return kinds


def _sample(column: pd.Series) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Cells from all over the column, fewer where they are long; and their positions."""
    first = arrow_column(column.iloc[:_FIRST_ROWS])
    most = int(np.clip(_SAMPLED_BYTES * len(first) / max(first.nbytes, 1), _FIRST_ROWS, _SAMPLED_ROWS))
    most = _SAMPLED_ROWS if pa.types.is_dictionary(first.type) else most
    rows = np.arange(len(column))
    if len(rows) > most and is_list(first.type):  # to pick single rows, Arrow would copy the whole column
        starts = np.linspace(0, len(rows) - most // _RUNS, _RUNS, dtype=int)
        rows = np.add.outer(starts, np.arange(most // _RUNS)).ravel()
        column = pd.concat([column.iloc[start : start + most // _RUNS] for start in starts])
    elif len(rows) > most:
        column = column.iloc[rows := np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
    return arrow_column(column), rows


def _left_out(name: str, reason: str, profile: Profile) -> str:
    least = FeatureSettings().min_count
    if 0 < profile.counts.max() < least and not profile.doubt:
        reason = f"no value of {name!r} occurs {least} times"
    return f"The column {name!r} is left out: {reason}. To use it, state its kind in `kinds`."
