"""Reports in the shapes that their publishers export. The fixtures are made up."""

import numpy as np
import pytest

from llp_core.errors import InputError
from tests.pipelines.joining import AREAS, CLEAN, HITS, joined, report_text
from tests.pipelines.reading import read_rows

INF = np.inf
BLOCKS = {f"{'north' if area < 'A11' else 'south'}/{area}": 100 for area in AREAS}
BY_BLOCK = {"sizes": BLOCKS, "by": ("region", "area")}


def each(line):
    """A text for each area, from a template or a function of the area and its count."""
    make = line if callable(line) else lambda area, hits: line.format(area=area, hits=hits, misses=100 - hits)
    return "".join(make(area, hits) + "\n" for area, hits in HITS.items())


def in_blocks(line, after=""):
    regions = {"north": list(HITS)[:10], "south": list(HITS)[10:]}
    return "".join(
        "".join(line(region, area, area == areas[0]) + "\n" for area in areas) + after.format(region=region)
        for region, areas in regions.items()
    )


EXPORTS = {
    "notes under a rule": (
        '"Notes"\t"Area"\tHits\tN\tCrude Rate\n'
        + each('\t"{area}"\t{hits}\t100\tUnreliable')
        + '"Total"\t\t560\t2000\t28000.0\n"---"\n"Dataset: Visits, 2018-2026"\n'
        + '"1. Counts of nine or fewer, in any year, are withheld."\n"---"\n' * 30,
        {"note_lines": 62, "totals_lines": 1},
    ),
    "labels under the header": (
        '"AREA","HITS","N",\n"Geography","Estimate!!Total:!!Yes","Estimate!!Total:",\n'
        + each('"{area}","{hits}","100",'),
        {"note_lines": 1},
    ),
    "comments and a longer totals line": (
        "# -----\n# Areas, March 2026\n# From: 20260301\n# -----\n\narea,hits,n\n,560,2000,Grand total\n"
        + each("{area},{hits},100"),
        {"title_lines": 4, "totals_lines": 1},
    ),
    "titles and several totals lines": (
        'Area report\n"March 1, 2026 - March 31, 2026"\nStatus,Area,N,Hits,Rate\n'
        + each("Enabled,{area},100,{hits}.00,{hits}.00%")
        + 'Total: Areas, --,"2,000",560.00,28.00%\nTotal: Account, --,"2,500",600.00,24.00%\n'
        + "Total: Video, --,0,0.00, --\n",
        {"title_lines": 2, "totals_lines": 3},
    ),
    "totals first, with no key": (
        "area,hits,n\n,560,2000\n" + each("{area},{hits},100"),
        {"totals_lines": 1},
    ),
    "totals under a name": (report_text() + "Whole country,560,2000\n", {"totals_lines": 1}),
    "totals under the first key": (report_text(header="area,hits,n\nA01,560,2000"), {"totals_lines": 1}),
    "R's tibble": (
        "# A tibble: 20 x 3\n   area   hits     n\n   <chr> <int> <int>\n"
        + each(lambda area, hits: f"{int(area[1:]):2} {area}   {hits:5}   100"),
        {"title_lines": 1, "note_lines": 1},
    ),
    "notes padded by a spreadsheet": (
        "Visits,,\nExported:,2026-04-01,\n,,\n"
        + report_text()
        + ",,\nNotes,,\n---,,\nSource: our own,,\n---,,\n",
        {"title_lines": 2, "note_lines": 4},
    ),
    "a second table below": (report_text() + "\nDay,Visits\n1,1200\n2,800\n", {"note_lines": 3}),
    "a header on each page": (
        report_text().replace("A11", "-----\n# page 2\narea,hits,n\nA11"),
        {"note_lines": 3},
    ),
    "a database's output": (
        " area | hits | n\n------+------+-----\n" + each(" {area}  | {hits:4} | 100") + "(20 rows)\n",
        {"note_lines": 2},
    ),
    "R's write.table": (
        '"area" "hits" "n"\n' + each(lambda area, hits: f'"{int(area[1:])}" "{area}" {hits} 100'),
        {},
    ),
    "R's print": ("   area hits   n\n" + each(lambda area, hits: f"{area[1:]:<3} {area} {hits:4} 100"), {}),
    "aligned": ("area      hits       n\n" + each("{area} {hits:10}     100"), {}),
    "aligned, with names of several words": (
        "Visits in March\n\nFull name          area   hits     n\n"
        + "-" * 36
        + "\n"
        + each(lambda area, hits: f"{'East ' * (hits % 3) + 'End':18} {area} {hits:7}   100")
        + "Total                      560  2000\n",
        {"title_lines": 1, "note_lines": 1, "totals_lines": 1},
    ),
    "double colons": (report_text().replace(",", "::"), {}),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_reads_as_the_clean_file_and_what_is_skipped_is_counted(tmp_path, export):
    text, skipped = EXPORTS[export]
    found = joined(tmp_path, text)
    assert (found.ranges, found.warnings) == (CLEAN, "")
    counted = {name: found.summary[name] for name in ("title_lines", "note_lines", "totals_lines")}
    assert {name: lines for name, lines in counted.items() if lines} == skipped
    assert all("report.csv line" in found.summary["examples"][name][0] for name in skipped)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (report_text().replace("A05,26,100", "A05,26"), "line 6: 'A05,26' has 2 cells"),
        (report_text().replace("A05,26,100", "see below"), "line 6: 'see below' has 1 cells"),
        (report_text(A05="oops"), "line 6, column 'hits': 'oops' is not a number.*markers"),
        (report_text().replace("A20,46,100", "A20,4"), "line 21: 'A20,4' has 2 cells"),
        (report_text().replace("A01,10,100", "A01,ten,all"), "line 2, column 'hits'"),
        (report_text() + "Smith, J,12,100\n", "line 22: .* has 4 cells"),
        (report_text(A05="#REF!"), "line 6, column 'hits'"),
        ("area,hits,n\n" + each("{area},{hits},100,x"), "line 2: .* has 4 cells"),
    ],
)
def test_a_line_that_could_be_data_is_never_skipped(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        joined(tmp_path, text)


@pytest.mark.parametrize("size", ["n", None])
def test_a_totals_line_joins_no_rows_and_a_mismatch_only_warns(tmp_path, size):
    found = joined(tmp_path, report_text(header="area,hits,n\n,566,2060"), AREAS | {"": 60}, size=size)
    assert found.ranges == CLEAN
    assert "line 2 has the count 566, but its lines add up to 560" in found.warnings
    assert found.summary["rows_with_no_line"] == 60


@pytest.mark.parametrize("size", ["n", None])
@pytest.mark.parametrize(("key", "hits", "rows"), [("", 6, 60), ("", 900, 3000), ("Total", 50, 200)])
def test_rows_with_no_key_or_named_total_keep_their_line(tmp_path, key, hits, rows, size):
    text = report_text() + f"{key},{hits},{rows}\nTotal,{560 + hits},{2000 + rows}\n"
    found = joined(tmp_path, text, AREAS | {key: rows}, size=size)
    assert (found.ranges, found.warnings) == (CLEAN | {key: (hits, hits)}, "")


@pytest.mark.parametrize(
    "subtotal", ["{region} Total,,280,1000\n", "{region},Total,280,1000\n", "{region},,280,1000\n"]
)
def test_merged_cells_and_subtotals_of_a_pivot_table(tmp_path, subtotal):
    lines = in_blocks(lambda region, area, first: f"{region * first},{area},{HITS[area]},100", subtotal)
    text = f"region,area,hits,n\n{lines}Grand Total,,560,2000\n"
    with pytest.raises(InputError, match=r"report\.fill_down to \['region'\]"):
        joined(tmp_path, text, **BY_BLOCK)
    found = joined(tmp_path, text, **BY_BLOCK, fill_down=["region"])
    assert (list(found.ranges.values()), found.warnings) == (list(CLEAN.values()), "")
    assert found.summary["totals_lines"] == 3


def test_a_line_for_each_group_and_class(tmp_path):
    text = "area,choice,hits\n" + each("{area},Yes,{hits}\n{area},No,{misses}\n{area},Total votes,100")
    long = {"size": None, "class_column": "choice"}
    with pytest.raises(InputError, match=r"They differ in \['choice'\].*sum_over.*class_column.*where"):
        joined(tmp_path, text, size=None)
    assert joined(tmp_path, text, **long, classes=["no", "yes"]).ranges == CLEAN
    assert joined(tmp_path, text, size=None, where={"choice": "yes"}).ranges == CLEAN
    text += "A01,Spoilt,0\n"
    with pytest.raises(InputError, match=r"line 62: 'Spoilt' is none of .*classes.*rest"):
        joined(tmp_path, text, **long, classes=["no", "yes"])
    assert joined(tmp_path, text, **long, classes=["no", "yes", "spoilt"]).ranges["A02"][0] == (86, 14, 0)
    with pytest.raises(InputError, match=r"no line is of the class 'yess'. Did you mean 'Yes'"):
        joined(tmp_path, text, **long, classes=["no", "yess"], rest="other")


def test_election_returns_with_several_offices_and_ways_to_vote(tmp_path):
    lines = (
        "{area},Mayor,Ash,mail,4\n{area},Mayor,Ash,polls,{rest}\n{area},Mayor,Birch,polls,50\n"
        "{area},Mayor,Write-ins,polls,1\n{area},Judge,Cedar,polls,***\n{area},Registered Voters,,,n.d"
    )
    text = "area,office,candidate,mode,hits\n" + each(
        lambda area, hits: lines.format(area=area, rest=hits - 4)
    )
    settings = {
        "class_column": "candidate",
        "classes": ["Ash", "Birch"],
        "rest": "other",
        "sum_over": ["mode"],
    }
    found = joined(tmp_path, text, size=None, where={"office": "mayor"}, **settings)
    assert found.totals.low.tolist() == [[hits, 50, 50 - hits] for hits in HITS.values()]
    assert found.summary["filtered_lines"] == 40
    with pytest.raises(InputError, match=r"no line has 'Major' in 'office'. Did you mean 'Mayor'"):
        joined(tmp_path, text, size=None, where={"office": "Major"}, **settings)


@pytest.mark.parametrize("whole", ["", "{area},All,{hits},100\n", "{area},Both kinds,{hits},100\n"])
def test_lines_split_by_a_column_that_the_rows_lack(tmp_path, whole):
    def split(area, hits):
        return f"{whole}{area},phone,{hits - 3},60\n{area},desktop,3,40".format(area=area, hits=hits)

    found = joined(tmp_path, "area,device,hits,n\n" + each(split), sum_over=["device"], noise={"gaussian": 3})
    assert (found.ranges, found.warnings) == (CLEAN, "")
    assert found.totals.noise == pytest.approx(18)


@pytest.mark.parametrize("unit", ["count", "percent"])
def test_split_lines_may_each_repeat_the_size_of_their_group(tmp_path, unit):
    lines = each(
        lambda area, hits: f",{area},falls,{hits - 3},100\n,{area},fires,3,100\nTotal,{area},,{hits},100"
    )
    found = joined(tmp_path, f"notes,area,cause,hits,n\n{lines}", sum_over=["cause"], **{unit: "hits"})
    assert (found.ranges, found.warnings, found.summary["totals_lines"]) == (CLEAN, "", 20)


@pytest.mark.parametrize(
    ("line", "rows", "settings", "is_theirs"),
    [
        (",1400,5000", 3000, {}, False),
        (",560,2000", 1500, {}, False),
        (",300,2000", 2000, {}, True),
        (",560,", 60, {}, False),
        (",28,", 60, {"percent": "hits", "size": None}, False),
        (",10,", 60, {"percent": "hits", "size": None}, True),
    ],
)
def test_the_rows_tell_whether_a_line_with_no_key_is_theirs(tmp_path, line, rows, settings, is_theirs):
    found = joined(tmp_path, f"{report_text()}{line}\n", AREAS | {"": rows}, **settings)
    assert ("" in found.ranges) == is_theirs


def test_names_that_begin_with_total_are_names_if_the_rows_have_them(tmp_path):
    sizes = {"Total Wine/x": 900, "Total Wine/": 10, "all/x": 500, "b/x": 10, "b/y": 10, "-/": 700}
    text = "region,area,hits,n\n" + "".join(
        f"{key.replace('/', ',')},{n // 2},{n}\n" for key, n in sizes.items()
    )
    assert list(joined(tmp_path, text, sizes, ("region", "area")).ranges) == list(sizes)


def test_where_they_cannot_tell_it_asks(tmp_path):
    text, sizes = report_text() + ",1400,5000\n", AREAS | {"": 3000}
    with pytest.raises(InputError, match=r'line 22 could be a totals line.*report\.remainder to ""'):
        joined(tmp_path, text, sizes, size=None)
    assert joined(tmp_path, text, sizes, size=None, remainder="").ranges == CLEAN


def test_a_large_part_is_no_sum_just_because_noise_or_hiding_would_allow_it(tmp_path):
    for small, settings in (("*", {}), ("2", {"noise": {"gaussian": 30}})):
        text = "area,device,hits\n" + each(f"{{area}},phone,{{hits}}\n{{area}},tv,{small}\n{{area}},car,3")
        assert not joined(tmp_path, text, size=None, sum_over=["device"], **settings).summary["totals_lines"]


def test_split_lines_add_up_their_rates_and_hidden_cells(tmp_path):
    text = "area,device,hits,n\nA01,phone,10,60\nA01,desktop,25,40\nA02,phone,*,60\nA02,desktop,50,40\n"
    settings = {"sizes": {"A01": 100, "A02": 100}, "sum_over": ["device"], "hidden_below": 5}
    assert joined(tmp_path, text, percent="hits", **settings).ranges == {"A01": (16, 16), "A02": (20, 24)}
    with pytest.raises(InputError, match=r"line 6: the key .* is also on .*line 2"):
        joined(tmp_path, text + "A01,phone,10,60\n", percent="hits", **settings)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("2026-03-{}", "202603{}"),
        ("202603{}", "2026-03-{}"),
        ("202603{}", "202603{}"),
        ("202603{}", "{} Mar 2026"),
    ],
)
def test_compact_dates_match_other_dates(tmp_path, ours, theirs):
    text = "day,hits,n\n" + each(lambda area, hits: f"{theirs.format(area[1:])},{hits},100") + "Source: us\n"
    found = joined(tmp_path, text, {ours.format(area[1:]): 100 for area in AREAS}, by=["day"])
    assert (list(found.ranges.values()), found.warnings) == (list(CLEAN.values()), "")


