"""The `derived` key by which rows with times or days join a report by the day, the week or the month."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from llp_core.encoding.times import PERIODS, TimePart
from llp_core.reports.mismatch import AS_IT_STANDS
from llp_core.reports.periods import Dates, meaning_of, rules_to, stated, time_unit
from llp_core.reports.question import MANY, Question, Reading
from pipelines.config.sections import Derived
from pipelines.drafting.report_lines import ReportLines
from pipelines.sources.source import plain_name

_SAMPLED_ROWS = 50_000
_NAMES = {"date": "day", "week": "week", "year_month": "year_month"}
_ALL = 1 - 1e-9


def with_period(
    report: ReportLines,
    keys: Collection[str],
    derived: Mapping[str, Derived],
    sizes_agree: Callable[[ReportLines], bool],
) -> ReportLines:
    """`report` against rows whose times are cut into its periods, if need be. `derived` is as stated."""
    if not (dated := report.with_figures.dated):
        return report
    theirs, *others = sorted(dated, key=lambda name: dated[name].days[0])
    dates, rows = dated[theirs], report.rows
    times = [name for name, column in rows.columns.items() if time_unit(column.text.values)]
    times = [name for name in times if not keys or name in keys]
    namesakes = [name for name in times if plain_name(name) in map(plain_name, dated)]
    as_it_stands = max((report.overlap(name, ours)[1] for name in dated for ours in times), default=1)
    if as_it_stands > 1 - MANY:
        return report
    if not any(one.step for one in dated.values()) and not any(
        rule.take in PERIODS for rule in derived.values()
    ):
        _check_span(report, theirs, max(one.days[0] for one in dated.values()), times)
        if not (namesakes or keys):
            return report

    def joined(name: str, rule: Derived, column: str = theirs) -> ReportLines:
        return report.against(rows.with_period(name, rule), {column: str(rule.source)})

    options = {
        replace(rule, source=ours): part
        for ours in namesakes or times
        for rule, part in _rules(report, ours, dates).items()
        if part > as_it_stands + MANY
    }
    for name, rule in derived.items():
        for column in dated if rule.take in PERIODS and rule.source in rows.columns else ():
            part = joined(name, rule, column).overlap(column, str(rule.source))[1]
            is_as_coarse = any((one.take, one.week_ends) == (rule.take, rule.week_ends) for one in options)
            if part > 0 and (is_as_coarse or part > max(options.values(), default=as_it_stands) - MANY):
                return joined(name, rule, column)
    states_its_end = any(_are_ends(dated[name], dates) for name in others)
    rules = [rule for rule in options if not (states_its_end and rule.week_ends)]
    if not rules:
        return report

    def named(rule: TimePart) -> tuple[str, Derived]:
        name = re.sub(r"\W+", "_", plain_name(theirs))
        while name in map(plain_name, rows.columns) or name in derived:
            name = re.sub(r"\W+", "_", f"{name}_{_NAMES[str(rule.take)]}")
        return name, Derived.model_validate(_settings(rule))

    is_said = states_its_end or dates.are_spelled_as_periods
    word = "month" if dates.are_months else "week"
    fitting = [rule for rule in rules if options[rule] > _ALL and word in plain_name(theirs) and dates.step]
    if len(rules) == 1 and (rules[0].take == "date" or is_said) and not rules[0].zone:
        proved = rules
    elif len(fitting) == 1 and not any(rule.zone for rule in rules):
        proved = fitting
    else:
        proved = [rule for rule in rules if rows.sample.is_whole and sizes_agree(joined(*named(rule)))]
    if proved:
        return joined(*named(proved[0]))
    sources = dict.fromkeys(repr(rule.source) for rule in rules)
    raise Question(
        f"{theirs!r} of {report.sample.path} has {dates.describe()}, and {1 - as_it_stands:.0%} of the rows "
        f"have none of those in {' or '.join(sources)}. Which rows does a line cover?",
        [
            Reading(
                meaning_of(rule) + f", by {rule.source!r}" * (len(sources) > 1),
                {f"derived.{named(rule)[0]}": _settings(rule)},
            )
            for rule in sorted(rules, key=lambda rule: -options[rule])
        ]
        + [AS_IT_STANDS] * bool(as_it_stands and dates.step != 1),
    )


def _check_span(report: ReportLines, theirs: str, last: np.datetime64, times: Collection[str]) -> None:
    """Where all lines state one month, or one first and last day, the rows must lie within it."""
    dates = report.with_figures.dated[theirs]
    first, is_month = dates.days[0], dates.are_spelled_as_periods and dates.are_months
    if dates.are_spelled_as_periods:
        last = (first.astype("datetime64[M]") + 1).astype("datetime64[D]") - 1 if is_month else first + 6
    span = Dates(np.arange(first - 1, last + 2), False)  # a day more at each end allows for any zone
    inside = {ours: max(_rules(report, ours, span).values(), default=0) for ours in times}
    if first == last or not inside or inside[ours := max(inside, key=inside.__getitem__)] > 1 - MANY:
        return
    readings = [Reading("the lines count all the rows", {"report.dates": "text"})]
    if is_month:
        rule = TimePart(ours, "year_month", unit=time_unit(report.rows.columns[ours].text.values) or "s")
        settings = {"derived.report_month": _settings(rule), "report.absent": "unknown"}
        readings.insert(0, Reading("they count the rows of that month", settings))
    raise Question(
        f"{theirs!r} of {report.sample.path} says that it covers {first} to {last}, but "
        f"{1 - inside[ours]:.0%} of the rows have another {ours!r}. If the lines do not count those rows, "
        "take them out.",
        readings,
    )


def _rules(report: ReportLines, ours: str, dates: Dates) -> dict[TimePart, float]:
    text = report.rows.columns[ours].text
    counts = np.bincount(text.codes, minlength=len(text.values))
    some = np.flatnonzero(counts)[:: -(-len(counts) // _SAMPLED_ROWS)]
    return rules_to(dates, text.values.take(some), counts[some])


def _are_ends(ends: Dates, starts: Dates) -> bool:
    """Whether each is the day before the next of `starts`."""
    return len(ends.days) == len(starts.days) > 1 and bool(np.all(ends.days[:-1] + 1 == starts.days[1:]))


def _settings(rule: TimePart) -> dict[str, Any]:
    return {"from": rule.source} | stated(rule)
