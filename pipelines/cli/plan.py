"""`genbags plan`."""

from typing import Annotated, Any

import typer

from pipelines.cli.common import Overrides, leftovers, slow_imports
from pipelines.cli.console import progress_shown

Columns = list[str] | None


def _column(flag: str, meaning: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning)


def plan(
    context: typer.Context,
    target: Annotated[str, typer.Argument(metavar="ROWS|RUN", help="Rows, or the folder of an earlier run.")],
    keys: Annotated[Columns, _column("--from", "A report may group by this. Unset: any feature.")] = None,
    reports: Annotated[int, typer.Option(help="How many reports to advise.")] = 3,
    max_lines: Annotated[int, typer.Option(help="The most lines in each report.")] = 400,
    min_size: Annotated[int, typer.Option(help="Smaller groups get no line.")] = 20,
    rate: Annotated[float, typer.Option(help="A guess at the positive rate, if there is no model.")] = 0.2,
    noise: Annotated[float, typer.Option(help="Standard deviation of the noise on each total.")] = 0,
    held: Annotated[Columns, _column("--have", "The keys of a report that you have already.", "A+B")] = None,
    features: Annotated[Columns, _column("--feature", "The model will see this. Unset: guessed.")] = None,
    categorical: Annotated[Columns, _column("--categorical", "Its numbers are codes, not amounts.")] = None,
    weight: Annotated[str | None, _column("--weight", "How many like rows each row stands for.")] = None,
    out: Annotated[str | None, typer.Option("--out", metavar="FILE", help="Write the plan as CSV.")] = None,
    overrides: Overrides = None,
) -> None:
    """Advise which reports to ask for, and print the config sections for them. No label is needed.

    Options that name columns may be repeated. Other options go to Beam.

    Example: genbags plan rows.csv --from age --from region --from device --reports 2 --out plan.csv
    """
    settings, words, beam = leftovers(context, overrides)
    if words:
        raise typer.BadParameter(f"unexpected argument {words[0]!r}; repeat --from, and put a glob in quotes")
    with slow_imports():
        from llp_core.planning.advice import Budget

        budget = Budget(reports, max_lines, min_size, noise)
        from pipelines.plan import command
        from pipelines.plan.subject import Asked

    asked = Asked(keys or (), features or (), categorical or (), held or (), weight)
    with progress_shown():
        advice = command.plan(target, asked, budget, rate, out, settings, beam)
    print(advice, end="")
