"""A whole report: the settings that its lines decide, its remainder, and the totals of the rows' groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.data.totals import Totals
from llp_core.encoding.columns import Text
from llp_core.encoding.spelling import respell
from llp_core.errors import InputError
from llp_core.matrices import matrix_of
from llp_core.reports.agreement import Keys, Margins, add_margins, margin
from llp_core.reports.arrival import Arrival
from llp_core.reports.checks import check_threshold
from llp_core.reports.join import in_use, join_lines, shown_figures
from llp_core.reports.reconciliation import Reconciliation
from llp_core.reports.settings import PER_ROW, ReportSettings, Rounded
from llp_core.reports.totals import Legend, absent_lines, add_lines, line_totals, reported_totals

AnySettings = TypeVar("AnySettings", bound=ReportSettings)


_BASES = (100, 10, 5, 3)
_PAST_CHANCE = 1e-6
_LINES_AT_A_CUT = 5


def with_rounding(report: AnySettings, lines: pa.Table) -> tuple[AnySettings, list[str]]:
    """`report` with `rounded` set if the counts, as printed, are all multiples of one base; and a notice."""
    if report.rounded is not None or report.unit != "count" or report.noise:
        return report, []
    low = matrix_of(lines, "low")
    # Where all of a group's rows are of one class, the count is a multiple whenever the size is.
    is_telling = (low == matrix_of(lines, "high")) & (low != lines["size"].to_numpy()[:, None])
    printed = np.round(low[is_telling] * report.scale, 6)
    for base in _BASES if len(np.unique(printed)) > 1 else ():
        is_past_chance = np.count_nonzero(printed) * np.log(base) > -np.log(_PAST_CHANCE)
        if is_past_chance and not np.any(printed % base) and report.scale % base and base > report.scale:
            rounded = Rounded(to=base / report.scale, random=True)
            notice = (
                f"every count in {lines['file'][0]} is a multiple of {base}, so the counts are taken as "
                f"rounded at random. State the rule, as in `rounded: {{to: {rounded.to:g}, random: true}}`, "
                "or set `rounded: false` if they are exact."
            )
            return report.model_copy(update={"rounded": rounded}), [notice]
    return report, []


def settled(legend: Legend, lines: pa.Table) -> Legend:
    """`legend` with the settings that were left unset, as the report's `lines` decide them."""
    report, low, high = legend.report, matrix_of(lines, "low"), matrix_of(lines, "high")
    decided: dict[str, object] = {}
    if report.zeros_hidden is None:
        shows_zero = np.any((low == 0) & (high == 0) & (lines["size"].to_numpy() != 0)[:, None])
        decided["zeros_hidden"] = bool(report.noise) or not shows_zero
    if report.absent is None:
        hides_by_omission = report.hidden_below and report.remainder is None and np.all(low == high)
        decided["absent"] = "hidden" if hides_by_omission else "unknown"
    shows_all = np.all(low == high) and not (report.noise or report.hidden_below or report.unit == "mean")
    least = low[:, -1].min(initial=np.inf) if low.shape[1] == 1 and shows_all else 0
    if report.absent is None and report.remainder is None and 0 < least < np.inf:
        # A cut through the counts leaves many just above it, where the lowest of a whole report stands alone.
        is_cut = report.unit != "count" or np.sum(low <= least + np.sqrt(least) / 2) >= _LINES_AT_A_CUT
        if is_cut:
            legend = replace(legend, least_shown=max(float(least), 1) if report.unit == "count" else 1)
    return replace(legend, report=report.model_copy(update=decided))


def is_remainder(keys: Sequence[Text], report: ReportSettings) -> np.ndarray:
    """Which lines cover the unlisted groups: those with that first key, or for `""` those with no key."""
    if report.remainder is None:
        return np.zeros(len(keys[0].codes), bool)
    name = pc.utf8_lower(respell(pa.array([report.remainder])))[0]
    named = keys[:1] if name.as_py() else keys
    return np.all([key.per_row(pc.equal(pc.utf8_lower(key.values), name)) for key in named], axis=0)


