"""`retrain` in real processes, killed at twenty moments."""

import multiprocessing
import re
import shutil
import signal
from functools import partial

import numpy as np
import pytest

from pipelines.retraining.retrain import retrain
from pipelines.runs.registry import read_index
from pipelines.scoring.stored_model import StoredModel
from tests.pipelines.months import config_in, month_rows, write_month, write_months
from tests.pipelines.retraining.dying import retrain_and_die


def weights(folder):
    return StoredModel.find(str(folder)).load().predictor.weights


def february_until(config, start, name, fatal_change):
    """Retrains in a copy of the registry `start`, in a process that dies just before that change."""
    context = multiprocessing.get_context("forkserver")
    slow_imports = ["llp_core.weights.sdp", "llp_core.encoding.serving", "pipelines.html.run_report"]
    context.set_forkserver_preload(["pipelines.retraining.retrain", *slow_imports])
    registry = shutil.copytree(start, start.with_name(name))
    arguments = config, registry, "2026-02", fatal_change, start.with_name("changes")
    process = context.Process(target=retrain_and_die, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == (0 if fatal_change is None else -signal.SIGKILL)
    return registry


@pytest.mark.slow
def test_a_kill_after_a_restatement_loses_neither_the_model_nor_the_news(tmp_path):
    write_months(tmp_path, [])
    config = config_in(tmp_path)
    for month in (1, 2):
        table = month_rows(month)
        write_month(tmp_path, month, table.assign(sold=table.sold * (table.index % 5 > 0)))
        retrain(config, tmp_path / "short", f"2026-0{month}")
    write_months(tmp_path, [1, 2])

    again = partial(february_until, config, tmp_path / "short")
    whole = again("whole", None)
    expected = {2: weights(tmp_path / "short"), 3: weights(whole)}
    changes = (tmp_path / "changes").read_text().splitlines()
    rereading = [number for number, change in enumerate(changes) if re.search(r"scratch-\w+/bags", change)]
    saving = [number for number, change in enumerate(changes) if "registry.json" in change]
    for moment in (5, rereading[-1], saving[0], saving[0] + 1, saving[-1]):
        registry = again(f"killed-{moment}", moment)
        assert np.array_equal(weights(registry), expected[read_index(str(registry)).current])
        assert retrain(config, registry, "2026-02").current == 3
        assert np.array_equal(weights(registry), expected[3])
        assert read_index(str(registry)).windows == read_index(str(whole)).windows
        assert not list(registry.glob("windows/*/.scratch*"))
    assert [len(record.readings) for record in read_index(str(whole)).windows.values()] == [2, 2]


@pytest.mark.slow
def test_twenty_kills_each_leave_a_current_model_and_a_rerun_that_finishes(tmp_path):
    from llp_core.tensors.framework import tf

    write_months(tmp_path, [1, 2])
    config = config_in(tmp_path, "retrain.warm_start=true", "retrain.keep=1")
    retrain(config, tmp_path / "january", "2026-01")

    february = partial(february_until, config, tmp_path / "january")
    whole = february("whole", None)
    expected = {1: weights(tmp_path / "january"), 2: weights(whole)}
    changes = (tmp_path / "changes").read_text().splitlines()
    # Each change from the gate's verdict into the pruning, and the earlier ones spread evenly.
    verdict = next(number for number, change in enumerate(changes) if "gate.json" in change)
    late = list(range(verdict, len(changes)))[:14]
    moments = [*np.linspace(0, verdict, 20 - len(late), endpoint=False, dtype=int), *late]
    assert len(set(moments)) == 20

    pointers = set()
    for moment in moments:
        registry = february(f"killed-{moment}", moment)
        pointers.add(current := read_index(str(registry)).current)
        assert np.array_equal(weights(registry), expected[current])
        highest = max(int(path.name) for path in (registry / "models").iterdir())
        for version in {current, highest}:
            assert "serving_default" in tf.saved_model.load(str(registry / f"models/{version}")).signatures

        assert retrain(config, registry, "2026-02").current == 2
        assert np.array_equal(weights(registry), expected[2])
        assert [path.name for path in (registry / "models").iterdir()] == ["2"]
        assert [path.name for path in (registry / "windows").iterdir()] == ["2026-02-01"]
    assert pointers == {1, 2}
