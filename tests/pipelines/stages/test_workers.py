"""Two trainers that TF_CONFIG joins. `make test-cluster` runs them in a network namespace."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from llp_core.formats import SCORER
from pipelines.config.load import load_config
from pipelines.runs.scorer import Scorer
from pipelines.stages.run import run_stage
from pipelines.storage import files
from tests.pipelines.servers import ISOLATED, ROOT, SERVICES, free_ports, wait_for
from tests.pipelines.stores import s3_server

pytestmark = [*SERVICES, pytest.mark.cluster, ISOLATED]
ROWS = 120_000


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """Two overlapping reports, whose bags differ in their make-up."""
    folder, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    codes = random.integers(8, size=(ROWS, 6))
    rows = pd.DataFrame(codes, columns=list("abcdef"))
    rows["y"] = random.random(ROWS) < expit(random.normal(0, 0.6, (6, 8))[range(6), codes].sum(axis=1) - 1)
    rows.to_csv(folder / "rows.csv", index=False)
    settings = {
        "data": {"path": "rows.csv"},
        "label": {"column": "y"},
        "features": {"categorical": list("abcdef")},
        "bags": [{"keys": list("abc")}, {"keys": list("def")}],
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    return folder / "config.yaml"


@contextmanager
def trainers(logs, *commands, first="worker"):
    """A process for each command. Their logs are numbered files in `logs`."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(len(commands))]}
    if first != "worker":
        cluster[first] = [cluster["worker"].pop(0)]
    tasks = [{"type": job, "index": index} for job in sorted(cluster) for index in range(len(cluster[job]))]
    with ExitStack() as stack:
        started = []
        for index, command in enumerate(commands):
            task = {"cluster": cluster, "task": tasks[index]}
            environment = os.environ | {"TF_CONFIG": json.dumps(task) * (len(commands) > 1)}
            line = [sys.executable, "-m", "tests.pipelines.stages.counting_trainer", *map(str, command)]
            log = stack.enter_context((logs / str(index)).open("w"))
            started.append(subprocess.Popen(line, env=environment, cwd=ROOT, stdout=log, stderr=log))
            stack.callback(started[-1].wait)
            stack.callback(started[-1].kill)
        yield started


def finished(logs, *commands, status=0, **options):
    with trainers(logs, *commands, **options) as started:
        statuses = [one.wait(300) for one in started]
    said = [(logs / str(index)).read_text() for index in range(len(commands))]
    assert statuses == [status] * len(commands), said
    assert not any("Traceback" in one for one in said), said
    return said


def weights_in(run):
    return Scorer.load(f"{run}/model/{SCORER}").predictor.vector()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("store")):
        yield "s3://bucket"


@pytest.mark.parametrize("setting", ["method=auto", "optimiser=streaming", "method=genbags"])
def test_two_trainers_each_fetch_their_share_and_reach_the_auc_of_one(config, store, tmp_path, setting):
    run, aucs, fetched = f"{store}/{setting.partition('=')[2]}", [], []
    loaded = load_config(config, [f"train.{setting}"])
    for stage in ("prepare", "solve"):
        run_stage(stage, loaded, run)
    for count in (1, 2):
        command = ["train", config, f"--out={run}", f"--set=train.{setting}", "--force"]
        said = finished(tmp_path, *[command] * count)
        fetched.append([sum(map(int, re.findall(r"fetched (\d+)", one))) for one in said])
        assert files.read_json(f"{run}/training.json")["workers"] == count
        run_stage("evaluate", loaded, run)
        aucs.append(files.read_json(f"{run}/metrics.json")["auc"])
    assert aucs[0] > 0.75
    assert aucs[1] == pytest.approx(aucs[0], abs=0.001)
    assert all(0.3 < one / fetched[0][0] <= 0.6 for one in fetched[1]), fetched


@pytest.mark.parametrize(
    "settings", [[], ["model.type=mlp", "model.hidden=[8]", "train.method=joint", "train.epochs=30"]]
)
def test_after_either_trainer_is_killed_a_rerun_gives_the_undisturbed_model(config, tmp_path, settings):
    run = tmp_path / "run"
    command = ["train", config, f"--out={run}", *(f"--set={one}" for one in settings)]
    run_stage("prepare", load_config(config, settings), run)
    finished(tmp_path, command, command)
    undisturbed = weights_in(run)
    for victim in (0, 1):
        files.delete_folder(str(run / "model"))
        with trainers(tmp_path, command, command) as started:
            wait_for(lambda: list(run.glob("checkpoint-*.npz")))
            started[victim].kill()
            assert started[1 - victim].wait(120) == 1
        assert "Another worker stopped" in (tmp_path / str(1 - victim)).read_text()
        assert "resumed" in finished(tmp_path, command, command)[0]
        np.testing.assert_array_equal(weights_in(run), undisturbed)


NETWORK = """
from keras import layers


def build(inputs, sizes, outputs):
    units = layers.Concatenate()([layers.Embedding(sizes[name], 2)(one) for name, one in inputs.items()])
    units = layers.Dropout(0.1)(layers.ReLU()(layers.BatchNormalization()(layers.Dense(16)(units))))
    return layers.Dense(outputs)(units)
"""


def test_two_trainers_fit_a_users_network_and_resume_it(config, tmp_path):
    (tmp_path / "network.py").write_text(NETWORK)
    settings, run = ["model.type=keras", f"model.build={tmp_path}/network.py:build"], tmp_path / "run"
    command = ["train", config, f"--out={run}", *(f"--set={one}" for one in settings)]
    run_stage("prepare", load_config(config, settings), run)
    with trainers(tmp_path, command, command) as started:
        wait_for(lambda: list(run.glob("checkpoint-*.npz")))
        started[1].kill()
        assert started[0].wait(120) == 1
    assert "resumed" in finished(tmp_path, command, command)[0]
    run_stage("evaluate", load_config(config, settings), run)
    training, metrics = (files.read_json(f"{run}/{name}.json") for name in ("training", "metrics"))
    assert (training["model"], training["workers"]) == ("keras", 2) and metrics["auc"] > 0.75


def test_kubeflows_master_is_the_first_trainer(config, tmp_path):
    run_stage("prepare", load_config(config), tmp_path / "run")
    command = ["train", config, f"--out={tmp_path / 'run'}"]
    assert "this is worker 0 of 2" in finished(tmp_path, command, command, first="master")[0]
    assert files.read_json(f"{tmp_path}/run/training.json")["workers"] == 2


def test_trainers_that_disagree_on_the_config_or_the_data_all_say_so(config, tmp_path):
    run_stage("prepare", load_config(config), tmp_path / "run")
    command = ["train", config, f"--out={tmp_path / 'run'}"]
    for other, subject in ((["--set=seed=1"], "seed"), ([f"--out={tmp_path / 'other'}"], "the data")):
        for said in finished(tmp_path, command, command + other, status=2):
            assert f"The workers disagree on {subject}" in said
