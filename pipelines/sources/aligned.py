"""Text whose cells are set apart by several characters, rewritten with one that Arrow can split at."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ALIGNED = "  "
"""The delimiter of columns that are lined up with spaces."""
STAND_IN = "\x1f"
Gutters = tuple[tuple[int, int], ...]

_SAMPLED_LINES, _WIDEST_LINE = 1000, 4000


def single(delimiter: str) -> str:
    """The delimiter of the text that `with_single_delimiter` returns."""
    return delimiter if len(delimiter.encode()) == 1 else STAND_IN


def with_single_delimiter(data: bytes, delimiter: str, gutters: Gutters = ()) -> bytes:
    """`data` line for line. A line that does not keep to the `gutters` is split at its runs of spaces."""
    if delimiter != ALIGNED:
        return data if single(delimiter) == delimiter else data.replace(delimiter.encode(), STAND_IN.encode())
    lines = pc.utf8_rtrim_whitespace(pc.split_pattern(pa.array([data.decode("utf-8-sig")]), "\n").flatten())
    trimmed = pc.utf8_ltrim_whitespace(lines)
    cut = pc.replace_substring_regex(trimmed, r'((?:"[^"]*")+|[^\s"]\S*)\s+', rf"\1{STAND_IN}")
    if gutters:
        wide = pc.replace_substring_regex(trimmed, r"\s\s+", STAND_IN)
        cut = pc.if_else(pc.equal(pc.count_substring(wide, STAND_IN), len(gutters)), wide, cut)
        edges = [0, *(edge for gutter in gutters for edge in gutter), 1 << 30]
        parts = [pc.utf8_slice_codeunits(lines, *span) for span in pairwise(edges)]
        keeps_to_them = pc.equal(pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts[1::2], "")), "")
        cells = map(pc.utf8_trim_whitespace, parts[::2])
        by_place = pc.binary_join_element_wise(*cells, STAND_IN)
        cut = pc.if_else(pc.and_(keeps_to_them, pc.not_equal(lines, "")), by_place, cut)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(cut)], cut), "\n")[0].as_buffer().to_pybytes()


def find_gutters(lines: Sequence[bytes]) -> Gutters | None:
    """The stretches of spaces that run down between the columns. None if the text is not padded at all."""
    top = [line.decode("utf-8-sig", "replace").rstrip() for line in lines[:_SAMPLED_LINES]]
    padded = [line for line in top if "  " in line and line[0] != "#" and re.search(r"[^\W_]", line)]
    if len(padded) < max(2, len(top) / 4) or max(map(len, padded)) > _WIDEST_LINE:
        return None
    width = max(map(len, padded))
    is_ink = np.array([line.ljust(width) for line in padded]).view(np.uint32).reshape(-1, width) != ord(" ")
    edges = np.flatnonzero(np.diff(np.r_[False, is_ink.any(axis=0), False]))
    starts, ends = edges[::2], edges[1::2]
    in_header, in_body = (np.logical_or.reduceat(ink.any(axis=0), starts) for ink in (is_ink[:1], is_ink[1:]))
    firsts = [line[: ends[0]].strip() for line in padded[1:]]
    has_row_names = (
        in_header[1:2].any() and len(set(firsts)) == len(firsts) and not re.search(r"\d[-/.]\d", firsts[0])
    )
    gutters, is_named, is_filled = [], in_header[0] or has_row_names, in_body[0]
    for place in range(1, len(starts)):
        # One space may also stand within a name or a date, so it separates only named, filled columns.
        is_whole = is_named and is_filled and in_header[place] and in_body[place]
        if is_whole or starts[place] - ends[place - 1] > 1:
            gutters.append((int(ends[place - 1]), int(starts[place])))
            is_named = is_filled = False
        is_named, is_filled = is_named or in_header[place], is_filled or in_body[place]
    return tuple(gutters)
