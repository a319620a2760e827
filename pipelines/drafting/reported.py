"""From the reports of a draft to its entries of `bags`, and to the weight that they show."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from llp_core.encoding.times import PERIODS
from llp_core.errors import InputError
from llp_core.reports.question import Question
from pipelines.config.sections import Data, Derived, Table
from pipelines.drafting.columns import Column
from pipelines.drafting.report import (
    Keyed,
    check_kind_of_weight,
    draft_report,
    find_weight,
    keyed,
    possible_keys,
    weights_of,
)
from pipelines.drafting.report_lines import ReportLines
from pipelines.drafting.rows import Rows
from pipelines.drafting.sampling import Sample, sample_report
from pipelines.drafting.stated import checked_section, column_named, how_to_read
from pipelines.drafting.writing import Noted
from pipelines.reports.export import Written
from pipelines.sources.cells import parse_weights
from pipelines.storage import files

READING = {*Table.model_fields, "query"}
"""The settings that decide how a report's table is read."""


def join_to_rows(
    top: Rows,
    table: Data,
    sampled: Sequence[tuple[Written, Sample]],
    settings: Sequence[Mapping[str, Any]],
    keys: Sequence[str],
    rules: Mapping[str, Derived],
    knows_kind_of_weight: bool,
) -> tuple[list[Keyed], str | None]:
    """Each report with its keys, and the rows' weight, whether that is stated or shown by a report."""
    weight = table.weight and column_named(table.weight, top.columns, "--set data.weight")
    reports, rows = [ReportLines(written, sample, top) for written, sample in sampled], top
    if reports and not top.sample.is_whole and not table.stack:
        needed = {weight, *keys, *(rule.source for rule in rules.values() if rule.take in PERIODS)}
        needed = needed.union(*map(possible_keys, reports, settings))
        rows = top.in_full(table, [name for name in top.columns if name in needed])
    if weight:
        _check_weights(top.columns[weight], top.sample)
        rows = replace(rows, weights=weights_of(rows.columns[weight]))
    found = []
    for index, (report, given) in enumerate(zip(reports, settings, strict=True)):
        with _about_report(index, len(reports)):
            found.append(keyed(report.against(rows), keys, given, rules))
    if weight or table.stack or not (weight := next(filter(None, map(find_weight, found)), None)):
        return found, weight
    _check_weights(top.columns[weight], top.sample)
    if not knows_kind_of_weight:
        check_kind_of_weight(weight, top.columns, list(found[0].pairs.values()))
    weights = weights_of(rows.columns[weight])
    return [
        replace(one, report=one.report.against(replace(one.report.rows, weights=weights))) for one in found
    ], weight


def _check_weights(column: Column, sample: Sample) -> None:
    for cause, rows in parse_weights(
        sample.columns[column.name], sample.layout.decimal, "data"
    ).unreadable.items():
        row = int(np.argmax(rows))
        raise InputError(
            f"{sample.path} line {sample.lines[row]}, column {column.name!r}: "
            f"{sample.columns[column.name][row].as_py()!r} {cause}."
        )


@contextmanager
def _about_report(index: int, reports: int) -> Iterator[None]:
    """Among several reports, an answer is for the one that raised the question."""
    try:
        yield
    except Question as question:
        own = f"report.{index}." if reports > 1 else "report."
        readings = [
            one._replace(
                settings={re.sub(r"^report\.", own, key): value for key, value in one.settings.items()}
            )
            for one in question.readings
        ]
        raise Question(question.cause, readings) from None


def sampled_report(path: str, given: Mapping[str, Any]) -> tuple[Written, Sample]:
    reading = {key: value for key, value in given.items() if key != "query"}
    return sample_report(
        checked_section(Table, reading | {"path": files.absolute(path)}, "report"), given.get("query")
    )


def reported(
    path: str, found: Keyed, index: int, reports: int, folder: Path | None
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The entry of `bags`, and those of the report's reconciliation."""
    sample = found.report.sample
    with _about_report(index, reports):
        settings, entries = draft_report(found, {"path": files.absolute(path)} | dict(sample.settings))
    keys = list(map(found.report.rows.key_name, found.pairs.values()))
    return {
        "keys": Noted(keys, f"shared with the report, of about {sample.rows:,} lines"),
        "report": how_to_read(path, sample, folder) | settings | dict(found.given),
    }, entries
