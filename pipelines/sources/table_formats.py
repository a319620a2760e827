"""Refusing a folder whose log alone says which files are current: Delta, Iceberg, Hudi and Spark's own."""

import json
import os.path
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from llp_core.errors import InputError
from pipelines.storage import files

_DATA_FILE = re.compile(r"\.(parquet|parq|pq|avro|orc)$", re.I)
_LOGS = {
    "a Delta": ("_delta_log/", ""),
    "a Hudi": (".hoodie", ""),
    "an Iceberg": ("metadata/", r"(v\d+|\d+-[^/]*)(\.gz)?\.metadata\.json"),
}
"""How the path of a file of the log begins within the table's folder, and a pattern for what follows."""


def refuse_logged_tables(paths: Iterable[str], key: str) -> None:
    """Looks in every folder above the files, since a path or a glob may point inside the table."""
    folders = (folder for path in paths if _DATA_FILE.search(path) for folder in _folders_above(path))
    for folder in dict.fromkeys(folders):
        for name, (start, rest) in _LOGS.items():
            if _has_file(files.join(folder, start), rest):
                raise InputError(
                    f"{key}.path: {folder} is {name} table, whose folder also keeps rows that were deleted "
                    "or replaced. Export the table's current rows to Parquet files in another folder, and "
                    "name that."
                )


def refuse_uncommitted_parts(paths: Sequence[str], key: str) -> None:
    """A write that failed or was replaced leaves its parts behind, and their rows would count twice."""
    parts = [path for path in paths if files.name_of(path).startswith("part-")]
    # Databricks keeps a log beside the parts, and a Spark stream keeps one above its partitions.
    for log, depth in ((("_committed_", "_started_"), ""), (("_spark_metadata/",), r"(/[^/]*=[^/]*)*")):
        folders: dict[str, list[str]] = {}
        for path in parts:
            folders.setdefault(re.sub(f"{depth}/[^/]*$", "", path), []).append(path)
        for folder, own in folders.items():
            entries = [entry for start in log for entry in _starting_with(files.join(folder, start))]
            listed = _committed_names(entries)
            if entries and (strays := [path for path in own if files.name_of(path) not in listed]):
                raise InputError(
                    f"{key}.path: {strays[0]} is not listed in the commit log {files.join(folder, log[0])}*, "
                    f"so a write that failed or was replaced has left it. Remove the {len(strays):,} such "
                    "files, as VACUUM does, or name only the committed files."
                )


def _committed_names(entries: Iterable[str]) -> set[str]:
    added, removed = set[str](), set[str]()
    for entry in (one for one in entries if re.match(r"_committed_|\d+(\.compact)?$", files.name_of(one))):
        try:
            text = files.read(entry).decode()
            if files.name_of(entry).startswith("_"):
                commit = json.loads(text or "{}")
                added.update(commit.get("added", ()))
                removed.update(commit.get("removed", ()))
            else:  # a line with the version, and then a line for each file
                for record in map(json.loads, text.splitlines()[1:]):
                    (removed if record.get("action") == "delete" else added).add(unquote(record["path"]))
        except (ValueError, AttributeError, KeyError, TypeError):
            raise InputError(
                f"{entry} is a commit log that cannot be read. Export the table's rows to another folder."
            ) from None
    return set(map(files.name_of, added - removed))


def _folders_above(path: str) -> list[str]:
    """The folders above the files, less partitions such as `day=2026-03-01`, which hold no log."""
    parts = (os.path.realpath(path) if files.is_local(path) else path).split("/")
    first = 2 if files.is_local(path) else 3
    return ["/".join(parts[:end]) for end in range(first, len(parts)) if "=" not in parts[end - 1]]


def _has_file(prefix: str, rest: str) -> bool:
    return any(re.match(rest, path[len(prefix) :]) for path in _starting_with(prefix))


def _starting_with(prefix: str) -> Iterator[str]:
    with suppress(PermissionError):  # a user may be allowed to list only the folder of the data
        yield from files.starting_with(prefix)
