"""Totals from a report table, a membership table, or a simulated publisher."""

import numpy as np
import pandas as pd
import pytest

from llp_core.errors import InputError
from pipelines.runs.scorer import Scorer
from pipelines.stages.run import run_all
from tests.pipelines.reading import read_lines
from tests.pipelines.running import bag_frame, config_for, prepared_from, same_bags, saved

ROWS = "store,device\n" + "".join(
    f"{store},phone\n" * rows for store, rows in [("7", 20), ("8", 40), ("9", 30), ("a", 10)]
)


@pytest.fixture
def joined(tmp_path):
    """Joins a report's text to stores 7, 8, 9 and a, of 20, 40, 30 and 10 rows."""

    def join(text, *overrides, **settings):
        (tmp_path / "rows.csv").write_text(ROWS)
        (tmp_path / "report.csv").write_text(text)
        report = {"path": str(tmp_path / "report.csv")} | (
            settings if {"percent", "proportion"} & set(settings) else {"count": "n"} | settings
        )
        sections = {
            "label": None,
            "features": {"categorical": ["device"]},
            "bags": [{"keys": ["store"], "report": report}],
        }
        return prepared_from(
            config_for(tmp_path / "rows.csv", "evaluate.folds=0", *overrides, **sections), tmp_path / "run"
        )

    return join


def ranges(prepared):
    return {key: (bag.low, bag.high) for key, bag in bag_frame(prepared).iterrows()}


@pytest.fixture(scope="module")
def by_store(shop):
    return shop.groupby(["store", "week"], as_index=False).bought.agg(sales="sum", visits="size")


def reported(rows, report, *overrides, **settings):
    bags = [{"keys": ["store", "week"], "min_size": 5, "report": {"path": str(report)} | settings}]
    return config_for(rows, *overrides, bags=bags)


def test_a_parquet_report_gives_the_bags_of_the_labelled_rows(shop, by_store, tmp_path):
    by_store.to_parquet(tmp_path / "report.parquet")
    labelled = prepared_from(
        config_for(saved(shop, tmp_path / "rows.csv"), "evaluate.folds=0"), tmp_path / "labelled"
    )
    rows = saved(shop.drop(columns="bought"), tmp_path / "rows.csv")
    config = reported(rows, tmp_path / "report.parquet", "evaluate.folds=0", count="sales", size="visits")
    same_bags(labelled, prepared_from(config, tmp_path / "reported"))


def test_scrambling_the_rows_labels_changes_nothing(shop, by_store, tmp_path):
    report, outcomes = saved(by_store, tmp_path / "report.csv"), []
    for name, labels in (
        ("true", shop.bought),
        ("scrambled", np.random.default_rng(0).permutation(shop.bought)),
    ):
        (tmp_path / name).mkdir()
        rows = saved(shop.assign(bought=labels), tmp_path / name / "rows.csv")
        metrics = run_all(reported(rows, report, "train.method=auto", count="sales"), tmp_path / name / "run")
        scorer = Scorer.load(str(tmp_path / name / "run/model/assets.extra/genbags.npz"))
        outcomes.append((metrics, scorer.predictor.weights.tolist()))
    assert outcomes[0] == outcomes[1]
    assert "auc" not in metrics
    assert metrics["held_out_bags"]["error"] < metrics["held_out_bags"]["constant_error"] / 2


def test_bags_are_held_out_whole_by_their_keys(shop, by_store, tmp_path):
    report = saved(by_store, tmp_path / "report.csv")
    prepared = prepared_from(
        reported(saved(shop, tmp_path / "rows.csv"), report, count="sales"), tmp_path / "all"
    )
    bags = bag_frame(prepared)
    assert 0.1 < bags.held_out.mean() < 0.3
    assert prepared.summary["rows"]["held_out"] == bags["size"][bags.held_out].sum()
    fewer = saved(shop[shop.week < 4], tmp_path / "fewer.csv")
    others = bag_frame(prepared_from(reported(fewer, report, count="sales"), tmp_path / "fewer"))
    assert others.held_out.to_dict() == bags.held_out[others.index].to_dict()


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("store,p\n7,0.25\n8,0.1\n9,0.33\nA,1\n", {"proportion": "p"}),
        ("store,p\n7,25\n8,10%\n9,33.3\na,100\n", {"percent": "p"}),
        ("store,no,yes\n7,15,5\n8,36,4\n9,20,*\na,0,10\n", {"count": ["no", "yes"]}),
        ("shop,n\n7.0,5\n8,4\n9,10\na,10\nTotal,29\n", {"keys": ["shop"]}),
    ],
)
def test_every_way_to_state_totals_gives_the_counts(joined, text, settings):
    prepared = joined(text, **settings)
    assert ranges(prepared) == {"7": (5, 5), "8": (4, 4), "9": (10, 10), "a": (10, 10)}
    assert prepared.summary["warnings"] == []


