"""Where a row goes: from its keys to its bag, and from the bag to a record and a shard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from llp_core.data.totals import Totals
from llp_core.encoding.hashing import below, salted
from pipelines.prepare.bagging import BagPart
from pipelines.prepare.job import LOOKUPS, Job
from pipelines.prepare.vocabulary import Fitted
from pipelines.storage.spill import matrix_of, read_table, table_of, write_table

RECORD_BYTES = 24 << 20
_SHARD_BYTES = 32 << 20
_WORKING_BYTES_PER_ROW, _WORKING_BYTES_PER_PROXY = 24, 8


@dataclass(frozen=True)
class Lookup:
    """From a key's hash to its bag's position in the bag table, or to a negative `Fate`."""

    hashes: np.ndarray
    codes: np.ndarray
    """One more than `hashes`: the last is for every other key."""

    def __call__(self, hashes: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.hashes, hashes)
        return np.where(self.hashes.take(places, mode="clip") == hashes, self.codes[places], self.codes[-1])

    @staticmethod
    def of(hashes: np.ndarray, codes: np.ndarray, otherwise: int) -> Lookup:
        order = np.argsort(hashes)
        return Lookup(hashes[order], np.append(codes[order], otherwise))

    def save(self, path: str) -> None:
        write_table(path, table_of(hash=np.append(self.hashes, np.uint64(0)), code=self.codes))

    @staticmethod
    def load(path: str) -> Lookup:
        table = read_table(path)
        return Lookup(table["hash"].to_numpy()[:-1], table["code"].to_numpy())


@dataclass(frozen=True)
class Routes:
    """One entry for each record. Only training bags, which come first in the bag table, have records."""

    bag: np.ndarray
    shard: np.ndarray
    bag_size: np.ndarray
    distribution: np.ndarray
    histogram: np.ndarray
    first_record: np.ndarray
    """Of each bag, and last the number of records."""

    @property
    def bags(self) -> int:
        return len(self.first_record) - 1

    def records_of(self, bags: np.ndarray, row_hashes: np.ndarray) -> np.ndarray:
        """A bag that spans several records deals its rows to them at random."""
        first = self.first_record[bags]
        return first + below(salted(row_hashes, "record"), self.first_record[bags + 1] - first)

    @staticmethod
    def load(path: str) -> Routes:
        table = read_table(path)
        bag, *rest = (table[name].to_numpy() for name in ("bag", "shard", "bag_size", "distribution"))
        first_record = np.searchsorted(bag, np.arange(bag[-1] + 2))
        return Routes(bag, rest[0], rest[1], rest[2], matrix_of(table, "histogram"), first_record)


def write_lookup(
    job: Job, bags: pa.Table, parts: Sequence[BagPart], unlisted: Sequence[int], remainder: int
) -> None:
    hashes, groupings = bags["hash"].to_numpy(), bags["grouping"].to_numpy()
    for index, fate in enumerate(unlisted):
        own = np.flatnonzero(groupings == index)
        left_out = [read_table(part.left_out) for part in parts if part.grouping == index and part.left_out]
        Lookup.of(
            np.concatenate([hashes[own], *(table["hash"].to_numpy() for table in left_out)]),
            np.concatenate([own, *(table["fate"].to_numpy() for table in left_out)]),
            next(iter(own[hashes[own] == remainder]), fate),
        ).save(job.output(LOOKUPS, f"{index}.arrow"))


def plan_routes(job: Job, totals: Totals, held_out: np.ndarray, fitted: Fitted) -> int:
    """Cuts each distribution's bags into shards that one worker can assemble. Returns their number."""
    sizes = totals.sizes[~held_out]
    spans = -(-sizes * fitted.row_bytes // RECORD_BYTES)
    bag = np.repeat(np.arange(len(sizes)), spans)
    distribution = totals.distribution[bag]
    cost = (sizes // spans)[bag] * (fitted.row_bytes + _WORKING_BYTES_PER_ROW)
    cost += fitted.proxies.count * _WORKING_BYTES_PER_PROXY
    before = np.cumsum(cost) - cost
    within = (before - before[np.searchsorted(distribution, distribution)]) // _SHARD_BYTES
    shard = np.r_[0, np.cumsum((np.diff(within) != 0) | (np.diff(distribution) != 0))]
    table = table_of(
        bag=bag, shard=shard, bag_size=sizes[bag], distribution=distribution, histogram=totals.histograms[bag]
    )
    write_table(job.scratch.path("routes"), table)
    return int(shard[-1]) + 1


def lookup_of(job: Job, grouping: int) -> Lookup:
    return job.scratch.load_once(Lookup.load, job.output(LOOKUPS, f"{grouping}.arrow"))


def routes_of(job: Job) -> Routes:
    return job.scratch.load_once(Routes.load, job.scratch.path("routes"))
