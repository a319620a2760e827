"""Which line breaks end a record, by the rule that Arrow's parser follows.

A quote opens a cell only at the cell's start; elsewhere it is text, as in `5" disk`. So a run of quotes of
even length changes nothing, an odd run at a cell's start flips the state, and any other odd run leaves it
outside. Counting flips since the last such reset needs no loop.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.parsing import matches

NEWLINE, _QUOTE, _SPACE = b'\n" '


def inside_quotes(
    data: bytes, positions: np.ndarray, delimiter: str, spaced: bool, starts_inside: bool = False
) -> np.ndarray:
    """Whether each of `positions` is inside a quoted cell. `data` begins at the start of a line."""
    content = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(content == _QUOTE)
    run_starts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    odd_runs = quotes[run_starts[np.diff(run_starts, append=len(quotes)) % 2 == 1]]
    before = content[odd_runs - 1]

    def follow_delimiter(places: np.ndarray) -> np.ndarray:
        mark = delimiter if delimiter.strip(" ") else " "  # aligned columns may be one space apart
        backwards = enumerate(mark.encode()[::-1], start=1)
        return np.all([content.take(places - step, mode="wrap") == byte for step, byte in backwards], axis=0)

    flips = (odd_runs == 0) | (before == NEWLINE) | follow_delimiter(odd_runs)
    if spaced:
        flips |= (before == _SPACE) & follow_delimiter(odd_runs - 1)
    count = np.cumsum(flips) + starts_inside
    after_run = (count - np.maximum.accumulate(np.where(flips, 0, count))) % 2 == 1
    return np.r_[starts_inside, after_run][np.searchsorted(odd_runs, positions)]


def without_escapes(data: bytes, escape: str) -> bytes:
    """`data` at the same length, with letters in place of each escaped quote, which is then plain text."""
    mark = escape.encode()
    return data.replace(mark + mark, b"xx").replace(mark + b'"', b"xx") if mark.strip(b'"') else data


def first_backslash_quote(data: bytes, delimiter: str) -> int | None:
    """The first line whose cells are whole only if a backslash escapes their quotes, as in Spark's files."""
    if b'\\"' not in data:
        return None
    lines = pc.split_pattern(pa.array([data], pa.large_binary()), "\n").flatten()
    places = np.flatnonzero(pc.match_substring(lines, '\\"'))
    first, mark = (
        rf"\x{delimiter.encode()[0]:02x}",
        re.sub(r"\W", lambda sign: rf"\x{{{ord(sign[0]):x}}}", delimiter),
    )

    def are_whole(quoted: str) -> np.ndarray:
        cell = rf'(?: *"(?:{quoted})*" *|[^"{first}][^{first}]*|)'
        return matches(lines.take(places), rf"^{cell}(?:{mark}{cell})*\r?$")

    return next(iter(places[are_whole(r'[^"\\]|\\.') & ~are_whole('[^"]|""')].tolist()), None)


def line_breaks(data: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE)
