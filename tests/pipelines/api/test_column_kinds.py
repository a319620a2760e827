"""Text, lists, vectors and times, from every kind of table to every way of scoring."""

import json
from decimal import Decimal

import fastavro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder

import genbags
from genbags import InputError, LLPClassifier, LLPRegressor
from llp_core.data.examples import encode_examples
from llp_core.data.tfrecord import write_records
from pipelines.config.load import check_config
from pipelines.drafting.draft import draft_config
from pipelines.retraining.warm_start import carry_over
from pipelines.stages.predict import predict
from tests.pipelines.running import prepared_from, same_bags, trained

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")

WORDS = ["superb", "awful", "größe", "отлично", "很好", "👍", *(f"w{number}" for number in range(60))]
ITEMS = ["Comedy", "Drama", "Café", "Children's", "Sci Fi", "7", "戦争"]
WIDE = {"text": ["review"], "lists": ["genres"], "vectors": ["embedding"]}


def films(rows=3000, seed=0):
    """Synthetic rows, whose words, items and vectors differ from bag to bag; and each one's true logit."""
    random, bag = np.random.default_rng(seed), np.arange(rows) % (rows // 15)
    has_word = random.random((rows, len(WORDS))) < random.beta(0.5, 2, (rows, len(WORDS)))[bag]
    has_item = random.random((rows, len(ITEMS))) < random.beta(0.5, 1, (rows, len(ITEMS)))[bag]
    vectors = (random.normal(size=(rows, 6)) + random.normal(size=(rows, 6))[bag]).round(3)
    logits = has_word[:, :2] @ [2, -2] + has_item[:, :2] @ [1.5, -1.5] + 0.7 * vectors[:, 0]
    table = pd.DataFrame(
        {
            "bag": bag,
            "review": [" ".join(np.array(WORDS)[row]).title() for row in has_word],
            "genres": [np.array(ITEMS)[row].tolist() for row in has_item],
            "embedding": [
                None if row % 50 == 7 else list(100 * vector + 5) for row, vector in enumerate(vectors)
            ],
            "liked": (random.random(rows) < special.expit(logits)).astype(int),
        }
    )
    return table, logits


def config_of(path, *overrides, features=WIDE):
    raw = {"data": {"path": str(path)}, "label": {"column": "liked"}, "features": features}
    return check_config(raw | {"bags": [{"keys": ["bag"]}]}, "config", overrides)


def fitted(table, **parameters):
    counts = table.groupby("bag").liked.sum()
    return LLPClassifier(**parameters).fit(table.drop(columns=["bag", "liked"]), table.bag, counts)


@pytest.fixture(scope="module")
def table():
    return films()[0]


def write_avro(table, path):
    def array(items):
        return ["null", {"type": "array", "items": items}]

    types = {"bag": "long", "review": "string", "genres": array("string"), "embedding": array("double")}
    fields = [{"name": name, "type": kind} for name, kind in (types | {"liked": "long"}).items()]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, table.to_dict("records"))


def write_tfrecord(table, path):
    kinds = {"review": pa.large_binary(), "genres": pa.large_binary(), "embedding": pa.float32()}
    columns = {
        name: pa.array(
            [cell if isinstance(cell, list) else [] if cell is None else [cell] for cell in cells.tolist()],
            pa.large_list(kinds.get(name, pa.int64())),
        )
        for name, cells in table.items()
    }
    with path.open("wb") as file:
        write_records(file, encode_examples(pa.record_batch(columns)))


def with_cells(table, genres, embedding):
    return table.assign(genres=table.genres.map(genres), embedding=table.embedding.map(embedding, "ignore"))


WRITERS = {
    "bars.csv": lambda table, path: with_cells(table, "|".join, lambda cell: " ".join(map(str, cell))).to_csv(
        path
    ),
    "python.csv": lambda table, path: with_cells(table, list, lambda cell: list(map(float, cell))).to_csv(
        path
    ),
    "numpy.csv": lambda table, path: with_cells(table, np.array, np.array).to_csv(path),
    "json.csv": lambda table, path: with_cells(table, json.dumps, json.dumps).to_csv(path),
    "rows.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "rows.json": lambda table, path: table.to_json(path, orient="records"),
    "polars.parquet": lambda table, path: (
        pl.from_pandas(table).cast({"embedding": pl.Array(pl.Float32, 6)}).write_parquet(path)
    ),
    "rows.avro": write_avro,
    "rows.tfrecord": write_tfrecord,
}


