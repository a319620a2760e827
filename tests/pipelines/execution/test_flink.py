"""The same config on remote runners, with Python workers in processes of their own."""

import json
import logging
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

from llp_core.errors import InputError
from pipelines.execution.runner import run_graph
from pipelines.prepare.output import Prepared
from pipelines.retraining.retrain import retrain
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all, run_stage
from tests.pipelines.months import config_in, month_rows, shop_config, write_months
from tests.pipelines.running import same_bags, saved
from tests.pipelines.servers import CACHE, ROOT, SERVICES, assert_on_loopback, free_ports, installed, server

pytestmark = SERVICES
FLINK = ROOT / "deploy/flink"


@contextmanager
def portable_service(folder):
    """Yields its Beam options, and the processes of the job service and the worker pool."""
    jobs_port, workers_port = free_ports(2)
    command = [sys.executable, FLINK / "services.py"]
    with (
        server([*command, "jobs", jobs_port], jobs_port, folder / "jobs.log", cwd=folder) as jobs,
        server([*command, "workers", workers_port], workers_port, folder / "workers.log", cwd=folder) as pool,
    ):
        options = [
            "--runner=PortableRunner",
            f"--job_endpoint=127.0.0.1:{jobs_port}",
            "--job_server_timeout=1800",
        ]
        options += ["--environment_type=EXTERNAL", f"--environment_config=127.0.0.1:{workers_port}"]
        yield [*options, "--direct_num_workers=2"], jobs, pool


@contextmanager
def flink_cluster(folder):
    """Yields a way to run the script's other commands, and the REST port."""
    installed("flink/*/pyflink")
    ports = dict(
        zip(("FLINK_REST_PORT", "FLINK_RPC_PORT", "FLINK_WORKERS_PORT"), map(str, free_ports(3)), strict=True)
    )
    environment = os.environ | ports | {"PYTHON": sys.executable, "FLINK_STATE": str(folder)}

    def cluster(command):
        return subprocess.check_output([FLINK / "cluster.sh", command], env=environment, text=True)

    try:
        cluster("start")
        yield cluster, ports["FLINK_REST_PORT"]
    finally:
        cluster("stop")


@pytest.fixture(scope="module", params=["portable", "flink"])
def remote(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "portable":
        with portable_service(folder) as (options, _, _):
            yield options
    elif not any((CACHE / "flink").glob("*job-server*.jar")):
        pytest.skip("FLINK HAS NOT RUN: `deploy/flink/cluster.sh fetch` has not got Beam's Flink job server")
    else:
        with flink_cluster(folder) as (cluster, _):
            yield cluster("options").splitlines()


def assert_same_bags(first, second):
    same_bags(Prepared.open(str(first)), Prepared.open(str(second)))


def test_bags_moments_and_scores_equal_the_local_runners(remote, tmp_path):
    rows = saved(month_rows(1, rows=30_000), tmp_path / "rows.csv")
    config = shop_config(rows, "data.block_mb=0.05")
    run_stage("prepare", config, tmp_path / "local")
    run_all(config, tmp_path / "local")
    run_stage("prepare", config, tmp_path / "remote", remote)
    assert_same_bags(tmp_path / "local", tmp_path / "remote")

    predict(tmp_path / "local", rows, tmp_path / "local.csv", ["shop"])
    counts = predict(tmp_path / "local", rows, tmp_path / "remote.csv", ["shop"], beam_arguments=remote)
    assert counts["rows"] == 30_000
    assert (tmp_path / "remote.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


def test_retrain_sends_its_gate_there_too(remote, tmp_path):
    write_months(tmp_path, [1])
    local, there = (
        retrain(config_in(tmp_path), tmp_path / name, "2026-01", options)
        for name, options in (("local", []), ("remote", remote))
    )
    assert there.current == 1
    assert there.attempt.skill == pytest.approx(local.attempt.skill)


def test_a_workers_message_about_bad_input_reaches_the_driver(remote, tmp_path):
    rows = saved(month_rows(1), tmp_path / "rows.csv")
    rows.write_text(rows.read_text() + "7,ant,large,1\n")
    with pytest.raises(InputError, match="line 3002, column 'size'"):
        run_stage("prepare", shop_config(rows), tmp_path / "remote", remote)


def test_sigterm_cancels_the_job_whose_id_was_told(remote, tmp_path, caplog):
    def terminate(job):
        told.append(job)
        signal.raise_signal(signal.SIGTERM)

    told = []
    with caplog.at_level(logging.INFO, "genbags"), pytest.raises(KeyboardInterrupt):
        run_graph(lambda phases: phases.for_each(["ab"] * 100, list), str(tmp_path), remote, terminate)
    assert told != ["unknown"]
    assert f"Cancelled job {told[0]}" in caplog.text
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_cluster_starts_on_loopback_and_stops(tmp_path):
    with flink_cluster(tmp_path) as (_, port):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert json.load(direct.open(f"http://127.0.0.1:{port}/overview"))["taskmanagers"] == 2
        processes = [psutil.Process(int(file.read_text())) for file in tmp_path.glob("*.pid")]
        assert len(processes) == 4
        for process in processes:
            assert_on_loopback(process.pid)
    assert all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
