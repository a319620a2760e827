"""The `genbags` command."""

import gc
import os
import sys
from typing import Annotated, Literal

import typer

from pipelines.cli import console, init, retraining, scoring, training
from pipelines.cli.check import check
from pipelines.cli.common import WITH_BEAM_OPTIONS
from pipelines.cli.estimate import estimate
from pipelines.cli.plan import plan
from pipelines.cli.reproduce import reproduce
from pipelines.storage.temporary import own_temporary_folder

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def options(
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Beam's and TensorFlow's logs.")] = False,
    log_format: Annotated[
        Literal["text", "json"],
        typer.Option("--log-format", envvar="GENBAGS_LOG_FORMAT", help="json: one object a line, on stderr."),
    ] = "text",
) -> None:
    """Learn a model of single rows from label totals of groups.

    Example: genbags demo
    """
    console.start_logging(verbose, as_json=log_format == "json")


with_beam_options = app.command(context_settings=WITH_BEAM_OPTIONS)
with_beam_options(training.demo)
with_beam_options(plan)
app.command()(init.init)
app.command()(check)
with_beam_options(training.run)
for stage in training.STAGE_SUMMARIES:
    app.command(stage, context_settings=WITH_BEAM_OPTIONS)(training.stage_command(stage))
with_beam_options(scoring.predict)
with_beam_options(estimate)
with_beam_options(scoring.compare)
with_beam_options(retraining.retrain)
app.add_typer(retraining.registry_commands, name="registry")
app.command()(reproduce)
app.command()(init.schema)


def _log_options_first(arguments: list[str]) -> list[str]:
    """Moves the log options to the front, since people also write them after the command."""
    first, rest, remaining = [], [], iter(arguments)
    for argument in remaining:
        if argument == "--log-format":
            first += [argument, next(remaining, "")]
        elif argument == "--verbose" or argument.startswith("--log-format="):
            first.append(argument)
        else:
            rest.append(argument)
    return first + rest


def main() -> None:
    # After each call, OpenBLAS's idle threads would spin for 2^28 cycles, on cores that other threads need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    try:
        with console.failures_explained(), console.interrupts_noticed(), own_temporary_folder():
            app(_log_options_first(sys.argv[1:]), prog_name="genbags")
    except SystemExit as ending:
        if ending.code == console.EXIT_INTERRUPTED:
            console.exit_interrupted()
        gc.freeze()  # or Python would scan the million objects of Beam and TensorFlow before it exits
        raise
