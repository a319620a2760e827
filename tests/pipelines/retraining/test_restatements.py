"""Reports that are short at first and restated later, on synthetic months with a known truth."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import genbags
from llp_core.errors import InputError
from pipelines.cli.app import app
from pipelines.retraining.retrain import retrain
from pipelines.runs.registry import read_index
from pipelines.stages.predict import predict
from tests.folders import REGISTRIES
from tests.pipelines.months import config_in, month_rows, write_month, write_months

pytestmark = pytest.mark.slow
ROWS = 8000


def deliver(folder, month, part=1.0):
    """Later deliveries of a month hold all the sales of earlier ones."""
    table = month_rows(month, ROWS)
    is_in = np.random.default_rng(100 + month).random(ROWS) < part
    write_month(folder, month, table.assign(sold=table.sold * is_in))


def outcome(folder, month, *overrides, **options):
    found = retrain(config_in(folder, *overrides), folder / "registry", f"2026-{month:02}", **options)
    return "repeated" if found.repeated else found.attempt.outcome


def served(folder):
    """The current model's mean score over the true rate, on rows that no window holds."""
    table = month_rows(99, 30_000)
    table.to_csv(folder / "new.csv", index=False)
    predict(folder / "registry", folder / "new.csv", folder / "scores.csv")
    return pd.read_csv(folder / "scores.csv").score.mean() / table.sold.mean()


def levels(folder):
    windows = read_index(str(folder / "registry")).windows
    return {int(name[5:7]): record.level[0] for name, record in windows.items() if record.level}


@pytest.fixture(scope="module")
def short_week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    write_months(folder, [])
    seen = []
    for month, part in enumerate((1, 0.8, 0.63, 0.5), 1):
        deliver(folder, month, part)
        seen.append((outcome(folder, month, "train.method=auto"), served(folder)))
    return folder, seen


@pytest.fixture
def folder(short_week, tmp_path):
    """Months 1 and 2 were promoted, and 3 and 4 rejected."""
    return shutil.copytree(short_week[0], tmp_path / "copy")


def test_shorter_and_shorter_reports_do_not_ratchet_the_level_down(short_week):
    folder, seen = short_week
    assert [one for one, _ in seen] == ["promoted", "promoted", "rejected", "rejected"]
    assert [level for _, level in seen] == pytest.approx([1, 0.8, 0.8, 0.8], abs=0.04)
    assert levels(folder) == pytest.approx({1: 1, 2: 0.8, 3: 0.63, 4: 0.5}, abs=0.04)


def test_the_same_command_trains_a_restated_window_again(folder, caplog):
    os.utime(folder / "sold/2026-04.csv")
    assert outcome(folder, 4) == "repeated"
    deliver(folder, 4)
    assert outcome(folder, 4) == "promoted"
    assert "The files of 2026-04-01 have changed since they were used" in caplog.text
    assert "it had given 50% at age 0" in caplog.text
    assert "set bags[0].report.arrived to [0.5]" in caplog.text
    assert served(folder) == pytest.approx(1, abs=0.04)
    assert outcome(folder, 4) == "repeated"
    deliver(folder, 5)
    assert outcome(folder, 5) == "promoted"

    listed = CliRunner().invoke(app, ["registry", "list", str(folder / "registry")]).stdout.splitlines()
    short, restated = map(float, listed[4].split()[-2:])
    assert (short, restated) == pytest.approx((0.5 / 0.8, 1 / 0.8), abs=0.05)


def test_a_return_to_the_past_level_is_no_excess(folder):
    assert outcome(folder, 4, "retrain.max_shortfall=null", force=True) == "promoted"
    assert served(folder) == pytest.approx(0.5, abs=0.04)
    deliver(folder, 5)
    assert outcome(folder, 5) == "promoted"


def test_a_restated_older_window_corrects_the_history_and_stays_a_backfill(folder, caplog):
    deliver(folder, 2)
    deliver(folder, 3)
    assert outcome(folder, 4) == "rejected"  # it is trained again, since the gate rested on both
    assert "The files of 2026-02-01, 2026-03-01 have changed" in caplog.text
    assert levels(folder) == pytest.approx({1: 1, 2: 1, 3: 1, 4: 0.5}, abs=0.04)
    assert outcome(folder, 4) == "repeated"
    assert not list((folder / "registry/windows").glob("*/.scratch*"))
    deliver(folder, 5)
    assert outcome(folder, 5) == "promoted"
    assert (outcome(folder, 3), read_index(str(folder / "registry")).current_model.window) == (
        "backfilled",
        "2026-05-01",
    )


def test_files_that_are_gone_are_unchanged_and_unreadable_ones_leave_the_history(folder, caplog):
    (folder / "sold/2026-03.csv").unlink()
    assert outcome(folder, 4) == "repeated"
    (folder / "sold/2026-01.csv").write_text("shop,sold\n1,many\n2,3\n")
    deliver(folder, 5)
    assert outcome(folder, 5) == "promoted"
    assert "2026-01-01 cannot be read" in caplog.text
    assert set(levels(folder)) == {2, 3, 4, 5}


def test_a_restatement_with_swapped_classes_is_caught_on_the_window_before(folder):
    write_month(folder, 2, month_rows(2, ROWS, sign=-1))
    assert outcome(folder, 2) == "rejected"


