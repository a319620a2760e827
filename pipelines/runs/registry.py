"""The registry: numbered models, the runs that made them, and one index that names the current model.

registry.json     the index, replaced whole
models/3/         a promoted SavedModel; TensorFlow Serving takes the highest number
windows/NAME/     a run folder with its gate.json, promoted or not
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ValidationError

from llp_core.errors import InputError
from llp_core.formats import FORMAT_VERSION
from pipelines.progress import LOG
from pipelines.runs.folder import fingerprint
from pipelines.runs.layout import (
    GRAPH,
    INDEX,
    MODEL,
    MODELS,
    NEXT_MODEL,
    REGISTRY,
    WINDOW_NAME,
    WINDOWS,
)
from pipelines.runs.outputs import claimed, delete_own
from pipelines.runs.versions import read_versioned
from pipelines.storage import files


class Attempt(BaseModel):
    """One finished retraining."""

    window: str
    run: str
    """Its folder under `windows/`."""
    outcome: Literal["promoted", "rejected", "backfilled"]
    skill: float
    finished: str
    level: list[float] = []
    """For each output, the window's totals over what the model that was then current predicts."""
    current_level: list[float] = []
    """The predictions of that model over those of the registry's first model."""
    model_level: list[float] = []
    """The same for the candidate."""
    accepted: bool = False
    """It was promoted with `--accept-change`, so earlier windows no longer say what is usual."""
    files: dict[str, str] | None = None
    """A checksum for each window that the training and the gate rested on."""


class Reading(BaseModel):
    """A window's files in one state."""

    checksums: dict[str, str]
    """By config key."""
    age: int
    """How many newer windows had a report."""
    reported: list[list[float]]
    """The total of each grouping and output."""


class WindowRecord(BaseModel):
    readings: list[Reading]
    """The first reading, and one for each restatement."""
    level: list[float]
    """Its latest totals over what the registry's first model would predict. Empty if it could not be read."""


class Model(BaseModel):
    version: int
    window: str
    run: str
    previous: int | None
    """Where a rollback goes from here."""
    copy_of: int | None = None
    pruned: bool = False


class Index(BaseModel):
    format_version: int = FORMAT_VERSION
    current: int | None = None
    """The pointer. A model with a higher version is still being published."""
    models: list[Model] = []
    """Version n stands at position n - 1."""
    attempts: list[Attempt] = []
    windows: dict[str, WindowRecord] = {}

    def restated_level(self, attempt: Attempt) -> list[float]:
        """The attempt's `level` by the window's latest files, if those have changed since."""
        record = self.windows.get(attempt.window)
        if not record or fingerprint(record.readings[-1].checksums) == (attempt.files or {}).get(
            attempt.window
        ):
            return []
        return [level / scale for level, scale in zip(record.level, attempt.current_level, strict=False)]

    def attempt_of(self, model: Model) -> Attempt:
        return next(attempt for attempt in self.attempts if attempt.run == model.run)

    @property
    def current_model(self) -> Model | None:
        return self.models[self.current - 1] if self.current else None

    @property
    def latest_attempts(self) -> dict[str, Attempt]:
        """The latest attempt for each window."""
        return {attempt.window: attempt for attempt in self.attempts}


def read_index(folder: str) -> Index | None:
    path = files.join(folder, INDEX)
    if not (raw := read_versioned(path)):
        return None
    try:
        return Index.model_validate(raw)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}.") from None


def require_index(folder: str) -> Index:
    if index := read_index(folder):
        return index
    raise InputError(f"{folder} is no registry. Name the folder given to `genbags retrain` as --registry.")


def model_folder(registry: str, version: int) -> str:
    return files.join(registry, MODELS, str(version))


