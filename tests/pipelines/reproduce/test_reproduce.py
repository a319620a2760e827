import gzip

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from llp_core.errors import InputError
from pipelines.cli.reproduce import TableName, reproduce
from pipelines.reproduce.adult import draw_bags, reproduce_adult
from pipelines.reproduce.datasets import DATASETS
from pipelines.reproduce.experiments import EXPERIMENTS
from pipelines.reproduce.fashion_mnist import reproduce_fashion_mnist
from pipelines.reproduce.large_sets import CRITEO_SET, MOVIELENS_SET
from pipelines.reproduce.mean_map import TASKS, deal, reproduce_mean_map
from pipelines.reproduce.published import published
from pipelines.reproduce.scenario_bags import SCENARIOS
from pipelines.reproduce.scenarios import (
    SCENARIO_TABLES,
    joint_fits,
    reproduce_scenarios,
    sgd_fits,
)
from pipelines.reproduce.table import CELL, Score, weight_scores


def run(*arguments):
    app = typer.Typer()
    app.command()(reproduce)
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.fixture
def planted_uci(tmp_path):
    """Synthetic files in the layout of the two scenario sets, whose first two features decide the label."""
    rng = np.random.default_rng(0)
    (tmp_path / "uci").mkdir()
    for name, separator in (("ionosphere", ","), ("australian", " ")):
        dataset = DATASETS[name]
        rows = pd.DataFrame(rng.normal(size=(200, dataset.columns - 1)))
        rows["label"] = np.take(dataset.classes, 3 * (rows[0] - rows[1]) > rng.logistic(size=200))
        rows.to_csv(tmp_path / dataset.file, sep=separator, header=False, index=False)
    return tmp_path


def test_the_command_prints_ours_beside_the_published_and_writes_csv(monkeypatch, tmp_path):
    runs = [("a", 80), ("a", 90), ("b", 86), ("b", 88)]
    scores = [Score("australian", "II", "lmm", value, variant) for variant, value in runs]
    scores += [Score("australian", "II", "joint", 93), *weight_scores("I", np.eye(2))]
    monkeypatch.setitem(
        EXPERIMENTS, "scenarios", (SCENARIO_TABLES, lambda *_: SCENARIO_TABLES.tabulate(scores), 5)
    )
    printed = run("scenarios", "--data", tmp_path, "--out", tmp_path / "new" / "table.csv").stdout
    assert "87.0 ±1.4 (86.8)" in printed
    assert "0.000 (-3.125)" in printed
    assert "best test AUC" in printed
    assert (tmp_path / "new" / "table.csv").read_text().splitlines()[:3] == [
        "data,setting,method,ours,spread,published,published_spread,variant",
        "australian,II,lmm,87,1.4142,86.83,3,b",
        "australian,II,joint,93,,,,",
    ]


@pytest.mark.parametrize("table", list(TableName))
def test_a_missing_file_names_its_publisher(table, tmp_path):
    with pytest.raises(InputError, match=r"is missing\. Get it from .*https://"):
        run(table.value, "--data", tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is no table"),
        ("1,2,3,4,5,6,1\n1,2,3,4,5\n", "7 cells on every line"),
        ("1,2,3,4,5,6,1\n1,2,3,4,5,6,2\n1,2,3,4,5,6,3\n", "unknown class '3'"),
        ("1,2,3,4,5,6,1\n", "lacks the class '2'"),
        ("1,2,3,4,5,6,1\n1,?,3,4,5,6,2\n", "text in 1 feature columns"),
    ],
)
def test_a_damaged_file_is_refused(content, message, tmp_path):
    (tmp_path / "uci-keel").mkdir()
    (tmp_path / "uci-keel" / "bupa.dat").write_text(content)
    with pytest.raises(InputError, match=message):
        DATASETS["bupa"].read(tmp_path)


@pytest.mark.parametrize(
    ("name", "rows", "last_class"),
    [("ionosphere", 351, 225), ("australian", 690, 307), ("adult", 32561, 7841), ("adult_test", 16281, 3846)],
)
def test_the_public_files_give_their_documented_counts(shared_data, name, rows, last_class):
    labels = DATASETS[name].read(shared_data)[1]
    assert (len(labels), np.sum(labels == DATASETS[name].classes[-1])) == (rows, last_class)


def test_table_a1_differs_from_print_only_by_its_errata():
    ours = SCENARIO_TABLES.tabulate(
        score
        for name, scenario in SCENARIOS.items()
        for score in weight_scores(name, scenario.weights_matrix)
    )
    differing = ours[~np.isclose(ours["ours"], ours["published"], atol=0.02)]
    assert differing.set_index(["setting", "method"])["ours"].to_dict() == pytest.approx(
        {
            ("I", "W_1_1"): 5.556,
            ("I", "W_1_2"): -5.556,
            ("I", "W_2_2"): 5.556,
            ("VI", "W_4_4"): 5.882,
            ("VII", "W_2_4"): -0.744,
        },
        abs=2e-3,
    )


