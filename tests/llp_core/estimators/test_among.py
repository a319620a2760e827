"""Shares among some of the classes, and which class is the largest."""

import itertools

import numpy as np
import pandas as pd
import pytest

from benchmarks.intervals import among_voters, planted_precincts, planted_world
from llp_core import InputError, LLPClassifier, LLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")
VOTED = ["Ash", "Birch"]


@pytest.fixture(scope="module")
def election():
    return planted_precincts(3)


def test_the_table_agrees_with_shares_of_the_draws_of_every_class(election):
    model, rows = election
    table = model.estimate(rows, "kind", among=VOTED, versus="a").set_index(["kind", "class"])
    every = model.draws(rows, "kind", 20_000)
    ash, birch = (every.xs(name, axis=1, level="class") for name in VOTED)
    direct = model.draws(rows, "kind", 20_000, among=VOTED).xs("Ash", axis=1, level="class")
    lines = table.xs("Ash", level="class")
    for shares, tolerance in ((ash / (ash + birch), 0.03), (direct, 0.005)):
        np.testing.assert_allclose(shares.quantile([0.05, 0.95]).T, lines[["low", "high"]], atol=tolerance)
        gaps = shares.sub(shares["a"], axis=0).quantile([0.05, 0.95]).T
        np.testing.assert_allclose(gaps, lines[["difference_low", "difference_high"]], atol=2 * tolerance)
    np.testing.assert_allclose(lines.largest, (ash > birch).mean(), atol=0.02)
    np.testing.assert_allclose(table.groupby("kind")[["rate", "neighbourhood", "largest"]].sum(), 1)


def test_among_every_class_changes_nothing(election):
    model, rows = election
    every = model.estimate(rows, "kind", among=["Ash", "Birch", "none"])
    pd.testing.assert_frame_equal(
        every.drop(columns="largest"), model.estimate(rows, "kind").iloc[:, :-1], atol=1e-6
    )


def test_both_of_two_classes_get_a_line():
    model, rows, _ = planted_world(0, bags=40, size=30)
    both, second = model.estimate(rows, "site", among=[0, 1]), model.estimate(rows, "site")
    ends = ["bound_low", "low", "rate", "high", "bound_high"]
    np.testing.assert_allclose(both[1::2][ends], second[ends], atol=1e-6)
    np.testing.assert_allclose(both[::2][ends], 1 - second[ends[::-1]], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_are_reached_by_some_labels(seed):
    random, bag = np.random.default_rng(seed), np.arange(8) // 4
    rows, labels = pd.DataFrame({"kind": list("aaabaabb")}), random.permutation([0, 0, 0, 1, 1, 2, 2, 3])
    counts = pd.crosstab(bag, labels)
    table = LLPClassifier().fit(rows, bag, counts).estimate(rows, "kind", among=[0, 1, 2])
    orders = [set(itertools.permutations(labels[bag == one])) for one in (0, 1)]
    in_a = np.array([sum(pair, ()) for pair in itertools.product(*orders)])[:, rows.kind == "a"]
    possible = (in_a[:, :, None] == np.arange(3)).sum(axis=1)
    shares = possible / possible.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        table[["bound_low", "bound_high"]][:3].T, [shares.min(0), shares.max(0)], atol=1e-9
    )


def test_in_the_population_a_known_share_has_the_binomial_error_of_those_who_voted():
    rows = pd.DataFrame({"arm": ["a", "b"], "people": 10_000})
    counts = pd.DataFrame([[510, 490, 9000], [3000, 1000, 6000]], ["a", "b"], [*VOTED, "none"])
    model = LLPClassifier(features=["arm"]).fit(rows, "arm", counts, sample_weight="people", rounded=False)
    line = model.estimate(rows, "arm", among=VOTED, population=True).iloc[0]
    assert line.high - line.low == pytest.approx(3.29 * np.sqrt(0.25 / 1000), rel=0.01)
    assert line.largest == pytest.approx(0.736, abs=0.02)  # 0.01 is 0.63 standard errors


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"among": "Ash"}, "two classes or more"),
        ({"among": ["Ash", "ash"]}, "two classes or more"),
        ({"among": ["Ash", "Oak"]}, "'Oak', which is no class"),
        ({"doubt": -1}, "from 0"),
        ({"doubt": np.nan}, "from 0"),
    ],
)
def test_bad_questions_are_refused(election, question, message):
    with pytest.raises(InputError, match=message):
        election[0].estimate(election[1], "kind", **question)


def test_an_amount_has_no_classes(election):
    rows = election[1]
    model = LLPRegressor(features=["kind"]).fit(rows, "precinct", rows.groupby("precinct").Ash.sum())
    with pytest.raises(InputError, match="of an amount"):
        model.estimate(rows, "kind", among=VOTED)


@pytest.mark.slow
def test_shares_of_voters_are_covered_under_unequal_turnout():
    lines = pd.concat(among_voters(*planted_precincts([7, number])) for number in range(200))
    assert lines.truth.between(lines.bound_low - 1e-9, lines.bound_high + 1e-9).all()
    assert (lines.truth.between(lines.low, lines.high).groupby(lines.kind).mean() >= 0.85).all()
