"""`genbags estimate`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

import typer

from pipelines.cli.common import Overrides, leftovers, slow_imports
from pipelines.cli.console import progress_shown

if TYPE_CHECKING:
    import pandas as pd

_PREVIEW_LINES = 20


def estimate(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN [ROWS]", help="A run folder, then any other rows.")],
    by: Annotated[list[str], typer.Option("--by", metavar="COLUMN", help="Any column. It may be repeated.")],
    out: Annotated[
        str, typer.Option("--out", metavar="FILE", help="A CSV file. A page is written beside it.")
    ],
    level: Annotated[float, typer.Option(help="The probability that an interval holds the truth.")] = 0.9,
    versus: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Compare with this value of the last --by column.")
    ] = None,
    population: Annotated[
        bool, typer.Option("--population", help="Estimate the population that the rows are drawn from.")
    ] = False,
    among: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS", help="Give shares among the rows in these classes. Repeat it."),
    ] = None,
    doubt: Annotated[float, typer.Option(help="Scale the allowance for confounding. 0 assumes none.")] = 1.0,
    figure: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw it as PNG, SVG or PDF too.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Estimate the rate in each subgroup, with an interval and bounds. Other options go to Beam.

    Without ROWS it describes the run's own rows, given every total. With ROWS it goes by the model alone.

    Example: genbags estimate runs/first --by region --by device --out table.csv
    """
    settings, words, beam = leftovers(context, overrides)
    if len(words) > 1:
        raise typer.BadParameter(f"unexpected argument {words[1]!r}; repeat --by, and put a glob in quotes")
    with slow_imports():
        from llp_core.inference.table import Question
        from pipelines.estimate.command import estimate

    with progress_shown():
        question = Question(level, versus, population, among or None, doubt)
        answer = estimate(run, next(iter(words), None), by, out, question, settings, beam, figure)
    if answer:
        _print_table(answer.table.head(_PREVIEW_LINES))
        print(
            f"Wrote {len(answer.table):,} lines to {out}, and their chart to {answer.page}"
            + f" and {figure}" * bool(figure)
        )


def _print_table(table: pd.DataFrame) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from pipelines.html.page import rough

    def cell(value: str | float | bool) -> Text:
        if isinstance(value, str):  # a terminal would obey escape codes in the data
            return Text(value if value.isprintable() else repr(value))
        return Text("yes" * value if isinstance(value, bool) else rough(value) * (not math.isnan(value)))

    shown = Table(*(Column(cell(name)) for name in table.columns), box=box.SIMPLE_HEAD)
    for line in table.to_dict("records"):
        shown.add_row(*map(cell, line.values()))
    Console(width=10_000).print(shown)