@pytest.mark.parametrize(
    ("unit", "rows", "cells"),
    [
        (
            "count",
            100,
            dict.fromkeys(["Withheld", "(X)", " --", "**", "†", "Not Applicable", "[z]"], (0, 100)),
        ),
        (
            "count",
            100,
            dict.fromkeys(["n<11", "LT11", "fewer than 11", "10 or fewer", "≤ 10", "0-10"], (0, 10)),
        ),
        (
            "count",
            100,
            dict.fromkeys(["90+", "at least 90", "more than 89", "between 90 and 100"], (90, 100)),
        ),
        ("count", 100, {"12*": (12, 12), "12 (p)": (12, 12)}),
        (
            "percent",
            100,
            {"LE10": (0, 10), "LT20": (0, 19), "GE40": (40, 100), "PS": (0, 100), "15-19": (15, 19)},
        ),
        ("percent", 400, {"10-14": (38, 58), "15-19%": (58, 78), "GE99": (394, 400), "n<10": (0, 400)}),
        ("percent", 400, {"10-20": (40, 80), "20-30": (80, 120), "< 10%": (0, 39)}),
        (
            "total",
            100,
            {"$1,200.50": (1200.5, 1200.5), "-$3": (-3, -3), "($40)": (-40, -40), "*": (-INF, INF)},
        ),
        ("total", 100, {"<500": (-INF, 500), "1000+": (1000, INF), "-5 to 250": (-5, 250), "7 EUR": (7, 7)}),
        ("mean", 100, {"125.5": (12550, 12550), "-2": (-200, -200), "10-20": (1000, 2000), ">3": (300, INF)}),
    ],
)
def test_markers_bounds_bands_and_amounts(tmp_path, unit, rows, cells):
    text = "area,hits,n\n" + "".join(f'A{number},"{cell}",{rows}\n' for number, cell in enumerate(cells))
    found = joined(tmp_path, text, {f"A{number}": rows for number in range(len(cells))}, **{unit: "hits"})
    assert dict(zip(cells, found.ranges.values(), strict=True)) == cells