@pytest.fixture(scope="module")
def from_parquet(table, tmp_path_factory):
    table[:600].to_parquet(path := tmp_path_factory.mktemp("parquet") / "rows.parquet")
    return prepared_from(config_of(path), path.parent / "run")


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_is_drafted_alike_and_gives_the_same_bags(table, from_parquet, tmp_path, writer):
    WRITERS[writer](table[:600], path := tmp_path / f"rows.{writer.partition('.')[2]}")
    drafted = yaml.safe_load(
        draft_config(str(path), keys=["bag"], stated={"label": {"column": "liked"}}).text
    )
    assert {kind: drafted["features"].get(kind) for kind in WIDE} == WIDE
    same_bags(prepared_from(config_of(path), tmp_path / "run"), from_parquet)


def test_a_large_row_group_is_read_in_pieces_and_gives_the_same_bags(table, from_parquet, tmp_path):
    table[:600].assign(review=(table.review + " ") * 3).to_parquet(path := tmp_path / "rows.parquet")
    prepared = prepared_from(config_of(path, "data.block_mb=0.01"), tmp_path / "run")
    assert len(prepared.shards("rows")) > 2
    assert prepared.encoding[0].tokens == from_parquet.encoding[0].tokens
    assert prepared.bag_table.equals(from_parquet.bag_table)


def test_one_table_gives_the_same_scores_from_every_library_and_file(table, tmp_path):
    random, rows = np.random.default_rng(1), len(table)
    table = table.assign(
        price=[Decimal(int(cents)) / 100 for cents in random.integers(10**5, size=rows)],
        wait=pd.to_timedelta(random.integers(10**8, size=rows), "ms"),
        member=pd.array(random.choice([True, False, None], rows), "boolean"),
        plan=pd.Categorical(random.choice(["free", "paid"], rows)),
        user_id=table.bag % 40 * 3,
        seen=pd.Timestamp("2026-03-02") + pd.to_timedelta(random.integers(10**7, size=rows), "s"),
        device=[{"os": os} for os in random.choice(["ios", "android"], rows)],
    )
    table.to_parquet(tmp_path / "rows.parquet")
    flat = table.drop(columns="device").assign(**{"device.os": table.device.str["os"]})
    with_cells(flat, "|".join, lambda cell: list(map(float, cell))).to_csv(tmp_path / "rows.csv", index=False)
    arrow = pq.read_table(tmp_path / "rows.parquet")
    tables = [table, arrow, pl.from_arrow(arrow), pd.read_parquet(tmp_path / "rows.parquet")]
    tables.append(pd.read_csv(tmp_path / "rows.csv"))
    features, counts = (
        [name for name in flat if name not in ("bag", "liked")],
        table.groupby("bag").liked.sum(),
    )
    models = [LLPClassifier("joint", features=features).fit(one, table.bag, counts) for one in tables]
    kinds = {"review": "text", "genres": "lists", "embedding": "vectors", "seen": "time"}
    kinds |= dict.fromkeys(["price", "wait"], "numeric")
    kinds |= dict.fromkeys(["member", "plan", "user_id", "device.os"], "categorical")
    expected = models[0].predict_proba(table)
    for model, own, other in zip(models, tables, [*tables[2:], *tables[:2]], strict=True):
        assert model.kinds_ == kinds
        np.testing.assert_allclose(model.predict_proba(own), expected, atol=1e-6)
        np.testing.assert_allclose(model.predict_proba(other), expected, atol=1e-6)
    for name in ("rows.csv", "rows.parquet"):
        draft = draft_config(str(tmp_path / name), keys=["bag"], stated={"label": {"column": "liked"}})
        drafted = {
            name: kind for kind, names in yaml.safe_load(draft.text)["features"].items() for name in names
        }
        assert drafted.items() >= {(name, kind) for name, kind in kinds.items() if kind != "time"}
        assert drafted["seen_hour"] == "categorical"


