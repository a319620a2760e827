"""`model.estimate`, on planted truth."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special

from benchmarks.intervals import PLANTED, beside_truth, planted_world
from llp_core import BagWarning, InputError, LLPClassifier, LLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")
COLUMNS = ["class", "rows", "rate", "low", "high", "bound_low", "bound_high", "neighbourhood", "fragile"]


def confounded_areas(areas=300, size=400):
    """Everyone's probability rises with the area's share of kind b, and a row's own kind changes nothing."""
    random, area = np.random.default_rng(0), np.repeat(np.arange(areas), size)
    share = random.beta(1.2, 6, areas)[area]
    rows = pd.DataFrame({"area": area, "kind": np.where(random.random(len(area)) < share, "b", "a")})
    return rows.assign(y=1 * (random.random(len(area)) < special.expit(-3.2 + 4 * share)))


@pytest.fixture(scope="module")
def world():
    return planted_world(0, bags=120, size=50)


def test_confounding_is_flagged_and_the_neighbourhood_estimate_is_right():
    rows = confounded_areas()
    model = LLPClassifier().fit(rows[["kind"]], rows.area, rows.groupby("area").y.sum())
    with pytest.warns(BagWarning, match=r"fragile.*'b' has 0\.3.*Labels for a random sample"):
        table = model.estimate(rows, by="kind").set_index("kind")
    truth = rows.groupby("kind").y.mean()
    assert table.fragile["b"] and table.rate["b"] > 2 * truth["b"]
    assert table.neighbourhood["b"] == pytest.approx(truth["b"], abs=0.01)
    assert table.bound_low["b"] < truth["b"] < table.bound_high["b"]
    # The planted effect explains most of the difference from all rows. Sensitivity is a first-order figure.
    planted = 4 * (rows.kind == "b").groupby(rows.area).mean().std()
    explained = (table.rate["b"] - truth["b"]) / (table.rate["b"] - rows.y.mean())
    assert table.sensitivity["b"] == pytest.approx(planted / explained, rel=0.35)

    by_area = model.estimate(rows, by=rows.area // 30)
    assert not by_area.fragile.any() and np.isinf(by_area.sensitivity).all()
    np.testing.assert_allclose(by_area[["low", "high"]].T, [rows.y.groupby(rows.area // 30).mean()] * 2)


def test_the_areas_make_up_as_a_feature_brings_the_estimate_nearer_the_truth():
    rows = confounded_areas().groupby(["area", "kind"], as_index=False).y.agg(["size", "sum"])
    totals, truth = rows.groupby("area")["sum"].sum(), rows.groupby("kind").sum().eval("sum / size")["b"]
    plain, model = (
        LLPClassifier(features=["kind"], make_up=make_up).fit(
            rows, rows.area, totals, sample_weight=rows["size"]
        )
        for make_up in (None, {"of": "kind", "within": "area"})
    )
    assert truth < model.estimate(rows, "kind").rate[1] < plain.estimate(rows, "kind").rate[1] - 0.05
    assert model.coef_["share of kind b"] > model.coef_["share of kind a"]


def test_labels_for_a_sample_of_the_rows_settle_the_confounding():
    rows = confounded_areas()
    labels = rows.y.where(np.arange(len(rows)) % 40 == 0)
    model = LLPClassifier().fit(rows[["kind"]], rows.area, rows.groupby("area").y.sum(), labels=labels)
    line, truth = model.estimate(rows, "kind", level=0.99).iloc[1], rows.y[rows.kind == "b"].mean()
    assert line.low < truth < line.high < 0.2


def test_no_evidence_of_an_effect_is_not_evidence_of_none():
    random, bag = np.random.default_rng(0), np.repeat(np.arange(50), 200)
    rows = pd.DataFrame({"kind": random.choice(["a", "b"], len(bag))})
    labels = pd.Series(random.random(len(bag)) < np.where(rows.kind == "a", 0.25, 0.45))
    table = LLPClassifier(penalty=300).fit(rows, bag, labels.groupby(bag).sum()).estimate(rows, "kind")
    assert (table.high - table.low > 0.15).all()


@pytest.mark.parametrize("link", ["identity", "log"])
def test_the_mean_of_an_amount_in_any_unit(link):
    random, bag = np.random.default_rng(0), np.repeat(np.arange(150), 40)
    rows = pd.DataFrame({"kind": np.where(random.random(6000) < random.random(150)[bag], "b", "a")})
    amounts = pd.Series(random.gamma(2, np.where(rows.kind == "b", 60, 20)))
    models = (LLPRegressor(link=link).fit(rows, bag, unit * amounts.groupby(bag).sum()) for unit in (1, 1000))
    model, in_thousandths = models
    table, truth = model.estimate(rows, "kind"), amounts.groupby(rows.kind).mean().to_numpy()
    assert ((table.low < truth) & (truth < table.high) & (table.high - table.low < 50)).all()
    assert (table["class"] == "").all() and np.isfinite(table.bound_high).all() == (link == "log")
    assert ((table.bound_low < truth) & (truth < table.bound_high)).all()
    figures = ["rate", "low", "high", "neighbourhood"]
    np.testing.assert_allclose(
        in_thousandths.estimate(rows, "kind")[figures], 1000 * table[figures], rtol=0.01
    )
    np.testing.assert_allclose(
        model.estimate(rows, bag % 2)[["bound_low", "bound_high"]].T, [amounts.groupby(bag % 2).mean()] * 2
    )


def test_subgroups_may_be_named_or_given(world):
    model, rows, _ = world
    table = model.estimate(rows, ["site", "hour"])
    assert list(table) == ["site", "hour", *COLUMNS, "sensitivity", "from_totals"]
    assert table["rows"].tolist() == rows.groupby(["site", "hour"]).size().tolist()
    shuffled = rows.set_axis(rows.index * 2).sample(frac=1, random_state=0)
    for same in (
        model.estimate(pa.table(rows), ("site", "hour")),
        model.estimate(rows, rows[["site", "hour"]]),
        model.estimate(rows.set_axis(rows.index * 2), [shuffled.site, "hour"]),
        model.estimate(rows[::-1], ["site", "hour"]),
    ):
        pd.testing.assert_frame_equal(same, table, check_dtype=False)


def test_all_rows_together_have_the_reported_rate(world):
    model, rows, labels = world
    np.testing.assert_allclose(model.estimate(rows)[["low", "rate", "high"]], labels.mean())


def test_missing_values_are_a_subgroup_and_a_taken_name_is_changed(world):
    model, rows, _ = world
    table = model.estimate(rows.assign(**{"class": rows.site.where(rows.site < "2")}), "class")
    assert table.by_class.fillna("?").tolist() == ["0", "1", "?"] and table["rows"].sum() == len(rows)


def test_other_rows_go_by_the_model_alone(world):
    model, rows, _ = world
    others, weights = rows[1:501].reset_index(drop=True), np.arange(500) % 3
    table = model.estimate(others, "site", sample_weight=weights)
    scores = pd.Series(model.predict_proba(others)[:, 1]).repeat(weights)
    np.testing.assert_allclose(table.rate, scores.groupby(others.site).mean())
    assert (table.bound_low == 0).all() and (table.bound_high == 1).all()
    own, alone = (model.estimate(rows, "site", own_rows=choice) for choice in (True, False))
    assert (alone.high - alone.low > own.high - own.low).all()


def test_a_column_that_the_model_lacks_is_learned_from_the_totals_or_left_in_doubt():
    random, bag = np.random.default_rng(0), np.repeat(np.arange(200), 100)
    rows = pd.DataFrame({"noise": random.integers(2, size=len(bag)).astype(str)})
    told = random.random(len(bag)) < random.random(200)[bag]
    untold = np.arange(len(bag)) % 2 == 0
    labels = pd.Series(random.random(len(bag)) < special.expit(-1 + 0.6 * told + 0.6 * untold))
    model = LLPClassifier().fit(rows, bag, labels.groupby(bag).sum())
    for by, widest in ((told, 0.03), (untold, 0.3)):
        table = model.estimate(rows, by)
        assert labels.groupby(by).mean().reset_index(drop=True).between(table.low, table.high).all()
        assert (table.high - table.low).max() < widest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "sight"}, "'sight', which is not among"),
        ({"by": np.arange(3)}, "3 values"),
        ({"level": 90}, "between 0 and 1"),
        ({"sample_weight": -np.ones(6000)}, "sample_weight"),
        ({"sample_weight": np.full(6000, 2), "own_rows": True}, "not the rows and weights"),
    ],
)
def test_bad_arguments_are_refused(world, change, message):
    with pytest.raises(InputError, match=message):
        world[0].estimate(world[1], **{"by": "site"} | change)


def test_the_same_rows_in_another_order_and_with_no_index_are_refused(world):
    with pytest.raises(InputError, match="another order"):
        world[0].estimate(world[1][::-1].reset_index(drop=True), "site")


@pytest.mark.slow
def test_intervals_hold_planted_truth_at_least_nine_times_in_ten():
    worlds = (planted_world(seed, **case) for seed in range(7) for case in PLANTED.values())
    lines = pd.concat(beside_truth(*world, [["site"], ["device"]]) for world in worlds)
    assert lines.truth.between(lines.low, lines.high).mean() >= 0.88
