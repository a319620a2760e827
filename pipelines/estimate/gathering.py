"""The pass over the rows: each block's sums, and the little of it that later passes read again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core import limits
from llp_core.arrays import Matrix
from llp_core.data.design import design_of
from llp_core.data.features import Features
from llp_core.data.loading import bags_of
from llp_core.data.problem import membership_of
from llp_core.encoding.columns import Columns, Text
from llp_core.errors import InputError
from llp_core.inference.fit import Fit
from llp_core.linearisation.sums import BagSums, Chunk, SubgroupSums
from llp_core.matrices import matrix_of, table_of
from pipelines import progress
from pipelines.estimate.checksums import BagChecksums
from pipelines.execution.phases import merge
from pipelines.execution.reading import Receipt, receipt_for
from pipelines.execution.scratch import Scratch
from pipelines.prepare.encode import bags_of_rows
from pipelines.prepare.job import Job
from pipelines.prepare.rows import PlacedBlock, load_rows
from pipelines.prepare.shards import Shard
from pipelines.runs.scorer import Scorer
from pipelines.scoring.inference import bag_sums, design_slices, stored_bag_sums
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.blocks import NO_SIDE_LINE, read_block
from pipelines.sources.source import Source, Task
from pipelines.storage import spill

Block = TypeVar("Block")
_LEAST_TASKS, _MOST_BLOCKS_IN_A_TASK = 16, 8


@dataclass(frozen=True)
class Gathering:
    """What every task knows."""

    scratch: Scratch
    run: str
    model: StoredModel
    by: tuple[str, ...]

    @property
    def scorer(self) -> Scorer:
        return self.scratch.load_once(StoredModel.load, self.model)

    @property
    def fit_path(self) -> str:
        return self.scratch.path("fit")

    @property
    def fit(self) -> Fit:
        return self.scratch.load_once(self.scratch.load, self.fit_path)


@dataclass(frozen=True)
class Subgroups:
    keys: pa.StringArray
    """Each subgroup's values, joined."""
    values: pa.Table
    sums: SubgroupSums

    def merge(self, other: Subgroups) -> Subgroups:
        keys = Text.of(pa.concat_arrays([self.keys, other.keys]))
        count, firsts = len(keys.values), np.unique(keys.codes, return_index=True)[1]
        _check_count(count, self.values.column_names)
        ours, theirs = np.split(keys.codes, [len(self.keys)])
        sums = self.sums.renumbered(ours, count).merge(other.sums.renumbered(theirs, count))
        return Subgroups(keys.values, pa.concat_tables([self.values, other.values]).take(firsts), sums)


@dataclass(frozen=True)
class Rereading(Job):
    """`prepare`'s way of reading the run's rows and finding their bags, with nothing written to the run."""

    by: tuple[str, ...] = ()

    @property
    def source(self) -> Source:
        return with_columns(super().source, self.by)

    def output(self, *names: str) -> str:
        return self.scratch.path("unused", *names)


def with_columns(source: Source, by: Sequence[str]) -> Source:
    request = replace(source.request, texts={**source.request.texts, **dict.fromkeys(by, "--by")})
    return replace(source, request=request)


