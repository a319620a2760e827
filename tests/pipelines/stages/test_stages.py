"""What reruns, what is kept, and what is refused."""

import json
import logging
import shutil

import pytest

from llp_core.errors import InputError
from pipelines.runs.folder import open_run
from pipelines.runs.layout import RUN
from pipelines.stages import train
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all, run_stage
from tests.pipelines.running import config_for, saved


@pytest.fixture(scope="module")
def finished(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for stage in ("prepare", "solve", "train", "evaluate"):
        rows = folder / "rows.csv"
        run_stage(stage, config_for(rows if rows.exists() else saved(shop, rows)), folder / "run")
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    """The rows and the run, moved as if to another machine."""
    shutil.copytree(finished, tmp_path / "moved")
    return tmp_path / "moved" / "rows.csv", tmp_path / "moved" / "run"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("overrides", "kept"),
    [
        ([], ["prepare", "train", "evaluate"]),
        (["solve.balance=false"], ["prepare", "train", "evaluate"]),
        (["train.penalty=3"], ["prepare"]),
        (["bags.0.min_size=6"], []),
    ],
)
def test_a_changed_setting_reruns_just_the_stages_it_affects(copy, caplog, overrides, kept):
    rows, run = copy
    with caplog.at_level(logging.INFO, "genbags"):
        run_all(config_for(rows, *overrides), run)
    assert [line.partition(":")[0] for line in caplog.messages if line.endswith("up to date")] == kept
    assert {
        stage["state"] for stage in json.loads((run / "manifest.json").read_text())["stages"].values()
    } == {"done"}


def test_a_failed_solve_stops_only_the_methods_that_need_it(copy):
    rows, run = copy
    with pytest.raises(InputError, match="no W makes these bags isotropic"):
        run_all(config_for(rows, "solve.mode=exact", "train.method=genbags"), run)
    assert run_all(config_for(rows, "solve.mode=exact"), run)["auc"] > 0.75
    assert not (run / "weights.json").exists()


def test_a_checkpoint_that_outlived_its_training_is_cleared(copy):
    rows, run = copy
    (run / "checkpoint-0123456789abcdef.npz").touch()
    run_all(config_for(rows), run)
    assert not list(run.glob("checkpoint-*"))


def test_changed_input_is_never_served_from_stale_bags(copy, shop):
    rows, run = copy
    saved(shop[:3000], rows)
    with pytest.raises(InputError, match="The input has changed"):
        run_stage("train", config_for(rows), run)
    (run / "bags" / "notes.txt").write_text("mine")
    run_stage("prepare", config_for(rows, "bags.0.distributions.count=2"), run)
    assert json.loads((run / "manifest.json").read_text())["rows"]["total"] == 3000
    assert sorted(path.name for path in (run / "bags").iterdir()) == [
        "000-00000.tfrecord",
        "001-00001.tfrecord",
        "notes.txt",
    ]
    with pytest.raises(InputError, match="no model trained with these settings"):
        run_stage("evaluate", config_for(rows, "bags.0.distributions.count=2"), run)


def test_later_stages_need_no_input_and_the_same_seed_gives_the_same_model(copy):
    rows, run = copy
    metrics = (run / "metrics.json").read_text()
    rows.unlink()
    for stage in ("train", "evaluate"):
        run_stage(stage, config_for(rows), run, force=True)
    assert (run / "metrics.json").read_text() == metrics
    with pytest.raises(InputError, match="made with other settings"):
        run_stage("train", config_for(rows, "seed=1"), run)


def test_a_failed_rerun_leaves_the_earlier_model_whole(copy, tmp_path, monkeypatch):
    rows, run = copy
    model = contents(run / "model")
    predict(run, rows, tmp_path / "before.csv")
    with pytest.raises(InputError, match="no bags"):
        run_all(config_for(rows, "bags.0.min_size=9999"), run)
    monkeypatch.setattr(train.Scorer, "to_bytes", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_all(config_for(rows, "features.buckets=3"), run)
    predict(run, rows, tmp_path / "after.csv")
    assert contents(run / "model") == model
    assert (tmp_path / "after.csv").read_text() == (tmp_path / "before.csv").read_text()


@pytest.mark.parametrize(
    ("state", "damage"),
    [
        ("truncated", lambda content: content[:-9]),
        ("corrupt", lambda content: content[:40] + b"\xff" * 4 + content[44:]),
    ],
)
@pytest.mark.parametrize(("kind", "method"), [("rows", "joint"), ("bags", "genbags")])
def test_a_damaged_shard_is_named(copy, state, damage, kind, method):
    rows, run = copy
    run_stage("prepare", config_for(rows), run)
    shard = sorted((run / kind).iterdir())[-1]
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=f"{shard.name} is {state}"):
        run_stage("train", config_for(rows, "train.penalty=1", f"train.method={method}"), run)


