import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

from llp_core.data import loading
from llp_core.data.design import Design, design_of
from llp_core.data.loading import load_bags, sample_bags
from llp_core.data.problem import membership_of
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.families.classes import probabilities
from llp_core.models.predictor import Predictor
from llp_core.objectives.losses import objective_of
from llp_core.optimisers.conditioning import condition
from llp_core.optimisers.schedule import Schedule
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.planted import plant, store

LINEAR, MLP = ModelSettings(), ModelSettings(type="mlp", hidden=(8,))
W = np.array([[1, -0.3, 0], [-0.3, 1, 0], [0, 0, 1]]) / 3


def streaming(method, **settings):
    defaults = {"optimiser": "streaming", "min_steps": 500, "tuples": 16, "penalty": 1}
    return TrainSettings(method=method, **defaults | settings)


def chances_of(fitted, planted):
    return probabilities(fitted.predictor.logits(Design(planted.features, planted.space)))


class Memory:
    state = None

    def load(self):
        return self.state

    def save(self, state):
        self.state = state


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("method", "outputs", "settings"),
    [
        ("genbags", 1, {"weights": "gaussian"}),
        ("bag_kl", 3, {}),
        ("supervised", 1, {}),
        slow("genbags", 3, {"weights": "exact"}),
        slow("genbags", 1, {"weights": "decomposition"}),
        slow("joint", 3, {}),
        slow("supervised", 3, {}),
        *(
            slow(method, 1, {})
            for method in ("genbags_l1", "bag_l2", "bag_l1", "random_l2", "random_l1", "count")
        ),
    ],
)
def test_streaming_recovers_a_planted_model(tmp_path, method, outputs, settings):
    planted = plant(bags=200, outputs=outputs, items=20)
    fitted = fit(store(planted, tmp_path), LINEAR, streaming(method, **settings), weights=W)
    assert planted.miss(fitted.predictor) < 0.25
    assert chances_of(fitted, planted).mean(axis=0) == pytest.approx(planted.totals.rate, abs=0.005)
    assert 2 <= len(json.loads(json.dumps(fitted.summary, allow_nan=False))["history"]) < 100
    assert not any("still improving" in warning for warning in fitted.warnings)


@pytest.mark.parametrize("method", ["centred_square", slow("easy_llp")])
def test_losses_for_random_bags_stream(tmp_path, method):
    planted = plant(rows=12_000, bags=3000, reports=1, sorting=0)
    fitted = fit(store(planted, tmp_path), LINEAR, streaming(method, tuples=128))
    assert planted.miss(fitted.predictor) < 0.25


def test_streamed_joint_agrees_with_the_one_in_memory_and_not_with_separate_reports(tmp_path):
    planted = plant(rows=3000, bags=100)
    stored = store(planted, tmp_path)
    joint, separate = (
        chances_of(fit(stored, LINEAR, TrainSettings(method=method, penalty=1)), planted)
        for method in ("joint", "count")
    )
    by_adam, settled = (
        chances_of(fit(stored, LINEAR, streaming("joint", tuples=25, min_steps=600, epochs=epochs)), planted)
        for epochs in (20, None)
    )
    assert np.abs(by_adam - joint).mean() < np.abs(separate - joint).mean() / 2
    assert np.abs(settled - joint).mean() < np.abs(settled - separate).mean()


def test_a_resumed_fit_equals_an_unbroken_one_whatever_the_held_out_totals(tmp_path):
    planted, held_out = plant(rows=1200, bags=20), np.arange(60) % 5 == 0
    stored = store(planted, tmp_path, held_out)
    train = streaming("joint", epochs=5, min_steps=50, tuples=4)
    memory, states = Memory(), []
    unbroken = fit(stored, MLP, train, checkpoints=memory, on_epoch=lambda *_: states.append(memory.state))

    memory.state, epochs = states[2], []
    wrong = np.where(held_out[:, None], 0, stored.totals.low)
    changed = replace(stored, totals=replace(stored.totals, low=wrong, high=wrong))
    resumed = fit(changed, MLP, train, checkpoints=memory, on_epoch=lambda epoch, *_: epochs.append(epoch))
    assert epochs == [4, 5]
    assert resumed.summary["history"] == unbroken.summary["history"]
    np.testing.assert_array_equal(chances_of(resumed, planted), chances_of(unbroken, planted))


