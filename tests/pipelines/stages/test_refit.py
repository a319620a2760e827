"""The model that `run` hands over has learned from the held-out bags too, however it was trained."""

import numpy as np
import pandas as pd
import pytest

from llp_core.data import loading
from pipelines.prepare.output import Prepared
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.pipelines.running import bag_frame, config_for, prepared_from, saved


@pytest.mark.parametrize(
    ("settings", "most_rows"),
    [
        ([], 10_000),
        ([], 1000),
        pytest.param(["train.method=bag_kl", "train.min_steps=600"], 10_000, marks=pytest.mark.slow),
        pytest.param(["model.type=mlp", "train.min_steps=600"], 10_000, marks=pytest.mark.slow),
    ],
)
def test_an_effect_that_only_held_out_bags_show_is_learned(tmp_path, monkeypatch, settings, most_rows):
    monkeypatch.setattr(loading, "_MOST_ROWS", most_rows)
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"store": np.arange(4000) % 100, "kind": random.choice(["a", "b"], 4000), "bought": 0}
    )
    sections = {
        "features": {"categorical": ["kind"]},
        "bags": [{"keys": ["store"]}],
        "proxy": {"column": "kind"},
    }
    path = saved(rows.assign(bought=random.integers(2, size=4000)), tmp_path / "rows.csv")
    config = config_for(path, "evaluate.hold_out=bags", "train.penalty=1", *settings, **sections)
    bags = bag_frame(prepared_from(config, tmp_path / "first"))
    is_held_out = rows.store.astype(str).isin(bags.index[bags.held_out])
    rows.loc[is_held_out, "kind"] = "c"
    rows["bought"] = 1 * (random.random(4000) < np.where(is_held_out, 0.8, 0.2))
    saved(rows, path)

    metrics = run_all(config, tmp_path / "run")
    assert metrics["held_out_bags"]["skill"] < 0.5  # measured before the model had seen them
    predict(tmp_path / "run", path, tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv").score
    assert (scores - rows.bought).groupby(is_held_out).mean().abs().max() < 0.01
    prepared = Prepared.open(str(tmp_path / "run"))
    assert bool(prepared.shards("bags")) == bool(prepared.shards("held_out_bags")) == bool(settings)
