"""Losses on residuals where bags are uneven, shifted or hidden, against planted effects."""

import numpy as np
import pytest
from scipy.special import expit

from genbags import LLPClassifier, Report
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.groups import FEATURES, groups, starred, uneven
from tests.llp_core.planted import plant, store

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")


def scores(rows, labels, *arguments, **settings):
    model = LLPClassifier(*arguments, features=FEATURES, **settings)
    return model.fit(rows, rows.group, np.bincount(rows.group, labels)).decision_function(rows)


@pytest.mark.parametrize("method", ["genbags", "bag_l2", "random_l2"])
def test_the_largest_bags_no_longer_decide_the_model(method):
    rows, effects, labels = uneven(np.random.default_rng(0))
    auto, scaled, raw = (
        1 - np.corrcoef(effects, scores(rows, labels, name, residuals=residuals))[0, 1]
        for name, residuals in (("auto", None), (method, None), (method, "raw"))
    )
    assert scaled < 1.5 * auto
    assert raw > 2 * scaled


def test_a_given_w_keeps_raw_residuals_and_the_default_penalty():
    rows, _, labels = uneven(np.random.default_rng(0), 3000, 50)
    given = {"method": "genbags", "weights_matrix": np.ones((1, 1))}
    expected = scores(rows, labels, "bag_l2", 10, residuals="raw")
    assert scores(rows, labels, **given) == pytest.approx(expected, abs=0.02)
    assert scores(rows, labels, **given, residuals="scaled") != pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("method", ["genbags", "genbags_l1", "bag_l2", "bag_l1", "bag_kl"])
def test_every_loss_learns_from_hidden_counts_nearly_what_auto_does(method):
    random = np.random.default_rng(0)
    rows, effects = groups(random, [60] * 400, 0.5)
    counts = np.bincount(rows.group, random.random(len(rows)) < expit(effects - 2.8))
    report = Report(starred({"hits": counts}, 9), count="hits", hidden_below=9)
    auto, own = (
        np.polyfit(
            effects,
            LLPClassifier(name, features=FEATURES).fit(rows, reports=report).decision_function(rows),
            1,
        )[0]
        for name in ("auto", method)
    )
    assert own > 0.8 * auto > 0.55


def test_streaming_says_so_if_it_runs_out_of_epochs(tmp_path):
    stored = store(plant(bags=200), tmp_path)
    short, whole = (
        fit(stored, ModelSettings(), TrainSettings(method="bag_kl", optimiser="streaming", max_steps=most))
        for most in (1, None)
    )
    assert any("still improving after 3 epochs" in warning for warning in short.warnings)
    assert not any("still improving" in warning for warning in whole.warnings)
    assert whole.summary["history"][-1]["gain"] < short.summary["history"][-1]["gain"] / 100
