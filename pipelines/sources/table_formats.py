"""Refusing the files of a Delta, Iceberg or Hudi table. Only the table's log says which are current."""

import os.path
import re
from collections.abc import Iterable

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


def _folders_above(path: str) -> list[str]:
    """The folders above the files, less partitions such as `day=2026-03-01`, which hold no log."""
    parts = (os.path.realpath(path) if files.is_local(path) else path).split("/")
    first = 2 if files.is_local(path) else 3
    return ["/".join(parts[:end]) for end in range(first, len(parts)) if "=" not in parts[end - 1]]


def _has_file(prefix: str, rest: str) -> bool:
    try:
        return any(re.match(rest, path[len(prefix) :]) for path in files.starting_with(prefix))
    except PermissionError:  # a user may be allowed to list only the folder of the data
        return False
