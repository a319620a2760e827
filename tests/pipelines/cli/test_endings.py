"""However a command ends, it prints no traceback and leaves none of the user's rows in TMPDIR."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml

from llp_core.errors import InputError
from pipelines.execution import single_graph
from pipelines.execution.phases import Outputs
from pipelines.execution.scratch import Scratch
from pipelines.storage.temporary import own_temporary_folder
from tests.folders import ROOT
from tests.pipelines.running import SHOP, saved

# The command waits at its first write, so the signal finds rows in its temporary folder.
WAITING = """
import time
from pipelines.cli import app
from pipelines.storage import files
write = files.write
def write_and_wait(path, content):
    write(path, content)
    time.sleep(100)
files.write = write_and_wait
app.main()
"""


@pytest.fixture
def command(shop, tmp_path):
    saved(shop, tmp_path / "rows.csv")
    saved(shop.groupby("store").bought.sum().reset_index(name="sales"), tmp_path / "report.csv")
    bags = [{"keys": ["store"], "report": {"path": "report.csv", "count": "sales"}}]
    for name, config in {"labelled": SHOP, "reported": SHOP | {"bags": bags}}.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.dump(config | {"data": {"path": "rows.csv"}}))
    (tmp_path / "tmp").mkdir()

    def start(arguments, program=("-m", "pipelines"), **options):
        environment = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(ROOT)}
        line = [sys.executable, *program, *arguments.split()]
        return subprocess.Popen(
            line, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True, **options
        )

    return start


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        ("init rows.csv --report report.csv", signal.SIGTERM),
        ("check reported.yaml", signal.SIGHUP),
        ("plan labelled.yaml", signal.SIGKILL),
    ],
)
def test_a_signal_leaves_no_files_past_the_next_command(command, tmp_path, arguments, number):
    def default_hangup():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with command(arguments, ("-c", WAITING), preexec_fn=default_hangup) as process:
        while not any(path.is_file() for path in (tmp_path / "tmp").rglob("*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    if number == signal.SIGKILL:
        assert list((tmp_path / "tmp").iterdir())
        command("schema", stdout=subprocess.DEVNULL).communicate()
    else:
        assert process.returncode == 130
    assert not list((tmp_path / "tmp").iterdir())


def test_only_the_folders_of_dead_commands_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("genbags-command-dead", "genbags-notes"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rows").touch()
    (tmp_path / "genbags-command-link").symlink_to(tmp_path / "genbags-notes")
    with own_temporary_folder():
        running = Path(tempfile.mkdtemp())
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        with own_temporary_folder():
            assert running.is_dir()
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "genbags-command-link",
        "genbags-notes",
        "rows",
    ]


@pytest.mark.slow
def test_the_limit_on_a_files_size_gives_a_message(command):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = command("run labelled.yaml --out run", preexec_fn=limit)
    printed = process.communicate()[1]
    assert (process.returncode, "Traceback" in printed) == (1, False), printed
    assert "ulimit -f" in printed


def test_bad_input_fails_no_step_of_a_job_that_has_a_driver(tmp_path):
    """A portable runner's worker prints the traceback of any step that raises."""
    (scratch := Scratch.within(str(tmp_path))).permit()
    scratch.record("0", InputError("line 3 is malformed"))
    single_graph._finish(None, scratch, Outputs(0), True, [])
    assert not Path(scratch.path(single_graph.RESULT)).exists()
    with pytest.raises(InputError, match="line 3"):
        single_graph._finish(None, scratch, Outputs(0), False, [])
