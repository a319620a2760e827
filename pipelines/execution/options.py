"""Beam's options, checked before any work starts."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from apache_beam.io.filesystems import FileSystems
from apache_beam.options import pipeline_options as beam_options
from apache_beam.options.pipeline_options import PipelineOptions

from llp_core.errors import InputError
from pipelines.config.load import suggest
from pipelines.storage import files

LOCAL, DASK = "local", "dask"
_NAMES_OF_LOCAL = ("", "direct", "fnapi", "switchingdirect")


class _Options(PipelineOptions):
    """Keeps its views. Beam builds an argument parser for each, and takes a thousand to build one graph."""

    def view_as(self, cls: Any) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds separate values, so it must not keep these views."""
        return {name: value for name, value in super().__getstate__().items() if name != "_views"}


def beam_options_from(arguments: Sequence[str]) -> PipelineOptions:
    """Checked options. They also configure the file systems, so build them before touching a URI."""
    options = _Options(list(arguments))
    parsers: list[argparse.ArgumentParser] = []
    try:
        if (runner := runner_name(options)) == DASK:
            _register_dask_options()
        known = options.get_all_options(add_extra_args_fn=parsers.append)
    except SystemExit:
        raise InputError(f"Beam does not accept the options {' '.join(arguments)}.") from None
    if runner in (LOCAL, DASK):  # other runners take options that Python does not know
        _refuse_unknown(parsers[0].parse_known_args(list(arguments))[1], known)
    if runner == DASK and not (known["address"] or known["scheduler_file"]):
        raise InputError(
            "DaskRunner needs a cluster: add --dask_client_address=tcp://HOST:8786. On one machine, leave "
            "--runner out."
        )
    setup = options.view_as(beam_options.SetupOptions)
    setup.save_main_session = bool(known["save_main_session"] and "--save_main_session" in arguments)
    if setup.setup_file:
        setup.setup_file = files.absolute(setup.setup_file)
    FileSystems.set_options(options)
    return options


def only_builds(options: PipelineOptions) -> bool:
    template = options.view_as(beam_options.GoogleCloudOptions).template_location
    return bool(template or options.view_as(beam_options.TestOptions).dry_run)


def runner_name(options: PipelineOptions) -> str:
    """`LOCAL`, `DASK`, or another in lower case, such as "flink"."""
    name = options.view_as(beam_options.StandardOptions).runner or ""
    name = name.rpartition(".")[2].lower().removesuffix("runner")
    return LOCAL if name in _NAMES_OF_LOCAL else name


def _register_dask_options() -> None:
    if not find_spec("distributed"):
        raise InputError('DaskRunner needs Dask. In the genbags folder, run: pip install ".[dask]"')
    import_module("apache_beam.runners.dask.dask_runner")


def _refuse_unknown(unknown: Sequence[str], known: dict[str, object]) -> None:
    for argument in unknown:
        names = ["--out", "--set", "--keep", "--dask_client_address", *(f"--{name}" for name in known)]
        hint = suggest(argument.split("=")[0], names)
        if argument.startswith("--dask_") and "address" not in known:
            hint = "It needs --runner=DaskRunner."
        raise InputError(f"Neither genbags nor Beam has the option {argument}. {hint}")
