"""Reports on the same rows must agree: on the grand total, and on each value of the keys that they share."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa

from llp_core.data.plausibility import Sums, find_contradiction
from llp_core.data.totals import Totals
from llp_core.encoding.columns import Text
from llp_core.errors import InputError
from llp_core.laws import thinning
from llp_core.matrices import matrix_of, table_of
from llp_core.reports.keys import key_hashes, key_parts, key_strings, shown
from llp_core.reports.totals import Legend, line_noise

Keys = tuple[str, ...]
Margins = dict[Keys, pa.Table]
"""For each set of keys, a report's sums by those keys. No keys stand for all rows."""
_NO_LINE = np.iinfo(np.int64).max
_ENOUGH_LINES = 8
"""Two reports with fewer distinct lines of whole numbers may agree by chance."""


def shared_keys(reports: Sequence[Keys | None], index: int) -> list[Keys]:
    """The sets of keys on which one report can be compared with others. `reports` has each `Legend.keys`."""
    others = [*reports[:index], *reports[index + 1 :]]
    return sorted({keys for other in others for keys in _shared(reports[index], other)})


def margin(groups: pa.Table, totals: Totals, lines: pa.Table, legend: Legend, keys: Keys) -> pa.Table:
    """The sum of the groups' `totals` for each value of `keys`, with the first of their `lines`."""
    parts = [Text(pa.array([""]), np.zeros(len(groups), int))]
    if keys and legend.keys:
        every = key_parts(groups["key"], len(legend.keys))
        parts = [every[legend.keys.index(name)] for name in keys]
    # Rounding can err the same way on every line, as where all rates are small, so it widens the range.
    law, stated = line_noise(lines, totals.sizes / totals.scale, legend.report)
    rounding = np.sqrt(3 * np.maximum(totals.noise - (totals.scale / totals.arrived) ** 2 * stated, 0))[
        :, None
    ]
    # Noise that raised the shown figures has lowered those that were hidden, dropped or raised to 0.
    may_be_lower = bool(legend.report.noise) & ((totals.low < totals.high) | (totals.low == 0))
    terms = table_of(
        hash=key_hashes(parts, ignore_case=True),
        key=key_strings(parts),
        line=lines["line"] if "line" in lines.column_names else np.full(len(groups), _NO_LINE),
        low=np.where(may_be_lower, -np.inf, totals.low - rounding),
        high=totals.high + rounding,
        variance=_variance(totals, legend),
        law=pa.repeat(law, len(groups)),
        terms=lines["terms"],
    )
    return add_margins([terms])


def _variance(totals: Totals, legend: Legend) -> np.ndarray:
    """The variance of each total about the truth for our rows, from noise, rounding and sampling."""
    row_variance: np.ndarray | float = legend.row_variance
    if not legend.report.is_amount:
        proportions = np.clip((totals.counts + 0.5) / (totals.sizes[:, None] + 1), 0, 1)
        row_variance = np.max(proportions * (1 - proportions), axis=1)
    sampling = totals.sizes * row_variance * np.abs(1 - totals.scale) * np.maximum(totals.scale, 1)
    # Amounts and shares of credit may be rounded to whole numbers.
    rounding = (legend.report.is_amount or legend.report.fractional) / 12
    return (
        totals.noise
        + sampling
        + rounding
        + thinning.variance(totals.counts.max(axis=1).clip(1), totals.arrived)
    )


def add_margins(margins: Sequence[pa.Table]) -> pa.Table:
    """In the order of `hash`, so that two reports' margins line up."""
    terms = pa.concat_tables(margins).combine_chunks()
    _, first, codes = np.unique(terms["hash"].to_numpy(), return_index=True, return_inverse=True)
    np.minimum.at(line := np.full(len(first), _NO_LINE), codes, terms["line"].to_numpy())
    ends = {
        end: np.column_stack([np.bincount(codes, column) for column in matrix_of(terms, end).T])
        for end in ("low", "high")
    }
    sums = {name: np.bincount(codes, terms[name].to_numpy()) for name in ("variance", "terms")}
    names = {name: terms[name].take(first) for name in ("hash", "key", "law")}
    return table_of(**names, line=line, **ends, **sums)


def check_agreement(legends: Sequence[Legend], margins: Sequence[Margins]) -> list[str]:
    """Raises where two grand totals are far apart, and warns of any other difference."""
    warnings = []
    for pair in combinations(range(len(margins)), 2):
        for keys in _shared(*(legends[index].keys for index in pair)):
            tables = [margins[index][keys] for index in pair]
            sums = list(map(_sums, tables))
            if not (found := find_contradiction(*sums)):
                continue
            classes = legends[0].classes
            of_class = f" of the class {classes[found.output]!r}" if sums[0].low.shape[1] > 1 else ""
            rows = "all rows"
            if keys:
                rows = f"the rows with {', '.join(keys)} {shown(tables[0]['key'][found.position].as_py())}"
            claims = []
            for index, table, one in zip(pair, tables, sums, strict=True):
                line = table["line"][found.position].as_py()
                place = f", from line {line}" if keys and 0 < line < _NO_LINE else ""
                total = one.shown(found.position, found.output)
                claims.append(f"{total} by {legends[index].key} ({legends[index].path}{place})")
            message = (
                f"The reports contradict each other: the total{of_class} over {rows} is {claims[0]}, "
                f"but {claims[1]}. "
                + f"They differ on {found.sets:,} such sets of rows. " * (found.sets > 1)
                + "Give only reports that count the same thing over the same period."
            )
            if found.is_gross and not keys:
                raise InputError(message)
            warnings.append(message)
            break
    return warnings


def check_repeats(totals: Totals, names: Sequence[str]) -> None:
    """Raises if one noisy report is given twice: its noise would seem to average out."""
    seen: dict[bytes, int] = {}
    for number in np.unique(totals.grouping):
        own = (totals.grouping == number) & (totals.noise > 0)
        figures = np.c_[totals.sizes[own], np.sort(totals.low[own])]
        if len(np.unique(figures, axis=0)) < _ENOUGH_LINES and not np.any(figures[:, 1:] % 1 > 0):
            continue
        if (first := seen.setdefault(figures[np.lexsort(figures.T)].tobytes(), number)) != number:
            raise InputError(
                f"{names[first]} and {names[number]} have the same noisy or rounded figures, so they are one "
                "report. A copy adds no knowledge and would narrow the intervals. Give the report once."
            )


def _shared(first: Keys | None, second: Keys | None) -> list[Keys]:
    if first is None or second is None:
        return []
    keys = tuple(sorted({*first} & {*second}))
    return [(), keys] if keys else [()]


def _sums(table: pa.Table) -> Sums:
    return Sums(
        matrix_of(table, "low"),
        matrix_of(table, "high"),
        *(table[name].to_numpy() for name in ("variance", "law", "terms")),
    )
