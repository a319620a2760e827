"""The names of the files in a run folder, a comparison and a registry. docs/run-folder.md describes them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from llp_core.formats import SCORER

MANIFEST = "manifest.json"

MARKER = "prepared.json"
ENCODING = "encoding.json"
ITEMS = "items.npy"
BAG_TABLE = "bags.parquet"
MOMENTS = "moments.npz"
REJECTS = "rejects.csv"
PREPARED_FILES = (MARKER, ENCODING, ITEMS, BAG_TABLE, MOMENTS, REJECTS)
BAGS, HELD_OUT_BAGS = "bags", "held_out_bags"
ROWS, HELD_OUT, LABELLED, LOOKUPS = "rows", "held_out", "labelled", "lookups"
SHARD_FOLDERS = BAGS, HELD_OUT_BAGS, ROWS, HELD_OUT, LABELLED, LOOKUPS
SHARD_NAME = r"(\d{3}-)?\d{5,7}\.tfrecord|\d{1,3}\.arrow"

WEIGHTS = "weights.json"
TRAINING = "training.json"
MODEL, NEXT_MODEL = "model", ".next-model"
GRAPH = "saved_model.pb"  # within a model's folder
METRICS = "metrics.json"
EVALUATION_REJECTS = "evaluation-rejects.csv"
REPORT = "report.html"
LATER_FILES = (WEIGHTS, TRAINING, METRICS, EVALUATION_REJECTS, REPORT)

COMPARISON, COMPARISON_TABLE = "compare.json", "compare.csv"
INDEX, MODELS, WINDOWS, GATE = "registry.json", "models", "windows", "gate.json"

# These are patterns.
CHECKPOINT = r"checkpoint-[0-9a-f]{16}\.npz"
SCRATCH = r"\.scratch-[0-9a-f]{8}"
WINDOW_NAME = r"\d{4}-\d\d-\d\d(T\d\d)?(\.\d+)?"


@dataclass(frozen=True)
class Kind:
    """A kind of folder that genbags writes. Files that `entries` does not match are the user's."""

    name: str
    marker: str
    """The file that shows a folder to be of this kind."""
    entries: Mapping[str, str]
    """A pattern for names directly in the folder, and for each a pattern for the rest of a file's path."""

    @property
    def pattern(self) -> str:
        return "|".join(f"(?:{name})(?:{rest})" for name, rest in self.entries.items())

    def owns(self, relative: str) -> bool:
        """A file that a killed writer left unfinished counts as that file."""
        return bool(re.fullmatch(self.pattern, re.sub(r"\.[0-9a-f]{8}\.partial$", "", relative)))


def _any_of(*names: str) -> str:
    return "|".join(map(re.escape, names))


SAVED_MODEL = Kind(
    "model", SCORER, {_any_of(GRAPH, "fingerprint.pb", SCORER): "", "variables": r"/variables\.[\w-]+"}
)
RUN = Kind(
    "run folder",
    MANIFEST,
    {
        _any_of(".lock", MANIFEST, *PREPARED_FILES, *LATER_FILES): "",
        CHECKPOINT: "",
        _any_of(*SHARD_FOLDERS): f"/({SHARD_NAME})",
        MODEL: f"/({SAVED_MODEL.pattern})",
        f"{_any_of(NEXT_MODEL)}|{SCRATCH}": "/.+",
    },
)
COMPARISON_FOLDER = Kind(
    "comparison", COMPARISON, {_any_of(".lock", COMPARISON, COMPARISON_TABLE, REPORT): ""}
)
REGISTRY = Kind(
    "registry",
    INDEX,
    {
        _any_of(".lock", INDEX): "",
        MODELS: rf"/\d+/({SAVED_MODEL.pattern})",
        WINDOWS: rf"/{WINDOW_NAME}/({RUN.pattern}|{_any_of(GATE)})",
        _any_of(NEXT_MODEL): "/.+",
    },
)
KINDS = (REGISTRY, RUN, COMPARISON_FOLDER, SAVED_MODEL)
