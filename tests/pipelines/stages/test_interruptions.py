"""Real processes, killed at seeded moments of every stage."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from llp_core.formats import SCORER
from pipelines.config.load import load_config
from pipelines.runs.folder import STAGES, Run
from pipelines.runs.scorer import Scorer
from pipelines.stages.run import run_all
from tests.pipelines.running import SHOP, saved

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def config(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("input")
    data = {"path": str(saved(shop, folder / "rows.csv")), "block_mb": 0.02}
    train = {"method": "genbags", "weights": "gaussian", "min_steps": 1500}
    (folder / "config.yaml").write_text(json.dumps(SHOP | {"data": data, "train": train}))
    return folder / "config.yaml"


def run_and_die(config, out, fatal_stage):
    """Dies just before that stage is recorded as done, so that no kill from outside comes too late."""
    save = Run.save

    def save_or_die(run):
        if run.manifest["stages"].get(fatal_stage, {}).get("state") == "done":
            os.kill(os.getpid(), signal.SIGKILL)
        save(run)

    Run.save = save_or_die
    run_all(config, out)


@pytest.fixture(scope="module")
def start():
    """Starts a run in a process that has done the slow imports already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pipelines.stages.run", "llp_core.weights.sdp", "llp_core.encoding.serving"]
    )

    def start(config, out, fatal_stage=None):
        process = context.Process(target=run_and_die, args=(load_config(config), out, fatal_stage))
        process.start()
        return process

    return start


def stages_of(run):
    path = run / "manifest.json"
    return json.loads(path.read_text())["stages"] if path.exists() else {}


def last_change(run):
    return (run / "manifest.json").stat().st_mtime_ns if stages_of(run) else 0


def has_reached(run, stage, after):
    return last_change(run) > after and stage in stages_of(run)


def wait_for(condition, is_alive):
    deadline = time.monotonic() + 180
    while not condition():
        assert is_alive() or condition(), "the run ended first"
        assert time.monotonic() < deadline, "the run hangs"
        time.sleep(0.002)


def outcome(run):
    predictor = Scorer.load(str(run / "model" / SCORER)).predictor
    names = sorted(str(path.relative_to(run)) for path in run.rglob("*"))
    return predictor.weights.tolist(), (run / "metrics.json").read_text(), names


@pytest.fixture(scope="module")
def undisturbed(config, start, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    start(config, run).join()
    return run


@pytest.mark.parametrize("seed", [0, 1])
def test_a_run_killed_in_every_stage_ends_with_the_same_result(config, start, undisturbed, tmp_path, seed):
    random = np.random.default_rng(seed)
    for stage in STAGES:
        for _ in range(2):
            earlier = last_change(tmp_path)
            process = start(config, tmp_path, fatal_stage=stage)
            wait_for(partial(has_reached, tmp_path, stage, earlier), process.is_alive)
            time.sleep(random.uniform(0, 0.9) * stages_of(undisturbed)[stage]["seconds"])
            process.kill()
            process.join()
        start(config, tmp_path, fatal_stage=stage).join()
        assert stages_of(tmp_path)[stage]["state"] == "unfinished"
    start(config, tmp_path).join()
    assert outcome(tmp_path) == outcome(undisturbed)


def test_training_resumes_from_its_checkpoint(config, start, undisturbed, tmp_path):
    process = start(config, tmp_path)
    wait_for(lambda: list(tmp_path.glob("checkpoint-*.npz")), process.is_alive)
    process.kill()
    process.join()
    command = [sys.executable, "-m", "pipelines", "run", str(config), "--out", str(tmp_path)]
    assert "resumed" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert outcome(tmp_path) == outcome(undisturbed)


@pytest.mark.parametrize("stage", ["prepare", "train"])
def test_ctrl_c_exits_cleanly(config, tmp_path, stage):
    command = [sys.executable, "-m", "pipelines", "run", str(config), "--out", str(tmp_path)]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        sign = ".scratch-*" if stage == "prepare" else "checkpoint-*.npz"
        wait_for(lambda: list(tmp_path.glob(sign)), lambda: process.poll() is None)
        os.kill(process.pid, signal.SIGINT)
        messages = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "Interrupted" in messages
    assert "Traceback" not in messages
    assert not list(tmp_path.glob(".scratch-*"))


@pytest.mark.parametrize(("presses", "status"), [(1, 130), (0, 1)])
def test_ctrl_c_that_a_library_turns_into_another_error_is_still_an_interrupt(presses, status):
    program = f"""
import contextlib, signal
from pipelines.cli import app

def command(*arguments, **options):
    with contextlib.suppress(KeyboardInterrupt):
        for _ in range({presses}):
            signal.raise_signal(signal.SIGINT)
    raise KeyError

signal.signal(signal.SIGINT, signal.default_int_handler)
app.app = command
app.main()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (status, not presses)
