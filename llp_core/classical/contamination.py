"""LMMCM, from "Learning from Label Proportions: A Mutual Contamination Framework" (Scott and Zhang, 2020)."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from llp_core.classical.base import ClassicalClassifier, averaging, check_positive, pooled_prior, proportions
from llp_core.classical.objective import Linear, MeanOperatorLoss
from llp_core.classical.selection import choose_penalty
from llp_core.data.problem import Problem
from llp_core.errors import InputError


def contamination_objective(problem: Problem) -> MeanOperatorLoss:
    """An unbiased estimate of the balanced log loss, with a total weight of one for each row.

    The lowest proportion is paired with the highest, and so on; an odd bag out is the middle one. With g the
    partner's proportion and d the bag's own minus g, a row costs ((1 - g) l(+1) - g l(-1)) / d, times d^2.
    """
    rates = proportions(problem.totals)[:, 1]
    order = np.argsort(rates, kind="stable")
    partners = rates[order[::-1]][np.argsort(order)]
    gaps = rates - partners
    if np.abs(gaps).max() < 1e-9:
        raise InputError(
            f"Every bag has the proportion {rates[0]:.3g}, and LMMCM needs bags that differ. Use joint."
        )
    scaled = gaps * problem.design.shape[0] / np.sum(gaps**2)
    to_rows = averaging(problem).T
    return MeanOperatorLoss.of_targets(
        problem.design, to_rows @ (scaled * (1 - 2 * partners)), to_rows @ (scaled * (1 - partners))
    )


class MutualContamination(ClassicalClassifier):
    """Treats pairs of bags as noisy samples of the two classes, then fits the intercept to the bags' rate.

    Args:
        penalty: On the summed log loss. Unset: chosen by the estimated log loss of held-out rows.
        kernel: `linear`, or `rbf` for a Gaussian kernel of `width` median distances.
    """

    is_binary = True

    def __init__(
        self, penalty: float | None = None, kernel: str = "linear", width: float = 0.5, random_state: int = 0
    ) -> None:
        self.penalty = penalty
        self.kernel = kernel
        self.width = width
        self.random_state = random_state

    def _learn(self, problem: Problem, rng: np.random.Generator) -> Linear:
        check_positive(penalty=self.penalty)
        objective = contamination_objective(problem)
        self.penalty_ = self.penalty or choose_penalty(problem, contamination_objective, "l2", rng)
        model = objective.minimise(self.penalty_)
        logits, weights = model.logits(problem.design)[:, 0], problem.membership.sum(axis=0)
        rate, reach = pooled_prior(problem.totals)[1], np.abs(logits).max() + 40
        shift = optimize.brentq(
            lambda by: np.average(special.expit(logits + by), weights=weights) - rate, -reach, reach
        )
        return replace(model, intercept=model.intercept + shift)
