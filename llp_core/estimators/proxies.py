"""W for rows in memory, with clusters of the rows as proxies."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans

from llp_core.arrays import Matrix, dense
from llp_core.data.problem import Problem
from llp_core.settings import SolveSettings
from llp_core.weights.moments import MomentSums

_PROXIES = 50
_DISTRIBUTIONS = 5


def solve_for_weights(problem: Problem, seed: int) -> tuple[Problem, np.ndarray]:
    """W, and the problem that it is for: a single distribution is first cut into five."""
    from llp_core.weights.sdp import solve_weights  # loads cvxpy

    design, totals = problem.design, problem.totals
    distribution = np.unique(totals.distribution, return_inverse=True)[1]
    if not distribution.any():
        distribution = np.random.default_rng(seed).permutation(len(totals)) % _DISTRIBUTIONS
    if not isinstance(design, np.ndarray):  # scikit-learn takes only 32-bit indices
        design = sparse.csr_array((design.data, *sparse.safely_cast_index_arrays(design)), design.shape)
    clusters = _clusters(design, problem.weights, seed)
    indicators = sparse.eye_array(_PROXIES, format="csr")[clusters]
    proxy_counts = dense(problem.weighted(np.ones(len(clusters))) @ indicators)
    sums = MomentSums.of(proxy_counts[:, proxy_counts.any(axis=0)], distribution, distribution.max() + 1)
    weights = solve_weights(sums.finish(), SolveSettings())
    return replace(problem, totals=replace(totals, distribution=distribution)), weights.matrix


def _clusters(design: Matrix, weights: np.ndarray | None, seed: int) -> np.ndarray:
    """Like rows are merged first, so that repeating a row and weighting it give the same clusters."""
    rows = np.arange(design.shape[0]) if weights is None else np.flatnonzero(weights)
    kinds = pd.factorize((design @ np.random.default_rng(0).normal(size=design.shape[1]))[rows].round(9))[0]
    distinct = design[rows[np.unique(kinds, return_index=True)[1]]]
    k_means = MiniBatchKMeans(min(_PROXIES, distinct.shape[0]), n_init=1, max_iter=10, random_state=seed)
    masses = np.bincount(kinds, None if weights is None else weights[rows])
    return k_means.fit(distinct, sample_weight=masses).predict(design)
