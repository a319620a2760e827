from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

from benchmarks.recovery.verdicts import fit_cell
from benchmarks.recovery.worlds import Cell, worlds
from llp_core.data.design import design_of
from llp_core.data.parts import Part, Parts
from llp_core.data.problem import Problem, membership_of
from llp_core.data.totals import Totals
from llp_core.linearisation import evidence
from llp_core.linearisation.evidence import Linearised
from llp_core.models.predictor import Predictor
from llp_core.objectives.penalty import Penalty
from llp_core.selection import auto
from llp_core.selection.auto import choose_linear
from llp_core.selection.calibration import best_slope, intercept_shift
from llp_core.selection.cautions import cautions
from llp_core.selection.pinned import count_pinned_rows
from llp_core.settings import TrainSettings
from llp_core.training.recipe import train
from llp_core.training.sources import InMemory
from tests.llp_core.planted import plant


def problem_of(planted):
    membership = membership_of(planted.bags, len(planted.totals)).tocsr()
    return Problem(design_of(planted.features, planted.space), membership, planted.totals)


def linearised():
    planted = plant(rows=300, bags=12, reports=2)
    problem = problem_of(planted)
    predictor = Predictor.linear(np.linalg.lstsq(problem.design.toarray(), planted.logits)[0], np.zeros(1))
    view = Linearised.at(problem, predictor, 0, Penalty.of(1, planted.space.width, ()))
    return view, np.full(planted.space.width, 0.5), np.full(24, 0.1)


def test_usage_is_the_slope_of_the_marginal_likelihood():
    view, variances, shifts = linearised()

    def likelihood(variances, shifts):
        covariance = view.signal(variances) + view.error(shifts).toarray()
        return stats.multivariate_normal(cov=covariance).logpdf(view.targets)

    base, step = likelihood(variances, shifts), 1e-4
    moved = likelihood(variances * (1 + step), shifts), likelihood(variances, shifts * (1 + step))
    weights, _, residuals = view.usage(variances, shifts)
    spread = residuals.chance + residuals.noise + shifts * residuals.slopes**2
    by_shifts = shifts * residuals.slopes**2 * (residuals.squares / spread - residuals.freedom) / spread
    slopes = np.sum(weights.squares / 0.5 - weights.determined) / 2, by_shifts.sum() / 2
    assert slopes == pytest.approx((np.array(moved) - base) / step, rel=2e-3)


def test_auto_finds_the_useless_column_and_the_untrustworthy_report():
    planted, random = plant(rows=20_000, bags=100, reports=2), np.random.default_rng(0)
    problem = problem_of(planted)
    shifted = planted.logits[:, 0] + random.normal(0, 0.8, 200)[planted.bags[:, 1]]
    counts = (problem.membership @ (random.random(20_000) < special.expit(shifted)))[:, None]
    design = sparse.hstack([problem.design, sparse.csr_array(random.normal(size=(20_000, 30)))], "csr")
    sources = np.r_[np.zeros(13, int), np.ones(30, int)]
    problem = Problem(
        design, problem.membership, replace(problem.totals, low=counts, high=counts), (), sources
    )
    summary = choose_linear(problem, Predictor.initial(43, (), problem.totals.rate, 0), None, 0).summary
    assert summary["column_penalties"][1] > 5 * summary["column_penalties"][0]
    assert summary["bag_shifts"][0] < 0.1
    assert 0.5 < summary["bag_shifts"][1] < 1


@pytest.mark.parametrize(("factor", "expected"), [(2, 0.5), (0.5, 1)])
def test_calibration_softens_but_never_sharpens(factor, expected):
    planted = plant(reports=1)
    problem, logits = problem_of(planted), factor * planted.logits + 1
    slope = best_slope(replace(problem, design=logits))
    shift = intercept_shift(replace(problem, design=logits).split(), slope)
    assert slope == pytest.approx(expected, abs=0.04)
    assert special.expit(slope * logits + shift).sum() == pytest.approx(planted.labels.sum())


@given(st.integers(0, 10_000), st.integers(2, 9), st.sampled_from([0.4, 0.85]))
def test_pinned_rows_are_those_in_the_row_space(seed, bags, density):
    membership = (np.random.default_rng(seed).random((bags, 9)) < density) * 1.0
    membership = membership[membership.sum(axis=1) > 1]
    totals = Totals.exact(membership.sum(axis=1), np.ones((len(membership), 1)))
    leverage = np.diag(np.linalg.pinv(membership, 1e-9) @ membership)
    chunks = [sparse.csr_array(part) for part in np.hsplit(membership, [4])]
    assert count_pinned_rows(totals, Parts(list(map(Part, chunks)), True)) == np.sum(leverage > 1 - 1e-9)


def test_differencing_warns_unless_there_is_noise():
    membership = sparse.csr_array([[1.0, 1, 1, 1], [1, 1, 1, 0]])
    totals = Totals.exact(np.array([4, 3]), np.array([[2.0], [1.0]]))
    assert "label of 1 of the rows" in cautions(totals, Parts([Part(membership)], True))[-1]
    assert "label of" not in " ".join(
        cautions(totals.with_noise("gaussian", 1), Parts([Part(membership)], True))
    )


def test_random_bags_warn_and_natural_ones_do_not():
    assert cautions(plant(reports=1).totals, None) == []
    (warning,) = cautions(plant(reports=1, sorting=0).totals, None)
    assert "no more spread than chance" in warning


def test_many_reports_get_slack_and_lose_no_accuracy_by_it(monkeypatch):
    planted = plant(rows=6000, bags=30, reports=24)
    membership = membership_of(planted.bags, len(planted.totals)).tocsr()
    source = InMemory(Problem(design_of(planted.features, planted.space), membership, planted.totals))
    start = Predictor.initial(planted.space.width, (), planted.totals.rate, 0)
    assert auto.choose_linear(source.problem, start, None, 0).slack == pytest.approx(0.6)
    with_slack = planted.miss(train(source, start, TrainSettings(), 0, cautious=False).predictor)
    monkeypatch.setattr(auto, "_SLACK_PER_REPORT", 0)
    assert (
        with_slack
        < 1.1 * planted.miss(train(source, start, TrainSettings(), 0, cautious=False).predictor)
        < 0.1
    )


def test_large_bags_that_are_mostly_hidden_do_not_drive_the_penalty_up():
    strengths = []
    for seed in range(8):
        cell = Cell((seed, 0), "2 classes", 0.1, 5000, "none", 0.0, 0.9, 1, False, False, False)
        strengths.append(fit_cell(cell, worlds(cell)[0]).summary["penalty"])
    assert max(strengths) < 60  # the planted effects have a variance of 0.3


def test_random_draws_give_the_usage_of_the_exact_ones(monkeypatch):
    view, variances, shifts = linearised()
    exact = view.usage(variances, shifts)
    monkeypatch.setattr(evidence, "_FEW_BAGS", 0)
    *drawn, residuals = view.usage(variances, shifts)
    assert residuals.freedom.sum() == pytest.approx(exact[2].freedom.sum(), rel=0.1)
    for ours, theirs in zip(drawn, exact[:2], strict=True):
        assert ours.squares == pytest.approx(theirs.squares)
        assert np.sum(ours.determined) == pytest.approx(np.sum(theirs.determined), rel=0.1)
