"""The `evaluate` stage: figures on labelled rows where there are any, and on held-out bags."""

from functools import partial
from typing import cast

from llp_core.arrays import significant
from llp_core.errors import InputError
from llp_core.selection.intervals import LEVEL
from pipelines.execution.runner import run_graph
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.layout import EVALUATION_REJECTS, HELD_OUT, METRICS, REPORT, TRAINING
from pipelines.runs.records import BEFORE_REFIT, Metrics
from pipelines.runs.scorer import Scorer
from pipelines.scoring import evaluation
from pipelines.scoring.held_out import held_out_bag_figures
from pipelines.scoring.influence import influences, sample_rows
from pipelines.scoring.model_posterior import ModelPosterior
from pipelines.scoring.stored_model import StoredModel
from pipelines.stages.train import is_trained
from pipelines.storage import files


def evaluate(run: Run, prepared: Prepared, force: bool = False) -> Metrics:
    """The content of `metrics.json`."""
    if not is_trained(run, prepared):
        raise InputError(
            f"{run.folder} holds no model trained with these settings. Run `genbags train` first."
        )
    config, file = run.config, evaluation.EvaluationFile.of(run.config, prepared.encoding[0])
    settings = config.model_dump(
        mode="json", include={"label": True, "evaluate": {"format", "columns"}}, exclude_defaults=True
    )
    wanted = fingerprint(run.manifest["stages"]["train"]["fingerprint"], file and file.identity, settings)
    if not force and run.is_current("evaluate", wanted, METRICS):
        LOG.info("evaluate: up to date")
        _update_report(run, prepared)
        return files.read_json(run.path(METRICS))

    with run.stage("evaluate", wanted, METRICS):
        files.delete([run.path(METRICS), run.path(EVALUATION_REJECTS)])
        metrics: Metrics = {}
        scorer = StoredModel.of_run(run.folder, as_trained=True).load()
        if file or prepared.shards(HELD_OUT):
            build = partial(evaluation.build, config=config, prepared=prepared)
            if (metrics := run_graph(build, run.folder, run.beam_arguments, run.record_job)) is None:
                raise InputError("`evaluate` waits for its job, so it cannot be a template or a dry run.")
            if "rows" not in metrics:
                raise InputError("evaluate.path: none of its rows has a label.")
        if measured := files.read_json(run.path(TRAINING)).get(BEFORE_REFIT):
            metrics["held_out_bags"] = measured
        elif prepared.held_out_bags.any():
            with prepared.stored_bags() as stored:
                metrics["held_out_bags"] = held_out_bag_figures(
                    stored, scorer.predictor, prepared.held_out_bags
                )
        metrics["warnings"] = _warnings(metrics, config.hold_out, bool(config.features.base_score))
        if file and config.data.is_weighted and not file.source.request.is_weighted:
            metrics["warnings"].append(
                f"evaluate.path has no column {config.data.weight_columns[0]!r}, so each row counts once."
            )
        metrics |= model_figures(prepared, scorer, not config.method.needs_row_labels)
        files.write_json(run.path(METRICS), metrics)
    for warning in metrics["warnings"]:
        LOG.warning(warning)
    _update_report(run, prepared)
    return metrics


def _update_report(run: Run, prepared: Prepared) -> None:
    stamp, path = fingerprint(run.manifest["stages"]), run.path(REPORT)
    page = files.read(path) if files.exists(path) else b""
    if stamp.encode() not in page or not page.endswith(b"</html>"):
        from pipelines.html.run_report import run_report  # loads Matplotlib

        files.write(path, run_report(run, prepared, stamp))


def model_figures(prepared: Prepared, scorer: Scorer, from_totals: bool) -> Metrics:
    """The overall rate and the features' effects. Their intervals hold only for a model fitted to totals."""
    posterior = ModelPosterior.of(prepared, scorer) if from_totals else None
    effects = influences(scorer.encoding, scorer.space, scorer.predictor, sample_rows(prepared), posterior)
    figures: Metrics = {"interval_level": LEVEL, "effects": effects}
    if posterior:
        figures["rate"] = significant(posterior.rate, 6).squeeze().tolist()
        figures["rate_interval"] = significant(posterior.rate_interval, 6).squeeze().tolist()
    return figures


def _warnings(metrics: Metrics, hold_out: str | None, has_base: bool) -> list[str]:
    warnings = []
    loss, name = ("deviance", "deviance") if "deviance" in metrics else ("log_loss", "log loss")
    if "rows" in metrics and cast(float, metrics.get(loss)) >= metrics["constant"][loss]:
        warnings.append(
            f"On the labelled rows the model's {name} is no better than the constant predictor's."
        )
    if metrics.get("r2", 0) is None:
        warnings.append("The labelled rows all have the same amount, so there is no R squared.")
    if metrics.get("auc", 0) is None:
        warnings.append("The labelled rows are all of one class, so there is no AUC.")
    if "held_out_bags" in metrics and metrics["held_out_bags"]["skill"] <= 0:
        rival = "the base model at its best level" if has_base else "the constant predictor"
        warnings.append(f"On held-out bags the model predicts the totals no better than {rival}.")
    if hold_out and not metrics:
        warnings.append(
            f"The {hold_out} are so few that none fell into the held-out fold, so nothing was measured."
        )
    if left_out := {reason: rows for reason, rows in metrics.get("left_out", {}).items() if rows}:
        warnings.append(f"evaluate.path: rows were left out: {left_out}.")
    return warnings
