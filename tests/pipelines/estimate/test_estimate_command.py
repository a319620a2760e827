"""`genbags estimate`, from a run folder to its table and page."""

import hashlib
import logging
import re
import shutil
from functools import partial
from importlib.metadata import version
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from llp_core import limits
from llp_core.errors import InputError
from llp_core.inference.table import Question
from pipelines.cli.app import app
from pipelines.estimate.command import estimate
from pipelines.execution import runner
from pipelines.execution.runner import run_graph
from pipelines.stages.predict import predict
from pipelines.stages.run import run_stage
from tests.folders import RUNS
from tests.pipelines.running import config_for, saved

RELEASED = RUNS / "version-1"
FIGURES = ["rows", "rate", "low", "high", "bound_low", "bound_high", "neighbourhood"]
FEATURES = {"categorical": ["device"], "numeric": ["price"]}


def trained(config, run):
    for stage in ("prepare", "train"):
        run_stage(stage, config, run)
    return run


def table_of(run, by, out, rows=None, **options):
    estimate(run, rows, by, out / "table.csv", **options)
    return pd.read_csv(out / "table.csv", keep_default_na=False)


@pytest.fixture(scope="module")
def visits(shop):
    return shop.assign(note=np.where(shop.week > 3, "=1+1", "<b>\x1b[31m"))


@pytest.fixture(scope="module")
def run(visits, tmp_path_factory):
    """From two overlapping reports, with some groups too small for a bag and some bags held out."""
    folder, bags = tmp_path_factory.mktemp("estimate"), []
    for keys in (["store", "week"], ["page"]):
        report = saved(visits.groupby(keys).bought.sum().reset_index(), folder / f"{keys[0]}.csv")
        bags.append({"keys": keys, "min_size": 5, "report": {"path": str(report), "count": "bought"}})
    rows = saved(visits.drop(columns="bought"), folder / "rows.csv")
    return trained(
        config_for(rows, "train.method=auto", label=None, features=FEATURES, bags=bags), folder / "run"
    )


def test_the_table_holds_the_truth_and_agrees_with_conditioned_scores(run, visits, tmp_path):
    table, by_device = table_of(run, ["device"], tmp_path), visits.groupby("device").bought
    assert list(table) == ["device", "class", *FIGURES, "fragile", "sensitivity", "from_totals"]
    assert table["rows"].tolist() == by_device.size().tolist()
    truth = by_device.mean().to_numpy()
    assert ((table.bound_low < truth) & (truth < table.bound_high)).all()
    assert (abs(table.rate - truth) < table.high - table.low).all() and (table.high - table.low < 0.1).all()
    predict(run, run.parent / "rows.csv", tmp_path / "scores.csv", condition=True)
    scores = pd.read_csv(tmp_path / "scores.csv").score.groupby(visits.device).mean()
    np.testing.assert_allclose(table.rate, scores, atol=0.02)  # it also learns from the held-out bags


@pytest.mark.slow
def test_blocks_change_nothing_and_numbers_sort_by_value(run, visits, tmp_path):
    whole = table_of(run, ["store", "note"], tmp_path)
    assert whole.store.is_monotonic_increasing and whole["rows"].sum() == len(visits)
    blocks = table_of(run, ["store", "note"], tmp_path, overrides=["data.block_mb=0.05"])
    pd.testing.assert_frame_equal(blocks, whole, atol=1e-4)


