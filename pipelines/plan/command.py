"""`plan` on the driver: run the job, write its table, and word its advice as a piece of config."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from llp_core.planning.advice import Budget
from llp_core.planning.sample import label_variance
from pipelines import progress
from pipelines.drafting.writing import Noted, comment, yaml_lines
from pipelines.execution.options import beam_options_from
from pipelines.execution.runner import run_graph
from pipelines.plan.job import Planned, Planning, build
from pipelines.plan.subject import Asked, Subject, find_subject
from pipelines.progress import LOG
from pipelines.runs.folder import input_paths
from pipelines.runs.outputs import check_output
from pipelines.sources.source import list_files
from pipelines.storage import files
from pipelines.storage.csv_output import csv_bytes


def plan(
    target: str | Path,
    asked: Asked,
    budget: Budget,
    rate: float = 0.2,
    out: str | Path | None = None,
    overrides: Sequence[str] = (),
    beam_arguments: Sequence[str] = (),
) -> str:
    """Writes the table to `out`, and returns the sections to paste. All else in them is a comment."""
    beam_options_from(beam_arguments)
    label_variance(rate)
    subject = find_subject(str(target), asked, overrides)
    inputs = list_files(subject.config.data, "data")
    if out is not None:
        check_output(out := files.absolute(out), input_paths(subject.config))
    with tempfile.TemporaryDirectory(prefix="genbags-") as local:
        work = local if out is None or files.is_local(out) else out.rpartition("/")[0]
        try:
            planned: Planned | None = run_graph(
                lambda phases: build(phases, Planning(phases.scratch, subject, budget, rate), inputs),
                work,
                beam_arguments,
            )
        finally:
            progress.clear()
    if planned is None:
        return ""
    if planned.malformed:
        LOG.warning("%s malformed rows were left out of the plan.", f"{planned.malformed:,}")
    if len(planned.plan) < budget.reports:
        LOG.warning(
            "Only %d of %d reports: no other grouping adds anything.", len(planned.plan), budget.reports
        )
    if out is not None:
        files.write(out, csv_bytes(planned.plan.to_arrow()))
    return "\n".join(_advice(planned, subject)) + "\n"


def _advice(planned: Planned, subject: Subject) -> list[str]:
    plan, sample = planned.plan, f"a sample of {planned.sampled:,} of " * (planned.sampled < planned.rows)
    sections, derived = plan.sections(), subject.config.derived
    used = [name for report in plan for name in report.keys if name in derived]
    rules = {name: derived[name].model_dump(mode="json", exclude_defaults=True) for name in used}
    rules = sections.get("derived", {}) | rules
    lines = [
        comment(f"The reports to ask for, best first, from {sample}{planned.rows:,} rows."),
        comment(f"Features: {', '.join(subject.features[:40])}{', ...' * (len(subject.features) > 40)}"),
        *yaml_lines({"derived": rules} if rules else {}),
        *(comment(f"{name}: {', '.join(bands.names)}") for name, bands in plan.bands.items()),
    ]
    if plan.bands:
        lines.append(comment("A report may name a band so, or by its ends, as in <25, 25-39 and 40+."))
    notes = (f"{report.lines:,} lines; removes {report.gain:.0%} of the uncertainty left" for report in plan)
    bags = [
        bag | {"keys": Noted(bag["keys"], note)} for bag, note in zip(sections["bags"], notes, strict=True)
    ]
    noise = f", noise: {{gaussian: {plan.budget.noise:g}}}" if plan.budget.noise else ""
    return [
        *lines,
        *yaml_lines({"bags": bags}),
        comment(f"Once you have the reports, add to each: report: {{path: FILE, count: COLUMN{noise}}}"),
    ]