def test_the_planted_words_items_and_direction_are_found(table):
    model, (other, logits) = fitted(table), films(seed=1)
    assert np.corrcoef(model.decision_function(other), logits)[0, 1] > 0.9
    words = model.coef_.filter(like="review has")
    assert (words.idxmax(), words.idxmin()) == ("review has superb", "review has awful")
    assert model.coef_["embedding[0]"] == pytest.approx(0.007, rel=0.4)
    assert len(model.summary_["column_penalties"]) == 3
    part = table[table.bag < 100].reset_index(drop=True)
    assert model.estimate(part, own_rows=True).rate[0] == pytest.approx(part.liked.mean(), abs=0.005)


def test_an_amount_is_learned_from_them_too(table):
    logits, rows = films()[1], table.drop(columns=["bag", "liked"])
    model = LLPRegressor().fit(rows, table.bag, pd.Series(1000 * logits).groupby(table.bag).sum())
    assert np.corrcoef(model.predict(rows), logits)[0, 1] > 0.95


def test_a_new_vocabulary_starts_from_the_old_model(table):
    old, new = fitted(table, method="joint"), fitted(table[:1500], method="joint")
    moved = carry_over(old.predictor_, old.columns_.encoding, new.columns_.encoding)
    logits = moved.logits(new.columns_.transform(table[["review", "genres", "embedding"]]))[:, 0]
    assert np.abs(logits - old.decision_function(table)).mean() < 0.05


def test_a_stated_kind_wins_and_stays_fixed(table):
    rows = table.assign(user=np.arange(len(table)) % 30, genres=table.genres.map("|".join))
    model = fitted(
        rows, method="joint", kinds={"user": "categorical", "genres": "categorical", "review": "unused"}
    )
    assert {"user = 7", "genres = Comedy|Drama"} <= set(model.coef_.index)
    assert not model.coef_.filter(like="review").size
    np.testing.assert_allclose(
        model.predict_proba(rows[:1].astype({"user": float})), model.predict_proba(rows)[:1]
    )
    for kinds, cause in (
        ({"usr": "text"}, "kinds names 'usr'"),
        ({"user": "words"}, "Use one of categorical"),
    ):
        with pytest.raises(InputError, match=cause):
            fitted(rows, kinds=kinds)


def test_a_vector_of_the_wrong_length_is_a_malformed_row(table, tmp_path):
    rows = table[:300].assign(embedding=[[1.0, 2.0], *table.embedding[1:299], [np.inf] * 6])
    rows.to_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises(InputError, match=r"line 1, column 'embedding': '\[1, 2\]' is no vector of 6 numbers"):
        prepared_from(config_of(path), tmp_path / "strict")
    assert (
        prepared_from(config_of(path, "data.max_malformed=2"), tmp_path / "run").summary["rows"]["malformed"]
        == 2
    )
    with pytest.raises(InputError, match=r"'embedding' at position 0: .* is no vector of 6 numbers"):
        fitted(rows)


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        ("review", "word " * 210_000, "over 1,048,576 bytes"),
        ("genres", ["Drama"] * 100_001, "over 100,000 items"),
        ("embedding", [0.5] * 16_385, "the limit is 16,384"),
    ],
    ids=WIDE,
)
def test_cells_past_the_limits_are_refused(table, tmp_path, name, cell, cause):
    rows = table[:30].assign(**{name: [cell] * 30 if name == "embedding" else [cell, *table[name][1:30]]})
    rows.to_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises(InputError, match=cause):
        prepared_from(config_of(path), tmp_path / "run")
    with pytest.raises(InputError, match=cause):
        fitted(rows, kinds={names[0]: kind for kind, names in WIDE.items()})


