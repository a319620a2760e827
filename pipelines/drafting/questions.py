"""How `init` asks: each reading of the files, with its figures and the `--set` that chooses it."""

import copy
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from llp_core.errors import InputError
from llp_core.reports.question import Question
from pipelines.config.load import apply_override
from pipelines.drafting.writing import flow, printable

Figures = Callable[[dict[str, Any]], Sequence[str]]
"""Drafts a config with these stated settings, and gives the totals and rates that result."""
_MOST_READINGS, _MOST_QUESTIONS = 12, 3


def asked(question: Question, stated: Mapping[str, Any], figures: Figures) -> InputError:
    """Each reading is drafted in full, so that its `--set` is known to give the figures beside it."""
    lines, causes = [], [question.cause]
    for number, (meanings, overrides, outcome) in enumerate(_readings(question, stated, figures, causes)):
        lines.append(f"  If {', and '.join(meanings)}: {outcome}")
        lines.append(f"      {' '.join(f'--set {shlex.quote(one)}' for one in overrides)}")
        if number + 1 == _MOST_READINGS:
            break
    closing = ["Run init again with the --set of the reading that holds."] * bool(lines)
    return InputError("\n".join(map(printable, [*dict.fromkeys(causes), *lines, *closing])))


def _readings(
    question: Question, stated: Mapping[str, Any], figures: Figures, causes: list[str], depth: int = 1
) -> Iterator[tuple[list[str], list[str], str]]:
    """A reading that raises a further question is followed through each answer to that one."""
    for reading in question.readings:
        overrides = [_override(key, value) for key, value in reading.settings.items()]
        answered = copy.deepcopy(dict(stated))
        for override in overrides:
            apply_override(answered, override)
        try:
            yield [reading.meaning], overrides, "; ".join(figures(answered))
        except InputError as error:
            if (
                not isinstance(error, Question)
                or not error.readings
                or depth == _MOST_QUESTIONS
                or error.cause == question.cause
            ):
                cause = error.cause if isinstance(error, Question) else str(error).partition("\n")[0]
                yield [reading.meaning], overrides, f"no figures yet. {cause}"
                continue
            causes += [error.cause] * (len(causes) == depth)
            for meanings, more, outcome in _readings(error, answered, figures, causes, depth + 1):
                yield [reading.meaning, *meanings], overrides + more, outcome


def _override(key: str, value: Any) -> str:
    """With as few quotes as give the same setting, since a shell needs its own around them."""

    def read(text: str) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        with suppress(InputError):
            apply_override(settings, f"value={text}")
        return settings

    quoted = flow(value)
    plainer = [value] if isinstance(value, str) else [quoted.replace("'", "")]
    return f"{key}={next((text for text in plainer if read(text) == read(quoted)), quoted)}"
