"""Two trainers against one, each pinned to a core. Run it under `.ci/isolated`, since they open ports."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.speed.default_run import config_of
from benchmarks.speed.measure import Bench, Command, Line, genbags, measure

_FIRST_PORT = 22222


def _epoch_seconds(command: Command, out: Path, count: int) -> float:
    """The shortest time between two checkpoints, since some epochs also renew the counts."""
    cluster, started, moments = {"worker": [f"127.0.0.1:{_FIRST_PORT + n}" for n in range(count)]}, [], set()
    for index in range(count):
        task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        pinned = list(map(str, ["taskset", "--cpu-list", index, *command]))
        environment = os.environ | {"TF_CONFIG": task * (count > 1)}
        started.append(subprocess.Popen(pinned, env=environment, stdout=subprocess.DEVNULL))
    while any(one.poll() is None for one in started):
        with suppress(FileNotFoundError):
            moments |= {path.stat().st_mtime for path in out.glob("checkpoint-*.npz")}
        time.sleep(0.1)
    if any(one.returncode for one in started):
        raise RuntimeError(f"{command} failed.")
    return float(np.diff(sorted(moments)).min())


def two_trainers(bench: Bench) -> Iterator[Line]:
    rows, out = bench.scaled(4_500_000), bench.out("trainers")
    measure(genbags("prepare", config := config_of(bench, rows, shifted=True), "--out", out))
    for setting in ("method=auto", "optimiser=streaming", "method=genbags"):
        settings = [config, "--out", out, "--set", f"train.{setting}"]
        seconds, aucs = np.zeros((bench.repeats, 2)), {}
        for repeat, team in np.ndindex(seconds.shape):
            seconds[repeat, team] = _epoch_seconds(genbags("train", *settings, "--force"), out, team + 1)
            measure(genbags("evaluate", *settings))
            aucs[team] = bench.read_json("trainers", "metrics.json")["auc"]
        one, two = np.median(seconds, axis=0)
        result = (
            f"{one / two:.2f} times as fast: {two:.2f} s for {one:.2f}; AUC {aucs[1]:.4f} for {aucs[0]:.4f}"
        )
        yield f"An epoch with `{setting}` on two trainers, {rows:,} rows", None, result
