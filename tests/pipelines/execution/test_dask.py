"""Jobs on a Dask scheduler and three worker processes, with the inputs and the run folder on S3."""

import json
import logging
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pytest

from benchmarks.speed import criteo_shaped
from pipelines.config.load import check_config, load_config
from pipelines.estimate.command import estimate
from pipelines.execution.options import beam_options_from
from pipelines.prepare.output import Prepared
from pipelines.retraining.retrain import retrain
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all, run_stage
from pipelines.storage import files
from tests.pipelines.months import month_rows, shop_config, write_months
from tests.pipelines.running import saved
from tests.pipelines.servers import ROOT, SERVICES, assert_on_loopback, free_ports, server, wait_for
from tests.pipelines.stores import s3_server

pytestmark = [*SERVICES, pytest.mark.cluster]
ROWS = int(os.environ.get("CLUSTER_TEST_ROWS") or 20_000)
GENBAGS = [sys.executable, "-m", "pipelines"]
REMOTE = "s3://bucket"


@dataclass
class Cluster:
    options: list[str]
    client: object
    kills: Path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed", reason="the cluster needs the dask extra")
    folder, [port] = tmp_path_factory.mktemp("cluster"), free_ports(1)
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = [*dask, "worker", address, *loopback, "--nworkers=3", "--nthreads=1", "--memory-limit=0"]
    worker += ["--preload=tests.pipelines.execution.dying_worker", f"--local-directory={folder}"]
    worker += ["--preload-nanny=tests.pipelines.execution.quick_restarts"]
    with ExitStack() as running:
        running.enter_context(s3_server(folder))
        beam_options_from([])
        running.enter_context(
            server([*dask, "scheduler", f"--port={port}", *loopback], port, folder / "a.log")
        )
        environment = os.environ | {"KILLS": str(folder / "kills"), "PYTHONPATH": str(ROOT)}
        environment["DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"] = "forkserver"
        nannies = running.enter_context(server(worker, None, folder / "workers.log", env=environment))
        client = running.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(3, timeout=300)
        for pid in [nannies.pid, *client.run(os.getpid).values()]:
            assert_on_loopback(pid)
        yield Cluster(["--runner=DaskRunner", f"--dask_client_address={address}"], client, folder / "kills")


@contextmanager
def a_worker_killed_in_each_phase(cluster, caplog):
    cluster.kills.mkdir(exist_ok=True)
    with caplog.at_level(logging.INFO, "genbags"):
        try:
            yield
        finally:
            killed = {path.name for path in cluster.kills.iterdir()}
            cluster.kills.rename(cluster.kills.with_name("earlier kills"))
    phases = set(re.findall(r"(\w+): [\d,]+ tasks? on Dask", caplog.text))
    assert killed >= phases >= {"store_block", "encode_block", "assemble_bags"}


@pytest.fixture
def killing(cluster, caplog):
    """A phase that has lost a worker in an earlier test is spared, since each restart takes seconds."""
    if (earlier := cluster.kills.with_name("earlier kills")).exists():
        earlier.rename(cluster.kills)
    return a_worker_killed_in_each_phase(cluster, caplog)


def upload(folder, name):
    for path in filter(Path.is_file, folder.rglob("*")):
        files.copy(str(path), f"{REMOTE}/{name}/{path.relative_to(folder)}")
    return f"{REMOTE}/{name}"


def assert_same_bags(local, remote):
    first, second = Prepared.open(str(local)), Prepared.open(remote)
    assert first.summary["shards"] == second.summary["shards"]
    assert first.summary["rows"] == second.summary["rows"]
    for name in ("bags.parquet", "encoding.json", *(shard["name"] for shard in first.summary["shards"])):
        assert files.read(f"{local}/{name}") == files.read(f"{remote}/{name}"), name
    assert (first.moments.second_moments == second.moments.second_moments).all()


def criteo_config(folder):
    small = ROWS < 1_000_000
    keys = (["C14", "C7"], ["C17", "C18"], ["C23", "C13"])
    raw = {
        "data": {"path": f"{folder}/rows.txt", "format": "criteo"} | ({"block_mb": 1} if small else {}),
        "bags": [{"keys": pair, "min_size": 5 if small else 20} for pair in keys],
        "train": {"method": "genbags"} | ({"epochs": 1, "min_steps": 0} if small else {}),
    }
    return check_config(raw, "config")


def run_and_score(rows_folder, out, options=()):
    run_all(criteo_config(rows_folder), out, options)
    predict(out, f"{rows_folder}/rows.txt", f"{out}.csv", beam_arguments=options)


