"""L-BFGS that takes a preconditioner, which SciPy's does not, and which saves most of the iterations."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from llp_core.errors import SolverError

Precondition = Callable[[np.ndarray], np.ndarray]
_MEMORY = 12
_NEAR = 100
_REFRESH_AT = (4, 16, 64)


@dataclass(frozen=True)
class Minimum:
    point: np.ndarray
    values: list[float]
    """At the start, and after each step."""
    converged: bool


def minimise(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    point: np.ndarray,
    preconditioner: Callable[[np.ndarray], Precondition],
    steps: int,
    tolerance: float,
) -> Minimum:
    """Stop when a step is expected to gain less than `tolerance`.

    `evaluate` gives a value and its gradient; `preconditioner` an approximate inverse Hessian at a point.
    """
    value, gradient = evaluate(point)
    if not np.isfinite(value):
        raise SolverError("The loss is not finite at the start. Look for huge values among the features.")
    values, precondition = [value], preconditioner(point)
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    for step in range(steps):
        direction = -_inverse_hessian(gradient, pairs, precondition)
        gain = -gradient @ direction
        if not np.isfinite(gain):
            raise SolverError("The gradient is not finite. Look for huge values among the features.")
        if gain < tolerance and (pairs or gain < tolerance**2):
            return Minimum(point, values, converged=True)
        if step in _REFRESH_AT and gain > 1000 * tolerance:
            precondition = preconditioner(point)
        for length in 0.3 ** np.arange(12):
            trial, trial_gradient = evaluate(point + length * direction)
            if trial <= value - 1e-4 * length * gain:
                break
        else:
            if pairs:  # the remembered curvature may be at fault
                pairs.clear()
                continue
            # Close to the minimum, a search fails for want of digits. Further off, it is a failure.
            return Minimum(point, values, converged=bool(np.isfinite(trial) and gain < _NEAR * tolerance))
        move, change = length * direction, trial_gradient - gradient
        if move @ change > 0:
            pairs.append((move, change))
        point, value, gradient = point + move, trial, trial_gradient
        values.append(value)
    return Minimum(point, values, converged=False)


def _inverse_hessian(
    gradient: np.ndarray, pairs: deque[tuple[np.ndarray, np.ndarray]], precondition: Precondition
) -> np.ndarray:
    coefficients = []
    for move, change in reversed(pairs):
        coefficients.append(move @ gradient / (move @ change))
        gradient = gradient - coefficients[-1] * change
    direction = precondition(gradient)
    if pairs:
        move, change = pairs[-1]
        direction = direction * (move @ change / (change @ precondition(change)))
    for (move, change), coefficient in zip(pairs, reversed(coefficients), strict=True):
        direction = direction + (coefficient - change @ direction / (move @ change)) * move
    return direction
