"""The first pass over the stored blocks: count values and bags, and draw a sample of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from llp_core.encoding.columns import Text
from llp_core.encoding.hashing import below, hash_text, salted, uniform
from llp_core.encoding.policy import token_counts
from llp_core.matrices import table_of
from llp_core.reports.keys import key_strings
from pipelines import progress
from pipelines.config.schema import Config
from pipelines.prepare.job import Job
from pipelines.prepare.keys import bag_pairs, hashes_alone
from pipelines.prepare.rows import BlockRows, PlacedBlock, load_rows
from pipelines.storage.spill import Spill, read_partition, write_table


@dataclass(frozen=True)
class Tally:
    """Counts of a block's training rows, partitioned by hash so that no worker sees every value or bag."""

    spills: list[Spill]
    """The counts of the values, and then of each grouping's groups."""
    sample: str
    side_keys: list[str]
    """For each side table, a table of the rows that have each key."""
    labelled: str | None
    """Under `label.train`, a table of the labelled rows, each as a group."""


def counted_columns(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.features.categorical, *filter(None, [config.proxy.column])]))


def tally_block(block: PlacedBlock, job: Job, members: Sequence[Spill]) -> list[Tally]:
    rows, name = load_rows(block, job), f"{block.index:07}"
    values = _count_values(rows, job.config)
    partition = below(hash_text(values["value"].combine_chunks()), block.partitions)
    by_value = job.shuffle.write(job.scratch.path("values", name), values, partition, block.partitions)
    by_bag = []
    for grouping in range(len(job.config.bags)):
        bags = _count_bags(block, rows, job, grouping, members)
        partition = below(bags["hash"].to_numpy(), block.partitions)
        by_bag.append(
            job.shuffle.write(job.scratch.path(f"groups-{grouping}", name), bags, partition, block.partitions)
        )

    sampled, weights = _sample(block, rows)
    keyed = [column for join in job.source.request.joins for column in join.table.row_columns]
    texts = {column: rows.columns.texts[column] for column in (*job.config.features.texts, *keyed)}
    sample = replace(rows.columns, texts=texts).take(sampled)
    path = job.scratch.path("sample", name)
    table = sample.to_arrow(dictionaries=False)
    write_table(path, table if weights is None else table.append_column("weight", pa.array(weights)))
    side_keys = []
    for position, join in enumerate(job.source.request.joins):
        keys = Text.together([rows.columns.texts[column] for column in join.table.row_columns])
        side_keys.append(job.scratch.path(f"side-keys-{position}", name))
        write_table(side_keys[-1], _counts(keys, rows).rename_columns({"value": "key"}))
    labelled = job.scratch.path("labelled", name) if job.config.trains_on_labels else None
    if labelled:
        write_table(labelled, _labelled_groups(block, rows, job.config))
    progress.advance("counting", rows.columns.rows)
    return [Tally([by_value, *by_bag], path, side_keys, labelled)]


def spills_of(tallies: Sequence[Tally]) -> list[Spill]:
    return [spill for tally in tallies for spill in tally.spills]


def counted_values(counts: Sequence[Spill], job: Job, partition: int) -> pa.Table | None:
    return read_partition(counts, partition, job.scratch.path("values"))


def counted_bags(counts: Sequence[Spill], job: Job, grouping: int, partition: int) -> pa.Table | None:
    return read_partition(counts, partition, job.scratch.path(f"groups-{grouping}"))


