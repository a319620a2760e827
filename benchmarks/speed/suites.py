"""What is measured, and against what. Each suite yields the lines of its part of the table."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

from benchmarks.speed import movielens_shaped, shapes
from benchmarks.speed.default_run import (
    default_run,
    generalized_bags,
    many_bags,
    rows_of,
    small_runs,
    three_groupings,
)
from benchmarks.speed.measure import Bench, Command, Line, genbags, measure, python
from benchmarks.speed.models import helpful_trees, own_network, trying_trees
from benchmarks.speed.reports import long_report
from benchmarks.speed.trainers import two_trainers
from benchmarks.speed.wide_columns import text, vectors

CONFIGS = Path(__file__).parents[2] / "configs"

_THREE_GROUPINGS = "bags=[{}]".format(
    ", ".join(
        f"{{keys: [{keys}], min_size: 50, max_size: 2500}}" for keys in ("C14, C7", "C17, C18", "C23, C13")
    )
)
_PEERS = {
    "DuckDB": "with_duckdb",
    "DuckDB in 2 GB": "with_duckdb",
    "pandas": "with_pandas",
    "Beam by rows": "with_beam_rows",
    "Arrow parse": "arrow_parse",
}


def _ours(
    bench: Bench, command: str, name: str, data: Path, *settings: str, preset: str = "criteo"
) -> Command:
    return genbags(
        command, CONFIGS / f"{preset}.yaml", "--out", bench.out(name), "--set", f"data.path={data}", *settings
    )


def _peer(bench: Bench, name: str, data: Path, *folds: int) -> Command:
    limit = ["env", "DUCKDB_MEMORY_LIMIT=2GB"] if name == "DuckDB in 2 GB" else []
    return [*limit, *python(f"benchmarks.speed.peers.{_PEERS[name]}", data, bench.out(name), *folds)]


def _steps(what: str, run: Path) -> dict[str, float]:
    return json.loads(measure(python("benchmarks.speed.steps", what, run)).output.splitlines()[-1])


def _streaming(run: Path, rows: int) -> Line:
    rates = _steps("linear", run)
    share, speed_up = (rates["streamed"] / rates[peer] for peer in ("in_memory", "eager"))
    ratios = f"{share:.0%} of the step in memory; {speed_up:.0f} times the eager loop"
    return f"Linear training, {rows:,} rows", None, f"{rates['streamed'] / 1e6:.1f}M rows/s: {ratios}"


def agreement(bench: Bench) -> Iterator[Line]:
    """Without folds, since each tool draws its own."""
    data, peers = rows_of(bench, rows := 200_000), ("DuckDB", "pandas", "Beam by rows")
    commands = {name: _peer(bench, name, data, 0) for name in peers}
    costs = bench.race({"subset": _ours(bench, "prepare", "subset", data, "evaluate.folds=0")} | commands)
    bags = pq.read_table(bench.out("subset") / "bags.parquet").to_pylist()
    ours = {"/".join(bag["key"]): [bag["size"], *bag["low"]] for bag in bags}
    if differing := [name for name in peers if bench.read_json(name, "totals.json") != ours]:
        raise RuntimeError(f"These peers made other bags than genbags: {differing}")
    yield f"`prepare`, {rows:,} rows", costs["subset"], f"the same {len(ours):,} bags as all three peers"
    slower = costs["Beam by rows"].seconds / costs["subset"].seconds
    yield f"Beam by rows, {rows:,} rows", costs["Beam by rows"], f"{slower:.1f} times `prepare`"


def criteo(bench: Bench) -> Iterator[Line]:
    data = rows_of(bench, rows := bench.scaled(4_500_000))
    measure(_ours(bench, "run", "trained", data, "train.epochs=1", "--force"))
    predict = genbags("predict", bench.out("trained"), data, "--out", bench.out("predict") / "scores.csv")
    peers = {name: _peer(bench, name, data) for name in ("DuckDB", "DuckDB in 2 GB", "pandas", "Arrow parse")}
    costs = bench.race({"small": _ours(bench, "prepare", "small", data), "predict": predict} | peers)
    small = costs["small"]
    yield f"`prepare`, {rows:,} rows", small, f"{small.seconds / costs['DuckDB'].seconds:.2f} times DuckDB"
    for name, label in {"predict": "`predict`", **{name: name for name in peers}}.items():
        yield (
            f"{label}, {rows:,} rows",
            costs[name],
            f"{costs[name].seconds / small.seconds:.2f} times `prepare`",
        )

    data = rows_of(bench, rows := bench.scaled(45_000_000))
    ours = {"large": _ours(bench, "prepare", "large", data), "run": _ours(bench, "run", "run", data)}
    costs = bench.race(
        ours | {name: _peer(bench, name, data) for name in ("DuckDB", "DuckDB in 2 GB")}, long=True
    )
    large, duckdb, used = (
        costs["large"],
        costs["DuckDB"],
        bench.read_json("run", "manifest.json")["rows"]["used"],
    )
    yield f"DuckDB, {rows:,} rows", duckdb, ""
    limited = costs["DuckDB in 2 GB"]
    yield f"DuckDB in 2 GB, {rows:,} rows", limited, f"{limited.seconds / large.seconds:.2f} times `prepare`"
    yield (
        f"`prepare`, {rows:,} rows",
        large,
        f"{large.seconds / duckdb.seconds:.2f} times DuckDB; {large.seconds / small.seconds:.1f} times a "
        "tenth of the rows",
    )
    auc = bench.read_json("run", "metrics.json")["auc"]
    yield (
        f"`run`, {rows:,} rows, {used / rows:.0%} in bags, 20 epochs",
        costs["run"],
        f"{costs['run'].seconds / duckdb.seconds:.2f} times DuckDB's preparation; AUC {auc:.4f}",
    )
    yield _streaming(bench.out("run"), rows)


def training(bench: Bench) -> Iterator[Line]:
    data = rows_of(bench, rows := bench.scaled(4_500_000))
    for name, settings in (("genbags", []), ("supervised", ["train.method=supervised", "train.epochs=5"])):
        measure(_ours(bench, "run", name, data, *settings))
    ours, supervised = (bench.read_json(name, "metrics.json")["auc"] for name in ("genbags", "supervised"))
    yield (
        f"Planted labels, {rows:,} rows",
        None,
        f"AUC {ours:.4f} from bags, {supervised:.4f} from row labels",
    )
    yield _streaming(bench.out("genbags"), rows)

    for stage in ("prepare", "solve"):
        measure(_ours(bench, stage, "three", data, _THREE_GROUPINGS, "solve.balance=true"))
    epochs = [_steps("epochs", bench.out("three")) for _ in range(bench.repeats)]
    joint, plain = (median(one[method] for one in epochs) for method in ("joint", "genbags"))
    yield "An epoch of `joint`, three reports", None, f"{joint:.1f} s: {joint / plain:.2f} times `genbags`"


def movielens(bench: Bench) -> Iterator[Line]:
    ratings = bench.scaled(20_000_000)
    data = bench.generated(f"ml-{ratings}", partial(movielens_shaped.write, ratings=ratings))
    smallest = f"bags.0.min_size={max(bench.scaled(50), 2)}"
    run = partial(_ours, bench, "run", preset="movielens-20m")
    cost = bench.race({"movies": run("movies", data, smallest)}, long=True)["movies"]
    measure(run("rated", data, smallest, "train.method=supervised", "train.epochs=2"))
    stored = sum(file.stat().st_size for file in (bench.out("movies") / "bags").iterdir())
    ours, supervised = (bench.read_json(name, "metrics.json")["auc"] for name in ("movies", "rated"))
    yield (
        f"`run`, {ratings:,} ratings, 1128-64-1, 20 epochs",
        cost,
        f"bags {stored / 1e9:.2f} GB on disk; AUC {ours:.4f} from bags, {supervised:.4f} from row labels",
    )
    rates = _steps("items", bench.out("movies"))
    yield (
        "Its step",
        None,
        f"{rates['streamed'] / 1e6:.2f}M ratings/s: {rates['streamed'] / rates['per_rating']:.1f} times a "
        "step that runs the network for each rating",
    )


def hard_shapes(bench: Bench) -> Iterator[Line]:
    rows, commands = bench.scaled(shapes.ROWS), {}
    for index, (name, shape) in enumerate(shapes.SHAPES.items()):
        data = bench.generated(f"shape-{index}-{rows}", partial(shape.write, rows=rows))
        (config := data.with_suffix(".yaml")).write_text(json.dumps(shape.config(data)))
        commands[name] = genbags("prepare", config, "--out", bench.out(name))
    costs = bench.race(commands)
    for name, cost in costs.items():
        yield (
            f"`prepare`, {name}",
            cost,
            f"{cost.seconds / costs['ordinary'].seconds:.2f} times the ordinary table",
        )


def plan(bench: Bench) -> Iterator[Line]:
    """Any of the 26 categorical columns may be a key, and all 39 columns are features."""
    data = rows_of(bench, rows := bench.scaled(4_500_000))
    keys = [word for number in range(1, 27) for word in ("--from", f"C{number}")]
    advise = genbags("plan", data, *keys, "--out", bench.out("plan") / "plan.csv")
    costs = bench.race({"plan": advise, "small": _ours(bench, "prepare", "small", data)})
    ratio = costs["plan"].seconds / costs["small"].seconds
    yield f"`plan` over 26 columns, {rows:,} rows", costs["plan"], f"{ratio:.2f} times `prepare`"


def store_traffic(bench: Bench) -> Iterator[Line]:
    """Blocks of 1 MB, so that a shuffle which grew with the square of the input would show it."""
    first = None
    for rows in (bench.scaled(450_000), bench.scaled(4_500_000)):
        shutil.rmtree(bench.out("store"), ignore_errors=True)
        cost = measure(python("benchmarks.speed.store_traffic", rows_of(bench, rows), bench.out("store"), 1))
        traffic = json.loads(cost.output.splitlines()[-1])
        first = first or (traffic["requests"], cost.gigabytes)
        yield (
            f"`prepare` on a store, three groupings, one worker, {rows:,} rows",
            cost,
            f"{traffic['requests']:,} requests, {traffic['requests'] / first[0]:.1f} times the first; "
            f"{cost.gigabytes / first[1]:.2f} times its memory; {traffic['fetched'] / 1e9:.2f} GB fetched, "
            f"{traffic['fetched'] / traffic['asked']:.3f} times what was asked for",
        )


def estimate(bench: Bench) -> Iterator[Line]:
    data = rows_of(bench, rows := bench.scaled(4_500_000))
    for name, settings in (("one grouping", []), ("three groupings", [_THREE_GROUPINGS])):
        measure(_ours(bench, "run", name, data, "train.epochs=1", *settings))
        run, table = bench.out(name), ("--by", "C6", "--out", bench.out("tables") / "table.csv")
        commands = {
            "predict": genbags("predict", run, data, "--out", bench.out("predict") / "scores.csv"),
            "own rows": genbags("estimate", run, *table),
            "other rows": genbags("estimate", run, data, *table),
        }
        costs = bench.race(commands)
        for kind in ("own rows", "other rows"):
            ratio = costs[kind].seconds / costs["predict"].seconds
            yield f"`estimate`, {rows:,} {kind}, {name}", costs[kind], f"{ratio:.2f} times `predict`"


def estimate_of_small_bags(bench: Bench) -> Iterator[Line]:
    bags, run = bench.scaled(300_000), bench.out("small bags")
    small = {"derived": {"draw": {"random": bags}}, "bags": [{"keys": ["draw"]}]}
    settings = three_groupings(rows_of(bench, 3 * bags)) | small
    (config := bench.folder / "small-bags.yaml").write_text(json.dumps(settings))
    training = measure(genbags("run", config, "--out", run))
    cost = measure(genbags("estimate", run, "--by", "C6", "--out", bench.out("tables") / "table.csv"))
    ratio = f"{cost.gigabytes / training.gigabytes:.2f} times the memory of `run`"
    yield f"`estimate`, {bags:,} random bags of three rows on average", cost, ratio


def start_up(bench: Bench) -> Iterator[Line]:
    faulty = genbags("run", CONFIGS / "criteo.yaml", "--out", bench.out("none"), "--set", "sead=1")
    for name, command, status in (("`genbags --help`", genbags("--help"), 0), ("A config error", faulty, 2)):
        yield name, sorted((measure(command, status) for _ in range(9)), key=lambda cost: cost.seconds)[4], ""


SUITES: dict[str, Callable[[Bench], Iterator[Line]]] = {
    suite.__name__: suite
    for suite in (
        start_up,
        small_runs,
        agreement,
        criteo,
        default_run,
        many_bags,
        generalized_bags,
        trying_trees,
        helpful_trees,
        own_network,
        store_traffic,
        plan,
        estimate,
        estimate_of_small_bags,
        long_report,
        training,
        two_trainers,
        movielens,
        text,
        vectors,
        hard_shapes,
    )
}
