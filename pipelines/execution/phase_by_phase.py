"""A job's phases one after another, each as a separate Beam pipeline, for a Dask cluster.

Beam's DaskRunner silently drops side inputs, reshuffles and branches, but it runs `Create | Map` well. So
Dask schedules the tasks of a phase, and moves those of a lost worker. Their arguments and outputs pass
through the scratch folder. Phases of one call run on the driver.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from pipelines.execution.phases import ONLY_TASK, Keyed, Outputs, Phase, Phases
from pipelines.execution.scratch import Scratch
from pipelines.progress import LOG

_READERS = 8


def run_phases(phases: Phases, result: Outputs, options: PipelineOptions) -> Any:
    scratch = phases.scratch
    outputs: dict[int, list[Keyed]] = {}
    for phase in phases.all:
        read = {number: outputs[number] for number in phase.reads}
        if phase.tasks is None:
            outputs[phase.number] = phase.run(ONLY_TASK, scratch, read)
        else:
            tasks = outputs[phase.tasks.phase] if isinstance(phase.tasks, Outputs) else list(phase.tasks)
            outputs[phase.number] = _run_on_dask(phase, tasks, read, scratch, options) if tasks else []
        scratch.raise_first_error()
    return result.resolve(outputs)


def _run_on_dask(
    phase: Phase, tasks: list[Keyed], read: dict[int, list[Keyed]], scratch: Scratch, options: PipelineOptions
) -> list[Keyed]:
    from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner

    LOG.info("  %s: %s on Dask", phase.name, f"{len(tasks):,} tasks" if len(tasks) > 1 else "1 task")
    folder = scratch.path("phases", f"{phase.number}-{phase.name}")
    scratch.save(f"{folder}/tasks", (phase, tasks, read))
    dask = options.view_as(DaskOptions)
    if not (dask.npartitions or dask.partition_size):
        dask.partition_size = 1  # by default one worker would get 128 tasks

    pipeline = beam.Pipeline(DaskRunner(), options)
    settings = options.get_all_options(drop_default=True)
    _ = pipeline | beam.Create(range(len(tasks))) | beam.Map(_run_task, folder, scratch, settings)
    try:
        running: Any = pipeline.run()
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers: {error}") from None
    with closing(running.client):  # the scheduler cancels the tasks of a client that leaves
        running.wait_until_finish()
    with ThreadPoolExecutor(_READERS) as readers:
        by_task = readers.map(scratch.load, (f"{folder}/{index}" for index in range(len(tasks))))
        return [output for own in by_task for output in own]


def _run_task(index: int, folder: str, scratch: Scratch, settings: dict[str, Any]) -> None:
    _use_options(settings)
    phase, tasks, read = scratch.load_once(scratch.load, f"{folder}/tasks")
    scratch.save(f"{folder}/{index}", phase.run(tasks[index], scratch, read))


_options_in_use: list[dict[str, Any]] = []


def _use_options(settings: dict[str, Any]) -> None:
    """Other runners give the job's options to a worker's file systems themselves."""
    if _options_in_use != [settings]:
        FileSystems.set_options(PipelineOptions([], **settings))
        _options_in_use[:] = [settings]
