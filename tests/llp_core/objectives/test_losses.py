import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

from llp_core.arrays import NUMPY
from llp_core.data.parts import Part
from llp_core.data.problem import Problem, membership_of
from llp_core.data.totals import Totals
from llp_core.objectives.batch import Batch
from llp_core.objectives.deviations import scaled_counts
from llp_core.objectives.losses import objective_of
from llp_core.objectives.penalty import Penalty
from llp_core.objectives.stand_ins import StandIns
from llp_core.objectives.tilts import TiltedRows, solve_tilts
from llp_core.objectives.whole import split_loss
from tests.llp_core.planted import on_one_part

METHODS = ["genbags", "genbags_l1", "random_l2", "random_l1", "bag_l2", "bag_l1", "bag_kl", "easy_llp"]
METHODS += ["centred_square", "joint", "count"]
W = np.array([[2.0, -1.0], [-1.0, 1.0]])


def two_reports(outputs, flaw, rows=60):
    random = np.random.default_rng(0)
    membership = membership_of(
        np.column_stack([random.integers(0, 5, rows), random.integers(5, 9, rows)]), 9
    ).tocsr()
    classes = max(outputs, 2)
    counts = membership @ np.eye(classes)[random.integers(0, classes, rows)][:, -outputs:]
    report = (np.arange(9) > 4).astype(np.int32)
    totals = replace(Totals.exact(np.diff(membership.indptr), counts), grouping=report, distribution=report)
    if flaw == "ranges":
        hidden = (np.arange(9) % 2)[:, None]
        totals = replace(totals, low=counts - hidden, high=counts + hidden)
    elif flaw != "exact":
        totals = totals.simulated(flaw, 3 if "rounding" in flaw else 1.5, random.random(counts.shape))
    return Problem(np.zeros((rows, 1)), membership, totals), random.normal(-0.5, 1, (rows, outputs))


def one_bag(rows, count):
    totals = Totals.exact(np.array([rows]), np.array([[float(count)]]))
    return Problem(np.zeros((rows, 1)), sparse.csr_array(np.ones((1, rows))), totals)


def loss_of(problem, method):
    return on_one_part(split_loss(problem.split(), objective_of(method, problem.totals, W), seed=0))


@given(
    st.sampled_from([name for name in METHODS if name not in ("bag_kl", "easy_llp", "joint", "count")]),
    st.sampled_from([1, 3]),
    st.sampled_from(["exact", "laplace", "ranges"]),
)
def test_the_slope_of_a_scaled_loss_matches_finite_differences(method, outputs, flaw):
    problem, logits = two_reports(outputs, flaw)
    sums, variances = replace(problem, design=logits).split().sums(lambda design: design)
    counts = scaled_counts(problem.totals, sums, variances, in_tuples=True)
    loss = on_one_part(split_loss(problem.split(), objective_of(method, problem.totals, W, counts), seed=0))
    step = 1e-5 * np.random.default_rng(1).normal(size=logits.shape)
    change = (loss(logits + step)[0] - loss(logits - step)[0]) / 2
    assert np.sum(loss(logits)[1] * step) == pytest.approx(change, rel=1e-4)


def test_a_scaled_residual_is_divided_by_its_rows_noise_and_shift():
    problem = one_bag(100, 30)
    totals = replace(problem.totals.with_noise("gaussian", 2.0), overdispersion=np.array([7.0]))
    counts = scaled_counts(totals, np.array([[50.0]]), np.array([[25.0]]), in_tuples=False)
    loss = on_one_part(split_loss(problem.split(), objective_of("bag_l2", totals, None, counts), seed=0))
    assert loss(np.zeros((100, 1)))[0] == pytest.approx(20**2 / (25 + 4 + 7), rel=0.03)


