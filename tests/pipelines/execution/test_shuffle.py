"""The passes of a shuffle change no result, and keep its reads in proportion to the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llp_core.matrices import table_of
from pipelines.execution import shuffle
from pipelines.execution.shuffle import Shuffle, plan_pass, regroup
from pipelines.prepare import assemble, graph, moments, rows, vocabulary
from pipelines.storage import files
from pipelines.storage.spill import read_partition
from tests.pipelines.months import month_rows, shop_config
from tests.pipelines.running import prepared_from, same_bags, saved


def shuffled(plan, folder, partition_by_writer, partitions):
    """The numbers of each partition's rows, counted through all the writers."""
    spills, first = [], 0
    for writer, partition in enumerate(partition_by_writer):
        table = table_of(row=first + np.arange(len(partition)))
        spills.append(plan.write(f"{folder}/{writer:07}", table, np.array(partition, int), partitions))
        first += len(partition)
    for remaining in range(plan.passes, 0, -1):
        spills = [spill for batch in plan_pass(spills, remaining) for spill in regroup(batch, remaining)]
    tables = (read_partition(spills, partition) for partition in range(partitions))
    return [[] if table is None else table["row"].to_pylist() for table in tables]


@given(
    st.data(), st.integers(1, 40), st.integers(0, 3), st.integers(1, 6), st.sampled_from([1, 900, 1 << 20])
)
def test_each_reader_gets_its_rows_in_their_order(tmp_path_factory, data, partitions, passes, segments, task):
    writers = data.draw(st.lists(st.lists(st.integers(0, partitions - 1), max_size=30), max_size=5))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffle, "_TASK_BYTES", task)
        found = shuffled(Shuffle(passes, segments), tmp_path_factory.mktemp("spills"), writers, partitions)
    every = np.array([partition for writer in writers for partition in writer])
    assert found == [np.flatnonzero(every == partition).tolist() for partition in range(partitions)]


@pytest.mark.parametrize(("blocks", "passes"), [(8, 0), (24, 1), (80, 2)])
def test_each_pass_takes_a_bounded_number_of_reads_for_a_block(tmp_path, monkeypatch, blocks, passes):
    """A block, a task and a partition hold about 40 kB here, and a read should fetch an eighth of that."""
    monkeypatch.setattr(shuffle, "_TASK_BYTES", 40_000)
    monkeypatch.setattr(shuffle, "_LEAST_READ_ON_DISK", 5000)
    reads, read = [], files.read
    monkeypatch.setattr(files, "read", lambda *span: reads.append(span) or read(*span))
    plan = Shuffle.plan({"rows.csv": blocks * 40_000}, 40_000, str(tmp_path))
    shuffled(plan, tmp_path, np.random.default_rng(0).integers(blocks, size=(blocks, 3000)), blocks)
    assert plan.passes == passes
    assert len(reads) <= 8 * (passes + 1) * blocks


@pytest.mark.slow
def test_prepare_gives_the_same_bags_through_passes(tmp_path, monkeypatch):
    table = month_rows(1).assign(id=range(3000))
    saved(pd.DataFrame({"id": table.id, "bag": table.id % 37}), tmp_path / "in.csv")
    bags = f"bags=[{{keys: [shop]}}, {{membership: {{path: '{tmp_path}/in.csv', row: id, bag: bag}}}}]"
    config = shop_config(saved(table, tmp_path / "rows.csv"), bags, "data.block_mb=0.01")
    monkeypatch.setattr(rows, "_ENTRIES_PER_PARTITION", 1500)
    monkeypatch.setattr(assemble, "_SHARD_BYTES", 20_000)
    monkeypatch.setattr(moments, "_TASK_BYTES", 2_000)
    monkeypatch.setattr(graph, "_BYTES_PER_JOIN_PARTITION", 20_000)
    direct = prepared_from(config, tmp_path / "direct")

    batches = []
    monkeypatch.setattr(shuffle, "_TASK_BYTES", 20_000)
    monkeypatch.setattr(shuffle, "_LEAST_READ_ON_DISK", 1000)
    monkeypatch.setattr(Shuffle, "plan", lambda *_: Shuffle(1, 2))
    monkeypatch.setattr(vocabulary, "_PARTITIONS_AT_ONCE", 2)
    write = shuffle.write_spill
    monkeypatch.setattr(
        shuffle, "write_spill", lambda path, *rest: batches.append(path) or write(path, *rest)
    )
    through_passes = prepared_from(config, tmp_path / "passes")
    same_bags(direct, through_passes)
    assert direct.summary["shards"] == through_passes.summary["shards"]
    passed = {path.split("/")[-2] for path in batches if "/pass-" in path}
    assert passed == {
        "values",
        "groups-0",
        "groups-1",
        "members",
        "row-ids-1",
        "pairs-1",
        "proxy-counts",
        "for-bags",
    }
