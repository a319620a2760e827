"""The commands for schedules: retrain, and those that look after its registry."""

import logging
from typing import Annotated

import typer

from pipelines.cli.common import (
    WITH_BEAM_OPTIONS,
    ConfigPath,
    Overrides,
    loaded_config,
    settings_and_beam_options,
    slow_imports,
)
from pipelines.cli.console import EXIT_LATE, EXIT_REJECTED, progress_shown

RegistryPath = Annotated[str, typer.Argument(metavar="REGISTRY", help="A path or URI.")]

registry_commands = typer.Typer(
    no_args_is_help=True,
    help="List, roll back and prune retrained models.\n\nExample: genbags registry list registry",
)


def retrain(
    context: typer.Context,
    config: ConfigPath,
    registry: Annotated[str, typer.Option("--registry", metavar="DIR", help="A path or URI for the models.")],
    window: Annotated[
        str | None,
        typer.Option(
            "--window", metavar="DATE", help="A date in the window. Default: the last complete one."
        ),
    ] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Train again on a window that is done.")] = False,
    accept_change: Annotated[
        bool, typer.Option("--accept-change", help="The data really has changed: do not reject it for that.")
    ] = False,
) -> None:
    """Train on a window of data, and promote the model if it passes the gate. Other options go to Beam.

    Example: genbags retrain config.yaml --registry models --window 2026-03-01
    """
    settings, beam = settings_and_beam_options(context, overrides)
    loaded = loaded_config(config, settings, registry)
    with slow_imports():
        from pipelines.retraining.retrain import retrain
        from pipelines.retraining.windows import LateData

    try:
        with progress_shown():
            outcome = retrain(loaded, registry, window, beam, force, accept_change)
    except LateData as error:
        logging.getLogger("genbags").error("%s", error)
        raise typer.Exit(EXIT_LATE) from None
    attempt, rejected = outcome.attempt, outcome.attempt.outcome == "rejected"
    logging.getLogger("genbags").log(
        logging.ERROR if rejected else logging.INFO,
        "Window %s was %s%s. %s",
        attempt.window,
        attempt.outcome,
        " earlier; --force trains it again" if outcome.repeated else "",
        f"The current model is {outcome.current}." if outcome.current else "There is no current model.",
        extra={"fields": attempt.model_dump() | {"current": outcome.current, "repeated": outcome.repeated}},
    )
    if rejected:
        raise typer.Exit(EXIT_REJECTED)


@registry_commands.command("list", context_settings=WITH_BEAM_OPTIONS)
def list_models(context: typer.Context, registry: RegistryPath) -> None:
    """Show every retraining and rollback. A window's level is its totals over the prediction for them.

    Example: genbags registry list models
    """
    from rich.console import Console
    from rich.table import Table

    from pipelines.runs.registry import require_index
    from pipelines.storage import files

    settings_and_beam_options(context, None)
    index = require_index(files.absolute(registry))
    table = Table(
        "window", "outcome", "held-out skill", "finished", "model", "level", "restated level", box=None
    )
    for attempt in index.attempts:
        versions = [
            f"{model.version}{' by rollback' * bool(model.copy_of)}"
            f"{' (pruned)' * model.pruned}{' (current)' * (model.version == index.current)}"
            for model in index.models
            if model.run == attempt.run
        ]
        figures = f"{attempt.skill:.3f}", attempt.finished, ", ".join(versions)
        levels = (
            " ".join(f"{one:.2f}" for one in level)
            for level in (attempt.level, index.restated_level(attempt))
        )
        table.add_row(attempt.window, attempt.outcome, *figures, *levels)
    Console(width=10_000).print(table)


@registry_commands.command(context_settings=WITH_BEAM_OPTIONS)
def rollback(
    context: typer.Context,
    registry: RegistryPath,
    to: Annotated[int | None, typer.Option("--to", help="A model. Default: the one before.")] = None,
) -> None:
    """Make an earlier model the current one, under a new number.

    Example: genbags registry rollback models --to 7
    """
    from pipelines.runs.registry import open_registry

    settings_and_beam_options(context, None)
    with open_registry(registry) as held:
        model = held.roll_back(to)
    print(f"The current model is {model.version}, a copy of {model.copy_of} from window {model.window}.")


@registry_commands.command(context_settings=WITH_BEAM_OPTIONS)
def prune(
    context: typer.Context,
    registry: RegistryPath,
    keep: Annotated[int, typer.Option("--keep", min=1, help="How many models and runs stay.")],
) -> None:
    """Delete all but the newest models and runs.

    Example: genbags registry prune models --keep 3
    """
    from pipelines.runs.registry import open_registry

    settings_and_beam_options(context, None)
    with open_registry(registry) as held:
        print(f"Deleted {len(held.prune(keep))} folders.")
