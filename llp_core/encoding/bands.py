"""A number cut into named bands, such as ages into `under 25`, `25 to under 40` and `40 and over`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa

from llp_core.encoding.columns import Text

_NUMBER = r"-?(?:\d*\.?\d+|inf)"
_LOW, _HIGH, _LAST = (f"(?P<{end}>{_NUMBER})" for end in ("low", "high", "last"))
_BELOW = "(?:<|under|below|lessthan)"
# `high` is the cut above the band, and `last` the greatest value in it. Spaces are gone by now.
_SPELLINGS = (
    rf"{_BELOW}{_HIGH}",
    rf"(?:<=|≤|upto){_LAST}",
    rf"{_LAST}(?:and|or)(?:under|below|less|younger)",
    rf"(?:>=|≥){_LOW}",
    rf"{_LOW}(?:\+|(?:and|or)(?:over|above|more|older|up))",
    rf"\[{_LOW},{_HIGH}\)",
    rf"{_LOW}(?:-|to){_BELOW}?{_HIGH}",
    rf"{_LOW}(?:-|to){_LAST}",
    rf"(?=(?P<last>.*)){_LOW}",
)


@dataclass(frozen=True)
class Bands:
    """The bands of the column `source`. A value at a cut is in the upper band.

    >>> ages = Bands("age", (25, 40))
    >>> ages.of(np.array([24.5, 25, 70, np.nan])).strings().to_pylist()
    ['under 25', '25 to under 40', '40 and over', '']
    >>> ages.named("25-39"), ages.named("40+"), ages.named("26-40")
    ('25 to under 40', '40 and over', None)
    """

    source: str
    cuts: Sequence[float]
    given_names: Sequence[str] | None = None

    @property
    def names(self) -> list[str]:
        cuts = [np.format_float_positional(cut, trim="-") for cut in self.cuts]
        between = [f"{low} to under {high}" for low, high in pairwise(cuts)]
        return list(self.given_names or [f"under {cuts[0]}", *between, f"{cuts[-1]} and over"])

    def of(self, numbers: np.ndarray) -> Text:
        """Compared in the numbers' own precision, so that a float32 0.7 reaches the cut 0.7."""
        reached = np.searchsorted(np.array(self.cuts, numbers.dtype), numbers, side="right")
        bands = Text.of(pa.array(np.where(np.isnan(numbers), len(self.cuts) + 1, reached)))
        return Text(pa.array([*self.names, ""]).take(bands.values), bands.codes)

    def named(self, written: str) -> str | None:
        """The name of the band that a report writes as `written`, if its ends are exactly one band's."""
        by_case = {name.strip().casefold(): name for name in self.names}
        if written.casefold() in by_case:
            return by_case[written.casefold()]
        plain = re.sub(r"[\u2010-\u2015\u2212]", "-", written.casefold())
        plain = re.sub(r"[\s$€£]|years?", "", plain)
        if not plain.startswith("["):
            plain = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", plain)
        edges = [Decimal("-inf"), *(Decimal(repr(float(cut))) for cut in self.cuts), Decimal("inf")]
        bands = dict(zip(pairwise(edges), self.names, strict=True))
        if edges[1] > 0:
            bands[Decimal(0), edges[1]] = self.names[0]
        spelled = (re.fullmatch(spelling, plain) for spelling in _SPELLINGS)
        ends = (_ends(**found.groupdict()) for found in spelled if found)
        return next((bands[pair] for pair in ends if pair in bands), None)


def _ends(low: str = "-inf", high: str = "inf", last: str | None = None) -> tuple[Decimal, Decimal]:
    """`25-39` ends at 40, and `1.00-1.99` at 2."""
    if last is None:
        return Decimal(low), Decimal(high)
    return Decimal(low), Decimal(last) + Decimal(10) ** -len(last.partition(".")[2])
