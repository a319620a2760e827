"""The `prepare` stage on the driver: decide whether it must run, run its graph, record its accounting."""

from typing import Any

from llp_core.errors import InputError
from llp_core.reports.reconciliation import in_columns, statement
from pipelines.config.load import with_paths
from pipelines.config.schema import Config
from pipelines.execution.options import beam_options_from, only_builds
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.runner import run_graph
from pipelines.execution.shuffle import Shuffle
from pipelines.prepare import graph
from pipelines.prepare.assemble import Assembly, with_bag_records
from pipelines.prepare.finish import write_marker
from pipelines.prepare.inputs import Inputs
from pipelines.prepare.job import Extras, Job
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs.contents import any_differ, checksum
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.layout import BAGS, MARKER, PREPARED_FILES, ROWS, SHARD_FOLDERS, SHARD_NAME, WEIGHTS
from pipelines.runs.migrations import current_fingerprints, current_settings
from pipelines.runs.records import Manifest
from pipelines.storage import files


def prepare(run: Run, force: bool = False, extras: Extras | None = None) -> Prepared | None:
    """None if the Beam options only build the job, as for a Dataflow template."""
    config, extras = run.config, extras or Extras(run.config.method.needs_row_labels)
    inputs = Inputs.of(config)
    layout = inputs.check(config)
    wanted = {"settings": _settings_fingerprint(config), **_inputs_fingerprints(run, inputs)}
    prepared = Prepared.open(run.folder)
    if prepared and not force and _is_made_from(prepared, wanted) and _has(prepared, extras.row_labels):
        run.manifest["inputs"] = inputs.fingerprints()
        LOG.info("prepare: up to date")
        prepared = _recorded(run, prepared)
        builds_only = only_builds(beam_options_from(run.beam_arguments))
        return add_bag_records(run, prepared) if extras.bag_records and not builds_only else prepared

    LOG.info("prepare: reading %s", _size_of(inputs))
    run.manifest |= Manifest(inputs=inputs.fingerprints(), date_order=layout.dates, rows=None, bags=None)
    with run.stage("prepare", "-".join(wanted.values())):
        files.delete(map(run.path, (*PREPARED_FILES, WEIGHTS)))  # the marker first
        for folder in SHARD_FOLDERS:
            files.delete_matching(run.path(folder), SHARD_NAME)
        marker = run_graph(
            lambda phases: graph.build(
                phases, Job(config, run.folder, phases.scratch, extras), inputs, wanted
            ),
            run.folder,
            run.beam_arguments,
            run.record_job,
        )
    if not marker:
        run.manifest["stages"]["prepare"] = {"state": "submitted"}
        run.save()
        return None
    prepared = Prepared(run.folder, files.read_json(marker))
    rows, groupings = prepared.summary["rows"], prepared.summary["groupings"]
    fates = ", ".join(
        f"{count:,.12g} {fate.replace('_', ' ')}" for fate, count in rows.items() if count and fate != "total"
    )
    LOG.info(
        "prepare: %s bags from %s rows: %s",
        f"{sum(one['bags'] for one in groupings):,}",
        f"{rows['total']:,}",
        fates,
    )
    if lines := prepared.summary.get("unweighted_rows"):
        message = "prepare: those figures are sums of weights, over %s rows of which %s have weight 0"
        LOG.info(message, f"{lines['total']:,}", f"{lines['zero_weight']:,}")
    for index, grouping in enumerate(groupings):
        if "report" in grouping:
            entries = in_columns(statement(grouping["report"], run.config.is_amount))
            LOG.info("bags[%d].report:\n%s", index, "\n".join(entries))
    for warning in prepared.summary["warnings"]:
        LOG.warning(warning)
    return _recorded(run, prepared)


def add_bag_records(run: Run, prepared: Prepared, kind: str = BAGS) -> Prepared:
    """Writes the bags' records, unless they are there already.

    They are made from the stored rows, so the input is not needed.
    """
    if prepared.shards(kind):
        return prepared
    LOG.info("prepare: gathering the stored rows into %s/", kind)
    rows = {shard.name: shard.size for shard in prepared.shards(ROWS)}
    shuffle = Shuffle.plan(rows, max(rows.values()) * prepared.summary["overlap"], run.folder)

    def build(phases: Phases) -> Outputs:
        summary = with_bag_records(
            phases, prepared.summary, Assembly(run.folder, phases.scratch, shuffle, kind)
        )
        return phases.once(write_marker, run.folder, summary).only

    if not (marker := run_graph(build, run.folder, run.beam_arguments)):
        raise InputError("Training waits for the bags' records, so it cannot be a template or a dry run.")
    return Prepared(run.folder, files.read_json(marker))


