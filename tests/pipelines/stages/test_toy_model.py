"""A new model is one file: this one. docs/architecture.md walks through it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from llp_core import LLPClassifier
from llp_core.models import MODELS, ModelType
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.pipelines.running import config_for, saved


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(MODELS, "_entries", dict(MODELS))  # so that other tests do not see it
    MODELS.add(
        "quadratic", ModelType("a sum of squares", lambda xp, units: units * units, lambda units: 2 * units)
    )


@pytest.fixture
def ring():
    """Positive away from the centre, which no linear model can learn."""
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 2)), columns=["a", "b"])
    return rows.assign(y=(rows.a**2 + rows.b**2 > 1.4).astype(int), bag=np.arange(4000) // 8)


def test_it_trains_scores_and_serves_through_the_pipeline(ring, tmp_path):
    from llp_core.tensors.framework import tf

    path = saved(ring, tmp_path / "rows.csv")
    sections = {
        "label": {"column": "y"},
        "features": {"standardised": ["a", "b"]},
        "bags": [{"keys": ["bag"]}],
        "proxy": {},
        "model": {"type": "quadratic", "hidden": [4]},
        "train": {"method": "bag_l2", "epochs": 20, "min_steps": 300, "penalty": 1, "learning_rate": 0.05},
    }
    assert run_all(config_for(path, **sections), tmp_path / "run")["auc"] > 0.97
    predict(tmp_path / "run", path, tmp_path / "scores.csv")
    serve = tf.saved_model.load(str(tmp_path / "run/model")).signatures["serving_default"]
    served = serve(a=tf.constant(ring.a, tf.float32), b=tf.constant(ring.b, tf.float32))["score"]
    np.testing.assert_allclose(served, pd.read_csv(tmp_path / "scores.csv").score, atol=1e-5)


def test_it_trains_through_the_python_api(ring):
    rows = ring[["a", "b"]]
    model = LLPClassifier(model="quadratic", hidden=(4,), numeric="scaled").fit(
        rows, ring.bag, ring.y.groupby(ring.bag).sum()
    )
    assert model.network_.type == "quadratic"
    assert roc_auc_score(ring.y, model.decision_function(rows)) > 0.97
