"""A new publication law is one file: this one."""

import numpy as np
import pytest
from scipy import special

import genbags
from llp_core.laws import LAWS
from llp_core.laws.noise import AddedNoise
from tests.pipelines.running import saved

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::llp_core.BagWarning")]


class LogisticNoise(AddedNoise):
    variance = np.pi**2 / 3

    def log_density(self, errors):
        return special.log_expit(errors) + special.log_expit(-errors)

    def log_cdf(self, errors):
        return special.log_expit(errors)

    def quantile(self, probabilities):
        return special.logit(probabilities)


def test_it_gives_scores_and_intervals_from_both_entry_points(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(LAWS, "_entries", dict(LAWS))  # so that other tests do not see it
    LAWS.add("logistic", LogisticNoise())
    report = shop.groupby(["store", "week"], as_index=False).bought.sum()
    report["bought"] += np.random.default_rng(0).logistic(0, 1, len(report))
    settings = {"count": "bought", "noise": {"logistic": 1}}
    config = {
        "data": {"path": saved(shop, tmp_path / "rows.csv")},
        "features": {"categorical": ["device"], "numeric": ["price"]},
        "bags": [
            {
                "keys": ["store", "week"],
                "report": {"path": saved(report, tmp_path / "report.csv"), **settings},
            }
        ],
    }
    command = genbags.run(config, tmp_path / "run")
    python = genbags.LLPClassifier(features=["device", "price"]).fit(
        shop, reports=genbags.Report(report, **settings)
    )
    truth = shop.groupby("device").bought.mean().to_numpy()
    for model, rows in ((command, None), (python, shop)):
        assert np.corrcoef(model.predict_proba(shop)[:, 1], shop.bought)[0, 1] > 0.4
        table = model.estimate(rows, "device", level=0.99)
        assert ((table.low < truth) & (truth < table.high)).all()
        table = model.estimate(rows, "device")
        assert (table.high - table.low < 0.35 * 1.645 / 2.576).all()
