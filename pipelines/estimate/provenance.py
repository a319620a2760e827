"""The files that an estimate was made from, so that a reader can make it again."""

import hashlib
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from llp_core.errors import InputError
from pipelines.runs.folder import read_manifest
from pipelines.runs.layout import BAG_TABLE
from pipelines.runs.records import Manifest
from pipelines.sources.source import InputFile
from pipelines.storage import files

_MOST_FILES, _MOST_BYTES = 40, 1 << 30


class Input(NamedTuple):
    role: str
    name: str
    size: int | None
    checksum: str
    """The file's SHA-256 as it is now, or empty."""
    note: str


class Provenance(NamedTuple):
    inputs: list[Input]
    unlisted: int
    trained_by: str
    """The version of genbags that last wrote the run."""


def provenance(run: str, model: str, rows: Sequence[InputFile]) -> Provenance:
    """The run's model and totals, the files that the run was made from, and the `rows` that are read now.

    Only the driver reads them, so the files past the first gigabyte get no checksum.
    """
    manifest = read_manifest(run) or Manifest()
    recorded = {str(one["path"]): one for one in manifest.get("inputs", [])}
    roles = {model: "Model", files.join(run, BAG_TABLE): "Totals"}
    read_now = dict.fromkeys((file.path for file in rows), "Rows")
    roles |= {path: "Input of the run" for path in recorded if path not in read_now} | read_now
    # The page may be published, so it does not name the folders that all the files share.
    shared = posixpath.commonpath([f"/{path}" for path in roles])
    inputs, left = [], _MOST_BYTES
    for path in list(roles)[:_MOST_FILES]:
        name, found = posixpath.relpath(f"/{path}", shared), _found(path)
        if found is None:
            inputs.append(Input(roles[path], name, None, "", "No longer there"))
            continue
        size, was = found.size_in_bytes, recorded.get(path)
        if size > left:
            inputs.append(Input(roles[path], name, size, "", "Too large to check here"))
            continue
        left -= size
        with files.open_file(path) as file:
            checksum = hashlib.sha256()
            while block := file.read(1 << 22):
                checksum.update(block)
        is_newer = was and (was["size"], was["modified"]) != (size, found.last_updated_in_seconds)
        note = "Written again since the run" if is_newer else ""
        inputs.append(Input(roles[path], name, size, checksum.hexdigest(), note))
    return Provenance(inputs, len(roles) - len(inputs), manifest.get("genbags", "an earlier version"))


def _found(path: str) -> files.FileMetadata | None:
    """The run holds all that it needs of its inputs, so one that is out of reach stops no estimate."""
    try:
        return files.metadata(path)
    except (OSError, InputError):
        return None
