"""The contract of every classical method, and each one's mathematics against an independent answer."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from llp_core.classical.alternating import alternate
from llp_core.classical.catalogue import CLASSICAL
from llp_core.classical.contamination import MutualContamination, contamination_objective
from llp_core.classical.density import KernelDensityClassifier
from llp_core.classical.kernel import GaussianFeatures
from llp_core.classical.laplacian import LaplacianMeanMap, laplacian_objective
from llp_core.classical.mcmc import swap_labels
from llp_core.classical.mean_map import MeanMap, mean_map_objective
from llp_core.classical.objective import Linear
from llp_core.classical.sorting import DiscriminativeSorting
from llp_core.data.problem import Problem, membership_of
from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.objectives.mean_map import mean_map_mixing

LEARNERS = [name for name in CLASSICAL if name != "majority"]


def planted(classes=2, bags=10, size=30, seed=0):
    """Gaussian classes, mixed differently in each bag: the rows, labels, bags and counts."""
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(size, rng.dirichlet(np.arange(1, classes + 1), bags))
    labels = np.repeat(np.tile(np.arange(classes), bags), counts.ravel())
    rows = rng.normal(size=(len(labels), 4)) + 2 * np.eye(4)[labels]
    return rows, labels, np.repeat(np.arange(bags), size), counts


def small_problem(bags=5):
    rows, _, members, counts = planted(bags=bags, size=12)
    return Problem(
        rows, membership_of(members[:, None], bags), Totals.exact(counts.sum(axis=1), counts[:, 1:])
    )


@pytest.mark.parametrize("name", LEARNERS)
def test_each_method_ranks_new_rows_and_repeats_itself(name):
    rows, _, bags, counts = planted()
    new_rows, new_labels, *_ = planted(seed=1)
    model = CLASSICAL[name]().fit(rows, bags, counts[:, 1])
    shares = model.predict_proba(new_rows)
    assert roc_auc_score(new_labels, shares[:, 1]) > 0.88
    again = clone(model).fit(sparse.csr_array(rows), membership_of(bags[:, None], 10), counts)
    np.testing.assert_allclose(again.predict_proba(new_rows), shares)


@pytest.mark.parametrize("name", LEARNERS)
def test_each_method_takes_one_hot_rows_in_overlapping_noisy_bags(name):
    rows, labels, bags, _ = planted()
    one_hot = sparse.csr_array(np.eye(12)[(2 * rows + 4).clip(0, 11).astype(int)][:, :2].reshape(300, -1))
    second = np.where(np.arange(300) < 280, 10 + np.arange(300) // 20, -1)
    membership = membership_of(np.column_stack([bags, second]), 24)
    counts = membership @ labels + np.random.default_rng(0).normal(size=24)
    model = CLASSICAL[name]().fit(one_hot, membership, counts, noise=1)
    assert roc_auc_score(labels, model.decision_function(one_hot)) > 0.8


@pytest.mark.parametrize("name", LEARNERS)
def test_three_classes_are_learnt_or_refused(name):
    rows, labels, bags, counts = planted(classes=3, bags=15)
    if CLASSICAL[name]().is_binary:
        with pytest.raises(InputError, match=r"takes two classes.*Use mean_map"):
            CLASSICAL[name]().fit(rows, bags, counts)
    else:
        assert np.mean(CLASSICAL[name]().fit(rows, bags, counts).predict(rows) == labels) > 0.7


def test_majority_gives_every_row_the_prior():
    rows, labels, bags, counts = planted(classes=3)
    shares = CLASSICAL["majority"]().fit(rows, bags, counts).predict_proba(rows[:2])
    np.testing.assert_allclose(shares, [np.bincount(labels) / 300] * 2)


def test_large_input_is_refused_with_a_method_that_scales():
    CLASSICAL["kde"]().check_size(rows=50_000, bags=10**4, classes=3)
    with pytest.raises(InputError, match=r"at most 50,000 rows in bags, and there are 50,001\. Use mean_map"):
        CLASSICAL["kde"]().check_size(rows=50_001, bags=10, classes=2)
    with pytest.raises(InputError, match="at most 3,000 bags"):
        LaplacianMeanMap().fit(np.arange(3001.0)[:, None], np.arange(3001), np.arange(3001) % 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "poly"}, "kernel is 'poly'"),
        ({"norm": "l3"}, "norm is 'l3'"),
        ({"penalty": -1}, "penalty is -1"),
        ({"width": np.nan}, "width is nan"),
        ({"prior": [0.5, 0.6]}, "add up to 1"),
        ({"prior": 0.5}, "Give 2 shares"),
    ],
)
def test_bad_options_are_named(options, message):
    rows, _, bags, counts = planted()
    with pytest.raises(InputError, match=message):
        MeanMap(**options).fit(rows, bags, counts)


@given(st.integers(0, 99))
def test_mean_maps_targets_give_the_class_means_of_weighted_least_squares(seed):
    rng = np.random.default_rng(seed)
    means, shares, sizes = rng.normal(size=(8, 5)), rng.dirichlet([1] * 3, 8), rng.integers(1, 50, 8)
    counts, root = sizes[:, None] * shares, np.sqrt(sizes)[:, None]
    expected = np.linalg.lstsq(root * shares, root * means)[0].T * counts.sum(axis=0)
    np.testing.assert_allclose(
        means.T @ counts @ mean_map_mixing(Totals.exact(sizes, counts)), expected, atol=1e-7
    )


@pytest.mark.parametrize(
    ("shares", "cause"),
    [
        ([[0.2, 0.3, 0.5], [0.5, 0.3, 0.2]], "3 classes need at least 3 bags, and there are 2"),
        ([[0.2, 0, 0.8], [0.5, 0, 0.5], [1, 0, 0]], "no bag holds a row of class 1"),
        ([[0.25, 0.75]] * 3, r"every bag has the same proportions, \[0.25, 0.75\]"),
        ([[0.7, 0.1, 0.2], [0.4, 0.2, 0.4], [1, 0, 0]], r"classes \[1, 2\] .* keep one linear relation"),
    ],
)
def test_rank_deficiency_names_its_cause(shares, cause):
    rows = np.random.default_rng(0).normal(size=(20 * len(shares), 2))
    with pytest.raises(InputError, match=cause):
        MeanMap().fit(rows, np.arange(len(rows)) // 20, 20 * np.array(shares))


@pytest.mark.parametrize("classes", [2, 3])
def test_mean_map_on_pure_bags_is_logistic_regression(classes):
    rows, labels, *_ = planted(classes)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    model = MeanMap(penalty=4).fit(rows, labels, np.diag(np.bincount(labels)))
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=2e-3)


def test_the_l1_variant_matches_the_operator_in_the_maximum_norm():
    objective = mean_map_objective(small_problem(bags=30))
    model = objective.minimise(30, "l1")
    misses = objective.design.T @ special.expit(model.logits(objective.design)) - objective.operator
    used = model.coefficients != 0
    assert used[:2].all() and not used.all()
    np.testing.assert_allclose(misses[used], -30 * np.sign(model.coefficients[used]), rtol=1e-3)
    assert np.abs(misses[~used]).max() < 30


def test_a_test_prior_calibrates_on_a_population_mixed_that_way():
    rows, _, bags, counts = planted(bags=100)
    new_labels = (np.arange(5000) < 500).astype(int)
    new_rows = np.random.default_rng(1).normal(size=(5000, 4)) + 2 * np.eye(4)[new_labels]
    told, untold = (MeanMap(prior=prior).fit(rows, bags, counts) for prior in ([0.9, 0.1], None))
    assert told.predict_proba(new_rows)[:, 1].mean() == pytest.approx(0.1, abs=0.02)
    assert untold.predict_proba(new_rows)[:, 1].mean() > 0.18


@pytest.mark.parametrize("estimator", [MeanMap, MutualContamination])
def test_the_gaussian_kernel_learns_a_ring(estimator):
    _, labels, bags, counts = planted()
    rows = np.random.default_rng(0).normal(size=(300, 2))
    rows *= ((1 + 2 * labels) / np.linalg.norm(rows, axis=1))[:, None]
    linear, curved = (estimator(kernel=kernel).fit(rows, bags, counts) for kernel in ("linear", "rbf"))
    assert roc_auc_score(labels, curved.decision_function(rows)) > 0.98
    assert roc_auc_score(labels, linear.decision_function(rows)) < 0.7
    assert curved.predict_proba(rows)[:, 1].mean() == pytest.approx(labels.mean(), abs=1e-3)


@pytest.mark.parametrize("estimator", [MeanMap, MutualContamination])
def test_bags_formed_on_a_feature_do_not_drive_the_penalty_to_zero(estimator):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 3))
    labels = rows[:, 0] - 1 > rng.logistic(size=2000)
    bags = rows[:, 0].argsort().argsort() // 100
    shares = estimator().fit(rows, bags, np.bincount(bags, labels)).predict_proba(rows)
    assert log_loss(labels, shares) < log_loss(labels, np.full(2000, labels.mean()))


def test_kernel_features_keep_the_kernels_distances():
    rows = planted(bags=2)[0]
    features = GaussianFeatures.fit(rows, 1, np.random.default_rng(0)).transform(rows)
    kernel = np.exp(-((pdist(rows) / np.median(pdist(rows))) ** 2) / 2)
    np.testing.assert_allclose(pdist(features) ** 2, 2 - 2 * kernel, atol=1e-5)


def test_lmm_solves_the_papers_system():
    problem = small_problem()
    rates, means = problem.totals.counts[:, 0] / 12, problem.design.reshape(5, 12, 4).mean(axis=1)
    mixing = np.hstack([np.diag(rates), np.diag(1 - rates)])
    graph = np.kron(np.eye(2), laplacian(np.exp(-cdist(means, means) / 0.5)))
    class_means = np.linalg.solve(mixing.T @ mixing + 0.1 * graph, mixing.T @ means)
    operator = laplacian_objective(problem, smoothing=0.1, scale=0.5).operator
    np.testing.assert_allclose(operator[:, 0], 12 * rates @ class_means[:5], rtol=1e-5)


def test_amm_ends_at_the_fit_to_its_own_top_rows():
    problem = small_problem()
    model = alternate(problem, mean_map_objective(problem).minimise(1), penalty=1)
    ranks = (-model.logits(problem.design)).reshape(5, 12).argsort().argsort()
    expected = LogisticRegression(tol=1e-8).fit(problem.design, (ranks < problem.totals.counts).ravel())
    np.testing.assert_allclose(model.coefficients.T, expected.coef_, atol=5e-3)


def test_lmmcm_is_the_weighted_sum_of_corrected_pair_losses():
    rates = np.array([3, 11, 6, 1, 8]) / 12
    problem = replace(small_problem(), totals=Totals.exact(np.full(5, 12), 12 * rates[:, None]))
    model = Linear(np.array([[1.0], [-2], [0.5], [0]]), np.array([0.3]))
    logits = model.logits(problem.design).reshape(5, 12)
    as_positive, as_negative = np.logaddexp(0, -logits).mean(axis=1), np.logaddexp(0, logits).mean(axis=1)
    risks, weights = [], []
    for low, high in ((3, 1), (0, 4)):
        higher = (1 - rates[low]) * as_positive[high] - rates[low] * as_negative[high]
        lower = rates[high] * as_negative[low] - (1 - rates[high]) * as_positive[low]
        risks.append((higher + lower) / 2 / (rates[high] - rates[low]))
        weights.append((rates[high] - rates[low]) ** 2)
    assert contamination_objective(problem).loss(model) == pytest.approx(
        60 * np.average(risks, weights=weights)
    )


def test_kde_unmixes_the_slides_two_sets():
    rows = np.random.default_rng(0).normal(size=(60, 1))
    rows = (rows - rows.mean()) / rows.std()
    model = KernelDensityClassifier(bandwidth=1, prior=[0.6, 0.4]).fit(rows, np.arange(60) >= 20, [20, 16])
    kernel = np.exp(-cdist(rows, rows, "sqeuclidean") / 2)
    expected = 0.4 * kernel[:, :20].mean(axis=1) / kernel[:, 20:].mean(axis=1)
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected)


def test_sorting_calls_the_known_share_positive():
    rows, labels, *_ = planted()
    mixed = (np.arange(300) >= 150) | (labels == 1)
    rows, bags, labels = rows[mixed], (np.arange(300) >= 150)[mixed], labels[mixed]
    share = labels[bags].mean()
    model = DiscriminativeSorting(prior=[1 - share, share]).fit(rows, bags, np.bincount(bags, labels))
    assert model.predict(rows[bags]).sum() == pytest.approx(labels[bags].sum(), abs=1)


def test_swaps_sample_labels_given_their_count():
    rng, log_odds, copies = np.random.default_rng(0), np.array([-1, 0, 0.5, 2, 1]), 4000
    labels = np.tile([1, 1, 0, 0, 0], copies)
    for _ in range(50):
        swap_labels(labels, np.tile(log_odds, copies), np.repeat(np.arange(copies), 5), rng)
    labellings = np.array([np.isin(range(5), pair) for pair in combinations(range(5), 2)])
    assert (labels.reshape(-1, 5).sum(axis=1) == 2).all()
    expected = special.softmax(labellings @ log_odds) @ labellings
    np.testing.assert_allclose(labels.reshape(-1, 5).mean(axis=0), expected, atol=0.025)
