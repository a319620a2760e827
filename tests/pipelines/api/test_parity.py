"""Python and the command differ only in where their rows come from."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import genbags
from benchmarks.accuracy_data import load
from genbags import LLPClassifier, LLPRegressor, Report
from llp_core.methods import METHODS
from tests.llp_core.groups import FEATURES, uneven
from tests.pipelines.running import saved

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::llp_core.BagWarning")]


def survey(kind, noise):
    """Age acts along a U, and one age is a code for a missing value."""
    random, area = np.random.default_rng(0), np.repeat(np.arange(120), 60)
    age = random.normal(random.uniform(25, 65, 120)[area], 9).round()
    plan = random.random(len(area)) < random.random(120)[area]
    rows = pd.DataFrame(
        {"area": area, "age": np.r_[999_999, age[1:]], "plan": np.where(plan, "paid", "free")}
    )
    signal = ((age - 45) / 15) ** 2 + plan - 1.5
    if kind == "amount":
        labels = pd.DataFrame({"y": signal / 4 + random.normal(0, 0.3, len(area))})
    else:
        logits = np.outer(signal, [0, 1] if kind == "two classes" else [0, 1, -0.5])
        drawn = random.multinomial(1, special.softmax(logits, axis=1))
        labels = (
            pd.DataFrame({"y": drawn[:, 1]})
            if kind == "two classes"
            else pd.DataFrame(drawn, columns=list("abc"))
        )
    totals = labels.groupby(rows.area).sum()
    return rows, (totals + random.normal(0, noise, totals.shape)).round(3).reset_index()


@pytest.mark.parametrize("noise", [0, 1.5])
@pytest.mark.parametrize("kind", ["two classes", "many classes", "amount"])
def test_the_defaults_give_the_same_scores_and_intervals(tmp_path, kind, noise):
    rows, report = survey(kind, noise)
    figures = {
        "two classes": {"count": "y"},
        "many classes": {"count": list("abc")},
        "amount": {"total": "y"},
    }[kind]
    settings = figures | {"noise": {"gaussian": noise}}
    config = {
        "data": {"path": saved(rows, tmp_path / "rows.csv")},
        "features": {"categorical": ["plan"], "numeric": ["age"]},
        "bags": [{"keys": ["area"], "report": {"path": saved(report, tmp_path / "report.csv"), **settings}}],
    }
    command = genbags.run(config, tmp_path / "run")
    estimator = LLPRegressor if kind == "amount" else LLPClassifier
    python = estimator(features=["plan", "age"]).fit(rows, reports=Report(report, **settings))

    score = "predict" if kind == "amount" else "predict_proba"
    assert np.abs(getattr(command, score)(rows) - getattr(python, score)(rows)).mean() < 0.001
    assert np.abs(command.condition(rows) - python.condition(rows)).mean() < 0.001
    ours, theirs = command.estimate(by="plan", versus="free"), python.estimate(rows, "plan", versus="free")
    columns = ["rate", "low", "high", "difference_low", "difference_high"]
    assert (ours[columns] - theirs[columns]).abs().mean().max() < 0.001
    assert command.metrics_["held_out_bags"]["bags"] > 10


@pytest.fixture(scope="module", params=["planted", "Adult"])
def three_reports(request, tmp_path_factory):
    """The rows, each report's keys and table, and a folder."""
    if request.param == "Adult":
        adult = load("adult", request.getfixturevalue("shared_data"))
        rows, labels, keys = adult.features.drop(columns="fnlwgt"), adult.labels, adult.reports
    else:
        rows, _, labels = uneven(np.random.default_rng(0), 12_000, 150)
        rows, keys = rows.assign(group=rows.group.map("g{}".format)), (["group"], FEATURES[:2], FEATURES[1:])
    labelled = rows.assign(y=labels.astype(int))
    reports = [(one, labelled.groupby(one, as_index=False)["y"].sum()) for one in keys]
    return rows, reports, tmp_path_factory.mktemp("parity")


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if not method.needs_row_labels])
def test_every_method_gives_the_same_scores(three_reports, method):
    rows, reports, folder = three_reports
    features = rows.drop(columns="group", errors="ignore")
    numbers = list(features.select_dtypes("number"))
    config = {
        "data": {"path": saved(rows, folder / "rows.csv")},
        "features": {"categorical": list(features.drop(columns=numbers)), "numeric": numbers},
        "bags": [
            {"keys": keys, "report": {"path": saved(table, folder / f"report-{place}.csv"), "count": "y"}}
            for place, (keys, table) in enumerate(reports)
        ],
        "train": {"method": method},
    }
    if "group" in rows:  # the command solves W without the held-out bags, and these bags are few
        config["evaluate"] = {"folds": 0}
    command = genbags.run(config, folder / "run")
    python = LLPClassifier(method, features=list(features), kinds=dict.fromkeys(numbers, "numeric"))
    python.fit(rows, reports=[Report(table, count="y") for _, table in reports])
    difference = np.abs(command.predict_proba(rows) - python.predict_proba(rows)).mean()
    print(f"{method}: {difference:.4f}")
    assert difference < 0.005
