"""Rows and totals in memory, as the records that `prepare` would store. Minibatches read only records."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse

from llp_core.data.design import flat_features
from llp_core.data.features import Features, FeatureSpace
from llp_core.data.pieces import RecordFiles
from llp_core.data.problem import Problem, membership_of
from llp_core.data.records import Rows, encode_bags, encode_chunks
from llp_core.data.stored import StoredBags
from llp_core.data.tfrecord import write_records
from llp_core.data.totals import Totals


class MemoryFiles(RecordFiles):
    def __init__(self) -> None:
        super().__init__()
        self._contents: dict[str, bytes] = {}

    def write(self, name: str, records: Iterable[bytes]) -> str:
        """Returns the file's path."""
        write_records(file := io.BytesIO(), records)
        self._contents[name] = file.getvalue()
        return name

    def size(self, path: str) -> int:
        return len(self._contents[path])

    def fetch(self, path: str, start: int, stop: int) -> bytes:
        return self._contents[path][start:stop]


def stored_problem(problem: Problem, space: FeatureSpace, seed: int) -> StoredBags:
    order = np.random.default_rng(seed).permutation(problem.design.shape[0])  # a window of a bag is random
    weights = None if problem.weights is None else problem.weights.astype("<f4")
    features = replace(flat_features(problem.design, space), weights=weights).take(order)
    by_row = sparse.csr_array(problem.membership.T)[order]
    counts = np.diff(by_row.indptr)
    members = np.full((len(order), counts.max()), -1, np.int32)
    members[np.arange(counts.max()) < counts[:, None]] = by_row.indices
    return store_bags(MemoryFiles(), space, features, members, problem.totals)


def store_bags(
    files: MemoryFiles,
    space: FeatureSpace,
    features: Features,
    members: np.ndarray,
    totals: Totals,
    held_out: np.ndarray | None = None,
    record_rows: int = 1 << 30,
) -> StoredBags:
    """`members` [rows, overlap] has each row's bags, padded with -1."""
    held_out = np.zeros(len(totals), bool) if held_out is None else held_out
    membership, random = membership_of(members, len(totals)).tocsr(), np.random.default_rng(0)
    bag_rows, bag_files = np.diff(membership.indptr), []
    for distribution in range(totals.distribution.max() + 1):
        bags = random.permutation(np.flatnonzero((totals.distribution == distribution) & ~held_out))
        spans = -(-bag_rows[bags] // record_rows)
        owners, sizes = np.repeat(bags, spans), np.full(spans.sum(), record_rows)
        sizes[np.cumsum(spans)[spans > 0] - 1] = (bag_rows[bags][spans > 0] - 1) % record_rows + 1
        rows = features.take(membership[bags].indices)
        records = encode_bags(rows, sizes, owners, bag_rows[owners], totals.histograms[owners])
        bag_files.append([files.write(f"bags-{distribution}.tfrecord", records)] if records else [])
    ranks = random.integers(1 << 32, size=len(members), dtype=np.uint32)
    row_files = [files.write("rows.tfrecord", encode_chunks(Rows(features, bags=members, ranks=ranks)))]
    counted = None if features.weights is None else bag_rows
    return StoredBags(
        space,
        totals,
        held_out,
        bag_files,
        row_files,
        len(members),
        members.shape[1],
        bag_rows=counted,
        files=files,
    )
