import errno
import gc
import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from llp_core.errors import InputError
from pipelines.prepare import assemble, moments, rows
from pipelines.prepare.output import Prepared
from pipelines.runs.folder import open_run
from pipelines.stages.prepare import prepare
from pipelines.stages.run import run_stage
from pipelines.storage import spill
from tests.pipelines.reading import read_blocks
from tests.pipelines.running import SHOP, bag_frame, bag_records, config_for, prepared_from, same_bags, saved

LIMITED = ("bags.0.max_size=200", "bags.0.distributions={by: week, count: 3}", "features.standardised=[id]")


@pytest.fixture(scope="module")
def visits(shop):
    return shop.assign(bought=shop.bought.astype("Int64").mask(shop.index % 97 == 0))


@pytest.fixture(scope="module")
def csv(visits, tmp_path_factory):
    return saved(visits, tmp_path_factory.mktemp("rows") / "visits.csv")


@pytest.fixture(scope="module")
def reference(csv, tmp_path_factory):
    return prepared_from(config_for(csv, *LIMITED), tmp_path_factory.mktemp("run"), "--direct_num_workers=1")


@pytest.fixture(scope="module")
def training(visits):
    """The training rows by pandas, with their bag's key and size."""
    fold = rows.row_hashes("visits", np.arange(len(visits)), seed=0) % np.uint64(5)
    kept = visits[(fold != 0) & visits.bought.notna()]
    kept = kept.assign(key=kept.store.astype(str) + "/" + kept.week.astype(str))
    return kept.assign(size=kept.groupby("key").key.transform("size"))


def test_bags_and_counts_equal_pandas(reference, training):
    expected = training[training["size"].between(5, 200)].groupby("key").bought.agg(["size", "sum"])
    bags = bag_frame(reference).sort_index()
    assert bags.index.tolist() == expected.index.tolist()
    assert bags["size"].tolist() == expected["size"].tolist()
    assert bags.low.tolist() == bags.high.tolist() == expected["sum"].tolist()


def test_each_record_holds_its_bags_rows_and_histogram_and_no_labels(reference, training):
    encoding, space = reference.encoding
    keys, names, row_id = bag_frame(reference).index, encoding.feature_names(), encoding.standardised[0]
    records = bag_records(reference)
    assert sorted(record["bag"][0] for record in records) == list(range(len(keys)))
    for record in records:
        assert set(record) == {"bag", "size", "bag_size", "counts", "ids", "values", "items"}
        positions = np.rint(np.frombuffer(record["values"][0], "<f4") * row_id.deviation + row_id.mean)
        expected = training[training.key == keys[record["bag"][0]]]
        assert sorted(positions) == expected.index.tolist()
        assert record["counts"] == [(expected.bought == 0).sum(), expected.bought.sum()]
        devices = np.frombuffer(record["ids"][0], space.id_dtype).reshape(-1, 3)[:, 0]
        assert [names[slot] for slot in devices] == [f"device = {one}" for one in expected.device[positions]]


def test_moments_equal_pandas(reference, training):
    kept = training[training["size"].between(5, 200)]
    # Four devices make four proxies, the most frequent first.
    counts = pd.crosstab(kept.key, kept.device)[training.device.value_counts().index]
    distribution = bag_frame(reference).distribution
    assert distribution.groupby(lambda key: key.split("/")[1]).nunique().eq(1).all()
    for index in range(3):
        vectors = counts.loc[distribution.index[distribution == index]].to_numpy()
        np.testing.assert_allclose(reference.moments.means[index], vectors.mean(axis=0))
        np.testing.assert_allclose(
            reference.moments.second_moments[index], vectors.T @ vectors / len(vectors)
        )


def test_the_manifest_accounts_for_every_row(reference, visits, training):
    with open(f"{reference.folder}/manifest.json") as file:  # noqa: PTH123
        counted = {fate: count for fate, count in json.load(file)["rows"].items() if count}
    assert counted == {
        "total": len(visits),
        "used": training["size"].between(5, 200).sum(),
        "held_out": visits.bought.count() - len(training),
        "bag_too_small": (training["size"] < 5).sum(),
        "bag_too_large": (training["size"] > 200).sum(),
        "unlabelled": visits.bought.isna().sum(),
    }
    assert 0.18 < counted["held_out"] / len(visits) < 0.22


