"""Defaults that a named data set supplies: the paper's label and features."""

from typing import Any

CRITEO_NUMBERS = [f"N{index}" for index in range(1, 14)]
CRITEO_COLUMNS = ("label", *CRITEO_NUMBERS, *(f"C{index}" for index in range(1, 27)))

_RATINGS = ("userId", "movieId", "rating", "timestamp")
FOLDER_FILES: dict[str | None, dict[str, dict[str, Any]]] = {
    "movielens": {
        "ratings.csv": {},
        "ratings.dat": {"columns": _RATINGS, "delimiter": "::"},
        "u.data": {"columns": _RATINGS, "delimiter": "\t"},
    }
}
"""For a data set that comes as a folder: the file of rows in each edition, and the settings that read it."""
FOLDER_MARKS = {"movies.csv": "movielens", "movies.dat": "movielens", "u.item": "movielens"}
"""The files beside the rows by which such a folder is known."""

_DEFAULTS: dict[str, dict[str, Any]] = {
    "criteo": {
        "label": {"column": "label"},
        "features": {
            # Those with at most 10,000 values in the full data, less C14, which the paper leaves out.
            "categorical": [f"C{index}" for index in (1, 2, 5, 6, 8, 9, 11, 13, 17, 18, 19, 20, 22, 23, 25)],
            "numeric": CRITEO_NUMBERS,
            "cuts": "exponential",
        },
    },
    "movielens": {
        "label": {"column": "rating", "at_least": 4},
        "features": {"item": "movieId"},
        "derived": {
            "date": {"from": "timestamp", "take": "date"},
            "month": {"from": "timestamp", "take": "month"},
        },
    },
}


def with_format_defaults(raw: Any) -> Any:
    """`raw` with what its `data.format` supplies. A label that is given replaces the default one whole."""
    if not isinstance(raw, dict) or not isinstance(raw.get("data"), dict):
        return raw
    completed = dict(raw)
    for section, defaults in _DEFAULTS.get(str(raw["data"].get("format")), {}).items():
        written = raw.get(section) or {}
        if not isinstance(written, dict) or (written and section == "label"):
            continue
        if written.keys() & {"categorical", "numeric", "standardised"} and section == "features":
            defaults = {key: value for key, value in defaults.items() if not isinstance(value, list)}
        completed[section] = defaults | written
    return completed
