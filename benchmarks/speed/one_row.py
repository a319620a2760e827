"""The time to score one Criteo row with `genbags.load`, beside the SavedModel's in the same run.

    python -m benchmarks.speed.one_row [--rows FILE]

Every call gets a row that no earlier call had. The SavedModel's tensors are made beforehand.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import genbags
from benchmarks.speed import criteo_shaped

NUMBERS, TEXTS = [f"N{number}" for number in range(1, 14)], [f"C{number}" for number in range(1, 27)]
_TRAINING_ROWS, _CALLS, _TURN = 30_000, 1000, 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=Path, help="a file in Criteo's layout; synthetic rows by default")
    parser.add_argument("--folder", type=Path, default=Path(".cache/benchmarks/one-row"))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if not (path := arguments.rows or arguments.folder / "rows.tsv").exists():
        criteo_shaped.write(path, _TRAINING_ROWS)
    config = {
        "data": {"path": str(path), "format": "criteo"},
        "bags": [{"keys": ["C14", "C7"], "min_size": 10}],
    }
    model = genbags.run(config, arguments.folder / "run")

    from llp_core.tensors.framework import tf

    loaded = tf.saved_model.load(str(arguments.folder / "run/model"))
    signature = loaded.signatures["serving_default"]
    kinds = dict.fromkeys(NUMBERS, float) | dict.fromkeys(TEXTS, str)
    table = pd.read_csv(path, sep="\t", names=["label", *kinds], dtype=kinds, nrows=_CALLS)
    table = table[list(kinds)].fillna(dict.fromkeys(TEXTS, ""))
    rows, inputs = table.to_dict("records"), signature.structured_input_signature[1]
    tensors = [{name: tf.constant([row[name]], spec.dtype) for name, spec in inputs.items()} for row in rows]
    ways: dict[str, tuple[Callable[[Any], float], list[Any]]] = {
        "The SavedModel": (lambda row: signature(**row)["score"].numpy()[0], tensors),
        "`genbags.load`, a dict": (lambda row: model.predict_proba(row)[0, 1], rows),
        "`genbags.load`, a data frame": (
            lambda row: model.predict_proba(row)[0, 1],
            [table.iloc[[place]] for place in range(_CALLS)],
        ),
    }
    seconds, scores = np.zeros((2, len(ways), _CALLS))
    for turn in range(0, _CALLS, _TURN):
        for way, (score, given) in enumerate(ways.values()):
            for call in range(turn, turn + _TURN):
                began = time.perf_counter()
                scores[way, call] = score(given[call])
                seconds[way, call] = time.perf_counter() - began
    np.testing.assert_allclose(scores[1:], scores[[0, 0]], atol=1e-5)
    print("| One row by | Median ms | 99th percentile | Times the SavedModel |\n|---|---:|---:|---:|")
    medians, tails = np.quantile(1000 * seconds, [0.5, 0.99], axis=1)
    for name, median, tail in zip(ways, medians, tails, strict=True):
        print(f"| {name} | {median:.2f} | {tail:.2f} | {median / medians[0]:.2f} |")


if __name__ == "__main__":
    main()
