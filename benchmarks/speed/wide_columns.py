"""Synthetic reviews and embeddings with totals by product, against scikit-learn on the row labels."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from scipy import special

from benchmarks.speed.measure import Bench, Line, genbags, python

_ROWS, _ROWS_PER_PRODUCT, _TEST_ROWS, _ROWS_AT_ONCE = 1_000_000, 100, 20_000, 50_000
_WORDS, _MEAN_WORDS, _WIDTH = 50_000, 60, 384
Cells = Callable[[np.ndarray, np.random.Generator], tuple[pa.Array, np.ndarray]]
"""From the rows' products to their cells and their true logits."""


def reviews(products: np.ndarray, random: np.random.Generator) -> tuple[pa.Array, np.ndarray]:
    """Words follow Zipf's law. A fifth of them come from the product's own favourites."""
    fixed = np.random.default_rng(0)
    letters = fixed.integers(ord("a"), ord("z") + 1, (_WORDS, 8), np.uint8)
    letters[np.arange(8) >= np.clip(2 + np.log10(1 + np.arange(_WORDS)) * 1.2, 2, 8)[:, None]] = 0
    spellings = pa.array(np.char.decode(letters.view("S8")[:, 0]))
    effects = fixed.normal(0, 0.7, _WORDS) * (np.arange(_WORDS) > 30) * (fixed.random(_WORDS) < 0.2)
    lengths = 1 + random.negative_binomial(3, 3 / (3 + _MEAN_WORDS), len(products))
    rows = np.repeat(np.arange(len(products)), lengths)
    favourites = (products[rows] * 7919 + random.integers(20, size=len(rows)) * 104_729) % 2000
    words = np.where(
        random.random(len(rows)) < 0.2, favourites, _WORDS ** random.random(len(rows)) - 1
    ).astype(int)
    lists = pa.LargeListArray.from_arrays(np.r_[0, np.cumsum(lengths)], spellings.take(words))
    texts = pc.binary_join_element_wise(pc.ascii_capitalize(pc.binary_join(lists, " ")), ".", "")
    return texts, np.bincount(rows, effects[words]) * np.sqrt(_MEAN_WORDS / lengths)


def embeddings(products: np.ndarray, random: np.random.Generator) -> tuple[pa.Array, np.ndarray]:
    """Of unit length, with a spectrum that falls, and each near its product's centre."""
    fixed = np.random.default_rng(0)
    axes = np.linalg.qr(fixed.normal(size=(_WIDTH, _WIDTH)))[0] / np.sqrt(1 + np.arange(_WIDTH))[:, None]
    direction, centres = (
        fixed.normal(size=_WIDTH),
        fixed.standard_normal((products.max() + 1, _WIDTH), np.float32),
    )
    vectors = (0.5 * centres[products] + random.standard_normal((len(products), _WIDTH), np.float32)) @ axes
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), _WIDTH), 2 * vectors @ direction


KINDS: dict[str, Cells] = {"text": reviews, "vectors": embeddings}


def write(folder: Path, kind: str, rows: int) -> None:
    """The rows are in row groups of Arrow's default size, which is a million."""
    random, count = np.random.default_rng(1), max(rows // _ROWS_PER_PRODUCT, 50)

    def table_of(size: int) -> pa.Table:
        products = random.integers(count, size=size)
        cells, logits = KINDS[kind](products, random)
        labels = (random.random(size) < special.expit(logits)).astype(np.int8)
        return pa.table({"product": products, "cells": cells, "label": labels})

    folder.mkdir()
    table = pa.concat_tables(
        table_of(min(_ROWS_AT_ONCE, rows - first)) for first in range(0, rows, _ROWS_AT_ONCE)
    )
    pq.write_table(table, folder / "rows.parquet")
    pq.write_table(table_of(_TEST_ROWS), folder / "test.parquet")
    pa.csv.write_csv(table.group_by("product").aggregate([("label", "sum")]), folder / "report.csv")
    config = {
        "data": {"path": "rows.parquet"},
        "label": {"column": "label"},
        "features": {kind: ["cells"]},
        "bags": [{"keys": ["product"], "report": {"path": "report.csv", "count": "label_sum"}}],
        "evaluate": {"path": "test.parquet", "hold_out": "bags"},
    }
    (folder / "config.yaml").write_text(json.dumps(config))


def _races(bench: Bench, kind: str) -> Iterator[Line]:
    """`run`, `predict` and the estimator, each beside scikit-learn's way of doing the same."""
    peer = partial(python, "benchmarks.speed.peers.on_wide_columns")
    for rows in (bench.scaled(_ROWS // 50), bench.scaled(_ROWS)):
        data = bench.generated(f"{kind}-{rows}", partial(write, kind=kind, rows=rows))
        run, pickled, scores = bench.out("run"), bench.folder / "peer.pickle", bench.folder / "scores.parquet"
        costs = bench.race(
            {
                "run": genbags("run", data / "config.yaml", "--out", run),
                "predict": genbags("predict", run, data / "rows.parquet", "--out", scores),
                "estimator": peer("estimator", data),
                "peer": peer("fit", data, pickled),
                "peer's scores": peer("predict", data, pickled),
            },
            long=rows > 100_000,
        )
        aucs = {name: costs[name].output.splitlines()[-1] for name in ("estimator", "peer")}
        aucs["run"] = f"AUC {bench.read_json('run', 'metrics.json')['auc']:.4f}"
        for name, rival in (("run", "peer"), ("estimator", "peer"), ("predict", "peer's scores")):
            ratio = f"{costs[name].seconds / costs[rival].seconds:.2f} times scikit-learn"
            yield (
                f"{kind}, {rows:,} rows: {name}",
                costs[name],
                "; ".join(filter(None, [ratio, aucs.get(name)])),
            )
        yield f"{kind}, {rows:,} rows: scikit-learn's fit, on row labels", costs["peer"], aucs["peer"]
        yield f"{kind}, {rows:,} rows: scikit-learn's scores", costs["peer's scores"], ""


def text(bench: Bench) -> Iterator[Line]:
    return _races(bench, "text")


def vectors(bench: Bench) -> Iterator[Line]:
    return _races(bench, "vectors")
