"""The `genbags` command."""

from typing import Annotated

import typer

from pipelines.cli import console, scoring, training
from pipelines.cli.common import WITH_BEAM_OPTIONS
from pipelines.cli.reproduce import reproduce

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def options(
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Beam's and TensorFlow's logs.")] = False,
) -> None:
    """Learn a model of single rows from label totals of groups.

    Example: genbags demo
    """
    console.start_logging(verbose)


with_beam_options = app.command(context_settings=WITH_BEAM_OPTIONS)
with_beam_options(training.demo)
with_beam_options(training.run)
for stage in training.STAGE_SUMMARIES:
    app.command(stage, context_settings=WITH_BEAM_OPTIONS)(training.stage_command(stage))
with_beam_options(scoring.predict)
with_beam_options(scoring.compare)
app.command()(reproduce)


def main() -> None:
    try:
        with console.failures_explained():
            app(prog_name="genbags")
    except SystemExit as ending:
        if ending.code == console.EXIT_INTERRUPTED:
            console.exit_interrupted()
        raise
