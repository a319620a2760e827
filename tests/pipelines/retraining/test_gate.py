"""The gate's checks, on planted totals and without training."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from llp_core.data.totals import Totals
from llp_core.selection.errors import BagError
from pipelines.config.retraining import Retrain
from pipelines.retraining.drift import Drift, Figures
from pipelines.retraining.gate import beats_constant, clearly_positive, judge, keeps_up, totals_as_predicted
from pipelines.retraining.history import Usual, past_windows
from pipelines.retraining.trial import Trial
from pipelines.runs.registry import Attempt, Index, Model, WindowRecord


def planted(seed, rate, spread, hidden_below=0, kept=1.0, bags=400):
    """A window whose candidate and current model both know the truth, before `kept` of the counts arrive."""
    random = np.random.default_rng(seed)
    sizes = random.lognormal(5, 0.9, bags).astype(int) + 10
    truth = expit(logit(rate) + random.normal(0, spread, bags))
    counts = random.binomial(sizes, truth * kept)[:, None].astype(float)
    hidden = counts < hidden_below
    totals = replace(
        Totals.exact(sizes, counts),
        low=np.where(hidden, 0, counts),
        high=np.where(hidden, hidden_below - 1, counts),
    )
    sums = np.stack([(sizes * truth)[:, None]] * 2)
    return Trial(totals, np.arange(bags) % 5 == 0, sums, int(sizes.sum()), [{}, {}])


def failures(trial, drift=None, accept=False, **settings):
    return [
        check.name for check in judge(trial, None, drift, Retrain(**settings), accept) if not check.passed
    ]


def test_with_hidden_counts_only_a_real_signal_beats_the_constant():
    def passes(trial):
        return beats_constant(trial.error(0), 0.95).passed

    lower = [replace(one, sums=0.8 * one.sums) for one in (planted(seed, 0.012, 0, 11) for seed in range(20))]
    assert sum(map(passes, lower)) <= 1  # a lower rate gains a little on every hidden count
    assert sum(passes(planted(seed, 0.04, 0.6, 11)) for seed in range(20)) >= 18


def test_a_tiny_gain_on_every_bag_is_no_evidence_and_nor_is_luck_on_one_wild_bag():
    assert not beats_constant(BagError(np.zeros(80), np.full(80, 0.01)), 0.95).passed
    assert not beats_constant(BagError(np.r_[np.ones(19), 350], np.r_[np.ones(19), 400]), 0.95).passed


@pytest.mark.parametrize(("rate", "hidden_below"), [(0.2, 0), (0.02, 11)])
def test_bags_that_vary_for_unknown_reasons_do_not_let_a_model_of_noise_pass(rate, hidden_below):
    trial = planted(0, rate, 0.5, hidden_below, bags=200 * 40)
    totals, noise = trial.totals, np.random.default_rng(1).lognormal(-0.02, 0.2, (200 * 40, 1))
    errors = BagError.of(totals, totals.sizes[:, None] * totals.rate * noise, totals.rate)
    windows = map(BagError, errors.model.reshape(200, 40), errors.constant.reshape(200, 40))
    assert np.mean([beats_constant(window, 0.95).passed for window in windows]) <= 0.05


def test_the_bootstrap_is_wrong_about_as_often_as_its_confidence_says():
    random = np.random.default_rng(0)
    equals = random.chisquare(1, (300, 20)) - random.chisquare(1, (300, 20))
    assert 0.02 < np.mean([clearly_positive(row, 0.95) for row in equals]) < 0.1
    assert clearly_positive(random.normal(0.05, 1, 100_000), 0.95)


def test_the_tolerance_is_a_proportion_of_the_current_lead_and_a_loss_is_called_one():
    def check(error):
        return keeps_up(*(BagError(np.full(20, one), np.full(20, 11.0)) for one in (error, 1.0)), 0.1, 0.95)

    assert (check(1.51).passed, check(1.9).passed, check(2.1).passed) == (True, True, False)
    assert "1.51 against 1 (51% higher) on 20 held-out bags; a loss, but within" in str(check(1.51))
    assert "no worse" not in str(check(1.51))


@pytest.mark.parametrize("hidden_below", [0, 11])
@pytest.mark.parametrize(("kept", "fails"), [(0.6, True), (0.8, False), (1, False), (1.3, False), (2, True)])
def test_totals_are_held_against_the_current_models_prediction(kept, fails, hidden_below):
    trial = planted(0, 0.05, 0.6, hidden_below, kept)
    [check] = [one for one in judge(trial, None, None, Retrain()) if one.name == "totals as predicted"]
    assert (check.passed, check.error) == (not fails, pytest.approx(kept, rel=0.08))
    assert "totals as predicted" not in failures(trial, max_shortfall=None, max_excess=None)


def registry_with(levels, served):
    """Days 1, 2, ... were promoted at these levels, and the current model predicts `served`."""
    names = [f"2026-01-{day:02}" for day in range(1, len(levels) + 1)]
    done = {"outcome": "promoted", "skill": 0.5, "finished": "", "model_level": [served]}
    return Index(
        current=1,
        models=[Model(version=1, window=names[-1], run=names[-1], previous=None)],
        attempts=[Attempt(window=name, run=name, **done) for name in names],
        windows={
            name: WindowRecord(readings=[], level=[one]) for name, one in zip(names, levels, strict=True)
        },
    )


@pytest.mark.parametrize(
    ("levels", "new", "passes"),
    [
        ((1, 0.78), 0.6, False),
        ((1, 1.4), 1.9, False),
        ((1, 1, 1, 1, 0.75, 0.75), 0.6, False),
        ((1, 0.78, 0.6), 1, True),
        ((1, 1, 1.45), 0.9, True),
        ((9, 9, 9, 9, 9, 9, 9, 9, 1, 1, 1, 1), 1, True),
    ],
)
def test_the_level_is_judged_against_several_past_windows(levels, new, passes):
    index, trial = registry_with(levels, levels[-1]), planted(0, 0.05, 0.6, kept=new)
    usual = Usual.of(index, past_windows(index, "2026-02-01", 7, ()), "2026-02-01")
    trial = replace(trial, sums=trial.sums * levels[-1])
    assert totals_as_predicted(trial, Retrain(), usual).passed == passes


def test_one_short_report_among_sound_ones_fails_and_a_few_chance_counts_do_not():
    sound, short = planted(0, 0.05, 0.6), planted(0, 0.05, 0.6, kept=0.55)
    third = np.arange(400) % 3 == 2
    counts = np.where(third[:, None], short.totals.low, sound.totals.low)
    mixed = replace(sound, totals=replace(sound.totals, low=counts, high=counts, grouping=np.arange(400) % 3))
    assert "too few in bags[2]" in str(judge(mixed, None, None, Retrain())[-1])
    assert failures(mixed) == ["totals as predicted"]
    rare = [planted(seed, 0.001, 0, bags=30) for seed in range(20)]
    assert sum("totals as predicted" in failures(trial) for trial in rare) <= 2


@pytest.mark.parametrize(("figure", "factor"), [("label_rate", 1.4), ("rows", 0.6), ("coverage", 0.6)])
def test_drift_fails_only_past_a_limit_that_was_set(figure, factor):
    trial = planted(0, 0.05, 0.6)
    now = Figures.of(trial, groupings=1)
    drift = Drift(now.model_copy(update={figure: np.divide(getattr(now, figure), factor).tolist()}), now)
    assert failures(trial, drift) == failures(trial, drift, max_drift={figure: 0.45}) == []
    limits = dict.fromkeys(("label_rate", "rows", "coverage"), 0.35)
    assert failures(trial, drift, max_drift=limits) == [f"drift in {figure.replace('_', ' ')}"]
    assert failures(trial, drift, accept=True, max_drift=limits) == []


def test_accepting_a_change_does_not_excuse_a_model_that_learned_nothing():
    assert failures(planted(0, 0.05, 0), accept=True) == ["clearly beats the constant predictor"]
