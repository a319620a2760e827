"""A group's make-up as features of its rows: each frequent value's proportion, and each number's mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.encoders import Standardised
from llp_core.encoding.fitting import fit_standardised

_KEYS = ["group", "column", "value"]
_RELATIVE_EFFECT = 0.3
"""A make-up's usual effect over its feature's own, set on the real groups that docs/estimate.md names."""


@dataclass(frozen=True)
class MakeUp:
    """Sums by group, column and value. A number has the value null, and leaves out its missing rows."""

    sums: pa.Table
    MOST_FEATURES: ClassVar = 100
    """The most features from one column.

    A value gets one if its share of the rows is at least the inverse.
    """

    @staticmethod
    def of(groups: Text, columns: Columns, names: Sequence[str], weights: np.ndarray | None) -> MakeUp:
        """A column that is both text and number counts as a number."""
        weights, parts = np.ones(columns.rows) if weights is None else weights.astype(float), []
        for name in names:
            if name in columns.numbers:
                values, numbers = pa.nulls(columns.rows, pa.string()), columns.numbers[name]
            else:
                values, numbers = columns.texts[name].strings(), np.ones(columns.rows)
            keys = groups.strings(), pa.repeat(name, columns.rows), values
            part = pa.table([*keys, weights, weights * numbers], [*_KEYS, "rows", "total"])
            parts.append(_added_up(part.filter(~np.isnan(numbers))))
        return MakeUp(pa.concat_tables(parts))

    def merge(self, other: MakeUp) -> MakeUp:
        return MakeUp(_added_up(pa.concat_tables([self.sums, other.sums])))

    def group_sizes(self) -> np.ndarray:
        """The rows in each group, in the order of `finish`."""
        by_column = self.sums.group_by(["group", "column"], use_threads=False).aggregate([("rows", "sum")])
        sizes = by_column.group_by("group", use_threads=False).aggregate([("rows_sum", "max")])
        return sizes.sort_by("group")["rows_sum_max"].to_numpy()

    def finish(self) -> tuple[pa.StringArray, Columns]:
        """The groups, and their features."""
        sums = self.sums.sort_by([(name, "ascending") for name in _KEYS])
        groups, features = pc.unique(sums["group"]), {}
        for name in pc.unique(sums["column"]).sort().to_pylist():
            own = sums.filter(pc.field("column") == name)
            group, values = np.asarray(pc.index_in(own["group"], groups)), Text.of(own["value"])
            rows, totals = own["rows"].to_numpy(), own["total"].to_numpy()
            sizes = np.bincount(group, rows, len(groups))
            for code in np.flatnonzero(np.bincount(values.codes, rows) >= rows.sum() / self.MOST_FEATURES):
                value, total = (
                    values.values[code].as_py(),
                    np.bincount(group, totals * (values.codes == code), len(groups)),
                )
                feature = f"mean {name}" if value is None else f"share of {name} {value or '(missing)'}"
                features[feature] = (total / np.where(sizes > 0, sizes, np.nan)).astype(np.float32)
        return groups, Columns(len(groups), {}, dict(sorted(features.items())))


def _added_up(table: pa.Table) -> pa.Table:
    sums = table.group_by(_KEYS, use_threads=False).aggregate([("rows", "sum"), ("total", "sum")])
    return sums.rename_columns({"rows_sum": "rows", "total_sum": "total"})


def make_up_scales(
    lines: Columns, line_of_row: np.ndarray, rows: Columns, weights: np.ndarray | None
) -> list[Standardised]:
    """Centred, and scaled down against the rows' own features.

    One report cannot tell a make-up's effect from its features' own. The two share it as their prior
    variances do, and this scale lets the features keep most of it until other totals say otherwise.
    """
    scales = []
    for name, column in lines.numbers.items():
        own = rows.numbers.get(name.removeprefix("mean ")) if name.startswith("mean ") else None
        deviation = 1.0 if own is None else fit_standardised(name, own, weights).deviation
        mean = fit_standardised(name, column[line_of_row], weights).mean
        scales.append(Standardised(column=name, mean=mean, deviation=deviation / _RELATIVE_EFFECT))
    return scales
