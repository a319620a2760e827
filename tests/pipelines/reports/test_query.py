"""`report.query`: the manual's recipes, and what a query may not do."""

import base64
import json
import re

import pandas as pd
import pytest
import yaml

from llp_core import limits
from llp_core.errors import InputError
from tests.folders import ROOT
from tests.pipelines.joining import AREAS, CLEAN, HITS, joined, report_text
from tests.pipelines.reports.test_report_exports import each

_SECTION = (ROOT / "docs" / "queries.md").read_text()
RECIPES = {
    title: yaml.safe_load(block)
    for title, block in re.findall(r"(?m)^### (.+)\n(?s:.*?)```yaml\n((?s:.*?))```", _SECTION)
}


def by_recipe(title, folder, text, sizes=AREAS, **settings):
    recipe = RECIPES[title]
    report = {name: value for name, value in recipe["report"].items() if name != "path"}
    return joined(
        folder, text, sizes, recipe["keys"], recipe["report"]["path"], **{"size": None} | report | settings
    )


def test_several_keys_in_one_cell(tmp_path):
    text = "freq,unit,area\\TIME_PERIOD\t2024 \t2025 \n" + each(
        "A,NR,{area}\t1 \t{hits} \nA,PC,{area}\t2 \t3 "
    )
    assert by_recipe("Several keys in one cell", tmp_path, text).ranges == CLEAN


def test_a_column_for_each_year_keeps_its_blank_cells_and_loses_its_notes(tmp_path):
    text = "Visits\n\narea,2024,2025\n" + each("{area},3,{hits}").replace("A02,3", "A02,") + "\nSource: us\n"
    sizes = {f"{area}/{year}": 100 for year in (2024, 2025) for area in AREAS}
    found = by_recipe("A column for each year", tmp_path, text, sizes, hidden_below=3)
    assert list(found.ranges.values()) == [(3, 3), (0, 2), *[(3, 3)] * 18, *CLEAN.values()]
    assert (found.summary["title_lines"], found.summary["note_lines"]) == (1, 1)


@pytest.mark.parametrize("title", ["Vote 2025\n", "Vote 2025;;;;;\n", ""])
def test_a_header_of_several_lines(tmp_path, title):
    header = f"{title}Nr;Place;Voters;;Ash;\n;;First;Second;First;Second\n;;Final;Final;Final;Final\n"
    text = header + each("{area};Place {area};100;100;3;{hits}")
    assert by_recipe("A header of several lines", tmp_path, text).ranges == CLEAN


