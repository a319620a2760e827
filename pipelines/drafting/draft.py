"""Putting the guesses together as a config that is checked before it is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from llp_core.encoding.kinds import guess_kind, time_parts
from llp_core.encoding.times import PERIODS
from llp_core.errors import InputError
from llp_core.reports.question import Question
from llp_core.reports.reconciliation import in_columns
from llp_core.reports.settings import UNITS
from pipelines.config.formats import with_format_defaults
from pipelines.config.load import apply_override, check_config
from pipelines.config.reference import SCHEMA_FILE
from pipelines.config.sections import Data, Label
from pipelines.drafting.columns import Column
from pipelines.drafting.groupings import BAG_ROWS, propose_groupings
from pipelines.drafting.label import LABEL_NAMES, find_label, gives_away, label_rule
from pipelines.drafting.questions import asked
from pipelines.drafting.reported import READING, join_to_rows, reported, sampled_report
from pipelines.drafting.rows import Rows
from pipelines.drafting.sampling import Sample, sample_table
from pipelines.drafting.stated import (
    checked_section,
    column_named,
    how_to_read,
    own_settings,
    section_of,
    stated_rules,
)
from pipelines.drafting.wide import line_keys, other_counts, stacked_sample, with_times
from pipelines.drafting.writing import Noted, comment, printable, without_notes, yaml_lines
from pipelines.sources.blocks import describe_reject
from pipelines.sources.cells import parse_labels
from pipelines.sources.source import plain_name
from pipelines.storage import files

Read = TypeVar("Read")
_KINDS = "categorical", "numeric", "text", "lists", "vectors"
_SHOWN_CLASSES = 4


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
    data, label, report = (dict(section_of(given, name)) for name in ("data", "label", "report"))
    if isinstance(data.get("stack"), dict):
        data["stack"] = {"into": "kind"} | data["stack"]
    # `sampled` goes with a weight that may yet be drafted.
    table = checked_section(Data, data | {"path": files.absolute(rows), "sampled": None}, "data")
    sample, columns = once(_sampled_rows, table)
    columns, rules = dict(columns), stated_rules(given, columns)
    # A report's key may be a period, which stands in for its column of times until the draft is written.
    periods = {name: str(rule.source) for name, rule in rules.items() if rule.take in PERIODS and reports}
    keys = [column_named(periods.get(key, key), columns, "--key") for key in keys]
    config: dict[str, Any] = {"data": how_to_read(rows, sample, folder) | data}
    left_out = dict.fromkeys(sample.unusable, "its name stands twice, or its cells are maps or nested lists")

    weights = None
    if table.stack:
        names = [column_named(name, columns, "--stack") for name in table.stack.columns]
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
    owns = own_settings(report, len(reports))
    sampled = [
        once(sampled_report, path, {key: own[key] for key in own if key in READING})
        for path, own in zip(reports, owns, strict=True)
    ]
    found, weight = join_to_rows(
        Rows(sample, columns, weights), table, sampled, owns, keys, rules, "sampled" in data
    )
    if weight:
        left_out[weight] = "it is the rows' weight"
        config["data"].setdefault(
            "weight", Noted(weight, "it adds up to the report's groups, so a row stands for several")
        )
    drafted = [
        reported(path, one, index, len(reports), folder)
        for index, (path, one) in enumerate(zip(reports, found, strict=True))
    ]
    bags, statements = [bag for bag, _ in drafted], [entries for _, entries in drafted]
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
        column, notes = columns[column_named(given.pop("column"), columns, "--label")], []
    else:
        column, reason = find_label(columns, sample.path)
        notes = [f"taken {reason}"]
    if given.keys() <= {"train"}:
        rule, meaning = label_rule(column)
        given |= rule
        notes.append(meaning)
    label = checked_section(Label, given | {"column": column.name}, "label")
    revealing = []
    if not label.is_amount:
        labels = parse_labels(sample.columns[column.name], label, sample.layout.decimal, "data").value
        revealing = [
            name for name, other in columns.items() if other is not column and gives_away(other, labels)
        ]
    return {"column": Noted(column.name, "; ".join(notes))} | given, revealing


def _sampled_rows(table: Data) -> tuple[Sample, dict[str, Column]]:
    sample = sample_table(table, "data")
    if len(sample.rejects) and not table.max_malformed:
        raise InputError(describe_reject(sample.rejects, "data"))
    return sample, {name: Column.of(name, sample) for name in sample.columns}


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


def _free_name(name: str, columns: Mapping[str, Column]) -> str:
    return _free_name(f"{name}_", columns) if name in columns else name
