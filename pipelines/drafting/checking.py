"""`genbags check`: how each report is read and joined, by the same job that prepares a run."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.reports.join import skipped_lines
from pipelines.config.groupings import Proxy
from pipelines.config.report import ReportFile
from pipelines.config.schema import Config
from pipelines.config.sections import FeatureColumns
from pipelines.drafting.report import WEIGHT_NAME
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
        own = totals.take(totals.grouping == index)
        for title, text in (*_reading(report, summary), *_sums(own, report, config)):
            first, *rest = text.split("\n")
            lines += [f"  {title:<9}{first}", *(f"  {'':<7}{line}" for line in rest)]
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


def _reading(report: ReportFile, summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    join = summary["report"]

    def examples(name: str) -> str:
        return "".join(f"\n    {text}" for text in join["examples"].get(name, []))

    columns = f"{report.unit} from {', '.join(map(repr, report.total_columns.values()))}"
    size = f", size from {report.size!r}" if report.size else ""
    yield "Read", f"{join['lines']:,} groups by {', '.join(summary['keys'])}; {columns}{size}"
    yield from (("Skipped", skipped) for skipped in skipped_lines(join))
    matched = join["lines"] - join["lines_with_no_rows"]
    yield (
        "Lines",
        f"{matched:,} used, {join['lines_with_no_rows']:,} match no rows" + examples("lines_with_no_rows"),
    )
    listed, unlisted = join["rows"] - join["rows_with_no_line"], join["rows_with_no_line"]
    yield "Rows", f"{listed:,.15g} have a line, {unlisted:,.15g} have none" + examples("groups_with_no_line")
    yield "Bags", f"{summary['bags']:,}, of {summary['rows_in_bags']:,.15g} rows"


def _sums(totals: Totals, report: ReportFile, config: Config) -> Iterator[tuple[str, str]]:
    is_known = np.all(totals.low == totals.high, axis=1)
    rows = totals.sizes[is_known].sum()
    names = config.classes[-totals.outputs :] or report.class_names
    for name, total in zip(names, totals.low[is_known].sum(axis=0), strict=True):
        if rows:
            rate = f"{total / rows:.4g} for each" if report.is_amount else f"{total / rows:.2%}"
            of_class = f" {name!r}" * (len(report.class_names) > 1)
            yield (
                "Sum",
                f"{round(total, 2):,.15g}{of_class} in {is_known.sum():,} bags of {rows:,.15g} rows: {rate}",
            )
    ranges = zip(totals.low[~is_known][:3, -1], totals.high[~is_known][:3, -1], strict=True)
    shown = ", ".join(f"{low:,.10g} to {high:,.10g}" for low, high in ranges)
    yield "Hidden", f"{np.sum(~is_known):,} bags" + f", such as {shown}" * bool(shown)
