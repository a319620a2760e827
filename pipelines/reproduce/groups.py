"""Grades the intervals on real groups: fit to each group's total, and compare with the known labels."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llp_core.estimators.classifier import LLPClassifier
from llp_core.estimators.regressor import LLPRegressor
from pipelines.reproduce.surveys import (
    AMOUNTS,
    MANY_CLASSES,
    SURVEYS,
    People,
    read_areas,
    read_ranked_ballots,
)
from pipelines.reproduce.table import Experiment, Score, run_all

GROUPS = Experiment(
    "groups",
    "Intervals for each value of a feature that has 200 people or more, from one total for each real group.\n"
    "Width, score and errors are in points, or for an amount in hundredths of its standard deviation. The\n"
    "score is the 90% interval's width plus 20 times any miss. The first lines are means over the problems;\n"
    "the unseen ones set no constant.",
    across="setting",
    spread="sem",
)
LEAST_PEOPLE = 200
LEVELS = (90, 95, 99)


def reproduce_groups(folder: Path | None, problems: int, jobs: int) -> pd.DataFrame:
    """On the first `problems`. Without a data folder, the counties and precincts are left out."""
    areas = [*read_areas(folder), read_ranked_ballots(folder)] if folder else []
    chosen = [*(survey.read() for survey in SURVEYS[:problems]), *areas][:problems]
    scores = run_all(_scores, [(people,) for people in chosen], jobs)
    means = sorted((score for score in scores if score.data.startswith("mean")), key=lambda score: score.data)
    return GROUPS.tabulate(means + [score for score in scores if not score.data.startswith("mean")])


def _scores(people: People) -> list[Score]:
    mean, lines = f"mean, {'unseen' if people.unseen else 'seen'}", estimates_and_truth(people)
    graded = dict.fromkeys((mean, f"{mean}, {people.kind}", people.name), lines)
    if people.kind == AMOUNTS:
        alone = (estimates_and_truth(people.with_only(feature)) for feature in people.features)
        graded[f"{mean}, {AMOUNTS}, one feature at a time"] = pd.concat(alone)
    unit = _standard_deviation(people.table) if people.kind == AMOUNTS else 1.0
    return [
        Score(data, name, "auto", 100 * value)
        for data, some in graded.items()
        for name, value in grade(some, unit).items()
    ]


def grade(lines: pd.DataFrame, unit: float = 1.0) -> dict[str, float]:
    """Means over the lines of `estimates_and_truth`."""
    truth, width = lines["truth"], (lines["high 90"] - lines["low 90"]) / unit
    misses = {level: _miss(truth, lines[f"low {level}"], lines[f"high {level}"]) / unit for level in LEVELS}
    errors = (lines["rate"] - truth).abs().to_numpy() / unit
    by_information, third = errors[np.argsort(lines["from_totals"], kind="stable")], -(-len(lines) // 3)
    return {
        **{f"covered at {level}, %": (miss == 0).mean() for level, miss in misses.items()},
        "width": width.mean(),
        # Gneiting and Raftery, "Strictly Proper Scoring Rules, Prediction, and Estimation".
        "score": (width + 20 * misses[90]).mean(),
        "error": errors.mean(),
        "neighbourhood's error": (lines["neighbourhood"] - truth).abs().mean() / unit,
        "error, least informed third": by_information[:third].mean(),
        "error, best informed third": by_information[-third:].mean(),
        "outside the bounds, %": (_miss(truth, lines["bound_low"], lines["bound_high"]) > 0).mean(),
    }


def estimates_and_truth(people: People, **parameters: Any) -> pd.DataFrame:
    """The lines of `estimate` by each feature in turn, with `truth` and the ends at every level."""
    table, features = people.table, people.features
    labels = pd.get_dummies(table["label"]) if people.kind == MANY_CLASSES else table[["label"]]
    sums = labels.mul(table["people"], axis=0)
    totals = sums.groupby(table["group"]).sum().squeeze(axis=1)
    rows = table.groupby(["group", *features], as_index=False)["people"].sum()
    if people.kind == AMOUNTS:
        model = LLPRegressor(features=features, link=people.link, **parameters)
    else:
        model = LLPClassifier(features=features, **parameters)

    tables = []
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows, rows["group"], totals, sample_weight=rows["people"])
        for feature in features:
            by_level = {level: model.estimate(rows, by=feature, level=level / 100) for level in LEVELS}
            ends = {f"{end} {level}": one[end] for level, one in by_level.items() for end in ("low", "high")}
            lines = by_level[LEVELS[0]].rename(columns={feature: "value"}).assign(**ends)
            truth = sums.groupby(table[feature]).sum().div(table.groupby(feature)["people"].sum(), axis=0)
            # The table has each subgroup's classes together, and in order.
            true_rates = truth.loc[lines["value"].unique()].to_numpy().ravel()
            tables.append(lines.assign(feature=feature, truth=true_rates))
    lines = pd.concat(tables, ignore_index=True)
    return lines[lines["rows"] >= LEAST_PEOPLE]


def _miss(truth: pd.Series, low: pd.Series, high: pd.Series) -> np.ndarray:
    """The distance from each interval to the truth. A distance that rounding explains counts as 0."""
    distance = np.maximum(low - truth, truth - high)
    return np.where(distance > 1e-9 * np.maximum(truth.abs(), 1), distance, 0)


def _standard_deviation(table: pd.DataFrame) -> float:
    return float(np.sqrt(np.cov(table["label"], aweights=table["people"], ddof=0)))