@pytest.fixture(scope="module")
def criteo(cluster, tmp_path_factory):
    """The local run's folder, and that of the rows on the store."""
    rows, local = tmp_path_factory.mktemp("rows"), tmp_path_factory.mktemp("local") / "run"
    criteo_shaped.write(rows / "rows.txt", ROWS)
    run_and_score(rows, local)
    return local, upload(rows, "criteo")


def assert_same_run(local, remote):
    assert_same_bags(local, remote)
    assert files.read(f"{local}.csv") == files.read(f"{remote}.csv")
    assert files.read_json(f"{local}/metrics.json") == files.read_json(f"{remote}/metrics.json")


def test_bags_metrics_and_scores_are_the_local_runners(cluster, criteo):
    local, rows = criteo
    run_and_score(rows, f"{REMOTE}/undisturbed", cluster.options)
    assert_same_run(local, f"{REMOTE}/undisturbed")
    assert not [name for name in files.names_in(f"{REMOTE}/undisturbed") if name.startswith(".scratch")]


def test_they_still_are_when_a_busy_worker_is_killed_in_each_phase(cluster, criteo, killing):
    local, rows = criteo
    with killing:
        run_and_score(rows, f"{REMOTE}/disturbed", cluster.options)
    assert_same_run(local, f"{REMOTE}/disturbed")


def test_reports_memberships_estimates_and_the_gate_survive_that_too(cluster, killing, tmp_path):
    write_months(tmp_path, [1])
    rows = month_rows(2).assign(id=range(3000))
    saved(rows, tmp_path / "with-ids.csv")
    saved(
        pd.DataFrame({"id": [*rows.id, *rows.id], "bag": [*rows.shop, *(100 + rows.id % 9)]}),
        tmp_path / "in.csv",
    )
    skills, remote = [], upload(tmp_path, "months")
    with killing:
        for folder, options in ((tmp_path, []), (remote, cluster.options)):
            outcome = retrain(load_config(f"{folder}/config.yaml"), f"{folder}/registry", "2026-01", options)
            skills.append(outcome.attempt.skill)
            window = f"{folder}/registry/windows/2026-01-01"
            estimate(window, None, ["kind"], f"{folder}/rates.csv", beam_arguments=options)
            members = f"bags=[{{membership: {{path: '{folder}/in.csv', row: id, bag: bag}}}}]"
            config = shop_config(f"{folder}/with-ids.csv", members, "data.block_mb=0.02")
            run_stage("prepare", config, f"{folder}/members", options)
    assert skills[0] == skills[1] > 0
    assert files.read(f"{tmp_path}/rates.csv") == files.read(f"{remote}/rates.csv")
    assert_same_bags(tmp_path / "members", f"{remote}/members")


def shop_on_the_store(rows, name, tmp_path):
    saved(rows, tmp_path / "rows.csv")
    config = shop_config(f"{REMOTE}/{name}/rows.csv", "data.block_mb=0.01")
    (tmp_path / "config.yaml").write_text(json.dumps(config.model_dump(mode="json")))
    folder = upload(tmp_path, name)
    return [*GENBAGS, "prepare", f"{folder}/config.yaml", f"--out={folder}/run"]


def test_bad_input_gives_the_local_message_and_status(cluster, tmp_path):
    rows = month_rows(1).astype({"size": object})
    rows.loc[[1000, 2000, 2999], "size"] = "enormous", "big", "x"
    command = shop_on_the_store(rows, "bad", tmp_path)
    local, remote = (
        subprocess.run([*command, *options], capture_output=True, text=True)
        for options in ([], cluster.options)
    )
    assert local.returncode == remote.returncode == 2
    assert local.stderr.splitlines()[-1] == remote.stderr.splitlines()[-1]
    assert "line 1002, column 'size'" in remote.stderr


def test_sigterm_cancels_the_job_whose_name_the_manifest_has(cluster, tmp_path):
    command = shop_on_the_store(month_rows(1), "ended", tmp_path)

    def clients():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))

    def tasks():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    cluster.client.wait_for_workers(3, timeout=300)
    wait_for(lambda: not tasks())
    workers = list(map(psutil.Process, cluster.client.run(os.getpid).values()))
    for worker in workers:
        worker.suspend()  # so that the job cannot end first
    try:
        with subprocess.Popen([*command, *cluster.options], stderr=subprocess.PIPE, text=True) as driver:
            wait_for(lambda: tasks() or driver.poll() is not None)
            job = files.read_json(f"{REMOTE}/ended/run/manifest.json")["stages"]["prepare"]["job"]
            assert any(job in name for name in clients())
            driver.send_signal(signal.SIGTERM)
            assert f"Started job {job}" in driver.communicate(timeout=120)[1]
        assert driver.returncode == 130
        wait_for(lambda: not tasks())
    finally:
        for worker in workers:
            worker.resume()
    assert "prepared.json" not in files.names_in(f"{REMOTE}/ended/run")
