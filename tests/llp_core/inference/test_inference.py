"""The mathematics of intervals and bounds, against dense algebra, brute force and planted truth."""

import itertools
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from scipy import linalg, sparse, special

from llp_core.data.totals import Totals
from llp_core.inference import posterior as posterior_module
from llp_core.inference import tilting
from llp_core.inference.estimates import Rates
from llp_core.inference.fit import Fit
from llp_core.inference.posterior import Posterior
from llp_core.inference.uncertainty import uncertainty
from llp_core.linearisation.blocks import block_products
from llp_core.linearisation.sums import BagSums, SubgroupSums
from llp_core.models.predictor import Predictor
from llp_core.objectives.penalty import Penalty


def indicators(codes, count=None):
    """[groups, rows]; a negative code is in no group."""
    return sparse.csr_array(1.0 * (codes == np.arange(count or codes.max() + 1)[:, None]))


class World:
    """Rows with one categorical feature, in the bags of some reports, and the true logits as the model."""

    def __init__(
        self, seed, rows=300, classes=2, reports=2, bags=8, kinds=3, weighted=False, covered=1.0, shift=0
    ):
        random = np.random.default_rng(seed)
        outputs = 1 if classes == 2 else classes
        self.kinds = np.arange(rows) % kinds
        self.design = sparse.csr_array(indicators(self.kinds).T)
        self.predictor = Predictor.linear(random.normal(size=(kinds, outputs)), np.zeros(outputs))
        self.logits = self.predictor.logits(self.design)
        self.weights = random.integers(1, 4, rows) * 1.0 if weighted else np.ones(rows)
        codes = [
            (random.integers(bags, size=rows) + self.kinds * random.integers(2, size=rows))
            for _ in range(reports)
        ]
        parts = [
            indicators(np.where(random.random(rows) < covered, code, -1), code.max() + 1) for code in codes
        ]
        parts = [part[part.sum(axis=1) > 0] for part in parts]
        self.membership = sparse.vstack(parts, "csr")
        true = self.logits + self.membership.T @ random.normal(0, shift, (self.membership.shape[0], outputs))
        true = special.softmax(np.c_[np.zeros((rows, classes - outputs)), true], axis=1)
        self.labels = random.multinomial(self.weights.astype(int), true)[:, -outputs:] * 1.0
        grouping = np.repeat(np.arange(reports), [part.shape[0] for part in parts])
        exact = Totals.exact(self.membership @ self.weights, self.membership @ self.labels)
        self.totals = replace(exact, grouping=grouping)

    def truth(self, subgroups):
        return indicators(subgroups) @ self.labels / (indicators(subgroups) @ self.weights)[:, None]

    def gather(self, subgroups, parts=None):
        parts = parts or [np.arange(len(subgroups))]
        fit = Fit.of(self.predictor, Penalty.of(1.0, self.design.shape[1], ()), self.totals, self.design)
        chunks = [
            fit.chunk(self.design[p], self.weights[p], self.membership[:, p], subgroups[p]) for p in parts
        ]
        pairs = [(chunk, self.design[part], fit.basis) for chunk, part in zip(chunks, parts, strict=True)]
        bags = reduce(BagSums.merge, (BagSums.of(*pair) for pair in pairs))
        own = reduce(SubgroupSums.merge, (SubgroupSums.of(*pair, subgroups.max() + 1) for pair in pairs))
        return Posterior.of(fit, bags), own, chunks

    def estimate(self, subgroups, parts=None):
        return Rates.of_own_rows(*self.gather(subgroups, parts)).estimates()