def test_a_threshold_applies_to_hidden_cells_and_not_to_missing_ones(tmp_path):
    text = report_text(A01="Suppressed", A02="Missing", A03=-999, A04="DS")
    found = joined(tmp_path, text, hidden_below=10, markers={"-999": "unknown", "ds": "<5"})
    assert found.ranges == CLEAN | {"A01": (0, 9), "A02": (0, 100), "A03": (0, 100), "A04": (0, 4)}
    assert "1 lines have a marker" in found.warnings


def test_blanks_mean_zero_only_if_the_config_says_so(tmp_path):
    text = report_text(A01="", A11="", A20="N/A") + "Source: us,,\n"
    assert 'set bags[0].report.markers to {"": 0}' in joined(tmp_path, text).warnings
    found = joined(tmp_path, text, markers={"": "0"})
    assert found.ranges == CLEAN | {"A01": (0, 0), "A11": (0, 0), "A20": (0, 100)}


def test_a_line_of_size_zero_says_nothing(tmp_path):
    found = joined(tmp_path, report_text().replace("A10,46,100", "A10,0,0"), hidden_below=5)
    assert found.ranges == CLEAN | {"A10": (0, 100)}
    assert "have size 0 though there are rows, such as" in found.warnings


def test_scales(tmp_path):
    assert (
        joined(tmp_path, report_text(lambda hits: 1024 * hits), scale=1024, noise={"laplace": 2}).ranges
        == CLEAN
    )
    assert (
        joined(tmp_path, report_text(lambda hits: 1000 * hits), scale=1e5, proportion="hits").ranges == CLEAN
    )
    thousands = joined(tmp_path, "area,hits\nA01,1.2\n", {"A01": 5000}, size=None, scale=0.001)
    assert thousands.ranges == {"A01": (1200, 1200)}
    assert thousands.totals.noise[0] == pytest.approx(100**2 / 12)


