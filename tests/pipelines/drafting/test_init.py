"""`genbags init`: what it guesses, what it asks for, and that its configs run as they are."""

import json

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from llp_core.errors import InputError
from pipelines.cli import console
from pipelines.cli.app import app
from pipelines.config.load import load_config
from pipelines.config.reference import SCHEMA_FILE
from tests.pipelines.running import prepared_from, saved


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console, "start_logging", lambda *_, **__: None)  # it would outlast the test
    return tmp_path


def genbags(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def drafted(*arguments):
    return yaml.safe_load(genbags("init", *arguments))


def totals(shop, *keys):
    return shop.groupby(list(keys), as_index=False).bought.agg(sales="sum", visitors="size")


def scores_after_init(rows, *options):
    genbags("init", rows, *options, "--out", "config.yaml")
    genbags("run", "config.yaml", "--out", "run")
    genbags("predict", "run", rows, "--out", "scores.csv")
    return pd.read_csv("scores.csv").score


def test_from_the_bank_rows_and_a_report_to_scores_with_no_edit(shared_data):
    bank = pd.read_csv(shared_data / "bank-marketing" / "bank-full.csv", sep=";")
    bank.drop(columns="y").to_csv("clients.csv", sep=";", index=False)
    by_group = (bank.y == "yes").groupby([bank.job, bank.month, bank.education])
    by_group.agg(Clients="size", Subscribed="sum").to_excel("report.xlsx", merge_cells=False)
    assert roc_auc_score(bank.y == "yes", scores_after_init("clients.csv", "--report", "report.xlsx")) > 0.8


def test_from_labelled_rows_to_scores_with_no_edit(shop):
    planted = roc_auc_score(shop.bought, 1.5 * (shop.device == "phone") - 1.2 * np.log(shop.price))
    assert roc_auc_score(shop.bought, scores_after_init(saved(shop, "visits.csv"))) > planted - 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "rate"),
    [
        ("adult/adult.data", 32_561, 0.241),
        ("adult/adult.test", 16_281, 0.236),
        ("bank-marketing/bank-full.csv", 45_211, 0.117),
        ("criteo-kaggle/train.tsv", 42_114, 0.232),
        ("criteo-kaggle/train_with_header_2k.csv", 1999, 0.209),
    ],
)
def test_public_files_as_they_are(name, rows, rate, shared_data):
    genbags("init", shared_data / name, "--out", "config.yaml")
    prepared = prepared_from(load_config("config.yaml"), "run")
    assert prepared.summary["rows"]["total"] == rows
    assert prepared.summary["rows"]["used"] > 0.7 * rows
    assert prepared.rate[0] == pytest.approx(rate, abs=0.015)


def test_columns_are_typed_and_ids_are_left_out(shop):
    rows = shop.assign(
        zip=shop.store.map("{:05}".format),
        serial=np.arange(len(shop)),
        remark=[f"the visitor wrote note {number}" for number in range(len(shop))],
        seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(shop.index, "h"),
        site="shop",
        paid=shop.bought.map({0: "nothing", 1: "card"}),
    )
    text = genbags("init", saved(rows, "rows.csv"), "--label", "Bought")
    config = yaml.safe_load(text)
    assert config["features"] == {
        "categorical": ["device", "page", "zip", "seen_month", "seen_weekday", "seen_hour"],
        "numeric": ["store", "week", "price"],
        "text": ["remark"],
    }
    for reason in (
        "id: an id",
        "serial: a row number",
        "site: the same",
        "paid: it gives",
    ):
        assert f"#   {reason}" in text
    for grouping in config["bags"]:
        sizes = rows.groupby(grouping["keys"]).size()
        assert len(sizes[sizes >= 20]) >= 20
        assert sizes[sizes >= 20].sum() >= 0.8 * len(rows)
    assert SCHEMA_FILE.as_uri() in text.splitlines()[0]
    jsonschema.validate(config, json.loads(genbags("schema")))


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        (["stay", "stay", "leave"], {"positive": "leave"}),
        (["b", "a", "c"], {"classes": ["a", "b", "c"]}),
        (range(25), {"above": 12}),
    ],
)
def test_the_rule_for_a_label(shop, values, rule):
    rows = shop.drop(columns="bought").assign(target=np.resize(values, len(shop)))
    assert drafted(saved(rows, "rows.csv"))["label"] == {"column": "target"} | rule


def test_a_file_with_no_header_gets_names(shop):
    shop.to_csv("rows.txt", sep="\t", header=False, index=False)
    config = drafted("rows.txt")
    assert config["data"]["columns"] == [f"column_{number}" for number in range(1, 8)]
    assert config["label"] == {"column": "column_7"}


def test_parquet_with_a_column_of_lists(shop):
    shop.assign(tags=[["a"]] * len(shop))[["tags", *shop]].to_parquet("rows.parquet")
    assert drafted("rows.parquet")["features"] == drafted(saved(shop, "rows.csv"))["features"]


