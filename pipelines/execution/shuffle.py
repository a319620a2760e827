"""A shuffle through files whose requests grow with the data, and not with its square.

If each of M writers cut its spill into one segment for each of R readers, there would be M x R reads of ever
fewer bytes. So on a large input a writer cuts only a few segments, each for a range of partitions. A pass
then gathers segments of one range until they fill a task, and cuts that range finer. On an object store each
pass serves 32 times as much input, and on a disk, where small reads are cheap, 512 times.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pipelines.execution.phases import Outputs, Phases
from pipelines.storage import files
from pipelines.storage.spill import PARTITION, Spill, read_table, write_spill

_TASK_BYTES = 32 << 20
_LEAST_READ_ON_DISK, _LEAST_READ_ON_STORE = 64 << 10, 1 << 20
_PLAIN_TEXT, _UNPACKING = (".csv", ".tsv", ".txt"), 4
"""Any other file is taken to unpack to four times its size.

A wrong guess costs time, and changes no result.
"""


@dataclass(frozen=True)
class Shuffle:
    """How one job's spills reach their readers. A single graph needs this before any row is read."""

    passes: int = 0
    most_segments: int = 1
    """That a block is worth cutting into."""

    @staticmethod
    def plan(inputs: Mapping[str, int], block_bytes: int, folder: str) -> Shuffle:
        """`inputs` has the size of each file by its path."""
        least_read = _LEAST_READ_ON_DISK if files.is_local(folder) else _LEAST_READ_ON_STORE
        size = sum(size * (1 if path.endswith(_PLAIN_TEXT) else _UNPACKING) for path, size in inputs.items())
        most_segments = max(min(block_bytes, _TASK_BYTES) // least_read, 1)
        partitions_of_a_segment = max(size / _TASK_BYTES / most_segments, 1)
        return Shuffle(math.ceil(math.log(partitions_of_a_segment, _TASK_BYTES // least_read)), most_segments)

    def write(self, path: str, table: pa.Table, partition: np.ndarray, partitions: int) -> Spill:
        """The spills in one folder make up one shuffle."""
        segments = partitions
        if self.passes and partitions > self.most_segments:
            segments = min(_even_cut(partitions, self.passes + 1), self.most_segments)
        return write_spill(path, table, partition, partitions, segments)

    def deliver(self, phases: Phases, spills: Outputs) -> Outputs:
        """Spills with the same rows in the same order, ready for `read_partition`."""
        for remaining in range(self.passes, 0, -1):
            spills = phases.for_each(phases.once(plan_pass, spills, remaining), regroup, remaining)
        return spills


@dataclass(frozen=True)
class SegmentBatch:
    """Segments of one range of partitions, each a path and a range of its bytes, and where they go."""

    segments: list[tuple[str, int, int]]
    partitions: range
    path: str


def plan_pass(spills: Sequence[Spill], remaining: int) -> Iterator[SegmentBatch | list[Spill]]:
    """Yields batches of segments to cut finer, and also the spills that need no pass."""
    by_range: defaultdict[tuple[str, range], list[tuple[str, int, int]]] = defaultdict(list)
    coarse = {spill.shuffle for spill in spills if spill.is_coarse}
    if ready := [spill for spill in spills if spill.shuffle not in coarse]:
        yield ready
    for spill in sorted(spills, key=lambda spill: spill.path):
        for partitions, start, end in spill.segments() if spill.shuffle in coarse else ():
            by_range[spill.shuffle, partitions].append((spill.path, start, end))
    for (shuffle, partitions), segments in by_range.items():
        sizes = np.array([end - start for _, start, end in segments])
        cuts = [0, *np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _TASK_BYTES)) + 1, len(segments)]
        for number, (first, last) in enumerate(pairwise(cuts)):
            path = f"{shuffle}/pass-{remaining}-{partitions.start:07}-{number:07}"
            yield SegmentBatch(segments[first:last], partitions, path)


def regroup(batch: SegmentBatch | list[Spill], remaining: int) -> list[Spill]:
    if not isinstance(batch, SegmentBatch):
        return batch
    table = pa.concat_tables(read_table(*segment) for segment in batch.segments)
    partition = np.full(len(table), batch.partitions.start)
    if PARTITION in table.column_names:
        table, partition = table.drop_columns(PARTITION), table[PARTITION].to_numpy()
    segments = _even_cut(len(batch.partitions), remaining)
    return [
        write_spill(batch.path, table, partition, len(batch.partitions), segments, batch.partitions.start)
    ]


def _even_cut(partitions: int, cuts: int) -> int:
    """Into how many parts to cut a range, so that `cuts` such cuts leave single partitions."""
    return math.ceil(partitions ** (1 / cuts))