@pytest.mark.parametrize(("classes", "reports"), [(2, 1), (2, 2), (3, 1), (3, 2)])
def test_variance_and_exposure_are_those_of_the_rows_joint_normal(classes, reports):
    world = World(0, rows=240, classes=classes, reports=reports, weighted=True, shift=0.8)
    world.totals = world.totals.with_noise("gaussian", 0.5**0.5)
    subgroups = np.arange(240) % 4
    posterior, sums, (chunk,) = world.gather(subgroups)
    assert posterior.observed.shifts.likeliest.min() > 0
    found, _ = uncertainty(posterior, sums, "other", np.zeros(4, bool))

    outputs = chunk.logits.shape[1]
    bags, groups, design = (
        np.kron(matrix, np.eye(outputs))
        for matrix in (
            world.membership.toarray(),
            indicators(subgroups).toarray(),
            np.c_[world.design.toarray(), np.ones(240)] @ posterior.fit.basis,
        )
    )
    chance = sparse.block_diag(
        [weight * (np.diag(p) - np.outer(p, p)) for weight, p in zip(world.weights, chunk.means, strict=True)]
    ).toarray()
    shifts = np.repeat(posterior.observed.shifts.likeliest[world.totals.grouping], outputs)
    own = max(0.25, posterior.observed.shifts.least.mean())
    # Each row's logits move toward the mean of its bags', which are weighted by `chance`.
    logits, pull = (chunk.logits - posterior.make_up.centre).ravel(), 0
    for report in range(reports):
        its = bags[np.repeat(world.totals.grouping == report, outputs)]
        pull += its.T @ np.linalg.pinv(its @ chance @ its.T) @ its @ chance @ logits / reports
    scale, _, fraction = posterior.effects.settled
    design = np.c_[scale * design, fraction * (pull - (1 - posterior.make_up.rescaling) * logits)]
    labels = chance + chance @ (design @ design.T + bags.T * shifts @ bags + own * groups.T @ groups) @ chance
    gain = groups @ labels @ bags.T @ np.linalg.inv(bags @ labels @ bags.T + 0.5 * np.eye(len(bags)))
    error = groups - gain @ bags
    own_blocks, (pairs, assumed) = (
        np.kron(np.eye(4), np.ones((outputs, outputs))),
        found.factors(np.arange(4)),
    )
    between = sum(left @ right.T for left, right in pairs)
    whole = (1 - own_blocks) * between + linalg.block_diag(*found.covariance.total)
    np.testing.assert_allclose(whole, error @ labels @ groups.T, rtol=3e-3, atol=1e-3)
    # The assumed part is what the estimate would miss by if the effects alone were random.
    of_effects = error @ chance @ (design @ design.T + own * groups.T @ groups) @ chance @ error.T
    np.testing.assert_allclose(assumed @ assumed.T, of_effects, rtol=3e-3, atol=1e-3)
    np.testing.assert_allclose(
        linalg.block_diag(*found.covariance.assumed), own_blocks * (assumed @ assumed.T)
    )
    share = np.repeat(world.totals.sizes, outputs) / world.weights.sum()
    worst = np.sqrt((error @ chance @ bags.T) ** 2 @ (1 / share))
    np.testing.assert_allclose(np.einsum("gkk->gk", found.exposure).ravel(), worst**2, rtol=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_any_split_of_the_rows_gives_one_answer(classes):
    world = World(1, classes=classes, weighted=True, covered=0.9)
    parts = np.split(np.random.default_rng(0).permutation(300), [1, 40, 200])
    whole, split = world.estimate(world.kinds), world.estimate(world.kinds, parts)
    for name, values in vars(whole).items():
        np.testing.assert_allclose(getattr(split, name), values, rtol=1e-4, err_msg=name)


def test_a_weighted_row_acts_as_its_copies():
    world = World(2, classes=3, weighted=True, covered=0.9)
    weighted = world.estimate(world.kinds)
    copies = np.repeat(np.arange(300), world.weights.astype(int))
    world.weights = np.ones(300)
    for name, values in vars(world.estimate(world.kinds, [copies])).items():
        np.testing.assert_allclose(getattr(weighted, name), values, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", range(12))
def test_the_truth_is_never_outside_the_bounds(seed):
    random = np.random.default_rng(seed)
    world = World(
        seed,
        rows=int(random.integers(6, 80)),
        classes=2 + seed % 3,
        reports=int(random.integers(1, 4)),
        bags=int(random.integers(2, 30)),
        weighted=seed % 2,
        covered=random.choice([0.7, 1]),
        shift=2,
    )
    totals = world.totals
    if seed % 4 == 1:  # small counts are hidden, and the reports have no names
        hidden = totals.low < 3
        low, high = (
            np.where(hidden, 0, totals.low),
            np.where(hidden, np.minimum(2, totals.sizes[:, None]), totals.high),
        )
        world.totals = replace(totals, low=low, high=high, grouping=0 * totals.grouping)
    if seed % 4 == 2:
        noisy = totals.low + random.laplace(0, 0.2, totals.low.shape)
        world.totals = replace(totals, low=noisy, high=noisy).with_noise("laplace", 0.2)
    subgroups = np.unique(random.integers(4, size=len(world.kinds)), return_inverse=True)[1]
    found = world.estimate(subgroups)
    for inside in (world.truth(subgroups), found.neighbourhood):
        assert (found.bound_low - 1e-9 <= inside).all() and (inside <= found.bound_high + 1e-9).all()
    assert (
        np.diff([found.bound_low, found.low, found.rate, found.high, found.bound_high], axis=0) > -1e-9
    ).all()
    if found.rate.shape[1] > 1:
        np.testing.assert_allclose(found.rate.sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(4))
def test_one_reports_bounds_are_reached_by_some_labels(seed):
    world = World(seed, rows=10, reports=1, bags=3, covered=0.9)
    labellings = np.array(list(itertools.product([0, 1], repeat=10))).T
    possible = labellings[:, (world.membership @ labellings == world.totals.low).all(axis=0)]
    rates = indicators(world.kinds) @ possible / np.bincount(world.kinds)[:, None]
    found = world.estimate(world.kinds)
    np.testing.assert_allclose(np.c_[found.bound_low, found.bound_high], np.c_[rates.min(1), rates.max(1)])


@pytest.mark.parametrize("classes", [2, 4])
def test_the_neighbourhood_estimate_gives_each_row_its_bags_rate(classes):
    world = World(3, classes=classes, reports=1, weighted=True)
    by_row = world.membership.T @ (world.totals.low / world.totals.sizes[:, None]) * world.weights[:, None]
    expected = indicators(world.kinds) @ by_row / np.bincount(world.kinds, world.weights)[:, None]
    np.testing.assert_allclose(world.estimate(world.kinds).neighbourhood, expected, atol=1e-3)


@pytest.mark.parametrize("noise", [0, 4])
def test_whole_bags_are_never_disputed(noise):
    world = World(4, rows=600)
    world.totals = world.totals.with_noise("gaussian", noise)
    subgroups = world.membership[world.totals.grouping == 1].argmax(axis=0) // 2
    rates = Rates.of_own_rows(*world.gather(subgroups))
    found = rates.estimates()
    assert not rates.is_disputed.any()
    if not noise:
        assert not found.fragile.any() and (found.from_totals == 1).all()
        for column in (found.low, found.rate, found.high):
            np.testing.assert_allclose(column, world.truth(subgroups))


def test_the_quicker_steps_for_many_rows_give_nearly_the_same_rates(monkeypatch):
    world = World(6, rows=3000, reports=3, bags=30, shift=0.5)
    careful = world.estimate(world.kinds)
    monkeypatch.setattr(tilting, "MANY_ROWS", 0)
    quick = world.estimate(world.kinds)
    np.testing.assert_allclose(
        [quick.rate, quick.neighbourhood], [careful.rate, careful.neighbourhood], atol=1e-3
    )


def test_weighing_reports_apart_keeps_the_rates_and_widens_the_intervals_a_little(monkeypatch):
    world = World(5, rows=3000, bags=60)
    jointly = world.estimate(world.kinds)
    monkeypatch.setattr(posterior_module, "MOST_JOINT_TOTALS", 0)
    apart = world.estimate(world.kinds)
    np.testing.assert_allclose(apart.rate, jointly.rate, atol=1e-3)
    np.testing.assert_allclose(apart.high - apart.low, jointly.high - jointly.low, rtol=0.15)


def test_a_surveyed_bag_bounds_no_subgroup_that_cuts_it():
    world = World(7, reports=1)
    world.totals = replace(world.totals, held=np.full(len(world.totals), 0.1))
    cutting, whole = world.estimate(world.kinds), world.estimate(world.membership.argmax(axis=0))
    assert (cutting.bound_low == 0).all() and (cutting.bound_high == 1).all()
    np.testing.assert_allclose(whole.bound_low, whole.bound_high)


@pytest.mark.parametrize("kinds", [(sparse.csr_array, sparse.csr_array), (np.array, sparse.csc_array)])
def test_block_products_are_the_diagonal_blocks(kinds):
    pair = np.random.default_rng(0).poisson(0.4, (2, 12, 7)) * 1.0
    found = block_products(*(kind(one) for kind, one in zip(kinds, pair, strict=True)), 3)
    np.testing.assert_allclose(
        linalg.block_diag(*found), np.kron(np.eye(4), np.ones((3, 3))) * (pair[0] @ pair[1].T)
    )
