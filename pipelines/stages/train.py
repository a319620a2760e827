"""The `train` stage: fit, export, and replace the earlier model only once the new one is whole."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from llp_core.encoding.bands import Bands
from llp_core.formats import SCORER
from llp_core.models import KERAS, LINEAR, MLP, TREES
from llp_core.models.predictor import Predictor
from llp_core.team import ALONE, Team
from pipelines import progress
from pipelines.config.schema import Config
from pipelines.execution.aside import call_aside
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.layout import (
    BAGS,
    GRAPH,
    HELD_OUT_BAGS,
    METRICS,
    MODEL,
    NEXT_MODEL,
    REPORT,
    TRAINING,
)
from pipelines.runs.migrations import lacks_checksums
from pipelines.runs.records import BEFORE_REFIT
from pipelines.runs.scorer import CheckedDescription, Scorer
from pipelines.scoring.held_out import held_out_bag_figures
from pipelines.stages.checkpoints import Checkpoint, delete_checkpoints, train_fingerprint, training_in_force
from pipelines.stages.own_network import build_checksum, build_function
from pipelines.stages.prepare import add_bag_records
from pipelines.stages.workers import agree, from_chief
from pipelines.storage import files

if TYPE_CHECKING:
    from llp_core.training.recipe import Fitted

_COMPLETE = "complete"


def is_trained(run: Run, prepared: Prepared) -> bool:
    outputs = TRAINING, f"{MODEL}/{SCORER}", f"{MODEL}/{GRAPH}"
    if not run.is_current("train", train_fingerprint(run, prepared), *outputs):
        # A default model that has no trees is what `linear` asks for too.
        untyped = train_fingerprint(run, prepared, typed=False)
        is_default = run.config.model.type == LINEAR and run.is_current("train", untyped, *outputs)
        if not is_default or files.read_json(run.path(TRAINING)).get("rounds"):
            return False
    if lacks_checksums(run.manifest["stages"]["train"]):
        if not _loads(run):
            LOG.warning("%s is damaged, so `train` must run again.", run.path(MODEL))
            return False
        run.record_checksums("train", TRAINING, MODEL)
    return True


def _loads(run: Run) -> bool:
    from llp_core.tensors.framework import tf

    with tempfile.TemporaryDirectory(prefix="genbags-") as local:
        for file in files.under(run.path(MODEL)):
            files.copy(file.path, local + file.path.removeprefix(run.path(MODEL)))
        try:
            files.read_json(run.path(TRAINING))
            Scorer.load(files.join(local, SCORER))
            return bool(tf.saved_model.load(local).signatures)
        except Exception:  # TensorFlow has an error of another type for each damaged file
            return False


def train(
    run: Run,
    prepared: Prepared,
    weights: np.ndarray | None,
    force: bool = False,
    initial: Predictor | None = None,
    refit: bool = False,
    team: Team = ALONE,
) -> None:
    """`initial` is a warm start, in the feature space of `prepared`. The team's others call `help_train`.

    To `refit` is to measure the model on the held-out bags and then fit it to those too.
    """
    _publish_model(run)
    built = {"build": build_checksum(run.config.model)} if run.config.model.build else {}
    if (
        not force
        and is_trained(run, prepared)
        and built.items() <= files.read_json(run.path(TRAINING)).items()
    ):
        delete_checkpoints(run)  # a run killed at the very end of training leaves one
        LOG.info("train: up to date")
        from_chief(team, None)
        return
    refit = refit and bool(prepared.held_out_bags.any()) and not run.config.method.needs_row_labels
    (settings, checkpoints), wanted = (
        training_in_force(run, prepared, force, team),
        train_fingerprint(run, prepared),
    )
    config = run.config.model_copy(update={"train": settings})
    prepared = _with_records(run, prepared, config, refit)
    order = {"weights": None if weights is None else weights.tolist(), "refit": refit}
    from_chief(team, order | {"train": settings.model_dump(exclude_defaults=True)})
    _agree_on_job(team, prepared, config)
    LOG.info(
        "train: %s model by %s%s",
        config.model.type or LINEAR,
        config.train.method,
        ", resumed" * files.exists(checkpoints[0].path),
    )
    with run.stage("train", wanted, TRAINING, MODEL):
        fitted, measured = _fit(config, prepared, weights, team, refit, initial, checkpoints)
        encoding, space = prepared.encoding
        about = CheckedDescription.of(config, encoding, prepared.fingerprint)
        about.odd_cells = prepared.summary.get("odd_cells", {})
        _export(run, Scorer(about, space.item_table, fitted.predictor))
        files.write_json(
            run.path(NEXT_MODEL, _COMPLETE), fitted.summary | measured | built | {"warnings": fitted.warnings}
        )
        _publish_model(run)
    delete_checkpoints(run)
    for warning in fitted.warnings:
        LOG.warning(warning)


def help_train(config: Config, folder: str, team: Team) -> None:
    """The part of a worker other than the chief. It takes no lock, and writes nothing."""
    if not (order := from_chief(team)):
        LOG.info("train: up to date")
        return
    prepared = Prepared.open(files.absolute(folder))
    _agree_on_job(team, prepared, config)
    weights = order["weights"] and np.array(order["weights"])
    _fit(config.replace("train", **order["train"]), cast(Prepared, prepared), weights, team, order["refit"])


def _agree_on_job(team: Team, prepared: Prepared | None, config: Config) -> None:
    checksum = prepared and fingerprint(prepared.fingerprint, prepared.summary["shards"])
    cure = "Give every worker the same --out, on storage that all of them can read."
    agree(team, {"the data, by the checksum of its bags": checksum}, cure)
    if config.model.build:
        code = {"model.build, by the checksum of its file": build_checksum(config.model)}
        agree(team, code, "Give every worker the same file.")


def _fit(
    config: Config,
    prepared: Prepared,
    weights: np.ndarray | None,
    team: Team,
    refit: bool,
    initial: Predictor | None = None,
    checkpoints: Sequence[Checkpoint | None] = (None, None),
) -> tuple["Fitted", dict[str, object]]:
    """The model, and what was measured before any refit. Every member of the team runs this."""
    from llp_core.training.fit import fit

    model, encoding, build = config.model, prepared.encoding[0], build_function(config.model)
    fit_to = partial(
        fit, train=config.train, weights=weights, seed=config.seed, encoding=encoding, build=build
    )
    first, second = checkpoints
    with prepared.stored_bags(team) as stored:
        stored = stored.shelved() if refit else stored  # both fits read the same rows
        shelf, fitted = (
            stored.shelf,
            fit_to(stored, model=model, initial=initial, checkpoints=first, on_epoch=_epoch_meter()),
        )
        if not refit:
            return fitted, {}
        measured = held_out_bag_figures(stored, fitted.predictor, prepared.held_out_bags)
    # A network that is judged on bags that it has not seen must start afresh.
    is_judged = model.type == KERAS or (model.type == MLP and config.method.tuned)
    initial = None if is_judged else fitted.predictor.linear_part or fitted.predictor
    if model.type is None:  # the figures are for the type of model that the first fit chose
        model = model.model_copy(update={"type": TREES if fitted.summary.get("rounds") else LINEAR})
    with prepared.stored_bags(team, refit=True) as stored:
        stored = replace(stored, shelf=shelf)
        refitted = fit_to(stored, model=model, initial=initial, checkpoints=second, on_epoch=_epoch_meter())
    if "rounds" in fitted.summary:
        refitted.summary.setdefault("rounds", 0)
    return refitted, {BEFORE_REFIT: measured}


def _with_records(run: Run, prepared: Prepared, config: Config, refit: bool) -> Prepared:
    from llp_core.training.fit import takes_minibatches

    for kind in (BAGS, HELD_OUT_BAGS)[: 1 + refit]:
        with prepared.stored_bags(refit=kind == HELD_OUT_BAGS) as stored:
            streams = takes_minibatches(stored, config.model, config.train)
        if streams and not config.method.needs_row_labels:
            prepared = add_bag_records(run, add_bag_records(run, prepared), kind)
    return prepared


def _epoch_meter() -> Callable[[int, int, object], None]:
    reached = 0

    def on_epoch(epoch: int, of: int, _: object) -> None:
        nonlocal reached
        if not reached:
            progress.begin("training", of, "epochs")
        progress.advance("training", epoch - reached)
        reached = epoch

    return on_epoch


def _export(run: Run, scorer: Scorer) -> None:
    derived = {
        name: Bands(rule.source, rule.cuts, rule.names) if rule.cuts else rule.time_part
        for name, rule in run.config.derived.items()
        if rule.source
    }
    with tempfile.TemporaryDirectory(prefix="genbags-") as local:
        bare = scorer.bare
        model = bare.encoding, bare.space, scorer.predictor, derived, run.manifest.get("date_order")
        call_aside("llp_core.encoding.serving", "export_saved_model", local, *model)
        files.write(files.join(local, SCORER), scorer.to_bytes())
        for file in files.under(local):
            files.copy(file.path, run.path(NEXT_MODEL, str(Path(file.path).relative_to(local))))


def _publish_model(run: Run) -> None:
    """Moves a complete new model into place file by file, which a later run finishes if this one is killed.

    `predict` reads only the scorer, one file, so it always finds one whole model or the other.
    """
    staged, complete = run.path(NEXT_MODEL), run.path(NEXT_MODEL, _COMPLETE)
    if files.exists(complete):
        files.delete([run.path(METRICS), run.path(REPORT)])  # they describe the earlier model
        for file in files.under(staged):
            if file.path != complete:
                files.rename(file.path, run.path(MODEL) + file.path.removeprefix(staged))
        files.rename(complete, run.path(TRAINING))
    files.delete_folder(staged)
