"""Names and numbers that the stored formats fix. docs/run-folder.md describes them."""

FORMAT_VERSION = 4
"""One version covers all that genbags stores."""
SCORER = "assets.extra/genbags.npz"
NO_PATH = "ROWS"
"""Stands in a model for the path of every training file."""
BINARY_CLASSES = ("negative", "positive")
"""Where the user names none."""
