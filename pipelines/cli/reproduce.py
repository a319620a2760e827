"""`genbags reproduce`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from llp_core.errors import InputError
from pipelines.cli.console import progress_shown


class TableName(StrEnum):
    SCENARIOS = "scenarios"
    MEAN_MAP = "mean-map"
    ADULT = "adult"
    CRITEO = "criteo"
    MOVIELENS = "movielens"
    ELECTIONS = "elections"
    GROUPS = "groups"
    FASHION_MNIST = "fashion-mnist"


def reproduce(
    table: Annotated[TableName, typer.Argument(help="The published experiment.")],
    data: Annotated[
        Path | None, typer.Option(help="The folder of public data sets. Only `groups` can do without it.")
    ] = None,
    out: Annotated[str | None, typer.Option(help="Write the table here, as CSV.")] = None,
    repeats: Annotated[
        int | None,
        typer.Option(min=1, help="Repeats, seeds, folds, districts or problems. Unset: all of them."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes. Unset: one for each core.")] = None,
) -> None:
    """Run a published experiment again, and print our figures beside the published ones.

    Example: genbags reproduce scenarios --data data --out table.csv
    """
    if data is None and table != TableName.GROUPS:
        raise InputError(f"`reproduce {table}` needs --data, the folder that holds its public data sets.")
    if out is not None and Path(out).is_dir():
        raise InputError(f"--out {out} is a folder. Name a file, such as {Path(out, 'table.csv')}.")

    import pyarrow as pa

    from pipelines.reproduce.experiments import EXPERIMENTS
    from pipelines.runs.outputs import check_output
    from pipelines.storage import files
    from pipelines.storage.csv_output import csv_bytes

    if out is not None:
        check_output(out, _data_files(data, files.absolute(out)) if data else [])
    experiment, run, published_repeats = EXPERIMENTS[table]
    with progress_shown():
        figures = run(data, repeats or published_repeats, jobs or -1)
    typer.echo(experiment.render(figures))
    if out is not None:
        files.write(files.absolute(out), csv_bytes(pa.Table.from_pandas(figures, preserve_index=False)))


def _data_files(data: Path, out: str) -> list[str]:
    """Whatever the data folder holds may be a data set, unless it is an earlier table."""
    if not (earlier := Path(out).resolve()).is_file():
        return []
    with earlier.open("rb") as file:
        is_table = b",ours,spread,published," in file.readline(1000)
    return [] if is_table else [str(data), *map(str, data.glob("*/"))]
