"""Run folders as released versions wrote them, from synthetic rows. Never regenerate one: add another."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipelines.config.load import load_config
from pipelines.runs.versions import FORMAT_VERSION
from pipelines.stages.predict import predict
from pipelines.stages.run import run_stage

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def released(request, tmp_path):
    return shutil.copytree(RELEASED / f"version-{request.param}", tmp_path / "released")


@pytest.mark.parametrize(("expected", "condition"), [("scores.csv", False), ("conditioned.csv", True)])
def test_its_model_gives_the_same_scores(released, tmp_path, expected, condition):
    predict(released / "run", released / "new_rows.csv", tmp_path / "scores.csv", condition=condition)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores.csv"), pd.read_csv(released / expected), atol=1e-4
    )


def test_every_later_stage_runs_on_it(released):
    config, run = load_config(released / "config.yaml"), released / "run"
    stored = json.loads((run / "metrics.json").read_text())
    run_stage("evaluate", config, run, force=True)
    assert json.loads((run / "metrics.json").read_text())["log_loss"] == pytest.approx(
        stored["log_loss"], abs=1e-6
    )
    assert (run / "report.html").exists()
    for stage in ("solve", "train", "evaluate"):
        run_stage(stage, config, run, force=True)
    assert json.loads((run / "metrics.json").read_text())["auc"] > stored["auc"] - 0.03
