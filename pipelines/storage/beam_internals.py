"""The only private names of Beam that genbags uses. Because of them, setup.py pins Beam's minor version."""

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult


def file_system_options() -> PipelineOptions | None:
    """What `FileSystems.set_options` was given, on a worker by Beam itself. Beam has no way to ask for it."""
    return FileSystems._pipeline_options


def job_id(running: PipelineResult) -> str:
    """Dataflow's result tells its id. That of Flink and the other portable runners does not."""
    return running.job_id() if hasattr(running, "job_id") else getattr(running, "_job_id", "unknown")
