"""The method `auto` for networks, which are too far from linear to judge without refitting."""

from __future__ import annotations

import numpy as np

from llp_core.data.problem import Problem
from llp_core.methods import JOINT
from llp_core.models.predictor import Predictor
from llp_core.objectives.losses import objective_of
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.full_batch import fit_full_batch
from llp_core.optimisers.progress import Solution
from llp_core.selection.auto import Candidate, Choice
from llp_core.selection.errors import clearly_lower, errors_on
from llp_core.selection.held_out import held_out_errors

# Rising, because a network that a strong penalty has emptied does not grow back.
_STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0)
_STEPS = 40
NETWORK_ROWS = 30_000
"""The penalties are tried on a sample of this many rows."""


def improved(problem: Problem, objective: Objective, penalty: Penalty, predictor: Predictor) -> Solution:
    """The network after a few more steps. A network is stopped, not run to a minimum."""
    return fit_full_batch(problem, objective, penalty, predictor, steps=_STEPS, tolerance=0.05)


def beats(predictor: Predictor, rival: Predictor, problem: Problem, held_out: np.ndarray) -> bool:
    """Clearly, on the bags of that mask, which neither was fitted to."""
    ours, theirs = (held_out_errors(problem.scored(one.logits), held_out) for one in (predictor, rival))
    return clearly_lower(ours, theirs)


def choose_network(training: Problem, judging: Problem, start: Predictor, strength: float | None) -> Choice:
    """Follow a path of penalties. Take the strongest within a standard error of the best on `judging`."""
    objective, strengths = (
        objective_of(JOINT, training.totals),
        _STRENGTHS if strength is None else (strength,),
    )
    penalties = [Penalty.of(strength, training.design.shape[1], training.ordered) for strength in strengths]
    networks, errors = [start], np.zeros((0, len(judging.totals)))
    for penalty in penalties:
        networks.append(improved(training, objective, penalty, networks[-1]).predictor)
        errors = np.vstack([errors, errors_on(judging, networks[-1])])
        if clearly_lower(errors[errors.mean(axis=1).argmin()], errors[-1]):
            break
    least = errors[errors.mean(axis=1).argmin()]
    best = max(row for row, error in enumerate(errors) if not clearly_lower(least, error, margin=1))
    table = [
        Candidate(
            method=JOINT, penalty=strengths[row], held_out_error=float(error.mean()), chosen=row == best
        )
        for row, error in enumerate(errors)
    ]
    return Choice(JOINT, penalties[best], np.zeros(1), networks[best + 1], {"candidates": table})
