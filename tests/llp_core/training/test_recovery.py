"""A small part of the recovery grid, and the jobs that a fit to the likeliest count gets wrong."""

from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
from scipy import special

from benchmarks.recovery.verdicts import fit_cell, judge
from benchmarks.recovery.worlds import Cell, worlds
from llp_core.data.problem import Problem, membership_of
from llp_core.data.totals import Totals
from llp_core.models.predictor import Predictor
from llp_core.selection.calibration import intercept_shift
from llp_core.selection.cautions import cautions, doubted_effects
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.planted import plant, store

PLAIN = Cell((0, 0), "2 classes", 0.02, 100, "none", 1.0, 0.0, 1, mlp=False, streaming=False, weighted=False)


def cells_without_warning(label):
    """Of the grid, in its order. No warning excuses a bad model there."""
    cells = (Cell.drawn(1, number) for number in range(176))
    return (cell for cell in cells if cell.label == label and not cautions(worlds(cell)[0].totals, None))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "place"),
    [
        *product(["2 classes"], range(3)),
        *product(["4 classes"], range(3)),
        ("log", 0),
        ("identity", 0),
    ],
)
def test_a_cell_whose_totals_raise_no_warning_gets_a_good_model(label, place):
    verdict = judge(next(islice(cells_without_warning(label), place, None)))
    assert verdict.good, verdict


@pytest.mark.parametrize("label", ["2 classes", "4 classes", "log", "identity"])
def test_the_verdict_fails_a_model_that_is_flat_reversed_or_off_level(label):
    cell = replace(PLAIN, label=label, rate=0.3)
    fitted = fit_cell(cell, worlds(cell)[0])
    predictor, last = fitted.predictor, np.eye(cell.outputs)[-1]
    wrong = [Predictor.linear(factor * predictor.weights, predictor.level) for factor in (0, -1)]
    models = [predictor, *wrong, predictor.rescaled(2 * last)]
    verdicts = [
        judge(cell, lambda *_, model=model: replace(fitted, predictor=model)).good for model in models
    ]
    assert verdicts == [True, False, False, False]


@pytest.mark.parametrize("streaming", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("changes", [{"rate": 0.01, "noise": "laplace"}, {"rate": 0.05, "hidden": 0.9}])
def test_rare_noisy_and_mostly_hidden_counts_give_the_planted_model(changes, streaming):
    verdict = judge(replace(PLAIN, streaming=streaming, **changes))
    assert verdict.good and verdict.excess_loss < -0.03 and not verdict.warnings, verdict


@pytest.mark.parametrize("seed", [0, 100, 103])
def test_a_few_purchases_that_the_tuning_sample_may_miss_are_not_learned_by_heart(seed):
    """About three rows in 3,000 spend about 40. A sample of a ninth of the bags often has none of them."""
    cell = replace(PLAIN, seed=(seed, 0), label="log", rate=0.001, size=1, reports=3)
    fitted = fit_cell(cell, worlds(cell)[0])
    assert fitted.unit > 10
    assert judge(cell, lambda *_: fitted).excess_loss < 0.01


def test_an_amount_with_nearly_every_total_hidden_usually_beats_the_constant():
    cell = replace(PLAIN, label="identity", size=20, noise="laplace", hidden=0.99)
    losses = [judge(replace(cell, seed=(seed, 0))).excess_loss for seed in range(10)]
    assert np.mean(losses) < 0, losses


def test_single_rows_of_rare_classes_give_their_effects():
    verdict = judge(replace(PLAIN, seed=(1, 3), label="4 classes", size=1))
    assert verdict.good and verdict.excess_loss < -0.06, verdict


@pytest.mark.slow
def test_minibatches_stay_near_the_rate_of_classes_that_are_always_hidden():
    verdict = judge(Cell.drawn(8, 69))
    assert verdict.good, verdict


def test_auto_keeps_a_linear_model_where_a_network_is_no_better():
    verdict = judge(replace(PLAIN, rate=0.3, mlp=True))
    assert (verdict.model, verdict.good) == ("linear", True)


@pytest.mark.slow
def test_auto_keeps_a_network_that_clearly_is_better(tmp_path):
    planted = plant(bags=600, reports=1, sorting=0)
    planted.logits = 4 * np.abs(planted.features.values) - 3
    labels = np.random.default_rng(1).random(len(planted.logits)) < special.expit(planted.logits[:, 0])
    counts = np.bincount(planted.bags[:, 0], labels)[:, None]
    planted.totals = replace(planted.totals, low=counts, high=counts)
    fitted = fit(
        store(planted, tmp_path), ModelSettings(type="mlp", hidden=(8,)), TrainSettings(min_steps=300)
    )
    assert fitted.summary["model"] == "mlp"
    assert "held_out_error" in fitted.summary["history"][0]
    assert planted.miss(fitted.predictor) < 0.4


def test_a_class_that_no_bag_holds_keeps_half_a_row():
    counts = np.random.default_rng(0).multinomial(20, [0.99, 0.01, 0], 100) * 1.0
    membership = membership_of(np.arange(2000)[:, None] // 20, 100).tocsr()
    shift = intercept_shift(
        Problem(np.zeros((2000, 3)), membership, Totals.exact(np.full(100, 20), counts)).split()
    )
    assert 2000 * special.softmax(shift)[2] == pytest.approx(0.5, rel=0.2)


def test_totals_that_say_almost_nothing_warn_and_name_the_cause():
    counts = np.random.default_rng(0).binomial(100, np.linspace(0.001, 0.04, 200))[:, None] * 1.0
    totals = Totals.exact(np.full(200, 100), counts)
    hidden = replace(totals, low=np.where(counts < 8, 0, counts), high=np.maximum(counts, 7))
    assert "totals are hidden" in cautions(hidden, None)[-1]
    assert "cannot tell even the overall rate" in cautions(totals.with_noise("laplace", 500), None)[0]
    assert "only roughly" in cautions(totals.with_noise("gaussian", 9), None)[0]
    assert not cautions(totals.with_noise("laplace", 2), None)


@pytest.mark.parametrize(("deviation", "warns"), [(2000.0, True), (20.0, False)])
def test_amounts_that_differ_only_by_their_noise_warn(deviation, warns):
    random = np.random.default_rng(0)
    truth = 100 * random.normal(10, 1, (200, 1))
    sums = truth + random.normal(0, deviation, (200, 1))
    totals = Totals.exact(np.full(200, 100), sums, "identity").with_noise("gaussian", deviation)
    assert bool(doubted_effects(totals, truth)) == warns