def test_shares_of_one_under_percent_warn(tmp_path):
    text = report_text(lambda hits: hits / 100)
    assert "name the column under `proportion:`" in joined(tmp_path, text, percent="hits").warnings
    assert not joined(tmp_path, report_text(lambda hits: f"{hits / 100}%"), percent="hits").warnings


def test_a_class_for_the_rest(tmp_path):
    text = "area,yes,no\n" + each(lambda area, hits: f"{area},{hits / 100},{(95 - hits) / 100}")
    settings = {"proportion": ["no", "yes"], "size": None}
    with pytest.raises(InputError, match=r"0.95 over all classes is not 1. If the other .*report\.rest\."):
        joined(tmp_path, text, **settings)
    found = joined(tmp_path, text, rest="other", **settings)
    assert found.totals.low.round(9).tolist() == [[95 - hits, hits, 5] for hits in HITS.values()]


def test_sizes_may_be_sums_of_weights(tmp_path):
    text, sizes = "area,hits,n\nA01,2.25,7.5\nA02,100,100\n", {"A01": 7.5, "A02": 99.6}
    found = joined(tmp_path, text, sizes)
    assert (found.ranges, found.warnings) == ({"A01": (2.25, 2.25), "A02": (99.6, 99.6)}, "")
    assert joined(tmp_path, text, sizes, mean="hits").ranges == {"A01": (16.875,) * 2, "A02": (9960, 9960)}


