"""The DAG under real Airflow, which starts its pods on a real API server."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

from pipelines.runs.registry import read_index
from tests.deploy.cluster import Node, write_day
from tests.deploy.test_deployment import DEPLOY
from tests.folders import ROOT
from tests.pipelines.servers import DEPLOYED, installed

pytestmark = DEPLOYED


def test_a_promoted_a_rejected_a_late_and_a_restated_day(cluster, bucket, tmp_path):
    namespace, answers, log = cluster.restricted_namespace("airflow"), tmp_path / "answers", tmp_path / "log"
    (dags := tmp_path / "airflow/dags").mkdir(parents=True)
    dag = shutil.copy(DEPLOY / "schedule/airflow_dag.py", dags)
    connection = {"kube_config_path": str(cluster.kubeconfig), "namespace": namespace}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "AIRFLOW_HOME": str(dags.parent),
        "AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps({"conn_type": "kubernetes", "extra": connection}),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
        "SCARF_ANALYTICS": "false",
        "KUBECONFIG": str(cluster.kubeconfig),
    }
    python, node = installed("airflow-*/bin/python"), Node(cluster, namespace, bucket)

    def run(at, **order):
        """The task's state, and the window and exit status of each pod."""
        runs.append(at)
        before = len(node.ran)
        print(json.dumps({"at": f"{at}T06:00:00+00:00"} | order), file=airflow.stdin, flush=True)

        def has_ended():
            assert airflow.poll() is None, log.read_text()[-5000:]
            return answers.exists() and len(json.loads(answers.read_text())) > len(runs)

        node.run_until(has_ended)
        pods = [
            (pod["spec"]["containers"][0]["args"][-1][-10:], status) for pod, status, _ in node.ran[before:]
        ]
        return json.loads(answers.read_text())[-1], pods

    with ExitStack() as stack:
        options = {"env": environment, "cwd": tmp_path, "stdout": stack.enter_context(log.open("w"))}
        subprocess.run(
            [python, "-m", "airflow", "db", "migrate"], check=True, stderr=subprocess.STDOUT, **options
        )
        command, runs = [python, "-P", ROOT / "tests/deploy/run_dag.py", dag, answers], []
        airflow = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
        )
        stack.callback(airflow.kill)

        write_day(bucket, "2026-03-01")
        assert run("2026-03-02") == ("success", [("2026-03-01", 0)])
        assert json.loads(answers.read_text())[0] == [1, "2026-03-01", "2026-03-02"]
        write_day(bucket, "2026-03-02", arrived=0.5)
        assert run("2026-03-03") == ("skipped", [("2026-03-02", 3)])

        write_day(bucket, "2026-03-02")
        assert run("2026-03-03", by_hand=True) == ("success", [("2026-03-02", 0)])
        assert "have changed since they were used" in node.ran[-1][2]

        node.after_each = lambda _: write_day(bucket, "2026-03-03")
        assert run("2026-03-04") == ("success", [("2026-03-03", 4), ("2026-03-03", 0)])

        (bucket / "config.yaml").write_text("data: [")
        assert run("2026-03-09", by_hand=True, params={"window": "2026-03-05"}) == (
            "failed",
            [("2026-03-05", 2)],
        )

    index = read_index(str(bucket / "registry"))
    assert [one.outcome for one in index.attempts] == ["promoted", "rejected", "promoted", "promoted"]
    assert node.ran[0][0]["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2", "memory": "4Gi"}