def batches(blocks: Sequence[Block]) -> list[Sequence[Block]]:
    """A block's sums are nearly as large as all rows', so a task adds up several blocks before it writes."""
    size = min(-(-len(blocks) // _LEAST_TASKS), _MOST_BLOCKS_IN_A_TASK)
    return [blocks[first : first + size] for first in range(0, len(blocks), size)]


def gather_own_rows(
    blocks: Sequence[PlacedBlock], *arguments: Any
) -> list[tuple[Subgroups, BagSums, BagChecksums, list[str]]]:
    merged = reduce(merge, (part for block in blocks for part in _gather_block(block, *arguments)), None)
    return [merged] if merged else []


def _gather_block(
    block: PlacedBlock, job: Rereading, members: Sequence[spill.Spill], overlap: int, gathering: Gathering
) -> Iterator[tuple[Subgroups, BagSums, BagChecksums, list[str]]]:
    """Each part also has the path from which `KeptRows` reads it."""
    rows = load_rows(block, job)
    for meter in ("counting", "encoding"):
        progress.advance(meter, rows.columns.rows)
    columns, bags = rows.columns, bags_of_rows(block, rows, job, members, overlap)
    weights = rows.weights
    if len(kept := np.flatnonzero(rows.labels != NO_SIDE_LINE)) < columns.rows:
        columns, bags, weights = columns.take(kept), bags[kept], rows.weights_of(kept)
    for number, part in enumerate(_sum_up(columns, weights, bags, gathering)):
        chunk, path = part.chunk, job.scratch.path("kept", f"{block.index}-{number}")
        keys = pa.DictionaryArray.from_arrays(chunk.subgroups, part.subgroups.keys)
        logits, weights = chunk.logits.astype(np.float32), chunk.weights.astype(np.float32)
        spill.write_table(path, table_of(keys=keys, logits=logits, bags=part.bags, weights=weights))
        checksums = BagChecksums.of(part.features, chunk.membership)
        yield part.subgroups, bag_sums(chunk, part.design, gathering.fit), checksums, [path]


def gather_other_rows(
    task: Task, source: Source, gathering: Gathering
) -> list[tuple[Subgroups | None, list[Receipt]]]:
    block = read_block(task, source)
    parts = _sum_up(block.columns, block.weights, np.full((block.columns.rows, 1), -1), gathering)
    return [(reduce(merge, (part.subgroups for part in parts), None), [receipt_for(block, task, source)])]


def gather_stored_bags(shards: Sequence[Shard], gathering: Gathering) -> list[BagSums]:
    known = gathering.run, gathering.scorer, gathering.fit
    return [reduce(merge, (sums for shard in shards for sums in stored_bag_sums(shard, *known)))]


def gather_stored_checksums(shards: Sequence[Shard], gathering: Gathering) -> list[BagChecksums]:
    stored = (shard.decoded(gathering.run, gathering.scorer.space) for shard in shards)
    return [
        BagChecksums.of(one.features, membership_of(bags_of(one), len(gathering.fit.totals)))
        for one in stored
    ]


@dataclass(frozen=True)
class KeptRows:
    """The run's rows without their features, one block in memory at a time."""

    paths: Sequence[str]
    keys: pa.StringArray
    fit: Fit

    def __iter__(self) -> Iterator[Chunk]:
        for table in map(spill.read_table, self.paths):
            keys = table["keys"].combine_chunks()
            yield Chunk(
                self.fit.totals.family,
                matrix_of(table, "logits"),
                membership_of(matrix_of(table, "bags"), len(self.fit.totals)),
                np.asarray(pc.index_in(keys.dictionary, self.keys))[np.asarray(keys.indices)],
                table["weights"].to_numpy(),
            )


class _Summed(NamedTuple):
    subgroups: Subgroups
    chunk: Chunk
    features: Features
    design: Matrix
    bags: np.ndarray


def _sum_up(
    columns: Columns, weights: np.ndarray | None, bags: np.ndarray, gathering: Gathering
) -> Iterator[_Summed]:
    """The sums of the rows that have any weight, in parts whose design is small. `bags` is padded with -1."""
    scorer, fit, space = gathering.scorer, gathering.fit, gathering.scorer.space
    features = replace(scorer.encoding.encode(columns), weights=weights)
    kept = np.arange(columns.rows) if weights is None else np.flatnonzero(weights)
    for part in design_slices(len(kept), space):
        rows = kept[part]
        texts, own = [columns.texts[name].take(rows) for name in gathering.by], features.take(rows)
        joined = Text.together(texts)
        used, firsts, codes = np.unique(joined.codes, return_index=True, return_inverse=True)
        _check_count(len(used), gathering.by)
        values = pa.table([text.take(firsts).strings() for text in texts], list(gathering.by))
        design, membership = design_of(own, space), membership_of(bags[rows], len(fit.totals))
        chunk = fit.chunk(design, own.weights, membership, codes.astype(np.int32))
        sums = SubgroupSums.of(chunk, design, fit.basis, len(used))
        yield _Summed(Subgroups(joined.values.take(used), values, sums), chunk, own, design, bags[rows])


def _check_count(subgroups: int, by: Sequence[str]) -> None:
    if subgroups > limits.SUBGROUPS:
        raise InputError(
            f"--by {' --by '.join(by)} makes more than {limits.SUBGROUPS:,} subgroups. Cut a number into "
            "bands under `derived`, or score single rows with `genbags predict --condition`."
        )
