"""From a problem in memory and the settings to a finished model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from llp_core.data.problem import Problem
from llp_core.models.network import Network
from llp_core.objectives.methods import DEFAULT_PENALTY, Objective
from llp_core.objectives.penalty import Penalty
from llp_core.selection.auto import Choice, choose_linear
from llp_core.selection.calibration import calibrate
from llp_core.selection.networks import choose_network
from llp_core.settings import TrainSettings
from llp_core.training.full_batch import Solution, fit_full_batch


@dataclass(frozen=True)
class Fitted:
    network: Network
    summary: dict[str, Any]
    """What was done, as JSON values."""
    warnings: list[str]

    @staticmethod
    def of(solution: Solution, method: str, penalty: Penalty, rows: int) -> Fitted:
        history = [{"epoch": step, "loss": loss} for step, loss in enumerate(solution.losses)]
        steps = len(history) - 1
        summary = {
            "method": method,
            "penalty": penalty.strength,
            "optimiser": "full batch",
            "history": history,
        }
        # A network is stopped, not run to a minimum.
        settled = solution.converged or len(solution.network.kernels) > 1
        warnings = [] if settled else [f"The fit had not converged after {steps} steps. Raise the penalty."]
        return Fitted(
            solution.network, summary | {"steps": steps, "rows_seen": rows * len(history)}, warnings
        )


def stated_penalty(train: TrainSettings, width: int, ordered: tuple[tuple[int, int], ...]) -> Penalty:
    return Penalty.of(DEFAULT_PENALTY if train.penalty is None else train.penalty, width, ordered)


def choose(problem: Problem, start: Network, train: TrainSettings, seed: int) -> Choice:
    return (choose_network if len(start.kernels) > 1 else choose_linear)(problem, start, train.penalty, seed)


def fit_problem(
    problem: Problem, start: Network, train: TrainSettings, weights: np.ndarray | None, seed: int
) -> Fitted:
    fitted_to = problem = problem.covered()
    method: str = train.method
    penalty, summary = stated_penalty(train, problem.design.shape[1], problem.ordered), {}
    if train.method == "auto":
        choice = choose(problem, start, train, seed)
        method, penalty, start, summary = choice.method, choice.penalty, choice.network, choice.summary
        fitted_to = choice.widened(problem)
    solution = fit_full_batch(fitted_to, Objective.of(method, problem.totals, weights), penalty, start, seed)
    fitted = Fitted.of(solution, method, penalty, problem.design.shape[0])
    if method == "supervised":
        return fitted
    logits = fitted.network.layers(problem.design)[-1]
    shift, slope = calibrate(logits, problem.membership, problem.totals)
    summary |= fitted.summary | {"calibration": {"shift": shift.tolist(), "slope": slope}}
    return Fitted(fitted.network.rescaled(shift, slope), summary, fitted.warnings)
