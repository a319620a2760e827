"""A second process that imports a slow module, while this one goes on until it needs a function of it."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection

_waiting: dict[str, Connection] = {}


@contextmanager
def importing_aside(module: str) -> Iterator[None]:
    """Only at the start of a command: once NumPy or Beam has started threads, a fork is unsafe."""
    if "numpy" in sys.modules:
        yield
        return
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(module, theirs, ours))
    process.start()
    theirs.close()
    _waiting[module] = ours
    try:
        yield
    finally:
        _waiting.pop(module, None)
        process.kill()


def call_aside(module: str, function: str, *arguments: object) -> None:
    """In the process that waits with `module`. If there is none, or it fails, then in this one."""
    if connection := _waiting.pop(module, None):
        with suppress(EOFError, OSError), connection:
            connection.send((function, arguments))
            connection.recv()
            return
    getattr(import_module(module), function)(*arguments)


def _serve(module: str, connection: Connection, other_end: Connection) -> None:
    other_end.close()  # so that this process ends if the command is killed
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):  # the command repeats a failed call, and reports the error itself
        os.dup2(silence, stream)
    gc.disable()
    imported = import_module(module)
    function, arguments = connection.recv()
    getattr(imported, function)(*arguments)
    connection.send("done")
