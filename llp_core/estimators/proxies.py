"""W for rows in memory, with clusters of the rows as proxies."""

from dataclasses import replace

import numpy as np

from llp_core.data.problem import Problem
from llp_core.models.predictor import Predictor
from llp_core.settings import DISTRIBUTIONS, PROXIES, SolveSettings
from llp_core.training.generalized import cluster_counts, moments_of
from llp_core.training.sources import InMemory
from llp_core.weights.proxies import Clusters


def with_distributions(problem: Problem, seed: int) -> tuple[Problem, np.ndarray]:
    """A single distribution is dealt into five. The numbers are `dealt_from`, as `moments_of` takes it."""
    totals = problem.totals
    dealt_from, distribution = np.unique(totals.distribution, return_inverse=True)
    if len(dealt_from) == 1:
        dealt_from = np.zeros(min(DISTRIBUTIONS, len(totals)), int)
        distribution = np.random.default_rng(seed).permutation(len(totals)) % len(dealt_from)
    return replace(problem, totals=replace(totals, distribution=distribution)), dealt_from


def solve_for_weights(
    problem: Problem, seed: int, start: Predictor | None = None
) -> tuple[Problem, np.ndarray]:
    """The problem with its distributions, and W. With a `start` to tune from, W is for the scaled bags."""
    from llp_core.weights.sdp import solve_weights  # loads cvxpy

    problem, dealt_from = with_distributions(problem, seed)
    source = InMemory(problem)
    counts = cluster_counts(source.split, Clusters.fit(problem.design, problem.weights, PROXIES, seed))
    return problem, solve_weights(moments_of(counts, source, start, seed, dealt_from), SolveSettings()).matrix
