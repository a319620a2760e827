"""Running a graph on the runner that the Beam options name, with input errors brought back as such."""

import logging
import os
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.runners.runner import PipelineResult, PipelineState

from llp_core.errors import InputError
from pipelines.config.load import suggest
from pipelines.execution.steps import Scratch, local_job
from pipelines.storage import files

_LOCAL_RUNNERS = ("", "direct", "fnapi", "switchingdirect")


class _Options(beam_options.PipelineOptions):
    """Keeps its views. Beam builds an argument parser for each, and takes a thousand to build one graph."""

    def view_as(self, cls: Any) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views or views[cls]._all_options is not self._all_options:  # a copy has its own values
            views[cls] = super().view_as(cls)
        return views[cls]


def beam_options_from(arguments: Sequence[str]) -> beam_options.PipelineOptions:
    """Checked options. They also configure the file systems, so build them before touching a URI."""
    options = _Options(list(arguments))
    try:
        known = options.get_all_options()
    except SystemExit:
        raise InputError(f"Beam does not accept the options {' '.join(arguments)}.") from None
    if _runner_name(options) == "dask":
        raise InputError(
            "DaskRunner silently drops branches of a graph. Use the default runner, Flink or Dataflow."
        )
    if _runner_name(options) in _LOCAL_RUNNERS:  # other runners take options that Python does not know
        _refuse_unknown(arguments, known)
    setup = options.view_as(beam_options.SetupOptions)
    setup.save_main_session = bool(known["save_main_session"] and "--save_main_session" in arguments)
    if setup.setup_file:
        setup.setup_file = files.absolute(setup.setup_file)
    FileSystems.set_options(options)
    return options


def run_graph(
    build: Callable[[beam.Pipeline, Scratch], object], folder: str, arguments: Sequence[str]
) -> PipelineResult:
    """Builds and runs a graph whose temporary files go to a folder of their own in `folder`.

    A Dataflow template or dry run only builds the job; the caller then finds no output yet.
    """
    options = beam_options_from(arguments)
    scratch = Scratch(files.join(folder, f".scratch-{uuid.uuid4().hex[:8]}"))
    if _runner_name(options) in _LOCAL_RUNNERS:
        # DirectRunner itself would download Prism, and the other running modes listen on every interface.
        direct = options.view_as(beam_options.DirectOptions)
        if not any(argument.startswith("--direct_num_workers") for argument in arguments):
            direct.direct_num_workers = (
                len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
            )
        logging.getLogger(FnApiRunner.__module__).setLevel(logging.ERROR)  # it denies that threads help
        pipeline = beam.Pipeline(FnApiRunner(), options)
    else:
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise InputError(str(error)) from None
    build(pipeline, scratch)
    if only_builds(options):
        return pipeline.run()
    try:
        with local_job(scratch):
            result = pipeline.run()
            if (state := result.wait_until_finish()) != PipelineState.DONE:
                raise RuntimeError(f"The Beam job ended in state {state}.")
    except Exception as error:
        raise scratch.recorded_error() or error from None
    finally:
        files.delete_folder(scratch.folder)
    return result


def only_builds(options: beam_options.PipelineOptions) -> bool:
    template = options.view_as(beam_options.GoogleCloudOptions).template_location
    return bool(template or options.view_as(beam_options.TestOptions).dry_run)


def _runner_name(options: beam_options.PipelineOptions) -> str:
    name = options.view_as(beam_options.StandardOptions).runner or ""
    return name.rpartition(".")[2].lower().removesuffix("runner")


def _refuse_unknown(arguments: Sequence[str], known: dict[str, object]) -> None:
    parser = beam_options._BeamArgumentParser(allow_abbrev=False)
    for subclass in {cls.__name__: cls for cls in beam_options.PipelineOptions.__subclasses__()}.values():
        subclass._add_argparse_args(parser)
    for argument in parser.parse_known_args(list(arguments))[1]:
        names = ["--out", "--set", "--keep", *(f"--{name}" for name in known)]
        raise InputError(
            f"Neither genbags nor Beam has the option {argument}. {suggest(argument.split('=')[0], names)}"
        )
