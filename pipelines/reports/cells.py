"""A report's cell: a number, or a range where the publisher has hidden it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.cells import Column, Parsed, matches, parse_numbers, parse_text

_MARKER = (
    r"(?i)^(|\*+|[-\x{2013}\x{2014}]+|\.+|[xcsd]|[(\[][xcsd][)\]]|na|none|suppressed|hidden|redacted|masked)$"
)
_BOUND = r"^(?P<relation><=|\x{2264}|<|>=|\x{2265}|>)\s*(?P<end>.+)$"
_SPAN = r"(?i)^(?P<start>\d[\d.,]*%?) ?(?:-|\x{2013}|to) ?(?P<end>\d[\d.,]*%?)$"


@dataclass(frozen=True)
class Cells:
    """Counts, or shares of 1. An open end is infinite, and a marker such as `*` leaves both open."""

    low: np.ndarray
    high: np.ndarray
    rounding: float
    """The unit of the last digit that a column of shares shows."""


def parse_cells(column: Column, unit: str, decimal: str | None, setting: str) -> Parsed[Cells]:
    text = parse_text(column, "text", setting).value
    marker = matches(text.values, _MARKER)
    relation, bound = (group.fill_null("") for group in pc.extract_regex(text.values, _BOUND).flatten())
    start, end = pc.extract_regex(text.values, _SPAN).flatten()
    whole = pc.if_else(marker, "", pc.if_else(pc.equal(relation, ""), text.values, bound))
    unreadable: dict[str, np.ndarray] = {}

    def numbers(spelled: pa.Array) -> np.ndarray:
        parsed, has_sign = parse_numbers(spelled, decimal, setting), matches(spelled, "%$")
        causes = dict(parsed.unreadable)
        if unit == "count" and has_sign.any():
            causes[f"is a percentage, not a count. Name its column under {setting}.percent"] = has_sign
        for cause, mask in causes.items():
            unreadable[cause] = unreadable.get(cause, False) | text.per_row(mask)
        return np.where(has_sign | (unit != "percent"), parsed.value, parsed.value / 100)

    low, high = numbers(pc.coalesce(start, whole)), numbers(pc.coalesce(end, whole))
    rounding = 0.0 if unit == "count" else _last_digit(low[low == high])
    step = 1 if unit == "count" else 0  # `<11` is at most 10
    low = np.where(marker | matches(relation, r"<|\x{2264}"), -np.inf, low + step * matches(relation, "^>$"))
    high = np.where(marker | matches(relation, r">|\x{2265}"), np.inf, high - step * matches(relation, "^<$"))
    if (backwards := ~(low <= high)).any():
        unreadable.setdefault("is neither a number nor a range", text.per_row(backwards))
    return Parsed(Cells(text.per_row(low), text.per_row(high), rounding), unreadable)


def _last_digit(shares: np.ndarray) -> float:
    fits = (digits for digits in range(2, 8) if np.allclose(shares.round(digits), shares, rtol=0, atol=1e-12))
    return 10.0 ** -next(fits, np.inf)
