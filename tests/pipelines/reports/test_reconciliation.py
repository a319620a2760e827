"""Every figure of a report is accounted for, and a join that would make the level wrong stops the run."""

import logging
from functools import reduce

import numpy as np
import pandas as pd
import pytest

from llp_core.errors import InputError
from tests.pipelines.drafting.asking import clicks, totals
from tests.pipelines.joining import AREAS, CLEAN, HITS, joined, report_text
from tests.pipelines.running import config_for, prepared_from, saved

DAYS = {str(day.date()): 50 for day in pd.date_range("2026-03-02", periods=56)}


def dated(days, line="{},{}"):
    return "day,hits\n" + "".join(line.format(day, 6 + n * 7 % 11) + "\n" for n, day in enumerate(days))


def test_the_steps_lead_from_the_files_total_to_the_total_in_use(tmp_path):
    text = report_text(A01=104, A02="*") + "B01,7,100\nTotal,1,1\n"
    found = joined(tmp_path, text, AREAS | {"A03": 50}, arrived=0.5).summary
    assert found["total"] == 560 - 10 - 14 + 104 + 7
    steps = {"no_rows": 7, "impossible": 4, "other_sizes": 9, "late": -627, "size_limits": 0}
    assert found["left_out"] == steps
    assert found["used"][""] == pytest.approx(found["total"] - sum(steps.values()))


@pytest.mark.slow
def test_a_run_shows_it_however_the_work_is_split(tmp_path, caplog):
    rows = clicks()
    report = totals(rows, "campaign", "date")
    sizes = totals(rows, "campaign", "date", size="n").n
    rest = pd.DataFrame({"campaign": ["(other)"], "conversions": [report.conversions[:9].sum()]})
    settings = {"path": str(saved(pd.concat([report[9:], rest]), tmp_path / "r.csv")), "count": "conversions"}
    bags = [{"keys": ["campaign", "date"], "min_size": 25, "report": settings | {"remainder": "(other)"}}]
    small = report.conversions[9:][sizes < 25].sum()
    for block in (0.01, 24):
        sections = {"label": None, "features": {"categorical": ["device"]}, "bags": bags}
        config = config_for(saved(rows, tmp_path / "rows.csv"), f"data.block_mb={block}", **sections)
        with caplog.at_level(logging.INFO, "genbags"):
            found = prepared_from(config, tmp_path / f"run-{block}").summary["groupings"][0]["report"]
        assert (found["total"], found["used"][""]) == (rows.bought.sum(), rows.bought.sum() - small)
        assert f"Left out {small} in groups outside min_size and max_size" in caplog.text


@pytest.mark.parametrize(
    "settings", [{}, {"size": None}, {"percent": "hits"}], ids=["size", "rows", "percent"]
)
def test_an_impossible_line_changes_no_other(tmp_path, settings):
    found = joined(tmp_path, report_text(A07=106), **settings)
    assert found.ranges == CLEAN | {"A07": (100, 100)}
    assert "line 8 ('A07')" in found.warnings
    for text in (report_text(A07=150), report_text(A07=101, A08=101, A09=101)):
        with pytest.raises(InputError, match=r"line 8: .* exceeds"):
            joined(tmp_path, text, **settings)


def test_a_line_far_above_its_rows_says_nothing(tmp_path):
    found = joined(tmp_path, report_text(A07=9), AREAS | {"A07": 2}, size=None)
    assert found.ranges == CLEAN | {"A07": (0, 2)}


@pytest.mark.parametrize(
    ("text", "rows", "cure"),
    [
        (dated(list(DAYS)[::7]), DAYS, "weeks, named by their Mondays.*take: week, week_starts: monday"),
        (dated(list(DAYS)[6::7]), dict.fromkeys(list(DAYS)[::7], 50), "week_ends: sunday"),
        (dated(["2026-03", "2026-04"]), DAYS, "has months.*take: year_month"),
        (dated(list(DAYS)[::14]), DAYS, "14 days apart.*Give the rows a column"),
        (dated(DAYS), {f"{day} 09:30:00": 50 for day in DAYS}, "times of day.*`take: date`"),
        (dated(DAYS), {f"{day} 00:00:00+0100": 50 for day in DAYS}, "in a zone.*`take: date`"),
        (dated(list(DAYS)[8:]), {f"{day} 15:00:00": 50 for day in list(DAYS)[7:-1]}, "zone: Asia/Tokyo"),
        (dated(DAYS, "{0} 00:00,1\n{0} 12:00,8"), DAYS, r"times of day.*report\.query.*sum_over"),
        (dated(DAYS, "{}T00:00-05:00,{}"), {f"{day} 00:00:00+0100": 50 for day in DAYS}, "in other zones"),
    ],
    ids=[
        "weeks",
        "another weekday",
        "months",
        "fortnights",
        "times",
        "an offset",
        "a zone",
        "hours",
        "two zones",
    ],
)
def test_times_that_do_not_join_stop_the_run_with_their_cure(tmp_path, text, rows, cure):
    with pytest.raises(InputError, match=cure):
        joined(tmp_path, text, rows, ["day"], size=None, absent="unknown")


def test_weeks_only_warn_where_the_level_stays_right_and_pass_as_text(tmp_path):
    weekly = dated(list(DAYS)[::7])
    assert "take: week" in joined(tmp_path, weekly, DAYS, ["day"], size=None, percent="hits").warnings
    assert len(joined(tmp_path, weekly, DAYS, ["day"], size=None, dates="text").ranges) == 8


@pytest.mark.parametrize("days", [list(DAYS)[:20], list(DAYS)[:1], [*list(DAYS)[::7], "2026-03-03"]])
def test_a_report_of_some_of_the_days_is_no_mismatch(tmp_path, days):
    assert set(joined(tmp_path, dated(days), DAYS, ["day"], size=None).ranges) == set(days)


@pytest.mark.parametrize(
    ("unit", "rate", "least", "cure"),
    [
        ("count", 0.02, 1, 'absent to "zero"'),
        ("count", 0.2, 10, "hidden_below to 10"),
        ("total", 0.02, 1, "absent"),
    ],
)
def test_a_report_without_its_smallest_figures_stops_the_run(tmp_path, unit, rate, least, cure):
    random = np.random.default_rng(0)
    counts = random.binomial(50, rate, 200)
    figures = counts if unit == "count" else random.gamma(4 * counts + 1e-9, 10).round(2)
    text = "area,hits\n" + "".join(
        f"A{n},{figure}\n" for n, figure in enumerate(figures) if counts[n] >= least
    )
    settings = {"sizes": {f"A{n}": 50 for n in range(200)}, "size": None, unit: "hits"}
    with pytest.raises(InputError, match=f"shows no 0.*{cure}"):
        joined(tmp_path, text, **settings)
    assert "They are left out" in joined(tmp_path, text, absent="unknown", **settings).warnings


def test_unlisted_groups_cannot_be_zeros_while_their_lines_are_spelled_otherwise(tmp_path):
    misspelt = reduce(lambda text, area: text.replace(area, f"Area {area}"), list(HITS)[:8], report_text())
    with pytest.raises(
        InputError, match=r"800 of 2,000 rows have no line.*too large for that.*report\.query"
    ):
        joined(tmp_path, misspelt, absent="zero")


def test_lines_that_repeat_are_doubted_even_if_they_are_to_be_added_up(tmp_path):
    text = "area,kind,hits\n" + "".join(
        f"{area},{kind},{hits}\n" for area, hits in HITS.items() for kind in "ab"
    )
    assert "count the same events" in joined(tmp_path, text, size=None, sum_over=["kind"]).warnings
