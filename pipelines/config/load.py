"""From a YAML file and `--set` overrides to a checked `Config`, or a message that names the key."""

import difflib
import os.path
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from llp_core import limits
from llp_core.errors import InputError
from pipelines.config.schema import Config, RowSettings
from pipelines.storage.failures import raise_if_storage_failed

Checked = TypeVar("Checked", bound=RowSettings)


def load_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """The config in the file or URI `path`, with each `key.subkey=value` of `overrides` applied.

    Relative paths in the file start from its folder, and those in overrides from the working directory.
    """
    name = str(path)
    raw = _parse(_read(name), name)
    if not isinstance(raw, dict):
        raise InputError(f"{name} is no config: expected keys such as data, features and bags.")
    raw = _anchored(raw, name.rpartition("/")[0] if "://" in name else str(Path(name).absolute().parent))
    return check_config(raw, name, overrides)


def check_config(raw: dict[str, Any], name: str, overrides: Sequence[str] = ()) -> Config:
    return check_settings(Config, raw, name, overrides)


def check_settings(kind: type[Checked], raw: dict[str, Any], name: str, overrides: Sequence[str]) -> Checked:
    for override in overrides:
        apply_override(raw, override)
    try:
        return kind.model_validate(_anchored(raw, str(Path.cwd())))
    except ValidationError as error:
        # A value that fits no member of a union is reported once for each member: keep the first.
        faults = dict(reversed([_explain(fault) for fault in error.errors()]))
        lines = [f"{name}: {key}{': ' if key else ''}{cause}" for key, cause in reversed(faults.items())]
        raise InputError("\n".join(lines[:10])) from None


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence with the valid name nearest to `name`."""
    by_case = {candidate.casefold(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_case[nearest[0]]!r}?"
    shown = [repr(candidate[:40]) for candidate in by_case.values()]
    return f"There are: {', '.join(shown[:30])}{', ...' if len(shown) > 30 else ''}."


def _read(name: str) -> bytes:
    try:
        if "://" in name:
            from pipelines.storage import files

            file = files.open_file(name)
        else:
            file = Path(name).open("rb")  # noqa: SIM115  (importing Beam would take seconds)
        with file:
            text = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        if "://" in name:
            raise_if_storage_failed(error)
        raise InputError(f"Cannot read the config {name}: {error.strerror or error}.") from None
    if len(text) > limits.CONFIG_BYTES:
        raise InputError(f"{name} is over {limits.CONFIG_BYTES:,} bytes, the limit for a config.")
    return text


def _parse(text: bytes | str, name: str) -> Any:
    """Scalars stay text for the schema to convert, so a column `no` or a class `007` is read as typed."""
    budget = iter(range(limits.CONFIG_VALUES))  # aliases can make a small file expand without bound

    def build(node: yaml.Node) -> Any:
        if next(budget, None) is None:
            raise InputError(f"{name} expands to over {limits.CONFIG_VALUES:,} values, the limit.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [build(child) for child in node.value]
        merged, mapping = {}, {}
        for key, value in node.value:
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged = build(value)
            elif str(key.value) in mapping:
                raise InputError(f"{name} line {key.start_mark.line + 1}: {key.value!r} is given twice.")
            else:
                mapping[str(key.value)] = build(value)
        return merged | mapping

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        return build(root) if root else None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {error}") from None


def apply_override(raw: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"--set {override}: expected key=value, as in train.method=joint.")
    *parents, last = key.strip().replace("[", ".").replace("]", "").split(".")

    def index(node: Any, part: str) -> str | int:
        if isinstance(node, dict):
            return part
        if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            return int(part)
        raise InputError(f"--set {override}: there is no {part!r} here. Lists count from 0: bags.0.min_size.")

    node: Any = raw
    for part in parents:
        if isinstance(node, dict) and node.get(part) is None:
            node[part] = {}
        node = node[index(node, part)]
    node[index(node, last)] = _parse(text, f"--set {override}")


def with_paths(node: Any, change: Callable[[str], Any], is_path: bool = False) -> Any:
    """Raw settings with `change` applied to each name, folder and glob under a `path` key."""
    if isinstance(node, dict):
        return {
            key: value if key == "derived" else with_paths(value, change, is_path or key == "path")
            for key, value in node.items()
        }
    if isinstance(node, list):
        return [with_paths(value, change, is_path) for value in node]
    return change(node) if is_path and node else node


def _anchored(raw: Any, folder: str) -> Any:
    def absolute(path: str) -> str:
        if "://" in folder and "://" not in path and not path.startswith("/"):
            return f"{folder}/{path.removeprefix('./')}"
        return path if "://" in path else os.path.normpath(Path(folder, Path(path).expanduser()))

    raw = with_paths(raw, absolute)
    if isinstance(model := raw.get("model"), dict) and ".py:" in (build := str(model.get("build"))):
        file, _, function = build.rpartition(":")
        model["build"] = f"{absolute(file)}:{function}"
    return raw


def _explain(fault: Any) -> tuple[str, str]:
    """The key at fault, spelled as in the file, and the cause."""
    key, section, valid, named = "", Config, [], False
    for part in fault["loc"]:
        fields = {field.alias or name: field for name, field in section.model_fields.items()}
        if isinstance(part, int):
            key += f"[{part}]"
        elif named or section is not _Leaf:
            key, valid = f"{key}.{part}", list(fields)
            if not named and part in fields:
                section = _section_in(fields[part].annotation)
            named = key == ".derived"
    if fault["type"] == "extra_forbidden":
        cause = f"unknown key. {suggest(str(fault['loc'][-1]), valid)}"
    elif fault["type"] == "missing":
        cause = "this key is required."
    elif fault["type"] == "literal_error":
        choices = [
            choice.strip(" '") for choice in fault["ctx"]["expected"].replace(" or ", ", ").split(", ")
        ]
        cause = f"{fault['input']!r} is not a choice. {suggest(str(fault['input']), choices)}"
    elif fault["type"] == "value_error":
        cause = f"{fault['ctx']['error']}."
    else:
        expected = _PLAIN_WORDS.get(fault["type"], fault["msg"].replace("Tuple", "The list"))
        cause = f"{expected}; found {str(fault['input'])[:80]!r}."
    return key.lstrip("."), cause


_PLAIN_WORDS = {
    "tuple_type": "Expected a list, as in [a, b]",
    "model_type": "Expected keys, as in {key: value}",
}


class _Leaf(BaseModel):
    """Marks a value that has no keys below it."""


def _section_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next((found for found in map(_section_in, get_args(annotation)) if found is not _Leaf), _Leaf)
