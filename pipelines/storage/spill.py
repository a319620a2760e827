"""A shuffle through files: Beam moves only the references.

The local runner holds a `GroupByKey` in memory at several bytes for each byte shuffled. Here a writer sorts
its table by partition into one file, and each reader fetches its own byte range from every writer.
`execution/shuffle.py` keeps those ranges from becoming too many.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipelines.storage import files

PARTITION = "_partition"
_MAPPED_BYTES = 4 << 20


@dataclass(frozen=True)
class Spill:
    """Segment s holds the partitions from `bounds[s]` to `bounds[s + 1]`, between its two offsets."""

    path: str
    bounds: np.ndarray
    offsets: np.ndarray

    @property
    def shuffle(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def is_coarse(self) -> bool:
        """Whether some segments hold several partitions. The column `PARTITION` then gives each row's."""
        return bool(self.bounds[-1] - self.bounds[0] >= len(self.bounds))

    def segments(self) -> Iterator[tuple[range, int, int]]:
        """The partitions and the bytes of each one that has rows."""
        for index in np.flatnonzero(np.diff(self.offsets)):
            start, end = self.offsets[index : index + 2].tolist()
            yield range(*self.bounds[index : index + 2]), start, end


def write_table(path: str, table: pa.Table) -> None:
    with files.create(path) as file, pa.ipc.new_stream(pa.PythonFile(file, "w"), table.schema) as writer:
        writer.write_table(table)


def read_table(path: str, start: int = 0, end: int | None = None) -> pa.Table:
    """A large file on this machine is mapped, so that the columns which go unused are never read."""
    if not start and end is None and files.is_local(path) and Path(path).stat().st_size > _MAPPED_BYTES:
        return pa.ipc.open_stream(pa.memory_map(path)).read_all()
    return pa.ipc.open_stream(files.read(path, start, end)).read_all()


def write_spill(
    path: str,
    table: pa.Table,
    partition: np.ndarray,
    partitions: int,
    segments: int | None = None,
    first: int = 0,
) -> Spill:
    """Partitions count from `first`, and by default each has a segment. Rows keep their order in it."""
    segments = segments or partitions
    bounds, segment = first + np.arange(segments + 1) * partitions // segments, partition - first
    if segments < partitions:
        table = table.append_column(PARTITION, pa.array(partition.astype(np.int32)))
        segment = np.repeat(np.arange(segments), np.diff(bounds)).take(segment.astype(np.intp))
    narrow = segment.astype(np.min_scalar_type(segments))  # NumPy sorts narrow integers by radix
    table = table.take(np.argsort(narrow, kind="stable")) if segments > 1 else table.combine_chunks()
    sizes = np.bincount(narrow, minlength=segments)
    starts = np.cumsum(sizes) - sizes
    sink, ends = pa.BufferOutputStream(), np.zeros(segments + 1, np.int64)
    for index in np.flatnonzero(sizes):
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.slice(starts[index], sizes[index]))
        ends[index + 1] = sink.tell()
    if len(table):
        files.write(path, sink.getvalue())
    return Spill(path, bounds, np.maximum.accumulate(ends))


def read_partition(spills: Iterable[Spill], partition: int, shuffle: str | None = None) -> pa.Table | None:
    """The partition's rows from every writer, in the order of their paths; None if there are none.

    `shuffle` is the folder of the spills to read, where there are others among them.
    """
    parts = []
    for spill in sorted(spills, key=lambda spill: spill.path):
        if shuffle in (None, spill.shuffle) and spill.bounds[0] <= partition < spill.bounds[-1]:
            if spill.is_coarse:
                raise ValueError(f"{spill.path} has not been through `Shuffle.deliver`.")
            start, end = spill.offsets[partition - spill.bounds[0] :][:2].tolist()
            parts += [read_table(spill.path, start, end)] if start < end else []
    return pa.concat_tables(parts).combine_chunks() if parts else None