def test_scenario_bags_are_drawn_at_their_rates():
    clusters = np.arange(3000) % 3
    membership, distributions = SCENARIOS["VII"].draw(clusters, np.random.default_rng(0))
    rates = pd.DataFrame(membership @ np.eye(3)[clusters] / 1000).groupby(distributions).mean()
    np.testing.assert_allclose(rates, np.vstack([[0.2, 0.2, 0], [0, 0.6, 0.6], 0.2 * np.eye(3)]), atol=0.01)
    membership, distributions = SCENARIOS["IV"].draw(clusters, np.random.default_rng(0))
    assert np.bincount(distributions).tolist() == [15, 45, 75, 15, 45, 75]
    assert np.mean(membership.sum(axis=1) < 500) == pytest.approx(0.5**1.66, abs=0.07)


@given(st.sampled_from(["iono", "dnaA", "dnaB"]), st.integers(0, 99))
def test_rows_are_dealt_in_the_stated_shares(task, seed):
    rng, shares = np.random.default_rng(seed), np.array(TASKS[task].shares)
    labels = rng.integers(shares.shape[1], size=200)
    counts = pd.crosstab(deal(labels, shares, rng), labels).loc[0:]
    np.testing.assert_allclose(counts, shares * np.bincount(labels), atol=1)


@given(st.sampled_from([(0, 0.5), (0.5, 1)]), st.sampled_from([8, 512]), st.integers(0, 99))
def test_adult_bags_are_disjoint_and_hold_their_counts(bounds, size, seed):
    labels = np.arange(20_000) % 2 == 0
    members, counts = draw_bags(labels, bounds, size, np.random.default_rng(seed))
    assert len(np.unique(members)) == 8192
    np.testing.assert_array_equal(labels[members].sum(axis=1), counts)
    assert bounds[0] <= counts.min() / size < counts.max() / size <= bounds[1]


@pytest.mark.slow
def test_every_published_scenario_cell_is_filled_on_planted_data(planted_uci):
    table = reproduce_scenarios(planted_uci, 1, 1, ["I"])
    expected = published("scenarios").query("setting == 'I'")
    assert len(table.merge(expected, on=CELL)) == len(expected)
    assert table.query("data != 'weights'")["ours"].min() > 75


@pytest.mark.slow
def test_reduced_scenarios_meet_the_published_figures(shared_data):
    """One repeat leaves a cell's gap noisy by a point or more, so the bounds apply to the mean of four."""
    table = reproduce_scenarios(shared_data, 1, 1, ["II", "III"], [sgd_fits, joint_fits]).query(
        "data != 'weights'"
    )
    ours, printed = (
        table.pivot(index=["data", "setting"], columns="method", values=v) for v in ("ours", "published")
    )
    assert (ours["genbags"] > ours["bag_l2"]).all()
    assert (ours["genbags"] - printed["genbags"]).mean() > -3
    assert (ours["joint"] - ours["supervised"]).mean() > -1


def test_mean_map_meets_the_slides_on_wine(shared_data):
    table = reproduce_mean_map(shared_data, 1, 1, ["wine"]).set_index("method")
    assert table["published"].notna().all()
    assert table.loc["majority", "ours"] == pytest.approx(40.3, abs=0.1)
    assert table.loc["mean_map", "ours"] < 7.4 + 2 * 3.0


@pytest.mark.slow
def test_auto_meets_the_adult_table_at_bags_of_32(shared_data):
    table = reproduce_adult(shared_data, 1, 1, [32])
    assert (table["ours"] > table["published"] - 0.005).tolist() == [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("large_set", "distributions"), [(CRITEO_SET, 5), (MOVIELENS_SET, 12)])
def test_the_large_tables_run_on_samples_and_say_so(shared_data, large_set, distributions):
    shortened = [
        "compare.methods=[genbags]",
        "train.epochs=4",
        "compare.last_epochs=2",
        "train.learning_rate=0.005",
    ]
    table = large_set.reproduce(shared_data, 2, 1, shortened)
    assert table["published"].notna().all()
    assert table["variant"].str.startswith("sample").all()
    ours = table.set_index("method")["ours"]
    assert ours["genbags"] > 58
    assert sum(ours[f"W_{index}_{index}"] for index in range(1, distributions + 1)) == pytest.approx(
        1, abs=1e-3
    )


@pytest.mark.slow
def test_the_convolutional_network_learns_planted_pictures_from_their_bags(tmp_path):
    """Each class is a bright band at its own height, which flips and small shifts leave there."""
    random = np.random.default_rng(0)
    (tmp_path / "fashion-mnist").mkdir()
    for part, count in (("train", 7680), ("t10k", 500)):
        labels = random.integers(3, size=count, dtype=np.uint8)
        pictures = (
            random.integers(50, size=(count, 28, 28))
            + 200 * (np.arange(28) // 10 == labels[:, None])[:, :, None]
        )
        for kind, header, array in (("images-idx3", 16, pictures), ("labels-idx1", 8, labels)):
            content = gzip.compress(bytes(header) + array.astype(np.uint8).tobytes(), 1)
            (tmp_path / f"fashion-mnist/{part}-{kind}-ubyte.gz").write_bytes(content)
    table = reproduce_fashion_mnist(tmp_path, 1, 1, ["train.epochs=2", "train.min_steps=300"])
    assert table.published.tolist() == [87.17] and table.ours[0] > 90
    (tmp_path / "fashion-mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"not gzip")
    with pytest.raises(InputError, match="are not Fashion-MNIST's files"):
        reproduce_fashion_mnist(tmp_path, 1, 1)