def test_two_runs_cannot_share_a_folder(copy):
    rows, run = copy
    with open_run(config_for(rows), run), pytest.raises(InputError, match="Another genbags command"):
        run_all(config_for(rows), run)


@pytest.mark.parametrize("name", ["metrics.json", "manifest.json", "model/weights.bin"])
def test_files_that_are_not_ours_are_left_alone(copy, tmp_path, name):
    (tmp_path / "mine" / name).parent.mkdir(parents=True)
    (tmp_path / "mine" / name).write_text("{}")
    with pytest.raises(InputError, match="Choose another folder"):
        run_all(config_for(copy[0]), tmp_path / "mine")
    assert (tmp_path / "mine" / name).read_text() == "{}"


def test_a_newer_format_is_refused(copy, tmp_path):
    rows, run = copy
    (run / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        run_all(config_for(rows), run)
    with pytest.raises(InputError, match="format version 99"):
        predict(run, rows, tmp_path / "scores.csv")


def twin(rows, shop, folder):
    """Another file with the name, size and time of `rows`: one label differs."""
    folder.mkdir()
    other = saved(
        shop.assign(bought=shop.bought.mask(shop.index == 3000, 1 - shop.bought)), folder / rows.name
    )
    shutil.copystat(rows, other)
    assert other.stat().st_size == rows.stat().st_size
    return other


@pytest.mark.parametrize("told_by", ["checksum", "the earlier files"])
def test_other_files_of_the_same_name_size_and_time_are_a_change(copy, shop, tmp_path, told_by):
    rows, run = copy
    manifest, marker = (json.loads((run / name).read_text()) for name in ("manifest.json", "prepared.json"))
    if told_by == "checksum":
        manifest["inputs"][0]["path"] = "/gone/rows.csv"
    else:
        marker["fingerprints"].pop("content", None)  # as in format version 1
    (run / "manifest.json").write_text(json.dumps(manifest))
    (run / "prepared.json").write_text(json.dumps(marker))
    run_stage("solve", config_for(rows), run)
    other = config_for(twin(rows, shop, tmp_path / "other"))
    with pytest.raises(InputError, match="The input has changed"):
        run_stage("train", other, run)
    run_stage("prepare", other, run)
    with pytest.raises(InputError, match="no model trained"):
        run_stage("evaluate", other, run)


def test_another_evaluation_file_of_the_same_name_size_and_time_is_a_change(copy, shop, tmp_path):
    rows, run = copy
    losses = [
        run_all(config_for(rows, "evaluate.hold_out=rows", f"evaluate.path={path}"), run)["log_loss"]
        for path in (rows, twin(rows, shop, tmp_path / "other"))
    ]
    assert losses[0] != losses[1]


@pytest.mark.parametrize(
    ("name", "has_checksums"),
    [
        ("assets.extra/genbags.npz", True),
        ("variables/variables.data-00000-of-00001", False),
        pytest.param("saved_model.pb", True, marks=pytest.mark.slow),
        pytest.param("saved_model.pb", False, marks=pytest.mark.slow),
    ],
)
def test_a_damaged_model_is_trained_again(copy, caplog, name, has_checksums):
    rows, run = copy
    if not has_checksums:  # as in format version 1
        manifest = json.loads((run / "manifest.json").read_text())
        manifest["stages"]["train"].pop("checksums", None)
        (run / "manifest.json").write_text(json.dumps(manifest))
    whole = (run / "model" / name).read_bytes()
    (run / "model" / name).write_bytes(whole[: len(whole) // 2])
    run_all(config_for(rows), run)
    assert "damaged" in caplog.text
    assert (run / "model" / name).stat().st_size > 0.9 * len(whole)


def test_the_layout_knows_every_file_of_a_run(finished):
    assert [name for name in contents(finished / "run") if not RUN.owns(str(name))] == []
