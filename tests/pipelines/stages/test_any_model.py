"""Trees and a user's network, through every command."""

import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import genbags
from llp_core.errors import InputError
from pipelines.config.load import load_config
from pipelines.retraining.retrain import retrain
from pipelines.runs.registry import read_index
from pipelines.runs.summary import summarise
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all, run_stage
from tests.pipelines.running import config_for, saved

NETWORK = """
import keras
from keras import layers


class Doubled(layers.Layer):
    def call(self, units):
        return 2 * units


def build(inputs, sizes, outputs):
    tags = keras.ops.mean(layers.Embedding(sizes["tags"], 4)(inputs["tags"]), axis=1)
    kind = layers.Embedding(sizes["kind"], 4)(inputs["kind"])
    units = layers.Dense(32)(layers.Concatenate()([kind, tags, inputs["a"], inputs["v"], inputs["size"]]))
    units = layers.Dropout(0.1)(layers.ReLU()(layers.BatchNormalization()(Doubled()(units))))
    return layers.Dense(outputs)(units)
"""
KERAS = {"type": "keras", "build": "network.py:build"}


def visits(seed, rows=9000):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"kind": random.choice(list("wxyz"), rows), "a": random.normal(size=rows).astype("f4")}
    )
    table["tags"] = random.choice(["", "p", "p|q", "q|r|p"], rows)
    table["v"] = list(random.normal(5, 2, (rows, 2)).astype("f4"))
    table["shop"], table["bag"] = random.integers(8, size=rows).astype(str), np.arange(rows) // 6
    logits = (
        2 * table.a * np.where(table.kind < "y", 1, -1)
        + table.tags.str.contains("q")
        + table.shop.astype(int) / 4
        - 1
    )
    return table.assign(y=random.random(rows) < expit(logits))


def job(folder, model, rows="rows.parquet", **sections):
    visits(0).to_parquet(folder / "rows.parquet")
    pd.DataFrame({"shop": range(8), "size": np.arange(8) + 0.5}).to_csv(folder / "shops.csv", index=False)
    (folder / "network.py").write_text(NETWORK)
    side = [{"path": "shops.csv", "keys": ["shop"], "standardised": ["size"]}]
    features = {"categorical": ["kind"], "standardised": ["a"], "lists": ["tags"], "vectors": ["v"]}
    settings = {"data": {"path": rows}, "label": {"column": "y"}, "bags": [{"keys": ["bag"]}], "model": model}
    settings |= {"features": features | {"side_tables": side}} | sections
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return load_config(folder / "config.yaml")


@pytest.fixture(
    scope="module", params=[{}, pytest.param(KERAS, marks=pytest.mark.slow)], ids=["trees", "keras"]
)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    run_all(job(folder, request.param), folder / "run")
    (folder / "network.py").write_text("raise SystemExit('only training may run this file')")
    return folder / "run"


def test_the_three_scorers_agree_without_the_users_file(run, tmp_path):
    from llp_core.tensors.framework import tf

    rows = visits(1, 3000)
    rows.to_parquet(tmp_path / "new.parquet")
    alone = shutil.copytree(run / "model", tmp_path / "alone")
    predict(alone, tmp_path / "new.parquet", tmp_path / "scores.csv")
    scores, model = pd.read_csv(tmp_path / "scores.csv").score, genbags.load(run)
    assert roc_auc_score(rows.y, scores) > 0.8
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], scores, atol=1e-5)
    assert model.predict_proba(rows.iloc[7].to_dict())[0, 1] == pytest.approx(scores[7], abs=1e-5)
    serve = tf.saved_model.load(str(alone)).signatures["serving_default"]
    texts = {name: tf.constant(rows[name].tolist()) for name in ("kind", "tags", "shop")}
    served = serve(a=tf.constant(rows.a), v=tf.constant(np.stack(rows.v)), **texts)["score"]
    np.testing.assert_allclose(served, scores, atol=1e-5)
    assert b"network.py" not in (alone / "assets.extra/genbags.npz").read_bytes()


def test_it_is_evaluated_estimated_and_conditioned(run):
    run_stage("evaluate", load_config(run.parent / "config.yaml"), run, force=True)
    model, rows = genbags.load(run), visits(0)
    said = {"trees": "a linear model plus trees", "keras": "your own network"}[model.summary_["model"]]
    assert said in summarise(str(run)) and said in (run / "report.html").read_text()
    strongest = {one["column"] for one in model.metrics_["effects"][:2]}
    assert strongest == {"tags", "shop"}
    table = model.estimate(by="tags", level=0.99).fillna({"tags": ""}).set_index("tags")
    truth = rows.groupby("tags").y.mean()
    assert np.all((table.low < truth) & (truth < table.high) & (table.high - table.low < 0.25))
    conditioned = model.condition(rows)[:, 1]
    assert roc_auc_score(rows.y, conditioned) > roc_auc_score(rows.y, model.decision_function(rows)) + 0.01


