"""What trees and a user's network cost, against LightGBM and `keras.Model.fit` on the row labels.

python -m benchmarks.speed.models WHAT ROWS prints one measurement as JSON, from a process of its own.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.speed.default_run import config_of
from benchmarks.speed.measure import Bench, Line, genbags, measure, python

_COLUMNS, _BAG_SIZE, _EPOCHS = 16, 16, 5


def trying_trees(bench: Bench) -> Iterator[Line]:
    """The truth is linear, so the default tries trees and keeps none."""
    for rows in map(bench.scaled, (400_000, 4_500_000)):
        settings = {"default": [], "linear": ["--set", "model.type=linear"]}
        run = partial(genbags, "run", config_of(bench, rows), "--out")
        costs = bench.race({name: run(bench.out(name), *own) for name, own in settings.items()})
        ratio, kept = (
            costs["default"].seconds / costs["linear"].seconds,
            bench.read_json("default", "training.json"),
        )
        yield (
            f"Default `run`, {rows:,} rows",
            costs["default"],
            f"{ratio:.2f} times linear; {kept['rounds']} rounds",
        )
        found = _measured("additive", rows)
        result = f"{found['default'] / found['linear']:.2f} times linear's {found['linear']:.1f} s"
        yield f"`LLPClassifier().fit`, {rows:,} rows", None, f"{result}; {found['rounds']} rounds"


def helpful_trees(bench: Bench) -> Iterator[Line]:
    for rows in map(bench.scaled, (40_000, 400_000)):
        found = _measured("interacting", rows)
        ratio = (found["default"] - found["linear"]) / found["LightGBM"]
        result = f"{ratio:.2f} times LightGBM's {found['LightGBM']:.1f} s for {found['rounds']} rounds"
        yield f"Trees beyond the linear fit, {rows:,} rows", None, result


def own_network(bench: Bench) -> Iterator[Line]:
    for what, size in (("wide and deep", 1_000_000), ("convolutional", 20_000)):
        found = _measured(what, rows := bench.scaled(size))
        result = f"{found['ours'] / found['Keras']:.2f} times Keras's {found['Keras']:,.0f} rows a second"
        yield f"A {what} network, {rows:,} rows, {found['batch']:,} in a step", None, result


def _measured(what: str, rows: int) -> dict[str, Any]:
    return json.loads(measure(python(__name__, what, rows)).output.splitlines()[-1])


def _table(rows: int, interacts: bool) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Eight categories and eight numbers, their labels, and random bags."""
    random, half = np.random.default_rng(0), _COLUMNS // 2
    codes, numbers = random.integers(20, size=(rows, half)), random.normal(size=(rows, half))
    logits = random.normal(0, 0.4, (half, 20))[range(half), codes].sum(axis=1) + numbers @ random.normal(
        0, 0.4, half
    )
    if interacts:
        logits += 2 * numbers[:, 0] * numbers[:, 1] + random.normal(0, 1.5, 20)[codes[:, 0]] * numbers[:, 2]
    table = pd.DataFrame(codes).astype("category").add_prefix("c").join(pd.DataFrame(numbers).add_prefix("n"))
    return table, random.random(rows) < special.expit(logits), np.arange(rows) // _BAG_SIZE


