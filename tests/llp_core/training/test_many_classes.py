"""Few large bags, and many classes of which some are rare: the shape of an election."""

import numpy as np
import pytest
from scipy import sparse, special, stats

from llp_core.data.problem import Problem, membership_of
from llp_core.data.totals import Totals
from llp_core.linearisation import curvature
from llp_core.models.predictor import Predictor
from llp_core.objectives.losses import objective_of
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.full_batch import fit_full_batch
from tests.llp_core.planted import joint_loss


def test_coupling_the_classes_reaches_the_same_fit_in_far_fewer_steps(monkeypatch):
    random, (bags, kinds) = np.random.default_rng(0), np.divmod(np.arange(200), 5)
    people = random.multinomial(500, random.dirichlet([8, 8, 2, 1, 0.5], 40)).ravel() + 1
    truth = special.softmax(random.normal([3, 3, 1, -1, -2, -3], 1, (5, 6)), axis=1)
    membership = membership_of(bags[:, None], 40).tocsr()
    totals = Totals.exact(membership @ people, 1.0 * membership @ random.multinomial(people, truth[kinds]))
    problem = Problem(sparse.eye_array(5, format="csr")[kinds], membership, totals, weights=1.0 * people)
    start, penalty = Predictor.initial(5, (), totals.rate, 0), Penalty.of(1.0, 5, ())

    coupled = fit_full_batch(problem, objective_of("joint", totals), penalty, start)
    monkeypatch.setattr(curvature, "_can_couple_classes", lambda *_: False)
    apart = fit_full_batch(problem, objective_of("joint", totals), penalty, start)
    found = [special.softmax(one.predictor.logits(np.eye(5)), axis=1) for one in (coupled, apart)]
    assert found[0] == pytest.approx(found[1], abs=0.01)
    assert found[0][:2] == pytest.approx(truth[:2], abs=0.05)
    assert 2 * coupled.steps < apart.steps


def test_empty_classes_do_not_change_the_likelihood_of_two_that_fill_a_bag():
    """Both models expect the count that was published, and differ only in its variance."""
    totals = Totals.exact(np.array([200]), np.array([[100.0, 100, 0, 0, 0, 0]]))
    loss = joint_loss(np.ones((1, 2)), totals, False, np.full((2, 1), 100.0))
    found, exact = [], []
    for rate in (0.5, 0.9):
        logits = np.log([[rate, 1 - rate, *[1e-9] * 4], [1 - rate, rate, *[1e-9] * 4]])
        found.append(loss(logits)[0])
        exact.append(-np.log(np.sum(stats.binom.pmf(np.arange(101), 100, rate) ** 2)))
    assert np.diff(found) == pytest.approx(np.diff(exact), abs=0.01)
