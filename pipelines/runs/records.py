"""The keys of the JSON that a run stores and its commands return. docs/scoring.md explains the figures."""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

WITHOUT_SIDE_LINE = "no_genome"
"""The entry of `Manifest.rows` for rows that a side table leaves out. The stored format fixes its name."""
BEFORE_REFIT = "held_out_bags"
"""In `training.json`, if the model went on to fit the held-out bags too: its figures on them before that."""


class Stage(TypedDict, total=False):
    state: Literal["unfinished", "submitted", "done", "stale"]
    fingerprint: str
    seconds: float
    job: str
    checksums: dict[str, int]


class Manifest(TypedDict, total=False):
    format_version: int
    genbags: str
    config: dict[str, Any]
    stages: dict[str, Stage]
    inputs: list[Any]
    date_order: str | None
    rows: dict[str, float] | None
    unweighted_rows: dict[str, int]
    labelled_rows: float
    bags: list[dict[str, Any]] | None


class HeldOutBags(TypedDict):
    bags: int
    error: float
    constant_error: float
    skill: float
    skill_interval: list[float] | None
    sample: dict[str, list[float]]


class Effect(TypedDict):
    value: str
    output: int
    change: float
    """In the logit, against the column's average row."""
    interval: list[float] | None


class Influence(TypedDict):
    column: str
    spread: float
    """Standard deviation over rows of what the column adds to the logit."""
    raises: Effect | None
    lowers: Effect | None
    raising: NotRequired[list[Effect]]
    """For text or a list, this and `lowering` have the words or items that matter most."""
    lowering: NotRequired[list[Effect]]


class Metrics(TypedDict, total=False):
    """`rows` and the keys up to `left_out` are there if any labelled row was scored."""

    rows: float
    """Each counts at its weight."""
    r2: float | None
    """For an amount, this and the next three stand in place of `auc` and the figures of classes after it."""
    rmse: float
    deviance: float
    mean_label: float
    auc: float | None
    auc_interval: list[float] | None
    log_loss: float
    calibration_error: float
    accuracy: float
    mean_score: float | list[float]
    label_rate: float | list[float]
    constant: dict[str, float]
    calibration: list[dict[str, list[float]]]
    roc: list[dict[str, list[float]] | None]
    left_out: dict[str, int]
    held_out_bags: HeldOutBags
    interval_level: float
    rate: float | list[float]
    rate_interval: list[float] | list[list[float]]
    effects: list[Influence]
    warnings: list[str]


class ScoredRows(TypedDict):
    rows: int
    malformed: int
    rejects: str | None
    conditioned: int
    rare_or_unseen: dict[str, int]
    odd_cells: dict[str, dict[str, float]]


class Measure(NamedTuple):
    """A figure by which `compare` ranks methods."""

    key: str
    heading: str
    higher_is_better: bool


MEASURES = (
    Measure("auc", "AUC", True),
    Measure("log_loss", "Log loss", False),
    Measure("calibration_error", "Calibration error", False),
    Measure("r2", "R squared", True),
    Measure("rmse", "RMSE", False),
    Measure("deviance", "Deviance", False),
    Measure("bag_skill", "Skill on held-out bags", True),
)
