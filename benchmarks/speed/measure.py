"""Wall time and peak memory of a whole process tree, as medians of runs that take turns."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

Command = Sequence[object]
_SECONDS_BETWEEN_SAMPLES = 0.25


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    output: str = ""
    cpu_seconds: float = 0


Line = tuple[str, Cost | None, str]
"""The work, its cost, and the ratio or figure that it is measured for."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    """The share of the full sizes to run."""
    repeats: int
    long_repeats: int
    """For the runs that take minutes."""

    def scaled(self, rows: int) -> int:
        return round(rows * self.scale)

    def generated(self, name: str, write: Callable[[Path], object]) -> Path:
        """Data is kept between runs of the benchmark."""
        path, partial = self.folder / name, self.folder / f"partial-{name}"
        if not path.exists():
            shutil.rmtree(partial, ignore_errors=True)
            write(partial)
            partial.rename(path)
        return path

    def out(self, name: str) -> Path:
        return self.folder / "out" / name

    def race(self, commands: Mapping[str, Command], long: bool = False) -> dict[str, Cost]:
        """Each command starts with its `out` folder gone. Taking turns spreads any drift over all of them."""
        runs: dict[str, list[Cost]] = {name: [] for name in commands}
        for _ in range(self.long_repeats if long else self.repeats):
            for name, command in commands.items():
                shutil.rmtree(self.out(name), ignore_errors=True)
                runs[name].append(measure(command))
                print(
                    f"{name}: {runs[name][-1].seconds:.2f} s, {runs[name][-1].gigabytes:.2f} GB",
                    file=sys.stderr,
                )
        return {
            name: Cost(
                median(cost.seconds for cost in costs),
                median(cost.gigabytes for cost in costs),
                costs[-1].output,
                median(cost.cpu_seconds for cost in costs),
            )
            for name, costs in runs.items()
        }

    def read_json(self, name: str, file: str) -> Any:
        return json.loads((self.out(name) / file).read_text())


def python(module: str, *arguments: object) -> Command:
    return [sys.executable, "-m", module, *arguments]


def genbags(*arguments: object) -> Command:
    return python("pipelines", *arguments)


def measure(command: Command, status: int = 0) -> Cost:
    peak, ended = 0, threading.Event()

    def watch(root: psutil.Process) -> None:
        nonlocal peak
        while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (root, *root.children(recursive=True))))

    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        threading.Thread(target=watch, args=(psutil.Process(process.pid),)).start()
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(ending)
        ended.set()
        output.seek(0)
        text = output.read()
    if process.returncode != status:
        raise RuntimeError(f"{command} ended with status {process.returncode}:\n{text}")
    # Sampling can miss a brief peak, which the kernel's own high-water mark of the main process does not.
    high_water = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, max(peak, high_water) / 1e9, text, usage.ru_utime + usage.ru_stime)
