"""Small configs over the `shop` table, and ways to look into a run folder."""

import copy

import numpy as np
import pandas as pd

from llp_core.data.examples import decode_examples
from llp_core.data.tfrecord import read_records
from llp_core.training.fit import fit
from pipelines.config.load import check_config
from pipelines.prepare.output import Prepared
from pipelines.stages.run import run_stage

SHOP = {
    "label": {"column": "bought"},
    "features": {"categorical": ["device", "page"], "numeric": ["price"]},
    "bags": [{"keys": ["store", "week"], "min_size": 5}],
    "proxy": {"column": "device"},
    "train": {"method": "joint"},
}


def config_for(path, *overrides, **sections):
    raw = copy.deepcopy(SHOP | {"data": {"path": str(path)}} | sections)
    return check_config(raw, "config", overrides)


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def prepared_from(config, out, *beam_arguments):
    run_stage("prepare", config, out, beam_arguments)
    return Prepared.open(str(out))


def trained(config, prepared):
    """The network alone, without the export that the stage `train` makes."""
    with prepared.stored_bags() as stored:
        return fit(stored, config.model, config.train).predictor


def bag_frame(prepared):
    """The bag table by key, with one-output totals as plain numbers."""
    bags = prepared.bag_table.to_pandas()
    for end in ("low", "high"):
        bags[end] = [tuple(counts) if len(counts) > 1 else counts[0] for counts in bags[end]]
    return bags.set_axis(pd.Index(["/".join(key) for key in bags.key]))


def bag_records(prepared):
    records = []
    for shard in prepared.shards("bags"):
        with open(f"{prepared.folder}/{shard.name}", "rb") as file:  # noqa: PTH123
            records += decode_examples(list(read_records(file, shard.name))).to_pylist()
    return records


def same_bags(first, second):
    assert first.summary["rows"] == second.summary["rows"]
    assert first.encoding[0].model_dump() == second.encoding[0].model_dump()
    assert first.bag_table.equals(second.bag_table)
    assert bag_records(first) == bag_records(second)
    np.testing.assert_array_equal(first.moments.means, second.moments.means)
    np.testing.assert_array_equal(first.moments.second_moments, second.moments.second_moments)
