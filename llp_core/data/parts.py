"""Rows in parts. Threads share the work on the parts, and a team's members each hold some of them."""

from __future__ import annotations

import mmap
import operator
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix
from llp_core.team import ALONE, Team

Item = TypeVar("Item")
_SHELF_MEMORY, _MAPPED_BYTES, _ALIGNMENT = 32 << 20, 4 << 20, 64
_MOST_THREADS = 16


class Part(NamedTuple):
    """The bags and the weights of some rows."""

    membership: Matrix
    """[bags, rows]"""
    weights: np.ndarray | float = 1.0
    """[rows, 1]"""

    @property
    def row_weights(self) -> np.ndarray:
        """[rows, 1], even where all weigh 1."""
        return np.broadcast_to(self.weights, (self.membership.shape[1], 1))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each bag's weighted sum of `values` [rows, columns]."""
        return self.membership @ (self.weights * values)

    def spread(self, by_bag: np.ndarray) -> np.ndarray:
        """For each row, the sum of `by_bag` over the bags that the row is in."""
        return self.membership.T @ by_bag


@dataclass(frozen=True)
class Parts:
    """`work` takes a part and its entry in each of the `columns`, which have one entry for each part."""

    parts: Sequence[Part]
    overlap: bool
    """Whether any row is in two bags."""
    team: Team = ALONE

    def map(self, work: Callable[..., Item], *columns: Sequence[Any]) -> Sequence[Item]:
        return self.map_and_sum(lambda *arguments: (work(*arguments), []), *columns)[0]

    def sum(self, work: Callable[..., Sequence[Any]], *columns: Sequence[Any]) -> list[Any]:
        """The sum of each array that `work` returns, over the parts of the whole team."""
        return self.map_and_sum(lambda *arguments: (None, work(*arguments)), *columns)[1]

    def map_and_sum(
        self, work: Callable[..., tuple[Item, Sequence[Any]]], *columns: Sequence[Any]
    ) -> tuple[Sequence[Item], list[np.ndarray]]:
        """The parts are added up in order, so the sums do not depend on the number of threads."""
        kept: list[Item] | Shelf[Item] = Shelf() if isinstance(self.parts, Shelf) else []
        sums: list[np.ndarray] = []
        for item, terms in in_threads(work, self.parts, *columns):
            kept.append(item)
            sums = [*map(operator.add, sums, terms)] if sums else list(terms)
        return kept, [team_sum(self.team, one) for one in sums]


def team_sum(team: Team, array: Any) -> Any:
    """The sum over the team's members of an array or a sparse matrix."""
    if team.size == 1 or not sparse.issparse(array):
        return team.sum(array)
    own = sparse.csr_array(array)
    members = team.gather_arrays([own.data, own.indices, own.indptr])
    return reduce(operator.add, (sparse.csr_array(tuple(arrays), own.shape) for arrays in members))


def in_threads(work: Callable[..., Item], *columns: Sequence[Any]) -> Iterator[Item]:
    """`map` in threads.

    Each thread fetches its own entries of the `columns`, and few results wait at a time.
    """

    def run(place: int) -> Item:
        return work(*(column[place] for column in columns))

    places = range(len(columns[0]))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (threads := min(len(places), cores, _MOST_THREADS)) <= 1:
        yield from map(run, places)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Item]] = deque()
        for place in places:
            waiting.append(pool.submit(run, place))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


class Shelf(Sequence[Item]):
    """A list whose first 32 MB of arrays stay in memory. The rest goes to a temporary file."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._room = _SHELF_MEMORY
        self._file: IO[bytes] | None = None
        self._entries: list[tuple[bytes, list[Any]]] = []
        """Each item's pickle, and its arrays or their places in the file."""
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, 5, buffer_callback=buffers.append)
        self._room -= sum(buffer.raw().nbytes for buffer in buffers)
        self._entries.append((pickled, buffers if self._room >= 0 else list(map(self._written, buffers))))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: Any) -> Any:
        pickled, buffers = self._entries[place]
        return pickle.loads(
            pickled, buffers=(_fetched(*one) if isinstance(one, tuple) else one for one in buffers)
        )

    def _written(self, buffer: pickle.PickleBuffer) -> tuple[int, int, int]:
        if self._file is None:
            self._file = TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start, size = self._file.tell(), self._file.write(buffer.raw())
        self._file.flush()
        return self._file.fileno(), size, start


def _fetched(descriptor: int, size: int, start: int) -> bytes | memoryview:
    """A large array is mapped, which copies nothing. Its memory is given back with the array."""
    if size < _MAPPED_BYTES:
        return os.pread(descriptor, size, start)
    before = start % mmap.ALLOCATIONGRANULARITY
    mapped = mmap.mmap(descriptor, before + size, access=mmap.ACCESS_READ, offset=start - before)
    return memoryview(mapped)[before:]


class Lazily(Sequence[Item]):
    """`work` of each of the `items`, done anew whenever the result is asked for."""

    def __init__(self, work: Callable[[Any], Item], items: Sequence[Any]) -> None:
        self._work, self._items = work, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, place: Any) -> Any:
        return self._work(self._items[place])
