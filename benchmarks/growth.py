"""How a fit's time grows with the reports and with the classes.

python -m benchmarks.growth --data DIR
"""

import itertools
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy_data import load
from genbags import BagWarning, LLPClassifier

_BANDS = 10


def timed(rows: pd.DataFrame, reports: list[pd.DataFrame], repeats: int) -> tuple[LLPClassifier, float]:
    seconds = []
    for _ in range(repeats):
        began, model = time.perf_counter(), LLPClassifier().fit(rows, reports=reports)
        seconds.append(time.perf_counter() - began)
    return model, median(seconds)


def pair_tables(folder: Path, counts: list[int], repeats: int) -> None:
    """Adult, with its numbers cut into bands, and a table for each of so many pairs of its 14 columns."""
    training, test = load("adult", folder).split(0)
    rows = pd.concat([training.features, test.features], ignore_index=True)
    for name, column in rows.select_dtypes("number").items():
        if column.nunique() > 2 * _BANDS:
            cuts = np.unique(np.quantile(column[column > 0], np.arange(_BANDS) / _BANDS))
            rows[name] = np.searchsorted(cuts, column, "right")
    own, others = (part.astype(str) for part in (rows[: len(training.labels)], rows[len(training.labels) :]))
    pairs = np.random.default_rng(0).permutation(list(itertools.combinations(own, 2))).tolist()
    reports = [own.assign(count=training.labels).groupby(pair)["count"].sum().reset_index() for pair in pairs]
    for count in counts:
        model, seconds = timed(own, reports[:count], repeats)
        auc = roc_auc_score(test.labels, model.decision_function(others))
        typer.echo(f"Adult, {len(reports[:count])} tables: {seconds:.1f} s, AUC {auc:.4f}")


def many_classes(classes: int, reports: int, repeats: int) -> None:
    """20,000 synthetic rows of six columns. Each report is by two of them."""
    random = np.random.default_rng(0)
    codes = random.integers(8, size=(20_000, 6))
    logits = random.normal(0, 0.6, (6, 8, classes))[range(6), codes].sum(axis=1)
    labels = pd.get_dummies((logits + random.gumbel(size=logits.shape)).argmax(axis=1), prefix="class")
    rows = pd.DataFrame(codes.astype(str), columns=list("abcdef"))
    tables = [
        labels.groupby([rows[one], rows[other]]).sum().reset_index() for one, other in ("ab", "cd", "ef")
    ]
    typer.echo(f"{classes} classes, {reports} reports: {timed(rows, tables[:reports], repeats)[1]:.1f} s")


def main(
    data: Annotated[Path, typer.Option(help="The folder of public data sets.")],
    repeats: int = 3,
    only_all_tables: Annotated[bool, typer.Option(help="For timing an earlier release.")] = False,
) -> None:
    warnings.simplefilter("ignore", BagWarning)
    pair_tables(data, [91] if only_all_tables else [9, 91], repeats)
    for reports, classes in [] if only_all_tables else itertools.product((1, 3), (5, 50)):
        many_classes(classes, reports, repeats)


if __name__ == "__main__":
    typer.run(main)
