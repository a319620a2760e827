"""Discriminative sorting, a baseline of "Estimating Labels from Label Proportions"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from llp_core.classical.base import (
    ClassicalClassifier,
    check_positive,
    mean_map_targets,
    pooled_prior,
    proportions,
)
from llp_core.classical.objective import Linear, MeanOperatorLoss
from llp_core.classical.selection import choose_penalty
from llp_core.data.problem import Problem
from llp_core.data.totals import Totals


class DiscriminativeSorting(ClassicalClassifier):
    """Learns to tell the bags of above-average proportion from the rest, and sorts rows by that score.

    The threshold makes the proportion of positive rows equal the prior. The scores are not calibrated.
    """

    is_binary = True

    def __init__(
        self,
        penalty: float | None = None,
        kernel: str = "rbf",
        width: float = 1.0,
        prior: Sequence[float] | None = None,
        random_state: int = 0,
    ) -> None:
        self.penalty = penalty
        self.kernel = kernel
        self.width = width
        self.prior = prior
        self.random_state = random_state

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Linear:
        check_positive(penalty=self.penalty)
        mixtures, sizes = proportions(problem.totals), problem.totals.sizes
        targets = mean_map_targets(problem)
        masses = targets / targets.sum(axis=0) @ self.prior_  # the rows, reweighted to the prior
        richer = mixtures[:, 1] > pooled_prior(problem.totals)[1]
        sides = replace(problem, totals=Totals.exact(sizes, (sizes * richer)[:, None]))
        self.penalty_ = self.penalty or choose_penalty(sides, _side_objective, "l2", rng)
        model = _side_objective(sides).minimise(self.penalty_)
        scores = model.logits(problem.design)[:, 0]
        order = np.argsort(scores)
        threshold = scores[order[np.argmax(np.cumsum(masses[order]) >= self.prior_[0])]]
        return replace(model, intercept=model.intercept - threshold - self.shift_)


def _side_objective(sides: Problem) -> MeanOperatorLoss:
    targets = sides.membership.T @ proportions(sides.totals)[:, 1]
    return MeanOperatorLoss.of_targets(sides.design, sides.membership.sum(axis=0), targets)
