"""Putting the guesses together as a config that is checked before it is shown."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from llp_core.encoding.kinds import guess_kind, time_parts
from llp_core.encoding.times import PERIODS
from llp_core.errors import InputError
from llp_core.reports.question import Question
from llp_core.reports.reconciliation import in_columns
from llp_core.reports.settings import UNITS
from llp_core.settings import Section
from pipelines.config.formats import with_format_defaults
from pipelines.config.load import apply_override, check_config, suggest
from pipelines.config.reference import SCHEMA_FILE
from pipelines.config.sections import Data, Derived, Label, Table
from pipelines.drafting.columns import Column
from pipelines.drafting.groupings import BAG_ROWS, propose_groupings
from pipelines.drafting.label import LABEL_NAMES, find_label, gives_away, label_rule
from pipelines.drafting.questions import asked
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
from pipelines.drafting.sampling import Sample, sample_report, sample_table
from pipelines.drafting.wide import line_keys, other_counts, stacked_sample, with_times
from pipelines.drafting.writing import Noted, comment, printable, without_notes, yaml_lines
from pipelines.reports.export import Written
from pipelines.sources.blocks import describe_reject
from pipelines.sources.cells import parse_labels, parse_weights
from pipelines.sources.source import plain_name
from pipelines.storage import files

Read = TypeVar("Read")
Checked = TypeVar("Checked", bound=Section)
_KINDS = "categorical", "numeric", "text", "lists", "vectors"
_READING = {*Table.model_fields, "query"}
_SHOWN_CLASSES = 4
_READING_NOTES = {
    "columns": "the file seems to have no header; rename these as you like",
    "format": "the files are laid out as in that data set",
}


@dataclass(frozen=True)
class Draft:
    text: str
    summary: list[str]
    figures: list[str]
    """The total and the rate that each report gives."""


def draft_config(
    rows: str,
    reports: Sequence[str] = (),
    keys: Sequence[str] = (),
    stated: Mapping[str, Any] | None = None,
    folder: Path | None = None,
) -> Draft:
    """`stated` holds config keys that replace guesses, with `report` for every report and `report.0` for one.

    Paths are relative to `folder` where they lie within it.
    """
    draft = partial(_draft, rows, reports, keys, folder, {})
    try:
        return draft(stated or {})
    except Question as question:
        raise asked(question, stated or {}, lambda answered: draft(answered).figures) from None


def _draft(
    rows: str,
    reports: Sequence[str],
    keys: Sequence[str],
    folder: Path | None,
    read: dict[str, Any],
    stated: Mapping[str, Any],
) -> Draft:
    """`read` keeps the files' contents from one reading of them to the next."""

    def once(function: Callable[..., Read], *arguments: Any) -> Read:
        if (call := repr((function, arguments))) not in read:
            read[call] = function(*arguments)
        return read[call]

    given = dict(stated)
    data, label, report = (dict(_section(given, name)) for name in ("data", "label", "report"))
    if isinstance(data.get("stack"), dict):
        data["stack"] = {"into": "kind"} | data["stack"]
    # `sampled` goes with a weight that may yet be drafted.
    table = _checked(Data, data | {"path": files.absolute(rows), "sampled": None}, "data")
    sample, columns = once(_sampled_rows, table)
    columns, rules = dict(columns), _stated_rules(given, columns)
    # A report's key may be a period, which stands in for its column of times until the draft is written.
    periods = {name: str(rule.source) for name, rule in rules.items() if rule.take in PERIODS and reports}
    keys = [_named(periods.get(key, key), columns, "--key") for key in keys]
    config: dict[str, Any] = {"data": _reading(rows, sample, folder) | data}
    left_out = dict.fromkeys(sample.unusable, "its name stands twice, or its cells are maps or nested lists")

    weights = None
    if table.stack:
        names = [_named(name, columns, "--stack") for name in table.stack.columns]
        stack = with_times(
            table.stack.model_copy(
                update={"columns": tuple(names), "into": _free_name(table.stack.into, columns)}
            ),
            columns,
        )
        config["data"]["stack"] = stack.model_dump(mode="json", exclude_none=True)
        if not keys and list(map(files.absolute, reports)) == [files.absolute(rows)]:
            keys = line_keys(columns, stack.read_columns)
        sample, weights = stacked_sample(sample, stack)
        columns = {name: Column.of(name, sample) for name in sample.columns}
        left_out |= dict.fromkeys(other_counts(columns, weights, len(names)), "it counts people too")
    if not label and not reports and config["data"].get("format"):
        label = with_format_defaults({"data": without_notes(config["data"])}).get("label", {}).copy()
    if label or not reports:
        config["label"], revealing = _label(label, columns, sample)
        left_out |= dict.fromkeys(revealing, "it gives the label away")
        del columns[without_notes(config["label"])["column"]]
    weight = data.get("weight") and _named(data["weight"], columns, "--set data.weight")
    top, owns = (
        Rows(sample, columns, weights),
        [_own_settings(report, index) for index in range(len(reports))],
    )
    lines_of = [
        ReportLines(*once(_sampled_report, path, {key: own[key] for key in own if key in _READING}), top)
        for path, own in zip(reports, owns, strict=True)
    ]
    joined = top
    if reports and not sample.is_whole and not table.stack:
        needed = {weight, *keys, *periods.values()}.union(*map(possible_keys, lines_of, owns))
        joined = top.in_full(table, [name for name in columns if name in needed])
    if weight:
        _check_weights(columns[weight], sample)
        joined = replace(joined, weights=weights_of(joined.columns[weight]))
    found = []
    for index, (report_lines, own) in enumerate(zip(lines_of, owns, strict=True)):
        with _about_report(index, len(reports)):
            found.append(keyed(report_lines.against(joined), keys, own, rules))
    if not weight and not table.stack and (weight := next(filter(None, map(find_weight, found)), None)):
        config["data"]["weight"] = Noted(
            weight, "it adds up to the report's groups, so a row stands for several"
        )
        _check_weights(columns[weight], sample)
        if "sampled" not in data:
            check_kind_of_weight(weight, columns, list(found[0].pairs.values()))
        weights = weights_of(joined.columns[weight])
        found = [
            replace(one, report=one.report.against(replace(one.report.rows, weights=weights)))
            for one in found
        ]
    left_out |= {weight: "it is the rows' weight"} if weight else {}
    bags, statements = [], []
    for index, (path, one) in enumerate(zip(reports, found, strict=True)):
        with _about_report(index, len(reports)):
            bag, entries = _reported(path, one, folder)
        bags.append(bag)
        statements.append(entries)
    if reports:
        totals = [bag["report"].get(unit) for bag in without_notes(bags) for unit in UNITS]
        labels = {*LABEL_NAMES, *(plain_name(name) for name in totals if isinstance(name, str))}
        left_out |= {
            name: "by its name, it may be the label" for name in columns if plain_name(name) in labels
        }

    if table.stack:
        ids = {*keys, *(name for bag in without_notes(bags) for name in bag["keys"])} - {stack.into}
        left_out |= {name: "it names the bags" for name in columns if name in ids}
    derived, features = _features(columns, left_out, sample)
    for name, rule in (period for one in found for period in one.report.rows.periods.values()):
        settings = rule.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        derived[name] = Noted(settings, "the period that a line of the report covers")
    if keys and not reports:
        bags = [{"keys": keys}]
    elif not reports:
        used = without_notes(features)
        candidates = [columns[name] for kind in _KINDS[:2] for name in used.get(kind, ()) if name in columns]
        # Numbers come second: their rare values, which make groups too small to keep, are the telling ones.
        bags = propose_groupings([one for one in candidates if one.name in used.get("categorical", ())])
        bags = bags or propose_groupings(
            [one for one in candidates if one.numbers is None or one.is_whole_numbers]
        )
    if not bags:
        lot = _free_name("lot", columns)
        derived[lot] = Noted({"random": max(sample.rows // BAG_ROWS, 2)}, "no columns give enough bags")
        bags = [{"keys": Noted([lot], "random bags")}]
    config |= {"derived": derived} if derived else {}
    config |= {"features": features, "bags": bags}
    for name, section in given.items():
        config[name] = config[name] | section if isinstance(config.get(name), dict) else section
    checked = check_config(without_notes(config), "The draft")

    extent = f"{'all' if sample.is_whole else 'the top'} {sample.rows:,} rows"
    lines = [
        comment(f"yaml-language-server: $schema={SCHEMA_FILE.as_uri()}"),
        comment(f"Drafted by `genbags init` from {extent}. Each comment is a guess: check it."),
        *(line for name, section in config.items() for line in ("", *yaml_lines({name: section}))),
        *(["", comment("Left out of the features:")] if left_out else []),
        *(comment(f"  {name}: {reason}") for name, reason in left_out.items()),
    ]
    sources = [
        f"{files.name_of(path)}: {', '.join(one.total_columns.values())}"
        for path, one in zip(reports, checked.reports, strict=True)
    ]
    summary = [
        f"Read      {extent}",
        f"Totals    {'; '.join(sources) or f'from the label {checked.label and checked.label.column!r}'}",
        f"Bags      by {'; '.join(', '.join(grouping.keys) for grouping in checked.bags)}",
        f"Features  {len(checked.features.categorical)} categorical, {len(checked.features.numeric)} numeric"
        + "".join(
            f"; {kind}: {', '.join(names)}"
            for kind in _KINDS[2:]
            if (names := getattr(checked.features, kind))
        )
        + (
            f"; left out: {', '.join(list(left_out)[:10])}{', ...' * (len(left_out) > 10)}"
            if left_out
            else ""
        ),
    ]
    figures = []
    for path, entries in zip(reports, statements, strict=True):
        summary += [f"{files.name_of(path)}:", *in_columns(entries)] if entries else []
        titled = {title: [text for other, text in entries if other == title] for title, _ in entries}
        sums = titled.get("Sum", [])[:_SHOWN_CLASSES]
        if not sums or {"Left out", "Added"} & set(titled):
            sums += [f"the file has {text}" for text in titled.get("File", [])]
        figures += [f"{files.name_of(path)}: " * (len(reports) > 1) + text for text in sums]
    return Draft("\n".join(lines) + "\n", list(map(printable, summary)), figures)


def stated_settings(
    overrides: Sequence[str], label: str | None, counts: Sequence[str] = (), stack: Sequence[str] = ()
) -> dict[str, Any]:
    stated: dict[str, Any] = {"label": {"column": label}} if label else {}
    stated |= {"report": {"count": list(counts) if len(counts) > 1 else counts[0]}} if counts else {}
    stated |= {"data": {"stack": {"columns": list(stack)}}} if stack else {}
    for override in overrides:
        apply_override(stated, override)
    return stated


def _label(
    given: dict[str, Any], columns: Mapping[str, Column], sample: Sample
) -> tuple[dict[str, Any], list[str]]:
    """The section, and the columns that repeat the label."""
    if "column" in given:
        column, notes = columns[_named(given.pop("column"), columns, "--label")], []
    else:
        column, reason = find_label(columns, sample.path)
        notes = [f"taken {reason}"]
    if given.keys() <= {"train"}:
        rule, meaning = label_rule(column)
        given |= rule
        notes.append(meaning)
    label = _checked(Label, given | {"column": column.name}, "label")
    revealing = []
    if not label.is_amount:
        labels = parse_labels(sample.columns[column.name], label, sample.layout.decimal, "data").value
        revealing = [
            name for name, other in columns.items() if other is not column and gives_away(other, labels)
        ]
    return {"column": Noted(column.name, "; ".join(notes))} | given, revealing


def _check_weights(column: Column, sample: Sample) -> None:
    for cause, rows in parse_weights(
        sample.columns[column.name], sample.layout.decimal, "data"
    ).unreadable.items():
        row = int(np.argmax(rows))
        raise InputError(
            f"{sample.path} line {sample.lines[row]}, column {column.name!r}: "
            f"{sample.columns[column.name][row].as_py()!r} {cause}."
        )


def _sampled_rows(table: Data) -> tuple[Sample, dict[str, Column]]:
    sample = sample_table(table, "data")
    if len(sample.rejects) and not table.max_malformed:
        raise InputError(describe_reject(sample.rejects, "data"))
    return sample, {name: Column.of(name, sample) for name in sample.columns}


def _stated_rules(given: Mapping[str, Any], columns: Mapping[str, Column]) -> dict[str, Derived]:
    """The stated `derived` rules that take a part of a time. The whole draft's check sees to others."""
    rules = {}
    for name, rule in _section(dict(given), "derived").items():
        if isinstance(rule, dict) and {"from", "take"} <= set(rule):
            source = _named(rule["from"], columns, f"--set derived.{name}.from")
            rules[name] = _checked(Derived, rule | {"from": source}, f"derived.{name}")
    return rules


def _own_settings(stated: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Those for every report, and then this one's. A later unit replaces an earlier, such as --count."""
    own = _section(dict(stated), str(index))
    settings = {key: value for key, value in stated.items() if not key.isdigit() and key not in own} | dict(
        own
    )
    units = [key for key, value in settings.items() if key in UNITS and value is not None]
    return {key: value for key, value in settings.items() if key not in UNITS or key in units[-1:]}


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


def _sampled_report(path: str, given: Mapping[str, Any]) -> tuple[Written, Sample]:
    reading = {key: value for key, value in given.items() if key != "query"}
    return sample_report(
        _checked(Table, reading | {"path": files.absolute(path)}, "report"), given.get("query")
    )


def _reported(path: str, found: Keyed, folder: Path | None) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The entry of `bags`, and those of the report's reconciliation."""
    sample = found.report.sample
    settings, entries = draft_report(found, {"path": files.absolute(path)} | dict(sample.settings))
    keys = list(map(found.report.rows.key_name, found.pairs.values()))
    return {
        "keys": Noted(keys, f"shared with the report, of about {sample.rows:,} lines"),
        "report": _reading(path, sample, folder) | settings | dict(found.given),
    }, entries


def _features(
    columns: Mapping[str, Column], left_out: dict[str, str], sample: Sample
) -> tuple[dict[str, Any], dict[str, list[Noted]]]:
    """The sections `derived` and `features`. Columns that are of no use are added to `left_out`."""
    derived: dict[str, Any] = {}
    features: dict[str, list[Noted]] = {kind: [] for kind in _KINDS}
    for name, column in columns.items():
        kind, reason = ("unused", left_out[name]) if name in left_out else guess_kind(column, sample.is_whole)
        if kind == "unused":
            left_out[name] = reason
        elif kind == "time":
            for new, part in time_parts(column, columns).items():
                derived[new] = {"from": name, "take": part.take} | (
                    {} if part.unit == "s" else {"unit": part.unit}
                )
                features["categorical"].append(Noted(new, f"from {reason}"))
        else:
            features[kind].append(Noted(name, reason))
    if not any(features.values()):
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:10])
        raise InputError(f"{sample.path} has no column to learn from. {reasons}".strip())
    return derived, {kind: names for kind, names in features.items() if names}


def _reading(path: str, sample: Sample, folder: Path | None) -> dict[str, Any]:
    path = files.absolute(path)
    if folder and files.is_local(path) and Path(path).is_relative_to(folder):
        path = str(Path(path).relative_to(folder))
    return {"path": path} | {key: Noted(value, _READING_NOTES[key]) for key, value in sample.settings}


def _named(name: str, columns: Mapping[str, Column], option: str) -> str:
    for candidate in columns:
        if plain_name(candidate) == plain_name(str(name)):
            return candidate
    raise InputError(f"{option}: the rows have no column {name!r}. {suggest(str(name), columns)}")


def _free_name(name: str, columns: Mapping[str, Column]) -> str:
    return _free_name(f"{name}_", columns) if name in columns else name


def _section(given: dict[str, Any], name: str) -> Mapping[str, Any]:
    if not isinstance(section := given.pop(name, {}), dict):
        raise InputError(f"--set {name}: expected one of its keys, as in {name}.KEY=VALUE.")
    return section


def _checked(model: type[Checked], values: dict[str, Any], key: str) -> Checked:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"--set {'.'.join([key, *map(str, fault['loc'][:1])])}: {fault['msg']}.") from None
