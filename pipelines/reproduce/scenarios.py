"""Tables 2, 3, 4, A1 and A2 of the generalized-bags paper: seven bag scenarios on two UCI sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from llp_core.classical.alternating import alternate
from llp_core.classical.contamination import MutualContamination, contamination_objective
from llp_core.classical.kernel import GaussianFeatures
from llp_core.classical.laplacian import laplacian_objective
from llp_core.classical.mean_map import mean_map_objective
from llp_core.classical.objective import MeanOperatorLoss
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.estimators.classifier import LLPClassifier
from llp_core.estimators.sgd import SGDBagClassifier
from pipelines.reproduce.datasets import DATASETS
from pipelines.reproduce.scenario_bags import CLUSTERS, SCENARIOS
from pipelines.reproduce.table import Experiment, Score, run_all, weight_scores

SCENARIO_TABLES = Experiment(
    "scenarios",
    "Test AUC in %, with its standard deviation over repeats of 5 folds. As in the paper, mean_map, lmm,\n"
    "amm_mm, amm_lmm, lmmcm_rbf and supervised_tuned show the setting with the best test AUC, which\n"
    "flatters them. No other method is tuned on row labels.",
    across="setting",
)
_LABELLED_PENALTY = 1.0
_PENALTIES = (0, 0.25, 2.5, 25)  # the paper's 0, 1, 10 and 100, whose logit is twice the linear score
_SMOOTHINGS = (0.01, 0.1, 1)
_SCALES = (0.25, 0.5, 1)
_AMM_SCALE = 10
_MEAN_LOSS_PENALTIES = (1, 1e-1, 1e-2, 1e-3, 1e-4)
_SGD_METHODS = ("genbags", "genbags_l1", "bag_kl", "bag_l2", "bag_l1", "random_l2", "random_l1")


@dataclass(frozen=True)
class ScenarioFold:
    """One scenario's bags on one fold, and the test rows."""

    bags: Problem
    weights_matrix: np.ndarray
    test: np.ndarray
    kernel_features: tuple[np.ndarray, np.ndarray]
    """The kernel features of the training rows and of the test rows."""
    seed: int


Fits = Iterator[tuple[str, str, np.ndarray]]
"""The method, its variant, and its scores of the test rows."""


def sgd_fits(trial: ScenarioFold) -> Fits:
    bags = trial.bags
    for method in _SGD_METHODS:
        model = SGDBagClassifier(method, trial.weights_matrix, numeric="raw", random_state=trial.seed)
        model.fit(bags.design, bags.membership, bags.totals.counts, distributions=bags.totals.distribution)
        yield method, "", model.decision_function(trial.test)


def joint_fits(trial: ScenarioFold) -> Fits:
    model = LLPClassifier("joint", penalty=_LABELLED_PENALTY, numeric="raw")
    model.fit(trial.bags.design, trial.bags.membership, trial.bags.totals.counts)
    yield "joint", "", model.decision_function(trial.test)


def tuned_fits(trial: ScenarioFold) -> Fits:
    """Every setting of the paper's appendix A.1. Each objective serves all of its penalties."""
    bags = trial.bags
    objective = mean_map_objective(bags)
    for penalty in _PENALTIES:
        model = objective.minimise(penalty)
        yield "mean_map", f"penalty={penalty}", model.logits(trial.test)
        yield "amm_mm", f"penalty={penalty}", alternate(bags, model, penalty).logits(trial.test)
    for smoothing, scale in product(_SMOOTHINGS, (*_SCALES, _AMM_SCALE)):
        objective = laplacian_objective(bags, smoothing, scale)
        for penalty in _PENALTIES:
            model = objective.minimise(penalty)
            variant = f"penalty={penalty} smoothing={smoothing} scale={scale}"
            if scale == _AMM_SCALE:
                yield "amm_lmm", variant, alternate(bags, model, penalty).logits(trial.test)
            else:
                yield "lmm", variant, model.logits(trial.test)
    train, test = trial.kernel_features
    objective = contamination_objective(replace(bags, design=train))
    for penalty in _MEAN_LOSS_PENALTIES:
        yield "lmmcm_rbf", f"lambda={penalty}", objective.minimise(2 * len(train) * penalty).logits(test)


def reproduce_scenarios(
    folder: Path,
    repeats: int,
    jobs: int,
    scenarios: Sequence[str] = tuple(SCENARIOS),
    families: Sequence[Callable[[ScenarioFold], Fits]] = (sgd_fits, joint_fits, tuned_fits),
) -> pd.DataFrame:
    cases = []
    for name in ("ionosphere", "australian"):
        rows, labels = _load(folder, name)
        for seed in range(repeats):
            folds = enumerate(KFold(5, shuffle=True, random_state=seed).split(rows))
            cases += [
                (name, rows, labels, split, 5 * seed + fold, scenarios, families) for fold, split in folds
            ]
    weights = [score for name in scenarios for score in weight_scores(name, SCENARIOS[name].weights_matrix)]
    return SCENARIO_TABLES.tabulate(run_all(_run_fold, cases, jobs) + weights)


def _load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    dataset = DATASETS[name]
    rows, labels = dataset.read(folder)
    return rows.to_numpy(np.float64), labels == dataset.classes[1]


def _run_fold(
    name: str,
    rows: np.ndarray,
    labels: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    seed: int,
    scenarios: Sequence[str],
    families: Sequence[Callable[[ScenarioFold], Fits]],
) -> list[Score]:
    scaler = StandardScaler().fit(rows[split[0]])
    train, test = (scaler.transform(rows[part]) for part in split)
    train_labels, test_labels = (labels[part] for part in split)
    clusters = KMeans(CLUSTERS, n_init=10, random_state=seed).fit_predict(train)
    kernel = GaussianFeatures.fit(train, MutualContamination().width, np.random.default_rng(seed))
    kernel_features = kernel.transform(train), kernel.transform(test)
    supervised = list(_supervised_fits(train, train_labels, test))
    scores = []
    for setting in scenarios:
        scenario, rng = SCENARIOS[setting], np.random.default_rng([seed, list(SCENARIOS).index(setting)])
        membership, distributions = scenario.draw(clusters, rng)
        totals = Totals.exact(np.diff(membership.indptr), (membership @ train_labels)[:, None])
        bags = Problem(train, membership, replace(totals, distribution=distributions))
        trial = ScenarioFold(bags, scenario.weights_matrix, test, kernel_features, seed)
        for method, variant, predicted in [fit for family in families for fit in family(trial)] + supervised:
            scores.append(Score(name, setting, method, 100 * _auc(test_labels, predicted), variant))
    return scores


def _supervised_fits(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> Fits:
    objective = MeanOperatorLoss.of_targets(train, np.ones(len(train)), labels.astype(np.float64))
    yield "supervised", "", objective.minimise(_LABELLED_PENALTY).logits(test)
    for penalty in _PENALTIES:
        yield "supervised_tuned", f"penalty={penalty}", objective.minimise(penalty).logits(test)


def _auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The AUC from ranks.

    Over the 26,000 fits of a table, scikit-learn's input checks would cost a minute.
    """
    return (stats.rankdata(scores)[labels].mean() - (labels.sum() + 1) / 2) / (~labels).sum()
