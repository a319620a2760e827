"""The version of what genbags stores. docs/run-folder.md describes the format."""

from llp_core.errors import InputError

FORMAT_VERSION = 1


def check_version(version: int, path: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, written by a newer genbags; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade genbags."
        )
