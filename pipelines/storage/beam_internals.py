"""The only private names of Beam that genbags uses. Because of them, setup.py pins Beam's minor version."""

from http import HTTPStatus
from typing import Any

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult

_CANCEL_SECONDS = 20
"""Kubernetes kills a pod 30 seconds after SIGTERM."""


def file_system_options() -> PipelineOptions | None:
    """What `FileSystems.set_options` was given, on a worker by Beam itself. Beam has no way to ask for it."""
    return FileSystems._pipeline_options


def job_id(running: PipelineResult) -> str:
    """Dataflow's result tells its id. That of Flink and the other portable runners does not."""
    if uploaded := _uploaded_to_flink(running):
        return uploaded._flink_job_id
    return running.job_id() if hasattr(running, "job_id") else getattr(running, "_job_id", "unknown")


def cancel(running: PipelineResult) -> None:
    """For a jar that it has uploaded to Flink, Beam would send its request to a path that does not exist."""
    if not (uploaded := _uploaded_to_flink(running)):
        running.cancel()
        return
    import requests

    path = f"v1/jobs/{uploaded._flink_job_id}?mode=cancel"
    uploaded.request(requests.patch, path, expected_status=HTTPStatus.ACCEPTED, timeout=_CANCEL_SECONDS)
    uploaded.delete_jar()


def _uploaded_to_flink(running: PipelineResult) -> Any:
    """Under `--flink_submit_uber_jar`, Beam's handle of the job. Its own id for the job is not Flink's."""
    jobs = getattr(getattr(running, "_job_service", None), "_jobs", {})
    return next((job for job in jobs.values() if hasattr(job, "_flink_job_id")), None)
