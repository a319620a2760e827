"""The intervals of a run's figures, against planted effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

from llp_core.formats import SCORER
from llp_core.inference.priors import Priors
from pipelines.config.load import check_config
from pipelines.prepare.output import Prepared
from pipelines.runs.layout import MODEL
from pipelines.runs.scorer import Scorer
from pipelines.runs.summary import summarise
from pipelines.scoring import model_posterior
from pipelines.stages.evaluate import model_figures
from pipelines.stages.run import run_all

ROWS, BAGS, COLUMNS = 24_000, 1200, [f"x{number}" for number in range(40)]


def unconfounded(family, outputs, usual=Priors.of):
    return replace(usual(family, outputs), doubt=0)


def planted_run(folder, kind):
    """Columns of 0 and 1 that vary between bags. Returns the metrics, the true effects and the true rate."""
    random, bag = np.random.default_rng(0), np.arange(ROWS) % BAGS
    columns = random.random((ROWS, len(COLUMNS))) < random.beta(1, 1, (BAGS, len(COLUMNS)))[bag]
    weights = random.normal(0, 0.4, (len(COLUMNS), 3 if kind == "classes" else 1))
    logits, label = (columns - 0.5) @ weights, {"column": "y"}
    if kind == "amount":
        weights, means, label["type"] = 1000 * weights, 1000 * logits + 5000, "amount"
        labels = random.normal(means[:, 0], 2000)
    elif kind == "classes":
        weights, means = weights - weights.mean(axis=1, keepdims=True), special.softmax(logits, axis=1)
        labels, label["classes"] = random.multinomial(1, means).argmax(axis=1), ["0", "1", "2"]
    else:
        means = special.expit(logits - 1)
        labels = random.binomial(1, means[:, 0])
    pd.DataFrame(1 * columns, columns=COLUMNS).assign(bag=bag, y=labels).to_csv(
        folder / "rows.csv", index=False
    )
    sections = {"features": {"categorical": COLUMNS}, "bags": [{"keys": ["bag"]}], "label": label}
    held_out = {"evaluate": {"hold_out": "bags", "path": str(folder / "rows.csv")}}
    config = check_config({"data": {"path": str(folder / "rows.csv")}} | sections | held_out, "config")
    return run_all(config, folder / "run"), dict(zip(COLUMNS, weights / 2, strict=True)), means.mean(axis=0)


def standard_misses(metrics, effects):
    """Each estimate's distance from the truth, in the standard errors that its interval implies."""
    found = [(one["raises"], effects[one["column"]]) for one in metrics["effects"] if one["raises"]]
    misses = [one["change"] - true[one["output"]] * (2 * int(one["value"]) - 1) for one, true in found]
    return misses / (np.array([np.diff(one["interval"])[0] for one, _ in found]) / 2 / 1.645)


@pytest.fixture(scope="module", params=["binary", "classes", "amount"])
def planted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with pytest.MonkeyPatch.context() as patch:  # these bags are known to have no effect of their make-up
        patch.setattr(Priors, "of", unconfounded)
        return request.param, folder, *planted_run(folder, request.param)


@pytest.mark.slow
def test_intervals_are_as_wide_as_the_errors(planted):
    kind, tmp_path, metrics, effects, rate = planted
    misses = standard_misses(metrics, effects)
    assert len(misses) > 35
    assert 0.65 < np.sqrt(np.mean(misses**2)) < 1.35

    low, high = np.reshape(metrics["rate_interval"], (-1, 2)).T
    chance = 2000 if kind == "amount" else np.sqrt(rate * (1 - rate))
    assert low == pytest.approx(high)  # exact totals give the rate of the rows in bags
    assert np.all(np.abs(metrics["rate"] - rate) < 3.3 * chance / np.sqrt(0.8 * ROWS))

    bags, page = metrics["held_out_bags"], (tmp_path / "run/report.html").read_text()
    said = summarise(str(tmp_path / "run"))
    assert bags["skill_interval"][0] < bags["skill"] < bags["skill_interval"][1]
    assert "90% interval: {:.1%} to {:.1%}".format(*bags["skill_interval"]) in page
    assert "[{:.0%} to {:.0%}]".format(*bags["skill_interval"]) in said
    assert f"Raised by {metrics['effects'][0]['column']!r} = " in said
    if kind != "amount":
        assert "[{:.4f} to {:.4f}]".format(*metrics["auc_interval"]) in said
        assert "90% interval: {:.3f} to {:.3f}".format(*metrics["auc_interval"]) in page


@pytest.mark.slow
def test_a_sample_of_the_bags_gives_about_the_same_intervals(planted, monkeypatch):
    _, tmp_path, metrics, _, _ = planted
    prepared, scorer = (
        Prepared.open(str(tmp_path / "run")),
        Scorer.load(str(tmp_path / "run" / MODEL / SCORER)),
    )
    monkeypatch.setattr(model_posterior, "_MOST_TOTALS", 250 * np.size(metrics["rate"]))
    monkeypatch.setattr(Priors, "of", unconfounded)
    sampled = model_figures(prepared, scorer, True)

    def width(figures):
        return np.mean([np.diff(one["raises"]["interval"]) for one in figures["effects"] if one["raises"]])

    assert sampled["rate"] == metrics["rate"]
    assert 0.95 < width(sampled) / width(metrics) < 1.3
    assert "rate" not in model_figures(prepared, scorer, False)