def test_a_long_document_pads_no_other_row(table, tmp_path):
    sizes = []
    for first in ("short", " ".join(WORDS * 1000)):
        table[:600].assign(review=[first, *["superb"] * 590, *table.review[:9]]).to_parquet(
            path := tmp_path / "rows.parquet"
        )
        prepared = prepared_from(config_of(path, features={"text": ["review"]}), tmp_path / first[:5])
        sizes.append(sum(shard.size for shard in prepared.shards("rows")))
    assert sizes[1] < sizes[0] + 1000 < 30 * 600


def test_a_side_tables_vectors_are_encoded_as_the_rows_own(table, tmp_path):
    lines = table.dropna()[:60].assign(item=range(60))[["item", "embedding"]]
    rows = table[["bag", "liked"]].assign(item=np.arange(len(table)) % 60).merge(lines)
    rows.to_parquet(path := tmp_path / "rows.parquet")
    lines.to_parquet(tmp_path / "cells.parquet")
    pd.DataFrame(lines.embedding.tolist()).add_prefix("e").assign(item=range(60)).to_csv(
        tmp_path / "wide.csv", index=False
    )
    sides = [{"path": "cells.parquet"}, {"path": "wide.csv", "vector": ["e*"]}]
    features = [
        {"side_tables": [one | {"path": str(tmp_path / one["path"]), "keys": ["item"]}]} for one in sides
    ]
    kernels = []
    for place, own in enumerate([{"vectors": ["embedding"]}, *features]):
        config = config_of(path, "evaluate.folds=0", features=own)
        prepared = prepared_from(config, tmp_path / str(place))
        assert prepared.encoding[1].wide == ((0, 6),)
        kernels.append(trained(config, prepared).weights)
    np.testing.assert_allclose(kernels[1:], [kernels[0]] * 2, atol=1e-3)


def test_a_joined_column_can_be_a_list(table, tmp_path):
    rows = table[:600].assign(film=range(600), genres=table.genres.map("|".join))
    rows[["film", "genres"]].to_csv(tmp_path / "films.csv", index=False)
    rows.drop(columns="genres").to_parquet(path := tmp_path / "rows.parquet")
    side = {"path": str(tmp_path / "films.csv"), "keys": ["film"], "joined": ["genres"]}
    joined = prepared_from(
        config_of(path, features={"lists": ["genres"], "side_tables": [side]}), tmp_path / "a"
    )
    rows.to_parquet(path)
    same_bags(joined, prepared_from(config_of(path, features={"lists": ["genres"]}), tmp_path / "b"))


