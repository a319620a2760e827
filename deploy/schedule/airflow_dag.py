"""Retrains once for each day, after it has ended, in a Kubernetes pod. Missed days are made up in order.

A run that is triggered by hand takes the day in the parameter `window`, or else the day before.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG, Param
from airflow.sdk.exceptions import AirflowFailException
from airflow.timetables.interval import CronDataIntervalTimetable
from kubernetes import client

IMAGE = "registry.example.com/genbags:0.4.0"
CONFIG, REGISTRY = "s3://my-bucket/config.yaml", "s3://my-bucket/registry"
FIRST_WINDOW = datetime(2026, 3, 1, tzinfo=UTC)
BAD_INPUT, REJECTED = 2, 3
# A run that is triggered by hand may have no logical date, and then has no interval.
DAY = "(dag_run.data_interval_start or dag_run.run_after - macros.timedelta(days=1)) | ds"


class RetrainOperator(KubernetesPodOperator):
    """Does not retry a faulty config, which would hold up later days for hours."""

    def cleanup(self, pod: client.V1Pod, remote_pod: client.V1Pod | None, *rest: Any, **named: Any) -> None:
        try:
            super().cleanup(pod, remote_pod, *rest, **named)
        except Exception as error:
            statuses = remote_pod and remote_pod.status and remote_pod.status.container_statuses
            if any(
                one.state.terminated and one.state.terminated.exit_code == BAD_INPUT for one in statuses or ()
            ):
                raise AirflowFailException(
                    "The config or the input is at fault. See the log above."
                ) from error
            raise


with DAG(
    "genbags_retrain",
    # A plain cron string would make the interval start when the run does, in a day that has just begun.
    schedule=CronDataIntervalTimetable("0 6 * * *", timezone="UTC"),
    start_date=FIRST_WINDOW,
    catchup=True,
    max_active_runs=1,
    params={
        "window": Param(None, type=["null", "string"], format="date", description="The day to train on.")
    },
) as dag:
    RetrainOperator(
        task_id="retrain",
        image=IMAGE,
        cmds=["genbags"],
        arguments=[
            "--log-format=json",
            "retrain",
            CONFIG,
            f"--registry={REGISTRY}",
            "--window={{ params.window or " + DAY + " }}",
        ],
        env_from=[client.V1EnvFromSource(secret_ref=client.V1SecretEnvSource(name="genbags-storage"))],
        container_resources=client.V1ResourceRequirements(requests={"cpu": "2", "memory": "4Gi"}),
        security_context={
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        container_security_context={"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        startup_timeout_seconds=1200,  # a fresh node must first pull some gigabytes
        skip_on_exit_code=REJECTED,  # a rejected model would only be rejected again
        retries=6,  # late data (exit status 4) may still come, and a machine or a store may recover
        retry_delay=timedelta(minutes=30),
        execution_timeout=timedelta(hours=12),
    )
