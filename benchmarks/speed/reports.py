"""`init` and `check` on a long report, against `predict` on the same rows; and a query past its memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measure import Bench, Line, genbags, measure

_DAYS, _ROWS_FOR_A_LINE = 30, 3
_GREEDY = {
    "many lines": "from report, range(100000)",
    "much text": "select *, repeat(campaign, 100000) as padding from report",
}


def _write(lines: int, folder: Path) -> None:
    random, rows = np.random.default_rng(0), lines * _ROWS_FOR_A_LINE
    group = random.permutation(np.r_[np.arange(lines), random.integers(lines, size=rows - lines)])
    clicks = pd.DataFrame(
        {
            "date": pd.date_range("2026-03-01", periods=_DAYS).astype(str)[group % _DAYS],
            "campaign": np.char.add("campaign_", (group // _DAYS).astype(str)),
            "device": random.choice(["phone", "desktop"], rows),
        }
    )
    bought = pd.Series(random.random(rows) < np.where(clicks.device == "phone", 0.1, 0.2))
    folder.mkdir()
    clicks.to_csv(folder / "rows.csv", index=False)
    bought.groupby([clicks.campaign, clicks.date]).agg(clicks="size", conversions="sum").to_csv(
        folder / "report.csv"
    )
    measure(
        genbags(
            "init", folder / "rows.csv", "--report", folder / "report.csv", "--out", folder / "config.yaml"
        )
    )
    measure(genbags("run", folder / "config.yaml", "--out", folder / "run", "--set", "train.method=joint"))


def long_report(bench: Bench) -> Iterator[Line]:
    lines = bench.scaled(300_000)
    folder = bench.generated(f"report-{lines}", partial(_write, lines))
    rows, config = folder / "rows.csv", folder / "config.yaml"
    costs = bench.race(
        {
            "predict": genbags("predict", folder / "run", rows, "--out", bench.out("predict") / "scores.csv"),
            "init": genbags("init", rows, "--report", folder / "report.csv"),
            "check": genbags("check", config),
        }
    )
    for name, cost in costs.items():
        ratio = f"{cost.seconds / costs['predict'].seconds:.2f} times `predict`" * (name != "predict")
        yield f"`{name}`, {lines:,} lines of a report on {lines * _ROWS_FOR_A_LINE:,} rows", cost, ratio
    for kind, query in _GREEDY.items():
        cost = measure(genbags("check", config, "--set", f"bags.0.report.query={query}"), status=2)
        yield f"`check`, a query with too {kind}", cost, "refused"