def test_a_first_window_that_was_short_is_no_bar_to_its_own_restatement(tmp_path):
    write_months(tmp_path, [])
    for part in (0.5, 1):
        deliver(tmp_path, 1, part)
        assert outcome(tmp_path, 1) == "promoted"
    assert served(tmp_path) == pytest.approx(1, abs=0.04)


def test_an_accepted_change_starts_a_new_history(folder):
    assert outcome(folder, 4, accept_change=True) == "promoted"
    deliver(folder, 5, 0.5)
    assert outcome(folder, 5) == "promoted"


@pytest.mark.parametrize("look_back", [1, 3])
def test_with_a_list_by_age_every_day_serves_the_true_level(tmp_path, look_back):
    write_months(tmp_path, [])
    settings = "bags.0.report.arrived=[0.5, 0.63, 0.8]", f"retrain.look_back={look_back}"
    settings += ("retrain.tolerance=1",)  # on 20 short bags, chance alone can make a candidate seem worse
    for month in range(1, 5):
        for age, part in enumerate((0.5, 0.63, 0.8, 1)[:month]):
            if (month - age, age) != (2, 2):  # the publisher once fails to restate a month
                deliver(tmp_path, month - age, part)
        assert outcome(tmp_path, month, *settings) == "promoted"
        assert served(tmp_path) == pytest.approx(1, abs=0.05)
    assert levels(tmp_path) == pytest.approx(dict.fromkeys(range(1, 5), 1), abs=0.07)


def test_with_a_number_for_each_day_every_day_serves_the_true_level(tmp_path, caplog):
    write_months(tmp_path, [])
    for month, part in enumerate((1, 0.8, 0.63, 0.5), 1):
        if month == 4:
            deliver(tmp_path, 3)
        deliver(tmp_path, month, part)
        # A candidate has less to learn from than the current model had, so it may lose on accuracy.
        outcome(tmp_path, month, f"bags.0.report.arrived={part}", "train.method=auto")
        gate = json.loads((tmp_path / f"registry/windows/2026-0{month}-01/gate.json").read_text())
        assert not any(check["sees_real_change"] and not check["passed"] for check in gate["checks"])
        assert served(tmp_path) == pytest.approx(1, abs=0.05)
    assert "cannot hold for the restated 2026-03-01" in caplog.text
    assert levels(tmp_path) == pytest.approx(dict.fromkeys(range(1, 5), 1), abs=0.07)


def test_a_query_that_names_its_columns_runs_on_each_window(tmp_path):
    write_months(tmp_path, [1, 2])
    query = "bags.0.report.query=SELECT shop, sum(sold::int) AS sold FROM report GROUP BY shop"
    assert outcome(tmp_path, 2, query, "retrain.look_back=2") == "promoted"
    bags = pd.read_parquet(tmp_path / "registry/windows/2026-02-01/bags.parquet")
    assert (len(bags), bags.low.str[0].sum()) == (200, month_rows(1).sold.sum() + month_rows(2).sold.sum())
    with pytest.raises(InputError, match="Select that column too"):
        outcome(tmp_path, 2, f"{query}, _part", force=True)


@pytest.mark.parametrize(("version", "found"), [(1, "repeated"), (2, "promoted"), (3, "promoted")])
def test_a_released_registry_notices_a_restatement_if_it_kept_a_checksum(tmp_path, version, found):
    folder = shutil.copytree(REGISTRIES / f"version-{version}", tmp_path / "released")
    report = pd.read_csv(folder / "sold/2026-02.csv")
    report.assign(sold=report.sold - (report.sold > 8)).to_csv(folder / "sold/2026-02.csv", index=False)
    assert outcome(folder, 2) == found
    outcome(folder, 3, "retrain.max_regression=null")
    gate = json.loads((folder / "registry/windows/2026-03-01/gate.json").read_text())
    assert "at the median level of 2 past windows" in gate["checks"][-1]["tested"]
    assert gate["checks"][-1]["error"] == pytest.approx(1, abs=0.1)


def test_the_gate_and_the_intervals_take_late_counts_that_are_noisy_and_hidden(tmp_path):
    write_months(tmp_path, [])
    report = "bags.0.report.noise={laplace: 2}", "bags.0.report.hidden_below=12"
    for month, part in enumerate((1, 0.5), 1):
        deliver(tmp_path, month, part)
        table = pd.read_csv(path := tmp_path / f"sold/2026-0{month}.csv")
        noisy = (table.sold + np.random.default_rng(month).laplace(0, 2, len(table))).round()
        table.assign(sold=noisy.where(noisy >= 12)).to_csv(path, index=False)
        settings = f"bags.0.report.arrived={part}", "train.method=auto", "retrain.tolerance=1"
        assert outcome(tmp_path, month, *report, *settings) == "promoted"
    assert (noisy < 12).mean() > 0.1
    assert (levels(tmp_path)[2], served(tmp_path)) == pytest.approx((1, 1), abs=0.07)
    rates = genbags.load(tmp_path / "registry/windows/2026-02-01").estimate(by="kind", level=0.99)
    truth = month_rows(2, ROWS).groupby("kind").sold.mean()[rates.kind].to_numpy()
    assert np.all((rates.low < truth) & (truth < rates.high) & (rates.high - rates.low < 0.45))
