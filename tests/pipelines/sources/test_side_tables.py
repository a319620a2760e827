import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from llp_core.data.design import Design, design_of
from llp_core.data.loading import load_bags
from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.encoders import Encoding
from llp_core.encoding.hashing import hash_text
from llp_core.errors import InputError
from llp_core.models.predictor import Predictor
from pipelines.config.sections import Data, SideTable
from pipelines.prepare.output import Prepared
from pipelines.retraining.retrain import retrain
from pipelines.retraining.warm_start import carry_over
from pipelines.runs.migrations import current_encoding
from pipelines.runs.registry import read_index
from pipelines.sources.side_tables import Join
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.pipelines.months import EFFECTS, config_in, write_months
from tests.pipelines.running import config_for, prepared_from, saved

RANDOM = np.random.default_rng(1)
PAGES = pd.DataFrame(
    {
        "name": [f"page-{number}" for number in range(2, 300)],  # two pages have no line
        "topic": RANDOM.choice(["news", "sport", "food", None], 298),
        "words": RANDOM.integers(50, 900, 298),
        "age": np.where(RANDOM.random(298) < 0.1, np.nan, RANDOM.normal(30, 9, 298).round(1)),
        "links": RANDOM.poisson(6, 298),
    }
)
OFFERS = pd.DataFrame(
    [(store, week) for store in range(40) for week in range(1, 7)], columns=["store", "week"]
).assign(topic=RANDOM.choice(["none", "sale"], 240), discount=RANDOM.random(240).round(2))
OFFERS["region"] = OFFERS.store % 9


def side_and_joined(shop, folder, *overrides):
    """A config with two side tables, and one for the same columns joined beforehand."""
    OFFERS.to_parquet(folder / "offers.parquet")
    tables = [
        {"path": str(folder / "offers.parquet"), "keys": ["store", "week"], "joined": ["region"]}
        | {"categorical": ["topic"], "standardised": ["disc*"]},
        {"path": str(saved(PAGES, folder / "pages.csv")), "keys": ["name"], "row_keys": ["page"]}
        | {"categorical": ["topic"], "numeric": ["words"], "standardised": ["*"]},
    ]
    joined = shop.merge(OFFERS.rename(columns={"topic": "store.week.topic"}), how="left").merge(
        PAGES.rename(columns={"name": "page", "topic": "page.topic"}), how="left"
    )
    flat = {"categorical": ["device", "page.topic", "store.week.topic"], "numeric": ["price", "words"]}
    flat["standardised"] = ["discount", "age", "links"]
    (folder / "joined").mkdir()
    bags = [{"keys": ["region", "week", "device"]}]
    own = {"categorical": ["device"], "numeric": ["price"], "side_tables": tables}
    return (
        config_for(saved(shop, folder / "rows.csv"), *overrides, features=own, bags=bags),
        config_for(saved(joined, folder / "joined" / "rows.csv"), *overrides, features=flat, bags=bags),
    )


def named_design(prepared):
    encoding, space = prepared.encoding
    with prepared.stored_bags() as stored:
        design = design_of(load_bags(stored).features, space).toarray()
    names = [name.removesuffix(" standardised") for name in encoding.feature_names()]
    return pd.DataFrame(design, columns=names).sort_index(axis=1)


def test_side_tables_encode_as_a_join_would(shop, tmp_path):
    configs = side_and_joined(shop, tmp_path, "proxy.column=null")
    side, joined = (prepared_from(config, tmp_path / f"run{n}") for n, config in enumerate(configs))
    assert side.bag_table.equals(joined.bag_table)
    pd.testing.assert_frame_equal(named_design(side), named_design(joined), atol=1e-5)
    (warning,) = [text for text in side.summary["warnings"] if not text.startswith("The model contains")]
    assert "training rows have a page that" in warning
    assert "such as 'page-0', 'page-1'" in warning


@pytest.mark.slow
def test_predict_and_the_saved_model_need_only_the_keys(shop, tmp_path, caplog):
    from llp_core.tensors.framework import tf

    train = "train={method: joint, optimiser: streaming, epochs: 3, min_steps: 60, learning_rate: 0.05}"
    settings = (train, f"evaluate.path={tmp_path}/joined/rows.csv")
    side, joined = side_and_joined(shop, tmp_path, *settings)
    auc = run_all(side, tmp_path / "side")["auc"]
    assert auc == pytest.approx(run_all(joined, tmp_path / "flat")["auc"], abs=0.002)
    for name in ("pages.csv", "offers.parquet"):
        (tmp_path / name).unlink()
    predict(tmp_path / "side", tmp_path / "rows.csv", tmp_path / "side.csv")
    assert "rows have a page that the model's side table lacks" in caplog.text
    predict(tmp_path / "flat", tmp_path / "joined" / "rows.csv", tmp_path / "flat.csv")
    scores, expected = (pd.read_csv(tmp_path / f"{name}.csv").score for name in ("side", "flat"))
    np.testing.assert_allclose(scores, expected, atol=0.005)

    model = tf.saved_model.load(str(tmp_path / "side" / "model"))
    inputs = {name: tf.constant(shop[name].astype(str)) for name in ("device", "page", "store", "week")}
    served = model.signatures["serving_default"](price=tf.constant(shop.price, tf.float32), **inputs)
    np.testing.assert_allclose(served["score"], scores, atol=1e-5)


