"""The page beside the table: each subgroup's estimate, interval and bounds on one scale."""

import numpy as np
import pyarrow as pa

from llp_core.inference.fit import Fit
from pipelines.html.page import render, rough, share
from pipelines.storage import files

_MOST_LINES = 500
_MARK = b'<meta name="generator" content="genbags estimate">'
_DRAWN = ("rate", "low", "high", "bound_low", "bound_high", "neighbourhood")


def is_page(path: str) -> bool:
    return _MARK in files.read(path, 0, 1024)


def estimates_page(
    table: pa.Table, keys: int, run: str, level: float, own_rows: bool, fit: Fit, warnings: list[str]
) -> bytes:
    """The first `keys` columns of `table` name the subgroup. A long table shows its largest subgroups."""
    shown = table.take(np.sort(np.argsort(-table["rows"].to_numpy(), kind="stable")[:_MOST_LINES]))
    figures = {name: shown[name].to_numpy() for name in _DRAWN}
    # The bounds are often all of 0 to 1, and would leave the intervals no room.
    inner = np.concatenate([figures[name] for name in ("low", "high", "neighbourhood")])
    every, margin = np.concatenate(list(figures.values())), np.ptp(inner) / 4
    left, right = max(inner.min() - margin, every.min()), min(inner.max() + margin, every.max())
    places = {name: np.clip((values - left) / (right - left or 1), 0, 1) for name, values in figures.items()}
    lines = [
        line | {"at": {name: f"{2 + 96 * place[number]:.2f}%" for name, place in places.items()}}
        for number, line in enumerate(shown.to_pylist())
    ]
    is_amount = fit.totals.family.is_amount
    return render(
        "estimate.jinja",
        name=run,
        keys=table.column_names[:keys],
        lines=lines,
        all_lines=len(table),
        ends=(left, right),
        level=level,
        own_rows=own_rows,
        is_amount=is_amount,
        many_classes=fit.totals.outputs > 1,
        figure=lambda value: "none" if np.isinf(value) else (rough if is_amount else _percent)(value),
        is_finite=np.isfinite,
        warnings=warnings,
    )


def _percent(rate: float) -> str:
    return f"{100 * rate:.2g}%" if 1e-6 < rate < 0.01 else share(round(rate, 6))