def test_the_vocabulary_is_the_frequent_training_values(reference, training):
    counts = training.page.value_counts()
    expected = sorted(counts.index[counts >= 5], key=lambda page: (-counts[page], page))
    assert reference.encoding[0].slotted[1].values == expected


def test_workers_blocks_partitions_and_retries_change_nothing(reference, csv, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_ENTRIES_PER_PARTITION", 2000)
    config = config_for(csv, *LIMITED, "data.block_mb=0.03")
    same_bags(
        reference, prepared_from(config, tmp_path / "two", "--direct_num_workers=2", "--runner=DirectRunner")
    )
    same_bags(reference, prepared_from(config, tmp_path / "again", "--direct_runner_bundle_repeat=1"))


def test_clusters_as_proxies_do_not_depend_on_the_blocks(csv, tmp_path):
    whole = prepared_from(config_for(csv, proxy={"buckets": 6}), tmp_path / "whole")
    same_bags(
        whole, prepared_from(config_for(csv, "data.block_mb=0.05", proxy={"buckets": 6}), tmp_path / "split")
    )
    assert (whole.moments.means.sum(axis=0) > 0).tolist() == [True] * 6


def write_examples(frame, path):
    from llp_core.tensors.framework import tf

    kinds = {str: "bytes_list", int: "int64_list", float: "float_list"}
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for row in frame.to_dict("records"):
            lists = {
                name: {kinds[type(value)]: {"value": [value.encode() if isinstance(value, str) else value]}}
                for name, value in row.items()
                if value is not None
            }
            writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())


@pytest.mark.parametrize("name", ["visits.tsv.gz", "visits.parquet", "visits.tfrecord.gz"])
def test_every_format_gives_the_same_bags(reference, visits, tmp_path, name):
    path = tmp_path / name
    if "tsv" in name:
        path.write_bytes(gzip.compress(visits.to_csv(sep="\t", index=False).encode()))
    elif "parquet" in name:
        visits.astype({"device": "category", "week": float}).to_parquet(path, row_group_size=1000)
    else:
        write_examples(visits, path)
    same_bags(reference, prepared_from(config_for(path, *LIMITED, "data.block_mb=0.1"), tmp_path / "run"))


def test_tensorflow_reads_the_bags(reference):
    from llp_core.tensors.framework import tf

    dataset = tf.data.TFRecordDataset(
        [f"{reference.folder}/{shard.name}" for shard in reference.shards("bags")]
    )
    examples = [tf.train.Example.FromString(record.numpy()).features.feature for record in dataset]
    assert (
        sum(example["size"].int64_list.value[0] for example in examples) == reference.summary["rows"]["used"]
    )


def test_a_folder_of_files_is_one_table(shop, tmp_path):
    (tmp_path / "rows").mkdir()
    for number in range(30):
        columns = shop.columns[:: -1 if number % 7 == 0 else 1]
        saved(shop[number::30][columns], tmp_path / "rows" / f"part-{number}.csv")
    (tmp_path / "rows" / "_SUCCESS").write_text("done")
    (tmp_path / "rows" / "part-empty.csv").touch()
    bags = bag_frame(prepared_from(config_for(tmp_path / "rows", "evaluate.folds=0"), tmp_path / "run"))
    expected = shop.groupby(shop.store.astype(str) + "/" + shop.week.astype(str)).bought.agg(["size", "sum"])
    assert bags.low.to_dict() == expected["sum"][expected["size"] >= 5].to_dict()