def test_500_columns_add_only_the_key_to_the_bags(shop, tmp_path):
    wide = pd.DataFrame(RANDOM.normal(size=(40, 490)).round(3)).add_prefix("x")
    wide = wide.join(pd.DataFrame(RANDOM.choice(["a", "b"], (40, 10))).add_prefix("kind"))
    table = {"path": str(saved(wide.assign(store=range(40)), tmp_path / "stores.csv")), "keys": ["store"]}
    config = config_for(saved(shop, tmp_path / "rows.csv"))
    plain = prepared_from(config, tmp_path / "plain")
    side = prepared_from(config.replace("features", side_tables=[table]), tmp_path / "side")
    assert side.encoding[1].width == plain.encoding[1].width + 490 + 10 * 4
    for kind in ("bags", "rows", "held_out"):
        before, after = (sum(shard.size for shard in one.shards(kind)) for one in (plain, side))
        assert 0 < after - before < 4.5 * sum(shard.rows for shard in plain.shards(kind))


def test_a_warm_start_scores_as_before_under_a_refitted_side_table(shop, tmp_path):
    config, _ = side_and_joined(shop, tmp_path)
    tables = config.features.model_dump()["side_tables"]
    tables[1].update(numeric=[], standardised=["words", "links"])
    config = config.replace("features", numeric=[], side_tables=tables)
    later = config.replace("data", path=str(saved(shop[shop.store > 3], tmp_path / "later.csv")))
    (old, before), (new, after) = (
        prepared_from(one, tmp_path / f"run{n}").encoding for n, one in enumerate((config, later))
    )
    rows = shop[(shop.store > 3) & shop.page.isin(PAGES.name)]
    columns = Columns(
        len(rows), {name: Text.of(pa.array(rows[name].astype(str).tolist())) for name in old.text_columns}, {}
    )
    predictor = Predictor.linear(RANDOM.normal(size=(before.width, 1)), np.zeros(1))
    assert old.scales != new.scales
    np.testing.assert_allclose(
        carry_over(predictor, old, new).logits(Design(new.encode(columns), after)),
        predictor.logits(Design(old.encode(columns), before)),
        atol=1e-4,
    )


@pytest.mark.slow
def test_retraining_takes_the_newest_windows_side_table(tmp_path):
    write_months(tmp_path, [1, 2])
    for month, unit in ((1, 1), (2, 1.1)):
        saved(
            pd.DataFrame({"kind": [*EFFECTS], "effect": unit * pd.Series([*EFFECTS.values()])}),
            tmp_path / f"{month}.csv",
        )
    side = f"features.side_tables=[{{path: '{tmp_path}/{{window:%-m}}.csv', keys: [kind]}}]"
    config = config_in(tmp_path, "features.categorical=[]", side, "retrain.warm_start=true")
    for window in ("2026-01", "2026-02"):
        retrain(config, tmp_path / "registry", window)
    assert read_index(str(tmp_path / "registry")).current == 2
    item_table = np.load(tmp_path / "registry/windows/2026-02-01/items.npy")
    (scale,) = Prepared.open(str(tmp_path / "registry/windows/2026-02-01")).encoding[0].scales
    np.testing.assert_allclose(
        item_table[:4, 0] * scale.deviation + scale.mean, [-2.2, -0.77, 0.77, 2.2], atol=1e-5
    )


def test_an_item_table_of_format_version_1_encodes_as_before():
    items = {"column": "film", "ids": ["7", "9"], "score_names": ["tag a"]}
    encoding = Encoding.model_validate(current_encoding({"slotted": [], "standardised": [], "items": items}))
    features = encoding.encode(Columns(3, {"film": Text.of(pa.array(["9", "8", "7"]))}, {}))
    assert design_of(features, encoding.space(np.array([[-0.5], [0.5], [0]]))).tolist() == [
        [0.5],
        [0],
        [-0.5],
    ]
    assert (encoding.feature_names(), encoding.unseen(features)) == (["tag a"], {"film": 1})


