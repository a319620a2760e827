"""TFRecord files cut into pieces by bytes, so that each member of a team reads an equal share."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llp_core.data.tfrecord import read_records, starts_with_a_record
from llp_core.errors import InputError
from llp_core.team import Team

# A record's header is a length below 2^32 in 8 bytes and a checksum in 4. A tf.Example begins with byte 10.
_HEADER_END, _HEADER_BYTES = re.compile(rb"\x00(?=\x00{3}.{4}\n)", re.DOTALL), 13
_FIRST_WINDOW = 1024


class Piece(NamedTuple):
    """The records that begin from byte `start` of a file to before byte `stop`."""

    path: str
    start: int
    stop: int


class RecordFiles:
    """Files on a local disk. A subclass overrides `size` and `fetch` to read from another place."""

    def __init__(self) -> None:
        self._record_starts: dict[tuple[str, int], int] = {}

    def size(self, path: str) -> int:
        return Path(path).stat().st_size

    def fetch(self, path: str, start: int, stop: int) -> bytes:
        with Path(path).open("rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def share(self, paths: Sequence[str], team: Team, piece_bytes: int, at_least: int = 2) -> list[Piece]:
        """This member's pieces, `at_least` that many in a team. They are dealt out in turn.

        Each cut costs a search through about one record, so more pieces mean more bytes fetched.
        """
        sizes = [self.size(path) for path in paths]
        if team.size > 1:
            piece_bytes = min(piece_bytes, sum(sizes) // (at_least * team.size) + 1)
        pieces = [
            Piece(path, *ends)
            for path, size in zip(paths, sizes, strict=True)
            for ends in pairwise(np.linspace(0, size, math.ceil(size / piece_bytes) + 1, dtype=int).tolist())
        ]
        return pieces[team.index :: team.size]

    def span(self, piece: Piece) -> range:
        """The bytes of the piece's records."""
        return range(*(self._next_record(piece.path, offset) for offset in (piece.start, piece.stop)))

    def records(self, piece: Piece) -> list[bytes]:
        span = self.span(piece)
        content = self.fetch(piece.path, span.start, span.stop) if span else b""
        try:
            if len(content) < len(span):
                raise InputError(f"{piece.path} is truncated.")
            return list(read_records(io.BytesIO(content), piece.path))
        except InputError as error:
            raise InputError(f"{error} Run `genbags prepare` again with --force.") from None

    def _next_record(self, path: str, offset: int) -> int:
        """A search passes over a damaged header, which then fails its checksum in the piece before."""
        if (path, offset) not in self._record_starts:
            self._record_starts[path, offset] = offset and self._search(path, offset, _FIRST_WINDOW)
        return self._record_starts[path, offset]

    def _search(self, path: str, offset: int, window: int) -> int:
        if offset >= (size := self.size(path)):
            return size
        content = self.fetch(path, offset, min(offset + window + _HEADER_BYTES, size))
        for match in _HEADER_END.finditer(content, 4):
            if starts_with_a_record(content[(start := match.start() - 4) : start + _HEADER_BYTES]):
                return offset + start
        return self._search(path, offset + window, 2 * window)