def test_only_the_top_of_a_large_file_is_read(shop, folder, monkeypatch):
    monkeypatch.setattr("pipelines.drafting.sampling._SAMPLED_BYTES", 1 << 21)
    header, _, body = shop.assign(page=shop.page + "\n" + "x" * 200).to_csv(index=False).partition("\n")
    (folder / "rows.csv").write_text(f'{header}\n{body * 2}"never closed')
    assert "from the top 8," in genbags("init", "rows.csv")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda lines: lines, {"count": "sales", "size": "visitors"}),
        (lambda lines: lines.iloc[:, ::-1].drop(columns="visitors"), {"count": "sales"}),
        (lambda lines: lines.rename(columns={"sales": "bought"}), {"count": "bought", "size": "visitors"}),
        (
            lambda lines: lines.assign(rate=lines.sales / lines.visitors),
            {"count": "sales", "size": "visitors"},
        ),
        (lambda lines: lines.assign(sales=lines.sales / lines.pop("visitors")), {"proportion": "sales"}),
        (
            lambda lines: lines.assign(sales=(lines.sales / lines.pop("visitors")).map("{:.1%}".format)),
            {"percent": "sales"},
        ),
        (
            lambda lines: lines.assign(left=lines.pop("visitors") - lines.sales, sold=lines.pop("sales")),
            {"count": ["left", "sold"]},
        ),
        (
            lambda lines: lines.rename(columns={"store": "Branch", "device": "Screen"}),
            {"keys": ["Branch", "Screen"], "count": "sales", "size": "visitors"},
        ),
        (
            lambda lines: pd.concat(
                [lines[5:], lines[:1].assign(store="(other)"), lines[:1].assign(store="Total")]
            ),
            {"count": "sales", "size": "visitors", "remainder": "(other)"},
        ),
    ],
)
def test_the_columns_of_a_report(shop, folder, change, expected):
    report = saved(change(totals(shop, "store", "device")), "report.csv")
    rows = shop if expected.get("count") == "bought" else shop.drop(columns="bought")
    config = drafted(saved(rows, "rows.csv"), "--report", report)
    (grouping,) = config["bags"]
    assert sorted(grouping["keys"]) == ["device", "store"]
    assert grouping["report"] == {"path": str(folder / report)} | expected
    assert "bought" not in str(config["features"])


def test_what_cannot_be_guessed_is_asked_for(shop):
    rows = saved(shop.assign(returned=shop.week % 2, z=shop.price), "rows.csv")
    with pytest.raises(InputError, match=r"one of 'bought', 'returned'\. Name it with --label"):
        drafted(rows)
    report = saved(totals(shop, "store").eval("refunds = sales // 9"), "report.csv")
    with pytest.raises(InputError, match=r"numbers in \['sales', 'refunds'\]\. Name it with --count"):
        drafted(rows, "--report", report)
    config = drafted(rows, "--report", report, "--count", "refunds", "--set", "report.noise.laplace=2")
    assert config["bags"][0]["report"].items() >= {"count": "refunds", "noise": {"laplace": 2}}.items()
    with pytest.raises(
        InputError, match=r"(?s)a key column missing.*with --key; it took them to be \['store'\]"
    ):
        drafted(rows, "--report", saved(totals(shop, "store", "page").drop(columns="page"), report))


def test_stated_keys_are_paired_with_the_reports_own_names(shop):
    rows = saved(shop.drop(columns="bought"), "rows.csv")
    report = saved(totals(shop, "store", "week").rename(columns={"store": "a", "week": "b"}), "report.csv")
    keys = (rows, "--report", report, "--key", "Week", "--key", "store")
    with pytest.raises(InputError, match=r"Name its own for the keys \['week', 'store'\]"):
        drafted(*keys)
    (grouping,) = drafted(*keys, "--set", "report.keys=[b, a]")["bags"]
    assert (grouping["keys"], grouping["report"]["keys"]) == (["week", "store"], ["b", "a"])
    assert (grouping["report"]["count"], grouping["report"]["size"]) == ("sales", "visitors")


def test_rows_with_nothing_to_group_by_get_random_bags_that_compare_prints(shop):
    genbags("init", saved(shop[["price", "bought"]], "rows.csv"), "--out", "config.yaml")
    assert load_config("config.yaml").derived["lot"].random == len(shop) // 20
    settings = ("--set", "evaluate.folds=2", "compare.methods=[joint]")
    printed = genbags("compare", "config.yaml", "--out", "out", *settings)
    (row,) = pd.read_csv("out/compare.csv").itertuples()
    assert f"{row.auc:.4f} ± {row.auc_spread:.4f}" in printed
    assert row.auc == pytest.approx(roc_auc_score(shop.bought, -shop.price), abs=0.02)


def test_names_stay_names_and_no_file_is_overwritten(shop, folder):
    names = {"device": "no", "page": "a: [b, #c\nseed: 7", "price": "1e3", "id": "id\nseed: 8"}
    shop.rename(columns=names).to_csv("année 1.csv", index=False, encoding="utf-16")
    genbags("init", "année 1.csv", "--set", "data.encoding=utf-16", "--out", "config.yaml")
    config, text = load_config("config.yaml"), (folder / "config.yaml").read_text()
    assert (config.features.categorical, config.features.numeric[-1]) == (("no", names["page"]), "1e3")
    assert config.seed == 0
    assert "  path: année 1.csv\n" in text
    with pytest.raises(InputError, match="never overwrites"):
        genbags("init", saved(shop, "rows.csv"), "--out", "config.yaml")
    assert (folder / "config.yaml").read_text() == text
