"""`init` drafts what the files prove, and otherwise asks. Each stated answer gives the figures beside it."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from pipelines.cli import console
from pipelines.cli.app import app
from pipelines.config.load import load_config
from pipelines.drafting import sampling
from pipelines.drafting.checking import check_reports
from tests.folders import SHARED
from tests.pipelines.drafting.asking import clicks, init, rate_in, sum_of, totals, written

CLICKS = clicks()
ROWS, DAILY = CLICKS[["date", "campaign", "device"]], totals(CLICKS, "campaign", "date")
slow = pytest.mark.slow


def first_quick(names, cases, ids=None):
    """Each case takes several drafts, so only the first of a kind is in the quick suite."""
    cases = [case if "," in names else (case,) for case in cases]
    marked = [pytest.param(*case, marks=[slow] * bool(place)) for place, case in enumerate(cases)]
    return pytest.mark.parametrize(names, marked, ids=ids)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def files(rows, report):
    return written(rows, "rows.csv"), written(report, "report.csv")


def answered(paths, cause, answer, **options):
    """The draft under the one reading whose --set has `answer`."""
    asked = init(*paths, **options)
    assert re.search(cause, asked.cause), asked
    ((chosen, figures),) = [one for one in asked.readings.items() if answer in one[0]]
    draft = init(*paths, chosen, **options)
    assert draft.figures == figures, draft
    return draft


def checked(folder, draft):
    (folder / "config.yaml").write_text(draft.text)
    return "\n".join(check_reports(load_config(folder / "config.yaml")))


def stacked(**parts):
    return pd.concat(DAILY.assign(kind=name, conversions=counts) for name, counts in parts.items())


@first_quick(
    "report, answer",
    [
        (stacked(purchase=DAILY.conversions, omni=DAILY.conversions), "kind: purchase"),
        (stacked(day=DAILY.conversions // 2, week=DAILY.conversions), "kind: week"),
        (
            stacked(cart=DAILY.conversions + 3, checkout=DAILY.conversions + 1, paid=DAILY.conversions),
            "kind: paid",
        ),
        (stacked(web=DAILY.conversions // 3, app=DAILY.conversions - DAILY.conversions // 3), "sum_over"),
        (stacked(a=DAILY.conversions, b=DAILY.conversions // 2, Total=DAILY.conversions), "kind: Total"),
    ],
    ids=["repeated", "windows", "funnel", "parts", "below their total"],
)
def test_lines_are_added_up_only_on_request(report, answer):
    assert re.match(sum_of(CLICKS), answered(files(ROWS, report), "'kind'", answer).figures)


@first_quick("size, held", [("clicks", 0.2), ("Impressions", 0.5), ("eligible", 0.9)], ids=str)
def test_a_column_like_a_size_is_never_just_dropped(size, held):
    paths = files(ROWS.sample(frac=held, random_state=0), totals(CLICKS, "campaign", "date", size=size))
    draft = answered(paths, f"'{size}'.*sample", f"size={size}")
    assert rate_in(draft.figures) == pytest.approx(CLICKS.bought.mean(), rel=0.05)


@slow
def test_impressions_beside_rows_that_are_clicks_are_no_size():
    paths = files(ROWS, DAILY.assign(impressions=1000 + DAILY.index))
    assert re.match(sum_of(CLICKS), answered(paths, "'impressions'", "size=null").figures)


@slow
def test_sizes_are_compared_with_all_the_rows_where_only_their_top_is_sampled(monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLED_BYTES", 1 << 21)
    many = clicks(rows=120_000)
    draft = init(*files(many[list(ROWS)], totals(many, "campaign", "date", size="clicks")))
    assert "from the top" in draft.text
    assert re.match(sum_of(many), draft.figures)


def by_period(rows, period, name="period", end=False, spelled="%Y-%m-%d", size=None):
    periods = rows.time.dt.to_period(period).dt
    dates = (periods.end_time if end else periods.start_time).dt.strftime(spelled)
    return totals(rows.assign(**{name: dates}), "campaign", name, size=size)


@first_quick(
    "report, answer",
    [
        (by_period(CLICKS, "W-SUN", "date"), "week_starts: monday"),
        (by_period(CLICKS, "W-SAT"), "week_starts: sunday"),
        (by_period(CLICKS, "W-FRI", end=True), "week_ends: friday"),
    ],
    ids=["Mondays", "Sundays", "ending Fridays"],
)
def test_dates_a_week_apart_are_asked_about(report, answer):
    assert re.match(sum_of(CLICKS), answered(files(ROWS, report), "weeks", answer).figures)


QUARTER = clicks(days=90, start="2026-01-01")


@first_quick(
    "rows, report",
    [
        (CLICKS, by_period(CLICKS, "W-SUN", "week")),
        (CLICKS, by_period(CLICKS, "W-WED", size="clicks")),
        (CLICKS, by_period(CLICKS, "W-SUN", spelled="%G-W%V")),
        (QUARTER, by_period(QUARTER, "M", spelled="%Y-%m")),
        (QUARTER, by_period(QUARTER, "M", spelled="%B %Y")),
        (QUARTER, by_period(QUARTER, "M", spelled="%Y%m")),
        (QUARTER, by_period(QUARTER, "M", "month", end=True)),
    ],
    ids=["named week", "sizes", "ISO weeks", "2026-03", "March 2026", "202603", "month ends"],
)
@first_quick("column", ["date", "time"])
def test_a_period_that_the_files_prove_is_drafted(rows, report, column):
    draft = init(*files(rows[[column, "campaign", "device"]], report))
    assert re.match(sum_of(rows), draft.figures), draft


@first_quick(
    "times",
    [
        *(CLICKS.time.dt.as_unit(unit).astype("int64") for unit in ("ms", "ns")),
        CLICKS.time.dt.floor("h"),
        CLICKS.time.dt.strftime("%Y%m%d%H"),
        CLICKS.time.dt.normalize().dt.tz_localize("America/New_York"),
    ],
    ids=["ms", "ns", "hours", "packed hours", "midnights with an offset"],
)
def test_times_join_a_report_by_the_day(times):
    draft = init(*files(ROWS.assign(date=times), DAILY))
    assert re.match(sum_of(CLICKS), draft.figures), draft


@first_quick(
    "times, zone",
    [(CLICKS.time.dt.normalize(), "Europe/Paris"), (CLICKS.time, "Asia/Tokyo")],
    ids=["midnights", "times"],
)
def test_times_in_utc_against_days_in_a_zone(times, zone):
    in_utc = times.dt.tz_localize(zone).dt.tz_convert("UTC")
    assert re.match(sum_of(CLICKS), answered(files(ROWS.assign(date=in_utc), DAILY), "'date'", zone).figures)


@first_quick(
    "rows, report, answer",
    [
        (ROWS, totals(CLICKS.assign(date=CLICKS.time.dt.floor("6h")), "campaign", "date"), "left("),
        (ROWS.assign(date=CLICKS.time.dt.to_period("W").dt.start_time), DAILY, "+ 7) % 7"),
    ],
    ids=["hours against days", "days against weeks"],
)
def test_a_report_that_is_finer_than_the_rows(rows, report, answer):
    assert re.match(
        sum_of(CLICKS), answered(files(rows, report), "'date'.*but the rows have", answer).figures
    )


@first_quick(
    "ours, theirs, end",
    [("{:g}", "{:.2f}", "trailing"), ("{:.2f}", "{:g}", "trailing"), ("{:08.2f}", "{:.2f}", "leading")],
)
def test_lost_zeros_are_named_with_the_query_that_restores_them(ours, theirs, end):
    tracts = 100 + CLICKS.time.dt.day / 20
    rows, report = (CLICKS.assign(tract=tracts.map(form.format)) for form in (ours, theirs))
    draft = answered(files(rows[["tract", "device"]], totals(report, "tract")), f"{end} zeros", "query")
    assert re.match(sum_of(CLICKS), draft.figures)


@slow
def test_a_report_of_one_period_against_rows_of_several():
    march = QUARTER[QUARTER.time.dt.month == 3]
    report = by_period(march, "M", "month", spelled="%Y-%m")
    assert re.match(sum_of(march), init(*files(march[list(ROWS)], report)).figures)
    assert re.match(sum_of(march), answered(files(QUARTER[list(ROWS)], report), "'month'", "derived").figures)
    ranged = totals(march, "campaign").assign(date_start="2026-03-01", date_stop="2026-03-31")
    assert re.match(sum_of(march), init(*files(march[list(ROWS)], ranged)).figures)
    assert "covers 2026-03-01 to 2026-03-31" in init(*files(QUARTER[list(ROWS)], ranged)).cause


def test_a_report_that_leaves_out_its_zeros():
    rare = clicks(rates=(0.01, 0.03))
    paths = files(rare[list(ROWS)], totals(rare, "campaign", "date").query("conversions > 0"))
    assert re.match(sum_of(rare), answered(paths, "rows have no line", "absent=zero").figures)


@slow
def test_counts_above_the_rows_are_no_amount_by_default():
    asked = init(*files(ROWS[::10], DAILY))
    assert re.search("'conversions'.*exceeds the rows.*sample", asked.cause)


@slow
def test_events_in_groups_with_no_rows_are_asked_about():
    rare = clicks(rates=(0.002, 0.005))
    asked = init(*files(rare[list(ROWS)][::20], totals(rare, "campaign", "date")))
    assert "in groups that have no rows" in asked.cause


def precincts(over=()):
    random = np.random.default_rng(1)
    people = random.integers(400, 900, 60)
    young = random.binomial(people, random.beta(2, 3, 60))
    votes = random.multinomial(young, [0.35, 0.05, 0.6]) + random.multinomial(
        people - young, [0.15, 0.45, 0.4]
    )
    for place, factor in enumerate(over):
        votes[place, :2] = factor * people[place] / 2
    columns = {"precinct": [f"P{n}" for n in range(60)], "young": young, "old": people - young}
    return pd.DataFrame(columns | {"Ash": votes[:, 0], "Birch": votes[:, 1]})


@first_quick("over", [(1.01,), (1.05, 1.1, 1.3)])
@first_quick("counts", [("Ash", "Birch"), ()], ids=["wide", "long"])
def test_a_few_impossible_lines_leave_the_rest_class_and_raise_no_question(over, counts):
    wide = precincts(over)
    if counts:
        draft = init(written(wide, "wide.csv"), "wide.csv", counts=counts, stack=("young", "old"))
    else:
        rows = wide.melt("precinct", ["young", "old"], "age", "people")
        report = wide.melt("precinct", ["Ash", "Birch"], "candidate", "votes")
        draft = init(*files(rows, report), "--set data.weight=people")
    assert yaml.safe_load(draft.text)["bags"][0]["report"]["rest"] == "other", draft
    share = float(re.search(r"'Ash'.*?([\d.]+)%", draft.figures)[1]) / 100
    assert share == pytest.approx(wide.Ash.sum() / (wide.young + wide.old).sum(), abs=0.005)


@first_quick(
    "name, factor, digits, answer",
    [("ash", 1, 5, "proportion"), ("ash", 100, 2, "percent"), ("ash_pct", 100, 0, "percent")],
)
def test_shares_do_not_pass_as_counts(name, factor, digits, answer):
    wide = precincts()
    people = wide.young + wide.old
    path = written(
        wide[["precinct", "young", "old"]].assign(**{name: (factor * wide.Ash / people).round(digits)}),
        "w.csv",
    )
    draft = answered((path, path), f"'{name}'.*no counts", answer, counts=[name], stack=["young", "old"])
    assert rate_in(draft.figures) == pytest.approx(wide.Ash.sum() / people.sum(), abs=0.002)


@first_quick("kind", ["fractional", "repeated", "counts"])
def test_a_weight_that_may_be_a_surveys_is_asked_about(kind):
    counted = ROWS.value_counts().reset_index(name="weight")
    halves = pd.concat(
        [counted.assign(weight=counted.weight // 2), counted.assign(weight=-(-counted.weight // 2))]
    )
    shares = counted.assign(weight=counted.groupby(["campaign", "date"]).weight.transform("mean"))
    rows = {"counts": counted, "repeated": halves, "fractional": shares}[kind]
    paths = files(rows, totals(CLICKS, "campaign", "date", size="clicks"))
    for answer in ("true", "false"):
        draft = (
            init(*paths)
            if kind == "counts"
            else answered(paths, "'weight'.*survey", f"data.sampled={answer}")
        )
        data = yaml.safe_load(draft.text)["data"]
        assert (data["weight"], data.get("sampled")) == (
            "weight",
            None if kind == "counts" else answer == "true",
        )


@slow
def test_an_answer_is_for_the_report_that_raised_the_question():
    twice = written(stacked(a=DAILY.conversions, b=DAILY.conversions), "twice.csv")
    paths = written(ROWS, "rows.csv"), [written(by_period(CLICKS, "W-SUN", "week"), "weekly.csv"), twice]
    draft = answered(paths, "twice.csv", "report.1.where={kind: a}")
    assert draft.figures.count(f"{CLICKS.bought.mean():.2%}") == 2


@slow
def test_one_question_leads_to_the_next_and_each_reading_is_whole():
    report = totals(CLICKS, "campaign", "date", size="clicks")
    paths = files(ROWS[::2], pd.concat([report.assign(kind="a"), report.assign(kind="b")]))
    draft = answered(paths, "'clicks'", "report.size=clicks --set 'report.where={kind: a}'")
    assert rate_in(draft.figures) == pytest.approx(CLICKS.bought.mean(), rel=0.05)


def test_init_prints_the_reconciliation(monkeypatch):
    monkeypatch.setattr(console, "start_logging", lambda *_, **__: None)  # it would outlast the test
    files(ROWS, pd.concat([DAILY, DAILY[:1].assign(campaign="other shop", conversions=7)]))
    printed = CliRunner().invoke(app, "init rows.csv --report report.csv --out c.yaml").stdout
    assert f"File     {CLICKS.bought.sum() + 7} in all\n  Left out 7 on lines that match no rows" in printed


@slow
@pytest.mark.parametrize(
    ("name", "paths", "options", "answer"),
    [
        ("overlapping-lines", ("rows.csv", "report.csv"), {}, "action_type: purchase"),
        ("size-not-drafted", ("rows.csv", "report.csv"), {}, "size=clicks"),
        ("weekly-report", ("rows.csv", "report.csv"), {}, None),
        ("trailing-zeros", ("rows.csv", "report.csv"), {}, "query"),
        ("parquet-report", ("rows.csv", "report.parquet"), {}, None),
        ("times-against-days", ("rows.parquet", "report.csv"), {}, None),
        ("times-against-days", ("iso.csv", "report.csv"), {}, None),
        ("zoned-midnights", ("rows.parquet", "report.csv"), {}, None),
        ("backslash-quotes", ("rows.csv", "report.csv", "--set 'data.escape=\\'"), {}, None),
        (
            "shares-as-counts",
            ("wide.csv", "wide.csv", "--set data.stack.times=total2"),
            {"keys": ["precinct"], "stack": ["pct_young", "pct_old"], "counts": ["pct_for_ash"]},
            "proportion",
        ),
    ],
)
def test_an_ordinary_case_gives_its_right_rate_in_check(folder, capsys, name, paths, options, answer):
    right = float(re.search(r"([\d.]+)%$", run_case(name, capsys))[1]) / 100
    draft = answered(paths, "", answer, **options) if answer else init(*paths, **options)
    assert rate_in(checked(folder, draft)) == pytest.approx(right, rel=0.02 * (name == "size-not-drafted"))


@slow
def test_the_ordinary_cases_that_name_a_line_or_a_file(folder, capsys):
    run_case("over-full-precinct", capsys)
    draft = init("precincts.csv", "precincts.csv", counts=["Ash", "Birch"], stack=["young", "old"])
    assert re.search(r"(?s)'other' in 150 bags.*Warning.*'P007'", checked(folder, draft))
    run_case("backslash-quotes", capsys)
    assert "data.escape" in init("rows.csv", "report.csv").cause
    run_case("uncommitted-files", capsys)
    assert "tid-111" in init("rows", "report.csv").cause


def run_case(name, capsys):
    if not (script := SHARED / "cases" / "ordinary" / f"{name}.py").exists():
        pytest.skip("the ordinary cases are not in ../shared/cases")
    runpy.run_path(str(script))
    return capsys.readouterr().out.strip()
