"""`label.train`: labelled rows beside reports."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from llp_core.data.labelled import without_labelled
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.selection.auto import tuning_bags
from pipelines.estimate.command import estimate
from pipelines.runs.summary import summarise
from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.pipelines.running import bag_frame, config_for, prepared_from, same_bags, saved, trained

TRAIN = "label.train=true"


@pytest.fixture(scope="module")
def visits(shop):
    rows = shop[:2000].assign(people=1 + shop.index[:2000] % 3)
    return rows.assign(known=rows.bought.where(np.random.default_rng(3).random(len(rows)) < 0.2))


def job(rows, folder, *overrides, weighted=False, listed=slice(None), **report):
    """The rows have only the column `known` of their labels, and the report counts all of them."""
    sums = (rows.bought * (rows.people if weighted else 1)).groupby(rows.store).sum()
    lines = sums.rename("n").reset_index()[listed]
    if "remainder" in report:
        lines = pd.concat(
            [lines, pd.DataFrame({"store": [report["remainder"]], "n": sums.sum() - lines.n.sum()})]
        )
    bags = [
        {
            "keys": ["store"],
            "report": {"path": str(saved(lines, folder / "report.csv")), "count": "n"} | report,
        }
    ]
    return config_for(
        saved(rows.drop(columns="bought"), folder / "rows.csv"),
        *["data.weight=people"] * weighted,
        *overrides,
        bags=bags,
        label={"column": "known"},
        evaluate={"folds": 0},
    )


def test_without_the_key_a_label_is_never_read(visits, tmp_path):
    labelled = prepared_from(job(visits, tmp_path), tmp_path / "labelled")
    same_bags(labelled, prepared_from(job(visits.assign(known="unreadable"), tmp_path), tmp_path / "other"))


def test_no_row_is_counted_twice(visits, tmp_path):
    config = job(
        visits, tmp_path, TRAIN, "data.block_mb=0.03", weighted=True, listed=slice(10), remainder="(other)"
    )
    prepared = prepared_from(config, tmp_path / "run")
    bags, others = bag_frame(prepared), visits[visits.known.isna()]
    stores = others.store.astype(str).where(others.store < 10, "(other)")
    expected = others.assign(low=others.bought * others.people).groupby(stores)[["people", "low"]].sum()
    assert bags.loc[expected.index, ["size", "low"]].to_numpy().tolist() == expected.to_numpy().tolist()
    assert sum(bags.grouping == 1) == visits.known.count()
    assert (bags["size"].sum(), bags.low.sum()) == (visits.people.sum(), visits.bought @ visits.people)
    assert prepared.summary["rows"]["used"] == visits.people.sum()
    assert sum(shard.rows for shard in prepared.shards("bags")) == len(visits)


def test_with_every_label_it_is_the_supervised_fit(visits, tmp_path):
    config = job(visits.assign(known=visits.bought), tmp_path, TRAIN, "train.method=supervised")
    prepared = prepared_from(config, tmp_path / "run")
    assert "the reports add nothing" in prepared.summary["warnings"][-1]
    with prepared.stored_bags() as stored:
        rows = stored.read(stored.row_files)[0].features
    supervised, joint = (
        trained(config.replace("train", method=name), prepared).predict(rows, stored.space)
        for name in ("supervised", "joint")
    )
    assert np.abs(supervised - joint).mean() < 0.02


def test_labels_that_contradict_a_total_are_refused(visits, tmp_path):
    rows = visits.assign(known=visits.known.mask(visits.store == 1, 1))
    count, size = rows.bought[rows.store == 1].sum(), sum(rows.store == 1)
    with pytest.raises(
        InputError, match=f"group ..1.. has {count}, but its {size} labelled rows add up to {size}"
    ):
        prepared_from(job(rows, tmp_path, TRAIN), tmp_path / "run")


@pytest.mark.parametrize(("value", "message"), [(1, "the model will be biased"), (2, "no row has a label")])
def test_labels_for_buyers_alone_or_for_nobody_get_a_warning(visits, tmp_path, value, message):
    rows = visits.assign(known=visits.known.where(visits.known == value))
    assert message in prepared_from(job(rows, tmp_path, TRAIN), tmp_path / "run").summary["warnings"][-1]


def test_ranges_noise_and_samples_lose_just_the_labels():
    totals = replace(
        Totals.exact(np.full(3, 10), np.array([[1.0], [1], [4]])),
        high=np.array([[9.0], [1], [4]]),
        noise=np.array([0, 4, 0]),
        law=np.array(["exact", "gaussian", "exact"], object),
        scale=np.array([1, 1, 0.1]),
    )
    rest = without_labelled(totals, np.full(3, 5), np.full((3, 1), 2.0), str)
    np.testing.assert_allclose(np.hstack([rest.low, rest.high]), [[0, 5], [-1, -1], [2, 2]])
    np.testing.assert_allclose([rest.noise, rest.scale], [[0, 4, 0], [1, 1, 5 / 95]])


def test_labelled_rows_do_not_crowd_the_reports_out_of_tuning():
    membership = sparse.csr_array(sparse.block_diag([np.ones((1, 2))] * 50 + [sparse.eye_array(1000)]))
    totals = replace(
        Totals.exact(membership.sum(axis=1), np.ones((1050, 1))), grouping=np.repeat([0, 1], [50, 1000])
    )
    sampled = tuning_bags(Problem(np.ones((1100, 1)), membership, totals), 100, seed=0)
    assert np.bincount(totals.grouping[sampled]).tolist() == [50, 50]


@pytest.mark.slow
def test_a_whole_run_on_weighted_rows_with_some_labels(visits, tmp_path):
    rows, out = visits.assign(people=1.25 * visits.people), tmp_path / "run"
    config = job(rows, tmp_path, TRAIN, "evaluate.folds=3", weighted=True, fractional=True)
    figures = run_all(config, out)
    assert figures["rows"] == pytest.approx(rows.people[rows.known.notna()].sum() / 3, rel=0.3)
    assert figures["auc"] > 0.65
    assert figures["held_out_bags"]["bags"] < rows.store.nunique()
    assert "the labels of" in summarise(str(out))
    assert "Each row counts at its weight" in (out / "report.html").read_text()

    predict(out, tmp_path / "rows.csv", tmp_path / "scores.csv", condition=True)
    scores = pd.read_csv(tmp_path / "scores.csv").score
    assert (scores == rows.known)[rows.known.notna()].all()
    assert ((scores - rows.bought) * rows.people).groupby(rows.store).sum().abs().max() < 0.02

    estimate(out, None, ["store"], tmp_path / "table.csv")
    table, sizes = pd.read_csv(tmp_path / "table.csv"), rows.people.groupby(rows.store).sum()
    np.testing.assert_allclose(table.rows, sizes, rtol=1e-5)
    np.testing.assert_allclose(
        table.rate, (rows.bought * rows.people).groupby(rows.store).sum() / sizes, atol=0.01
    )

    figures = run_all(
        config.replace("evaluate", path=str(saved(rows.drop(columns="people"), tmp_path / "new.csv"))), out
    )
    assert figures["rows"] == rows.known.count()
    assert any("counts once" in warning for warning in figures["warnings"])
