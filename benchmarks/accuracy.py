"""`auto` against the loss and penalty chosen with hindsight: four data sets, four reporting schemes.

    python -m benchmarks.accuracy --data DIR --out build/accuracy

Each finished cell is kept under --out, so an interrupted run goes on where it stopped.
"""

from __future__ import annotations

import itertools
import time
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from scipy import sparse, special
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.accuracy_data import DATA_SETS, SCHEMES, DataSet, load
from llp_core.arrays import Matrix
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.estimators.columns import TableEncoder
from llp_core.estimators.proxies import solve_for_weights
from llp_core.models.predictor import Predictor
from llp_core.objectives.losses import objective_of
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.selection.calibration import intercept_shift
from llp_core.settings import TrainSettings
from llp_core.training.recipe import train
from llp_core.training.sources import InMemory

PENALTIES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
METHODS = ("genbags", "bag_l2", "bag_kl", "joint", "count")
RANDOM_BAG_METHODS = ("easy_llp", "centred_square")
ROW_LABELS = "row labels"


def row_scores(shares: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Calibration error is the mean gap between prediction and rate, over ten bins of equally many rows."""
    gaps = [abs(part.sum()) for part in np.array_split((shares - labels)[np.argsort(shares)], 10)]
    return {
        "auc": 100 * roc_auc_score(labels, shares),
        "log_loss": log_loss(labels, shares),
        "calibration_error": sum(gaps) / len(labels),
    }


@lru_cache(1)
def encoded(name: str, seed: int, folder: Path) -> tuple[DataSet, TableEncoder, Matrix, Matrix, np.ndarray]:
    training, test = load(name, folder).split(seed)
    columns = TableEncoder.fit(training.features)
    return (
        training,
        columns,
        columns.transform(training.features),
        columns.transform(test.features),
        test.labels,
    )


def run_cell(name: str, scheme: str, seed: int, folder: Path, peers: bool = True) -> pd.DataFrame:
    training, columns, design, test_design, test_labels = encoded(name, seed, folder)
    if scheme == ROW_LABELS:
        rows = len(training.labels)
        bags = (
            sparse.eye_array(rows, format="csr"),
            Totals.exact(np.ones(rows), 1.0 * training.labels[:, None]),
        )
    else:
        bags = training.bags(scheme, seed)
    problem = Problem(design, *bags, columns.encoding.ordered, columns.encoding.sources).covered()
    start = Predictor.initial(design.shape[1], (), problem.totals.rate, seed)
    results: list[dict[str, Any]] = []

    def record(predictor: Predictor, **settings: Any) -> None:
        results.append(settings | row_scores(special.expit(predictor.logits(test_design)[:, 0]), test_labels))

    def follow_path(method: str, problem: Problem, weights: np.ndarray | None = None) -> None:
        predictor, objective = start, objective_of(method, problem.totals, weights)
        for strength in PENALTIES:
            penalty = Penalty.of(strength, design.shape[1], problem.ordered)
            predictor = fit_full_batch(
                problem, objective, penalty, predictor, seed=seed, tolerance=0.02
            ).predictor
            shift = intercept_shift(problem.scored(predictor.logits).split())
            record(predictor.rescaled(shift), method=method, penalty=strength)
            if strength < PENALTIES[0] and results[-1]["auc"] < results[-2]["auc"]:
                break  # past the peak, where fits are slowest

    if scheme == ROW_LABELS:
        follow_path("supervised", problem)
    else:
        began = time.process_time()
        fitted = train(InMemory(problem), start, TrainSettings(), seed, cautious=False)
        record(fitted.predictor, method="auto", seconds=time.process_time() - began)
        problem, weights = solve_for_weights(problem, seed, start)
        default = train(InMemory(problem, weights, seed), start, TrainSettings(method="genbags"), seed, False)
        record(default.predictor, method="genbags, default")
    if peers and scheme != ROW_LABELS:
        for method in METHODS + (RANDOM_BAG_METHODS if scheme == "random bags of 64" else ()):
            follow_path(method, problem, weights)
    return pd.DataFrame(results).assign(data=name, scheme=scheme, seed=seed, bags=len(problem.totals))


def tables(results: pd.DataFrame) -> list[pd.DataFrame]:
    """Means over seeds. Hindsight takes the best test AUC anew for each seed."""
    cell = ["data", "scheme"]

    def mean(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.groupby(cell, sort=False).mean(numeric_only=True)

    def best(rows: pd.DataFrame) -> pd.DataFrame:
        return mean(rows.loc[rows.groupby([*cell, "seed"], sort=False)["auc"].idxmax()])

    def of(method: str) -> pd.DataFrame:
        return results[results["method"] == method]

    auto, grid = of("auto"), results[results["method"].isin(METHODS + RANDOM_BAG_METHODS)]
    ours, hindsight, default = mean(auto), best(grid), mean(of("genbags, default"))
    compared = {"auto": ours, "hindsight": hindsight, "genbags": default}
    by_method = {method: best(rows)["auc"] for method, rows in grid.groupby("method", sort=False)}
    spread = auto.groupby(cell, sort=False)["auc"].std()
    aucs = {"bags": ours["bags"], "auto": ours["auc"], "sd": spread, "hindsight": hindsight["auc"]}
    aucs |= {
        "auto - hindsight": ours["auc"] - hindsight["auc"],
        "genbags, default": default["auc"],
        **by_method,
    }
    losses = {
        f"{figure}, {name}": rows[figure]
        for figure in ("log_loss", "calibration_error")
        for name, rows in compared.items()
    }
    frames = [pd.DataFrame(aucs), pd.DataFrame(losses | {"seconds": ours["seconds"]})]
    for frame in frames:
        frame.loc[("all", "mean"), :] = frame.mean()
    supervised = best(of("supervised"))[["auc", "log_loss", "calibration_error"]]
    return [frames[0].round(2), frames[1].round(3), supervised.round(3)]


def main(
    data: Annotated[Path, typer.Option(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="Where each cell's results are kept.")],
    seeds: int = 5,
    peers: Annotated[
        bool, typer.Option(help="Fit each loss along a path of penalties, which takes far longer.")
    ] = True,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    cells = []
    for name, seed, scheme in itertools.product(DATA_SETS, range(seeds), (*SCHEMES, *[ROW_LABELS] * peers)):
        path = out / f"{name}, {scheme}, {seed}.csv"
        if not path.exists():
            path.write_text(run_cell(name, scheme, seed, data, peers).to_csv(index=False))
            typer.echo(path.stem, err=True)
        cells.append(pd.read_csv(path))
    results = pd.concat(cells, ignore_index=True)
    alone = results.groupby(["data", "scheme", "method"]).mean(numeric_only=True).round(4)
    for table in tables(results) if peers else [alone]:
        typer.echo(table.to_string() + "\n")


if __name__ == "__main__":
    typer.run(main)
