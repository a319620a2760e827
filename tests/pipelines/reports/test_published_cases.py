"""The sample exports in ../shared/cases, through `prepare`: with their own configs, and with drafted ones."""

import json

import numpy as np
import pytest

from llp_core.errors import InputError
from pipelines.config.load import load_config
from pipelines.drafting.checking import check_reports
from pipelines.drafting.draft import draft_config
from tests.pipelines.reports.test_query import RECIPES
from tests.pipelines.running import bag_frame, prepared_from

pytestmark = pytest.mark.slow

HITS = [*range(10, 50, 4)] * 2
CLEAN = [(hits, hits) for hits in HITS]
BANDS = [(hits // 5 * 5, hits // 5 * 5 + 4) for hits in HITS]


def replaced(ranges, **by_number):
    return [by_number.get(f"A{number:02}", ends) for number, ends in enumerate(ranges, start=1)]


UNKNOWN = (0, 100)
PLAIN = {
    **dict.fromkeys(["footer-notes", "second-header-line", "grand-total-extra-cell", "r-row-names"], CLEAN),
    **dict.fromkeys(["totals-line-joins-blank-key", "padded-columns", "double-colon", "tar-gz"], CLEAN),
    **dict.fromkeys(["json-summary", "compact-dates"], CLEAN),
    "word-markers": replaced(CLEAN, A01=UNKNOWN, A02=UNKNOWN, A03=UNKNOWN, A11=(0, 10), A12=UNKNOWN),
    "lettered-bounds": replaced(BANDS, A01=(0, 10), A02=(0, 19), A10=(40, 100), A11=UNKNOWN),
    "percent-band-edges": [(4 * low - 2, 4 * high + 2) for low, high in BANDS],
    **dict.fromkeys(["title-pairs", "stata-file", "rows-cover-part"], CLEAN),
    "year-key-overlooked": np.repeat(CLEAN, 2, axis=0),
    "value-flags": replaced(CLEAN, A05=UNKNOWN),
    "size-zero": replaced(CLEAN, A10=UNKNOWN),
}
CREDITS = np.add(HITS, [0.37, -0.37] * 10)
AMBIGUOUS = {
    "long-returns": ("report.class_column", ["class_column=choice", "classes=[no, yes]"], CLEAN),
    "repeated-keys": ("report.sum_over", ["sum_over=[device]"], CLEAN),
    "merged-key-cells": ("report.fill_down", ["fill_down=[region]"], CLEAN),
    "blank-means-zero": ("report.markers", ['markers={"": 0}'], replaced(CLEAN, A01=(0, 0), A11=(0, 0))),
    "percent-holds-fractions": ("`proportion:`", ["percent=null", "proportion=hits"], CLEAN),
    "classes-short-of-one": ("report.rest", ["rest=other"], [[(95 - hits, hits, 5)] * 2 for hits in HITS]),
    "fractional-credit": ("report.fractional", ["fractional=true"], np.c_[CREDITS, CREDITS]),
    "scaled-counts": ("report.scale", ["scale=1024"], CLEAN),
    "negative-sentinel": ("report.markers", ["markers={-666666666: unknown}"], replaced(CLEAN, A05=UNKNOWN)),
    "count-above-size": ("`total:`", ["count=null", "total=hits"], np.multiply(CLEAN, 3)),
    "group-means": ("`mean:`", ["proportion=null", "mean=hits"], np.multiply(CLEAN, 250)),
    "rows-are-counts": ("data.weight", ["data.weight=people"], CLEAN),
}


@pytest.fixture
def cases(shared_data):
    if not (folder := shared_data.with_name("cases")).is_dir():
        pytest.skip("the sample exports are not in ../shared/cases")
    return folder


def drafted(case, folder, **report):
    (table,) = case.glob("report.*")
    rows = load_config(case / "config.yaml").data.path
    draft = draft_config(rows, [str(table)], stated={"report": report})
    (folder / "draft.yaml").write_text(draft.text)
    return load_config(folder / "draft.yaml")


def outcome(config, out):
    """The warnings, or the refusal."""
    try:
        return " ".join(prepared_from(config, out).summary["warnings"])
    except InputError as error:
        return str(error)


def assert_ranges(config, out, expected):
    bags = bag_frame(prepared_from(config, out)).sort_index()
    np.testing.assert_allclose(list(zip(bags.low, bags.high, strict=True)), expected)


@pytest.mark.parametrize("name", PLAIN)
def test_a_case_loads_as_it_stands_and_as_init_drafts_it(cases, tmp_path, name):
    config = load_config(cases / name / "config.yaml")
    assert_ranges(config, tmp_path / "stated", PLAIN[name])
    assert_ranges(drafted(cases / name, tmp_path), tmp_path / "drafted", PLAIN[name])


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_case_names_the_setting_that_makes_it_right(cases, tmp_path, name):
    path, (named, settings, expected) = cases / name / "config.yaml", AMBIGUOUS[name]
    message = outcome(load_config(path), tmp_path / "plain")
    assert named in message
    assert "noisy" not in message
    overrides = [setting if "data." in setting else f"bags.0.report.{setting}" for setting in settings]
    assert_ranges(load_config(path, overrides), tmp_path / "stated", expected)


@pytest.mark.parametrize(
    ("name", "count"),
    [("blank-key-name", "2025"), ("years-in-header", "2025"), ("contents-sheet-first", "Hits")],
)
def test_a_case_with_several_figures_is_drafted_given_the_count(cases, tmp_path, name, count):
    assert_ranges(load_config(cases / name / "config.yaml"), tmp_path / "stated", CLEAN)
    assert_ranges(drafted(cases / name, tmp_path, count=count), tmp_path / "drafted", CLEAN)


@pytest.mark.parametrize(
    ("name", "warning", "rows", "total"),
    [
        ("unit-column-percent", "Percentage", 20_000, 5600),
        ("scale-column-thousands", "thousands", 2_000_000, 560_000),
        ("weight-missed-partial-cover", "set data.weight", 2000, 560),
        ("constant-column-as-key", "900 of 2,000 rows have no line", 2000, 560),
    ],
)
def test_a_misleading_case_is_drafted_rightly_and_a_wrong_config_is_questioned(
    cases, tmp_path, name, warning, rows, total
):
    bags = bag_frame(prepared_from(drafted(cases / name, tmp_path), tmp_path / "drafted"))
    assert [len(bags), bags["size"].sum(), bags["low"].sum()] == pytest.approx([20, rows, total], rel=1e-3)
    assert warning in "".join(check_reports(load_config(cases / name / "config.yaml")))


def test_a_rounded_subtotal_is_not_added_to_its_parts(cases, tmp_path):
    bags = bag_frame(prepared_from(load_config(cases / "subtotal-rounded/config.yaml"), tmp_path / "run"))
    assert bags["low"].sum() in (545, 580)


@pytest.mark.parametrize(
    ("name", "setting"),
    [("subtotal-rounded", "sum_over"), ("repeated-keys", "sum_over"), ("fractional-credit", "fractional")],
)
def test_a_setting_that_a_case_proves_is_drafted_with_no_question(cases, tmp_path, name, setting):
    assert getattr(drafted(cases / name, tmp_path).reports[0], setting)


def test_a_remainder_may_have_a_blank_key(cases, tmp_path):
    bags = bag_frame(prepared_from(load_config(cases / "blank-key-remainder/config.yaml"), tmp_path / "run"))
    assert bags.groupby("size")["low"].agg(["size", "sum"]).to_numpy().tolist() == [[17, 434], [1, 126]]


def test_lost_zeros_and_a_negative_weight_are_named(cases, tmp_path):
    assert "leading zeros" in outcome(load_config(cases / "zeros-dropped/config.yaml"), tmp_path / "zeros")
    case = cases / "negative-weight"
    assert "rows.csv line 5" in outcome(load_config(case / "config.yaml"), tmp_path / "weight")
    with pytest.raises(InputError, match=r"rows\.csv.*line 5"):
        prepared_from(drafted(case, tmp_path), tmp_path / "drafted")


@pytest.mark.parametrize(
    ("name", "recipe", "lines", "total"),
    [
        ("packed-keys", "Several keys in one cell", 20, 560),
        ("years-as-columns", "A column for each year", 40, 1140),
        ("three-line-header", "A header of several lines", 20, 560),
        ("base64-buckets", "Keys in base64", 20, 560),
        ("one-count-above-rows", "A line to leave out", 19, 538),
    ],
)
def test_an_unusual_shape_names_the_query_and_its_recipe_reads_it(
    cases, tmp_path, name, recipe, lines, total
):
    path = cases / name / "config.yaml"
    assert "report.query" in outcome(load_config(path), tmp_path / "plain")
    report = RECIPES[recipe]["report"] | {"path": load_config(path).reports[0].path}
    config = load_config(path, [f"bags.0.report={json.dumps(report)}"])
    bags = bag_frame(prepared_from(config, tmp_path / "run"))
    assert (len(bags), bags["low"].sum()) == (lines, total)
