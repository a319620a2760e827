"""python -m benchmarks.recovery --out build/recovery

Each finished cell is kept under --out, so an interrupted run goes on, and several can share the work.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks.recovery.verdicts import judge
from benchmarks.recovery.worlds import Cell


def main(
    out: Annotated[Path, typer.Option(help="Where each cell's results are kept.")],
    cells: int = 176,
    seed: int = 1,
    backwards: Annotated[
        bool, typer.Option(help="Start from the last cell, beside another process.")
    ] = False,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for number in range(cells)[:: -1 if backwards else 1]:
        if not (path := out / f"{seed}-{number}.json").exists():
            verdict = judge(cell := Cell.drawn(seed, number))
            flags = {"good": verdict.good, "doubted": verdict.doubted}
            path.write_text(json.dumps(asdict(cell) | asdict(verdict) | flags))
        results.append(json.loads(path.read_text()))
    table = pd.DataFrame(results)
    good, warned = table["good"], table["warnings"].map(bool)
    counts = {
        "cells": True,
        "good": good,
        "good but doubted": good & table["doubted"],
        "bad and silent": ~good & ~warned,
    }
    typer.echo(table[~good].to_string(max_colwidth=70) + "\n")
    typer.echo(pd.DataFrame(counts).groupby(table["label"]).sum().to_string())


if __name__ == "__main__":
    typer.run(main)