def first_appearances(codes: np.ndarray) -> np.ndarray:
    """Where each code first stands, for codes that are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _sample(block: PlacedBlock, rows: BlockRows) -> tuple[np.ndarray, np.ndarray | None]:
    """Some training rows, and their weights. Rows are drawn by weight, and reweighted to match."""
    draws, weights = uniform(salted(rows.hashes[rows.training], "sample")), rows.weights_of(rows.training)
    if weights is None:
        return rows.training[draws < block.sample_rate], None
    probabilities = np.minimum(block.sample_rate * np.maximum(weights / block.mean_weight, 1), 1)
    return rows.training[draws < probabilities], (weights / probabilities)[draws < probabilities]


def _count_values(rows: BlockRows, config: Config) -> pa.Table:
    """The `counted_columns` are numbered first, and then the columns of text and lists."""
    count_type = "int64" if rows.weights is None else "float64"
    parts = [pa.schema({"column": "int16", "value": "string", "rows": count_type}).empty_table()]
    tables = [_counts(rows.columns.texts[column], rows) for column in counted_columns(config)]
    tables += [
        token_counts(rows.columns.lists[column].take(rows.training), rows.weights_of(rows.training))
        for column in config.features.token_kinds
    ]
    for position, counts in enumerate(tables):
        parts.append(counts.add_column(0, "column", pa.array(np.full(len(counts), position, np.int16))))
    return pa.concat_tables(parts).combine_chunks()


def _counts(text: Text, rows: BlockRows) -> pa.Table:
    counts = _sums(text.codes.take(rows.training), rows.weights_of(rows.training), len(text.values))
    return table_of(value=text.values, rows=counts).filter(counts > 0)


def _count_bags(
    block: PlacedBlock, rows: BlockRows, job: Job, grouping: int, members: Sequence[Spill]
) -> pa.Table:
    """Each group's `size`, with the `totals` of any labels that are read.

    Weights add the number of `rows` that its records hold and the sum of the weights' `squares`, and
    `label.train` the size that is `unlabelled`.
    """
    pairs, config = bag_pairs(block, rows, job, grouping, members), job.config
    first, weights = first_appearances(pairs.codes), rows.weights_of(pairs.rows)
    sums = {"size": _sums(pairs.codes, weights, len(first))}
    known: np.ndarray | slice = slice(None)
    stays = known
    if config.trains_on_labels:
        known = rows.alone[pairs.rows]
        stays = ~known
        sums["unlabelled"] = _sums(pairs.codes[stays], rows.weights_of(pairs.rows[stays]), len(first))
    if weights is not None:
        sums["rows"] = _sums(pairs.codes[stays], None, len(first))
        sums["squares"] = _sums(pairs.codes[stays], weights[stays] ** 2, len(first))
    if job.source.request.label:
        sums["totals"] = _label_totals(rows, pairs.rows[known], pairs.codes[known], len(first), config)
    sums = {name: one.astype(np.int32) if one.dtype.kind == "i" else one for name, one in sums.items()}
    split = config.bags[grouping].distributions
    by = rows.columns.texts[split.by].take(pairs.rows[first]).hashes() if split and split.by else pairs.bags
    keys = key_strings([key.take(first) for key in pairs.keys])
    return table_of(hash=pairs.bags, key=keys, by=by, **sums)


def _labelled_groups(block: PlacedBlock, rows: BlockRows, config: Config) -> pa.Table:
    positions, hashes = np.flatnonzero(rows.alone), hashes_alone(block, rows)
    groups, weights = np.arange(len(positions)), rows.weights_of(positions)
    return table_of(
        hash=hashes,
        key=pa.repeat("", len(groups)),
        by=hashes,
        size=_sums(groups, weights, len(groups)),
        **({} if weights is None else {"rows": np.ones_like(groups), "squares": weights**2}),
        totals=_label_totals(rows, positions, groups, len(groups), config),
    )


def _label_totals(
    rows: BlockRows, positions: np.ndarray, groups: np.ndarray, count: int, config: Config
) -> np.ndarray:
    """[count, outputs]: the sum of these rows' labels in each of their `groups`."""
    labels, weights = rows.labels_of(positions), rows.weights_of(positions)
    if config.is_amount:
        return _sums(groups, labels if weights is None else labels * weights, count)[:, None]
    classes = len(config.classes)
    cells = _sums(groups.astype(np.int64) * classes + labels, weights, count * classes)
    return cells.reshape(count, classes)[:, -config.outputs :]


def _sums(codes: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
    """Sums by code, of one type in every block. NumPy alone gives integers where there is nothing to add."""
    return np.bincount(codes, weights, count).astype(np.int64 if weights is None else np.float64, copy=False)
