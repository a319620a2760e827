"""Counts that have arrived in part, against the sum over every true count and against planted rates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from llp_core import LLPClassifier, LLPRegressor, Report
from llp_core.data.labelled import without_labelled
from llp_core.data.published import true_count
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.inference.bounds import true_range
from llp_core.selection.errors import rate_ratio
from tests.llp_core.data.test_published import evidence, totals_of


def late(totals, arrived):
    return replace(totals.times(np.array([1 / arrived])), arrived=np.array([arrived]))


@given(
    st.sampled_from([1, 7, 120]),
    st.floats(-4, 2),
    st.sampled_from([0.05, 0.5, 0.93]),
    st.sampled_from([0, 4]),
    st.sampled_from([(0, 0), (2, 0), (0, 1.5)]),
)
def test_the_true_count_matches_the_double_sum(size, logit, arrived, width, noise):
    counts = np.arange(size + 1)
    low = np.round(size * special.expit(logit) * arrived)
    high = min(low + width, size)
    given_arrived = evidence(counts, size, low, high, *noise) * np.ones(size + 1)
    shown = stats.binom.pmf(counts, counts[:, None], arrived) @ given_arrived
    totals = late(totals_of(size, low, high, *noise), arrived)
    logits = np.array([logit, logit - 0.5])
    found = [true_count(totals.family, totals.published, np.array([[one]])) for one in logits]
    joint = shown * stats.binom.pmf(counts, size, special.expit(logits)[:, None])
    posterior = joint[0] / joint[0].sum()
    mean = posterior @ counts
    expected = mean, posterior @ (counts - mean) ** 2, posterior @ (counts - mean) ** 3
    np.testing.assert_allclose(np.ravel(found[0][1:]), expected, rtol=1e-4, atol=1e-5)
    gain = (found[0].log_likelihood - found[1].log_likelihood).item()
    assert gain == pytest.approx(np.log(joint[0].sum() / joint[1].sum()), abs=1e-5)


def test_the_level_and_the_bounds_allow_for_the_late_part():
    random, sizes = np.random.default_rng(1), np.full(3000, 12)
    true = random.binomial(sizes, 0.7)[:, None]
    totals = late(Totals.exact(sizes, 1.0 * random.binomial(true, 0.4)), 0.4)
    ratio, error = rate_ratio(totals, 0.7 * sizes[:, None])
    assert abs(np.log(ratio)) < 3 * error
    assert error == pytest.approx(np.sqrt((1 - 0.28) / (0.28 * sizes.sum())), rel=0.15)
    low, high = true_range(totals)
    assert np.all((low <= true) & (true <= high))


def test_a_labelled_positive_that_has_not_arrived_contradicts_nothing():
    totals = late(Totals.exact(np.array([10, 10]), np.array([[0.0], [8.0]])), 0.5)
    rest = without_labelled(totals, np.array([7, 10]), np.array([[2.0], [0.0]]), str)
    assert rest.low.ravel().tolist() == [-2, 16]
    assert rest.noise.tolist() == pytest.approx([2, 0])


def planted(size, seed=0, rows=12_000):
    random = np.random.default_rng(seed)
    bag = np.arange(rows) // size
    kind = random.binomial(2, random.beta(0.6, 0.6, bag[-1] + 1)[bag])
    return random, pd.DataFrame({"bag": bag, "kind": np.array(["a", "b", "c"])[kind]}), kind


def by_kind(scores, kind):
    return pd.DataFrame(scores).groupby(kind).mean().to_numpy().squeeze()


RATES = np.array([0.1, 0.4, 0.8])


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (1, {}),
        (30, {}),
        pytest.param(30, {"noise": {"laplace": 1}}, marks=pytest.mark.slow),
        pytest.param(30, {"hidden_below": 5}, marks=pytest.mark.slow),
        pytest.param(30, {"rounded": {"to": 5}}, marks=pytest.mark.slow),
        pytest.param(200, {"noise": 3}, marks=pytest.mark.slow),
    ],
)
def test_planted_rates_are_recovered(size, settings):
    random, rows, kind = planted(size)
    arrived = np.where(np.arange(len(rows) // size) % 2, 0.4, 0.7)
    counts = random.binomial(
        np.bincount(rows.bag, random.random(len(rows)) < RATES[kind]).astype(int), arrived
    )
    if noise := settings.get("noise"):
        counts = counts + (
            random.normal(0, 3, len(counts)) if noise == 3 else random.laplace(0, 1, len(counts))
        )
    if "rounded" in settings:
        counts = np.floor(counts / 5 + 0.5) * 5
    table = pd.DataFrame({"bag": np.arange(len(counts)), "n": counts, "in": arrived})
    table.n = table.n.where(table.n >= settings.get("hidden_below", -np.inf))
    model = LLPClassifier(features=["kind"]).fit(rows, reports=Report(table, arrived="in", **settings))
    np.testing.assert_allclose(by_kind(model.predict_proba(rows)[:, 1], kind), RATES, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("rest", [None, "z"])
def test_several_classes_are_recovered(rest):
    random, rows, kind = planted(30)
    rates = np.array([[0.1, 0.2, 0.7], [0.3, 0.4, 0.3], [0.7, 0.2, 0.1]])
    labels = random.multinomial(1, rates[kind]) * (random.random((len(rows), 1)) < 0.6)
    table = pd.DataFrame(labels, columns=list("xyz")).groupby(rows.bag).sum().drop(columns=rest or [])
    model = LLPClassifier(features=["kind"]).fit(rows, reports=Report(table, arrived=0.6, rest=rest))
    np.testing.assert_allclose(by_kind(model.predict_proba(rows), kind), rates, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["identity", "log"])
def test_an_amount_is_recovered(link):
    random, rows, kind = planted(30, rows=90_000)
    paid = random.gamma(2, 5 * RATES[kind]) * (random.random(len(rows)) < 0.6)
    report = Report(pd.Series(paid, name="paid").groupby(rows.bag).sum(), total="paid", arrived=0.6)
    model = LLPRegressor(link=link, features=["kind"]).fit(rows, reports=report)
    np.testing.assert_allclose(by_kind(model.predict(rows), kind), 10 * RATES, atol=0.4)


@pytest.mark.slow
def test_intervals_widen_with_the_late_part_and_hold_the_truth():
    widths = {}
    for arrived in (1, 0.3):
        random, rows, kind = planted(30)
        labels = random.random(len(rows)) < RATES[kind]
        counts = pd.Series(labels & (random.random(len(rows)) < arrived), name="n").groupby(rows.bag).sum()
        model = LLPClassifier(features=["kind"]).fit(rows, reports=Report(counts, arrived=arrived))
        table = model.estimate(rows.assign(everyone=1), by="everyone")
        assert table.low.item() - 1e-9 <= labels.mean() <= table.high.item() + 1e-9
        widths[arrived] = table.high.item() - table.low.item()
    assert widths[1] < 1e-6
    assert widths[0.3] == pytest.approx(
        2 * 1.645 * np.sqrt(labels.mean() * (1 / 0.3 - 1) / len(rows)), rel=0.4
    )


@pytest.mark.parametrize("arrived", [0, 1.2, -1, "60%", float("nan")])
def test_a_part_outside_of_0_to_1_is_refused(arrived):
    rows = planted(30, rows=90)[1]
    with pytest.raises(InputError, match="arrived"):
        LLPClassifier().fit(rows, reports=Report(pd.DataFrame({"bag": [0, 1, 2], "n": 3}), arrived=arrived))