def require_prepared(run: Run) -> Prepared:
    """For a later stage that runs alone, perhaps on a machine that cannot reach the input."""
    prepared, cure = Prepared.open(run.folder), "Run `genbags prepare` first."
    if not prepared:
        raise InputError(f"{run.path(MARKER)} is missing, so `prepare` has not finished there. {cure}")
    stored = prepared.summary["fingerprints"]
    if stored["settings"] != _settings_fingerprint(run.config):
        raise InputError(f"The bags in {run.folder} were made with other settings. {cure}")
    if not _has(prepared, run.config.method.needs_row_labels):
        raise InputError(f"{run.config.train.method} needs output that `prepare` writes only for it. {cure}")
    try:
        inputs = Inputs.of(run.config)
    except InputError:
        return _recorded(run, prepared)
    if not _is_made_from(prepared, _inputs_fingerprints(run, inputs)):
        raise InputError(f"The input has changed since the bags in {run.folder} were made. {cure}")
    return _recorded(run, prepared)


def _recorded(run: Run, prepared: Prepared) -> Prepared:
    """Updates the manifest from the marker, which a job may have written after its driver ended."""
    settings = run.config.model_dump(exclude_unset=True)
    if (as_prepared := current_settings(settings, prepared.summary.get("format_version", 1))) != settings:
        run.config = Config.model_validate(as_prepared)
    entry = run.manifest["stages"].get("prepare", {})
    run.manifest["stages"]["prepare"] = entry | {"state": "done", "fingerprint": prepared.fingerprint}
    run.manifest |= {"rows": prepared.summary["rows"], "bags": prepared.summary["groupings"]}
    run.manifest["labelled_rows"] = prepared.summary.get("labelled_rows", 0)
    run.manifest.pop("unweighted_rows", None)
    if "unweighted_rows" in prepared.summary:
        run.manifest["unweighted_rows"] = prepared.summary["unweighted_rows"]
    run.save()
    return prepared


def _has(prepared: Prepared, row_labels: bool) -> bool:
    return prepared.summary["extras"]["row_labels"] or not row_labels


def _settings_fingerprint(config: Config) -> str:
    """A fingerprint of the settings that shape the bags.

    Defaults are left out, so that a new setting invalidates nothing.
    """
    sections = {
        "data",
        "derived",
        "features",
        "bags",
        "proxy",
        "seed",
        *(["label"] if config.reads_labels else []),
    }
    settings = config.model_dump(mode="json", include=sections, exclude_defaults=True)
    folds = config.hold_out and (config.hold_out, config.evaluate.folds, config.evaluate.fold)
    return fingerprint(_without_folders(settings), folds, config.classes or config.link)


def _without_folders(settings: Any) -> Any:
    """The same files may be mounted elsewhere on another machine."""
    return with_paths(settings, files.name_of)


def _inputs_fingerprints(run: Run, inputs: Inputs) -> dict[str, str]:
    """Moved files keep these fingerprints. Other files with the same names, sizes and times get new ones."""
    found: list[Any] = inputs.fingerprints()
    fingerprints = {
        "inputs": fingerprint(_without_folders(found)),
        "content": checksum([(file["path"], file["size"]) for file in found]),
    }
    earlier = run.manifest.get("inputs", [])
    if _without_folders(earlier) == _without_folders(found) and any_differ(
        (old["path"], new["path"], new["size"], new["modified"])
        for old, new in zip(earlier, found, strict=True)
    ):
        fingerprints["place"] = fingerprint(found)  # the checksum's sample may miss the difference
    return fingerprints


def _is_made_from(prepared: Prepared, wanted: dict[str, str]) -> bool:
    return current_fingerprints(prepared.summary["fingerprints"], wanted).items() >= wanted.items()


def _size_of(inputs: Inputs) -> str:
    names = files.name_of(inputs.rows[0].path) if len(inputs.rows) == 1 else f"{len(inputs.rows):,} files"
    return f"{names} ({sum(file.size for file in inputs.rows) / 1e6:,.1f} MB)"