def test_a_huge_bag_spans_records_with_the_same_moments(csv, tmp_path, monkeypatch):
    config = config_for(csv)
    whole = prepared_from(config, tmp_path / "whole")
    monkeypatch.setattr(assemble, "RECORD_BYTES", 400)
    monkeypatch.setattr(assemble, "_SHARD_BYTES", 5000)
    monkeypatch.setattr(moments, "_TASK_BYTES", 3000)
    spanned = prepared_from(config, tmp_path / "spanned")
    records = pd.DataFrame(
        {name: record[name][0] for name in ("bag", "size", "bag_size")} for record in bag_records(spanned)
    )
    assert records.groupby("bag").size().max() > 3
    assert records.groupby("bag")["size"].sum().tolist() == bag_frame(whole)["size"].tolist()
    np.testing.assert_array_equal(spanned.moments.second_moments, whole.moments.second_moments)


def test_records_that_a_later_method_needs_are_made_without_the_input(shop, tmp_path):
    config = config_for(rows := saved(shop, tmp_path / "rows.csv"), "train.method=auto")
    at_once = prepared_from(config, tmp_path / "at once")
    with open_run(config, tmp_path / "later") as run:
        assert not prepare(run).shards("bags")
    assert not (tmp_path / "later/bags").exists()
    rows.unlink()
    run_stage("train", config.replace("train", method="bag_l2", min_steps=20, epochs=1), tmp_path / "later")
    same_bags(at_once, Prepared.open(str(tmp_path / "later")))


def test_row_labels_are_stored_only_for_the_supervised_baseline(reference, csv, training, tmp_path):
    assert reference.shards("labelled") == []
    prepared = prepared_from(config_for(csv, "train.method=supervised"), tmp_path)
    with prepared.stored_bags() as stored:
        labels = np.concatenate([part.labels for part in stored.read(stored.labelled_files)])
    assert (len(labels), labels.sum()) == (len(training), training.bought.sum())


def test_several_groupings_list_each_row_once_with_all_its_bags(shop, tmp_path):
    groupings = [{"keys": ["store"], "min_size": 100}, {"keys": ["page"], "min_size": 100}]
    prepared = prepared_from(
        config_for(saved(shop, tmp_path / "rows.csv"), "evaluate.folds=0", bags=groupings), tmp_path / "run"
    )
    with prepared.stored_bags() as stored:
        memberships = np.concatenate([part.bags for part in stored.read(stored.row_files)])
    kept = [shop.groupby(key)[key].transform("size") >= 100 for key in ("store", "page")]
    assert len(memberships) == (kept[0] | kept[1]).sum() == prepared.summary["rows"]["used"]
    assert np.bincount(memberships[memberships >= 0]).tolist() == stored.totals.sizes.tolist()
    assert prepared.summary["distributions"] == ["store", "page"]


@pytest.mark.parametrize("zone", [None, "UTC", "America/Los_Angeles"])
def test_keys_derived_from_timestamps_equal_pandas(zone, shop, tmp_path):
    moments = pd.to_datetime(np.random.default_rng(1).integers(1.70e9, 1.71e9, len(shop)), unit="s", utc=True)
    frame = shop.assign(epoch=moments.astype("int64"), text=moments.tz_convert("Asia/Kolkata").astype(str))
    derived = {"day": {"from": "text", "take": "date", "zone": zone}, "slot": {"from": "epoch", "modulo": 3}}
    config = config_for(
        saved(frame, tmp_path / "rows.csv"),
        "evaluate.folds=0",
        derived=derived,
        bags=[{"keys": ["day", "slot"]}],
    )
    expected = (
        moments.tz_convert(zone or "Asia/Kolkata").strftime("%Y-%m-%d/") + (frame.epoch % 3).astype(str)
    ).value_counts()
    assert bag_frame(prepared_from(config, tmp_path / "run"))["size"].to_dict() == expected.to_dict()


def test_random_bags_are_even_and_do_not_depend_on_the_blocks(shop, tmp_path):
    path = saved(shop, tmp_path / "rows.csv")
    sections = {"derived": {"lot": {"random": 30}}, "bags": [{"keys": ["lot"]}], "evaluate": {"folds": 0}}
    whole, split = (
        prepared_from(config_for(path, f"data.block_mb={size}", **sections), tmp_path / str(size))
        for size in (24, 0.02)
    )
    same_bags(whole, split)
    bags = bag_frame(whole)
    assert set(bags.index) == set(map(str, range(30)))
    assert bags.low.sum() == shop.bought.sum()
    assert stats.chisquare(bags["size"]).pvalue > 0.001


