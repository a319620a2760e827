"""W for scaled bags, and what becomes of a W or a checkpoint that an earlier release stored."""

import json
import logging
import shutil

import numpy as np
import pytest

from pipelines.config.load import load_config
from pipelines.runs.folder import open_run
from pipelines.stages import checkpoints
from pipelines.stages.prepare import require_prepared
from pipelines.stages.run import run_all, run_stage
from tests.folders import RUNS
from tests.pipelines.running import config_for, saved


def read(path):
    return json.loads(path.read_text())


def test_a_run_that_needs_no_w_counts_no_proxies_and_solve_finds_them_later(shop, tmp_path):
    config = config_for(
        saved(shop, tmp_path / "rows.csv"), "proxy.column=null", "bags.0.distributions.count=3"
    )
    run_all(config, tmp_path / "late")
    assert not {"moments.npz", "weights.json"} & {path.name for path in (tmp_path / "late").iterdir()}
    run_stage("prepare", config, tmp_path / "early")
    for name in ("late", "early"):
        run_stage("solve", config, tmp_path / name)
    late, early = (np.array(read(tmp_path / name / "weights.json")["W"]) for name in ("late", "early"))
    assert late == pytest.approx(early, abs=0.05)
    assert np.diag(early) == pytest.approx(1 / 3, abs=0.01), (
        "distributions that are dealt at random are alike"
    )


@pytest.fixture
def earlier(tmp_path):
    folder = shutil.copytree(RUNS / "version-3", tmp_path / "released")
    return load_config(folder / "config.yaml", ["train.method=genbags"]), folder / "run"


@pytest.mark.slow
def test_an_earlier_w_is_solved_again_before_scaled_training(earlier):
    config, run = earlier
    before = read(run / "weights.json")["W"]
    run_stage("train", config, run)
    assert read(run / "weights.json")["residuals"] == read(run / "training.json")["residuals"] == "scaled"
    assert read(run / "weights.json")["W"] != before


@pytest.mark.slow
def test_an_earlier_checkpoint_goes_on_with_raw_residuals(earlier, monkeypatch, caplog):
    config, folder = earlier
    before, states = read(folder / "weights.json")["W"], []

    def interrupt(_, state):
        states.append(state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints.Checkpoint, "save", interrupt)
        run_stage("train", config.replace("train", residuals="raw", epochs=20), folder)
    with open_run(config, folder) as run:
        name = checkpoints.train_fingerprint(run, require_prepared(run))
    (folder / f"checkpoint-{name}.npz").write_bytes(states[0])

    with caplog.at_level(logging.INFO, "genbags"):
        run_stage("train", config, folder)
        run_stage("train", config, folder)
    assert "train: linear model by genbags, resumed" in caplog.messages
    assert caplog.messages[-2:] == ["solve: up to date", "train: up to date"]
    training = read(folder / "training.json")
    assert (training["residuals"], len(training["history"])) == ("raw", 20)
    assert read(folder / "weights.json")["W"] == before
