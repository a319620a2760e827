"""The manifests against a real API server and its controllers, under Pod Security "restricted"."""

import copy
from datetime import UTC, datetime, timedelta

import pytest

from pipelines.runs.registry import read_index
from tests.deploy.cluster import Node, write_day
from tests.deploy.test_deployment import DEPLOY, manifests
from tests.pipelines.servers import DEPLOYED, wait_for

pytestmark = DEPLOYED
APPLY = "apply", "--validate=strict", "--warnings-as-errors", "-f", "-"


def test_every_manifest_applies_at_once_and_every_pod_is_admitted(cluster):
    namespace = cluster.restricted_namespace("everything")
    every = [one for path in sorted(DEPLOY.rglob("*.yaml")) for one in manifests(path)]
    cluster.kubectl(*APPLY, "-n", namespace, given=[one for one in every if one["kind"] != "FlinkDeployment"])
    # A Dask scheduler, its eight workers and its driver, Flink's driver, and four trainers.
    assert wait_for(lambda: len(cluster.get(namespace, "pods")) == 15)


def test_flinks_pods_are_admitted_as_the_operator_would_merge_them(cluster):
    namespace, session = cluster.restricted_namespace("flink"), manifests("flink/session.yaml")[0]["spec"]
    job_manager = copy.deepcopy(session["podTemplate"])
    job_manager["spec"]["containers"][0]["image"] = session["image"]
    task_manager, own = copy.deepcopy(job_manager), session["taskManager"]["podTemplate"]
    main, *sidecars = own["spec"]["containers"]
    assert main == {"name": job_manager["spec"]["containers"][0]["name"]}
    task_manager["metadata"], task_manager["spec"]["containers"][1:] = own["metadata"], sidecars
    cluster.kubectl(*APPLY, "-n", namespace, given=[job_manager, task_manager])
    assert sorted(len(pod["spec"]["containers"]) for pod in cluster.get(namespace, "pods")) == [1, 2]


def test_the_server_refuses_a_misspelt_key_and_a_pod_that_may_be_root(cluster):
    namespace = cluster.restricted_namespace("faulty")
    [misspelt], [as_root] = manifests("schedule/cronjob.yaml"), manifests("dask/job.yaml")
    misspelt["spec"]["timezone"] = misspelt["spec"].pop("timeZone")
    del as_root["spec"]["template"]["spec"]["securityContext"]
    for faulty, cause in ((misspelt, "spec.timezone"), (as_root, "runAsNonRoot")):
        done = cluster.kubectl(*APPLY, "-n", namespace, given=[faulty], check=False)
        assert (done.returncode, cause in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("fault", "statuses", "end"), [("late", [4, 0], "Complete"), ("typo", [2], "Failed")]
)
def test_the_cron_job_retries_late_data_but_not_a_typo(cluster, bucket, fault, statuses, end):
    namespace, [cron_job] = cluster.restricted_namespace(fault), manifests("schedule/cronjob.yaml")
    if fault == "typo":
        (bucket / "config.yaml").write_text(
            (bucket / "config.yaml").read_text().replace("tolerance", "tolerence")
        )
    cluster.kubectl(*APPLY, "-n", namespace, given=[cron_job])
    cluster.kubectl("create", "job", "now", "--from=cronjob/genbags-retrain", "-n", namespace)

    def arrive(_):
        today = datetime.now(UTC).date()
        for day in (today - timedelta(days=1), today):  # midnight may pass before the next try
            write_day(bucket, day)

    def conditions():
        [job] = cluster.get(namespace, "jobs")
        return {one["type"] for one in job["status"].get("conditions", ())} & {"Complete", "Failed"}

    node = Node(cluster, namespace, bucket, arrive)
    assert node.run_until(conditions) == {end}
    assert [status for _, status, _ in node.ran] == statuses
    assert fault == "typo" or read_index(str(bucket / "registry")).current == 1
