"""Errors that are reported with a message and no traceback, and the estimators' warning."""


class InputError(ValueError):
    """The input or the settings are at fault. The message gives the place, the cause and the cure."""


class SolverError(RuntimeError):
    """An optimiser ended without a usable answer."""


class BagWarning(UserWarning):
    """The totals tell little, give rows' labels away, or may not be of these rows."""
