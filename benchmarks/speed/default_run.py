"""`run` as a user gets it, with no setting but the bags: method `auto` on three groupings."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.speed import criteo_shaped
from benchmarks.speed.measure import Bench, Command, Line, genbags, python

GROUPINGS = (["C14", "C7"], ["C17", "C18"], ["C23", "C13"])
PAPERS_BAGS = {"keys": ["C14", "C7"], "min_size": 50, "max_size": 2500, "distributions": {"by": "C14"}}


def rows_of(bench: Bench, rows: int, shifted: bool = False) -> Path:
    name = f"criteo-{rows}{'-shifted' * shifted}.tsv"
    return bench.generated(name, partial(criteo_shaped.write, rows=rows, shifted=shifted))


def three_groupings(data: object, min_size: int = 20) -> dict[str, object]:
    bags = [{"keys": keys, "min_size": min_size} for keys in GROUPINGS]
    return {"data": {"path": str(data), "format": "criteo"}, "bags": bags}


def config_of(bench: Bench, rows: int, min_size: int = 20, shifted: bool = False) -> Path:
    config = bench.folder / f"default-{rows}{'-shifted' * shifted}.yaml"
    config.write_text(json.dumps(three_groupings(rows_of(bench, rows, shifted), min_size)))
    return config


def _run(bench: Bench, name: str, rows: int, min_size: int = 20) -> Command:
    return genbags("run", config_of(bench, rows, min_size), "--out", bench.out(name))


def _against_duckdb(bench: Bench, size: int, shifted: bool) -> Line:
    """DuckDB prepares one grouping and trains nothing."""
    rows = bench.scaled(size)
    peer = python("benchmarks.speed.peers.with_duckdb", rows_of(bench, rows, shifted), bench.out("DuckDB"))
    ours = genbags("run", config_of(bench, rows, shifted=shifted), "--out", bench.out("default"))
    costs = bench.race({"default": ours, "DuckDB": peer}, long=size > 10_000_000)
    ratio = costs["default"].seconds / costs["DuckDB"].seconds
    auc = bench.read_json("default", "metrics.json")["auc"]
    bags = sum(grouping["bags"] for grouping in bench.read_json("default", "manifest.json")["bags"])
    result = f"{ratio:.2f} times DuckDB's preparation; AUC {auc:.4f}"
    return f"Default `run`, three groupings, {rows:,} rows in {bags:,} bags", costs["default"], result


def default_run(bench: Bench) -> Iterator[Line]:
    return (_against_duckdb(bench, size, shifted=False) for size in (4_500_000, 45_000_000))


def many_bags(bench: Bench) -> Iterator[Line]:
    yield _against_duckdb(bench, 4_500_000, shifted=True)


def generalized_bags(bench: Bench) -> Iterator[Line]:
    """`genbags` against a linear `auto`, where whole bags shift."""
    for size, scheme in product((1_500_000, 4_500_000), ("the paper's bags", "three groupings")):
        config = config_of(bench, rows := bench.scaled(size), shifted=True)
        bags = ["--set", f"bags={json.dumps([PAPERS_BAGS])}"] if scheme == "the paper's bags" else []
        methods = {
            name: ["--out", bench.out(name), "--set", f"train.method={name}"] for name in ("genbags", "auto")
        }
        costs = bench.race({name: genbags("run", config, *own, *bags) for name, own in methods.items()})
        ours, theirs = (bench.read_json(name, "metrics.json") for name in methods)
        result = (
            f"{costs['genbags'].seconds / costs['auto'].seconds:.2f} times `auto`; "
            f"AUC {ours['auc']:.4f} for {theirs['auc']:.4f}; "
            f"log loss {ours['log_loss']:.4f} for a constant's {ours['constant']['log_loss']:.4f}"
        )
        yield f"`genbags`, {scheme}, {rows:,} rows", costs["genbags"], result


def small_runs(bench: Bench) -> Iterator[Line]:
    """Where start-up weighs most. scikit-learn learns from the row labels."""
    imports = [sys.executable, "-c", "import apache_beam, tensorflow"]
    peer = python("benchmarks.speed.peers.with_scikit_learn", rows_of(bench, 400_000))
    costs = bench.race({"everyday": _run(bench, "everyday", 400_000), "imports": imports, "peer": peer})
    ours, auc = costs["everyday"], bench.read_json("everyday", "metrics.json")["auc"]
    ratio = ours.seconds / costs["imports"].seconds
    yield (
        "Default `run`, 400,000 rows",
        ours,
        f"{ratio:.2f} times importing Beam and TensorFlow; AUC {auc:.4f}",
    )
    theirs = costs["peer"]
    result = f"{theirs.seconds / ours.seconds:.2f} times the default; {theirs.output.splitlines()[-1]}"
    yield "pandas and scikit-learn on the row labels, 400,000 rows", theirs, result

    costs = bench.race({"tiny": _run(bench, "tiny", 400, min_size=2), "imports": imports})
    ratio = costs["tiny"].seconds / costs["imports"].seconds
    yield "Default `run`, 400 rows", costs["tiny"], f"{ratio:.2f} times importing Beam and TensorFlow"
