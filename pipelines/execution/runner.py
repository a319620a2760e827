"""Running a job on the runner that the Beam options name, with input errors brought back as such."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import apache_beam as beam
import grpc
import joblib
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, TestOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.runners.runner import PipelineResult, PipelineState

from llp_core.errors import InputError
from pipelines import progress
from pipelines.execution.options import DASK, LOCAL, beam_options_from, only_builds, runner_name
from pipelines.execution.phase_by_phase import run_phases
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.scratch import JobEnded, Scratch
from pipelines.execution.single_graph import RESULT, add_phases
from pipelines.progress import LOG
from pipelines.storage import files
from pipelines.storage.beam_internals import cancel, job_id
from pipelines.storage.lock import LOCK, locked


def run_graph(
    build: Callable[[Phases], Outputs],
    folder: str,
    arguments: Sequence[str],
    on_start: Callable[[str], None] = lambda job: None,
) -> Any:
    """Runs the phases that `build` lists, and returns the value of the outputs that it returns.

    Temporary files go to a scratch folder in `folder`. `on_start` is told the id of a remote job.
    A Dataflow template or dry run only builds the job, and gives None.
    """
    options, phases = beam_options_from(arguments), Phases(Scratch.within(folder))
    scratch, runner = phases.scratch, runner_name(options)

    def started(job: str) -> None:
        LOG.info("Started job %s on %s", job, runner.capitalize(), extra={"fields": {"job": job}})
        on_start(job)

    left_to_a_template = False
    try:
        with _interrupted_by(signal.SIGTERM):  # as a scheduler ends a command
            scratch.permit(runner=runner)
            result = build(phases)
            if runner == DASK:
                started(_name_dask_client(options, scratch))
                return run_phases(phases, result, options)
            pipeline = _pipeline(options, arguments)
            add_phases(pipeline, phases, result, has_driver=not only_builds(options))
            if only_builds(options):
                pipeline.run()
                left_to_a_template = not options.view_as(TestOptions).dry_run
                return None
            return _run(pipeline, scratch, None if runner == LOCAL else started)
    finally:
        if not left_to_a_template:
            scratch.close()


def run_graph_alone(build: Callable[[Phases], Outputs], folder: str, arguments: Sequence[str]) -> Any:
    """As `run_graph`, for a job whose temporary `folder` belongs to one output file.

    While the job runs, a second command with the same output is refused.
    """

    def delete_unless_needed() -> None:
        if set(files.names_in(folder)) <= {LOCK}:  # a template's job, launched later, needs its files
            files.delete_folder(folder)

    refusal = "Another genbags command is writing to the same --out. Wait for it, or choose another file."
    with ExitStack() as after_unlocking, locked(folder, refusal):
        after_unlocking.callback(delete_unless_needed)
        after_unlocking.callback(progress.clear)
        for name in set(files.names_in(folder)) - {LOCK}:
            files.delete_folder(files.join(folder, name))  # this stops a job that outlived its driver
        return run_graph(build, folder, arguments)


def _pipeline(options: PipelineOptions, arguments: Sequence[str]) -> beam.Pipeline:
    if runner_name(options) != LOCAL:
        try:
            return beam.Pipeline(options=options)
        except ValueError as error:
            raise InputError(str(error)) from None
    # DirectRunner itself would download Prism, and the other running modes listen on every interface.
    if not any(argument.startswith("--direct_num_workers") for argument in arguments):
        options.view_as(DirectOptions).direct_num_workers = joblib.cpu_count()  # heeds a container's quota
    logging.getLogger(FnApiRunner.__module__).setLevel(logging.ERROR)  # it denies that threads help
    return beam.Pipeline(FnApiRunner(), options)


def _run(pipeline: beam.Pipeline, scratch: Scratch, started: Callable[[str], None] | None) -> Any:
    try:
        with _job_servers_stopped(pipeline.runner):
            running = pipeline.run()
            state = _wait_for_remote(running, started) if started else running.wait_until_finish()
    except Exception:
        with suppress(JobEnded, OSError):
            scratch.raise_first_error()
        raise
    if state != PipelineState.DONE or not files.exists(scratch.path(RESULT)):
        scratch.raise_first_error()
        raise RuntimeError(
            f"The Beam job ended in state {state}, and left no result in {scratch.folder}. Can every worker "
            "reach that folder?"
        )
    return scratch.load(scratch.path(RESULT))


@contextmanager
def _job_servers_stopped(runner: Any) -> Iterator[None]:
    """Beam stops a job server that it started only when Python exits, which an interrupted command skips."""
    with ExitStack() as servers:
        if make := getattr(runner, "default_job_server", None):

            def stopped_later(options: PipelineOptions) -> Any:
                servers.callback((server := make(options)).stop)
                servers.callback(ignore_lost_connections)
                return server

            runner.default_job_server = stopped_later
        yield


@cache
def ignore_lost_connections() -> None:
    """A local worker's thread may still read from a job server that stops, and would print its error."""
    report = threading.excepthook
    threading.excepthook = lambda fault: None if isinstance(fault.exc_value, grpc.RpcError) else report(fault)


def _wait_for_remote(running: PipelineResult, started: Callable[[str], None]) -> str:
    job = job_id(running)
    try:
        # Beam's own handler would stop its job server, which must first pass on the cancellation.
        with _interrupted_by(signal.SIGINT):
            started(job)
            return running.wait_until_finish()
    except KeyboardInterrupt:
        try:
            cancel(running)
            LOG.info("Cancelled job %s", job)
        except Exception as error:
            LOG.warning("Job %s could not be cancelled, and will fail at its next task: %s", job, error)
        raise


def _name_dask_client(options: PipelineOptions, scratch: Scratch) -> str:
    """Dask has no jobs. Its logs and its dashboard know our tasks by the name of their client."""
    from apache_beam.runners.dask.dask_runner import DaskOptions

    dask = options.view_as(DaskOptions)
    dask.name = dask.name or f"genbags-{scratch.folder.rpartition('-')[2]}"
    return dask.name


@contextmanager
def _interrupted_by(number: signal.Signals) -> Iterator[None]:
    """Meanwhile that signal raises KeyboardInterrupt, unless it is being ignored."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(number) == signal.SIG_IGN
    ):
        yield
        return
    earlier = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)
