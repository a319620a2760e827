"""`predict` on the driver: find the model, check the rows' columns, run the graph."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from llp_core.errors import InputError
from llp_core.matrices import table_of
from pipelines.config.load import check_settings
from pipelines.config.schema import Config
from pipelines.execution.options import beam_options_from
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.runner import run_graph_alone
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs import outputs
from pipelines.runs.folder import input_paths, recorded_inputs, stored_config
from pipelines.runs.layout import MARKER, TRAINING
from pipelines.runs.records import ScoredRows
from pipelines.runs.scorer import Scorer
from pipelines.scoring import prediction
from pipelines.scoring.rows import other_rows, warn_of_drift, warn_of_unmatched, with_weight
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.planning import layout_of
from pipelines.sources.requests import rows_source, scoring_request
from pipelines.sources.source import list_files
from pipelines.storage import files, spill


def predict(
    model: str | Path,
    rows: str | Path,
    out: str | Path,
    keep: Sequence[str] = (),
    condition: bool = False,
    overrides: Sequence[str] = (),
    beam_arguments: Sequence[str] = (),
) -> ScoredRows | None:
    """Scores `rows` with the model of a run folder. Returns the counts, or None if the job was only built."""
    beam_options_from(beam_arguments)
    folder, out = files.absolute(model), files.absolute(out)
    found = StoredModel.find(folder)
    scorer = found.load()
    if others := [override for override in overrides if not override.startswith("data.")]:
        raise InputError(
            f"--set {others[0]}: only the keys under `data`, which say how to read rows, apply here."
        )
    stored = _conditioned_on(folder, scorer) if condition else scorer.about.rows
    config = check_settings(type(stored), stored.model_dump(mode="json"), "--set", overrides)
    if clashes := set(keep) & set(scorer.score_names):
        raise InputError(f"--keep {clashes.pop()}: the output has a column of that name already.")
    data = other_rows(config.data, files.absolute(rows))
    label = config.label if condition and config.label and config.label.train else None
    request = scoring_request(config, scorer.encoding, label, keep, keys=condition)
    request = replace(request, keeps_blank_rows=True)
    inputs = list_files(data, "ROWS")
    if data.stack:
        request = with_weight(inputs, rows_source("data", data, request), data).request
    layout_of(inputs, rows_source("data", data, request))
    protected = [*input_paths(data), found.path, *recorded_inputs(folder)]
    protected += [
        file.path for join in rows_source("data", data, request).request.joins for file in join.files()
    ]
    work, rejects = _check_outputs(out, protected)

    def build(phases: Phases) -> Outputs:
        scratch = phases.scratch
        conditioning = (
            _conditioning(folder, config, scorer, scratch.folder) if isinstance(config, Config) else None
        )
        source = rows_source("data", data, request, scratch.path("data"))
        job = prediction.Prediction(scratch, found, source, conditioning, data.max_malformed, out, rejects)
        return prediction.build(phases, job, inputs)

    counts = run_graph_alone(build, work, beam_arguments)
    if counts is None:
        return None
    _warn(counts, condition)
    warn_of_unmatched(counts["rare_or_unseen"], scorer.encoding)
    warn_of_drift(counts["odd_cells"], counts["rows"], scorer)
    return counts


def _check_outputs(out: str, inputs: Sequence[str]) -> tuple[str, str]:
    """Returns the folder for temporary files and the file for malformed rows, which lie beside `out`."""
    if out.lower().endswith(".parquet"):
        outputs.check_parts(out, inputs, prediction.PARQUET_PART, prediction.is_scores)
    else:
        outputs.check_output(out, inputs)
    work = outputs.scratch_beside(out, inputs)
    stem = f"{out.removesuffix('.csv').removesuffix('.parquet')}.rejects"
    return work, outputs.side_output(stem, ".csv", inputs, prediction.is_rejects)


def _conditioned_on(folder: str, scorer: Scorer) -> Config:
    config, prepared = stored_config(folder), Prepared.open(folder)
    if not config or not prepared or prepared.fingerprint != scorer.about.prepared:
        raise InputError(
            f"--condition needs the bags that the model was trained on, and {folder} does not hold them."
        )
    if not config.keys_find_bags:
        raise InputError(
            "--condition finds a row's bags by its keys, so not for random bags or a membership table."
        )
    return config


def _conditioning(folder: str, config: Config, scorer: Scorer, work: str) -> prediction.Conditioning:
    from llp_core.optimisers.conditioning import condition

    prepared = Prepared(folder, files.read_json(files.join(folder, MARKER)))
    with prepared.stored_bags() as stored:
        unit = files.read_json(files.join(folder, TRAINING)).get("unit")
        tilts = condition(stored.with_every_bag().split(), scorer.predictor, unit)
    spill.write_table(path := files.join(work, "tilts"), table_of(tilts=tilts))
    return prediction.Conditioning(folder, config, path)


def _warn(counts: ScoredRows, condition: bool) -> None:
    rows = counts["rows"]
    if counts["malformed"]:
        LOG.warning(
            "%s malformed rows have no score; they are in %s.", f"{counts['malformed']:,}", counts["rejects"]
        )
    if condition and counts["conditioned"] < rows:
        LOG.warning(
            "%s of %s rows are in no bag, and keep their plain scores.",
            f"{rows - counts['conditioned']:,}",
            f"{rows:,}",
        )
