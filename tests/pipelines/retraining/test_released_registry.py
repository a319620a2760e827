"""Registries as released versions wrote them, from synthetic months. Never regenerate one: add another."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from pipelines.retraining.retrain import retrain
from pipelines.runs.registry import open_registry
from pipelines.stages.predict import predict
from tests.folders import REGISTRIES
from tests.pipelines.months import config_in


@pytest.fixture(params=sorted(folder.name for folder in REGISTRIES.iterdir()))
def released(request, tmp_path):
    """Models 1 and 2 come from January and February."""
    return shutil.copytree(REGISTRIES / request.param, tmp_path / "released")


def assert_scores_as(model, released):
    predict(released / "registry", released / "new_rows.csv", released / "scores.csv")
    scores, expected = (pd.read_csv(released / name) for name in ("scores.csv", f"scores-{model}.csv"))
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_it_scores_and_rolls_back(released):
    assert_scores_as(2, released)
    with open_registry(str(released / "registry")) as registry:
        registry.roll_back()
    assert_scores_as(1, released)


@pytest.mark.slow
def test_retraining_goes_on_from_it(released):
    # The regression check would look for February's rows where they lay at the time.
    config = config_in(released, "retrain.warm_start=true", "retrain.max_regression=null")
    assert retrain(config, released / "registry", "2026-02").repeated
    outcome = retrain(config, released / "registry", "2026-03")
    assert (outcome.attempt.outcome, outcome.current) == ("promoted", 3)
    gate = json.loads((released / "registry/windows/2026-03-01/gate.json").read_text())
    assert gate["drift"]["rows"] == {"before": 1000, "now": 1000}
    with open_registry(str(released / "registry")) as registry:
        registry.roll_back()
    assert_scores_as(2, released)
