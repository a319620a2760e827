"""Progress: bars with rates and time left on a terminal, a plain line now and then in a log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

LOG = logging.getLogger("genbags")
_SECONDS_BETWEEN_LINES = 10


@dataclass
class _Meter:
    total: float
    unit: str
    task: TaskID
    logged: float
    done: float = 0
    first: tuple[float, float] | None = None
    """The time and the amount at the first advance. Rates start there, after any loading and compiling."""


_lock = threading.Lock()
_meters: dict[str, _Meter] = {}
_bars: Progress | None = None


@contextmanager
def shown(console: Console | None) -> Iterator[None]:
    """Draws bars on `console` meanwhile. With None, progress goes to the log."""
    global _bars
    if console is None:
        yield
        return
    columns = TextColumn("  {task.description}"), BarColumn(), TextColumn("{task.fields[rate]}")
    with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as _bars:
        try:
            yield
        finally:
            _bars = None


def begin(name: str, total: float, unit: str) -> None:
    """A `total` of 0 is unknown.

    A step that runs in another process has no meter here, and its `advance` does nothing.
    """
    with _lock:
        task = _bars.add_task(name, total=total or None, rate="", visible=False) if _bars else TaskID(0)
        _meters[name] = _Meter(total, unit, task, time.monotonic())


def advance(name: str, amount: float = 1) -> None:
    with _lock:
        if not (meter := _meters.get(name)):
            return
        now = time.monotonic()
        meter.done += amount
        if meter.first is None:
            meter.first = now, meter.done
            return
        rate = (meter.done - meter.first[1]) / max(now - meter.first[0], 1e-3)
        pace = f"{rate:,.0f} {meter.unit}/s" if rate >= 10 else f"{rate:.2g} {meter.unit}/s"
        is_running = meter.done < meter.total or not meter.total
        if _bars:
            _bars.update(meter.task, completed=meter.done, rate=pace, visible=is_running)
        elif now - meter.logged > _SECONDS_BETWEEN_LINES and rate and is_running:
            meter.logged, left = now, (meter.total - meter.done) / rate
            if meter.total:
                LOG.info("  %s: %.0f%%, %s, %.0f s left", name, 100 * meter.done / meter.total, pace, left)
            else:
                LOG.info("  %s: %.0f %s, %s", name, meter.done, meter.unit, pace)


def clear() -> None:
    with _lock:
        for task in _bars.task_ids if _bars else ():
            _bars.remove_task(task)  # type: ignore[union-attr]
        _meters.clear()
