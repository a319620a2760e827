"""Differences, lift, joint draws and conditioned scores, against textbook answers and planted truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from benchmarks.intervals import planted_world
from llp_core import BagWarning, InputError, LLPClassifier, LLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")
ENDS = ["difference_low", "difference_high"]


@pytest.fixture(scope="module")
def world():
    return planted_world(1, bags=120, size=50)


def experiment(seed, noise=0.0, days=1, rates=(0.10, 0.13), size=6000):
    """Rows as counts of people, and a model of a report by arm and day."""
    random, arm = np.random.default_rng(seed), np.repeat([0, 1], days)
    rows = pd.DataFrame(
        {"arm": np.array(["control", "mail"])[arm], "line": range(2 * days), "people": size / days}
    )
    counts = random.binomial(size // days, np.array(rates)[arm])
    noisy = counts + random.normal(0, noise, len(counts))
    model = LLPClassifier(features=["arm"]).fit(
        rows, "line", noisy, noise=noise, sample_weight="people", rounded=False
    )
    return model, rows, np.bincount(arm, counts) / size


def test_arms_with_their_own_exact_totals_get_the_two_sample_intervals():
    model, rows, (control, mail) = experiment(0)
    among_rows = model.estimate(rows, "arm", versus="control").iloc[1]
    assert among_rows[ENDS].tolist() == pytest.approx([mail - control] * 2)
    line = model.estimate(rows, "arm", versus="control", population=True).iloc[1]
    margin = 1.645 * np.sqrt((control * (1 - control) + mail * (1 - mail)) / 6000) * np.array([-1, 1])
    assert line[ENDS].tolist() == pytest.approx(mail - control + margin, abs=1e-4)
    margin = 1.645 * np.sqrt(((1 - control) / control + (1 - mail) / mail) / 6000) * np.array([-1, 1])
    assert [line.ratio_low, line.ratio_high] == pytest.approx(mail / control * np.exp(margin), rel=2e-3)
    drawn = model.draws(rows, "arm", 20_000, population=True)
    assert (drawn["mail"] - drawn["control"]).quantile([0.05, 0.95]).tolist() == pytest.approx(
        line[ENDS].tolist(), abs=3e-4
    )


def test_an_arm_with_no_positive_still_gets_an_interval():
    model, rows, _ = experiment(0, rates=(0, 0.002))
    table = model.estimate(rows, "arm", versus="control", population=True)
    assert table.high[0] == pytest.approx(1.645**2 / 6000, rel=0.01) and np.isinf(table.ratio_high[1])


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "days"), [(40, 1), (15, 10)])
def test_a_noisy_lift_is_covered_nine_times_in_ten(noise, days):
    worlds = (experiment(seed, noise, days) for seed in range(400))
    lines = pd.concat(
        model.estimate(rows, "arm", versus="control", population=True)[1:] for model, rows, _ in worlds
    )
    assert 0.87 <= np.mean((lines.difference_low < 0.03) & (lines.difference_high > 0.03)) <= 0.93


def test_the_lift_in_an_amount_needs_enough_totals_to_show_its_variance():
    random, line = np.random.default_rng(0), np.arange(8000) // 40
    rows = pd.DataFrame({"arm": np.where(line < 100, "control", "mail")})
    spend = pd.Series(random.gamma(2, np.where(line < 100, 10, 11)))
    model = LLPRegressor().fit(rows, line, spend.groupby(line).sum())
    found = model.estimate(rows, "arm", versus="control", population=True).iloc[1]
    assert found.difference == pytest.approx(spend.groupby(rows.arm).mean().diff().iloc[1])
    assert np.ptp(found[ENDS]) == pytest.approx(3.29 * spend.std() / np.sqrt(2000), rel=0.15)
    with pytest.raises(InputError, match="2 totals cannot show"):
        model.fit(rows, rows.arm, spend.groupby(rows.arm).sum()).estimate(rows, "arm", population=True)


def test_draws_agree_with_the_intervals_and_keep_the_known_total(world):
    model, rows, labels = world
    table, drawn = model.estimate(rows, "site", versus=0), model.draws(rows, "site", 20_000)
    assert drawn.columns.tolist() == table.site.tolist()
    np.testing.assert_allclose(drawn.quantile([0.05, 0.95]).T, table[["low", "high"]], atol=0.004)
    np.testing.assert_allclose(
        drawn.sub(drawn["0"], axis=0).quantile([0.05, 0.95]).T, table[ENDS], atol=0.005
    )
    np.testing.assert_allclose(
        drawn.div(drawn["0"], axis=0).quantile([0.05, 0.95]).T, table[["ratio_low", "ratio_high"]], rtol=0.03
    )
    # A draw far in the tails meets the bounds, which cut off each rate alone.
    assert np.isclose(drawn @ table["rows"].to_numpy(), labels.sum(), rtol=0.002).mean() > 0.99


def test_many_classes_are_compared_within_the_other_columns():
    model, rows, _ = planted_world(2, bags=60, size=40, classes=3)
    kept = rows[(rows.device != "0") | (rows.site != "1")]
    table = model.estimate(kept, ["device", "site"], versus="1").set_index(["device", "site", "class"])
    assert table.difference["0"].isna().all()
    assert table.difference["2", "3"].tolist() == pytest.approx(
        (table.rate["2", "3"] - table.rate["2", "1"]).tolist()
    )
    drawn = model.draws(rows, "site", 50)
    np.testing.assert_allclose(drawn.T.groupby("site").sum(), 1)


@pytest.mark.parametrize("keeps_index", [True, False])
def test_a_filtered_part_of_the_rows_keeps_its_totals_and_weights(keeps_index):
    random = np.random.default_rng(0)
    rows = pd.DataFrame([(area, kind) for area in range(60) for kind in "ab"], columns=["area", "kind"])
    weights = random.integers(20, 400, len(rows))
    totals = pd.Series(random.binomial(weights, np.where(rows.area < 30, 0.2, 0.6))).groupby(rows.area).sum()
    model = LLPClassifier(features=["kind"]).fit(rows, rows.area, totals, sample_weight=weights)
    part = rows[rows.area >= 30]
    found = model.estimate(part if keeps_index else part.reset_index(drop=True), "kind")
    whole = model.estimate(rows, [rows.area >= 30, "kind"])[2:]
    assert found["rows"] @ found.rate == pytest.approx(totals[30:].sum(), rel=1e-3)
    np.testing.assert_allclose(
        found[["rows", "bound_low", "bound_high"]], whole[["rows", "bound_low", "bound_high"]]
    )
    with pytest.warns(BagWarning, match="each counts once"):
        model.estimate(part.assign(area=99).sample(frac=1, random_state=0).reset_index(drop=True), "kind")


def test_conditioned_scores_add_up_to_the_totals(world):
    model, rows, labels = world
    scores, bags = model.condition(rows), np.arange(len(rows)) // 50
    np.testing.assert_allclose(np.bincount(bags, scores[:, 1]), np.bincount(bags, labels), atol=0.02)
    np.testing.assert_allclose(model.condition(rows[100:]), scores[100:])
    with pytest.raises(InputError, match="not the rows of `fit`"):
        model.condition(rows[1:].reset_index(drop=True))


def scored_rows(error):
    """A base model that knows what no feature holds, and is too high, and by `error` more for one kind."""
    random, bag = np.random.default_rng(0), np.repeat(np.arange(100), 200)
    kind = random.random(len(bag)) < random.random(100)[bag]
    logits = random.normal(-1.5, 1.5, len(bag))
    rows = pd.DataFrame({"kind": kind.astype(str), "base": special.expit(logits + 0.7 + error * kind)})
    return rows, bag, np.bincount(bag, random.random(len(bag)) < special.expit(logits)), logits


@pytest.mark.parametrize(("features", "error"), [([], 0), (None, 0), (None, 1)])
def test_a_base_score_is_corrected_only_as_far_as_the_totals_show(features, error):
    rows, bag, counts, logits = scored_rows(error)
    model = LLPClassifier(features=features, base_score="base").fit(rows, bag, counts)
    assert np.abs(model.decision_function(rows) - logits).mean() < 0.08
    assert (model.score(rows, bag, counts) > 0.3) == bool(error)


def test_certain_base_scores_are_ordinary_and_impossible_ones_are_named():
    rows, bag, counts, _ = scored_rows(0)
    rows.loc[:1, "base"] = [0, 1]
    model = LLPClassifier(base_score="base").fit(rows, bag, counts)
    assert model.predict_proba(rows[:2])[:, 1] == pytest.approx([0, 1], abs=1e-4)
    for value, message in ((np.nan, "is missing"), (1.2, "a probability from 0 to 1")):
        with pytest.raises(InputError, match=message):
            model.predict(rows.assign(base=value))


@pytest.mark.parametrize("link", ["identity", "log"])
def test_a_base_amount(link):
    random, bag = np.random.default_rng(0), np.arange(6000) // 300
    means = random.lognormal(3, 0.5, 6000)
    rows = pd.DataFrame({"base": means * 1.5 if link == "log" else means + 9})
    model = LLPRegressor(link=link, base_score="base").fit(
        rows, bag, np.bincount(bag, random.gamma(4, means / 4))
    )
    np.testing.assert_allclose(model.predict(rows), means, rtol=0.03, atol=0.5)
