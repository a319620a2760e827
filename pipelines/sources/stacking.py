"""`data.stack`: one weighted row for each line of a wide table and each of its stacked columns."""

import numpy as np
import pyarrow as pa

from pipelines.config.sections import Stack
from pipelines.sources.cells import faults_of, parse_weights
from pipelines.sources.source import RawTable

_ROUNDING = 0.005
"""The rounding error of a proportion that is printed with two digits."""


def stacked(raw: RawTable, stack: Stack, decimal: str | None, key: str) -> tuple[RawTable, np.ndarray]:
    """The rows, each line's together, and their weights."""
    table, faults, numbers = raw.table, list(raw.faults), []

    for name in stack.read_columns:
        parsed = parse_weights(table[name], decimal, key)
        numbers.append(parsed.value)
        faults += faults_of(raw, name, parsed.unreadable)
    weights = np.column_stack(numbers[: len(stack.columns)])
    if stack.times:
        if (rows := weights.sum(axis=1) > 1 + _ROUNDING * len(stack.columns)).any():
            cause = "and the other stacked cells add up to over 1, but `times` needs proportions"
            faults += faults_of(raw, stack.columns[0], {cause: rows})
        weights = weights * numbers[-1][:, None]
    lines, kinds = np.divmod(np.arange(weights.size), len(stack.columns))
    table = table.take(lines).append_column(stack.into, pa.array(stack.columns).take(kinds))
    return RawTable(table, raw.lines[lines], faults), weights.ravel()
