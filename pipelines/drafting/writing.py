"""YAML with a comment beside each guess, which no YAML library writes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

_COMMENT_COLUMN = 30
_ON_ONE_LINE = ("markers", "where")


@dataclass(frozen=True)
class Noted:
    value: Any
    note: str


def without_notes(node: Any) -> Any:
    if isinstance(node, Noted):
        return without_notes(node.value)
    if isinstance(node, dict):
        return {key: without_notes(value) for key, value in node.items()}
    return list(map(without_notes, node)) if isinstance(node, list | tuple) else node


def yaml_lines(mapping: dict[str, Any]) -> Iterator[str]:
    for key, entry in mapping.items():
        value, note = (entry.value, entry.note) if isinstance(entry, Noted) else (entry, "")
        if isinstance(value, dict) and value and key not in _ON_ONE_LINE:
            yield _commented(f"{flow(key)}:", note)
            yield from (f"  {line}" for line in yaml_lines(value))
        elif isinstance(value, list) and any(isinstance(item, dict | Noted) for item in value):
            yield _commented(f"{flow(key)}:", note)
            yield from (f"  {line}" for item in value for line in _item(item))
        else:
            yield _commented(f"{flow(key)}: {flow(value)}", note)


def comment(text: str) -> str:
    """A line break in a column's name would end the comment, and make the rest of the name a setting."""
    return f"# {printable(text)}"


def printable(text: str) -> str:
    """Removes line breaks and escape codes, by which a user's data could drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _item(item: dict[str, Any] | Noted) -> Iterator[str]:
    if isinstance(item, Noted):
        yield _commented(f"- {flow(item.value)}", item.note)
    else:
        yield from (f"{' ' if number else '-'} {line}" for number, line in enumerate(yaml_lines(item)))


def _commented(line: str, note: str) -> str:
    return f"{line:<{_COMMENT_COLUMN}}  {comment(note)}" if note else line


class _OneLine(yaml.SafeDumper):
    def represent_str(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


_OneLine.add_representer(str, _OneLine.represent_str)


def flow(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"true|false|-?(0|[1-9]\d*)(\.\d+)?", value):
        return value  # as `--set` gave it: a config's scalars are read as typed, and quotes upset editors
    listed = [without_notes(value)]
    line = yaml.dump(listed, Dumper=_OneLine, default_flow_style=True, allow_unicode=True, width=math.inf)
    return line.removeprefix("[").removesuffix("]\n")
