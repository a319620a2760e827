"""The distribution of an estimate's error, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

from llp_core.inference.law import ErrorLaw, variance_within

LEVELS = [0.5, 0.9, 0.95, 0.99]


def law_of(chance, assumed, below=np.inf, above=np.inf):
    return ErrorLaw(*np.atleast_1d(*np.broadcast_arrays(chance, assumed, below, above)), 3.0)


@pytest.mark.parametrize("level", LEVELS)
def test_chance_is_normal_and_what_is_assumed_is_students_t(level):
    tail = (1 + level) / 2
    expected = (
        2 * stats.norm.ppf(tail),
        2 * stats.t.ppf(tail, 3) * stats.norm.ppf(0.95) / stats.t.ppf(0.95, 3),
    )
    assert law_of([4.0, 0.0], [0.0, 4.0]).margin(level) == pytest.approx(expected, rel=3e-3)


def test_a_line_that_only_its_bounds_inform_fills_them_evenly():
    assert law_of(0.0, 1e6, 0.1, 0.9).margin(0.9) == pytest.approx(0.8, rel=1e-3)
    assert law_of([0.0, 1.0], [0.0, 1.0], [1.0, 0.0], [1.0, 0.0]).margin(0.99) == pytest.approx(0, abs=1e-12)


def test_draws_fall_within_each_margin_as_often_as_its_level_says():
    random, count = np.random.default_rng(0), 40_000
    law = law_of(*random.lognormal(0, 1.5, (4, 12)))
    errors = law.errors(random.normal(size=(2, count, 12)), law.widenings(random.normal(size=count)))
    assert ((-law.below - 1e-9 <= errors) & (errors <= law.above + 1e-9)).all()
    for level in LEVELS:
        within = (np.abs(errors) <= law.margin(level)).mean(axis=0)
        assert within == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / count))


def test_the_variance_within_bounds_is_that_of_a_truncated_normal():
    below, above = np.array([0.0, 1.0, 0.01, np.inf]), np.array([3.0, 1.0, 0.02, np.inf])
    expected = [
        stats.truncnorm(-low / 2, high / 2, scale=2).moment(2) for low, high in zip(below, above, strict=True)
    ]
    assert variance_within(np.full(4, 4.0), below, above) == pytest.approx(expected, rel=1e-4)
