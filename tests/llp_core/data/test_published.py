"""The likelihood of noisy and hidden counts, against sums over every labelling and against planted rates."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

from llp_core.data.published import true_count
from llp_core.data.totals import Totals
from llp_core.errors import SolverError
from llp_core.families import family_of
from llp_core.optimisers.lbfgs import minimise
from llp_core.selection.errors import BagError, rate_ratio
from tests.llp_core.planted import joint_loss


def totals_of(sizes, low, high=None, gaussian=0.0, laplace=0.0):
    sizes = np.atleast_1d(sizes)
    low, high = (np.reshape(end, (len(sizes), -1)) * 1.0 for end in (low, low if high is None else high))
    return Totals(sizes, low, high).with_noise("gaussian", gaussian).with_noise("laplace", laplace)


def evidence(counts, size, low, high, gaussian, laplace):
    """p(what was published | the true `counts`)"""
    if not gaussian + laplace:
        return 1.0 * (low <= counts) * (counts <= high)
    noise = stats.laplace(counts, laplace) if laplace else stats.norm(counts, gaussian)
    if low == high:
        return noise.pdf(low)
    return (noise.cdf(high + 0.5) if high < size else 1) - (noise.cdf(low - 0.5) if low > 0 else 0)


NOISES = [(0, 0), (0.3, 0), (4, 0), (300, 0), (0, 0.5), (0, 20)]


@given(
    st.sampled_from([1, 7, 150, 5000, 400_000]),
    st.floats(-7, 2),
    st.floats(-2, 2),
    st.sampled_from([0, 10, 3000]),
    st.sampled_from(NOISES),
)
def test_the_sum_over_counts_matches_the_whole_sum(size, logit, surprise, width, noise):
    rate, counts = special.expit(logit), np.arange(size + 1)
    low = np.clip(np.round(size * rate + surprise * np.sqrt(size * rate * (1 - rate))), 0, size)
    high = min(low + width, size)
    published = totals_of(size, low, high, *noise).published
    found, expected = [], []
    for tried in (logit, logit + 1 / np.sqrt(1 + size * rate)):
        terms = stats.binom.pmf(counts, size, special.expit(tried)) * evidence(
            counts, size, low, high, *noise
        )
        true = true_count(family_of(1), published, np.array([[tried]]))
        assert true.mean.item() == pytest.approx(terms @ counts / terms.sum(), rel=1e-4, abs=1e-4)
        found.append(true.log_likelihood.item())
        expected.append(np.log(terms.sum()))
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=2e-3)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(("width", "gaussian", "laplace"), [(2, 0, 0), (0, 1, 0), (0, 0, 1), (2, 1, 0)])
def test_overlapping_bags_give_each_row_its_posterior(outputs, width, gaussian, laplace):
    """The gradient of -log P(report) in a row's logit is its probability less its posterior probability."""
    rows, classes, random = 12 if outputs == 1 else 9, max(outputs, 2), np.random.default_rng(0)
    places = np.arange(rows)
    membership = 1.0 * np.array([places < rows // 2, places >= rows // 2, places % 2 == 0])
    logits = random.normal(-1.5, 0.5, (rows, outputs))
    shares = special.softmax(np.column_stack([0 * logits, logits])[:, -classes:], axis=1)
    low = membership @ np.eye(classes)[random.integers(classes, size=rows), -outputs:]
    low = np.maximum(low - width // 2, 0)
    high = np.minimum(low + width, membership.sum(axis=1, keepdims=True))

    labellings = np.array(list(itertools.product(range(classes), repeat=rows)))
    indicators, weights = np.eye(classes)[labellings, -outputs:], shares[places, labellings].prod(axis=1)
    for bag, output in np.ndindex(low.shape):
        ends = membership[bag].sum(), low[bag, output], high[bag, output]
        weights *= evidence(indicators[:, :, output] @ membership[bag], *ends, gaussian, laplace)
    expected = shares[:, -outputs:] - np.tensordot(weights, indicators, 1) / weights.sum()

    totals = totals_of(membership.sum(axis=1), low, high, gaussian, laplace)
    gradient = joint_loss(sparse.csr_array(membership), totals, overlap=True)(logits)[1]
    assert np.abs(gradient - expected).mean() < 0.1 * np.abs(expected).mean()


@pytest.mark.parametrize(
    ("rate", "size", "below", "noise"),
    [(0.002, 100, 0, {"laplace": 1}), (0.045, 150, 11, {}), (0.01, 1, 0, {"gaussian": 0.1})],
)
def test_the_constant_is_the_likeliest_rate(rate, size, below, noise):
    random, sizes = np.random.default_rng(0), np.full(20_000, size)
    counts = random.binomial(sizes, rate) + random.laplace(0, noise.get("laplace", 0), len(sizes))
    counts += random.normal(0, noise.get("gaussian", 0), len(sizes))
    hidden = (counts < below) & (below > 0)
    totals = totals_of(sizes, np.where(hidden, 0, counts), np.where(hidden, below - 1, counts), **noise)

    def loss(logit):
        return -true_count(
            totals.family, totals.published, np.full((len(sizes), 1), logit)
        ).log_likelihood.sum()

    best = optimize.minimize_scalar(loss, bounds=(-9, 0), options={"xatol": 1e-3}).x
    assert totals.rate[0] == pytest.approx(special.expit(best), rel=5e-3)
    assert totals.rate[0] == pytest.approx(rate, rel=0.1)
    ratio, error = rate_ratio(totals, sizes[:, None] * rate * 1.5)
    assert abs(np.log(1.5 * ratio[0])) < 3 * error[0] < 0.25


def test_a_sample_of_the_rows_keeps_a_rare_rate():
    counts = np.random.default_rng(0).binomial(3000, 0.003, 2000)
    whole = totals_of(np.full(2000, 3000), np.where(counts < 8, 0, counts), np.maximum(counts, 7))
    sample = replace(whole.times(np.full(2000, 0.01)), sizes=np.full(2000, 30), scale=np.array([0.01]))
    assert sample.rate == pytest.approx(0.003, rel=0.02)


def test_bag_errors_are_deviances_and_a_range_is_not_free():
    error = BagError.of(totals_of([100, 100], [60, 0], [60, 10]), np.array([[55.0], [9.0]]), np.array([0.5]))
    exact = stats.binom.logpmf(60, 100, [0.6, 0.55, 0.5])
    assert error.model == pytest.approx([2 * (exact[0] - exact[1]), -2 * stats.binom.logcdf(10, 100, 0.09)])
    assert error.constant == pytest.approx([2 * (exact[0] - exact[2]), -2 * stats.binom.logcdf(10, 100, 0.5)])


def test_a_failed_line_search_or_a_nan_is_no_convergence():
    def run(evaluate):
        return minimise(evaluate, np.ones(2), lambda _: lambda gradient: gradient, 50, 1e-3)

    assert run(lambda point: (point @ point, 2 * point)).converged
    assert not run(lambda point: (point @ point, -2 * point)).converged
    assert not run(lambda point: (2.0 if point[0] == 1 else np.nan, 2 * point)).converged
    with pytest.raises(SolverError, match="not finite"):
        run(lambda point: (point @ point, np.nan * point))


def test_hiding_noisy_counts_does_not_make_the_rate_look_better_known():
    random, bags, size, deviation = np.random.default_rng(0), 4000, 5, 1.5
    values = (random.binomial(size, 0.02, bags) + random.normal(0, deviation, bags))[:, None]
    shown = Totals.exact(np.full(bags, size), 0 * values).with_noise("gaussian", deviation)
    hidden = values < 1.5
    totals = replace(shown, low=np.where(hidden, 0, values), high=np.where(hidden, 1, values))

    counts, rates = np.arange(size + 1), np.linspace(1e-4, 0.06, 200)
    noise = stats.norm(counts, deviation)
    given_count = np.where(hidden, noise.cdf(1.5), noise.pdf(values))
    weights = special.softmax(np.log(given_count @ stats.binom.pmf(counts[:, None], size, rates)).sum(axis=0))
    spread = np.sqrt(weights @ (rates - weights @ rates) ** 2)

    error = totals.rate * rate_ratio(totals, totals.sizes[:, None] * totals.rate)[1]
    assert error == pytest.approx(spread, rel=0.3)


def test_the_rate_takes_a_count_that_slight_noise_leaves_in_no_doubt_as_known():
    counts = (np.arange(1000) < 3)[:, None] + np.random.default_rng(0).normal(0, 0.08, (1000, 1))
    noisy = Totals.exact(np.full(1000, 5), counts).with_noise("gaussian", 0.08)
    assert noisy.rate == pytest.approx(3.5 / 5001, rel=0.01)
