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

import google_crc32c
from pydantic_core import to_jsonable_python

from llp_core.formats import FORMAT_VERSION
from pipelines import progress
from pipelines.config.load import with_paths
from pipelines.config.schema import Config
from pipelines.progress import LOG
from pipelines.runs import layout
from pipelines.runs.migrations import current_settings
from pipelines.runs.outputs import claimed
from pipelines.runs.records import Manifest, Stage
from pipelines.runs.versions import read_versioned
from pipelines.storage import files

STAGES = ("prepare", "solve", "train", "evaluate")


@dataclass
class Run:
    """A run folder that this process holds, with the config to bring it up to."""

    folder: str
    config: Config
    beam_arguments: Sequence[str]
    manifest: Manifest

    def path(self, *names: str) -> str:
        return files.join(self.folder, *names)

    def is_current(self, stage: str, fingerprint: str, *outputs: str) -> bool:
        """Whether the stage's `outputs` were made from just these inputs and settings, and are undamaged."""
        entry = self.manifest["stages"].get(stage, {})
        if entry.get("fingerprint") != fingerprint or not all(map(files.exists, map(self.path, outputs))):
            return False
        for name, checksum in entry.get("checksums", {}).items():
            if not files.exists(self.path(name)) or self._checksum(name) != checksum:
                LOG.warning("%s is missing or damaged, so `%s` must run again.", self.path(name), stage)
                return False
        if entry["state"] != "done":
            entry["state"] = "done"
            self.save()
        return True

    @contextmanager
    def stage(self, stage: str, fingerprint: str, *outputs: str) -> Iterator[None]:
        """The fingerprint is recorded only once the stage has ended well, with checksums of `outputs`."""
        stages, began = self.manifest["stages"], time.monotonic()
        if stages.get("prepare", {}).get("state") == "submitted":
            _clear_scratch(self.folder)
        for later in stages.keys() & STAGES[STAGES.index(stage) + 1 :]:
            stages[later]["state"] = "stale"
        stages[stage] = {"state": "unfinished"}
        self.save()
        try:
            yield
        finally:
            progress.clear()
        stages[stage] |= Stage(
            state="done", fingerprint=fingerprint, seconds=round(time.monotonic() - began, 2)
        )
        self.record_checksums(stage, *outputs)

    def record_checksums(self, stage: str, *outputs: str) -> None:
        """Records checksums of the named files, and of the files that genbags wrote in the named folders."""
        below = (
            file.path[len(self.folder) + 1 :] for name in outputs for file in files.under(self.path(name))
        )
        names = filter(layout.RUN.owns, (*outputs, *below))
        self.manifest["stages"][stage]["checksums"] = {name: self._checksum(name) for name in names}
        self.save()

    def record_job(self, job: str) -> None:
        """The id under which a cluster knows the job of the stage that is running."""
        stages = self.manifest["stages"]
        stages[next(stage for stage in STAGES if stages.get(stage) == {"state": "unfinished"})]["job"] = job
        self.save()

    def _checksum(self, name: str) -> int:
        return google_crc32c.value(files.read(self.path(name)))

    def save(self) -> None:
        self.manifest |= {"genbags": version("genbags"), "config": self.config.model_dump(mode="json")}
        self.manifest["format_version"] = FORMAT_VERSION  # an earlier release could not read what we add
        files.write_json(self.path(layout.MANIFEST), self.manifest)


@contextmanager
def open_run(
    config: Config, out: str | Path, beam_arguments: Sequence[str] = (), registry: str | None = None
) -> Iterator[Run]:
    """Claims the folder, which may be a window of `registry`, and clears what a killed run left."""
    folder = files.absolute(out)
    with claimed(folder, layout.RUN, input_paths(config), registry):
        manifest = read_manifest(folder) or Manifest(format_version=FORMAT_VERSION, stages={})
        if (
            manifest["stages"].get("prepare", {}).get("state") != "submitted"
        ):  # a template's job may be at work
            _clear_scratch(folder)
        yield Run(folder, config, beam_arguments, manifest)


def _clear_scratch(folder: str) -> None:
    """This also stops any job that has outlived its driver."""
    for name in files.names_in(folder):
        if re.fullmatch(layout.SCRATCH, name):
            files.delete_folder(files.join(folder, name))


def read_manifest(folder: str) -> Manifest | None:
    return read_versioned(files.join(folder, layout.MANIFEST))


def stored_config(folder: str) -> Config | None:
    """The config that the run in `folder` was last brought up to."""
    manifest = read_manifest(folder)
    return Config(**current_settings(manifest["config"], manifest["format_version"])) if manifest else None


def input_paths(settings: Any) -> list[str]:
    """Every name, folder and glob under a `path` key of a config, a section or their raw form."""
    found: list[str] = []
    with_paths(to_jsonable_python(settings), found.append)
    return found


def recorded_inputs(folder: str) -> list[str]:
    """The files that the run in `folder` was made from, if it is a run folder."""
    manifest = read_manifest(folder) or Manifest()
    return input_paths([manifest.get("inputs"), manifest.get("config", {}).get("evaluate")])


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
