"""`genbags init --report` on publishers' exports, and `genbags check`."""

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from llp_core.errors import InputError
from pipelines.cli import console
from pipelines.cli.app import app
from pipelines.drafting.draft import draft_config
from tests.pipelines.joining import AREAS, CLEAN, HITS, joined, report_text
from tests.pipelines.reports.test_report_exports import EXPORTS, each, in_blocks

ROWS = "region,area,kind\n" + "".join(
    f"{'north' if area < 'A11' else 'south'},{area},{'ab'[row < 2 * hits]}\n"
    for area, hits in HITS.items()
    for row in range(100)
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console, "start_logging", lambda *_, **__: None)  # it would outlast the test
    (tmp_path / "rows.csv").write_text(ROWS)
    return tmp_path


def drafted(folder, text, **stated):
    (folder / "report.csv").write_text(text)
    config = yaml.safe_load(draft_config("rows.csv", ["report.csv"], stated={"report": stated}).text)
    del config["bags"][0]["report"]["path"]
    return config["bags"][0]["report"]


@pytest.mark.parametrize("export", EXPORTS)
def test_the_draft_for_an_export_needs_no_edit(folder, export):
    assert joined(folder, None, **drafted(folder, EXPORTS[export][0])).ranges == CLEAN


COUNTED = {"count": "hits", "size": "n"}
LONG = {"count": "hits", "class_column": "choice", "classes": ["no", "yes"]}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("area,choice,hits\n" + each("{area},yes,{hits}\n{area},no,{misses}"), LONG),
        (
            "area,choice,mode,hits\n"
            + each("{area},yes,mail,{hits}\n{area},no,mail,0\n{area},no,polls,{misses}"),
            LONG | {"sum_over": ["mode"]},
        ),
        ("area,choice,hits\n" + each("{area},yes,{hits}\n{area},no,50"), LONG | {"rest": "other"}),
        (
            "area,sex,hits\n"
            + each(lambda area, hits: f"{area},F,{hits - 3}\n{area},M,3\n{area},Both,{hits}"),
            {"count": "hits", "sum_over": ["sex"]},
        ),
        (
            "area,device,hits,n\n" + each("{area},phone,{hits},50\n{area},desktop,1,50"),
            COUNTED | {"sum_over": ["device"]},
        ),
        (
            "region,area,hits,n\n" + in_blocks(lambda region, area, first: f"{region * first},{area},7,100"),
            COUNTED | {"fill_down": ["region"]},
        ),
        (report_text(A05=-666666666), COUNTED | {"markers": {"-666666666": "unknown"}}),
        (report_text(header="area,hits,n\n,550,2000", A01=""), COUNTED | {"markers": {"": "0"}}),
        (
            '"area" "y" "Freq"\n' + each('"{area}a" "{area}" "0" {misses}\n"{area}b" "{area}" "1" {hits}'),
            {"count": "Freq", "class_column": "y", "classes": ["0", "1"]},
        ),
        (
            "STATE,LEAID,area,COHORT,ALL_RATE\n" + each("12,0100005,{area},100,{hits}"),
            {"percent": "ALL_RATE", "size": "COHORT"},
        ),
        (report_text(A01=10.37, A02=13.63), COUNTED | {"fractional": True}),
        (report_text(lambda hits: hits / 100, "area,percent,n"), {"proportion": "percent", "size": "n"}),
        (
            report_text(
                lambda hits: f"{hits // 5 * 5}-{hits // 5 * 5 + 4}", "area,pct,n", A01="LE10", A02="PS"
            ),
            {"percent": "pct", "size": "n"},
        ),
        (
            "area,yes,no\n" + each(lambda area, hits: f"{area},{hits / 100},{(95 - hits) / 100}"),
            {"proportion": ["no", "yes"], "rest": "other"},
        ),
        (
            "Area,Clicks,Impr.,Cost,Conversions\n" + each("{area},100,4000,81.20,{hits}.50"),
            {"count": "Conversions", "size": "Clicks", "fractional": True},
        ),
        (report_text(lambda hits: 3 * hits), {"total": "hits", "size": "n"}),
        (report_text(lambda hits: f"${hits}.20"), {"total": "hits", "size": "n"}),
        (report_text(lambda hits: 2.5 * hits, "area,avg order,n"), {"mean": "avg order", "size": "n"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_what_the_file_makes_plain_is_drafted(folder, text, settings):
    assert drafted(folder, text) == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (report_text(lambda hits: 1024 * hits), r"report\.scale"),
        (report_text(A05="#REF!"), r"line 6, column 'hits': '#REF!' is not a number"),
        (report_text(lambda hits: f"about {hits}"), r"'n', the only column of figures.*--count"),
        (
            "area,choice,mode,hits\n" + each("{area},yes,mail,{hits}\n{area},no,mail,20\n{area},no,polls,30"),
            r"\['mode'\].*report\.sum_over",
        ),
        (report_text(lambda hits: 2.5 * hits), r"report\.total=COLUMN or --set report\.mean"),
        (
            "area,year,hits,n\n" + each("{area},2025,3,100\n{area},2026,{hits},100"),
            r"\['year'\].*report\.where",
        ),
    ],
)
def test_what_it_does_not_is_asked_for(folder, text, message):
    with pytest.raises(InputError, match=message):
        drafted(folder, text)


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        (report_text(), "people"),
        ("area,hits\n" + each("{area},{hits}"), "people"),
        ("area,no,yes\n" + each("{area},{misses},{hits}"), "people"),
        ("area,hits,n\n" + each("{area},1,2"), None),
    ],
    ids=["sizes", "counts alone", "classes", "sizes that count the rows"],
)
def test_rows_that_stand_for_several_get_their_weight(folder, text, weight):
    (folder / "rows.csv").write_text("area,kind,people\n" + each("{area},a,{hits}.0\n{area},b,{misses}"))
    (folder / "report.csv").write_text(text)
    config = yaml.safe_load(draft_config("rows.csv", ["report.csv"]).text)
    assert config["data"].get("weight") == weight
    assert ("people" in str(config["features"])) == (not weight)


