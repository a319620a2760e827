"""Why many rows or lines find no partner, as far as their keys show it: lost zeros, or unlike times."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import KEY_SEPARATOR, Text
from llp_core.encoding.parsing import matches
from llp_core.encoding.times import HAS_CLOCK, ISO_TIME, WEEKDAYS
from llp_core.reports.keys import RowGroups, is_among, key_parts, shown
from llp_core.reports.periods import Dates, meaning_of, rules_to, stated, time_unit
from llp_core.reports.question import MANY, Question, Reading
from llp_core.reports.settings import PER_ROW
from llp_core.reports.totals import Legend

_SAMPLED_GROUPS = 200_000
AS_IT_STANDS = Reading(
    "each line covers just the rows with its own date", {"report.dates": "text", "report.absent": "unknown"}
)


def check_keys(lines: pa.Table, rows: RowGroups, legend: Legend, may_be_part: bool = False) -> list[str]:
    """Raises if the keys show why the join fails. Warns where sizes or rates keep the level right even so.

    Rows that `may_be_part` of the data, such as a fold, may well have only some of the days.
    """
    unlisted, is_used, sample = [], np.zeros(len(lines), bool), list[pa.Table]()
    held = 0.0
    for part in rows.parts() if rows.parts else ():
        part = part.select(["hash", "key", "size"])
        is_used |= is_among(lines["hash"], part["hash"])
        unlisted.append(part.filter(~is_among(part["hash"], lines["hash"])))
        sample.append(part[: max(_SAMPLED_GROUPS - sum(map(len, sample)), 0)])
        held += part["size"].to_numpy().sum()
    if not is_used.all():
        _check_zeros(lines.filter(~is_used), unlisted, legend)
    lost = sum(part["size"].to_numpy().sum() for part in unlisted)
    if not rows.has_dates or not held or (lost <= MANY * held and is_used.mean() >= 1 - MANY):
        return []
    groups, report = pa.concat_tables([part for part in sample if len(part)]), legend.report
    if report.size and _sizes_agree(lines, groups) and lost <= MANY * held:
        return []
    for name, ours, theirs in zip(
        legend.names, *(key_parts(table["key"], len(legend.names)) for table in (groups, lines)), strict=True
    ):
        _check_clocks(name, ours, theirs, legend)
        question = _finer_lines(name, ours, theirs, legend, may_be_part)
        if not question and lost > MANY * held:
            question = _finer_rows(name, ours, theirs, groups["size"].to_numpy(), legend)
            keeps_level = (report.size or report.unit in PER_ROW) and report.absent == "unknown"
            if question and keeps_level and report.remainder is None and is_used.mean() > 0.1:
                return [question.cause]
        if question:
            raise question
    return []


def _sizes_agree(lines: pa.Table, groups: pa.Table) -> bool:
    sizes = lines["size"].take(pc.index_in(groups["hash"], lines["hash"].combine_chunks())).to_numpy()
    return bool(np.mean(np.abs(sizes - groups["size"].to_numpy()) <= 0.5) > 0.8)


def _check_zeros(unused: pa.Table, unlisted: Iterable[pa.Table], legend: Legend) -> None:
    """A code that is saved as a number loses zeros at either end: `06001` is `6001`, `100.10` is `100.1`."""

    def bare(table: pa.Table) -> pa.ChunkedArray:
        keys = pc.binary_join_element_wise("", pc.utf8_lower(table["key"]), "", KEY_SEPARATOR * 2)
        keys = pc.replace_substring_regex(keys, rf"({KEY_SEPARATOR})0+(\d)", r"\1\2")
        return pc.replace_substring_regex(keys, rf"(?:(\.\d*[1-9])|(\d)\.)0+({KEY_SEPARATOR})", r"\1\2\3")

    for part in filter(len, unlisted):
        twins = pc.index_in(bare(unused), bare(part).combine_chunks())
        for line in np.flatnonzero(twins.is_valid())[:1]:
            keys = unused["key"][line].as_py(), part["key"][twins[line].as_py()].as_py()
            parts = zip(legend.names, *(key.lower().split(KEY_SEPARATOR) for key in keys), strict=True)
            name, theirs, ours = next(one for one in parts if one[1] != one[2])
            end = "leading" if theirs.lstrip("0") == ours.lstrip("0") else "trailing"
            padded = f"%0{len(ours) * ours.startswith('0') or ''}.{len(ours.partition('.')[2])}f"
            form, column = "%.15g" if len(theirs) > len(ours) else padded, _sql(name)
            number = f"printf($${form}$$, try_cast({column} as double))"  # $$ spares a shell's quoting
            query = f"select * replace (coalesce({number}, {column}) as {column}) from report"
            raise legend.question(
                f"{legend.path} has the key {shown(keys[0])} where the rows have {shown(keys[1])}. In "
                f"{name!r}, one of the two has lost its {end} zeros, as when a code is saved as a number. "
                "Spell them alike.",
                [Reading("they are the same code", {"report.query": query})],
            )


def _check_clocks(name: str, ours: Text, theirs: Text, legend: Legend) -> None:
    """Where both have times of day, and hardly any are alike."""
    have_clocks = (_have_clocks(text.values[:1000]).mean() > 0.5 for text in (ours, theirs))
    if all(have_clocks) and is_among(ours.values, theirs.values).mean() < MANY:
        raise legend.question(
            f"{name!r} of {legend.path} has times such as {theirs.values[0].as_py()!r}, and the rows such as "
            f"{ours.values[0].as_py()!r}: they are in other zones, or cut to another grain. Write both in "
            "one zone, and cut them to the same hour or day.",
            [],
        )


def _have_clocks(values: pa.Array) -> np.ndarray:
    return matches(values, ISO_TIME) & matches(values, HAS_CLOCK)


def _finer_rows(name: str, ours: Text, theirs: Text, sizes: np.ndarray, legend: Legend) -> Question | None:
    """Where the rows have times, or shorter periods than the lines."""
    if not (dates := Dates.of(theirs.values)) or not time_unit(ours.values):
        return None
    rows = np.bincount(ours.codes, sizes, len(ours.values))
    as_it_stands = rows @ is_among(ours.values, theirs.values) / rows.sum()
    rules = [rule for rule, part in rules_to(dates, ours.values, rows).items() if part > as_it_stands + MANY]
    own = Dates.of(ours.values)
    if not rules and not (own and len(dates.days) > 2 and dates.step >= 7 * max(own.step, 1)):
        return None
    cure = legend.wording.get("derived") or " ".join(
        f"If {meaning_of(rule)}, key the rows by a `derived` column with "
        f"`{', '.join(f'{key}: {value}' for key, value in stated(rule).items())}`."
        for rule in rules
    )
    example = ours.values.filter(~is_among(ours.values, theirs.values))[0].as_py()
    is_zoned = any(rule.zone for rule in rules) or re.search(r"[+-]\d\d:?\d\d$", example[10:])
    kind = own.describe() if own else "times in a zone" if is_zoned else "times of day"
    return legend.question(
        f"{name!r} of {legend.path} has {dates.describe()}, but the rows have {kind}, such as {example!r}, "
        f"so {1 - as_it_stands:.0%} of them find no line. "
        + (cure or "Give the rows a column with the period of its lines."),
        [AS_IT_STANDS] * bool(own and as_it_stands),
    )


def _finer_lines(name: str, ours: Text, theirs: Text, legend: Legend, may_be_part: bool) -> Question | None:
    """Where the lines have times or shorter periods, so that a period's rows meet just its first line."""
    if not (own := Dates.of(ours.values)):
        return None
    column, dates = _sql(name), Dates.of(theirs.values)
    day = f"try_cast(left({column}, 10) as date)"
    are_finer = dates and not may_be_part and len(own.days) > 2 and own.step >= 7 * dates.step > 0
    if not (are_finer or _have_clocks(theirs.values).mean() > MANY):
        return None
    periods = {"day": day}
    if own.are_months and own.step:
        periods = {"month": f"{day} - day({day})::int + 1"}
    elif own.weekday and own.step == 7:
        past = f"isodow({day})::int - {WEEKDAYS.index(own.weekday) + 1}"
        periods = {
            "week that starts on their date": f"{day} - ({past} + 7) % 7",
            "week that ends on their date": f"{day} + (7 - ({past})) % 7",
        }
    elif are_finer:
        return None
    added = {"report.sum_over": ["period"]} if legend.report.size or legend.report.unit not in PER_ROW else {}
    readings = [
        Reading(
            f"the rows stand for the {period}",
            {
                "report.query": f"select * replace ({start} as {column}), {column} as period from report",
                **added,
            },
        )
        for period, start in periods.items()
    ]
    example = theirs.values.filter(~is_among(theirs.values, ours.values))[0].as_py()
    kind = dates.describe() if are_finer and dates else "times of day or in a zone"
    return legend.question(
        f"{name!r} of {legend.path} has {kind}, such as {example!r}, but the rows have {own.describe()}. "
        "Add up the lines of each of the rows' periods.",
        readings + [AS_IT_STANDS] * bool(are_finer),
    )


def _sql(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
