"""An amount whose variance differs by segment, as where a few buyers pay far more than the rest."""

import numpy as np
from scipy import optimize, sparse, stats

from llp_core.arrays import dense
from llp_core.data.problem import Problem
from llp_core.models.predictor import Predictor
from llp_core.selection.sampling import with_thinning_noise

_MOST_INPUTS = 8
_FALSE_ALARMS = 0.25
"""Generous: on planted revenue a false alarm cost no coverage, while a miss cost all of it."""
_PRIOR_DEVIATION = 3.0
"""The prior standard deviation of an input's effect on the log of the variance."""


def fit_dispersion(problem: Problem, predictor: Predictor) -> list[float]:
    """[width + 1]: the weights and the intercept of the log of each row's variance, over the family's.

    It is empty unless some input clearly goes with the size of the bags' residuals. That is judged by ranks,
    since squared residuals have tails too long for any test.
    """
    totals, family, design = problem.totals, problem.totals.family, sparse.csc_array(problem.design)
    means = predictor.means(problem.design)
    counts, noise = (one[:, 0] for one in totals.equivalent(problem.total(means)))
    noise = noise + with_thinning_noise(problem, means).totals.overdispersion[:, 0]
    variances = problem.weighted(family.variance(means)[:, 0])
    own, squares = variances.sum(axis=1), (counts - problem.total(means)[:, 0]) ** 2
    inputs = _telling_inputs(
        sparse.csc_array(sparse.diags_array(1 / own) @ variances @ design), squares / (own + noise)
    )
    if not len(inputs):
        return []
    chosen = np.c_[dense(design[:, inputs]), np.ones(design.shape[0])]

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        dispersions = np.exp(np.clip(chosen @ weights, -30, 30))
        spread, prior = variances @ dispersions + noise, weights / _PRIOR_DEVIATION**2
        gradient = chosen.T @ (dispersions * (variances.T @ (1 / spread - squares / spread**2)))
        return np.sum(np.log(spread) + squares / spread) + prior @ weights, gradient + 2 * prior

    weights = np.zeros(design.shape[1] + 1)
    weights[np.r_[inputs, -1]] = optimize.minimize(
        evaluate, np.zeros(len(inputs) + 1), jac=True, method="L-BFGS-B"
    ).x
    return weights.tolist()


def _telling_inputs(make_up: sparse.csc_array, residuals: np.ndarray) -> np.ndarray:
    """The inputs whose means in the bags, `make_up` [bags, width], go with the ranks of the `residuals`."""
    bags = len(residuals)
    ranks = stats.chi2.ppf(stats.rankdata(residuals) / (bags + 1), 1)  # the scores of Klotz's test of scale
    ranks = (ranks - ranks.mean()) / (ranks.std() or 1)
    spread = make_up.power(2).sum(axis=0) - make_up.sum(axis=0) ** 2 / bags
    varies = spread > 1e-9
    scores = np.abs(ranks @ make_up) * varies / np.sqrt(np.maximum(spread, 1e-9))
    strongest = np.argsort(-scores, kind="stable")[:_MOST_INPUTS]
    return strongest[scores[strongest] > stats.norm.isf(_FALSE_ALARMS / 2 / max(varies.sum(), 1))]
