"""Table 1 of the Mean Map slides: test error when there are only as many bags as classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from llp_core.classical.catalogue import CLASSICAL
from pipelines.reproduce.datasets import DATASETS
from pipelines.reproduce.table import Experiment, Score, run_all

MEAN_MAP = Experiment(
    "mean-map",
    "Test error in %, with its standard error over 10 folds. The slides give no protocol, so ours is an\n"
    "assumption: half the training rows form one bag, and the rarer class of the other half a second.",
    across="method",
    spread="sem",
)
_METHODS = {
    "mean_map": "mean_map_rbf",
    "kde": "kde",
    "sorting": "sorting",
    "mcmc": "mcmc",
    "majority": "majority",
}
_MOST_ROWS = 2000


@dataclass(frozen=True)
class MeanMapTask:
    dataset: str
    classes: Sequence[Sequence[str]]
    """The labels that make up each class; of two classes, the second is the rarer."""
    shares: Sequence[Sequence[float]] = ((0, 0.5), (0.5, 0.5))
    """[bags, classes]: the share of each class's rows that goes to each bag."""


_JUNCTIONS = (["EI"], ["IE"], ["N"])

# Where a set has more classes, the split into two is one whose majority error is near the slides' baseline.
TASKS = {
    "iono": MeanMapTask("ionosphere", (["g"], ["b"])),
    "iris": MeanMapTask("iris", (["Iris-setosa", "Iris-versicolor"], ["Iris-virginica"])),
    "optd": MeanMapTask("optdigits", ("01234", "56789")),
    "page": MeanMapTask("page-blocks", ("5", "4")),
    "pima": MeanMapTask("pima", (["tested_negative"], ["tested_positive"])),
    "tic": MeanMapTask("tic-tac-toe", (["positive"], ["negative"])),
    "yeast": MeanMapTask("yeast", (["MIT"], ["ME3"])),
    "wine": MeanMapTask("wine", ("2", "3")),
    "wdbc": MeanMapTask("wdbc", ("B", "M")),
    "sonar": MeanMapTask("sonar", ("M", "R")),
    "heart": MeanMapTask("heart", ("1", "2")),
    "aust": MeanMapTask("australian", ("0", "1")),
    "adult": MeanMapTask("adult", (["<=50K"], [">50K"])),
    "derm": MeanMapTask("dermatology", ("23456", "1")),
    "ger": MeanMapTask("german", ("1", "2")),
    "spli": MeanMapTask("splice", (["N"], ["EI", "IE"])),
    "cmc": MeanMapTask("contraceptive", ("23", "1")),
    "bupa": MeanMapTask("bupa", ("2", "1")),
    "dnaA": MeanMapTask("splice", _JUNCTIONS, ((0.5, 0, 0), (0, 0.4, 0), (0.5, 0.6, 0.7))),
    "dnaB": MeanMapTask("splice", _JUNCTIONS, ((0.4, 0.2, 0.2), (0.1, 0.2, 0.1), (0.5, 0.6, 0.7))),
}


def reproduce_mean_map(
    folder: Path, repeats: int, jobs: int, tasks: Sequence[str] = tuple(TASKS)
) -> pd.DataFrame:
    cases = []
    for name in tasks:
        rows, labels = _load(folder, TASKS[name])
        for seed in range(repeats):
            folds = StratifiedKFold(10, shuffle=True, random_state=seed).split(rows, labels)
            cases += [(name, rows, labels, *split, 10 * seed + fold) for fold, split in enumerate(folds)]
    return MEAN_MAP.tabulate(run_all(_run_fold, cases, jobs))


def deal(labels: np.ndarray, shares: Sequence[Sequence[float]], rng: np.random.Generator) -> np.ndarray:
    """Each row's bag, or -1. Rows are dealt out within each class, so that bags hold `shares` of it."""
    bags = np.full(len(labels), -1)
    for label, by_bag in enumerate(np.transpose(shares)):
        rows = rng.permutation(np.flatnonzero(labels == label))
        dealt = np.searchsorted(np.cumsum(by_bag), (np.arange(len(rows)) + 0.5) / len(rows))
        bags[rows] = np.where(dealt < len(shares), dealt, -1)
    return bags


def _load(folder: Path, task: MeanMapTask) -> tuple[pd.DataFrame, np.ndarray]:
    rows, names = DATASETS[task.dataset].read(folder)
    if task.dataset == "yeast":
        rows = rows.iloc[:, 1:]  # the protein's name
    labels = np.select([np.isin(names, list(group)) for group in task.classes], range(len(task.classes)), -1)
    kept = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_MOST_ROWS]
    return rows.iloc[kept], labels[kept]


def _run_fold(
    name: str, rows: pd.DataFrame, labels: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int
) -> list[Score]:
    bags = deal(labels[train], TASKS[name].shares, np.random.default_rng(seed))
    prior = np.bincount(labels[train]) / len(train)
    bagged, bags = train[bags >= 0], bags[bags >= 0]
    counts = pd.crosstab(bags, labels[bagged])
    scores = []
    for method, entry in _METHODS.items():
        if CLASSICAL[entry]().is_binary and len(prior) > 2:
            continue
        model = CLASSICAL[entry]().set_params(prior=prior).fit(rows.iloc[bagged], bags, counts)
        scores.append(
            Score(name, "error", method, 100 * np.mean(model.predict(rows.iloc[test]) != labels[test]))
        )
    return scores
