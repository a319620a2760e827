"""The estimators account for a report as the command does, and doubt totals that are not of their rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

from llp_core import LLPClassifier, LLPRegressor, Report
from llp_core.errors import InputError
from tests.pipelines.drafting.asking import clicks, totals

CLICKS = clicks()
DAILY = totals(CLICKS, "campaign", "date")


def warnings_of(model, *arguments, **named):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model.fit(*arguments, **named)
    return " ".join(str(one.message) for one in seen)


def test_the_reconciliation_is_kept_but_not_pickled():
    model = LLPClassifier("joint", features=["device"])
    warnings_of(model, CLICKS[CLICKS.campaign != "C0"].drop(columns="bought"), reports=DAILY)
    line, elsewhere = model.reconciliation_.iloc[0], CLICKS.bought[CLICKS.campaign == "C0"].sum()
    assert (line.total, line.no_rows, line.used) == (CLICKS.bought.sum(), elsewhere, line.total - elsewhere)
    assert pickle.loads(pickle.dumps(model)).reconciliation_ is None


def test_a_weekly_report_and_one_without_zeros_are_refused():
    model, rare = LLPClassifier(features=["device"]), clicks(rates=(0.01, 0.03))
    weekly = totals(CLICKS.assign(date=CLICKS.time.dt.to_period("W").dt.start_time), "campaign", "date")
    with pytest.raises(InputError, match=r"has weeks.*Give the rows a column"):
        model.fit(CLICKS, reports=weekly)
    with pytest.raises(InputError, match=r'shows no 0.*Report\.absent to "zero"'):
        model.fit(rare, reports=totals(rare, "campaign", "date").query("conversions > 0"))


@pytest.mark.parametrize("estimator", [LLPClassifier, pytest.param(LLPRegressor, marks=pytest.mark.slow)])
@pytest.mark.parametrize("order", ["right", "shuffled", "as text"])
def test_totals_in_another_order_are_doubted(estimator, order):
    random, bags = np.random.default_rng(0), np.arange(6000) % 60
    rows = pd.DataFrame({"member": random.random(6000) < random.random(60)[bags]})
    counts = np.bincount(bags, random.random(6000) < 0.1 + 0.4 * rows.member)
    places = {
        "right": np.arange(60),
        "shuffled": random.permutation(60),
        "as text": np.argsort(np.arange(60).astype(str)),
    }
    doubts = warnings_of(estimator("joint"), rows, bags, counts[places[order]])
    assert ("may not be of these rows" in doubts) == (order != "right")


@pytest.mark.parametrize(
    "how", ["hidden", *(pytest.param(how, marks=pytest.mark.slow) for how in ("dropped", "raised to 0"))]
)
@pytest.mark.parametrize("law", ["gaussian", pytest.param("laplace", marks=pytest.mark.slow)])
def test_noisy_figures_that_a_threshold_selected_are_possible(how, law):
    """Beside an exact report, which they must not contradict."""
    random, bags = np.random.default_rng(0), np.arange(9000) // 3
    rows = pd.DataFrame(
        {"bag": bags, "block": bags // 100, "kind": random.integers(2, size=9000).astype(str)}
    )
    labels = pd.Series(random.random(9000) < 0.05)
    draws = random.normal(0, 8, 3000) if law == "gaussian" else random.laplace(0, 8, 3000)
    noisy = pd.DataFrame({"bag": np.arange(3000), "hits": (np.bincount(bags, labels) + draws).round()})
    lines, settings = {
        "hidden": (noisy.assign(hits=noisy.hits.where(noisy.hits >= 11)), {"hidden_below": 11}),
        "dropped": (noisy.query("hits >= 11"), {"absent": "unknown"}),
        "raised to 0": (noisy.assign(hits=noisy.hits.clip(lower=0)), {}),
    }[how]
    reports = [
        Report(lines, count="hits", noise={law: 8}, **settings),
        labels.groupby(rows.block).sum().rename("hits").reset_index(),
    ]
    doubts = warnings_of(LLPClassifier("mean_map", features=["kind"]), rows, reports=reports)
    assert "contradict" not in doubts
    assert "exceeds" not in doubts
