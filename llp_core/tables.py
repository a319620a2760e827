"""Tables of named things, such as methods and laws, to which one new file can add an entry."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, TypeVar

Entry = TypeVar("Entry")


class NamedEntries(Mapping[str, Entry]):
    """The modules of `package` are imported only when a name is not found, so a config is checked quickly."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        self._entries[name] = entry

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name] if name in self._entries else self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def _all(self) -> dict[str, Entry]:
        for module in iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
        return self._entries


AMOUNT_FAMILIES = NamedEntries[Any]("llp_core.families")
"""The `Family` of an amount, by its link. It stands here so that settings need not load NumPy."""
