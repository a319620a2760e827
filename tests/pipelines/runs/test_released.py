"""Run folders as released versions wrote them, from synthetic rows. Never regenerate one: add another."""

import io
import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest

import genbags
from llp_core.formats import SCORER
from pipelines.config.load import load_config
from pipelines.runs.records import Metrics
from pipelines.stages.predict import predict
from pipelines.stages.run import run_stage
from tests.folders import MODELS, RUNS


@pytest.fixture(params=sorted(folder.name for folder in RUNS.iterdir()))
def released(request, tmp_path):
    return shutil.copytree(RUNS / request.param, tmp_path / "released")


@pytest.mark.parametrize(("expected", "condition"), [("scores.csv", False), ("conditioned.csv", True)])
def test_its_model_gives_the_same_scores(released, tmp_path, expected, condition):
    predict(released / "run", released / "new_rows.csv", tmp_path / "scores.csv", condition=condition)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores.csv"), pd.read_csv(released / expected), atol=1e-4
    )


def test_it_evaluates_as_it_did(released):
    config, run = load_config(released / "config.yaml"), released / "run"
    stored = json.loads((run / "metrics.json").read_text())
    run_stage("evaluate", config, run, force=True)
    assert json.loads((run / "metrics.json").read_text())["log_loss"] == pytest.approx(
        stored["log_loss"], abs=1e-6
    )
    assert (run / "report.html").exists()


def keys_of(node, path=""):
    """Every key of a JSON value, with the keys above it."""
    if isinstance(node, list):
        return {key for one in node for key in keys_of(one, path)}
    children = node.items() if isinstance(node, dict) else ()
    return {key for name, one in children for key in (f"{path}.{name}", *keys_of(one, f"{path}.{name}"))}


def test_it_is_up_to_date_and_a_run_that_goes_on_from_it_keeps_every_key(released, caplog):
    config, run = load_config(released / "config.yaml"), released / "run"
    names = ("manifest.json", "weights.json", "training.json", "metrics.json")
    stored = {name: json.loads((run / name).read_text()) for name in names}
    with caplog.at_level(logging.INFO, "genbags"):
        run_stage("train", config, run)
    assert caplog.messages == ["train: up to date"]

    for stage in ("solve", "train", "evaluate"):
        run_stage(stage, config, run, force=True)
    now = {name: json.loads((run / name).read_text()) for name in names}
    assert keys_of(stored) - keys_of(now) == set()
    assert set(now["metrics.json"]) <= set(Metrics.__annotations__)
    assert now["metrics.json"]["auc"] > stored["metrics.json"]["auc"] - 0.03

    shutil.copytree(run / "model", released / "alone")
    about = np.load(released / "alone" / SCORER)["json"].tobytes().decode()
    assert [word for word in ("rows.csv", "min_size", "penalty") if word in about] == []
    for model in ("run", "alone"):
        predict(released / model, released / "new_rows.csv", released / f"{model}.csv")
    assert (released / "alone.csv").read_text() == (released / "run.csv").read_text()


@pytest.mark.parametrize(
    "path", sorted(MODELS.glob("*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_model_of_each_type_gives_the_same_scores(path):
    rows, model = pd.read_csv(path.parent / "scores.csv"), genbags.load(path)
    assert model.predictor_.model.type == path.name
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], rows[path.name], atol=1e-5)


def test_a_model_with_an_activation_of_the_users_own_says_what_to_do(tmp_path):
    folder = shutil.copytree(RUNS / "version-3/run/model", tmp_path / "model")
    stored = dict(np.load(folder / SCORER))
    layers = dict(np.load(io.BytesIO(stored["network"].tobytes()))) | {"type": "quadratic"}
    np.savez(file := io.BytesIO(), **layers)
    np.savez(folder / SCORER, **stored | {"network": np.frombuffer(file.getvalue(), np.uint8)})
    with pytest.raises(genbags.InputError, match=r"activation 'quadratic'.*SavedModel still scores"):
        genbags.load(folder)