def test_a_plan_takes_them_as_features_and_not_as_keys(table):
    rows = table.drop(columns=["liked", "bag"]).assign(lot=np.arange(len(table)) // 100 % 30 * 2 + 1001)
    rows["shelf_id"] = table.bag % 30
    (report,) = genbags.plan(
        rows, features=["review", "genres", "embedding"], reports=1, max_lines=30
    ).sections()["bags"]
    assert report["keys"] == ["shelf_id"]


@pytest.fixture(scope="module")
def served(table, tmp_path_factory):
    """A run folder, its loaded model, and its SavedModel."""
    from llp_core.tensors.framework import tf

    table.to_parquet(path := tmp_path_factory.mktemp("served") / "rows.parquet")
    model = genbags.run(config_of(path).model_dump(exclude_unset=True), folder := path.parent / "run")
    return folder, model, tf.saved_model.load(str(folder / "model"))


_PIECES = (
    st.sampled_from([*WORDS[:9], *map(str.upper, WORDS[:5]), "gro\u0308sse", " ", "\n", "很", "N/A"])
    | st.text()
)
_TEXTS = st.none() | st.builds(
    lambda parts, times: "".join(parts) * times, st.lists(_PIECES), st.sampled_from([1, 900])
)
_ITEMS = st.sampled_from([*ITEMS, " Drama", "7.0", "Cafe\u0301", "null", ""]) | st.text()
_VECTORS = st.none() | st.lists(st.none() | st.floats(-500, 500, width=32), min_size=6, max_size=6)


@pytest.mark.slow
@given(
    st.lists(st.tuples(_TEXTS, st.none() | st.lists(_ITEMS), _VECTORS), min_size=1, max_size=8),
    st.sampled_from([None, "|".join, ", ".join, json.dumps, repr]),
)
@example(
    [("", [], None), (" ".join(WORDS * 2000), ITEMS * 3000, [0.0] * 6), ("\ufeffsuperb\0awful", None, None)],
    None,
)
def test_predict_a_loaded_model_and_the_saved_model_agree(served, rows, spelling):
    from llp_core.tensors.framework import tf

    (folder, model, saved), (texts, lists, vectors) = served, zip(*rows, strict=True)
    if spelling:
        lists = [None if items is None else spelling(items) for items in lists]
        genres, kind = [cell or "" for cell in lists], pa.string()
    else:
        genres = tf.ragged.constant([items or [] for items in lists], tf.string, 1).to_tensor()
        kind = pa.list_(pa.string())
    cells = [pa.array(texts, pa.string()), pa.array(lists, kind), pa.array(vectors, pa.list_(pa.float32()))]
    pq.write_table(
        table := pa.table(cells, ["review", "genres", "embedding"]), path := folder.parent / "new.parquet"
    )
    predict(folder, path, out := folder.parent / "scores.csv")
    scores = saved.signatures["serving_default"](
        review=tf.constant([text or "" for text in texts]),
        genres=tf.constant(genres),
        embedding=tf.constant(np.array([one or [None] * 6 for one in vectors], np.float32)),
    )["score"]
    np.testing.assert_allclose(pd.read_csv(out).score, scores, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(table)[:, 1], scores, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(table.to_pylist()[0])[:, 1], scores[:1], atol=1e-5)


@pytest.mark.slow
def test_the_report_names_the_words_and_items_and_estimates_read_them_again(served, table):
    folder, model, _ = served
    effects = {one["column"]: one for one in model.metrics_["effects"]}
    assert (effects["review"]["raising"][0]["value"], effects["review"]["lowering"][0]["value"]) == (
        "superb",
        "awful",
    )
    assert (effects["genres"]["raises"]["value"], effects["genres"]["lowers"]["value"]) == ("Comedy", "Drama")
    assert (
        "superb"
        in (folder / "report.html").read_text(encoding="utf-8").partition("matters most in review")[2]
    )
    np.testing.assert_allclose(model.estimate(by="bag").rate.mean(), table.liked.mean(), atol=0.01)
    others = table.assign(half=table.bag % 2)
    np.testing.assert_allclose(
        model.estimate(others, by="half").rate, others.groupby("half").liked.mean(), atol=0.04
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["train.method=genbags"],
        ["train.method=bag_kl", "train.optimiser=streaming"],
        ["train.method=supervised", "train.optimiser=streaming"],
        ["train.method=joint", "model.type=mlp", "model.hidden=[16]"],
    ],
    ids=" ".join,
)
def test_other_methods_and_minibatches_learn_them(table, tmp_path, settings):
    table.to_parquet(path := tmp_path / "rows.parquet")
    config = config_of(path, *settings, features={"text": ["review"], "lists": ["genres"]})
    model, (other, _) = genbags.run(config.model_dump(exclude_unset=True), tmp_path / "run"), films(seed=1)
    assert roc_auc_score(other.liked, model.decision_function(other)) > 0.7


