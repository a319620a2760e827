"""What a job can rely on, whatever its phases do."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import BundleManager, FnApiRunner

from llp_core.errors import InputError
from pipelines.execution import single_graph
from pipelines.execution.phases import Phases
from pipelines.execution.runner import run_graph
from pipelines.execution.scratch import JobEnded, Scratch
from pipelines.prepare import graph, rows
from pipelines.runs.folder import open_run
from pipelines.storage import files
from tests.pipelines.months import month_rows, shop_config
from tests.pipelines.running import prepared_from, saved

TWO_THREADS = ["--direct_num_workers=2"]


@dataclass
class Word:
    text: str

    def merge(self, other):
        return Word(self.text + other.text)


def letters(word):
    return list(word)


def shout(letter):
    return [(Word(letter.upper()), [letter])] if letter != " " else []


def together(*arguments):
    return [arguments]


def test_outputs_come_in_order_and_sums_are_merged_in_it(tmp_path):
    def build(phases):
        each = phases.for_each(["the quick ", "", "brown fox"], letters)
        nothing = phases.merge_each([], shout)
        return phases.once(together, each.seen_as("".join), phases.merge_each(each, shout), nothing).only

    expected = "the quick brown fox", (Word("THEQUICKBROWNFOX"), list("thequickbrownfox")), None
    assert run_graph(build, str(tmp_path), TWO_THREADS) == expected
    assert not list(tmp_path.iterdir())


def refuse(number):
    if number % 7 == 6:
        raise InputError("x" * (100 - number) + f" is wrong in task {number}")
    return [number]


def test_of_many_errors_the_first_in_the_input_is_reported(tmp_path):
    def build(phases):
        return phases.once(together, phases.for_each(range(60), refuse))

    with pytest.raises(InputError, match=r"in task 6$"):
        run_graph(build, str(tmp_path), TWO_THREADS)


def test_a_bundle_that_is_retried_in_the_drivers_process_loses_no_row(tmp_path, monkeypatch):
    """Flink retries so with LOOPBACK workers. The local runner does not, and is made to here."""

    def with_a_retry(*arguments, process=BundleManager.process_bundle, **options):
        with suppress(OSError):
            return process(*arguments, **options)
        return process(*arguments, **options)

    monkeypatch.setattr(BundleManager, "process_bundle", with_a_retry)
    config = shop_config(saved(month_rows(1), tmp_path / "rows.csv"), "data.block_mb=0.01")
    read_block, failed = rows.read_block, []

    def fail_once(task, *arguments):
        if task.index == 2 and not failed:
            failed.append(task)
            raise OSError("The disk did not answer.")
        return read_block(task, *arguments)

    monkeypatch.setattr(rows, "read_block", fail_once)
    accounting = prepared_from(config, tmp_path / "run", "--direct_num_workers=1").summary["rows"]
    assert failed
    assert accounting["used"] + accounting["held_out"] == accounting["total"] == 3000


def write_no_marker(folder, *_):
    return [f"{folder}/prepared.json"]


def test_prepare_fails_if_its_job_leaves_no_marker(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "write_marker", write_no_marker)
    with pytest.raises(FileNotFoundError, match=r"prepared\.json"):
        prepared_from(shop_config(saved(month_rows(1), tmp_path / "rows.csv")), tmp_path / "run")


def finish_elsewhere(*_):
    """As on a worker whose disk is not the driver's."""


def test_a_job_that_ends_well_but_leaves_no_result_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(single_graph, "_finish", finish_elsewhere)
    with pytest.raises(RuntimeError, match="left no result"):
        run_graph(lambda phases: phases.once(together), str(tmp_path), [])


began, replaced = threading.Event(), threading.Event()


def write_late(path):
    began.set()
    replaced.wait(60)
    files.write(path, b"from the earlier job")
    return []


def test_a_job_cannot_write_once_a_later_command_has_its_folder(tmp_path):
    def later_command():
        began.wait(60)
        with open_run(shop_config("rows.csv"), tmp_path):
            files.write(target, b"from the later run")
        replaced.set()

    target = str(tmp_path / "output")
    threading.Thread(target=later_command).start()
    with pytest.raises(JobEnded):
        run_graph(lambda phases: phases.once(write_late, target), str(tmp_path), [])
    assert Path(target).read_bytes() == b"from the later run"


def test_a_job_without_a_driver_leaves_no_scratch_files(tmp_path):
    """As one launched from a template."""
    phases = Phases(Scratch.within(str(tmp_path)))
    phases.scratch.permit()
    result = phases.once(together, phases.merge_each("ab", shout))
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        single_graph.add_phases(pipeline, phases, result, has_driver=False)
    assert not list(tmp_path.iterdir())


def test_a_file_that_the_job_did_not_write_is_not_unpickled(tmp_path):
    ours, path = Scratch(str(tmp_path)), str(tmp_path / "file")
    Scratch(str(tmp_path)).save(path, [1])
    with pytest.raises(RuntimeError, match="not what this job wrote"):
        ours.load(path)
    ours.save(path, [2])
    assert ours.load(path) == [2]
