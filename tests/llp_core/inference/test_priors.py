"""What the priors do: doubt, shifts that line up with make-up, and lines that totals hardly inform."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

from llp_core import BagWarning, LLPClassifier, LLPRegressor
from llp_core.families import family_of
from llp_core.linearisation.shifts import Residuals, estimate_shifts

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")


def areas(mix, count=150, size=200):
    """`mix` gives each area's share of kind b, whose rate is the higher."""
    random, area = np.random.default_rng(0), np.repeat(np.arange(count), size)
    rows = pd.DataFrame({"kind": np.where(random.random(len(area)) < mix(random, count)[area], "b", "a")})
    labels = pd.Series(random.random(len(area)) < special.expit(-0.5 + (rows.kind == "b")))
    return LLPClassifier().fit(rows, area, labels.groupby(area).sum()), rows


@pytest.fixture(scope="module")
def mixed():
    return areas(lambda random, count: random.random(count))


def test_doubt_scales_the_allowance_for_confounding(mixed):
    model, rows = mixed
    none, usual, double = (model.estimate(rows, "kind", doubt=doubt) for doubt in (0, 1, 2))
    conditioned = pd.Series(model.condition(rows)[:, 1]).groupby(rows.kind).mean()
    np.testing.assert_allclose(none.rate, conditioned, atol=1e-3)
    gap = none.neighbourhood - none.rate
    np.testing.assert_allclose(double.rate - none.rate, 0.18 * gap, rtol=0.05)
    for table, doubt in ((usual, 1), (double, 2)):
        expected = np.hypot(none.high - none.rate, 1.645 * 0.3 * doubt * gap)
        np.testing.assert_allclose(table.high - table.rate, expected, rtol=0.08)
    drawn = model.draws(rows, "kind", 20_000, doubt=2)
    np.testing.assert_allclose(drawn.quantile([0.05, 0.95]).T, double[["low", "high"]], atol=0.005)


def test_a_pickle_takes_another_doubt(mixed):
    model, rows = mixed
    copy = pickle.loads(pickle.dumps(model))
    tables = [
        one.estimate(rows, "kind", own_rows=False, doubt=doubt) for one in (model, copy) for doubt in (0, 2)
    ]
    pd.testing.assert_frame_equal(tables[1], tables[3])
    assert (tables[3].eval("high - low") > 2 * tables[2].eval("high - low")).all()


def test_a_line_that_the_totals_hardly_inform_is_wide_flagged_and_named(mixed):
    assert (mixed[0].estimate(mixed[1], "kind").from_totals > 0.9).all()
    model, rows = areas(lambda _, count: np.full(count, 0.5), count=10, size=2000)
    with pytest.warns(BagWarning, match="The totals say little of 2 of 2 subgroups, such as 'a', 'b'"):
        table = model.estimate(rows, "kind", level=0.99)
    assert table.fragile.all() and (table.from_totals < 0.3).all()
    assert (table.eval("(high - low) / (bound_high - bound_low)") > 0.7).all()


def test_shifts_that_line_up_with_a_slight_make_up_are_not_taken_for_a_huge_effect():
    random, area = np.random.default_rng(0), np.repeat(np.arange(50), 2000)
    lean = random.normal(size=50)
    rows = pd.DataFrame({"kind": np.where(random.random(len(area)) < 0.5 + 0.02 * lean[area], "b", "a")})
    amounts = pd.Series(random.normal(5 + (0.08 * lean + random.normal(0, 0.15, 50))[area]))
    model = LLPRegressor().fit(rows, area, amounts.groupby(area).sum())
    truth, table = amounts.groupby(rows.kind).mean().to_numpy(), model.estimate(rows, "kind")
    naive = model.estimate(rows, "kind", doubt=0)
    assert (abs(naive.rate - truth) > 0.5).all() and (
        abs(table.rate - truth) < 0.75 * abs(naive.rate - truth)
    ).all()
    assert table.low.le(truth).all() and table.high.ge(truth).all()


def test_a_cell_that_is_fitted_near_zero_can_still_reach_toward_the_neighbourhood():
    random = np.random.default_rng(0)
    people = random.multinomial(1000, random.dirichlet([5, 5], 100))
    counts = random.multinomial(people, [[0.6, 0.399, 0.001], [0.2, 0.3, 0.5]]).sum(axis=1)
    rows = pd.DataFrame({"area": np.arange(200) // 2, "kind": list("ab") * 100, "people": people.ravel()})
    line = (
        LLPClassifier(features=["kind"])
        .fit(rows, "area", counts, sample_weight="people")
        .estimate(rows, "kind")
        .iloc[2]
    )
    assert line.rate < 0.03 and line.high > 0.4 * line.neighbourhood


def test_the_shifts_variance_is_found_with_its_plausible_range():
    random, planted = np.random.default_rng(0), np.array([0.0, 0.3])
    slopes, grouping = random.uniform(2, 60, 6000), np.arange(6000) % 2
    squares = random.normal(0, np.sqrt(slopes + 4 + planted[grouping] * slopes**2)) ** 2
    residuals = Residuals(squares, np.ones(6000), slopes, np.full(6000, 4.0), slopes)
    shifts = estimate_shifts(residuals, grouping, family_of(1))
    assert shifts.likeliest == pytest.approx(planted, rel=0.15, abs=0.003)
    assert shifts.least[0] == 0 < shifts.most[0] < 0.01 < shifts.least[1]
    # Totals of equal bags cannot tell an amount's shifts from its rows' own variance.
    equal = Residuals(
        random.normal(0, 10, 6000) ** 2, np.ones(6000), *np.outer([100, 1e-4, 100], np.ones(6000))
    )
    shifts = estimate_shifts(equal, 0 * grouping, family_of(1, "identity"), free_dispersion=True)
    assert shifts.likeliest[0] < 1e-3 and shifts.most[0] == pytest.approx(0.01, rel=0.25)