def test_held_out_totals_do_not_reach_auto(tmp_path):
    planted, held_out = plant(rows=2000, bags=40), np.arange(120) % 5 == 0
    stored = store(planted, tmp_path, held_out)
    wrong = np.where(held_out[:, None], 0, stored.totals.low)
    changed = replace(stored, totals=replace(stored.totals, low=wrong, high=wrong))
    first, second = (chances_of(fit(one, LINEAR, TrainSettings()), planted) for one in (stored, changed))
    np.testing.assert_array_equal(first, second)


def test_a_setting_of_minibatches_streams_what_does_not_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("llp_core.data.loading._MOST_ROWS", 3000)
    planted = plant(bags=600, reports=1, sorting=0.3)
    fitted = fit(store(planted, tmp_path), LINEAR, TrainSettings(min_steps=300, tuples=32))
    assert fitted.summary["optimiser"] == "streaming"
    assert planted.miss(fitted.predictor) < 0.4


def test_bags_that_span_records_and_a_distribution_with_no_bags(tmp_path):
    planted = plant(rows=30_000, bags=60, levels=3, columns=1)
    stored = store(planted, tmp_path, planted.totals.distribution == 1, record_rows=300)
    assert planted.miss(fit(stored, LINEAR, streaming("genbags", tuples=4), weights=W).predictor) < 0.2


def test_a_damaged_file_is_named(tmp_path):
    stored = store(plant(rows=600, bags=10), tmp_path)
    path = Path(stored.bag_files[1][0])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"bags-1\.tfrecord is truncated"):
        fit(stored, LINEAR, streaming("bag_l2"))


@pytest.mark.parametrize(
    ("method", "most_rows"), [("supervised", 9000), ("mean_map", 9000), ("mean_map", 900)]
)
def test_row_labels_or_pure_bags_give_logistic_regression(tmp_path, monkeypatch, method, most_rows):
    monkeypatch.setattr(loading, "_MOST_ROWS", most_rows)
    planted = plant(rows=3000, reports=1)
    planted.space, planted.bags = replace(planted.space, ordered=()), planted.labels[:, None]
    sizes = np.bincount(planted.labels)
    planted.totals = Totals.exact(sizes, (sizes * [0.0, 1.0])[:, None])
    design = design_of(planted.features, planted.space)
    fitted = fit(store(planted, tmp_path), LINEAR, TrainSettings(method=method, penalty=2))
    expected = LogisticRegression(C=0.5, tol=1e-8, max_iter=500).fit(design.toarray(), planted.labels)
    assert chances_of(fitted, planted)[:, 0] == pytest.approx(expected.predict_proba(design)[:, 1], abs=3e-3)


def test_a_warm_start_is_used_and_checked(tmp_path):
    stored, train = store(plant(rows=2000, bags=40), tmp_path), TrainSettings(method="joint")
    cold = fit(stored, LINEAR, train)
    assert fit(stored, LINEAR, train, initial=cold.predictor).summary["steps"] < cold.summary["steps"]
    with pytest.raises(InputError, match="has layers"):
        fit(stored, MLP, train, initial=cold.predictor)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("reports", [1, 3])
def test_conditioned_scores_add_up_to_every_total(tmp_path, monkeypatch, outputs, reports):
    monkeypatch.setattr("llp_core.data.stored._ENTRIES_PER_PART", 1)
    planted = plant(rows=3000, bags=30, outputs=outputs, reports=reports)
    stored = store(planted, tmp_path, np.arange(30 * reports) % 4 == 0)
    predictor = Predictor.initial(planted.space.width, (4,), planted.totals.rate, seed=0)
    membership = membership_of(planted.bags, len(planted.totals))
    logits = predictor.logits(Design(planted.features, planted.space))
    whole = stored.with_every_bag().split()
    assert len(whole.designs) > 1
    assert whole.sums(predictor.logits)[0] == pytest.approx(membership @ probabilities(logits))
    conditioned = probabilities(logits + condition(whole, predictor)[planted.bags].sum(axis=1))
    assert membership @ conditioned == pytest.approx(planted.totals.low, abs=0.02)