@pytest.mark.parametrize("counts", [("*", "*", 3), (0, 0, 0), (5, 2, 3)])
def test_a_line_with_a_missing_key_is_no_totals_line(tmp_path, counts):
    (tmp_path / "report.csv").write_text("job,school,n\n?,10th,{}\na,10th,{}\nb,10th,{}\n".format(*counts))
    assert ("", "10th") in read_lines(tmp_path / "report.csv", tmp_path, ["job", "school"], count="n")


def test_a_column_for_each_class(joined):
    prepared = joined(
        "store,c,b,a\n7,1,2,17\n8,<5,20,18\n9,30,0,0\na,3,3,4\n", count={"x": "a", "y": "b", "z": "c"}
    )
    assert ranges(prepared)["7"] == ((17, 2, 1), (17, 2, 1))
    assert ranges(prepared)["8"] == ((18, 20, 1), (18, 20, 4))


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("store,n\n7,<11\n8,*\n9,\na,>3\n", {"hidden_below": 6}, [(0, 10), (0, 5), (0, 5), (4, 10)]),
        ("store,n\n7,0\n8,*\n9,2-4\na,<20\n", {"hidden_below": 6}, [(0, 0), (1, 5), (2, 4), (1, 10)]),
        ("store,n\n7,12\n8,13\n", {"hidden_below": 12}, [(12, 12), (13, 13), (0, 11), (0, 10)]),
        ("store,n\n7,12\n8,13\n", {"absent": "zero"}, [(12, 12), (13, 13), (0, 0), (0, 0)]),
        ("store,n\n7,*\n8,1\n9,1\na,0\n", {}, [(0, 20), (1, 1), (1, 1), (0, 0)]),
    ],
)
def test_hidden_cells_are_ranges(joined, text, settings, expected):
    assert ranges(joined(text, **settings)) == dict(zip("789a", expected, strict=True))


def test_noisy_counts_may_be_impossible(joined):
    bags = bag_frame(joined("store,n\n7,-3.5\n8,44\n", noise={"laplace": 2}))
    assert bags.low.to_dict() == {"7": -3.5, "8": 44}
    assert bags[["law", "noise"]].to_numpy().tolist() == [["laplace", 8]] * 2


def test_a_larger_size_means_that_the_rows_are_a_sample(joined):
    prepared = joined("store,n,of\n7,50,200\n8,10,40\n", size="of")
    bags = bag_frame(prepared)
    assert bags.low.to_dict() == {"7": 5, "8": 10}
    assert (bags.scale["7"], bags.scale["8"]) == (0.1, 1)
    assert "line 2 ('7') with 200 against 20" in " ".join(prepared.summary["warnings"])


def test_the_remainder_covers_unlisted_groups_and_not_filtered_ones(joined):
    prepared = joined("store,n\n7,5\n8,4\n(Other),17\n", "bags.0.min_size=25", remainder="(other)")
    assert ranges(prepared) == {"8": (4, 4), "(Other)": (17, 17)}
    assert bag_frame(prepared)["size"]["(Other)"] == 40
    assert (prepared.summary["rows"]["used"], prepared.summary["rows"]["bag_too_small"]) == (80, 20)


def test_the_remainder_lines_of_several_parts_add_up(tmp_path):
    paths = {"rows": {}, "report": {}}
    for part, lines in (("may", "7,5\n8,4\nother,17\n"), ("june", "7,6\nother,30\n")):
        for kind, text in (("rows", ROWS), ("report", "store,n\n" + lines)):
            (path := tmp_path / f"{kind}-{part}.csv").write_text(text)
            paths[kind][part] = str(path)
    report = {"path": paths["report"], "count": "n", "remainder": "other", "noise": {"gaussian": 2}}
    sections = {
        "data": {"path": paths["rows"]},
        "label": None,
        "features": {"categorical": ["device"]},
        "bags": [{"keys": ["store", "_part"], "report": report}],
    }
    bags = bag_frame(prepared_from(config_for("", "evaluate.folds=0", **sections), tmp_path / "run"))
    found = sorted(bags[["low", "size", "noise"]].to_numpy().round(9).tolist())
    assert found == [[4, 40, 4], [5, 20, 4], [6, 20, 4], [47, 120, 8]]


