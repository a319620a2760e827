"""`genbags run` with default settings on reports of amounts, and on a report with a few labelled rows.

python -m benchmarks.accuracy_amounts --data DIR --out build/amounts
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from benchmarks.accuracy_data import DataSet, flights_table, load
from pipelines.config.load import load_config
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all

AMOUNTS = {"flights": "identity", "adult": "identity", "hillstrom": "log"}
"""Each data set's link."""
LABELLED = 0.02
CASES = (
    *itertools.product(AMOUNTS, ["reports", "row labels"]),
    *itertools.product(["bank"], ["reports", "few labels", "both"]),
)


@cache
def load_case(name: str, folder: Path) -> DataSet:
    if name == "hillstrom":
        rows = pd.read_csv(folder / "hillstrom/hillstrom.csv")
        features = rows.drop(columns=["visit", "conversion", "spend"])
        reports: tuple[list[str], ...] = (
            ["segment", "history_segment", "zip_code"],
            ["segment", "recency", "channel"],
            ["segment", "mens", "womens", "newbie"],
        )
        return DataSet(features, rows["spend"].to_numpy(), features, reports, 20)
    classes = load(name, folder)
    if name == "flights":
        return replace(classes, labels=flights_table()["arr_delay"].to_numpy())
    if name == "bank":
        return replace(classes, labels=classes.labels.astype(int), reports=classes.reports[:1])
    features = classes.features.drop(columns=["fnlwgt", "education_num", "hours_per_week"])
    hours, reports = (
        classes.features["hours_per_week"],
        (*classes.reports[:2], ["workclass", "marital_status"]),
    )
    return DataSet(features, hours.to_numpy(), features, reports, 20)


def write_reports(training: DataSet, unit: str, folder: Path) -> Iterator[dict[str, Any]]:
    """Yields each one's entry under `bags`."""
    labels = pd.Series(training.labels, training.keys.index, name="y")
    for number, keys in enumerate(training.reports):
        labels.groupby([training.keys[key] for key in keys]).sum().to_csv(folder / f"{number}.csv")
        yield {"keys": keys, "min_size": training.min_size, "report": {"path": f"{number}.csv", unit: "y"}}


def run_case(name: str, data_set: DataSet, known: str, seed: int, folder: Path) -> dict[str, float]:
    training, test = data_set.split(seed)
    rows, is_amount = training.features.assign(**training.keys), name in AMOUNTS
    numeric = list(training.features.select_dtypes("number"))
    config: dict[str, Any] = {
        "data": {"path": "rows.csv"},
        "label": {"column": "y", "type": "amount" if is_amount else "class", "train": known == "both"},
        "features": {"numeric": numeric, "categorical": list(training.features.drop(columns=numeric))},
        "bags": list(write_reports(training, "total" if is_amount else "count", folder)),
        "model": {"link": AMOUNTS.get(name)},
        "evaluate": {"path": "test.csv"},
        "seed": seed,
    }
    if known != "reports":
        is_labelled = np.random.default_rng([seed, 3]).random(len(rows)) < (1 if is_amount else LABELLED)
        rows["y"] = np.where(is_labelled, training.labels, np.nan)
    if known == "row labels":
        config["bags"] = [{"keys": bag["keys"], "min_size": bag["min_size"]} for bag in config["bags"]]
        config["train"] = {"method": "supervised"}
    elif known == "few labels":  # as bags of one row, so that `auto` tunes this fit too
        rows["row"], config["bags"] = np.arange(len(rows)), [{"keys": ["row"]}]
    rows.to_csv(folder / "rows.csv", index=False)
    test.features.assign(y=test.labels).to_csv(folder / "test.csv", index=False)
    (folder / "config.yaml").write_text(json.dumps(config))

    metrics: Any = run_all(load_config(folder / "config.yaml", []), folder / "run")
    if not is_amount:
        return {figure: metrics[figure] for figure in ("auc", "log_loss")}
    figures = {figure: metrics[figure] for figure in ("r2", "rmse", "deviance")}
    predict(folder / "run", folder / "rows.csv", folder / "scores.csv")
    ratio = pd.read_csv(folder / "scores.csv")["score"].sum() / training.labels.sum()
    return figures | {"constant_deviance": metrics["constant"]["deviance"], "sum_ratio": float(ratio)}


def main(
    data: Annotated[Path, typer.Option(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="Where each run's results are kept.")],
    seeds: int = 5,
    first_seed: int = 0,
    only: Annotated[str, typer.Option(help="Run the cases whose name has this in it.")] = "",
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for (name, known), seed in itertools.product(CASES, range(first_seed, first_seed + seeds)):
        path = out / f"{name}, {known}, {seed}.json"
        if only in path.name and not path.exists():
            with TemporaryDirectory() as folder:
                path.write_text(json.dumps(run_case(name, load_case(name, data), known, seed, Path(folder))))
        if path.exists():
            results.append({"data": name, "known": known} | json.loads(path.read_text()))
    cases = pd.DataFrame(results).groupby(["data", "known"], sort=False)
    typer.echo(cases.mean().assign(seeds=cases.size()).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    typer.run(main)
