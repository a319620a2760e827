"""The commands that help to write a config: init and schema."""

import os.path
import shlex
from pathlib import Path
from typing import Annotated

import typer

from llp_core.errors import InputError
from pipelines.cli.common import Overrides


def init(
    rows: Annotated[str, typer.Argument(metavar="ROWS", help="A file, folder, glob or URI.")],
    reports: Annotated[
        list[str] | None, typer.Option("--report", metavar="FILE", help="A table of totals. May be repeated.")
    ] = None,
    label: Annotated[str | None, typer.Option("--label", metavar="COLUMN", help="The rows' label.")] = None,
    keys: Annotated[
        list[str] | None, typer.Option("--key", metavar="COLUMN", help="Group rows by this. May be repeated.")
    ] = None,
    counts: Annotated[
        list[str] | None,
        typer.Option(
            "--count", metavar="COLUMN", help="The reports' column of totals. Repeat it for classes."
        ),
    ] = None,
    stack: Annotated[
        list[str] | None,
        typer.Option(
            "--stack", metavar="COLUMN", help="In a wide file, a kind of people. Repeat it for each."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="A new file. Unset: print the config.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Draft a config from the top of the files, with a comment on each guess.

    --set states what cannot be guessed, as in data.encoding=cp1252; report.KEY=VALUE goes to every report.
    Where the files leave a report's meaning open, init asks, and shows the --set for each answer.

    Example: genbags init rows.csv --report totals.csv --out config.yaml
    """
    if out and (os.path.lexists(out) or os.path.lexists(os.path.realpath(out))):
        raise InputError(f"{out} exists, and init never overwrites a file. Choose another --out.")
    reports = reports or ([rows] if counts and stack else [])
    if counts and not reports:
        raise InputError("--count names a column of a report. Give the report with --report.")
    from pipelines.drafting.draft import draft_config, stated_settings
    from pipelines.runs.outputs import check_output
    from pipelines.storage import files

    if out:
        check_output(str(out), [rows, *reports])
    stated = stated_settings(overrides or (), label, counts or (), stack or ())
    draft = draft_config(rows, reports, keys or (), stated, out.absolute().parent if out else None)
    if not out:
        print(draft.text, end="")
        return
    files.write(files.absolute(out), draft.text.encode())
    name = shlex.quote(str(out))
    print(
        *draft.summary,
        f"Next      check the guesses in {name}, then: genbags run {name} --out runs/first",
        sep="\n",
    )


def schema() -> None:
    """Print the config's JSON Schema, which gives an editor completion and help.

    Example: genbags schema > genbags.schema.json
    """
    from pipelines.config.reference import json_schema

    print(json_schema(), end="")
