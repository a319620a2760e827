"""Rows and totals in memory, written as `prepare` would store them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from llp_core.data.features import Features, FeatureSpace
from llp_core.data.problem import membership_of
from llp_core.data.records import Rows, encode_bags, encode_chunks
from llp_core.data.stored import StoredBags
from llp_core.data.tfrecord import write_records
from llp_core.data.totals import Totals


def write_file(path: Path, records: Iterable[bytes]) -> list[str]:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        write_records(file, records)
    return [str(path)]


def store_bags(
    folder: Path,
    space: FeatureSpace,
    features: Features,
    members: np.ndarray,
    totals: Totals,
    held_out: np.ndarray | None = None,
    record_rows: int = 1 << 30,
) -> StoredBags:
    """`members` [rows, reports] has each row's bags."""
    held_out = np.zeros(len(totals), bool) if held_out is None else held_out
    membership, random = membership_of(members, len(totals)).tocsr(), np.random.default_rng(0)
    bag_rows, bag_files = np.diff(membership.indptr), []
    for distribution in range(totals.distribution.max() + 1):
        bags = random.permutation(np.flatnonzero((totals.distribution == distribution) & ~held_out))
        sizes = [np.diff(np.r_[0:size:record_rows, size]) for size in bag_rows[bags]]
        owners = np.repeat(bags, [len(parts) for parts in sizes])
        rows = features.take(membership[bags].indices)
        records = encode_bags(
            rows, np.concatenate([[], *sizes]), owners, bag_rows[owners], totals.histograms[owners]
        )
        bag_files.append(write_file(folder / f"bags-{distribution}.tfrecord", records) if records else [])
    ranks = random.integers(1 << 32, size=len(members), dtype=np.uint32)
    row_files = write_file(folder / "rows.tfrecord", encode_chunks(Rows(features, bags=members, ranks=ranks)))
    counted = None if features.weights is None else bag_rows
    return StoredBags(
        space, totals, held_out, bag_files, row_files, len(members), members.shape[1], bag_rows=counted
    )
