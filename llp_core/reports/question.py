"""A doubt about what a report means that its files cannot settle, with the settings that would."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llp_core.errors import InputError

MANY = 0.05
"""The part of the rows, or of a report's total, past which a gap between the two needs an explanation."""


class Reading(NamedTuple):
    meaning: str
    """A clause that can follow "If", such as "a group with no line has none"."""
    settings: Mapping[str, Any]
    """Config keys with their values. Those of the report start with `report.`."""


class Question(InputError):
    """`key` is the report's name among the settings. `init` adds the figures that each reading gives."""

    def __init__(self, cause: str, readings: Sequence[Reading] = (), key: str = "report") -> None:
        super().__init__(cause, readings, key)
        self.cause, self.readings, self.key = cause, readings, key

    def __str__(self) -> str:
        def advice(reading: Reading) -> str:
            settings = (
                f"{name.replace('report', self.key, 1)} to {json.dumps(value, ensure_ascii=False)}"
                for name, value in reading.settings.items()
            )
            return f"If {reading.meaning}, set {' and '.join(settings)}."

        return " ".join([self.cause, *map(advice, self.readings)])
