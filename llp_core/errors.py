"""Errors that are reported with a message and no traceback."""


class InputError(ValueError):
    """The input or the settings are at fault. The message gives the place, the cause and the cure."""


class SolverError(RuntimeError):
    """An optimiser ended without a usable answer."""
