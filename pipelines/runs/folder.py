"""The run folder: its manifest and the state of each stage."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llp_core.errors import InputError
from pipelines import progress
from pipelines.config.schema import Config
from pipelines.runs import layout
from pipelines.runs.versions import FORMAT_VERSION, read_versioned
from pipelines.storage import files
from pipelines.storage.lock import locked

STAGES = ("prepare", "solve", "train", "evaluate")
_SCRATCH = re.compile(r"\.scratch-[0-9a-f]{8}|.+\.[0-9a-f]{8}\.partial")


@dataclass
class Run:
    """A run folder that this process holds, with the config to bring it up to."""

    folder: str
    config: Config
    beam_arguments: Sequence[str]
    manifest: dict[str, Any]

    def path(self, *names: str) -> str:
        return files.join(self.folder, *names)

    def is_current(self, stage: str, fingerprint: str, *outputs: str) -> bool:
        """Whether the stage's `outputs` were made from just these inputs and settings."""
        entry = self.manifest["stages"].get(stage, {})
        if entry.get("fingerprint") != fingerprint or not all(
            files.exists(self.path(name)) for name in outputs
        ):
            return False
        if entry["state"] != "done":
            entry["state"] = "done"
            self.save()
        return True

    @contextmanager
    def stage(self, stage: str, fingerprint: str) -> Iterator[None]:
        """The fingerprint is recorded only once the stage has ended well."""
        stages, began = self.manifest["stages"], time.monotonic()
        for later in stages.keys() & STAGES[STAGES.index(stage) + 1 :]:
            stages[later]["state"] = "stale"
        stages[stage] = {"state": "unfinished"}
        self.save()
        try:
            yield
        finally:
            progress.clear()
        stages[stage] |= {
            "state": "done",
            "fingerprint": fingerprint,
            "seconds": round(time.monotonic() - began, 2),
        }
        self.save()

    def record_job(self, job: str) -> None:
        """The id under which a cluster knows the job of the stage that is running."""
        stages = self.manifest["stages"]
        stages[next(stage for stage in STAGES if stages.get(stage) == {"state": "unfinished"})]["job"] = job
        self.save()

    def save(self) -> None:
        self.manifest |= {"genbags": version("genbags"), "config": self.config.model_dump(mode="json")}
        files.write_json(self.path(layout.MANIFEST), self.manifest)


@contextmanager
def open_run(config: Config, out: str | Path, beam_arguments: Sequence[str] = ()) -> Iterator[Run]:
    """Locks the folder, refuses one whose files are someone else's, and clears what a killed run left."""
    folder = files.absolute(out)
    with locked(folder):
        manifest = read_manifest(folder)
        if manifest is None:
            later = (layout.WEIGHTS, layout.TRAINING, layout.METRICS, layout.REPORT, layout.MODEL)
            refuse_to_overwrite(folder, (*layout.PREPARED_FILES, *layout.SHARD_FOLDERS, *later))
        for name in filter(_SCRATCH.fullmatch, files.names_in(folder)):
            files.delete_folder(files.join(folder, name))
            files.delete([files.join(folder, name)])
        yield Run(
            folder, config, beam_arguments, manifest or {"format_version": FORMAT_VERSION, "stages": {}}
        )


def read_manifest(folder: str) -> dict[str, Any] | None:
    return read_versioned(files.join(folder, layout.MANIFEST))


def refuse_to_overwrite(folder: str, names: Sequence[str]) -> None:
    if taken := sorted(set(names) & set(files.names_in(folder))):
        raise InputError(
            f"{folder} holds {taken[0]}, which genbags did not write and would overwrite. Choose another "
            "folder."
        )


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
