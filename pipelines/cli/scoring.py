"""The commands that use or weigh models: predict and compare."""

from typing import Annotated, Any

import typer

from pipelines.cli.common import (
    ConfigPath,
    Overrides,
    leftovers,
    loaded_config,
    settings_and_beam_options,
    slow_imports,
)
from pipelines.cli.console import progress_shown
from pipelines.runs.records import MEASURES

_HEADINGS = {key: heading for key, heading, _ in MEASURES}


def predict(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder or a registry.")],
    rows: Annotated[str, typer.Argument(metavar="ROWS", help="A file, folder, glob or URI.")],
    out: Annotated[str, typer.Option("--out", help="A CSV file, or a folder whose name ends in .parquet.")],
    keep: Annotated[
        list[str] | None, typer.Option("--keep", metavar="COLUMN", help="Copy this column.")
    ] = None,
    condition: Annotated[
        bool, typer.Option("--condition", help="Make the scores add up to the run's totals.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Score rows, in their order. Other options go to Beam.

    Example: genbags predict runs/first new_rows.csv --out scores.csv --keep id
    """
    settings, words, beam = leftovers(context, overrides)
    if words and not keep:
        raise typer.BadParameter(f"unexpected argument {words[0]!r}; put a glob in quotes")
    with slow_imports():
        from pipelines.stages.predict import predict

    with progress_shown():
        counts = predict(run, rows, out, [*(keep or ()), *words], condition, settings, beam)
    if counts:
        print(f"Scored {counts['rows']:,} rows into {out}")


def compare(
    context: typer.Context,
    config: ConfigPath,
    out: Annotated[str, typer.Option("--out", metavar="DIR", help="A folder for the folds and the table.")],
    overrides: Overrides = None,
) -> None:
    """Train several methods on every fold, and print their mean and spread.

    Example: genbags compare config.yaml --out runs/compare --set 'compare.methods=[genbags, joint]'
    """
    settings, beam = settings_and_beam_options(context, overrides)
    loaded = loaded_config(config, settings, out)
    with slow_imports():
        from pipelines.stages.compare import compare

    with progress_shown():
        _print_table(compare(loaded, out, beam))


def _print_table(results: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    rows = results["table"]
    figures = [key for key in _HEADINGS if any(key in row for row in rows)]
    folds = sorted({cell["fold"] for cell in results["cells"]})
    table = Table(
        "method",
        *(_HEADINGS[key] for key in figures),
        *(f"fold {fold}" for fold in folds),
        box=box.SIMPLE_HEAD,
    )
    for row in rows:
        means = [f"{row[key]:.4f} ± {row[f'{key}_spread']:.4f}" if key in row else "" for key in figures]
        firsts = [
            cell.get(figures[0]) for cell in results["cells"] if figures and cell["method"] == row["method"]
        ]
        table.add_row(row["method"], *means, *("" if value is None else f"{value:.4f}" for value in firsts))
    Console(width=10_000).print(table)
    if figures:
        print(
            f"Mean ± standard deviation over {len(folds)} folds; the fold columns give "
            f"{_HEADINGS[figures[0]]}."
        )