def test_amounts_in_two_currencies_or_with_a_code_are_refused(tmp_path):
    with pytest.raises(InputError, match="line 3, column 'hits': '€5' is in another currency"):
        joined(tmp_path, report_text(lambda hits: f"${hits}", A02="€5"), total="hits")
    with pytest.raises(InputError, match="line 3: mean -666666666 looks like a code for no figure"):
        joined(tmp_path, report_text(A02=-666666666), mean="hits")


def test_shared_credit(tmp_path):
    text = report_text(A01=10.37, A02=13.63)
    with pytest.raises(InputError, match=r"10.37 is not a whole number.*report\.fractional to true\.$"):
        joined(tmp_path, text)
    assert joined(tmp_path, text, fractional=True).ranges == CLEAN | {
        "A01": (10.37,) * 2,
        "A02": (13.63,) * 2,
    }


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ('a::b\n"x::y"::1\n::2\n', {}),
        ('a<|>b\n"x::y"<|>1\n<|>2\n', {"delimiter": "<|>"}),
        ('"a","b"\n"1","x::y",1\n"2","",2\n', {}),
        ("a        b\nx::y     1\n         2\n", {}),
    ],
)
def test_rows_may_be_delimited_in_the_same_ways(tmp_path, text, settings):
    (path := tmp_path / "rows.txt").write_text(text)
    assert read_rows(path, tmp_path, texts=["a"], numbers=["b"], **settings) == {
        "a": ["x::y", ""],
        "b": [1, 2],
    }


def test_each_file_of_a_report_has_its_own_notes_and_totals(tmp_path):
    (tmp_path / "parts").mkdir()
    header, *lines = report_text().splitlines()
    for name, own in (("a.csv", lines[:10]), ("b.csv", lines[10:])):
        (tmp_path / "parts" / name).write_text(
            "\n".join([header, "Area,Yes,All", *own, ",280,1000", "Source: us"])
        )
    found = joined(tmp_path, None, name="parts")
    assert (found.ranges, found.warnings) == (CLEAN, "")
    assert [text.split("/")[-1][:13] for text in found.summary["examples"]["totals_lines"]] == [
        "a.csv line 13",
        "b.csv line 13",
    ]


@pytest.mark.parametrize("line", ['{0}::"a::\n{0}"', "{0:<6}  New York {0}"])
def test_such_rows_are_cut_into_blocks_like_any_others(tmp_path, line):
    header = "b::a" if "::" in line else "b       a"
    (path := tmp_path / "rows.txt").write_text("\n".join([header, *map(line.format, range(1500))]))
    read = read_rows(path, tmp_path, texts=["a"], numbers=["b"], block_mb=0.004)
    assert read["b"] == list(range(1500))
    assert read["a"][-1] == ("a::\n1499" if "::" in line else "New York 1499")
