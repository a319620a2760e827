"""A single row takes a shorter way than a table, and must get the table's score or its error."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import genbags
from llp_core.errors import InputError
from pipelines.api import estimators
from tests.pipelines.running import config_for, saved

FEATURES = {
    "categorical": ["device", "week", "day"],
    "numeric": ["price"],
    "standardised": ["store"],
    "hashed": ["page"],
    "crosses": [["device", "week"]],
}
ODD = [
    None,
    np.nan,
    "",
    "NA",
    "null",
    True,
    3,
    3.0,
    -0.0,
    2.5,
    np.int8(2),
    np.float32(4),
    2**53 + 1,
    10**40,
    np.inf,
    pd.NA,
]
TEXTS = st.sampled_from(
    [*ODD, "phone", " TV ", "tv", "É", "3.0", "003", "page-1", "2 Mar 2026", "01/03/2026", date(2026, 3, 2)]
)
NUMBERS = st.sampled_from([*ODD, "1,200.5", "12%", "$3", "large", Decimal("0.3")]) | st.floats(0, 40).map(
    lambda one: round(one, 2)
)
ROW = {"device": "tv", "week": 3, "day": "2026-03-02", "page": "page-2", "price": 1.5, "store": 7}


@pytest.fixture(scope="module")
def model(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    rows = saved(shop.assign(day="2026-03-0" + shop.week.astype(str)), folder / "rows.csv")
    return genbags.run(config_for(rows, features=FEATURES).model_dump(exclude_unset=True), folder / "run")


def answer(model, X):
    try:
        return model.predict_proba(X)[0, 1]
    except InputError as error:
        return str(error)


@settings(max_examples=120)
@given(st.data())
def test_one_row_scores_as_it_does_in_a_table(model, data):
    names = data.draw(st.lists(st.sampled_from(list(ROW)), min_size=1, max_size=2))
    row = ROW | {name: data.draw(NUMBERS if name in ("price", "store") else TEXTS) for name in names}
    for one, two in ((row, [row, row]), (pd.DataFrame([row]), pd.DataFrame([row, row]))):
        assert answer(model, one) == pytest.approx(answer(model, two), abs=1e-6)


def test_a_number_on_a_cut_falls_in_the_same_bucket(model):
    [cuts] = [encoder.cuts for encoder in model.model_.encoding.slotted if encoder.kind == "buckets"]
    rows = [ROW | {"price": float(f"{cut:.7g}")} for cut in cuts]
    np.testing.assert_allclose(
        [model.predict_proba(row)[0] for row in rows], model.predict_proba(rows), atol=1e-7
    )


def test_ordinary_rows_need_no_table(model, monkeypatch):
    expected = model.predict_proba([ROW, ROW])[:1]
    monkeypatch.delattr(estimators, "arrow_table")
    for given_as in (
        ROW,
        [ROW],
        pd.DataFrame([ROW]),
        pa.Table.from_pylist([ROW]),
        ROW | {"price": "1.5", "unused": [1]},
    ):
        np.testing.assert_allclose(model.predict_proba(given_as), expected, atol=1e-7)