def test_keys_in_base64_keep_all_128_bits(tmp_path):
    buckets = [0, 1000, 2**64 + 1, 2**127, 2**128 - 1]
    records = [
        {
            "bucket": base64.b64encode(one.to_bytes(one.bit_length() // 8 + (one < 2**127))).decode(),
            "metric": n,
        }
        for n, one in enumerate(buckets)
    ]
    found = by_recipe("Keys in base64", tmp_path, json.dumps(records), dict.fromkeys(map(str, buckets), 9))
    assert found.ranges == {str(bucket): (n, n) for n, bucket in enumerate(buckets)}


def test_keys_as_a_character_for_each_byte(tmp_path):
    buckets = [0, 1369, 0x2041, 0x41A0, 0x0D0A, 0x0100, 2**128 - 1]
    records = [
        {"bucket": one.to_bytes(max(-(-one.bit_length() // 8), 1)).decode("latin-1"), "metric": n}
        for n, one in enumerate(buckets)
    ]
    sizes = dict.fromkeys(map(str, buckets), 9)
    found = by_recipe("Keys as a character for each byte", tmp_path, json.dumps(records), sizes)
    assert found.ranges == {str(bucket): (n, n) for n, bucket in enumerate(buckets)}


def test_leaving_a_line_out(tmp_path):
    found = by_recipe("A line to leave out", tmp_path, report_text(A04=122))
    assert found.ranges == {area: ends for area, ends in CLEAN.items() if area != "A04"}


def test_a_line_for_each_measure(tmp_path):
    text = "area,measure,value\n" + each("{area},Buyers,{hits}\n{area},Visitors,100")
    assert by_recipe("A line for each measure", tmp_path, text).ranges == CLEAN


def test_a_query_reads_parquet(tmp_path):
    pd.DataFrame({"area": list(HITS), "hits": HITS.values(), "n": 100}).to_parquet(
        tmp_path / "report.parquet"
    )
    assert joined(tmp_path, None, name="report.parquet", query="from report").ranges == CLEAN


def test_computed_numbers_have_a_point_whatever_the_file_has(tmp_path):
    text = "area;hits;n\n" + each("{area};{hits}0;1.000,0")
    query = "select area, n, hits::integer / 1000 as share from report"
    found = joined(tmp_path, text, dict.fromkeys(AREAS, 1000), query=query, proportion="share")
    assert found.ranges == {area: (10 * hits, 10 * hits) for area, hits in HITS.items()}


def test_a_query_sees_every_file_with_its_part_and_folder(tmp_path):
    for day, header in ((1, "area,hits"), (2, "AREA,Hits")):
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}" / "part.csv").write_text(f"{header}\nA01,{day}\n")
    paths = {name: str(tmp_path / f"day={day}") for day, name in ((1, "a"), (2, "b"))}
    query = "select _part || day as area, hits from report"
    found = joined(tmp_path, None, {"a1": 5, "b2": 5}, path=paths, size=None, query=query)
    assert found.ranges == {"a1": (1, 1), "b2": (2, 2)}


@pytest.mark.parametrize(
    ("text", "query", "message"),
    [
        (report_text().replace("A20,46,100", "A20,4"), "from report", "line 21: 'A20,4' has 2 cells"),
        (report_text(A05="oops"), "from report", "result for .*report.csv line 5, column 'hits': 'oops'"),
        (report_text(), "select hit from report", r"(?s)report\.query: .*all text, are 'area', 'hits', 'n'"),
        (report_text(), "select area, hits from report", "result for .* has no column 'n'"),
        (report_text(), "from report where area = 'B'", "gives no lines"),
    ],
)
def test_mistakes_are_named(tmp_path, text, query, message):
    with pytest.raises(InputError, match=message):
        joined(tmp_path, text, query=query)


@pytest.mark.parametrize(
    "query",
    [
        "from read_csv('{folder}/report.csv')",
        "from '{folder}/report.csv'",
        "select area, hits, n from report, read_text('{folder}/report.csv')",
        "from glob('{folder}/*')",
        "copy report to '{folder}/copy.csv'",
        "attach '{folder}/copy.db'",
        "set enable_external_access = true",
        "from report; from report",
        "load json",
    ],
)
def test_a_query_reaches_no_file_setting_or_extension(tmp_path, query):
    with pytest.raises(InputError, match=r"report\.query (may read only|must be one SELECT)"):
        joined(tmp_path, report_text(), query=query.format(folder=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["report.csv"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        "select repeat('x', 1900000000) from report",
        "select repeat(area, 300000) from report, range(100000)",
        "select list(range) from range(3000000000)",
    ],
    ids=["one cell", "the result", "the work"],
)
def test_a_query_past_its_memory_is_refused_within_it(tmp_path, query):
    with pytest.raises(InputError, match="bytes of memory, the limit"):
        joined(tmp_path, report_text(), query=query)


def test_a_query_may_end_in_a_semicolon_and_a_comment(tmp_path):
    query = "select *, 'é;é' as note from report; -- as exported; unchanged"
    assert joined(tmp_path, report_text(), query=query).ranges == CLEAN


def test_a_query_is_stopped_at_its_limits(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="over 2,147,483,648 bytes of memory"):
        joined(tmp_path, report_text(), query="from report, range(1000000000000)")
    monkeypatch.setattr(limits, "QUERY_SECONDS", 0.2)
    with pytest.raises(InputError, match=r"ran for over 0\.2 seconds"):
        joined(tmp_path, report_text(), query="select sum(hash(range)) from range(1000000000000)")
