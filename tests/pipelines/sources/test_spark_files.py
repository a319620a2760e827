"""Files and folders as Spark, Databricks and pandas write them, and times by the week or the month."""

import json
from datetime import date, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llp_core.encoding.times import WEEKDAYS
from llp_core.errors import InputError
from pipelines.config.sections import Data, Derived
from pipelines.sources.blocks import read_block
from pipelines.sources.planning import plan_serially
from pipelines.sources.requests import rows_source
from pipelines.sources.source import Request, list_files
from tests.pipelines.reading import read_rows


def as_spark_writes(cell):
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"' if set(cell) & set('",\\\n') else cell


@given(st.lists(st.text('ab",\\\n', min_size=1, max_size=6), min_size=1, max_size=200))
def test_any_escaped_cell_is_read_back(tmp_path_factory, cells):
    folder = tmp_path_factory.mktemp("spark")
    lines = [f"{number},{as_spark_writes(cell)},x\n" for number, cell in enumerate(cells * 3)]
    (folder / "rows.csv").write_text("n,cell,end\n" + "".join(lines))
    read = read_rows(folder / "rows.csv", folder, verbatim=["cell"], escape="\\", block_mb=0.001)
    assert read["cell"] == cells * 3


@pytest.mark.parametrize("cell", ['55" TV', 'a 55"', 'say "a", or "b"', '{"a":"b"}'])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_an_escape_that_is_not_stated_is_named(tmp_path, cell, delimiter):
    (tmp_path / "rows.csv").write_text(
        f"n{delimiter}cell\n" + f"1{delimiter}a\n" * 50 + f"2{delimiter}{as_spark_writes(cell)}\n"
    )
    with pytest.raises(InputError, match=r"line 52 escapes a quote with a backslash.*data\.escape"):
        read_rows(tmp_path / "rows.csv", tmp_path, texts=["cell"])


def test_a_backslash_before_a_doubled_or_closing_quote_is_text(tmp_path):
    cells = ["C:\\a,b\\", '{"a":"b\\"c"}', 'x\\"']
    pd.DataFrame({"n": [1, 2, 3], "cell": cells}).to_csv(tmp_path / "rows.csv", index=False)
    assert read_rows(tmp_path / "rows.csv", tmp_path, texts=["cell"])["cell"] == cells


def databricks_log(folder, names, removed=()):
    (folder / "_started_2").touch()
    (folder / "_committed_1").write_text(json.dumps({"added": list(removed), "removed": []}))
    (folder / "_committed_2").write_text(json.dumps({"added": names, "removed": list(removed)}))


def stream_log(folder, names, removed=()):
    (folder / "_spark_metadata").mkdir(exist_ok=True)
    records = [{"path": f"file:///elsewhere/day=1/{name}", "action": "add"} for name in (*names, *removed)]
    records += [{"path": f"file:///elsewhere/day=1/{name}", "action": "delete"} for name in removed]
    (folder / "_spark_metadata" / "9.compact").write_text("\n".join(["v1", *map(json.dumps, records)]))


@pytest.mark.parametrize("removed", [(), ("part-9.csv",)], ids=["failed", "replaced"])
@pytest.mark.parametrize(("log", "above"), [(databricks_log, "rows/day=1"), (stream_log, "rows")])
def test_a_part_that_the_commit_log_does_not_list_is_refused(tmp_path, log, above, removed):
    (folder := tmp_path / "rows/day=1").mkdir(parents=True)
    for number in (0, 1):
        (folder / f"part-{number}.csv").write_text(f"a,b\n{number},x\n")
    log(tmp_path / above, ["part-0.csv", "part-1.csv"], removed)
    assert read_rows(tmp_path / "rows", tmp_path, numbers=["a"])["a"] == [0, 1]
    (folder / "part-9.csv").write_text("a,b\n0,x\n")
    for path in ("rows", "rows/*/*.csv"):
        with pytest.raises(InputError, match=r"part-9\.csv is not listed in the commit log.*Remove the 1"):
            read_rows(tmp_path / path, tmp_path, numbers=["a"])


@pytest.mark.parametrize(
    ("columns", "name"),
    [(["a", "b"], "rows.csv"), (["a"], "rows.csv"), (["a", "b"], "rows.json"), (["a", "b"], "rows.xlsx")],
)
def test_a_row_of_blank_cells_is_scored_in_its_place(tmp_path, columns, name):
    frame = pd.DataFrame(dict.fromkeys(columns, (None, "x", None, None, "y")))
    write = {"csv": frame.to_csv, "xlsx": frame.to_excel}.get(name.partition(".")[2])
    write(tmp_path / name, index=False) if write else frame.to_json(
        tmp_path / name, orient="records", lines=True
    )
    data = Data(path=str(tmp_path / name))
    source = rows_source("data", data, Request({"a": "features"}, keeps_blank_rows=True), str(tmp_path))
    (task,) = plan_serially(list_files(data, "data"), source)
    assert read_block(task, source).columns.texts["a"].strings().to_pylist() == ["", "x", "", "", "y"]


def derived(folder, cells, **rule):
    pd.DataFrame({"time": cells, "n": 1}).to_csv(folder / "rows.csv", index=False)
    rules = {"part": Derived.model_validate({"from": "time"} | rule)}
    return read_rows(folder / "rows.csv", folder, texts=["part"], derived=rules)["part"]


DAYS = [date(2023, 12, 20) + timedelta(days) for days in range(80)]


@pytest.mark.parametrize("weekday", range(7))
def test_a_week_is_named_by_its_first_or_last_day(tmp_path, weekday):
    for setting, step in (("week_starts", -1), ("week_ends", 1)):
        near = ([day + timedelta(step * days) for days in range(7)] for day in DAYS)
        expected = [str(next(day for day in week if day.weekday() == weekday)) for week in near]
        assert derived(tmp_path, DAYS, take="week", **{setting: WEEKDAYS[weekday]}) == expected


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_the_last_instant_of_a_month_is_in_that_month_in_any_unit(tmp_path, unit):
    counts = pd.to_datetime(["2024-03-01", "2026-01-01"]).as_unit(unit).astype("int64")
    cells = [*counts, *(counts - 1)]
    assert derived(tmp_path, cells, take="year_month", unit=unit) == [
        "2024-03-01",
        "2026-01-01",
        "2024-02-01",
        "2025-12-01",
    ]
    with pytest.raises(InputError, match=f"Set `unit: {unit}`"):
        derived(tmp_path, cells, take="date", unit="us" if unit != "us" else "ms")
