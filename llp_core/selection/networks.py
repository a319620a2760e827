"""The method `auto` for networks, which are too far from linear to judge without refitting."""

from __future__ import annotations

import numpy as np

from llp_core.data.problem import Problem
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, chances
from llp_core.objectives.methods import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.selection.auto import Choice
from llp_core.selection.errors import bag_errors
from llp_core.training.full_batch import fit_full_batch

# Rising, because a network that a strong penalty has emptied does not grow back.
_STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0)
_STEPS = 40


def split_bags(bags: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions to train on, and a fifth to judge by. With under five bags, all serve for both."""
    order = np.random.default_rng(seed).permutation(bags)
    return (np.sort(order[bags // 5 :]), np.sort(order[: bags // 5])) if bags >= 5 else (order, order)


def choose_network(problem: Problem, start: Network, strength: float | None, seed: int) -> Choice:
    """Follow a path of penalties, and take the one that best predicts held-out bags."""
    training, judging = (problem.take(bags).covered() for bags in split_bags(len(problem.totals), seed))
    objective = Objective.of("joint", training.totals)
    strengths = _STRENGTHS if strength is None else (strength,)
    penalties = [Penalty.of(strength, problem.design.shape[1], problem.ordered) for strength in strengths]
    networks, errors = [start], []
    for penalty in penalties:
        networks.append(fit_full_batch(training, objective, penalty, networks[-1], steps=_STEPS).network)
        sums = judging.membership @ chances(NUMPY, networks[-1].layers(judging.design)[-1])
        errors.append(float(bag_errors(judging.totals, sums).mean()))
    best = int(np.argmin(errors))
    table = [
        {"method": "joint", "penalty": strength, "held_out_error": error, "chosen": row == best}
        for row, (strength, error) in enumerate(zip(strengths, errors, strict=True))
    ]
    return Choice("joint", penalties[best], np.zeros(1), networks[best + 1], {"candidates": table})