def test_other_rows_go_by_the_model_alone(run, visits, tmp_path):
    rows = saved(visits[:900].drop(columns=["store", "page"]), tmp_path / "new.csv")
    bands = ["derived.band={from: price, cuts: [2]}"]
    table = table_of(run, ["band"], tmp_path, rows, overrides=bands).sort_values("rate", ascending=False)
    predict(run, rows, tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv").score.groupby(visits.price[:900] >= 2).mean()
    np.testing.assert_allclose(table.rate, scores, atol=1e-5)
    assert (table.bound_low == 0).all() and (table.low < table.rate).all()


def test_the_command_warns_and_keeps_text_as_text(run, tmp_path, caplog):
    (tmp_path / "table.html").write_text("mine")
    arguments = ["estimate", str(run), "--by", "device", "--by", "note", "--out", str(tmp_path / "table.csv")]
    with caplog.at_level(logging.WARNING, "genbags"):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "Labels for a random sample" in caplog.text
    assert "8 lines" in result.stdout and "\x1b" not in result.stdout + "".join(caplog.messages)
    assert "'=1+1" in (tmp_path / "table.csv").read_text()
    page = (tmp_path / "table-2.html").read_text()
    assert (
        page.count("<svg") == 8
        and "&lt;b&gt;" in page
        and "fragile" in page
        and not re.search(r"\bsafe", page)
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["table-2.html", "table.csv", "table.html"]


@pytest.mark.parametrize(("ending", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_figure_of_the_differences(run, tmp_path, ending, start):
    figure = tmp_path / f"figure.{ending}"
    table = table_of(run, ["note", "device"], tmp_path, question=Question(versus="TV"), figure=str(figure))
    others = table.rate[table.device == "tv"].repeat(4).to_numpy()
    np.testing.assert_allclose(table[["difference", "ratio"]].T, [table.rate - others, table.rate / others])
    assert figure.read_bytes().startswith(start)
    if ending == "svg":
        words = " ".join(" ".join(ElementTree.parse(figure).getroot().itertext()).split())
        for part in ("=1+1 / phone", "Bounds", "Neighbourhood estimate", "fragile", "From totals"):
            assert part in words
        assert "in the rate of bought" in words and "Share of the store and week" in words
        assert not re.search(r"\bbag", words)


def test_the_page_names_its_priors_version_and_inputs(run, tmp_path):
    tables = [table_of(run, ["device"], tmp_path, question=Question(doubt=doubt)) for doubt in (0, 2)]
    assert (tables[1].eval("high - low") > tables[0].eval("high - low")).all()
    page = (tmp_path / "table.html").read_text()
    assert "taken to be\n18%, give or take 99%" in page and f"genbags {version('genbags')}" in page
    for path in (run.parent / "rows.csv", run.parent / "store.csv", run / "bags.parquet"):
        assert re.search(f"{path.name}</td>.*\n.*{hashlib.sha256(path.read_bytes()).hexdigest()}", page)
    assert str(run.parent) not in page and "since the run" not in page


def test_shares_among_voters_and_a_subgroup_with_none(tmp_path):
    people = np.random.default_rng(0).integers(50, 400, (30, 2))
    wide = pd.DataFrame(people, columns=["a", "b"]).assign(precinct=range(30), ward=np.arange(30) // 10)
    votes = np.outer(wide.ward > 0, [1, 1]) * (people @ [[0.5, 0.1], [0.1, 0.3]]).astype(int)
    path = saved(wide.assign(Ash=votes[:, 0], Birch=votes[:, 1]), tmp_path / "precincts.csv")
    config = config_for(
        path,
        "train.method=auto",
        "data.stack={columns: [a, b], into: kind}",
        label=None,
        proxy={"column": "kind"},
        features={"categorical": ["kind"]},
        bags=[
            {"keys": ["precinct"], "report": {"path": str(path), "count": ["Ash", "Birch"], "rest": "none"}}
        ],
    )
    run, out = trained(config, tmp_path / "run"), tmp_path / "table.csv"
    path.write_text(path.read_text() + "\n")
    arguments = ["estimate", str(run), "--by", "ward", "--out", str(out), "--figure", str(tmp_path / "a.svg")]
    assert CliRunner().invoke(app, [*arguments, "--among", "Birch", "--among", "Ash"]).exit_code == 0
    table, by_ward = pd.read_csv(out), votes.reshape(3, 10, 2).sum(axis=1)[1:, ::-1]
    assert table["class"].tolist() == ["Birch", "Ash"] * 3 and table.rate[:2].isna().all()
    np.testing.assert_allclose(table.rate[2:], (by_ward / by_ward.sum(axis=1, keepdims=True)).ravel())
    assert table.largest[2:].tolist() == [0, 1, 0, 1]
    page = (tmp_path / "table.html").read_text()
    assert "No row is in these classes" in page and "Written again since the run" in page
    with pytest.raises(
        InputError, match=r"'Oak', which is no class\. The choices are 'Ash', 'Birch', 'none'"
    ):
        estimate(run, None, ["ward"], out, Question(among=["Ash", "Oak"]))


def test_faults_are_named(run, visits, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SUBGROUPS", 1000)
    for message, folder, by, options in (
        ("--by.*devise", run, "devise", {}),
        ("more than 1,000 subgroups", run, "id", {}),
        ("no value of the last column", run, "device", {"question": Question(versus="radio")}),
        ("must end in .png", run, "device", {"figure": str(tmp_path / "figure.txt")}),
        ("without the totals", run / "model", "device", {}),
    ):
        with pytest.raises(InputError, match=message):
            table_of(folder, [by], tmp_path, **options)
    with pytest.raises(InputError, match=r"Add --figure table\.png"):
        estimate(run, None, ["device"], tmp_path / "table.png")
    with pytest.raises(InputError, match="also the input"):
        estimate(run, None, ["device"], run.parent / "rows.csv")


@pytest.mark.parametrize(
    "rewritten",
    [
        lambda rows: rows[:-1],
        lambda rows: rows.replace({"device": {"phone": "mobile"}}),
        lambda rows: rows.assign(price=rows.price.where(rows.index != 7, 1000)),
        lambda rows: rows.assign(device=rows.device.to_numpy()[::-1]),
    ],
    ids=["a row fewer", "a value renamed", "one number changed", "a column in another order"],
)
def test_rows_that_were_rewritten_since_the_run_are_refused(run, visits, tmp_path, rewritten):
    path = saved(rewritten(visits), tmp_path / "rows.csv")
    with pytest.raises(InputError, match=r"have changed since.* in [1-9]"):
        table_of(run, ["note"], tmp_path, overrides=[f"data.path={path}"])


def test_the_same_rows_may_be_sorted_converted_and_given_a_column(run, visits, tmp_path):
    visits.assign(copy=visits.device).sort_values("price").to_parquet(path := tmp_path / "rows.parquet")
    moved = table_of(run, ["copy"], tmp_path, overrides=[f"data.path={path}"])
    assert moved["rows"].tolist() == visits.groupby("device").size().tolist()


def test_a_second_command_with_the_same_out_is_refused_and_the_first_finishes(run, tmp_path, monkeypatch):
    def second_command(*arguments):
        for command in (
            partial(estimate, run, None, ["note"]),
            partial(predict, run, run.parent / "rows.csv"),
        ):
            with pytest.raises(InputError, match="writing to the same --out"):
                command(tmp_path / "table.csv")
        return run_graph(*arguments)

    monkeypatch.setattr(runner, "run_graph", second_command)
    assert "device" in table_of(run, ["device"], tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["table.csv", "table.html"]


def test_a_run_of_format_version_1_works(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    rows, scores = (pd.read_csv(RELEASED / name) for name in ("new_rows.csv", "scores.csv"))
    table = table_of(run, ["device"], tmp_path, RELEASED / "new_rows.csv")
    np.testing.assert_allclose(table.rate, scores.score.groupby(rows.device).mean(), atol=1e-5)
    with pytest.raises(InputError, match=r"--set data.path"):
        table_of(run, ["device"], tmp_path)


@pytest.mark.slow
def test_many_classes_from_labels_in_random_bags_and_a_membership_table(shop, tmp_path):
    visits = shop.assign(tier=np.array(list("abc"))[shop.bought + (shop.price > 3)])
    members = pd.concat(
        [visits[["id"]].assign(bag=visits.store + offset)[::step] for offset, step in ((0, 1), (1, 3))]
    )
    membership = {"path": str(saved(members, tmp_path / "members.csv")), "row": "id", "bag": "bag"}
    config = config_for(
        saved(visits, tmp_path / "rows.csv"),
        label={"column": "tier", "classes": list("abc")},
        features=FEATURES,
        derived={"draw": {"random": 50}},
        bags=[{"membership": membership}, {"keys": ["draw"]}],
    )
    table = table_of(trained(config, tmp_path / "run"), ["device"], tmp_path)
    truth = pd.crosstab(visits.device, visits.tier, normalize="index").stack()
    assert list(zip(table.device, table["class"], strict=True)) == list(truth.index)
    assert ((table.bound_low <= truth.values) & (truth.values <= table.bound_high)).all()
    assert (abs(table.rate - truth.values) < table.high - table.low).all()