@dataclass(frozen=True)
class CheckedReport:
    lines: pa.Table
    """One for each group, as `llp_core.reports.lines` describes them."""
    remainder: pa.Table | None
    """The one line for all unlisted groups."""
    legend: Legend
    summary: Reconciliation
    """Of the lines that were skipped, and what looked wrong."""

    @staticmethod
    def of(lines: pa.Table, remainders: np.ndarray, legend: Legend, summary: Reconciliation) -> CheckedReport:
        """`remainders` marks the lines that together cover the unlisted groups."""
        report = legend.report
        if report.is_amount:
            legend = replace(legend, row_variance=_row_variance(lines, report))
        listed = lines.filter(~remainders)
        if report.is_late:
            legend = replace(legend, arrival=Arrival.of(listed if len(listed) else lines))
        check_threshold(listed, listed["size"].to_numpy(), legend)
        if report.remainder is None:
            return CheckedReport(lines, None, legend, summary)
        if not len(remainder := lines.filter(remainders)) and report.remainder:
            raise InputError(
                f"{legend.key}.remainder: no line of {legend.path} starts with {report.remainder!r}. Give "
                "that line's first key, or remove the setting."
            )
        if not len(remainder):  # a remainder that is itself too small is NULL throughout, so a blank line
            legend = replace(legend, report=report.model_copy(update={"remainder": None}))
            return CheckedReport(lines, None, legend, summary)
        if len(remainder) > 1:
            if report.unit in PER_ROW and not report.size:
                raise InputError(
                    f"{legend.key}.remainder: several remainder lines can be added up only with their sizes. "
                    f"Set {legend.setting('size')}."
                )
            remainder = add_lines(remainder, np.zeros(len(remainder), np.int64), report)
        return CheckedReport(listed, remainder, legend, summary.merge(_with_no_rows(remainder, legend, 1)))


def _with_no_rows(remainder: pa.Table, legend: Legend, sign: int) -> Reconciliation:
    """The remainder counts as a line with no rows, until `join_remainder` finds it some."""
    return Reconciliation(
        sums=dict.fromkeys(("file", "no_rows"), sign * float(shown_figures(remainder, legend)[0]))
    )


def _row_variance(lines: pa.Table, report: ReportSettings) -> float:
    """From how far the groups' means scatter. Real differences between groups make it too high."""
    sizes = lines["size"].to_numpy()
    known = (sizes > 0) & (matrix_of(lines, "low") == matrix_of(lines, "high"))[:, 0]
    if known.sum() < 2:
        return 0.0
    totals, sizes = line_totals(lines.filter(known), sizes[known], report)[0][:, 0], sizes[known]
    return float(np.sum((totals - sizes * totals.sum() / sizes.sum()) ** 2 / sizes) / (len(sizes) - 1))


@dataclass(frozen=True)
class Described:
    """Some groups of rows, with a line and the totals for each."""

    groups: np.ndarray
    """A mask of the groups."""
    lines: pa.Table
    totals: Totals


@dataclass(frozen=True)
class Joined:
    listed: np.ndarray
    """Which groups have a line."""
    described: list[Described]
    """The listed groups, and the wanted ones whose totals follow from `report.absent`."""
    margins: Margins
    summary: Reconciliation


def join_report(
    groups: pa.Table,
    lines: pa.Table | None,
    legend: Legend,
    compared: Sequence[Keys],
    wanted: np.ndarray | bool = True,
) -> Joined:
    """`groups` has `hash`, `key` and `size`. Margins are for the sets of keys that are `compared`."""
    sizes, report = groups["size"].to_numpy(), legend.report
    wanted = np.broadcast_to(wanted, len(groups))
    listed, matched, summary = join_lines(groups, lines, legend, wanted)
    described, terms = [], {keys: list[pa.Table]() for keys in compared}

    def describe(members: np.ndarray, own: pa.Table, sums: Sequence[Keys]) -> Described:
        totals = reported_totals(own, sizes[members], legend)
        for keys in sums:
            terms[keys].append(margin(groups.filter(members), totals, own, legend, keys))
        return Described(members, own, totals)

    if matched:
        described.append(describe(listed, matched, compared))
    is_implied = report.absent != "unknown"
    if (unlisted := ~listed & ((wanted & is_implied) | bool(compared))).any():
        # In the grand total, the remainder stands for the unlisted groups.
        sums = [keys for keys in compared if keys or report.remainder is None]
        part = describe(unlisted, absent_lines(groups["key"].filter(unlisted), legend), sums)
        described += [part] if is_implied else []
    for part in described:
        summary = summary.merge(in_use(part.totals, wanted[part.groups], legend, part.groups is listed))
    margins = {keys: add_margins(tables) for keys, tables in terms.items() if tables}
    return Joined(listed, described, margins, summary)


def join_remainder(group: pa.Table, line: pa.Table, legend: Legend, compared: Sequence[Keys]) -> Joined:
    """`group` is all the rows that have no line of their own."""
    group = pa.table({"hash": line["hash"], "key": line["key"], "size": group["size"]})
    joined = join_report(group, line, legend, [keys for keys in compared if not keys])
    own = joined.summary
    if own.counts["impossible_lines"]:
        raise InputError(own.examples["refusals"][0][1])
    counts = Counter({name: own.counts[name] for name in ("shown_bags", "shown_rows")})
    return replace(
        joined, summary=replace(own, counts=counts, examples={}).merge(_with_no_rows(line, legend, -1))
    )
