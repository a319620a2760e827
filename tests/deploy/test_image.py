"""Commands in the built image. `make test-image` builds it and says how to enter it."""

import os
import shlex
import subprocess

import pytest

from pipelines.runs.registry import read_index
from tests.deploy.cluster import write_day

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("IMAGE_CONTAINER" not in os.environ, reason="`make test-image` runs these"),
]


def in_image(*command, options=()):
    line = [*shlex.split(os.environ["IMAGE_RUN"]), *options, os.environ["IMAGE_CONTAINER"], "--", *command]
    return subprocess.run(line, capture_output=True, text=True)


def test_the_image_runs_as_a_user_and_holds_every_entry_point():
    assert in_image("id", "-u").stdout == "65532\n"
    assert "-worker_pool" in in_image("/opt/apache/beam/boot", "--help").stderr
    assert in_image("dask", "worker", "--help").returncode == 0


def test_retrain_in_the_image(bucket):
    bucket.chmod(0o777)
    command, mount = (
        ["genbags", "retrain", "/data/config.yaml", "--registry=/data/registry"],
        ["-v", f"{bucket}:/data"],
    )
    write_day(bucket, "2026-03-01")
    write_day(bucket, "2026-03-02", arrived=0.5)
    done = [in_image(*command, f"--window=2026-03-0{day}", options=mount) for day in (1, 2, 3)]
    assert [one.returncode for one in done] == [0, 3, 4], [one.stderr for one in done]
    assert read_index(str(bucket / "registry")).current == 1
    assert (bucket / "registry/registry.json").stat().st_uid == 65532
