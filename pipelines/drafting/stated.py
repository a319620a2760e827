"""What the user has stated with `--set`, checked before the draft builds on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from llp_core.errors import InputError
from llp_core.reports.settings import UNITS
from llp_core.settings import Section
from pipelines.config.load import suggest
from pipelines.config.sections import Derived
from pipelines.drafting.columns import Column
from pipelines.drafting.sampling import Sample
from pipelines.drafting.writing import Noted
from pipelines.sources.source import plain_name
from pipelines.storage import files

Checked = TypeVar("Checked", bound=Section)
_READING_NOTES = {
    "columns": "the file seems to have no header; rename these as you like",
    "format": "the files are laid out as in that data set",
}


def stated_rules(given: Mapping[str, Any], columns: Mapping[str, Column]) -> dict[str, Derived]:
    """The stated `derived` rules that take a part of a time. The whole draft's check sees to others."""
    rules = {}
    for name, rule in section_of(dict(given), "derived").items():
        if isinstance(rule, dict) and {"from", "take"} <= set(rule):
            source = column_named(rule["from"], columns, f"--set derived.{name}.from")
            rules[name] = checked_section(Derived, rule | {"from": source}, f"derived.{name}")
    return rules


def own_settings(stated: Mapping[str, Any], reports: int) -> list[dict[str, Any]]:
    """For each report: the settings for all, and then its own. A later unit replaces an earlier one."""
    for key in (key for key in stated if key.isdigit() and int(key) >= reports):
        raise InputError(f"--set report.{key}: there is no such report. They count from 0.")
    found = []
    for index in range(reports):
        own = section_of(dict(stated), str(index))
        settings = {key: value for key, value in stated.items() if not key.isdigit() and key not in own}
        settings |= own
        units = [key for key, value in settings.items() if key in UNITS and value is not None]
        found.append({key: value for key, value in settings.items() if key not in UNITS or key in units[-1:]})
    return found


def column_named(name: str, columns: Mapping[str, Column], option: str) -> str:
    for candidate in columns:
        if plain_name(candidate) == plain_name(str(name)):
            return candidate
    raise InputError(f"{option}: the rows have no column {name!r}. {suggest(str(name), columns)}")


def section_of(given: dict[str, Any], name: str) -> Mapping[str, Any]:
    if not isinstance(section := given.pop(name, {}), dict):
        raise InputError(f"--set {name}: expected one of its keys, as in {name}.KEY=VALUE.")
    return section


def checked_section(model: type[Checked], values: dict[str, Any], key: str) -> Checked:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"--set {'.'.join([key, *map(str, fault['loc'][:1])])}: {fault['msg']}.") from None


def how_to_read(path: str, sample: Sample, folder: Path | None) -> dict[str, Any]:
    path = files.absolute(path)
    if folder and files.is_local(path) and Path(path).is_relative_to(folder):
        path = str(Path(path).relative_to(folder))
    return {"path": path} | {key: Noted(value, _READING_NOTES[key]) for key, value in sample.settings}
