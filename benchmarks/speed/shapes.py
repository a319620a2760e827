"""Tables in the shapes that break pipelines, each with as many cells as an ordinary one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

ROWS, FEATURES = 10_000_000, 5


@dataclass(frozen=True)
class Shape:
    change: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]] = lambda columns: {}
    grouping: dict[str, Any] = field(default_factory=dict)
    features: int = FEATURES
    files: int = 1
    ending: str = "csv"

    def write(self, folder: Path, rows: int) -> None:
        random, rows = np.random.default_rng(0), rows * FEATURES // self.features
        columns = {f"x{index}": random.zipf(1.5, rows) % 1000 for index in range(self.features)}
        columns |= {
            "key": random.integers(max(rows // 500, 1), size=rows),
            "y": random.integers(2, size=rows),
        }
        table = pa.table(columns | self.change(columns))
        folder.mkdir()
        for index, start in enumerate(range(0, rows, size := -(-rows // self.files))):
            with pa.output_stream(folder / f"part-{index}.{self.ending}") as stream:
                pa.csv.write_csv(table.slice(start, size), stream)

    def config(self, folder: Path) -> dict[str, Any]:
        names = [f"x{index}" for index in range(self.features)]
        return {
            "data": {"path": str(folder)},
            "label": {"column": "y"},
            "features": {"categorical": names[::2], "numeric": names[1::2]},
            "bags": [{"keys": ["key"], "min_size": 50} | self.grouping],
            "proxy": {"column": "x2"},
        }


def _row_numbers(columns: dict[str, np.ndarray]) -> np.ndarray:
    return np.arange(len(columns["y"]))


def _mostly_unique_keys(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One row in 200 shares a key, or no bag would be left."""
    numbers = _row_numbers(columns)
    return {"key": np.where(numbers % 200 == 0, numbers // 40_000 * 200, numbers)}


SHAPES = {
    "ordinary": Shape(),
    "one key holds half the rows": Shape(
        lambda columns: {"key": columns["key"] * (_row_numbers(columns) % 2)}
    ),
    "ten million distinct keys": Shape(_mostly_unique_keys),
    "a column with ten million values": Shape(lambda columns: {"x0": _row_numbers(columns)}),
    "5,000 small files": Shape(files=5000),
    "one gzip file": Shape(ending="csv.gz"),
    "500 columns": Shape(features=500),
    "100 distributions": Shape(grouping={"distributions": {"count": 100}}),
}
