"""Everything on s3:// paths, against SeaweedFS on loopback."""

import io
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from llp_core.errors import InputError
from pipelines.config.load import load_config
from pipelines.execution.options import beam_options_from
from pipelines.retraining.retrain import retrain
from pipelines.runs.registry import open_registry, read_index
from pipelines.stages.predict import predict
from pipelines.storage import files, lease
from pipelines.storage.lock import locked
from tests.operations.months import config_in, month_rows, write_months
from tests.operations.servers import SERVICES, assert_on_loopback, free_ports, installed, server

pytestmark = SERVICES
KEY, SECRET = "test-key", "test-secret"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A boto3 client. This process and its children know of no other store, and of no other credentials."""
    weed, folder = installed("seaweedfs/bin/weed"), tmp_path_factory.mktemp("store")
    import boto3

    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-dir={folder}", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=32", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        pytest.MonkeyPatch.context() as patch,
        server(command, ports["s3.port"], folder / "log", cwd=folder) as weed,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="bucket")
        assert_on_loopback(weed.pid)
        yield client


@pytest.fixture
def remote(store, tmp_path):
    beam_options_from([])
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 4.0)


def upload(store, folder, remote):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        store.upload_file(str(path), "bucket", f"{files.name_of(remote)}/{path.relative_to(folder)}")


def test_files_behave_as_on_a_disk(remote, tmp_path):
    def exercise(folder):
        for name, content in {
            "a/1.csv": b"0123456789",
            "a/_SUCCESS": b"",
            "a/b/2.csv": b"x",
            "ab.csv": b"y",
        }.items():
            files.write(f"{folder}/{name}", content)
        with pytest.raises(ZeroDivisionError), files.create(f"{folder}/half") as file:
            file.write(b"begun")
            file.write(1 / 0)
        with pytest.raises(FileNotFoundError):
            files.read(f"{folder}/absent")
        files.rename(f"{folder}/ab.csv", f"{folder}/ac.csv")
        found = [
            [file.path.removeprefix(folder) for file in files.find(f"{folder}/{pattern}")]
            for pattern in ("a", "a/", "a/*.csv", "*.csv", "a/1.csv", "a/1")
        ]
        parts = [files.read(f"{folder}/a/1.csv", *span) for span in ((2, 5), (8, 99), (4,), (3, 3), (10, 12))]
        names = files.names_in(folder)
        files.delete_folder(f"{folder}/a")
        return found, parts, names, files.names_in(folder)

    assert exercise(remote) == exercise(str(tmp_path))


def test_retraining_and_scoring_give_what_they_give_on_a_disk(store, remote, tmp_path):
    write_months(tmp_path, [1, 2])
    month_rows(3).to_parquet(tmp_path / "new.parquet")
    upload(store, tmp_path, remote)
    scores = []
    for folder in (remote, str(tmp_path)):
        config = load_config(f"{folder}/config.yaml", ["retrain.look_back=2", "retrain.warm_start=true"])
        assert [
            retrain(config, f"{folder}/registry", window).current for window in ("2026-01", "2026-02")
        ] == [1, 2]
        with open_registry(f"{folder}/registry") as registry:
            registry.roll_back()
            registry.prune(2)
        assert files.names_in(f"{folder}/registry/models") == ["2", "3"]
        predict(f"{folder}/registry", f"{folder}/new.parquet", f"{folder}/scores.csv", ["shop"])
        scores.append(files.read(f"{folder}/scores.csv"))
    assert scores[0] == scores[1]
    assert len(pd.read_csv(io.BytesIO(scores[0]))) == 3000

    from llp_core.tensors.framework import tf

    for file in files.under(f"{remote}/registry/models/3"):
        files.copy(file.path, file.path.replace(remote, str(tmp_path / "fetched")))
    assert "serving_default" in tf.saved_model.load(str(tmp_path / "fetched/registry/models/3")).signatures


def test_the_command_line_takes_the_store_from_beams_options(store, remote, tmp_path):
    """The environment names the same store with a wrong secret. Training streams."""
    month_rows(1).to_csv(tmp_path / "rows.csv.gz", index=False)
    config = {"data": {"path": "rows.csv.gz"}, "label": {"column": "sold"}, "bags": [{"keys": ["shop"]}]}
    config |= {
        "features": {"categorical": ["kind"]},
        "train": {"method": "genbags", "epochs": 2, "min_steps": 200},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    upload(store, tmp_path, remote)
    command = [sys.executable, "-m", "pipelines", "run", f"{remote}/config.yaml", "--out", f"{remote}/run"]
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    refused = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert refused.returncode == 2
    assert "Forbidden" in refused.stderr
    options = [f"--s3_access_key_id={KEY}", f"--s3_secret_access_key={SECRET}"]
    subprocess.run([*command, *options], env=environment, check=True)
    assert files.read_json(f"{remote}/run/metrics.json")["auc"] > 0.75
    assert SECRET.encode() not in b"".join(files.read(file.path) for file in files.under(f"{remote}/run"))


def test_missing_things_are_named(remote, tmp_path):
    write_months(tmp_path, [1])
    with pytest.raises(InputError, match=r"no file at s3://bucket/.*/2026-01-01\.csv"):
        retrain(
            config_in(tmp_path, f"data.path={remote}/{{window}}.csv", "retrain.every=month"),
            remote,
            "2026-01",
        )
    assert read_index(remote).current is None
    with pytest.raises(InputError, match="no bucket 'other'"):
        files.find("s3://other/rows.csv")


def test_of_many_who_ask_at_once_one_gets_the_lease(remote, short_leases):
    def contend(_):
        start.wait()
        try:
            with locked(remote):
                answered.wait(60)
                return True
        except InputError:
            answered.wait(60)
            return False

    for _ in ("no lease yet", "a released one"):
        start, answered = threading.Barrier(6), threading.Barrier(6)
        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(contend, range(6))) == 1


def test_a_lease_lasts_as_long_as_its_holder(remote, short_leases):
    hold = f"""
import time
from pipelines.storage import lease, lock
lease.RENEW_SECONDS = 0.2
with lock.locked({remote!r}):
    print(flush=True)
    time.sleep(600)"""
    with subprocess.Popen([sys.executable, "-c", hold], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            time.sleep(lease.EXPIRY_SECONDS)
            with pytest.raises(InputError, match="Another genbags command"), locked(remote):
                pass
        finally:
            holder.kill()
    with locked(remote) as confirm:
        confirm()


def test_a_holder_that_stalled_past_its_lease_cannot_move_the_pointer(remote, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)  # over before the first renewal
    with (
        pytest.raises(InputError, match="Another genbags command"),
        open_registry(remote, create=True) as stalled,
    ):
        with open_registry(remote):
            pass
        stalled.index.current = 7
        stalled.save()
    assert read_index(remote).current is None
