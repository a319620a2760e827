"""SIGTERM under the shipped Job's options, on real Flink. An endless job stands in for Beam's runner."""

import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.deploy.test_deployment import manifests
from tests.folders import ROOT
from tests.pipelines.execution.test_flink import flink_cluster
from tests.pipelines.months import month_rows, shop_config
from tests.pipelines.running import saved
from tests.pipelines.servers import DEPLOYED, installed, wait_for

pytestmark = DEPLOYED


def stand_in_jar(folder):
    source, libraries = Path(__file__).with_name("FlinkPipelineRunner.java"), installed("flink/*/pyflink/lib")
    subprocess.run(
        ["javac", "-proc:none", "-cp", f"{libraries}/*", "-d", folder / "classes", source], check=True
    )
    subprocess.run(["jar", "cf", folder / "runner.jar", "-C", folder / "classes", "."], check=True)
    return folder / "runner.jar"


def test_sigterm_cancels_the_flink_job_whose_id_was_logged(tmp_path):
    config, log = tmp_path / "config.yaml", tmp_path / "log"
    config.write_text(
        shop_config(saved(month_rows(1), tmp_path / "rows.csv")).model_dump_json(exclude_unset=True)
    )
    [container] = manifests("flink/job.yaml")[0]["spec"]["template"]["spec"]["containers"]
    with flink_cluster(tmp_path / "flink") as (_, port), log.open("w") as output:
        places = {
            "s3://my-bucket": tmp_path,
            "genbags-rest:8081": f"127.0.0.1:{port}",
            "/opt/genbags/flink-job-server.jar": stand_in_jar(tmp_path),
        }
        arguments = [
            re.sub("|".join(places), lambda found: str(places[found[0]]), one) for one in container["args"]
        ]

        def flink(path):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return json.load(direct.open(f"http://127.0.0.1:{port}/{path}"))

        driver = subprocess.Popen([sys.executable, "-m", "pipelines", *arguments], cwd=ROOT, stderr=output)
        try:
            wait_for(lambda: "Started job" in log.read_text() or driver.poll() is not None)
            [job] = re.findall(r"Started job (\w+)", log.read_text())
            wait_for(lambda: flink(f"jobs/{job}")["state"] == "RUNNING")
            driver.terminate()
            assert driver.wait(60) == 130
        finally:
            driver.kill()
        assert f"Cancelled job {job}" in log.read_text()
        assert wait_for(lambda: flink(f"jobs/{job}")["state"] == "CANCELED")
        assert flink("jars")["files"] == []
