"""Mean Map, from "Estimating Labels from Label Proportions" (Quadrianto, Smola, Caetano and Le)."""

from collections.abc import Sequence

import numpy as np

from llp_core.classical.base import (
    ClassicalClassifier,
    check_choice,
    check_positive,
    mean_map_targets,
)
from llp_core.classical.objective import Linear, MeanOperatorLoss, Norm
from llp_core.classical.selection import choose_penalty
from llp_core.data.problem import Problem


def mean_map_objective(problem: Problem) -> MeanOperatorLoss:
    targets = mean_map_targets(problem)[:, -problem.totals.outputs :]
    return MeanOperatorLoss.of_targets(problem.design, problem.membership.sum(axis=0), targets)


class MeanMap(ClassicalClassifier):
    """Class means by least squares from the bags' means, and then a convex logistic fit to them.

    It assumes that a class's rows look the same in every bag. Any number of classes.

    Args:
        penalty: On the summed log loss. Unset: chosen by the estimated log loss of held-out rows.
        kernel: `linear`, or `rbf` for a Gaussian kernel of `width` median distances.
        norm: Of the penalty: `l2`, or `l1` for a sparse model.
        prior: The classes' proportions among the rows to be scored. Unset: their proportions in the bags.
    """

    def __init__(
        self,
        penalty: float | None = None,
        kernel: str = "linear",
        width: float = 1.0,
        norm: Norm = "l2",
        prior: Sequence[float] | None = None,
        random_state: int = 0,
    ) -> None:
        self.penalty = penalty
        self.kernel = kernel
        self.width = width
        self.norm = norm
        self.prior = prior
        self.random_state = random_state

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Linear:
        check_choice("norm", self.norm, "l2", "l1")
        check_positive(penalty=self.penalty)
        objective = mean_map_objective(problem)
        self.penalty_ = self.penalty or choose_penalty(problem, mean_map_objective, self.norm, rng)
        return objective.minimise(self.penalty_, self.norm)