def read_side(tmp_path, text, **settings):
    (path := tmp_path / "side.csv").write_text(text)
    table = SideTable(path=str(path), **{"keys": ["id"]} | settings)
    return Join("side", table, True, Data(path="rows.csv"), str(tmp_path)).read(features=True)


def test_unlisted_columns_are_told_apart_by_their_values(tmp_path):
    table = read_side(
        tmp_path, ',Id,zip,size,day,name\n0,1,01234,"1,200",2024-03-01,x\n1,2,90210,NA,2024-03-02,7\n'
    ).table
    assert (table.categorical, table.standardised) == (("zip", "day", "name"), ("size",))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("id,x\n7,1\n8,2\n7.0,3\n", {}, r"line 4 repeats the key '7' of .*side.csv line 2; 1 of 3 lines"),
        ("id,b,x\n7,a,1\n7,b,1\n7,b,3\n", {"keys": ["id", "b"]}, "line 4 repeats the key '7' / 'b' of"),
        ("id,x\n7,1\n,2\n", {}, "line 3 has no id"),
        ("id,x\n7,1\n8,2\n9,#DIV/0!\n", {}, "line 4, column 'x': '#DIV/0!' is not a number"),
        ("id,x\n7,1\n", {"vector": ["emb*"]}, r"side.vector: no column fits 'emb\*'"),
        ("sku,x\n7,1\n", {}, "side.keys: .* has no column 'id'"),
        ("id,x\n", {}, "holds no lines"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        read_side(tmp_path, text, **settings)


def test_rows_with_no_line_are_explained(shop, tmp_path):
    def prepare(table, *overrides, **settings):
        side = {"path": str(saved(table, tmp_path / "side.csv")), "keys": ["name"], "row_keys": ["page"]}
        config = config_for(saved(shop, tmp_path / "rows.csv"), *overrides)
        return prepared_from(config.replace("features", side_tables=[side | settings]), tmp_path / "run")

    with pytest.raises(InputError, match=r"every row has a page .* have 'page-0'.* table 'PAGE-2'"):
        prepare(PAGES.assign(name=PAGES.name.str.upper()))
    with pytest.raises(InputError, match="named as the label, 'bought'"):
        prepare(PAGES.assign(Bought=1))
    with pytest.raises(InputError, match=r"rows.csv line \d+, column 'page': 'page-1' has no line in"):
        prepare(PAGES, required=True)
    prepare(PAGES, "data.max_malformed=0.9", required=True)
    rows = json.loads((tmp_path / "run" / "manifest.json").read_text())["rows"]
    assert rows["malformed"] == (~shop.page.isin(PAGES.name)).sum()


@pytest.mark.slow
def test_a_table_of_people_stays_out_of_the_model(shop, tmp_path):
    random = np.random.default_rng(0)
    people = pd.DataFrame(
        {"mail": shop.id + "@example.org", "income": random.uniform(1e4, 9e4, len(shop)).round(2)}
    )
    tables = [{"path": str(saved(people, tmp_path / "people.csv")), "keys": ["mail"], "numeric": ["income"]}]
    features = {
        "categorical": ["device"],
        "side_tables": tables,
        "make_up": {"of": ["device"], "within": ["mail"]},
    }
    rows = saved(shop.assign(mail=people.mail), tmp_path / "rows.csv")
    run_all(config_for(rows, features=features), tmp_path / "run")

    model = shutil.copytree(tmp_path / "run/model", tmp_path / "alone")
    stored = b"".join(path.read_bytes() for path in model.rglob("*") if path.is_file())
    hashes = hash_text(pa.array(people.mail[:200]))
    secrets = [
        b"example.org",
        str(tmp_path).encode(),
        *(one.tobytes() for one in hashes),
        *(str(one).encode() for one in hashes),
    ]
    secrets += [one.tobytes() for kind in ("f4", "f8") for one in people.income[:200].to_numpy(kind)]
    assert [
        secret for secret in [*secrets, *(str(one).encode() for one in people.income)] if secret in stored
    ] == []

    predict(tmp_path / "run", rows, tmp_path / "joined.csv")
    with pytest.raises(InputError, match="no column 'income'"):
        predict(model, rows, tmp_path / "bare.csv")
    shares = pd.get_dummies(shop.device, "share of device", " ", dtype=float)
    predict(
        model,
        saved(shop.join(shares).assign(income=people.income), tmp_path / "wide.csv"),
        tmp_path / "bare.csv",
    )
    np.testing.assert_allclose(
        *(pd.read_csv(tmp_path / name) for name in ("bare.csv", "joined.csv")), atol=1e-5
    )
