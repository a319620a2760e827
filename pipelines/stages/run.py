"""All the stages in order, or one alone."""

from collections.abc import Sequence
from pathlib import Path

from llp_core.errors import InputError
from llp_core.team import ALONE, Team
from pipelines.config.schema import Config
from pipelines.execution.options import beam_options_from, only_builds
from pipelines.prepare.job import Extras
from pipelines.runs.folder import open_run
from pipelines.runs.records import Metrics
from pipelines.scoring.evaluation import EvaluationFile
from pipelines.stages.evaluate import evaluate
from pipelines.stages.own_network import build_function
from pipelines.stages.prepare import prepare, require_prepared
from pipelines.stages.solve import solve, weights_for
from pipelines.stages.train import train


def run_all(
    config: Config,
    out: str | Path,
    beam_arguments: Sequence[str] = (),
    force: bool = False,
    team: Team = ALONE,
) -> Metrics:
    """Brings every stage in `out` up to date, and returns the metrics."""
    if only_builds(beam_options_from(beam_arguments)):
        raise InputError(
            "A template or dry run holds one graph. Use `genbags prepare` or `genbags predict` for it."
        )
    # A mistake in either should not wait for the stage that reads it.
    EvaluationFile.of(config)
    build_function(config.model)
    with open_run(config, out, beam_arguments) as run:
        prepared = prepare(run, force) or require_prepared(run)
        train(
            run,
            prepared,
            weights_for(run, prepared, config.train.method, force=force, team=team),
            force,
            refit=True,
            team=team,
        )
        return evaluate(run, prepared, force)


def run_stage(
    stage: str,
    config: Config,
    out: str | Path,
    beam_arguments: Sequence[str] = (),
    force: bool = False,
    team: Team = ALONE,
) -> None:
    beam_options_from(beam_arguments)
    with open_run(config, out, beam_arguments) as run:
        if stage == "prepare":
            prepare(run, force, Extras(config.method.needs_row_labels, bag_records=True))
            return
        prepared = require_prepared(run)
        if stage == "solve":
            solve(run, prepared, force)
        elif stage == "train":
            weights = weights_for(run, prepared, config.train.method, force=force, team=team)
            train(run, prepared, weights, force, refit=True, team=team)
        else:
            evaluate(run, prepared, force)
