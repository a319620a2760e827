"""What a plan is about: which rows, which of their columns are keys and features, and what is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from llp_core.encoding.kinds import guess_kind
from llp_core.errors import InputError
from llp_core.planning.keys import FEW_NUMBERS
from pipelines.config.load import apply_override, check_config, suggest
from pipelines.config.schema import Config
from pipelines.drafting.columns import Column
from pipelines.drafting.label import LABEL_NAMES
from pipelines.drafting.sampling import sample_table
from pipelines.runs.folder import read_manifest
from pipelines.runs.registry import read_index
from pipelines.sources.requests import scoring_request
from pipelines.sources.source import Request, plain_name
from pipelines.storage import files

_ROWS_FOR_GUESSES = 10_000
_WIDE_KINDS = "text", "lists", "vectors"


@dataclass(frozen=True)
class Asked:
    """The columns that the command line names."""

    keys: Sequence[str] = ()
    features: Sequence[str] = ()
    categorical: Sequence[str] = ()
    held: Sequence[str] = ()
    """Each a report's keys, joined by `+`."""
    weight: str | None = None


@dataclass(frozen=True)
class Subject:
    config: Config
    """The earlier run's; or for plain rows, one in which only `data` and `derived` mean anything."""
    run: str | None
    request: Request
    keys: list[str]
    features: list[str]
    held: list[list[str]]
    names: list[str]
    """The names of all the columns."""


def find_subject(target: str, asked: Asked, overrides: Sequence[str]) -> Subject:
    """`target` is a run folder or names rows. What a column holds is guessed as `genbags init` does."""
    config, run = _config_for(files.absolute(target), overrides)
    top = sample_table(config.data, "data")
    config = config.replace("data", **dict(top.settings))
    step = -(-top.rows // _ROWS_FOR_GUESSES)
    top = replace(top, columns={name: column[::step] for name, column in top.columns.items()})
    column_of = cache(lambda name: Column.of(name, top))
    in_file = {plain_name(name): name for name in top.columns}

    own = (
        scoring_request(config, None, None, keys=True)
        if run
        else Request(derived=config.derived, may_lack="label")
    )
    computed = [name for name, rule in config.derived.items() if rule.source]
    known = {
        plain_name(name): name for name in (*top.columns, *computed, *own.texts, *own.numbers, *own.wide)
    }
    label = plain_name(config.label.column) if run and config.label else None

    def named(name: str, option: str) -> str:
        if plain_name(name) == label:
            raise InputError(f"{option} {name}: that is the run's label, which a plan never reads.")
        if plain_name(name) not in known:
            raise InputError(f"{option}: the rows have no column {name!r}. {suggest(name, known.values())}")
        return known[plain_name(name)]

    def each(names: Sequence[str], option: str) -> list[str]:
        return list(dict.fromkeys(named(name, option) for name in names))

    def kind_of(name: str) -> str:
        if name in own.wide:
            return own.wide[name][1]
        if name in own.numbers:
            return "numeric"
        if name in (*categorical, *computed, *config.features.texts * bool(run)):
            return "categorical"
        stored = in_file.get(plain_name(name))
        return guess_kind(column_of(stored), top.is_whole and step == 1)[0] if stored else "categorical"

    def has_few_values(name: str) -> bool:
        return plain_name(name) in in_file and column_of(in_file[plain_name(name)]).distinct <= FEW_NUMBERS

    categorical, keys = each(asked.categorical, "--categorical"), each(asked.keys, "--from")
    weight = asked.weight or config.data.weight
    weight = named(weight, "--weight") if weight else None
    held = [each([one] if plain_name(one) in known else one.split("+"), "--have") for one in asked.held]
    features = each(asked.features, "--feature")
    if not features and run:
        features = list(dict.fromkeys(config.features.texts + config.features.numbers + config.features.wide))
    elif not features:
        usable = (name for plain, name in known.items() if plain not in LABEL_NAMES and name != weight)
        features = [name for name in usable if kind_of(name) not in ("time", "unused")] or keys
    if not features:
        raise InputError(f"{target} has no column to learn from. Name some with --feature.")
    wide = {name: ("--feature", kind) for name in features if (kind := kind_of(name)) in _WIDE_KINDS}
    if not (keys := keys or [name for name in features if name not in wide]):
        raise InputError(
            "Every feature is text, a list or a vector. Name the reports' possible keys with --from."
        )

    numbers = [name for name in dict.fromkeys(keys + features) if kind_of(name) == "numeric"]
    texts = [
        name
        for name in keys + [name for name in features if name not in wide]
        if name not in numbers or (name in keys and has_few_values(name))
    ]
    request = replace(
        own,
        texts=dict.fromkeys([*texts, *(name for one in held for name in one)], "--from") | dict(own.texts),
        numbers=dict.fromkeys(numbers, "--from") | dict(own.numbers),
        weight=weight,
        wide=wide | dict(own.wide),
    )
    return Subject(config, run, request, keys, features, held, [*known.values(), *config.derived])


def _config_for(target: str, overrides: Sequence[str]) -> tuple[Config, str | None]:
    stated: dict[str, Any] = {}
    for override in overrides:
        apply_override(stated, override)
    if other := stated.keys() - {"data", "derived", "seed"}:
        raise InputError(f"--set {other.pop()}: only `data`, `derived` and `seed` apply to a plan.")
    if read_index(target):
        raise InputError(f"{target} is a registry. Name one of the run folders among its windows.")
    if manifest := read_manifest(target):
        return check_config(manifest["config"], "--set", overrides), target
    return check_config(_stand_in(target), "--set", overrides), None


def _stand_in(path: str) -> dict[str, Any]:
    """The least that makes a config, so that `data` and `derived` get a config's checks and messages."""
    unread: Mapping[str, Any] = {"label": {"column": "label"}, "features": {"categorical": [""]}}
    return {"data": {"path": path}, "bags": [{"keys": [""]}], **unread}
