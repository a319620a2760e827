"""The phases that gather the stored rows into a record for each bag. Only minibatches need such records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.data import records
from llp_core.data.features import Features, FeatureSpace
from llp_core.data.loading import bags_of
from llp_core.encoding.hashing import below, salted
from llp_core.matrices import matrix_of, table_of
from pipelines import progress
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.scratch import Scratch
from pipelines.execution.shuffle import Shuffle
from pipelines.prepare.bag_table import row_counts, totals_of
from pipelines.prepare.output import Prepared
from pipelines.prepare.shards import Shard, write_shard
from pipelines.runs.layout import BAGS, ROWS
from pipelines.storage.spill import Spill, read_partition

RECORD_BYTES = 24 << 20
_SHARD_BYTES = 32 << 20
_WORKING_BYTES_PER_ROW = 24


@dataclass(frozen=True)
class Assembly:
    """What every task knows."""

    folder: str
    scratch: Scratch
    shuffle: Shuffle
    kind: str = BAGS
    """The folder to fill: that of the training bags, or that of the held-out bags."""

    @property
    def routes(self) -> Routes:
        return self.scratch.load_once(self.scratch.load, self.scratch.path("routes"))


@dataclass(frozen=True)
class Routes:
    """Which record a bag's rows go to, and in which shard that record is."""

    space: FeatureSpace
    bag_rows: np.ndarray
    histograms: np.ndarray
    distributions: np.ndarray
    spans: np.ndarray
    """The number of records of each bag, and last a 0 for the padding."""

    @cached_property
    def first_records(self) -> np.ndarray:
        return np.cumsum(self.spans) - self.spans

    @cached_property
    def bags(self) -> np.ndarray:
        """The bag of each record."""
        return np.repeat(np.arange(len(self.spans)), self.spans)

    @cached_property
    def shards(self) -> np.ndarray:
        """The shard of each record. A shard holds as much of one distribution as a worker can assemble."""
        distribution, row_bytes = self.distributions[self.bags], self.space.row_bytes + _WORKING_BYTES_PER_ROW
        cost = self.bag_rows[self.bags] // self.spans[self.bags] * row_bytes
        before = np.cumsum(cost) - cost
        within = (before - before[np.searchsorted(distribution, distribution)]) // _SHARD_BYTES
        return np.r_[0, np.cumsum((np.diff(within) != 0) | (np.diff(distribution) != 0))]


def with_bag_records(phases: Phases, summary: Outputs | dict[str, Any], job: Assembly) -> Outputs:
    """The marker's content, `summary`, with the new shards added."""
    spills = phases.for_each(phases.once(plan_routes, summary, job), route_rows, job)
    spills = job.shuffle.deliver(phases, spills)
    shards = phases.for_each(phases.once(each_shard, job, after=[spills]), assemble_bags, job, spills)
    return phases.once(add_shards, summary, shards).only


def plan_routes(summary: dict[str, Any], job: Assembly) -> list[Shard]:
    """Stores the routes, and returns the shards of rows."""
    prepared = Prepared(job.folder, summary)
    table, space = prepared.bag_table, prepared.encoding[1]
    wanted = ~np.asarray(table["held_out"]) if job.kind == BAGS else prepared.held_out_bags
    rows, totals = row_counts(table), totals_of(table)
    spans = np.append(wanted * -(-rows * space.row_bytes // RECORD_BYTES), 0)
    stored = replace(space, side=(), item_table=space.item_table[:1])  # records hold no side table's columns
    job.scratch.save(
        job.scratch.path("routes"), Routes(stored, rows, totals.histograms, totals.distribution, spans)
    )
    return prepared.shards(ROWS)


def route_rows(shard: Shard, job: Assembly) -> list[Spill]:
    """A bag that spans several records deals its rows to them at random."""
    routes, rows = job.routes, shard.decoded(job.folder, job.routes.space)
    places, columns = np.nonzero(routes.spans[bags_of(rows)])
    bags, own = bags_of(rows)[places, columns], rows.take(places)
    record = routes.first_records[bags] + below(salted(np.asarray(own.ranks), "record"), routes.spans[bags])
    features = own.features.packed()
    if (tokens := own.features.tokens) is not None:
        features |= {
            name: pa.LargeListArray.from_arrays(tokens.indptr, features[name]) for name in records.RAGGED
        }
    table = table_of(record=record.astype(np.int32), rank=own.ranks, **features)
    path = job.scratch.path("for-bags", shard.name.rpartition("/")[2])
    return [job.shuffle.write(path, table, routes.shards[record], routes.shards[-1] + 1)]


def each_shard(job: Assembly) -> range:
    progress.begin("writing bags", shards := job.routes.shards[-1] + 1, "files")
    return range(shards)


def assemble_bags(shard: int, job: Assembly, spills: Sequence[Spill]) -> list[Shard]:
    table, routes = read_partition(spills, shard), job.routes
    if table is None:
        return []
    record = table["record"].to_numpy().astype(np.int64)
    order = np.argsort(record << 32 | table["rank"].to_numpy(), kind="stable")
    arrays = {name: _array_of(table, name) for name in table.column_names}
    features = Features.unpacked(arrays, routes.space).take(order)
    starts = np.flatnonzero(np.diff(record[order], prepend=-1))
    bags, sizes = routes.bags[record[order[starts]]], np.diff(starts, append=len(order))
    encoded = records.encode_bags(features, sizes, bags, routes.bag_rows[bags], routes.histograms[bags])
    distribution = int(routes.distributions[bags[0]])
    progress.advance("writing bags")
    name = f"{job.kind}/{distribution:03}-{shard:05}.tfrecord"
    return [write_shard(job.folder, name, encoded, len(order), distribution)]


def _array_of(table: pa.Table, name: str) -> np.ndarray:
    if pa.types.is_fixed_size_binary(table[name].type):
        return matrix_of(table, name)
    return np.asarray(pc.list_flatten(table[name]) if name in records.RAGGED else table[name])


def add_shards(summary: dict[str, Any], shards: Sequence[Shard]) -> list[dict[str, Any]]:
    every = [*summary["shards"], *map(asdict, shards)]
    return [summary | {"shards": sorted(every, key=lambda shard: shard["name"])}]
