"""The default against the linear model, with trees on row labels as the ceiling.

python -m benchmarks.accuracy_trees --data DIR
"""

import warnings
from pathlib import Path
from typing import Annotated

import lightgbm
import numpy as np
import pandas as pd
import typer
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.accuracy_data import DataSet, load
from genbags import BagWarning, LLPClassifier

_REPORTS, _RANDOM = ("one report", "three reports"), ("random bags of 8", "random bags of 64")
JOBS: dict[str, dict[str, tuple[str, ...]]] = {
    "at random": {
        **dict.fromkeys(
            ("adult", "bank", "criteo", "flights", "flights before departure"), (*_REPORTS, *_RANDOM)
        ),
        "letter": ("three reports", *_RANDOM),
        "magic": _RANDOM,
    },
    "by time": dict.fromkeys(("bank", "flights", "flights before departure"), _REPORTS),
}


def from_totals(training: DataSet, test: DataSet, scheme: str, seed: int) -> dict[str, float]:
    (bags, totals), figures = training.bags(scheme, seed), dict[str, float]()
    for name, kind in (("linear", "linear"), ("default", None)):
        model = LLPClassifier(model=kind, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=BagWarning):
            model.fit(training.features, bags, totals.counts[:, 0], groupings=totals.grouping)
        scores = model.predict_proba(test.features)[:, 1]
        figures |= {
            name: 100 * roc_auc_score(test.labels, scores),
            f"{name} loss": log_loss(test.labels, scores),
        }
    return figures | {"gain": figures["default"] - figures["linear"], "kept": model.summary_["rounds"] > 0}


def from_labels(training: DataSet, test: DataSet, seed: int) -> float:
    """LightGBM, stopped on a tenth of the training rows."""
    rows = pd.concat([training.features, test.features])
    rows = rows.astype({name: "category" for name, kind in rows.dtypes.items() if kind.kind not in "if"})
    fitting, stopping = train_test_split(np.arange(len(training.labels)), test_size=0.1, random_state=seed)
    data, held_out = (
        lightgbm.Dataset(rows.iloc[some], training.labels[some]) for some in (fitting, stopping)
    )
    settings = {"objective": "binary", "learning_rate": 0.05, "early_stopping_round": 30, "verbose": -1}
    trees = lightgbm.train(settings, data, 1000, [held_out])
    return 100 * roc_auc_score(test.labels, trees.predict(rows.iloc[len(training.labels) :]))


def main(data: Annotated[Path, typer.Option(help="The folder of public data sets.")], seeds: int = 3) -> None:
    for split, jobs in JOBS.items():
        lines = []
        for name, seed in ((name, seed) for name in jobs for seed in range(seeds)):
            training, test = (
                load(name, data).split_by_time() if split == "by time" else load(name, data).split(seed)
            )
            ceiling = {"data": name, "row labels": from_labels(training, test, seed)}
            lines += [
                ceiling | {"totals": one} | from_totals(training, test, one, seed) for one in jobs[name]
            ]
        cells = pd.DataFrame(lines).groupby(["data", "totals"], sort=False)
        table = cells.mean().assign(worst=cells["gain"].min())
        typer.echo(f"Split {split}\n{table.round(3).to_string()}\n{table.mean().round(3).to_string()}\n")


if __name__ == "__main__":
    typer.run(main)
