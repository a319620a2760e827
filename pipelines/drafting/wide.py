"""A wide file, with a line for each group and a column for each kind of people: `data.stack`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from llp_core.encoding.hashing import combine
from llp_core.encoding.kinds import guess_kind
from llp_core.errors import InputError
from pipelines.config.sections import Stack
from pipelines.drafting.columns import Column
from pipelines.drafting.report_figures import SIZE_NAME
from pipelines.drafting.sampling import Sample
from pipelines.sources.source import RawTable, plain_name
from pipelines.sources.stacking import stacked


def with_times(stack: Stack, columns: Mapping[str, Column]) -> Stack:
    """Proportions need the column with each line's number of people."""
    cells = np.column_stack([_numbers(columns[name]) for name in stack.columns])
    if stack.times or not (np.nanmax(cells) <= 1 and np.any(cells % 1 > 0)):
        return stack
    sizes = [
        name
        for name, one in columns.items()
        if SIZE_NAME.search(plain_name(name)) and one.numbers is not None
    ]
    if len(sizes) != 1:
        raise InputError(
            f"The columns {list(stack.columns)} look like proportions. Name the column with each line's "
            "number of people: --set data.stack.times=COLUMN."
        )
    return stack.model_copy(update={"times": sizes[0]})


def stacked_sample(sample: Sample, stack: Stack) -> tuple[Sample, np.ndarray]:
    """The rows that a run would read, and their weights."""
    wide = RawTable(pa.table(sample.columns), np.asarray(sample.lines))
    rows, weights = stacked(wide, stack, sample.layout.decimal, sample.key)
    for fault in rows.faults:
        place, value = f"{sample.path} line {fault.lines[0]}", fault.values[0].as_py()
        raise InputError(f"{place}, column {fault.column!r}: {value!r} {fault.cause}.")
    columns = {name: rows.table[name] for name in rows.table.column_names if name not in stack.read_columns}
    return replace(sample, columns=columns, lines=rows.lines), weights


def other_counts(columns: Mapping[str, Column], weights: np.ndarray, kinds: int) -> list[str]:
    """Columns that could count people of their line, or be shares of them. They may hold the answer."""
    sizes = np.repeat(weights.reshape(-1, kinds).sum(axis=1), kinds)
    figures = {name: _numbers(column) for name, column in columns.items() if column.numbers is not None}
    return [name for name, cells in figures.items() if not np.any((cells < 0) | (cells > 1.5 * sizes + 1))]


def line_keys(columns: Mapping[str, Column], taken: Sequence[str]) -> list[str]:
    """The first column that tells the lines apart, or else the fewest leading columns of text that do."""
    free = {name: one for name, one in columns.items() if name not in taken}
    names = [name for name, one in free.items() if one.numbers is None]
    ids = [name for name, one in free.items() if name not in names and guess_kind(one, True)[0] != "numeric"]
    for keys in (
        *([name] for name in names + ids),
        *((names + ids)[:end] for end in range(2, len(names + ids) + 1)),
    ):
        hashes = combine(free[name].text.hashes(ignore_case=True) for name in keys)
        if len(np.unique(hashes)) == len(hashes):
            return keys
    raise InputError("Cannot tell which columns name each line's group. Name them with --key.")


def _numbers(column: Column) -> np.ndarray:
    if column.numbers is None:
        raise InputError(f"--stack {column.name}: it is no column of numbers. {column.doubt}".strip())
    return column.text.per_row(column.numbers)
