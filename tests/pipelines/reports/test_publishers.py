"""A publisher's rules, and the recipes of docs/publishers.md."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml

from llp_core.errors import InputError
from pipelines.config.load import check_config
from tests.pipelines.joining import AREAS, CLEAN, HITS, joined, report_text
from tests.pipelines.reports.test_query import ROOT
from tests.pipelines.running import prepared_from

RECIPES = {
    title: yaml.safe_load(block)
    for title, block in re.findall(
        r"(?m)^## (.+)\n(?s:.*?)```yaml\n((?s:.*?))```", (ROOT / "docs" / "publishers.md").read_text()
    )
}


def by_recipe(title, folder, header, line, extra="", areas=HITS):
    report = {name: value for name, value in RECIPES[title]["report"].items() if name != "path"}
    text = header + "\n" + "".join(line(area, HITS[area]) + "\n" for area in areas) + extra
    return joined(folder, text, name=RECIPES[title]["report"]["path"], **{"size": None} | report)


def test_attribution_reporting(tmp_path):
    found = by_recipe(
        "Attribution Reporting API", tmp_path, "bucket,metric", lambda area, hits: f"{area},{8192 * hits}"
    )
    assert found.ranges == CLEAN
    assert found.totals.noise == pytest.approx(2 * (65536 / (10 * 8192)) ** 2)


@pytest.mark.parametrize("title", ["Ads Data Hub", "AWS Clean Rooms", "BigQuery"])
def test_a_clean_room_says_nothing_of_the_groups_that_it_drops(tmp_path, title):
    shown = list(HITS)[3:]
    found = by_recipe(
        title, tmp_path, "area,users,buyers", lambda area, hits: f"{area},100,{hits}", areas=shown
    )
    assert found.ranges == {area: CLEAN[area] for area in shown}
    assert "They are left out." in found.warnings


def test_snowflake(tmp_path):
    found = by_recipe(
        "Snowflake",
        tmp_path,
        "area,users,buyers",
        lambda area, hits: f"{area},100,{hits}",
        ",300,42\n",
        list(HITS)[3:],
    )
    assert len(found.ranges) == 17
    assert "They form the remainder." in found.warnings


def test_a_snowflake_remainder_that_is_null_throughout(tmp_path):
    shown = list(HITS)[1:]
    found = by_recipe(
        "Snowflake", tmp_path, "area,users,buyers", lambda area, hits: f"{area},100,{hits}", ",,\n", shown
    )
    assert found.ranges == {area: CLEAN[area] for area in shown}
    assert "They are left out." in found.warnings


def test_cdc_wonder(tmp_path):
    cells = {"A01": "Suppressed", "A02": "0", "A03": "Missing"}
    found = by_recipe(
        "CDC WONDER",
        tmp_path,
        '"Notes"\t"County Code"\tDeaths\tPopulation',
        lambda area, hits: f'\t"{area}"\t{cells.get(area, hits)}\t100',
        '"---"\n"Dataset: Underlying Cause of Death"\n',
    )
    assert found.ranges == CLEAN | {"A01": (1, 9), "A02": (0, 0), "A03": (0, 100)}


@pytest.mark.parametrize("first", [": c", ": @C", ": bc", "Suppressed"])
def test_eurostat(tmp_path, first):
    cells = {"A01": first, "A02": ": ", "A03": "18 e"}
    found = by_recipe(
        "Eurostat",
        tmp_path,
        "freq,unit,geo\\TIME_PERIOD\t2025 ",
        lambda area, hits: f"A,NR,{area}\t{cells.get(area, hits)}\nA,PC,{area}\t{cells.get(area, 0.5)}",
    )
    assert found.ranges == CLEAN | {"A01": (0, 100), "A02": (0, 100)}


def test_statistics_canada(tmp_path):
    found = by_recipe(
        "Statistics Canada",
        tmp_path,
        "DGUID,VALUE",
        lambda area, hits: f"{area},{'x' if area == 'A01' else hits // 5 * 5}",
    )
    assert found.ranges["A01"] == (0, 100)
    assert found.totals.reach[1:] == pytest.approx(4, abs=1)


@pytest.mark.parametrize(("controlled", "unknown"), [("*****", "**"), ("-555555555", "-222222222")])
def test_us_census(tmp_path, controlled, unknown):
    margins = {"A01": controlled, "A02": unknown}
    found = by_recipe(
        "US Census",
        tmp_path,
        "GEO_ID,B17001_002E,B17001_002M",
        lambda area, hits: f"{area},{hits},{margins.get(area, 1.645 * hits / 4)}",
        "Geography,Estimate!!Total:!!Below poverty level,Margin of Error!!Total:!!Below poverty level\n",
    )
    assert found.ranges == CLEAN | {"A02": (0, 100)}
    assert np.sqrt(found.totals.noise) == pytest.approx(
        [0, 0, *(hits / 4 for hits in list(HITS.values())[2:])]
    )


def test_each_recipe_cites_a_page_or_says_that_it_is_unchecked():
    for section in (ROOT / "docs" / "publishers.md").read_text().split("\n## ")[1:]:
        assert "](https://" in section or "unchecked" in section, section


def test_a_count_below_the_threshold_is_refused_with_the_cure(tmp_path):
    with pytest.raises(InputError, match=r"count 10 is shown.*number of users.*`absent: unknown`"):
        joined(tmp_path, report_text(), hidden_below=50)


@pytest.mark.parametrize("base", [3, 5, 10])
def test_multiples_are_taken_as_rounded_unless_that_is_denied(tmp_path, base):
    text = report_text(lambda hits: hits // base * base)
    found = joined(tmp_path, text)
    assert f"is a multiple of {base}" in found.warnings
    assert (found.totals.reach >= base - 1).all()
    assert not joined(tmp_path, text, rounded=False).totals.reach.any()
    with pytest.raises(InputError, match=f"is no multiple of {base}"):
        joined(tmp_path, report_text(), rounded={"to": base})


def test_a_few_multiples_may_be_chance(tmp_path):
    assert not joined(tmp_path, "area,hits,n\nA01,10,100\nA02,25,100\nA03,5,100\n").totals.reach.any()


@pytest.mark.parametrize("sign", ["..", "...", "[x]", "[z]", "(X)", "NA", "#", "x"])
def test_only_a_sign_of_suppression_means_small(tmp_path, sign):
    found = joined(tmp_path, report_text(A02=sign, A03="*", A04="0"), hidden_below=10)
    assert found.ranges == CLEAN | {"A02": (0, 100), "A03": (1, 9), "A04": (0, 0)}


def test_a_noisy_subtotal_is_not_added_to_its_parts(tmp_path):
    lines = (
        f"{area},F,{hits / 2}\n{area},M,{hits / 2}\n{area},Both sexes,{hits + 1.3}\n"
        for area, hits in HITS.items()
    )
    found = joined(
        tmp_path, "area,sex,hits\n" + "".join(lines), size=None, sum_over=["sex"], noise={"gaussian": 1}
    )
    assert found.totals.low[:, 0] == pytest.approx(list(HITS.values()), abs=1.4)


def test_one_noisy_report_given_twice_is_refused(tmp_path):
    pd.DataFrame({"area": np.repeat(list(AREAS), 100), "kind": ["a", "b"] * 1000}).to_csv(
        tmp_path / "rows.csv", index=False
    )
    for name in ("first", "second"):
        (tmp_path / f"{name}.csv").write_text(report_text(lambda hits: hits + 0.37))
    reports = (
        {"path": str(tmp_path / f"{name}.csv"), "count": "hits", "noise": {"gaussian": 2}}
        for name in ("first", "second")
    )
    config = {
        "data": {"path": str(tmp_path / "rows.csv")},
        "features": {"categorical": ["kind"]},
        "bags": [{"keys": ["area"], "report": report} for report in reports],
    }
    with pytest.raises(InputError, match="same"):
        prepared_from(check_config(config, "the test"), tmp_path / "run")
