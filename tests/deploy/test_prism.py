"""`run` and `predict` on Prism, Beam's own portable runner, against the local runner."""

import json
import os
import signal
import subprocess
import sys

import pytest

from pipelines.config.load import load_config
from pipelines.prepare.output import Prepared
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.folders import ROOT
from tests.pipelines.months import month_rows, shop_config
from tests.pipelines.running import same_bags, saved
from tests.pipelines.servers import DEPLOYED, installed

pytestmark = DEPLOYED


def on_prism(*arguments):
    runner = "--runner=PrismRunner", f"--prism_location={installed('prism-*/bin/prism')}"
    command = [sys.executable, "-m", "pipelines", *map(str, arguments), *runner]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=ROOT, **options) as driver:
        output = driver.communicate(timeout=900)
    done = subprocess.CompletedProcess(command, driver.returncode, *output)
    assert "Traceback" not in done.stderr
    with pytest.raises(ProcessLookupError):  # the command has left no Prism behind in its process group
        os.killpg(driver.pid, signal.SIGKILL)
    return done


@pytest.fixture
def config(tmp_path):
    rows = saved(month_rows(1, rows=30_000), tmp_path / "rows.csv")
    (tmp_path / "config.yaml").write_text(
        shop_config(rows, "data.block_mb=0.1").model_dump_json(exclude_unset=True)
    )
    return tmp_path / "config.yaml"


def test_a_run_and_its_scores_equal_the_local_runners(config, tmp_path):
    local, remote, rows = tmp_path / "local", tmp_path / "prism", tmp_path / "rows.csv"
    run_all(load_config(config), local)
    predict(local, rows, tmp_path / "local.csv", ["shop"])
    for command in (
        ["run", config, "--out", remote],
        ["predict", remote, rows, "--out", tmp_path / "prism.csv", "--keep", "shop"],
    ):
        done = on_prism(*command)
        assert (done.returncode, " on Prism" in done.stderr) == (0, True), done.stderr
    same_bags(Prepared.open(str(local)), Prepared.open(str(remote)))
    assert json.loads((remote / "metrics.json").read_text())["auc"] == pytest.approx(
        json.loads((local / "metrics.json").read_text())["auc"]
    )
    assert (tmp_path / "prism.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


def test_a_bad_row_gets_its_message_and_no_traceback(config, tmp_path):
    with (tmp_path / "rows.csv").open("a") as rows:
        rows.write("7,ant,large,1\n")
    done = on_prism("prepare", config, "--out", tmp_path / "run")
    assert (done.returncode, "line 30002, column 'size'" in done.stderr) == (2, True), done.stderr
