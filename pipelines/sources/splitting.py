"""Cutting a delimited file into pieces of whole records, with every stretch scanned in parallel.

A worker cannot know whether its stretch begins inside a quoted cell, so it reports the outcome for both
cases. One short pass over those reports then settles every cut.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from llp_core import limits
from llp_core.errors import InputError
from pipelines.sources.quoting import first_backslash_quote, inside_quotes, line_breaks, without_escapes
from pipelines.sources.sniffing import HEAD_BYTES, sniff
from pipelines.sources.source import BLOCK_ROWS, InputFile, Layout, Piece, Source
from pipelines.sources.unpack import is_packed, open_unpacked, unpack
from pipelines.storage import files

_BACKSLASH = (
    "escapes a quote with a backslash, as Spark does. Set `escape: '\\'` beside the file's `path`: for the "
    "rows that is --set 'data.escape=\\', and for a report in init --set 'report.escape=\\'."
)


@dataclass(frozen=True)
class Stretch:
    """A piece that begins and ends at a line break, which may be inside quotes."""

    piece: Piece
    ends_inside: tuple[bool, bool] = (False, True)
    """If it starts outside quotes, and if it starts inside."""
    first_record_end: tuple[int, int] | None = None
    """If it starts inside quotes: the bytes and lines up to the end of that record."""
    fault: tuple[int, str] | None = None
    """The first line that cannot be read, and why."""


def layout_of(file: InputFile, source: Source) -> Layout:
    return sniff(_head(file, source), file, source)[0]


def rough_pieces(file: InputFile, source: Source) -> Iterator[Piece]:
    """Equal ranges of the bytes below the header."""
    head = _head(file, source)
    if not head.strip():
        return  # jobs that write many shards leave some empty
    layout, first_byte, header_lines = sniff(head, file, source)
    bare_returns = _has_bare_returns(head)
    packed = bare_returns or is_packed(file, source)
    path, size = unpack(file, source, bare_returns) if packed else (file.path, file.size)
    step = min(source.block_bytes, BLOCK_ROWS * len(head) // max(head.count(b"\n"), 1))
    for start in range(first_byte, size, step):
        end = min(start + step, size)
        # Only the file's first piece knows its line number yet; 0 marks the others.
        yield Piece(file, layout, path, start, end, end - start, (header_lines + 1) * (start == first_byte))


def top(file: InputFile, source: Source) -> tuple[list[Piece], bool]:
    """The whole records in the file's first block, and whether that is all of it. Unpacks no further."""
    size = max(source.block_bytes, HEAD_BYTES)
    with open_unpacked(file, source) as stream:
        data = stream.read(size)
    if not data.strip():
        return [], True
    is_whole, (layout, first_byte, header_lines) = len(data) < size, sniff(data[:HEAD_BYTES], file, source)
    data = (data.replace(b"\r", b"\n") if _has_bare_returns(data) else data)[first_byte:]
    if not is_whole:
        breaks = line_breaks(data)
        ends = breaks[~_inside(data, breaks, layout)] + 1
        data = data[: ends.max(initial=0) or None]
    files.write(path := files.join(source.scratch, f"top-{file.position}"), data)
    rough = Piece(file, layout, path, 0, len(data), len(data), header_lines + 1)
    return settle([scan(rough)]) if data else [], is_whole


def scan(rough: Piece) -> Stretch:
    """The lines that start within the rough piece."""
    start = rough.start if rough.first_line else _next_line(rough, rough.start)
    data = files.read(rough.path, start, max(start, _next_line(rough, rough.end)))
    breaks = line_breaks(data)
    lines = len(breaks) + (bool(data) and not data.endswith(b"\n"))
    too_long = np.flatnonzero(np.diff(breaks, prepend=-1, append=len(data)) > limits.LINE_BYTES)
    piece = replace(rough, start=start, end=start + len(data), weight=len(data), lines=lines)
    if len(too_long):
        return Stretch(
            piece, fault=(int(too_long[0]), f"is over {limits.LINE_BYTES:,} bytes, the limit for a line.")
        )
    if b'"' not in data or rough.layout.format == "json":
        return Stretch(piece)
    positions, layout = np.append(breaks, len(data)), rough.layout
    if not layout.escape and (line := first_backslash_quote(data, layout.delimiter)) is not None:
        return Stretch(piece, fault=(line, _BACKSLASH))
    outside, inside = (_inside(data, positions, layout, on) for on in (False, True))
    first = int(np.argmin(inside))
    record_end = None if inside[first] else (min(int(positions[first]) + 1, len(data)), first + 1)
    return Stretch(piece, (bool(outside[-1]), bool(inside[-1])), record_end)


def _inside(data: bytes, positions: np.ndarray, layout: Layout, starts_inside: bool = False) -> np.ndarray:
    plain = without_escapes(data, layout.escape)
    return inside_quotes(plain, positions, layout.delimiter, layout.spaced, starts_inside)


def settle(stretches: Iterable[Stretch]) -> list[Piece]:
    """One file's pieces, each of whole records and with its line number, from its stretches in order."""
    pieces: list[Piece] = []
    inside = False
    for stretch in stretches:
        piece = stretch.piece
        if pieces:
            piece = replace(piece, first_line=pieces[-1].first_line + pieces[-1].lines)
        if stretch.fault:
            raise InputError(
                f"{piece.file.path} line {piece.first_line + stretch.fault[0]} {stretch.fault[1]}"
            )
        if inside:
            size, lines = stretch.first_record_end or (piece.weight, piece.lines)
            last = pieces[-1]
            pieces[-1] = replace(
                last, end=last.end + size, weight=last.weight + size, lines=last.lines + lines
            )
            piece = replace(
                piece,
                start=piece.start + size,
                weight=piece.weight - size,
                first_line=piece.first_line + lines,
                lines=piece.lines - lines,
            )
        if piece.weight:
            pieces.append(piece)
        inside = stretch.ends_inside[inside]
    if inside:
        raise _unclosed_quote(pieces[-1])
    return pieces


def _unclosed_quote(piece: Piece) -> InputError:
    data = files.read(piece.path, piece.start, min(piece.end, piece.start + (1 << 29)))
    inside = _inside(data, line_breaks(data), piece.layout)
    line = piece.first_line + np.flatnonzero(~inside).max(initial=-1) + 1
    return InputError(f"{piece.file.path} line {line} opens a quote that is never closed.")


def _head(file: InputFile, source: Source) -> bytes:
    with open_unpacked(file, source) as stream:
        return stream.read(HEAD_BYTES)


def _has_bare_returns(head: bytes) -> bool:
    """Whether lines end in a carriage return alone, as in Excel's CSV for Macintosh."""
    return b"\n" not in head and b"\r" in head


def _next_line(piece: Piece, offset: int) -> int:
    """The first line start at or after `offset`, looking no further than twice the limit on a line."""
    with files.open_file(piece.path) as file:
        file.seek(offset - 1)
        return offset - 1 + len(file.readline(2 * limits.LINE_BYTES))
