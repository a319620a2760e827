"""`data.weight`: a row of weight 3 acts as three like rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from llp_core.errors import InputError
from pipelines.scoring.metrics import ScoreSums
from pipelines.stages.compare import compare
from tests.pipelines.running import bag_frame, config_for, prepared_from, saved, trained

FEATURES = {"categorical": ["device", "page"], "numeric": ["price"], "standardised": ["week"], "buckets": 8}
BAGS = [{"keys": ["store", "week"], "min_size": 8, "max_size": 150}, {"keys": ["device", "week"]}]
WHOLE = {"features": FEATURES, "bags": BAGS, "evaluate": {"folds": 0}}


@pytest.fixture(scope="module")
def counted(shop):
    return shop[:1500].assign(people=np.random.default_rng(1).poisson(1 + shop.store[:1500] % 4))


@pytest.fixture(scope="module")
def both(counted, tmp_path_factory):
    """The rows with weights, in several blocks, and the same rows repeated."""
    folder, extras = tmp_path_factory.mktemp("weights"), "train.method=mean_map"
    repeated = saved(counted.loc[counted.index.repeat(counted.people)], folder / "repeated.csv")
    weighted = saved(counted, folder / "weighted.csv")
    configs = (
        config_for(weighted, "data.weight=people", "data.block_mb=0.02", extras, **WHOLE),
        config_for(repeated, extras, **WHOLE),
    )
    return [(config, prepared_from(config, folder / str(place))) for place, config in enumerate(configs)]


def test_the_bags_and_the_encoding_are_those_of_the_rows_repeated(both, counted):
    (_, weighted), (_, repeated) = both
    assert weighted.summary["rows"] == repeated.summary["rows"]
    assert weighted.summary["groupings"] == repeated.summary["groupings"]
    assert weighted.summary["odd_cells"] == repeated.summary["odd_cells"]
    lines = weighted.summary["unweighted_rows"]
    assert (lines["total"], lines["zero_weight"]) == (1500, sum(counted.people == 0))
    pd.testing.assert_frame_equal(
        bag_frame(weighted).drop(columns=["rows", "key"]),
        bag_frame(repeated).drop(columns="key"),
        check_dtype=False,
    )
    ours, theirs = weighted.encoding[0], repeated.encoding[0]
    assert [one.model_dump() for one in ours.slotted] == [one.model_dump() for one in theirs.slotted]
    assert dict(ours.standardised[0]) == pytest.approx(dict(theirs.standardised[0]))
    np.testing.assert_allclose(weighted.moments.second_moments, repeated.moments.second_moments)
    assert sum(shard.rows for shard in weighted.shards("rows")) == sum(counted.people > 0)


@pytest.mark.parametrize(("method", "most"), [("joint", 1e-4), ("mean_map", 1e-4), ("auto", 1e-3)])
def test_the_scores_are_those_of_the_rows_repeated(both, method, most):
    networks = [trained(config.replace("train", method=method), prepared) for config, prepared in both]
    with both[1][1].stored_bags() as stored:
        rows = stored.read(stored.row_files)[0].features
    gaps = np.abs(np.subtract(*(predictor.predict(rows, stored.space) for predictor in networks)))
    assert (gaps.mean() if method == "auto" else gaps.max()) < most


def test_fractional_weights_add_up_exactly_in_a_report_with_a_remainder(tmp_path):
    rows = pd.DataFrame({"area": np.repeat(list("abcd"), 10), "kind": list("xy") * 20, "people": 0.1})
    report = pd.DataFrame({"area": ["a", "b", "(other)"], "hits": [1, 0, 1]})
    bags = {"path": str(saved(report, tmp_path / "report.csv")), "count": "hits", "remainder": "(other)"}
    settings = {"features": {"categorical": ["kind"], "min_count": 2}, "evaluate": {"folds": 0}, "proxy": {}}
    config = config_for(
        saved(rows, tmp_path / "rows.csv"),
        "data.weight=people",
        bags=[{"keys": ["area"], "report": bags}],
        **settings,
    )
    prepared = prepared_from(config, tmp_path / "run")
    found = bag_frame(prepared).sort_index()[["size", "rows", "low"]]
    assert found.to_numpy().tolist() == [[2, 20, 1], [1, 10, 1], [1, 10, 0]]
    assert prepared.encoding[0].slotted[0].values == ["x", "y"]


@pytest.mark.parametrize(
    ("cell", "message"), [("-2", "is negative"), ("", "is no weight"), ("many", "is not a number")]
)
def test_a_bad_weight_is_named_by_its_line(counted, tmp_path, cell, message):
    rows = counted[:50].astype({"people": str})
    rows.loc[3, "people"] = cell
    with pytest.raises(InputError, match=f"line 5, column 'people'.*{message}"):
        prepared_from(config_for(saved(rows, tmp_path / "rows.csv"), "data.weight=people"), tmp_path / "run")


def test_weights_that_cannot_be_used_are_refused(counted, tmp_path):
    path = saved(counted[:50].assign(people=0), tmp_path / "rows.csv")
    with pytest.raises(InputError, match="every row has 0"):
        prepared_from(config_for(path, "data.weight=people"), tmp_path / "run")
    with pytest.raises(InputError, match="is the label"):
        config_for(path, "data.weight=bought")
    with pytest.raises(InputError, match="single rows only"):
        compare(config_for(path, "data.weight=people", "compare.methods=[lmm]"), tmp_path / "compared")


def test_metrics_count_each_row_at_its_weight():
    random = np.random.default_rng(0)
    logits, weights = random.normal(size=(500, 1)), random.exponential(size=500)
    labels, scores = (random.logistic(size=500) < logits[:, 0]) * 1, 1 / (1 + np.exp(-logits[:, 0]))
    figures = ScoreSums.of(logits, labels, weights).finish(np.array([0.5]))
    assert figures["rows"] == pytest.approx(weights.sum())
    assert figures["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, scores, sample_weight=weights), abs=1e-4
    )
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(labels, scores, sample_weight=weights))