@dataclass
class Registry:
    """A registry that this process holds."""

    folder: str
    index: Index
    confirm_lock: Callable[[], None]

    def run_folder(self, run: str) -> str:
        return files.join(self.folder, WINDOWS, run)

    def next_run(self, window: str) -> str:
        """An unfinished run is resumed. A finished one may belong to the current model, so it is left be."""
        finished = sum(attempt.window == window for attempt in self.index.attempts)
        return f"{window}.{finished + 1}" if finished else window

    def record(self, attempt: Attempt) -> None:
        self.index.attempts.append(attempt)
        if attempt.outcome == "promoted":
            version, current = len(self.index.models) + 1, self.index.current
            self.index.models.append(
                Model(version=version, window=attempt.window, run=attempt.run, previous=current)
            )
        self.save()
        self.publish()

    def roll_back(self, version: int | None = None) -> Model:
        """Publishes an earlier model under a new number, by default the one that the current one replaced."""
        models, current = self.index.models, self.index.current_model
        if version is None and current:
            version = current.previous
        if version is None:
            raise InputError(f"{self.folder} holds no model earlier than the current one.")
        kept = [model.version for model in models if not model.pruned and model is not current]
        if version not in kept:
            raise InputError(
                f"Model {version} is current, pruned or unknown. The choices are: {kept or 'none'}."
            )
        changes = {"version": len(models) + 1, "copy_of": version}
        models.append(models[version - 1].model_copy(update=changes))
        self.save()
        self.publish()
        return models[-1]

    def publish(self) -> None:
        """Copies the newest model into place and then moves the pointer, unless that is done.

        Its number is in the index before its folder appears. So whoever holds the registry next finishes
        what a killed process began, and no number ever stands for two models.
        """
        if len(self.index.models) == (self.index.current or 0):
            return
        model = self.index.models[-1]
        source = files.join(self.run_folder(model.run), MODEL)
        source = model_folder(self.folder, model.copy_of) if model.copy_of else source
        _copy_model(source, model_folder(self.folder, model.version), files.join(self.folder, NEXT_MODEL))
        self.index.current = model.version
        self.save()

    def prune(self, keep: int) -> list[str]:
        """Keeps the newest `keep` models with their runs, and as many newest runs. Returns the rest."""
        if dropped := [model for model in self.index.models[:-keep] if not model.pruned]:
            for model in dropped:
                model.pruned = True
            self.save()  # first, so that no rollback finds half a model
        versions = {str(model.version) for model in self.index.models if model.pruned}
        runs = {model.run for model in self.index.models if not model.pruned}
        runs |= {attempt.run for attempt in self.index.attempts[-keep:]}
        doomed = [files.join(MODELS, name) for name in self._names_in(MODELS) if name in versions]
        doomed += [
            files.join(WINDOWS, name)
            for name in self._names_in(WINDOWS)
            if re.fullmatch(WINDOW_NAME, name) and name not in runs
        ]
        deleted = []
        for name in doomed:
            self.confirm_lock()
            if delete_own(self.folder, name, REGISTRY):
                LOG.info("pruned %s", name)
                deleted.append(name)
        return deleted

    def save(self) -> None:
        self.confirm_lock()
        self.index.format_version = FORMAT_VERSION
        files.write_json(files.join(self.folder, INDEX), self.index.model_dump())

    def _names_in(self, name: str) -> list[str]:
        return files.names_in(files.join(self.folder, name))


@contextmanager
def open_registry(path: str, create: bool = False, inputs: Sequence[str] = ()) -> Iterator[Registry]:
    folder = files.absolute(path)
    if not create:
        require_index(folder)
    with claimed(folder, REGISTRY, inputs) as confirm_lock:
        index = read_index(folder)
        registry = Registry(folder, index or Index(), confirm_lock)
        if not index:
            registry.save()
        registry.publish()
        yield registry


def _copy_model(source: str, target: str, staging: str) -> None:
    """On a disk the folder appears whole. A store renames no folders, so there the graph comes last."""
    if files.exists(files.join(target, GRAPH)):
        return
    if not files.exists(files.join(source, GRAPH)):
        raise InputError(f"{source} is missing or damaged, so it cannot be published. Restore it.")
    place = staging if files.is_local(target) else target
    files.delete_folder(place)
    for file in sorted(files.under(source), key=lambda file: files.name_of(file.path) == GRAPH):
        files.copy(file.path, place + file.path.removeprefix(source))
    if place != target:
        files.rename(place, target)
