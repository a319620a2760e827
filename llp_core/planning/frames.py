"""`plan` for a table in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.parsing import as_strings, parse_numbers, with_struct_fields
from llp_core.errors import InputError
from llp_core.estimators.columns import read_columns
from llp_core.estimators.frames import arrow_column, as_table, read_weights
from llp_core.estimators.kinds import TableKinds
from llp_core.planning.advice import Budget, Plan
from llp_core.planning.keys import FEW_NUMBERS, count_lines, groups_of
from llp_core.planning.sample import SAMPLE_ROWS, PlanningRows, label_variance
from llp_core.planning.search import advise, sample_lines


def plan(
    X: Any,
    columns: Sequence[str] | None = None,
    *,
    reports: int = 3,
    max_lines: int = 400,
    min_size: int = 20,
    rate: float = 0.2,
    noise: float = 0.0,
    held: Sequence[Sequence[str]] = (),
    features: Sequence[str] | None = None,
    sample_weight: Any = None,
    model: Any = None,
    random_state: int | None = 0,
) -> Plan:
    """The reports that would teach most about the rows `X`, a pandas, polars or Arrow table.

    Args:
        columns: Those that a report may group by. Unset: all but text, lists and vectors. Numbers may be
            cut into bands.
        reports: How many reports to advise.
        max_lines: The most lines in each. A group of fewer than `min_size` rows gets no line.
        rate: A guess at the proportion of rows that are positive.
        noise: The standard deviation of the noise on each total.
        held: The key columns of each report that you have already, under the same `min_size` and `noise`.
        features: The columns that the model will see. Unset: all.
        sample_weight: How many like rows each row stands for.
        model: A classifier fitted to earlier reports. Its probabilities for `X` take the place of `rate`.

    >>> random = np.random.default_rng(0)
    >>> rows = pd.DataFrame({"age": random.integers(18, 80, 5000), "day": random.choice(list("MTWF"), 5000)})
    >>> plan(rows, features=["age"], reports=1, max_lines=4).sections()["derived"]
    {'age_band': {'from': 'age', 'cuts': [34, 50, 65]}}
    """
    budget, table = Budget(reports, max_lines, min_size, noise), with_struct_fields(_as_arrow(X))
    if not len(table):
        raise InputError("X has no rows.")
    given = read_weights(sample_weight, X)
    features = _names("features", features, table)
    named = list(dict.fromkeys([*_names("columns", columns, table), *features]))
    frame = as_table(table.select(named))
    kinds = TableKinds.of(frame, weights=given)
    wide = [name for kind in ("text", "lists", "vectors") for name in kinds.named(kind)]
    columns = _names(
        "columns",
        [name for name in table.column_names if name not in wide] if columns is None else columns,
        table,
    )
    held = [_names("held", keys, table) for keys in held]
    as_text = {name for keys in held for name in keys}
    rows = _columns_of(table, {*columns, *as_text, *(set(features) - set(wide))}, as_text, kinds)
    weights = np.ones(rows.rows) if given is None else given
    present = np.flatnonzero(weights)
    chosen = np.sort(np.random.default_rng(random_state).permutation(present)[:SAMPLE_ROWS])
    variances = np.full(len(chosen), label_variance(rate))
    if model is not None:
        probabilities = model.predict_proba(X)[chosen]
        variances = np.mean(probabilities * (1 - probabilities), axis=1)
    some = Columns.from_arrow(rows.take(chosen).to_arrow(dictionaries=False))
    several = read_columns(frame.iloc[chosen], (), kinds=kinds)
    some = replace(some, lists=several.lists, vectors=several.vectors)
    sample = PlanningRows(some, features, weights[chosen], variances, len(chosen) / len(present))
    return advise(
        sample,
        columns,
        budget,
        lambda grouping: count_lines([(rows, weights)], grouping, min_size, max_lines),
        [sample_lines(groups_of([some.texts[name] for name in keys]), sample, budget) for keys in held],
        taken=table.column_names,
    )


def _as_arrow(X: Any) -> pa.Table:
    try:
        return pa.Table.from_pandas(X, preserve_index=False) if isinstance(X, pd.DataFrame) else pa.table(X)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a table with named columns, each of one type: {error}") from None


def _names(argument: str, names: Sequence[str] | None, table: pa.Table) -> list[str]:
    listed = table.column_names if names is None else [names] if isinstance(names, str) else list(names)
    if absent := [name for name in listed if name not in table.column_names]:
        raise InputError(f"{argument}: X has no column {absent[0]!r}. It has {table.column_names[:30]}.")
    if not listed:
        raise InputError(f"{argument} names no column.")
    return list(dict.fromkeys(listed))


def _columns_of(table: pa.Table, names: set[str], as_text: set[str], kinds: TableKinds) -> Columns:
    texts, numbers = {}, {}
    for name in names:
        column = arrow_column(table[name])
        if kinds.by_column.get(name) == "numeric":
            numbers[name] = parse_numbers(column, ".", "X").value
        if name in as_text or name not in numbers or len(column.unique()) <= FEW_NUMBERS:
            texts[name] = Text.of(as_strings(column).cast(pa.string()).fill_null(""))
    return Columns(len(table), texts, numbers)
