import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.metrics import r2_score, roc_auc_score

from llp_core import BagWarning, LLPClassifier, LLPRegressor
from llp_core.data import loading
from llp_core.data.in_memory import MemoryFiles, store_bags
from llp_core.data.problem import Problem, membership_of
from llp_core.data.totals import Totals
from llp_core.estimators.columns import TableEncoder
from llp_core.models.dense import Dense
from llp_core.models.trees import Trees
from llp_core.optimisers.binning import Binned
from llp_core.optimisers.boosting import Boosting
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.planted import plant
from tests.llp_core.training.test_team import together, unlock_cached_properties

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.errors.BagWarning")


def crossed(rows=8000, seed=0, strength=2.0):
    """Rows, and logits in which a number's effect depends on a category."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"a": random.normal(size=rows), "b": random.normal(size=rows)})
    table["kind"] = random.choice(list("wxyz"), rows)
    return table, (table.b + strength * table.a * np.where(table.kind.isin(["w", "y"]), 1, -1)).to_numpy()


def drawn(logits, seed=1):
    return np.random.default_rng(seed).random(len(logits)) < special.expit(logits)


BAGS = np.arange(8000) // 6


@pytest.fixture(scope="module")
def fitted():
    rows, logits = crossed()
    return LLPClassifier().fit(rows, BAGS, np.bincount(BAGS, drawn(logits)))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([1, 3]))
def test_the_tables_score_rows_as_lightgbm_does(seed, outputs):
    random = np.random.default_rng(seed)
    rows = crossed(600, seed)[0].assign(many=random.integers(60, size=600).astype(str))
    rows.loc[random.random(600) < 0.1, "a"] = np.nan
    columns = TableEncoder.fit(rows, ("auto", "scaled")[seed % 2])
    design, encoding = columns.transform(rows), columns.encoding
    totals = Totals.exact(np.array([600]), np.ones((1, outputs)))
    problem = Problem(design, sparse.csr_array(np.ones((1, 600))), totals, encoding.ordered, encoding.sources)
    linear = Dense((random.normal(size=(design.shape[1], outputs)),), (np.zeros(outputs),))
    binned = Binned.of(problem, linear.kernels[0])
    boosting, stages = Boosting(binned, outputs, mean_weight=5), []
    for _ in range(3):
        boosting.grow(random.normal(size=(600, outputs)), np.ones((600, outputs)))
        stages.append(boosting.grown)
    boosting.rewind(stages[0])
    boosting.grow(random.normal(size=(600, outputs)), np.ones((600, outputs)))
    trees = Trees(linear, binned.binning, *boosting.tables(), np.zeros((0, 2), int), np.zeros((0, 1)))
    assert trees.rounds == 8 and boosting.grown.added.std() > 0.01
    np.testing.assert_allclose(trees.logits(design) - linear.logits(design), boosting.grown.added, atol=1e-5)


def test_the_default_learns_an_interaction_and_keeps_the_linear_part(fitted):
    (rows, logits), (fresh, truth) = crossed(), crossed(seed=5)
    linear = LLPClassifier(model="linear").fit(rows, BAGS, np.bincount(BAGS, drawn(logits)))
    ours, theirs, best = (
        roc_auc_score(drawn(truth), one)
        for one in (fitted.decision_function(fresh), linear.decision_function(fresh), truth)
    )
    assert (fitted.summary_["model"], linear.summary_["model"]) == ("trees", "linear")
    assert ours > best - 0.05 > theirs + 0.1
    assert np.corrcoef(fitted.coef_, linear.coef_)[0, 1] == pytest.approx(1)
    assert fitted.predict_proba(rows)[:, 1].sum() == pytest.approx(drawn(logits).sum(), rel=1e-3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(fresh), fitted.predict(fresh))


@pytest.mark.parametrize(("level", "noise", "signal"), [(0, 0, 1), (-5, 0, 1), (0, 5, 1), (0, 0, 0)])
def test_where_the_truth_is_linear_the_default_is_the_linear_model(level, noise, signal):
    rows, logits = crossed(strength=0)
    counts = np.bincount(BAGS, drawn(signal * logits + level))
    counts = counts + np.random.default_rng(2).normal(0, noise, len(counts))
    default, linear = (
        LLPClassifier(model=one).fit(rows, BAGS, counts, noise=noise) for one in (None, "linear")
    )
    assert (default.summary_["model"], default.summary_["rounds"]) == ("linear", 0)
    np.testing.assert_array_equal(default.decision_function(rows), linear.decision_function(rows))


@pytest.mark.parametrize("method", ["joint", "count", "bag_l2", "bag_kl", "genbags", "supervised"])
def test_trees_that_are_asked_for_take_any_method(method):
    rows, logits = crossed()
    bags = np.arange(8000) if method == "supervised" else BAGS
    model = LLPClassifier(method, model="trees").fit(rows, bags, np.bincount(bags, drawn(logits)))
    assert roc_auc_score(drawn(logits, 2), model.decision_function(rows)) > 0.78


def test_trees_that_are_asked_for_are_kept_unless_none_can_split():
    rows, logits = crossed(strength=0)
    for bags in (BAGS, BAGS // 100):  # the second are too few to hold any out
        model = LLPClassifier(model="trees").fit(rows, bags, np.bincount(bags, drawn(logits)))
        assert model.summary_["model"] == "trees"
    with pytest.warns(BagWarning, match="No tree found a split"):
        model = LLPClassifier(model="trees").fit(
            rows[:60], BAGS[:60], np.bincount(BAGS[:60], drawn(logits[:60]))
        )
    assert model.summary_["model"] == "linear"


@pytest.mark.parametrize("link", ["identity", "log"])
def test_amounts_get_trees_in_any_currency(link):
    rows, logits = crossed(strength=1)
    means = 3000 * np.exp(logits.clip(-2, 2) / 2)
    amounts = 1000 * np.random.default_rng(1).poisson(means / 1000)
    model = LLPRegressor(link=link).fit(rows, BAGS, np.bincount(BAGS, amounts))
    assert model.summary_["model"] == "trees" and r2_score(means, model.predict(rows)) > 0.75
    assert model.predict(rows).sum() == pytest.approx(amounts.sum(), rel=1e-3)


def test_three_classes_with_hidden_counts_get_trees():
    rows, logits = crossed()
    labels = np.digitize(logits, [-1, 1])
    counts = pd.crosstab(BAGS, labels)
    model = LLPClassifier().fit(rows, BAGS, counts.where(counts > 1, 0), upper=counts.clip(lower=1))
    assert model.summary_["model"] == "trees" and np.mean(model.predict(rows) == labels) > 0.75


def test_what_single_days_did_is_not_carried_over_to_later_days():
    random = np.random.default_rng(0)
    month, day, town = (random.integers(1, stop, 24_000) for stop in (7, 11, 5))
    rows = pd.DataFrame(
        {"month": month, "day": day, "town": town.astype(str), "x": random.normal(size=24_000)}
    )
    labels, known = drawn(rows.x + random.normal(size=(7, 11))[month, day]), 100 * month + day <= 504
    bags = rows[known].groupby(["month", "day", "town"]).ngroup()
    kinds = {"month": "numeric", "day": "numeric"}
    model = LLPClassifier(kinds=kinds).fit(rows[known], bags, np.bincount(bags, labels[known]))
    design = model.columns_.transform(rows)
    added = (model.predictor_.logits(design) - model.predictor_.linear_part.logits(design))[:, 0]
    assert added[known].std() > 0.3 and not added[~known].any()


def test_past_memory_a_team_fits_one_model_to_a_sample(monkeypatch):
    monkeypatch.setattr(loading, "_MOST_ROWS", 8000)
    unlock_cached_properties(monkeypatch)
    planted = plant(rows=16_000, bags=2000, reports=1, sorting=0)
    logits = (2 * planted.features.values * np.where(planted.features.ids[:, 1:] % 2, 1, -1)).astype(float)
    counts = membership_of(planted.bags, 2000) @ drawn(logits[:, 0])[:, None].astype(float)
    planted = replace(planted, logits=logits, totals=replace(planted.totals, low=counts, high=counts))
    stored = store_bags(MemoryFiles(), planted.space, planted.features, planted.bags, planted.totals)
    first, second = together(
        2, lambda team: fit(replace(stored, team=team), ModelSettings(), TrainSettings())
    )
    assert first.summary["model"] == "trees" and first.predictor.is_like(second.predictor)
    assert planted.miss(first.predictor) < 0.6
    assert first.predictor.predict(planted.features, planted.space).sum() == pytest.approx(
        counts.sum(), rel=1e-3
    )


def test_a_saved_model_holds_no_rows_number():
    rows, logits = crossed()
    model = LLPClassifier(numeric="raw").fit(rows, BAGS, np.bincount(BAGS, drawn(logits)))
    stored = np.concatenate([one.ravel() for one in model.predictor_.model.save().values()])
    assert model.summary_["model"] == "trees"
    assert not np.isin(rows[["a", "b"]].to_numpy(np.float32), stored.astype(np.float32)).any()


def test_intervals_allow_for_shifts_that_trees_have_learned_by_heart():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(60), 200)
    rows = pd.DataFrame(random.normal(size=(60, 3))[group], columns=list("abc"))
    rows["kind"] = random.random(12_000) < random.uniform(0.2, 0.8, 60)[group]
    counts = np.bincount(group, drawn(rows.kind + random.normal(0, 0.7, 60)[group]))
    widths = {}
    for name in ("linear", "trees"):
        table = LLPClassifier(model=name).fit(rows, group, counts).estimate(by="kind")
        widths[name] = (table.high - table.low).mean()
    assert widths["trees"] > 0.8 * widths["linear"]


@pytest.mark.parametrize("kind", ["categorical", "lists"])
def test_a_wide_linear_model_does_not_leak_the_held_out_totals_to_the_trees(kind):
    random = np.random.default_rng(0)
    codes = random.integers(120, size=(24_000, 12))
    rows = pd.DataFrame(codes.astype(str)).add_prefix("c")
    labels, bags = (
        drawn(random.normal(0, 0.4, (12, 120))[range(12), codes].sum(axis=1)),
        np.arange(24_000) // 40,
    )
    model = LLPClassifier(kinds=dict.fromkeys(rows, kind)).fit(rows, bags, np.bincount(bags, labels))
    assert model.summary_["model"] == "linear"


def test_labels_that_small_overlapping_bags_give_away_are_no_evidence_for_trees():
    rows, logits = crossed(4000, strength=0)
    random = np.random.default_rng(3)
    members = np.column_stack([random.permutation(4000) // 2 + 2000 * report for report in range(3)])
    bags = membership_of(members, 6000).tocsr()
    counts = bags @ drawn(logits - 1)
    model = LLPClassifier().fit(
        rows, bags, counts * (counts > 1), upper=counts.clip(1), groupings=np.arange(6000) // 2000
    )
    assert model.summary_["model"] == "linear"


def test_an_interaction_with_no_effect_of_its_own_columns_is_found_among_many():
    rows = np.random.default_rng(0).normal(size=(30_000, 12))
    logits, bags = 2 * rows[:, 4] * rows[:, 9] + rows[:, 0], np.arange(20_000) // 8
    model = LLPClassifier().fit(rows[:20_000], bags, np.bincount(bags, drawn(logits)[:20_000]))
    assert roc_auc_score(drawn(logits)[20_000:], model.decision_function(rows[20_000:])) > 0.8


def test_a_number_too_large_to_standardise_leaves_the_other_rows_their_scores():
    rows, logits = crossed()
    model = LLPClassifier(numeric="scaled").fit(
        rows := rows.assign(a=rows.a / 1000), BAGS, np.bincount(BAGS, drawn(logits))
    )
    with np.errstate(all="ignore"):
        scores = model.predict_proba(rows[:2].assign(a=[3e38, rows.a[1]]))
    assert model.summary_["model"] == "trees" and np.isfinite(scores).all()
    np.testing.assert_allclose(scores[1], model.predict_proba(rows[:2])[1])


def test_trees_are_not_fitted_to_thinned_bags(monkeypatch):
    monkeypatch.setattr(loading, "_MOST_ROWS", 4000)
    planted = plant(rows=30_000, bags=60, reports=1)
    stored = store_bags(MemoryFiles(), planted.space, planted.features, planted.bags, planted.totals)
    fitted = fit(stored, ModelSettings(type="trees"), TrainSettings())
    assert fitted.summary["model"] == "linear" and "bags that fit in memory" in fitted.warnings[-1]