@pytest.mark.slow
def test_a_model_that_is_saved_from_python_keeps_every_kind(table, tmp_path):
    from llp_core.tensors.framework import tf

    rows = table.assign(seen=pd.Timestamp("2026-03-02") + pd.to_timedelta(table.bag * 5, "h"))
    (model := fitted(rows)).save(tmp_path / "model")
    expected, rows = model.predict_proba(rows[:7]), rows[:7]
    np.testing.assert_allclose(genbags.load(tmp_path / "model").predict_proba(rows), expected, atol=1e-5)
    cells = {"review": rows.review, "genres": rows.genres.map("|".join), "seen": rows.seen.astype(str)}
    inputs = {name: tf.constant(list(column)) for name, column in cells.items()}
    saved = tf.saved_model.load(str(tmp_path / "model"))
    scores = saved.signatures["serving_default"](
        **inputs, embedding=tf.constant(rows.embedding.tolist(), tf.float32)
    )
    np.testing.assert_allclose(scores["score"], expected[:, 1], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("numeric", ["auto", "scaled"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_model_of_a_matrix_takes_one_after_it_is_saved_and_loaded(table, tmp_path, form, numeric):
    random = np.random.default_rng(0)
    matrix = form(
        random.normal(size=(len(table), 4)) * (random.random((len(table), 4)) < [0.1, 1, 0.05, 0.9])
    )
    model = LLPClassifier("joint", numeric=numeric).fit(matrix, table.bag, table.groupby("bag").liked.sum())
    model.save(tmp_path / "model")
    loaded = genbags.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(matrix), model.predict_proba(matrix), atol=1e-5)
    with pytest.raises(InputError, match="3 columns, but the model was fitted on 4"):
        loaded.predict(matrix[:, :3])


def both_ways(rows, labels, key, folder):
    """The AUC on a random fifth, by `init`, `run` and `predict` and by the estimator, with no setting."""
    is_test = np.random.default_rng(0).permutation(len(rows)) < len(rows) // 5
    rows[~is_test].to_parquet(folder / "rows.parquet")
    rows[is_test].to_parquet(folder / "new.parquet")
    counts = labels[~is_test].groupby(rows[key][~is_test]).sum()
    counts.rename("positives").to_csv(folder / "report.csv")
    (folder / "config.yaml").write_text(
        draft_config(str(folder / "rows.parquet"), [str(folder / "report.csv")]).text
    )
    genbags.run(folder / "config.yaml", folder / "run")
    predict(folder / "run", folder / "new.parquet", folder / "scores.csv")
    python = LLPClassifier().fit(rows[~is_test], rows[key][~is_test], counts).decision_function(rows[is_test])
    aucs = [
        roc_auc_score(labels[is_test], scores)
        for scores in (pd.read_csv(folder / "scores.csv").score, python)
    ]
    print(f"AUC by the commands {aucs[0]:.3f}, and by the estimator {aucs[1]:.3f}")
    return aucs


@pytest.mark.slow
def test_clothing_reviews_from_totals_by_product(shared_data, tmp_path):
    rows = pd.read_parquet(shared_data / "clothing-reviews/reviews.parquet").drop(columns="Rating")
    labels = rows.pop("Recommended IND")
    assert min(both_ways(rows, labels, "Clothing ID", tmp_path)) > 0.92


@pytest.mark.slow
def test_the_last_five_films_from_totals_by_day_match_a_multi_hot(shared_data, tmp_path):
    ratings = pd.read_csv(shared_data / "ml-latest-small/ratings.csv").sort_values(
        "timestamp", ignore_index=True
    )
    earlier = np.column_stack(
        [ratings.groupby("userId").movieId.shift(step, fill_value=0) for step in range(1, 6)]
    )
    rows = pd.DataFrame(
        {"day": "d" + (ratings.timestamp // 86_400).astype(str), "films": [row[row > 0] for row in earlier]}
    )
    labels = ratings.rating >= 4
    is_test = np.random.default_rng(0).permutation(len(rows)) < len(rows) // 5
    days, counts = rows.day[~is_test], labels[~is_test].groupby(rows.day[~is_test]).sum()
    by_hand = sparse.csr_array(MultiLabelBinarizer(sparse_output=True).fit_transform(rows.films))
    aucs = [
        roc_auc_score(
            labels[is_test], LLPClassifier().fit(X[~is_test], days, counts).decision_function(X[is_test])
        )
        for X in (by_hand, rows[["films"]])
    ]
    print(f"AUC of the multi-hot {aucs[0]:.3f}, and of the list {aucs[1]:.3f}")
    assert aucs[1] > aucs[0] - 0.01 > 0.58
    with_day = sparse.hstack([by_hand, OneHotEncoder().fit_transform(rows[["day"]])], "csr")
    scores = LLPClassifier().fit(with_day[~is_test], days, counts).decision_function(with_day[is_test])
    print(f"AUC of the multi-hot with the day {(auc := roc_auc_score(labels[is_test], scores)):.3f}")
    assert min(both_ways(rows, labels, "day", tmp_path)) > auc - 0.01
