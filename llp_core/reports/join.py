"""Matching a report's lines to the groups of rows, and following each figure from the file to its bag."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.arrays import significant
from llp_core.data.totals import Totals
from llp_core.matrices import matrix_of
from llp_core.reports.checks import check_against_rows
from llp_core.reports.keys import is_among, shown
from llp_core.reports.lines import place_of
from llp_core.reports.reconciliation import EXAMPLES, Reconciliation
from llp_core.reports.totals import Legend, line_totals


def join_lines(
    groups: pa.Table, lines: pa.Table | None, legend: Legend, wanted: np.ndarray
) -> tuple[np.ndarray, pa.Table | None, Reconciliation]:
    """Which groups have a line, those lines in the groups' order, and the account of it.

    Groups that are not `wanted` will be no bags.
    """
    sizes, report = groups["size"].to_numpy(), legend.report
    listed, matched = np.zeros(len(groups), bool), None
    counts = Counter(groups=len(groups), rows=significant(sizes.sum()))
    examples, doubts, sums = {}, list[str](), dict[str, float]()

    def note(name: str, table: pa.Table, mask: np.ndarray, held: np.ndarray | None = None) -> None:
        def described(case: int) -> str:
            key = f" {shown(table['key'][case].as_py())}" if table["line"][case].as_py() else ""
            against = (
                "" if held is None else f" with {table['size'][case].as_py():.10g} against {held[case]:.10g}"
            )
            return place_of(table, case) + key + against

        counts[name], cases = int(mask.sum()), np.flatnonzero(mask)
        first = cases[np.argsort(table["line"].to_numpy()[cases], kind="stable")[:EXAMPLES]]
        examples[name] = [
            ((table["file"][case].as_py(), table["line"][case].as_py()), described(case)) for case in first
        ]

    if lines is not None:
        places = pc.index_in(groups["hash"], lines["hash"].combine_chunks())
        listed, matched = np.asarray(places.is_valid()), lines.take(places.drop_null())
        counts["lines"] = len(lines)
        note("lines_with_no_rows", lines, is_unused := ~is_among(lines["hash"], groups["hash"]))
        stated, held = matched["size"].to_numpy(), sizes[listed]
        if report.rounded:  # a size that differs from our rows by no more than its rounding is theirs
            stated = np.where(
                abs(stated - held) < report.rounded.to * matched["terms"].to_numpy(), held, stated
            )
            matched = matched.set_column(matched.column_names.index("size"), "size", pa.array(stated))
        # A sum of weights is published rounded.
        note("sizes_larger", matched, stated > held + 0.5, held)
        note("sizes_smaller", matched, (stated < held - 0.5) & (stated != 0), held)
        note("sizes_zero", matched, (stated == 0) & (held > 0))
        counts["hidden_lines"] = int(
            np.any(matrix_of(matched, "low") < matrix_of(matched, "high"), axis=1).sum()
        )
        if not report.hidden_below:
            note("unbounded_lines", matched, matrix_of(matched, "hidden").all(axis=1) & (stated != 0))

        size = np.where(stated > 0, stated, held)
        filed = shown_figures(matched, legend, size)
        matched, is_over, doubts, refusal = check_against_rows(matched, held, legend)
        note("impossible_lines", matched, is_over)
        examples["refusals"] = [(rank, refusal) for rank, _ in examples["impossible_lines"][:1]]
        possible = shown_figures(matched, legend, size) if is_over.any() else filed
        ours = possible * (stated != 0) * held / size
        whole = ours / legend.arrival.filled(matched)
        no_rows = shown_figures(lines.filter(is_unused), legend).sum()
        steps = {
            "file": filed.sum() + no_rows,
            "no_rows": no_rows,
            "impossible": np.sum(filed - possible),
            "other_sizes": np.sum(possible - ours),
            "late": np.sum(ours - whole),
            "size_limits": whole @ ~wanted[listed],
            "listed": whole @ wanted[listed],
        }
        steps |= {"squares": whole**2 / held @ wanted[listed]} if report.is_amount else {}
        sums = {name: float(figure) for name, figure in steps.items()}
    unlisted = np.flatnonzero(~listed)
    counts.update(groups_with_no_line=len(unlisted), rows_with_no_line=significant(sizes[unlisted].sum()))
    largest = unlisted[np.lexsort((groups["hash"].to_numpy()[unlisted], -sizes[unlisted]))[:EXAMPLES]]
    examples["groups_with_no_line"] = [
        (
            (-sizes[case].item(), groups["hash"][case].as_py()),
            f"{shown(groups['key'][case].as_py())} with {sizes[case]:,.10g} rows",
        )
        for case in largest
    ]
    distinct, codes = np.unique(significant(sizes[unlisted], 2), return_inverse=True)
    by_size = dict(zip(distinct.tolist(), np.bincount(codes, sizes[unlisted]).tolist(), strict=True))
    return listed, matched, Reconciliation(counts, examples, doubts, sums, unlisted=by_size)


def shown_figures(lines: pa.Table, legend: Legend, sizes: np.ndarray | None = None) -> np.ndarray:
    """Each line's total of the positive class, or else of all its columns. 0 where it is hidden."""
    sizes = lines["size"].to_numpy() if sizes is None else sizes
    low, high, _ = line_totals(lines, sizes, legend.report)
    figures = low[:, -1] if len(legend.report.class_names) <= 2 else low.sum(axis=1)
    return np.where(np.all(low == high, axis=1), figures, 0)


def in_use(totals: Totals, wanted: np.ndarray, legend: Legend, are_listed: bool) -> Reconciliation:
    """The sums of the `wanted` bags whose totals are single figures."""
    is_shown = wanted & np.all(totals.low == totals.high, axis=1)
    rows, classes = significant(totals.sizes[is_shown].sum()), legend.classes or legend.report.class_names
    names = classes[-totals.outputs :] if len(legend.report.class_names) > 1 else [""]
    return Reconciliation(
        Counter(shown_bags=int(is_shown.sum()), shown_rows=rows),
        sums={"implied_rows": 0 if are_listed else rows},
        used=dict(zip(names, totals.low[is_shown].sum(axis=0).tolist(), strict=True)),
    )