def _seconds(runs: dict[str, Callable[[], object]], turns: int) -> dict[str, float]:
    """Medians of runs that take turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for name, run in list(runs.items()) * turns:
        began = time.perf_counter()
        run()
        times[name].append(time.perf_counter() - began)
    return {name: median(own) for name, own in times.items()}


def _trees(rows: int, interacts: bool) -> dict[str, float]:
    import lightgbm

    from genbags import LLPClassifier

    table, labels, bags = _table(rows, interacts)
    models = {"default": LLPClassifier(), "linear": LLPClassifier(model="linear")}
    runs: dict[str, Any] = {
        name: partial(one.fit, table, bags, np.bincount(bags, labels)) for name, one in models.items()
    }
    if interacts:
        settings = {"objective": "binary", "verbose": -1}
        runs["LightGBM"] = lambda: lightgbm.train(
            settings, lightgbm.Dataset(table, labels), models["default"].summary_["rounds"]
        )
    return _seconds(runs, 3 if rows < 1_000_000 else 1) | {"rounds": models["default"].summary_["rounds"]}


def _wide_and_deep(inputs: dict[str, Any], sizes: dict[str, int], outputs: int) -> Any:
    from keras import layers

    ids, numbers = ([name for name in inputs if name[0] == kind] for kind in "cn")
    wide = [layers.Embedding(sizes[name], outputs)(inputs[name]) for name in ids]
    embedded = [layers.Embedding(sizes[name], 8)(inputs[name]) for name in ids]
    units = layers.Concatenate()([*embedded, *(inputs[name] for name in numbers)])
    for width in (128, 64):
        units = layers.Dropout(0.1)(layers.ReLU()(layers.BatchNormalization()(layers.Dense(width)(units))))
    return layers.Add()([*wide, layers.Dense(outputs)(units)])


def _network(rows: int, is_convolutional: bool) -> dict[str, float]:
    """Rows a second in the epochs after the first, at one size of step. Ours are read from TFRecords."""
    from llp_core.data.design import PlainRows, flat_features
    from llp_core.data.in_memory import MemoryFiles, store_bags
    from llp_core.data.totals import Totals
    from llp_core.estimators.columns import TableEncoder
    from llp_core.models.keras_network import keras
    from llp_core.settings import ModelSettings, TrainSettings
    from llp_core.training.fit import fit
    from llp_core.training.start import keras_start
    from pipelines.presets.fashion_network import build as convolutional

    table, labels, bags = _table(rows, True)
    build, targets, loss = (
        _wide_and_deep,
        1.0 * labels[:, None],
        keras.losses.BinaryCrossentropy(from_logits=True),
    )
    if is_convolutional:
        random, build, bags = np.random.default_rng(0), convolutional, np.arange(rows) // 128
        table = pd.DataFrame({"pixels": list(random.uniform(0, 255, (rows, 784)).astype(np.float32))})
        targets, loss = np.eye(10)[random.integers(10, size=rows)], keras.losses.CategoricalCrossentropy(True)
    columns = TableEncoder.fit(table, "scaled")
    encoding, space = columns.encoding, columns.encoding.flat_space
    features = flat_features(columns.transform(table), space)
    totals = Totals.exact(np.bincount(bags), pd.DataFrame(targets).groupby(bags).sum().to_numpy())
    stored, ends = store_bags(MemoryFiles(), space, features, bags[:, None], totals), list[float]()
    model, train = ModelSettings(type="keras"), TrainSettings(method="joint", epochs=_EPOCHS, min_steps=0)
    summary = fit(
        stored,
        model,
        train,
        encoding=encoding,
        build=build,
        on_epoch=lambda *_: ends.append(time.perf_counter()),
    ).summary
    batch = round(summary["rows_seen"] / summary["steps"])
    ours = summary["rows_seen"] / _EPOCHS / np.median(np.diff(ends))

    network: Any = keras_start(build, totals, encoding, lambda: None, 0).model
    peer, ends = keras.Model(network.network.inputs, network.network.outputs[0]), []
    peer.compile("adam", loss)
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    peer.fit(network.tensors(PlainRows.of(features)), targets, batch, _EPOCHS, verbose=0, callbacks=[timer])
    return {"ours": ours, "Keras": rows / np.median(np.diff(ends)), "batch": batch}


if __name__ == "__main__":
    what, size = sys.argv[1], int(sys.argv[2])
    with warnings.catch_warnings(action="ignore"):
        is_trees = what in ("additive", "interacting")
        print(
            json.dumps(
                _trees(size, what == "interacting") if is_trees else _network(size, what == "convolutional")
            )
        )
