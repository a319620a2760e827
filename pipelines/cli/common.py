"""What the commands share: their options, and how leftover arguments reach Beam."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pipelines.config.schema import Config

ConfigPath = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML config: a file or URI.")]
RunFolder = Annotated[str, typer.Option("--out", metavar="RUN", help="The run folder: a path or URI.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a config key, as in bags.0.min_size=20."),
]
Force = Annotated[bool, typer.Option("--force", help="Run even what is up to date.")]

WITH_BEAM_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}


@contextmanager
def slow_imports() -> Iterator[None]:
    """Beam's modules are never garbage, and looking for some in them takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def leftovers(context: typer.Context, overrides: list[str] | None) -> tuple[list[str], list[str], list[str]]:
    """The overrides, bare words and Beam options of a command line, so that `--set a=1 b=2` works too."""
    settings, words, beam = list(overrides or ()), [], []
    awaits_value = False
    for argument in context.args:
        if argument.startswith("-") or awaits_value:
            beam.append(argument)
        elif overrides and "=" in argument:
            settings.append(argument)
        else:
            words.append(argument)
        awaits_value = argument.startswith("-") and "=" not in argument
    if beam:
        with slow_imports():
            from pipelines.execution.options import beam_options_from

        beam_options_from(beam)  # they may say how to reach the config itself
    return settings, words, beam


def settings_and_beam_options(
    context: typer.Context, overrides: list[str] | None
) -> tuple[list[str], list[str]]:
    settings, words, beam = leftovers(context, overrides)
    if words:
        raise typer.BadParameter(f"unexpected argument {words[0]!r}")
    return settings, beam


def loaded_config(path: str, settings: Sequence[str], folder: str) -> "Config":
    """For a command that writes to `folder`. A mistake in it is reported before the slow imports."""
    from pipelines.config.load import load_config

    config = load_config(path, settings)
    check_config_kept(path, folder)
    return config


def check_config_kept(path: str, folder: str) -> None:
    with slow_imports():
        from pipelines.runs.outputs import check_kept

    check_kept(path, folder)