def test_loaded_and_sampled_bags_hold_their_own_rows(tmp_path):
    planted, held_out = plant(rows=3000, bags=100), np.arange(300) % 5 == 0
    stored = store(planted, tmp_path, held_out)
    sums = membership_of(planted.bags, 300) @ special.expit(planted.features.values)
    everything, sample = load_bags(stored), sample_bags(stored, rows=6000, most_bags=90)
    assert (len(everything.bags), len(sample.bags)) == (240, 90)
    for loaded in (everything, sample):
        assert not held_out[loaded.bags].any()
        assert loaded.membership @ special.expit(loaded.features.values) == pytest.approx(sums[loaded.bags])
    thinned = sample_bags(stored, rows=2000, most_bags=1000)
    rows = thinned.membership.sum(axis=1)
    assert rows.mean() == pytest.approx(10, abs=0.5)
    assert thinned.totals.held == pytest.approx(rows / 30)
    assert thinned.membership @ thinned.features.weights == pytest.approx(30)
    assert thinned.totals.low == pytest.approx(planted.totals.low[thinned.bags])


def test_imports_stay_light():
    program = """
import sys, llp_core.settings
assert "numpy" not in sys.modules
import llp_core.training.fit
for name in llp_core.__all__: getattr(llp_core, name)
print(sorted({"tensorflow", "apache_beam", "cvxpy"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("settings", "hidden", "epochs"),
    [
        ({}, (), 100),
        ({"epochs": 20}, (), 20),
        ({"epochs": 10}, (), 10),
        ({}, (8,), 100),
        ({"max_steps": 1}, (), 3),
        ({"max_steps": 10**9}, (), 100),
        ({"method": "joint", "max_steps": 7000}, (), 7),
    ],
)
def test_epochs_are_dropped_only_for_max_steps(tmp_path, settings, hidden, epochs):
    stored = store(plant(rows=4000, bags=1000, reports=1), tmp_path)
    start = Predictor.initial(stored.space.width, hidden, stored.totals.rate, 0)
    objective = objective_of("joint", stored.totals)
    plan = Schedule.of(stored, objective, start, TrainSettings(tuples=1, **settings))
    assert 900 < plan.steps_per_epoch <= 1000
    assert (plan.epochs, plan.settles) == (epochs, "epochs" not in settings)


@pytest.mark.parametrize("seed", [0, slow(1), slow(2), slow(3)])
def test_auto_recovers_the_model_from_a_small_pilot_and_three_epochs(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(loading, "_PILOT_ENTRIES", 1)
    monkeypatch.setattr(loading, "_PILOT_LABELS", 1500)
    monkeypatch.setattr("llp_core.linearisation.curvature._MOST_FACTORED", 2)
    planted = plant(rows=40_000, bags=4000, seed=seed)
    stored = store(planted, tmp_path)
    assert loading.pilot_rows(stored) < stored.rows / 2
    fitted = fit(stored, LINEAR, TrainSettings(min_steps=600, max_steps=1, tuples=16))
    assert (fitted.summary["optimiser"], len(fitted.summary["history"])) == ("streaming", 3)
    assert planted.miss(fitted.predictor) < 0.25


def test_the_linear_model_that_replaces_a_network_is_fitted_to_all_the_rows(tmp_path, monkeypatch):
    planted = plant(bags=200)
    stored = store(planted, tmp_path)
    monkeypatch.setattr(loading, "_MOST_ROWS", stored.rows // 4)
    fitted = fit(stored, MLP, TrainSettings(min_steps=300, tuples=16), checkpoints=Memory())
    assert (fitted.summary["model"], fitted.summary["optimiser"]) == ("linear", "streaming")
    assert planted.miss(fitted.predictor) < 0.25
