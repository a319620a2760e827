"""`genbags run` on an unlabelled row file and three report files: exact, noisy, and with small counts hidden.

python -m benchmarks.accuracy_reports --data DIR --out build/reports
"""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from benchmarks.accuracy_data import NOISE, DataSet, load
from pipelines.config.load import load_config
from pipelines.stages.run import run_all

HIDDEN_BELOW = 11
CASES = (*itertools.product(["adult"], ["exact", "noisy", "hidden", "dropped"]), ("criteo", "noisy"))


def write_report(
    training: DataSet, keys: list[str], kind: str, path: Path, random: np.random.Generator
) -> dict[str, Any]:
    """Writes one report, and returns its entry under `bags`."""
    labels = pd.Series(training.labels, training.keys.index)
    table = labels.groupby([training.keys[key] for key in keys], dropna=False).agg(
        positives="sum", rows="size"
    )
    report: dict[str, Any] = {"path": path.name, "count": "positives", "size": "rows"}
    small = table["positives"].between(1, HIDDEN_BELOW - 1)
    if kind == "noisy":
        table["positives"] += random.normal(0, NOISE, len(table))
        report["noise"] = {"gaussian": NOISE}
    elif kind == "hidden":
        table["positives"] = table["positives"].astype(str).mask(small, "*")
        report["hidden_below"] = HIDDEN_BELOW
    elif kind == "dropped":
        table = table[~small]
    table.to_csv(path)
    return {"keys": keys, "min_size": training.min_size, "report": report}


def run_case(data_set: DataSet, kind: str, seed: int, folder: Path) -> dict[str, float]:
    training, test = data_set.split(seed)
    training.features.to_csv(folder / "rows.csv", index=False)
    test.features.assign(y=test.labels.astype(int)).to_csv(folder / "test.csv", index=False)
    random = np.random.default_rng([seed, 2])
    numeric = list(training.features.select_dtypes("number"))
    config = {
        "data": {"path": "rows.csv"},
        "label": {"column": "y", "positive": "1"},
        "features": {"numeric": numeric, "categorical": list(training.features.drop(columns=numeric))},
        "bags": [
            write_report(training, keys, kind, folder / f"report-{number}.csv", random)
            for number, keys in enumerate(training.reports)
        ],
        "evaluate": {"path": "test.csv"},
        "seed": seed,
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    metrics: Any = run_all(load_config(folder / "config.yaml", []), folder / "run")
    figures = {name: metrics[name] for name in ("auc", "log_loss", "calibration_error", "mean_score")}
    return figures | {"true_rate": float(test.labels.mean())}


def main(
    data: Annotated[Path, typer.Option(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="Where each run's results are kept.")],
    seeds: int = 5,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for (name, kind), seed in itertools.product(CASES, range(seeds)):
        path = out / f"{name}, {kind}, {seed}.json"
        if not path.exists():
            with TemporaryDirectory() as folder:
                path.write_text(json.dumps(run_case(load(name, data), kind, seed, Path(folder))))
        results.append({"data": name, "reports": kind} | json.loads(path.read_text()))
    means = pd.DataFrame(results).groupby(["data", "reports"], sort=False).mean()
    typer.echo(
        means.assign(bias_percent=100 * (means["mean_score"] / means["true_rate"] - 1)).round(4).to_string()
    )


if __name__ == "__main__":
    typer.run(main)
