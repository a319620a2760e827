"""A run says what it left out, and nothing that is untrue of it."""

import logging

import pytest

from pipelines.runs.summary import summarise
from pipelines.stages.run import run_all
from tests.folders import ROOT
from tests.pipelines.running import config_for, prepared_from, saved


def sources(package):
    return [path for path in (ROOT / package).rglob("*") if path.suffix in (".py", ".jinja")]


@pytest.mark.parametrize("key", ["max_size", "min_size"])
def test_a_size_limit_that_leaves_out_many_rows_is_named(shop, tmp_path, key):
    sizes = shop.groupby(["store", "week"]).id.transform("size")
    outside = (sizes > 20 if key == "max_size" else sizes < 100).mean()
    limits = ["bags.0.min_size=1", f"bags.0.{key}={20 if key == 'max_size' else 100}", "evaluate.folds=0"]
    prepared = prepared_from(config_for(saved(shop, tmp_path / "rows.csv"), *limits), tmp_path / "run")
    [warning] = [text for text in prepared.summary["warnings"] if "_size" in text]
    assert warning.startswith(f"bags[0].{key}")
    assert f"leaves out {outside:.0%} of the rows" in warning


def test_a_run_on_single_rows_with_nothing_held_out(shop, tmp_path, caplog):
    settings = ["bags.0.keys=[id]", "bags.0.min_size=1", "evaluate.folds=0", "train.method=auto"]
    with caplog.at_level(logging.INFO, "genbags"):
        run_all(config_for(saved(shop[:300], tmp_path / "rows.csv"), *settings), tmp_path / "run")
    said, page = caplog.text + summarise(str(tmp_path / "run")), (tmp_path / "run/report.html").read_text()
    assert "nothing was held out" in said
    assert "300 bags of one row each" in said
    assert "Every bag has one row" in page
    source = "".join(path.read_text() for package in ("llp_core", "pipelines") for path in sources(package))
    for untrue in (
        "held-out rows",
        "SDP",
        "no more spread than chance",
        "read only their totals",
        "random bags",
    ):
        assert untrue in source, "no message has these words, so their absence shows nothing"
        assert untrue not in said + page
