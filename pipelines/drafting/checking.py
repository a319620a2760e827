"""`genbags check`: how each report is read and joined, by the same job that prepares a run."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.reports.reconciliation import in_columns, statement
from pipelines.config.groupings import Proxy
from pipelines.config.report import ReportFile
from pipelines.config.schema import Config
from pipelines.config.sections import FeatureColumns
from pipelines.drafting.rows import WEIGHT_NAME
from pipelines.drafting.writing import printable
from pipelines.execution.runner import run_graph
from pipelines.prepare import graph
from pipelines.prepare.bag_table import totals_of
from pipelines.prepare.inputs import Inputs
from pipelines.prepare.job import Extras, Job
from pipelines.prepare.output import Prepared
from pipelines.sources.source import plain_name
from pipelines.storage import files


def check_reports(config: Config) -> list[str]:
    """The lines to print. Raises what `prepare` would."""
    if not config.reports:
        raise InputError("There is no report to check: this config takes its totals from `label`.")
    inputs = Inputs.of(config)
    inputs.check(config)
    with tempfile.TemporaryDirectory(prefix="genbags-") as folder:
        light = _with_one_feature(config)
        marker = run_graph(
            lambda phases: graph.build(phases, Job(light, folder, phases.scratch, Extras()), inputs, {}),
            folder,
            (),
        )
        prepared = Prepared(folder, files.read_json(marker))
        totals = totals_of(prepared.bag_table)
    lines = []
    for index, (report, summary) in enumerate(
        zip(config.reports, prepared.summary["groupings"], strict=True)
    ):
        found = inputs.reports[index]
        lines.append(
            f"bags[{index}].report: {found[0].path}" + f" and {len(found) - 1:,} more" * (len(found) > 1)
        )
        lines += in_columns(_entries(report, summary, totals.take(totals.grouping == index)))
    warnings = prepared.summary["warnings"] + [
        f"the feature {name!r} is named like a number of people. If each row stands for that many, set "
        "data.weight."
        for name in config.features.numbers
        if WEIGHT_NAME.fullmatch(plain_name(name)) and not config.data.weight
    ]
    lines += [f"Warning: {warning}" for warning in warnings] or ["No warnings."]
    return list(map(printable, lines))


def _with_one_feature(config: Config) -> Config:
    """The join needs the keys alone, and reading the features would take most of the time."""
    features = config.features
    if not features.side_tables:
        kinds = {"hashed": features.texts, "numeric": features.numbers, "text": features.wide}
        features = FeatureColumns(**next({kind: names[:1]} for kind, names in kinds.items() if names))
    evaluate = config.evaluate.model_copy(update={"folds": 0})
    return config.model_copy(update={"features": features, "proxy": Proxy(buckets=1), "evaluate": evaluate})


def _entries(report: ReportFile, summary: dict[str, Any], totals: Totals) -> Iterator[tuple[str, str]]:
    columns = f"{report.unit} from {', '.join(map(repr, report.total_columns.values()))}"
    size = f", size from {report.size!r}" if report.size else ""
    yield "Read", f"{summary['report']['lines']:,} groups by {', '.join(summary['keys'])}; {columns}{size}"
    yield from statement(summary["report"], report.is_amount)
    yield "Bags", f"{summary['bags']:,}, of {summary['rows_in_bags']:,.15g} rows"
    is_hidden = np.any(totals.low < totals.high, axis=1)
    ranges = zip(totals.low[is_hidden][:3, -1], totals.high[is_hidden][:3, -1], strict=True)
    shown = ", ".join(f"{low:,.10g} to {high:,.10g}" for low, high in ranges)
    yield "Hidden", f"{is_hidden.sum():,} bags" + f", such as {shown}" * bool(shown)
