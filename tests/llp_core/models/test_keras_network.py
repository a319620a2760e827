import pickle
import random as python_random

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from llp_core import BagWarning, InputError, LLPClassifier, LLPRegressor
from llp_core.data.design import Design, flat_features
from llp_core.data.in_memory import MemoryFiles, store_bags
from llp_core.data.totals import Totals
from llp_core.estimators.columns import TableEncoder
from llp_core.methods import METHODS
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.tensors.framework import tf
from llp_core.training.fit import fit
from llp_core.training.start import keras_start
from tests.llp_core.models.test_trees import BAGS, crossed, drawn

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.errors.BagWarning")
layers, ops = tf.keras.layers, tf.keras.ops


def deep(inputs, sizes, outputs):
    kind = layers.Embedding(sizes["kind"], 4)(inputs["kind"])
    units = layers.Dense(32)(layers.Concatenate()([kind, inputs["a"], inputs["b"]]))
    return layers.Dense(outputs)(layers.Dropout(0.1)(layers.ReLU()(layers.BatchNormalization()(units))))


def stored_rows():
    rows, logits = crossed()
    columns = TableEncoder.fit(rows, "scaled")
    space = columns.encoding.flat_space
    totals = Totals.exact(np.bincount(BAGS), np.bincount(BAGS, drawn(logits))[:, None])
    features = flat_features(columns.transform(rows), space)
    return store_bags(MemoryFiles(), space, features, BAGS[:, None], totals), columns.encoding, features


def test_it_learns_with_dropout_and_batch_normalisation_and_stops_at_its_best_epoch():
    (rows, logits), (fresh, truth) = crossed(), crossed(seed=5)
    state, counts = python_random.getstate(), np.bincount(BAGS, drawn(logits))
    model = LLPClassifier(model=deep, numeric="scaled").fit(rows, BAGS, counts)
    scores, errors = (
        model.decision_function(fresh),
        [one["held_out_error"] for one in model.summary_["history"]],
    )
    assert roc_auc_score(drawn(truth), scores) > roc_auc_score(drawn(truth), truth) - 0.015
    assert 0 < len(errors) - np.argmin(errors) <= 6 and python_random.getstate() == state
    assert model.decision_function(fresh[:1])[0] == pytest.approx(scores[0], abs=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(fresh), scores)
    np.testing.assert_allclose(np.bincount(BAGS, model.condition(rows)[:, 1]), counts, atol=0.01)
    table, rates = (
        model.estimate(by="kind", level=0.99),
        pd.Series(drawn(logits)).groupby(rows.kind).mean().to_numpy(),
    )
    assert np.all((table.low < rates) & (rates < table.high) & (table.high - table.low < 0.2))
    assert not hasattr(model, "coef_")


def test_each_kind_of_column_comes_as_the_manual_says():
    rows = pd.DataFrame({"n": [1.5, 2.5, 9.0] * 9, "tags": ["x|z", "", "z|y|x"] * 9, "town": list("abb") * 9})
    rows["v"] = [[10.0, 200.0], [30.0, 100.0], [20.0, 0.0]] * 9
    stated = {"n": "numeric", "tags": "lists", "town": "categorical", "v": "vectors"}
    columns, seen = TableEncoder.fit_and_read(rows, "both", stated=stated)[0], {}

    def echo(inputs, sizes, outputs):
        seen.update({name: (tuple(one.shape), sizes[name]) for name, one in inputs.items()})
        parts = inputs["town"][:, None], inputs["n"][:, None], inputs["tags"], inputs["v"]
        joined = layers.Concatenate()([ops.cast(one, "float32") for one in parts])
        return layers.Dense(outputs, kernel_initializer="identity")(joined)

    design, totals = columns.transform(rows), Totals.exact(np.array([7]), np.ones((1, 7)))
    network = keras_start(echo, totals, columns.encoding, lambda: design, 0).model
    assert seen == {
        "town": ((None,), 4),
        "n": ((None,), 4),
        "n standardised": ((None, 1), 1),
        "v": ((None, 2), 2),
        "tags": ((None, 3), 5),
    }
    expected = [[3, 1, 2, 4, 0, 10, 200], [2, 2, 0, 0, 0, 30, 100], [2, 3, 2, 3, 4, 20, 0]]
    for form in (design, columns.design(rows)):
        np.testing.assert_allclose(network.logits(form)[:3], expected, atol=1e-3)


