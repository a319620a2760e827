"""Totals of a number, against planted means."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from llp_core.data.design import Design
from llp_core.data.problem import membership_of
from llp_core.data.published import true_count
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.optimisers.conditioning import condition
from llp_core.selection.errors import BagError
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.planted import plant, store


def with_amounts(link, flaw="exact", unit=1.0):
    """Delays with heavy tails about a large level, or revenue that is mostly 0. Also the true means."""
    planted, random = plant(rows=12_000, bags=200, reports=2), np.random.default_rng(0)
    logits = planted.logits[:, 0]
    if link == "identity":
        means = 5000 + 20 * logits
        amounts = means + 15 * random.standard_t(3, len(means))
    else:
        means = 12 * np.exp(logits / 2)
        amounts = random.poisson(means / 40) * random.gamma(4, 10, len(means))
    planted.labels = unit * amounts
    low = high = membership_of(planted.bags, 400) @ planted.labels[:, None]
    spread = low.std()
    if flaw == "hidden":
        edge = np.quantile(low, 0.5)
        low, high = np.where(low < edge, -np.inf, low), np.maximum(low, edge)
    elif flaw == "laplace":
        low = high = low + random.laplace(0, spread / 3, low.shape)
    laplace = np.full(400, spread / 3 * (flaw == "laplace"))
    planted.totals = replace(planted.totals, low=low, high=high, link=link).with_noise("laplace", laplace)
    return planted, unit * means


def explained(fitted, planted, means):
    """The share of the true means' variance."""
    predicted = fitted.predictor.predict(planted.features, planted.space)[:, 0]
    return 1 - np.mean((predicted - means) ** 2) / means.var()


@pytest.mark.parametrize("flaw", ["exact", "hidden", "laplace"])
@pytest.mark.parametrize(("link", "least"), [("identity", 0.95), ("log", 0.7)])
def test_auto_recovers_the_means(tmp_path, link, least, flaw):
    planted, means = with_amounts(link, flaw)
    stored = store(planted, tmp_path)
    fitted = fit(stored, ModelSettings(), TrainSettings())
    assert explained(fitted, planted, means) > least
    assert stored.totals.rate[0] == pytest.approx(planted.labels.mean(), abs=0.15 * means.std())
    sums = (
        stored.with_every_bag().split().sums(fitted.predictor.logits)[0],
        membership_of(planted.bags, 400) @ means[:, None],
    )
    skill, true_skill = (BagError.of(stored.totals, one, stored.totals.rate).skill for one in sums)
    assert skill == pytest.approx(true_skill, rel=0.15)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_the_currency_changes_nothing_and_conditioned_scores_add_up(tmp_path, link):
    found = []
    for unit in (1, 1e-4):
        planted, _ = with_amounts(link, unit=unit)
        stored = store(planted, tmp_path / str(unit))
        predictor = fit(stored, ModelSettings(), TrainSettings(method="joint")).predictor
        found.append(predictor.predict(planted.features, planted.space) / unit)
    assert found[0] == pytest.approx(found[1], rel=1e-3)
    logits = predictor.logits(Design(planted.features, planted.space)) + condition(
        stored.with_every_bag().split(), predictor
    )[planted.bags].sum(1)
    sums = membership_of(planted.bags, 400) @ (logits if link == "identity" else np.exp(logits))
    assert sums == pytest.approx(stored.totals.low, abs=0.002 * stored.totals.low.std())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "flaw", "method", "model"),
    [
        ("log", "hidden", "auto", "linear"),
        ("identity", "exact", "genbags", "mlp"),
        ("log", "exact", "supervised", "linear"),
    ],
)
def test_streaming_recovers_the_means(tmp_path, link, flaw, method, model):
    planted, means = with_amounts(link, flaw)
    settings = TrainSettings(method=method, optimiser="streaming", min_steps=400, tuples=20)
    fitted = fit(
        store(planted, tmp_path), ModelSettings(type=model, hidden=(8,)), settings, weights=np.eye(2)
    )
    assert explained(fitted, planted, means) > 0.7


def test_a_range_of_a_gaussian_total_is_a_truncated_normal():
    totals = replace(Totals.exact(np.array([25]), np.array([[-np.inf]]), "identity"), high=np.array([[47.0]]))
    true = true_count(totals.family, totals.published, np.array([[2.0]]))
    expected = stats.truncnorm(-np.inf, -3 / 5, 50, 5)
    assert (true.mean.item(), true.variance.item()) == pytest.approx(expected.stats(), rel=5e-3)


def test_what_cannot_take_these_amounts_says_so(tmp_path):
    planted, _ = with_amounts("log")
    with pytest.raises(InputError, match="bag_kl is for classes"):
        fit(store(planted, tmp_path), ModelSettings(), TrainSettings(method="bag_kl"))
    planted.totals = planted.totals.in_units(-1)
    with pytest.raises(InputError, match="Use the identity link"):
        fit(store(planted, tmp_path), ModelSettings(), TrainSettings())
