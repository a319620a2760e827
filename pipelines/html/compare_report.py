"""The page for a comparison, from the content of `compare.json`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pipelines.config.schema import Config
from pipelines.html import charts
from pipelines.html.page import render
from pipelines.runs.summary import target_of


@dataclass(frozen=True)
class Measure:
    key: str
    heading: str
    sign: int
    """1 if higher is better, else -1."""


_MEASURES = (
    Measure("auc", "AUC", 1),
    Measure("log_loss", "Log loss", -1),
    Measure("calibration_error", "Calibration error", -1),
    Measure("bag_skill", "Skill on held-out bags", 1),
)


def compare_report(name: str, config: Config, results: dict[str, Any]) -> bytes:
    table, cells = results["table"], results["cells"]
    measures = [measure for measure in _MEASURES if any(measure.key in row for row in table)]
    # These see labels or totals that the others do not, so they are yardsticks and cannot win.
    yardsticks = [row for row in table if row["method"] == "supervised" or "," in row["method"]]
    rivals = [row for row in table if row not in yardsticks]
    ranked = {measure.key: _ranked(rivals, measure) for measure in measures}
    warned: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        for warning in cell.get("warnings", ()):
            warned[warning][cell["method"]] = None
    return render(
        "compare.jinja",
        name=name,
        target=target_of(config),
        folds=sorted({cell["fold"] for cell in cells}),
        measures=measures,
        ranked=ranked,
        rivals=rivals,
        yardsticks=yardsticks,
        warnings=[f"{text} ({'; '.join(methods)})" for text, methods in warned.items()],
        charts={
            measure.key: charts.folds(_by_method(cells, measure), measure.heading) for measure in measures
        },
    )


def _ranked(rows: list[dict[str, Any]], measure: Measure) -> list[dict[str, Any]]:
    return sorted(
        (row for row in rows if measure.key in row), key=lambda row: -measure.sign * row[measure.key]
    )


def _by_method(cells: list[dict[str, Any]], measure: Measure) -> dict[str, list[float]]:
    values = defaultdict(list)
    for cell in cells:
        if measure.key in cell:
            values[cell["method"]].append(cell[measure.key])
    return values