def python_layer(inputs, sizes, outputs):
    doubled = layers.Lambda(lambda x: tf.ensure_shape(tf.py_function(abs, [x], x.dtype), x.shape), (2,))
    return layers.Dense(outputs)(doubled(inputs["X"]))


def mistyped(inputs, sizes, outputs):
    return inputs["x"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (mistyped, r"'mistyped' failed at test_keras_network.py line \d+ with KeyError.*\n.*'X' \(None, 2\)"),
        (lambda inputs, *_: layers.Dense(3)(inputs["X"]), r"<lambda>.*shape \(None, 3\).*\(None, 1\)"),
        (lambda *_: None, "returned a NoneType"),
        (lambda inputs, *_: layers.Dense(1, "sigmoid")(inputs["X"]), "ends in a sigmoid"),
        (lambda inputs, *_: layers.Softmax()(layers.Dense(1)(inputs["X"])), "ends in a softmax"),
        (lambda inputs, *_: inputs["X"][:, :1], "no trainable weights"),
        (python_layer, "'python_layer' made a network that calls Python"),
        ("keras", "give the build function itself"),
    ],
)
def test_a_faulty_function_is_named(build, message):
    with pytest.raises(InputError, match=message):
        LLPClassifier(model=build).fit(np.eye(2)[np.arange(40) % 2], np.arange(40) // 4, np.arange(10) % 4)


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
def test_every_method_trains_it(method):
    rows, logits = crossed()
    bags = np.arange(8000) if method == "supervised" else BAGS
    model = LLPClassifier(method, model=deep, numeric="scaled").fit(
        rows, bags, np.bincount(bags, drawn(logits))
    )
    assert roc_auc_score(drawn(logits, 2), model.decision_function(rows)) > 0.78


@pytest.mark.slow
@pytest.mark.parametrize("link", ["identity", "log"])
def test_it_learns_an_amount_in_any_currency(link):
    rows, logits = crossed(strength=1)
    means = 3e6 * np.exp(logits.clip(-2, 2) / 2)
    totals = np.bincount(BAGS, 1e6 * np.random.default_rng(1).poisson(means / 1e6))
    model = LLPRegressor(model=deep, numeric="scaled", link=link).fit(rows, BAGS, totals)
    assert r2_score(means, model.predict(rows)) > 0.85


@pytest.mark.slow
def test_a_network_that_a_linear_model_beats_is_kept_with_a_warning():
    rows, logits = crossed(strength=0)
    blind = LLPClassifier(
        model=lambda inputs, _, outputs: layers.Dense(outputs)(inputs["a"]), numeric="scaled"
    )
    with pytest.warns(BagWarning, match="your network has the error"):
        blind.fit(rows, BAGS, np.bincount(BAGS, drawn(logits)))
    assert blind.summary_["model"] == "keras"


@pytest.mark.slow
def test_a_layers_regulariser_counts():
    stored, encoding, features = stored_rows()
    spreads, train = [], TrainSettings(method="joint", epochs=4, min_steps=800)
    for strength in (0, 10):
        layer = layers.Dense(1, None, True, "zeros", kernel_regularizer=tf.keras.regularizers.L2(strength))
        build = lambda inputs, *_, layer=layer: layer(inputs["b"])  # noqa: E731
        fitted = fit(stored, ModelSettings(type="keras"), train, encoding=encoding, build=build)
        spreads.append(fitted.predictor.logits(Design(features, stored.space)).std())
    assert spreads[1] < 0.1 * spreads[0]


@pytest.mark.slow
def test_a_resumed_training_ends_as_an_unbroken_one():
    stored, encoding, features = stored_rows()
    model, train = ModelSettings(type="keras"), TrainSettings(epochs=4, min_steps=100)

    class Kept(list):
        def load(self):
            return self[-1] if len(self) else None

        save = list.append

        def __bool__(self):
            return True

    unbroken = fit(stored, model, train, encoding=encoding, build=deep, checkpoints=(states := Kept()))
    resumed = fit(
        stored, model, train, encoding=encoding, build=deep, checkpoints=(later := Kept(states[:2]))
    )
    assert len(later) == 4
    np.testing.assert_array_equal(
        *(one.predictor.predict(features, stored.space) for one in (unbroken, resumed))
    )
