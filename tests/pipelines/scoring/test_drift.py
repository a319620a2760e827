"""`predict` names a column that is unlike the training rows', and no other."""

import re

import numpy as np
import pandas as pd
import pytest

import genbags
from llp_core.encoding.drift import BLANK, rises
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.folders import REGISTRIES
from tests.pipelines.running import config_for, saved

FEATURES = {
    "categorical": ["device", "id"],
    "numeric": ["price", "week", "often_blank"],
    "standardised": ["age"],
    "hashed": ["page"],
}


@pytest.fixture(scope="module")
def rows(shop):
    random = np.random.default_rng(1)
    often_blank = np.where(random.random(len(shop)) < 0.7, np.nan, random.lognormal(0, 3, len(shop)))
    return shop.assign(age=random.normal(40, 12, len(shop)).round(), often_blank=often_blank)


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    run_all(config_for(saved(rows[:4000], folder / "rows.csv"), features=FEATURES), folder / "run")
    return folder / "run"


def named(caplog):
    return re.findall(r"training rows: ('\w+' is [a-z ]+) in \d", caplog.text)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"week": 6}, []),
        ({"week": 7}, []),
        ({"price": lambda rows: rows.price * 100}, ["'price' is far out of range"]),
        ({"price": lambda rows: rows.price / 100}, ["'price' is far out of range"]),
        ({"age": lambda rows: rows.age * 12}, ["'age' is far out of range"]),
        ({"price": np.nan, "page": None}, ["'page' is blank", "'price' is blank"]),
        ({"often_blank": np.nan}, ["'often_blank' is blank"]),
        ({"device": lambda rows: rows.device.replace("phone", "mobile")}, ["'device' is rare or unseen"]),
    ],
)
def test_a_loaded_model_names_the_column(run, rows, caplog, change, expected):
    genbags.load(run / "model").predict_proba(rows[4000:].assign(**change))
    assert named(caplog) == expected


def test_the_command_names_it_across_blocks(run, rows, caplog, tmp_path):
    path = saved(rows[4000:].assign(price=rows.price * 100, device=""), tmp_path / "new.csv")
    predict(run, path, tmp_path / "scores.csv", overrides=["data.block_mb=0.02"])
    assert named(caplog) == ["'device' is blank", "'price' is far out of range"]
    assert "'device' is blank in 100% of the rows, up from 0%" in caplog.text


def test_a_few_rows_like_the_training_rows_raise_no_alarm(run, rows, caplog):
    model = genbags.load(run)
    for first in range(4000, 4500, 5):
        model.predict_proba(rows[first : first + 5])
    assert named(caplog) == []


@pytest.mark.parametrize(("rows", "warns"), [(1, False), (2, False), (3, True)])
def test_three_rows_are_enough_for_a_column_that_was_never_blank(rows, warns):
    assert bool(list(rises({BLANK: {"x": 0.0}}, {BLANK: {"x": 1.0}}, rows))) == warns


def test_a_model_that_kept_no_figures_still_names_a_gross_change(caplog):
    released = REGISTRIES / "version-3"
    model, table = genbags.load(released / "registry"), pd.read_csv(released / "rows/2026-03.csv")
    model.predict_proba(table)
    model.predict_proba(table.assign(size=table["size"] * 100, kind=None))
    assert named(caplog) == ["'kind' is blank", "'size' is far out of range"]