def test_sizes_that_vary_tell_a_total_from_a_mean(folder):
    sizes = {area: 4 * hits for area, hits in HITS.items()}
    (folder / "rows.csv").write_text(
        "area,kind\n" + "".join(f"{area},a\n{area},b\n" * (n // 2) for area, n in sizes.items())
    )
    for unit in ("total", "mean"):
        lines = each(
            lambda area, hits, unit=unit: (
                f"{area},{300.5 * (sizes[area] if unit == 'total' else 1) + hits % 7}"
            )
        )
        assert drafted(folder, "area,x\n" + lines) == {unit: "x"}


def test_a_stated_filter_applies_before_the_guesses(folder):
    text = "area,year,hits,n\n" + each("{area},2025,3,90\n{area},2026,{hits},100")
    assert drafted(folder, text, where={"year": "2026"}) == COUNTED | {"where": {"year": "2026"}}


def test_numeric_codes_are_categories_and_quantities_are_not(folder):
    random, rows = np.random.default_rng(0), 20_000
    columns = {
        "C1": random.choice([1001, 1002, 1005, 1010], rows),
        "C14": random.permutation(np.arange(375, 24_000))[random.zipf(1.3, rows) % 400],
        "C15": random.choice([216, 300, 320, 728], rows),
        "device_type": random.choice([0, 1, 4, 5], rows),
        "visits": random.zipf(1.6, rows) % 500,
        "years": random.normal(40, 12, rows).astype(int),
        "shift": np.where(
            random.random(rows) < 0.85, 5 * random.integers(4, 12, rows), random.integers(1, 80, rows)
        ),
        "click": random.integers(2, size=rows),
    }
    pd.DataFrame(columns).to_csv("codes.csv", index=False)
    features = yaml.safe_load(draft_config("codes.csv").text)["features"]
    assert features == {"categorical": list(columns)[:4], "numeric": list(columns)[4:7]}


def test_escape_codes_in_the_data_never_reach_the_terminal(folder):
    (folder / "rows.csv").write_text(ROWS.replace("area", "\x1b]0;x\x07area").replace("north", "\x1b[2J"))
    (folder / "report.csv").write_text(
        report_text(header="\x1b]0;x\x07area,\x1b[31mhits,n") + "\x1b[2Jnote\n"
    )
    for command in (
        "init rows.csv --report report.csv",
        "init rows.csv --report report.csv --out c.yaml",
        "check c.yaml",
    ):
        printed = CliRunner().invoke(app, command.split(), catch_exceptions=False, color=True).stdout
        assert "area" in printed
        assert not {"\x1b", "\x07"} & set(printed)


def test_check_shows_how_a_report_was_read_and_leaves_nothing_behind(folder):
    (folder / "report.csv").write_text(
        report_text(A02="<11").replace("A20", "A2O") + "Total,560,2000\nSource: us\n"
    )
    report = {"path": "report.csv"} | COUNTED
    config = {"data": {"path": "rows.csv"}, "features": {"categorical": ["kind"]}}
    (folder / "config.yaml").write_text(yaml.dump(config | {"bags": [{"keys": ["area"], "report": report}]}))
    result = CliRunner().invoke(app, ["check", "config.yaml"], catch_exceptions=False)
    for shown in (
        "1 line of notes",
        "report.csv line 23 'Source: us'",
        "1 line of totals",
        "19 used, 1 match no rows",
        "line 21 ('A2O')",
        "1,900 have a line, 100 have none",
        f"('A20') with {AREAS['A20']} rows",
        "500 in 18 bags of 1,800 rows: 27.78%",
        "1 bags, such as 0 to 10",
        "has the count 560, but its lines add up to at least 546",
    ):
        assert shown in result.stdout
    assert sorted(path.name for path in folder.iterdir()) == ["config.yaml", "report.csv", "rows.csv"]
