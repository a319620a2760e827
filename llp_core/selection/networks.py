"""The method `auto` for networks, which are too far from linear to judge without refitting."""

from __future__ import annotations

import numpy as np

from llp_core.data.problem import Problem
from llp_core.methods import JOINT
from llp_core.models.network import Network
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.selection.auto import Choice, candidate_table
from llp_core.selection.errors import clearly_lower, errors_on

# Rising, because a network that a strong penalty has emptied does not grow back.
_STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0)
NETWORK_STEPS = 40
_FEWEST_JUDGING_BAGS = 5


def judging_bags(bags: int, seed: int) -> np.ndarray:
    """A mask of a fifth of so many `bags`, or of none if those would be too few to judge by."""
    fifth = bags // 5
    return np.random.default_rng(seed).permutation(bags) < fifth * (fifth >= _FEWEST_JUDGING_BAGS)


def choose_network(training: Problem, judging: Problem, start: Network, strength: float | None) -> Choice:
    """Follow a path of penalties. Take the strongest within a standard error of the best on `judging`."""
    objective, strengths = (
        Objective.of(JOINT, training.totals),
        _STRENGTHS if strength is None else (strength,),
    )
    penalties = [Penalty.of(strength, training.design.shape[1], training.ordered) for strength in strengths]
    networks = [start]
    for penalty in penalties:
        networks.append(
            fit_full_batch(training, objective, penalty, networks[-1], steps=NETWORK_STEPS).network
        )
    errors = np.array([errors_on(judging, network) for network in networks[1:]])
    least = errors[errors.mean(axis=1).argmin()]
    best = max(row for row, error in enumerate(errors) if not clearly_lower(least, error, margin=1))
    table = candidate_table([(JOINT, strength) for strength in strengths], errors, best)
    return Choice(JOINT, penalties[best], np.zeros(1), networks[best + 1], {"candidates": table})