@pytest.mark.parametrize("flaw", ["exact", "gaussian", "laplace", "rounding", "random_rounding", "ranges"])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("method", METHODS)
def test_slope_matches_finite_differences(method, outputs, flaw):
    problem, logits = two_reports(outputs, flaw)

    def loss(logits):
        return loss_of(problem, method)(logits)

    direction = np.random.default_rng(1).normal(size=logits.shape)
    difference = (loss(logits + 1e-3 * direction)[0] - loss(logits - 1e-3 * direction)[0]) / 2e-3
    assert np.sum(loss(logits)[1] * direction) == pytest.approx(difference, rel=2e-3, abs=2e-3)


@given(st.lists(st.floats(-6, 6), min_size=1, max_size=9), st.data())
def test_count_likelihood_matches_brute_force(logits, data):
    count = data.draw(st.integers(0, len(logits)))
    shares = special.expit(logits)
    labels = np.array([one for one in itertools.product([0, 1], repeat=len(logits)) if sum(one) == count])
    chances = np.where(labels, shares, 1 - shares).prod(axis=1)
    value, slope = loss_of(one_bag(len(logits), count), "count")(np.array(logits)[:, None])
    assert value == pytest.approx(-np.log(chances.sum()), abs=1e-8)
    assert slope[:, 0] == pytest.approx(shares - chances @ labels / chances.sum(), abs=1e-8)


@pytest.mark.parametrize("method", ["joint", "count"])
@pytest.mark.parametrize("count", [0, 3, 20, 45])
def test_large_bags_are_close_to_the_poisson_binomial(method, count):
    logits = np.random.default_rng(0).normal(-1, 1.5, (64, 1))
    exact = -stats.poisson_binom(special.expit(logits[:, 0])).logpmf(count)
    assert loss_of(one_bag(64, count), method)(logits)[0] == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("power", ["genbags", "genbags_l1"])
def test_exact_weights_are_the_mean_of_gaussian_draws(power):
    problem, logits = two_reports(1, "exact")
    loss = objective_of(power, problem.totals, W).loss
    batch = replace(Batch.of(Part(problem.membership), problem.totals), tuples=np.array([[0, 5], [3, 8]]))
    drawn = loss(replace(batch, draws=np.random.default_rng(0).normal(size=(2, 100_000, 2))), logits)
    assert drawn[0] == pytest.approx(loss(batch, logits)[0], rel=0.01)
    assert drawn[1] == pytest.approx(loss(batch, logits)[1], abs=0.03)


def test_squared_generalized_loss_is_the_quadratic_form():
    problem, logits = two_reports(1, "exact")
    residuals = (problem.membership @ special.expit(logits) - problem.totals.low)[[2, 7], 0]
    batch = replace(Batch.of(Part(problem.membership), problem.totals), tuples=np.array([[2, 7]]))
    value, _ = objective_of("genbags", problem.totals, W).loss(batch, logits)
    assert value == pytest.approx(residuals @ W @ residuals)


def test_tilts_solve_the_primal_problem():
    problem, logits = two_reports(1, "exact")
    stand_ins, shares = StandIns.of(problem.totals), special.expit(logits[:, 0])

    def primal(moved):
        miss = problem.membership @ moved - problem.totals.low[:, 0]
        divergence = special.rel_entr(moved, shares) + special.rel_entr(1 - moved, 1 - shares)
        return divergence.sum() + np.sum(miss**2 / stand_ins.plain.noise[:, 0]) / 2

    best = optimize.minimize(primal, shares, bounds=[(1e-6, 1 - 1e-6)] * len(shares), tol=1e-12)
    rows = TiltedRows(problem.split().parts, [logits], problem.totals.family)
    tilts = solve_tilts(rows, stand_ins, np.zeros((9, 1)))[0].tilts
    assert special.expit(logits + problem.membership.T @ tilts)[:, 0] == pytest.approx(best.x, abs=3e-3)


def test_penalty_root_whitens_the_penalty():
    penalty = Penalty.of(3.0, 12, ((0, 4), (6, 11)))
    root = penalty.root().toarray()
    assert root.T @ penalty.input_gradient(NUMPY, root) == pytest.approx(np.eye(12))
