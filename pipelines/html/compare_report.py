"""The page for a comparison, from the content of `compare.json`."""

from collections import defaultdict
from typing import Any

from llp_core.methods import needs_row_labels
from pipelines.config.schema import Config
from pipelines.html import charts
from pipelines.html.page import render
from pipelines.runs.records import MEASURES, Measure
from pipelines.runs.summary import target_of


def compare_report(name: str, config: Config, results: dict[str, Any]) -> bytes:
    table, cells = results["table"], results["cells"]
    measures = [measure for measure in MEASURES if any(measure.key in row for row in table)]
    # These see labels or totals that the others do not, so they are yardsticks and cannot win.
    yardsticks = [row for row in table if needs_row_labels(row["method"]) or "," in row["method"]]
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
    measured = (row for row in rows if measure.key in row)
    return sorted(measured, key=lambda row: row[measure.key], reverse=measure.higher_is_better)


def _by_method(cells: list[dict[str, Any]], measure: Measure) -> dict[str, list[float]]:
    values = defaultdict(list)
    for cell in cells:
        if measure.key in cell:
            values[cell["method"]].append(cell[measure.key])
    return values
