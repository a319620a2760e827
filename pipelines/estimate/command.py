"""`estimate` on the driver: check the run and the rows, and run the job."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from llp_core.errors import InputError
from llp_core.inference.table import Question
from pipelines.config.load import check_config
from pipelines.config.schema import Config
from pipelines.estimate import gathering
from pipelines.estimate.answer import Answer, Order, answer_for_other_rows, answer_for_own_rows
from pipelines.estimate.page import is_page
from pipelines.estimate.provenance import provenance
from pipelines.estimate.subject import Subject
from pipelines.execution.options import beam_options_from
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.reading import plan_reading
from pipelines.execution.runner import run_graph_alone
from pipelines.prepare.graph import read_rows, with_shuffle
from pipelines.prepare.inputs import Inputs
from pipelines.prepare.job import Extras
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs import outputs
from pipelines.runs.folder import input_paths, recorded_inputs, stored_config
from pipelines.runs.layout import ROWS, TRAINING
from pipelines.runs.scorer import Scorer
from pipelines.scoring.inference import fit_of
from pipelines.scoring.prediction import is_rejects
from pipelines.scoring.rows import other_rows, with_weight
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.planning import layout_of
from pipelines.sources.requests import rows_source, scoring_request, training_request
from pipelines.sources.source import list_files
from pipelines.storage import files


def estimate(
    run: str | Path,
    rows: str | Path | None,
    by: Sequence[str],
    out: str | Path,
    question: Question = Question(),  # noqa: B008
    overrides: Sequence[str] = (),
    beam_arguments: Sequence[str] = (),
    figure: str | None = None,
    draws: int | None = None,
) -> Answer | None:
    """Estimates `rows`, or if there are none the run's training rows, given every total.

    Returns None if the job was only built.
    """
    _check_endings(str(out), figure)
    beam_options_from(beam_arguments)
    folder, out, by = files.absolute(run), files.absolute(out), tuple(dict.fromkeys(by))
    model = StoredModel.find(folder)._replace(as_trained=True)
    scorer = model.load()
    prepared, config = _trained_on(folder, scorer), _config(folder, overrides)
    if rows is None:
        data, request, inputs = config.data, training_request(config), _own_inputs(config, folder)
    else:
        data, request = (
            other_rows(config.data, files.absolute(rows)),
            scoring_request(config, scorer.encoding, None),
        )
        inputs = Inputs(list_files(data, "ROWS"), [], {}, [])
        if drawn := [name for name in by if name in config.derived and config.derived[name].random]:
            raise InputError(
                f"--by {drawn[0]}: it was drawn at random for the run's own rows, and ROWS has none."
            )
        request = with_weight(
            inputs.rows, gathering.with_columns(rows_source("data", data, request), by), data
        ).request
        if data.is_weighted and not request.is_weighted:
            LOG.warning("ROWS has no column %r, so each of its rows counts once.", data.weight_columns[0])
    layout_of(inputs.rows, gathering.with_columns(rows_source("data", data, request), by))

    protected = [*input_paths(data.model_dump(mode="json")), *recorded_inputs(folder)]
    outputs.check_output(out, protected)
    if figure:
        outputs.check_output(figure := files.absolute(figure), protected, "--figure")
    work, stem = outputs.scratch_beside(out, protected), out.removesuffix(".csv")
    page = outputs.side_output(stem, ".html", protected, is_page)
    rejects = outputs.side_output(f"{stem}.rejects", ".csv", protected, is_rejects)
    fit = fit_of(prepared, scorer)
    classes = ("",) if fit.totals.family.is_amount else tuple(scorer.about.classes)
    question.chosen(np.array(classes))  # refuses a wrong name before any row is read
    subject = Subject.of(files.name_of(folder), by, config, prepared)
    made_from = provenance(folder, model.path, inputs.rows)

    def build(phases: Phases) -> Outputs:
        scratch = phases.scratch
        shared = gathering.Gathering(scratch, folder, model, by)
        scratch.save(shared.fit_path, fit)
        order = Order(shared, question, classes, subject, made_from, out, page, rejects, figure, draws)
        shards = gathering.batches(prepared.shards(ROWS))
        if rows is None:
            job = with_shuffle(gathering.Rereading(config, folder, scratch, Extras(), by=by), inputs)
            _, blocks, _, members = read_rows(phases, job, inputs)
            overlap = prepared.summary["overlap"]
            sums = phases.merge_each(
                phases.once(gathering.batches, blocks),
                gathering.gather_own_rows,
                job,
                members,
                overlap,
                shared,
            )
            stored = phases.merge_each(shards, gathering.gather_stored_checksums, shared)
            return phases.once(answer_for_own_rows, sums, stored, order).only
        source = gathering.with_columns(rows_source("data", data, request, scratch.path("data")), by)
        tasks = plan_reading(phases, inputs.rows, source)
        sums = phases.merge_each(tasks, gathering.gather_other_rows, source, shared)
        bags = phases.merge_each(shards, gathering.gather_stored_bags, shared)
        return phases.once(answer_for_other_rows, sums, bags, data.max_malformed, order).only

    answer = run_graph_alone(build, work, beam_arguments)
    for warning in answer.warnings if answer else ():
        LOG.warning("%s", warning)
    return answer


def _check_endings(out: str, figure: str | None) -> None:
    if re.search(r"(?i)\.(png|svg|pdf|jpe?g|gif|webp|eps|tiff?|bmp)$", out):
        raise InputError(
            f"--out {out} names an image, but --out is for the table. Add --figure {files.name_of(out)}, "
            "and give --out a CSV file."
        )
    if figure and not re.search(r"(?i)\.(png|svg|pdf)$", figure):
        raise InputError(f"--figure {figure} must end in .png, .svg or .pdf.")


def _trained_on(folder: str, scorer: Scorer) -> Prepared:
    prepared = Prepared.open(folder)
    if not prepared:
        raise InputError(
            f"{folder} holds a model without the totals that it was trained on, and intervals need them. "
            "Name its run folder; a registry keeps those under windows/."
        )
    if prepared.fingerprint != scorer.about.prepared or not files.exists(files.join(folder, TRAINING)):
        raise InputError(
            f"The model in {folder} was not trained on the bags that are there. Run `genbags run` again."
        )
    return prepared


def _config(folder: str, overrides: Sequence[str]) -> Config:
    if others := [override for override in overrides if not override.startswith(("data.", "derived."))]:
        raise InputError(f"--set {others[0]}: only the keys under `data` and `derived` apply here.")
    stored = stored_config(folder)
    assert stored is not None  # a folder with bags has a manifest
    return check_config(stored.model_dump(mode="json"), "--set", overrides)


def _own_inputs(config: Config, folder: str) -> Inputs:
    """The reports are not read again: the run holds their totals."""
    try:
        return Inputs.of(config, with_reports=False)
    except InputError as error:
        raise InputError(
            f"{error} `estimate` reads the rows of {folder} again. If they moved, add --set data.path=PATH."
        ) from None