def test_malformed_rows_are_listed_and_counted_up_to_the_tolerance(shop, tmp_path):
    faulty = shop.index % 1000 == 500
    path = saved(shop.assign(price=shop.price.astype(str).mask(faulty, "dear")), tmp_path / "rows.csv")
    for tolerance in (5, 0.0009):
        with pytest.raises(InputError, match=r"6 of 6,000 rows are malformed.* line 502, column 'price'"):
            prepared_from(config_for(path, f"data.max_malformed={tolerance}"), tmp_path / "run")
    config = config_for(path, "data.max_malformed=6", "data.block_mb=0.02")
    accounting = prepared_from(config, tmp_path / "run").summary["rows"]
    assert (accounting["total"], accounting["malformed"]) == (6000, 6)
    assert pd.read_csv(tmp_path / "run" / "rejects.csv").line.tolist() == (shop.index[faulty] + 2).tolist()


def test_no_bags_names_the_sizes_seen(csv, training, tmp_path):
    with pytest.raises(
        InputError, match=rf"no bags with min_size 5000.* to {training['size'].max()} training rows"
    ):
        prepared_from(config_for(csv, "bags.0.min_size=5000"), tmp_path)
    assert not list(tmp_path.glob(".scratch*"))


def test_a_missing_column_stops_the_run_before_any_work(csv, tmp_path):
    with pytest.raises(InputError, match=r"features.numeric: .* no column 'prize'. Did you mean 'price'"):
        prepared_from(config_for(csv, "features.numeric=[prize]"), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] in ([], [".lock"])


def test_a_label_of_one_class_is_refused(csv, tmp_path):
    with pytest.raises(InputError, match=r"every labelled row is negative.*'phone'"):
        prepared_from(
            config_for(
                csv, label={"column": "device", "positive": "fone"}, features={"numeric": ["price"]}, proxy={}
            ),
            tmp_path,
        )


@pytest.mark.parametrize(
    ("option", "message"),
    [("--runner=DaskRunner", "needs (a cluster|Dask)"), ("--runer=x", "Did you mean '--runner'")],
)
def test_bad_beam_options_are_refused(csv, tmp_path, option, message):
    with pytest.raises(InputError, match=message):
        prepared_from(config_for(csv), tmp_path, option)


def test_a_full_disk_is_explained(csv, tmp_path, monkeypatch, caplog):
    from pipelines.cli.console import failures_explained

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "write_table", full)
    with pytest.raises(SystemExit), failures_explained():
        prepared_from(config_for(csv), tmp_path)
    assert "The disk is full" in caplog.text
    assert not list(tmp_path.glob(".scratch*"))


WATCHED_PREPARE = """
import sys, psutil
from pipelines.prepare import graph
from pipelines.cli.app import app

def write_marker(*arguments, write=graph.write_marker):
    print("sockets", len(psutil.Process().net_connections()), "children", len(psutil.Process().children()))
    return write(*arguments)

graph.write_marker = write_marker
app(sys.argv[1:], standalone_mode=False)
print([name for name in ("tensorflow", "cvxpy") if name in sys.modules])
"""


def test_prepare_opens_no_socket_and_loads_neither_tensorflow_nor_cvxpy(csv, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(SHOP | {"data": {"path": str(csv)}}))
    command = [
        "prepare",
        str(tmp_path / "config.yaml"),
        "--out",
        str(tmp_path / "run"),
        "--runner",
        "DirectRunner",
    ]
    done = subprocess.run(
        [sys.executable, "-c", WATCHED_PREPARE, *command], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["sockets 0 children 0", "[]"]
    assert all(line.startswith("prepare: ") for line in done.stderr.splitlines())


def test_a_parsed_block_is_freed_without_the_garbage_collector(csv, tmp_path):
    """A reference cycle would hold each block's text until some later collection, gigabytes at a time."""
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        read_blocks(csv, tmp_path, texts=["page"], numbers=["price"])
        assert pa.total_allocated_bytes() <= before
    finally:
        gc.enable()