def test_the_join_is_described(joined):
    prepared = joined("store,n\n70,5\n8,4\n9,1\n")
    join = prepared.summary["groupings"][0]["report"]
    assert (
        join["lines_with_no_rows"],
        join["rows_with_no_line"],
        prepared.summary["rows"]["no_report_line"],
    ) == (1, 30, 30)
    assert join["examples"]["lines_with_no_rows"][0].endswith("report.csv line 2 ('70')")
    assert join["examples"]["groups_with_no_line"] == ["('7') with 20 rows", "('a') with 10 rows"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("store,n\n7,1\n8,2\n7,3\n", {}, r"report.csv line 4: the key \('7'\) is also on .*line 2"),
        ("store,n\n7,1\n8,-2\n", {}, r"report.csv line 3: count -2 is negative.*noise"),
        ("store,n\n7,1.5\n", {}, r"line 2: count 1.5 is not a whole number"),
        ("store,n,of\n7,310,302\n", {"size": "of"}, r"line 2: count 310 exceeds size 302"),
        ("store,n\n8,1\n7,21\n", {}, r"line 3: count 21 exceeds the 20 rows"),
        ("store,n\n7,12%\n", {}, r"line 2.*is a percentage"),
        ("store,p\n7,12\n", {"proportion": "p"}, r"line 2: proportion 12 exceeds 1"),
        ("store,n\n7,many\n", {}, r"line 2, column 'n': 'many' is not a number"),
        ("store,n\n70,1\n80,2\n", {}, r"report.csv matches almost nothing.*line 2 \('70'\)"),
        ("store,n\n007,1\n8,2\n", {}, r"\('007'\) where the rows have \('7'\).*leading zeros"),
        ("store,total\n7,1\n", {}, r"bags\[0\].report.count: .* no column 'n'"),
    ],
)
def test_a_faulty_report_names_file_line_and_cause(joined, text, settings, message):
    with pytest.raises(InputError, match=message):
        joined(text, **settings)


def test_simulated_noise_and_hiding(shop, tmp_path):
    rows = saved(shop, tmp_path / "rows.csv")

    def bags_with(simulation):
        config = config_for(rows, bags=[{"keys": ["page", "week"], "simulate": simulation}])
        return bag_frame(prepared_from(config, tmp_path / "run"))

    exact = bags_with(None)
    assert (bags_with({"noise": {"gaussian": 5}}).low - exact.low).std() == pytest.approx(5, rel=0.1)
    assert (bags_with({"noise": {"laplace": 3}}).low - exact.low).abs().mean() == pytest.approx(3, rel=0.1)
    hidden, small = bags_with({"hidden_below": 11}), exact.low.between(1, 10)
    assert hidden.low.equals(exact.low.mask(small, 1))
    assert hidden.high.equals(exact.low.mask(small, exact["size"].clip(upper=10)))


def test_a_membership_table_makes_bags_that_overlap(shop, tmp_path):
    random = np.random.default_rng(2)
    members = pd.concat(
        pd.DataFrame({"row": random.choice(shop.id, 300, replace=False), "list": f"L{bag}"})
        for bag in range(40)
    )
    counts = members.merge(shop, left_on="row", right_on="id").groupby("list").bought.sum()
    saved(pd.concat([members, pd.DataFrame({"row": ["1"], "list": ["L0"]})]), tmp_path / "members.csv")
    grouping = {
        "membership": {"path": str(tmp_path / "members.csv"), "row": "row", "bag": "list", "id": "id"},
        "report": {"path": str(saved(counts.reset_index(), tmp_path / "report.csv")), "count": "bought"},
    }
    config = config_for(
        saved(shop, tmp_path / "rows.csv"), "evaluate.folds=0", "data.block_mb=0.05", bags=[grouping]
    )
    prepared = prepared_from(config, tmp_path / "run")
    assert bag_frame(prepared).low.to_dict() == counts.to_dict()
    assert set(bag_frame(prepared)["size"]) == {300}
    assert prepared.summary["overlap"] == members.row.value_counts().max()
    assert prepared.summary["rows"]["in_no_bag"] == len(shop) - members.row.nunique()
    assert "1 of 12,001 lines name a row that is not in the data" in prepared.summary["warnings"][0]
    with prepared.stored_bags() as stored:
        memberships = np.concatenate([part.bags for part in stored.read(stored.row_files)])
    assert sorted((memberships >= 0).sum(axis=1)) == sorted(members.row.value_counts())

    saved(shop.assign(id=shop.id.replace("00002", "00001")), tmp_path / "rows.csv")
    with pytest.raises(InputError, match="several rows have id '00001'"):
        prepared_from(config, tmp_path / "run")


def test_a_hidden_count_in_a_group_of_one_row_does_not_contradict_the_threshold(tmp_path):
    rows = pd.DataFrame({"town": ["a"] * 40 + ["b"] * 30 + ["c"], "x": np.arange(71) % 3})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "report.csv").write_text("town,ill\na,12\nb,0\nc,*\n")
    report = {"path": str(tmp_path / "report.csv"), "count": "ill", "hidden_below": 11}
    sections = {"label": None, "features": {"categorical": ["x"]}, "proxy": {}, "evaluate": {"folds": 0}}
    config = config_for(tmp_path / "rows.csv", bags=[{"keys": ["town"], "report": report}], **sections)
    bags = bag_frame(prepared_from(config, tmp_path / "run"))
    assert (bags.low["c"], bags.high["c"]) == (1, 1)
