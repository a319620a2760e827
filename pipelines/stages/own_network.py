"""Finding the function that `model.build` names. Only training does so, since that runs the user's code."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from llp_core.errors import InputError
from llp_core.settings import ModelSettings
from pipelines.runs.folder import fingerprint
from pipelines.storage import files
from pipelines.storage.failures import raise_if_storage_failed


def build_function(model: ModelSettings) -> Callable[..., Any] | None:
    if not model.build:
        return None
    place, _, name = model.build.rpartition(":")
    if not callable(function := getattr(_module(model.build)[0], name, None)):
        raise InputError(f"model.build: {place} has no function {name!r}.")
    return function


def build_checksum(model: ModelSettings) -> str | None:
    """Of the function's name and file, wherever that lies. Files that it imports do not count."""
    return model.build and fingerprint(model.build.rpartition(":")[2], _module(model.build)[1].hex())


def _module(build: str) -> tuple[ModuleType, bytes]:
    import_module("llp_core.tensors.framework")  # before the user's code loads TensorFlow with its messages
    place = build.rpartition(":")[0]
    try:
        if place.endswith(".py"):
            return _run(place, source := files.read(place)), source
        module = import_module(place)
        return module, Path(module.__file__).read_bytes() if module.__file__ else b""
    except Exception as error:  # a user's code can raise anything
        raise_if_storage_failed(error)
        raise InputError(f"model.build: cannot load {build}. {type(error).__name__}: {error}") from None


@cache
def _run(path: str, source: bytes) -> ModuleType:
    """As a script does, the file can import the modules beside it."""
    module = sys.modules["genbags_build"] = ModuleType("genbags_build")
    module.__file__ = path
    sys.path.insert(0, folder := str(Path(path).parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        sys.path.remove(folder)
    return module