def test_trees_score_without_tensorflow_or_lightgbm(run):
    if genbags.load(run).summary_["model"] != "trees":
        pytest.skip("a Keras network needs TensorFlow")
    row = {"kind": "x", "a": 1.0, "tags": "p", "v": [1.0, 2.0], "shop": "3"}
    code = f"import genbags, sys; genbags.load({str(run)!r}).predict({row}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "llp_core.models.trees" in loaded and not {"tensorflow", "lightgbm"} & set(loaded.split())


def test_a_default_run_says_that_trees_did_no_better_and_stands_for_linear(shop, tmp_path, caplog):
    path, out = saved(shop, tmp_path / "rows.csv"), tmp_path / "run"
    run_all(config_for(path, train={}, evaluate={"hold_out": "bags"}), out)
    assert "a linear model (trees did no better)" in summarise(str(out))
    for kind, stands in (("linear", True), ("trees", False), ("linear", False)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "genbags"):
            run_stage(
                "train", config_for(path, train={}, evaluate={"hold_out": "bags"}, model={"type": kind}), out
            )
        assert ("train: up to date" in caplog.messages) == stands
        assert json.loads((out / "training.json").read_text())["model"] == kind


@pytest.mark.slow
def test_training_starts_again_when_the_users_file_changes(tmp_path, caplog):
    config = job(tmp_path, KERAS, train={"method": "supervised", "epochs": 2, "min_steps": 0})
    for source, stands in ((NETWORK, False), (NETWORK, True), (NETWORK.replace("32", "16"), False)):
        (tmp_path / "network.py").write_text(source)
        caplog.clear()
        with caplog.at_level(logging.INFO, "genbags"):
            run_all(config, tmp_path / "run")
        assert ("train: up to date" in caplog.messages) == stands


@pytest.mark.slow
@pytest.mark.parametrize("model", [{"type": "trees"}, KERAS], ids=["trees", "keras"])
def test_the_baseline_on_row_labels_takes_it(tmp_path, model):
    assert run_all(job(tmp_path, model, train={"method": "supervised"}), tmp_path / "run")["auc"] > 0.82


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, KERAS], ids=["trees", "keras"])
def test_the_gate_promotes_it_and_rejects_it_on_shuffled_labels(tmp_path, model):
    config = job(
        tmp_path, model, "rows-{window:%Y-%m}.parquet", retrain={"every": "month", "warm_start": True}
    )
    for month in (1, 2, 3):
        rows = visits(month)
        rows.assign(y=rows.y.to_numpy()[:: -1 if month == 3 else 1]).to_parquet(
            tmp_path / f"rows-2026-0{month}.parquet"
        )
        retrain(config, tmp_path / "registry", f"2026-0{month}")
    assert read_index(str(tmp_path / "registry")).current_model.version == 2
    assert genbags.load(tmp_path / "registry").summary_["model"] == model.get("type", "trees")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"type": "keras"}, "keras needs `build`"),
        ({"build": "network.py:build"}, "set `type: keras`"),
        (KERAS | {"build": "network.py"}, "Give file.py:function"),
        (KERAS | {"build": "network.py:built"}, "network.py has no function 'built'"),
        (KERAS | {"build": "absent.py:build"}, "cannot load .*absent.py:build"),
        (KERAS | {"build": "no.such.module:build"}, "cannot load no.such.module:build"),
    ],
)
def test_a_build_that_cannot_be_found_stops_the_run_before_any_work(tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        run_all(job(tmp_path, model), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_an_array_is_one_vector_when_fitted_and_when_loaded(tmp_path):
    from llp_core.tensors.framework import tf

    def build(inputs, sizes, outputs):
        assert sizes == {"X": 2}
        return tf.keras.layers.Dense(outputs)(tf.keras.layers.Dense(32, "relu")(inputs["X"]))

    rows, bags = np.random.default_rng(0).normal(size=(6000, 2)), np.arange(6000) // 6
    labels = np.digitize(np.hypot(*rows.T), [0.9, 1.5])
    with pytest.warns(genbags.BagWarning):
        model = genbags.LLPClassifier(model=build).fit(rows, bags, pd.crosstab(bags, labels))
    assert np.mean(model.predict(rows) == labels) > 0.9
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        genbags.load(tmp_path / "model").predict_proba(rows), model.predict_proba(rows), atol=1e-5
    )
