"""The second pass over the stored blocks: encode the rows that are needed, and store each with its bags.

Row labels end here. They go on only with held-out rows, and with training rows for the supervised baseline.
Under `label.train` they are the totals of bags of one row.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from llp_core.data import records
from llp_core.data.features import Features
from llp_core.encoding.columns import Columns
from llp_core.encoding.drift import OddCells
from llp_core.encoding.hashing import salted
from pipelines import progress
from pipelines.prepare.bagging import Fate
from pipelines.prepare.catalogue import Catalogue
from pipelines.prepare.job import Job
from pipelines.prepare.keys import bag_pairs, hashes_alone
from pipelines.prepare.lookup import load_lookup
from pipelines.prepare.moments import spill_proxy_counts
from pipelines.prepare.rows import BlockRows, PlacedBlock, load_rows
from pipelines.prepare.shards import Shard, write_shard
from pipelines.prepare.vocabulary import FittedEncoding, load_encoding
from pipelines.runs.layout import HELD_OUT, LABELLED, ROWS
from pipelines.runs.records import WITHOUT_SIDE_LINE
from pipelines.sources.blocks import NO_SIDE_LINE, ZERO_WEIGHT
from pipelines.sources.cells import UNLABELLED
from pipelines.storage.spill import Spill


@dataclass(frozen=True)
class EncodedBlock:
    proxy_counts: Spill | None
    shards: list[Shard]
    accounting: Counter[str]
    """The number of rows that were used, held out, or left out for each reason."""
    weights: Counter[str]
    """The same, with each row at its weight."""
    odd: OddCells


def encode_block(
    block: PlacedBlock, job: Job, members: Sequence[Spill], fitted: FittedEncoding, catalogue: Catalogue
) -> list[EncodedBlock]:
    rows, (encoding, space) = load_rows(block, job), job.scratch.load_once(load_encoding, job.folder)
    name = f"{block.index:05}.tfrecord"
    pair_rows, pair_bags, fates = _find_bags(block, rows, job, members)
    order_keys = salted(rows.hashes, "order")

    def shuffled(positions: np.ndarray) -> np.ndarray:
        return positions[np.argsort(order_keys[positions])]

    def write(kind: str, content: records.Rows) -> list[Shard]:
        size = len(content.features)
        return (
            [write_shard(job.folder, f"{kind}/{name}", records.encode_chunks(content), size)] if size else []
        )

    def encoded(positions: np.ndarray, columns: Columns) -> Features:
        weights = None if rows.weights is None else rows.weights[positions].astype("<f4")
        return replace(encoding.encode_for_storage(columns), weights=weights)

    def write_with_labels(kind: str, positions: np.ndarray) -> list[Shard]:
        features = encoded(positions, rows.columns.take(positions))
        return write(kind, records.Rows(features, labels=rows.labels_of(positions)))

    covered = shuffled(np.flatnonzero(np.bincount(pair_rows, minlength=rows.columns.rows)))
    columns, place = rows.columns.take(covered), np.empty(rows.columns.rows, np.int64)
    place[covered] = np.arange(len(covered))
    features, pair_places = encoded(covered, columns), place[pair_rows]
    memberships = _padded(pair_places, pair_bags, len(covered), catalogue.overlap)
    ranks = (order_keys[covered] >> np.uint64(32)).astype("<u4")
    shards = write(ROWS, records.Rows(features, bags=memberships, ranks=ranks))
    trains, training, held_out = pair_bags < catalogue.moments.training_bags, rows.training, rows.held_out
    if job.config.trains_on_labels:
        training, held_out = (pair_rows[rows.alone[pair_rows] & side] for side in (trains, ~trains))
    shards += write_with_labels(HELD_OUT, held_out)
    if job.extras.row_labels:
        shards += write_with_labels(LABELLED, shuffled(training))

    proxy_counts = None
    if fitted.proxies.count and len(covered):
        proxies = fitted.proxies.assign(columns, rows.hashes[covered], features, space)
        pairs = pair_bags[trains], proxies[pair_places[trains]], rows.weights_of(pair_rows[trains])
        proxy_counts = spill_proxy_counts(f"{block.index:07}", job, catalogue.moments, *pairs)

    accounting, weights = _accounting(rows, fates, covered, pair_rows[trains])
    progress.advance("encoding", rows.columns.rows)
    return [EncodedBlock(proxy_counts, shards, accounting, weights, OddCells.of(encoding, columns, features))]


def proxy_counts_of(blocks: Sequence[EncodedBlock]) -> list[Spill]:
    return [block.proxy_counts for block in blocks if block.proxy_counts]


def bags_of_rows(
    block: PlacedBlock, rows: BlockRows, job: Job, members: Sequence[Spill], overlap: int
) -> np.ndarray:
    """[rows, overlap]: the bags of every row of the block, padded with -1."""
    pair_rows, pair_bags, _ = _find_bags(block, rows, job, members)
    return _padded(pair_rows, pair_bags, rows.columns.rows, overlap)


def _find_bags(
    block: PlacedBlock, rows: BlockRows, job: Job, members: Sequence[Spill]
) -> tuple[np.ndarray, ...]:
    """Every (row, bag) pair, and for each row why the first grouping that has a reason leaves it out."""
    pair_rows, pair_bags = [], []
    fates = np.full(rows.columns.rows, Fate.IN_NO_BAG)
    for index in range(len(job.config.bags)):
        pairs = bag_pairs(block, rows, job, index, members)
        codes = load_lookup(job.folder, index, job.scratch)(pairs.bags)[pairs.codes]
        stays = (codes >= 0) & ~rows.alone[pairs.rows]
        pair_rows.append(pairs.rows[stays])
        pair_bags.append(codes[stays])
        unexplained = (codes < 0) & (fates[pairs.rows] == Fate.IN_NO_BAG)
        fates[pairs.rows[unexplained]] = codes[unexplained]
    if job.config.trains_on_labels:
        pair_rows.append(np.flatnonzero(rows.alone))
        pair_bags.append(
            load_lookup(job.folder, len(job.config.bags), job.scratch)(hashes_alone(block, rows))
        )
    return np.concatenate(pair_rows), np.concatenate(pair_bags), fates


def _accounting(
    rows: BlockRows, fates: np.ndarray, covered: np.ndarray, used: np.ndarray
) -> tuple[Counter[str], Counter[str]]:
    """Counts the rows, and their weights, by what became of them. A later reason overrules an earlier."""
    unusable = {UNLABELLED: "unlabelled", NO_SIDE_LINE: WITHOUT_SIDE_LINE, ZERO_WEIGHT: "zero_weight"}
    names = [*(fate.name.lower() for fate in Fate), *unusable.values(), "held_out", "used"]
    places = -1 - fates
    for label, name in unusable.items():
        places[rows.labels == label] = names.index(name)
    places[rows.training] = -1 - fates[rows.training]  # under `label.train` these need no label
    for name, positions in (("held_out", rows.held_out), ("held_out", covered), ("used", used)):
        places[positions] = names.index(name)
    plain, weighted = (
        Counter(dict(zip(names, np.bincount(places, weights, len(names)).tolist(), strict=True)))
        for weights in (None, rows.weights)
    )
    return plain, weighted


def _padded(rows: np.ndarray, bags: np.ndarray, row_count: int, overlap: int) -> np.ndarray:
    """[rows, overlap]: each row's bags in the order of their groupings, then -1."""
    order, degrees = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=row_count)
    memberships = np.full((row_count, overlap), -1, np.int32)
    memberships[np.arange(overlap) < degrees[:, None]] = bags[order]
    return memberships
