"""L-BFGS that takes a preconditioner, which SciPy's does not, and which saves most of the iterations."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from llp_core.errors import SolverError

Precondition = Callable[[np.ndarray], np.ndarray]
_MEMORY = 12
_NEAR = 100
_FIRST_STEP = 0.1
"""Before the first step only the preconditioner knows the curvature, so a smaller gain is needed to stop."""
_LONGEST_MOVE = 10.0
"""No weight moves further in a step, or than the largest weight. Far out, the tilts are slow to find."""
_REFRESH_AT = (4, 16, 64)


@dataclass
class Search:
    """All that the next step depends on, so that a search can be stored and resumed."""

    point: np.ndarray
    gradient: np.ndarray
    anchor: np.ndarray
    """The point at which the preconditioner was built."""
    values: list[float]
    """At the start, and after each step."""
    pairs: list[np.ndarray] = field(default_factory=list)
    """The latest moves, each stacked on its change in the gradient."""
    converged: bool = False


def minimise(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray | Search,
    preconditioner: Callable[[np.ndarray], Precondition],
    steps: int,
    tolerance: float,
    on_step: Callable[[Search], None] = lambda search: None,
    patience: int = 0,
) -> Search:
    """Stops once the next step, and the last `patience` steps on average, gain less than `tolerance`.

    `evaluate` gives a value and its gradient; `preconditioner` an approximate inverse Hessian at a point.
    """
    if not isinstance(search := start, Search):
        value, gradient = evaluate(search)
        if not np.isfinite(value):
            raise SolverError("The loss is not finite at the start. Look for huge values among the features.")
        search = Search(search, gradient, search, [value])
    precondition = preconditioner(search.anchor)
    while len(search.values) <= steps:
        direction = -_inverse_hessian(search.gradient, search.pairs, precondition)
        gain = -search.gradient @ direction
        if not np.isfinite(gain):
            raise SolverError("The gradient is not finite. Look for huge values among the features.")
        has_slowed = search.values[-1 - patience :][0] - search.values[-1] <= patience * tolerance
        if (
            gain < tolerance
            and has_slowed
            and (search.pairs or gain < tolerance * min(tolerance, _FIRST_STEP))
        ):
            return replace(search, converged=True)
        if len(search.values) - 1 in _REFRESH_AT and gain > 1000 * tolerance:
            search.anchor, precondition = search.point, preconditioner(search.point)
        longest = max(_LONGEST_MOVE, np.abs(search.point).max()) / np.abs(direction).max()
        for length in min(longest, 1) * 0.3 ** np.arange(12):
            value, gradient = evaluate(search.point + length * direction)
            if value <= search.values[-1] - 1e-4 * length * gain:
                break
        else:
            if search.pairs:  # the remembered curvature may be at fault
                search.pairs = []
                continue
            # Close to the minimum, a search fails for want of digits. Further off, it is a failure.
            return replace(search, converged=bool(np.isfinite(value) and gain < _NEAR * tolerance))
        pair = np.array([length * direction, gradient - search.gradient])
        if pair[0] @ pair[1] > 0:
            search.pairs = [*search.pairs[1 - _MEMORY :], pair]
        search.point, search.gradient = search.point + pair[0], gradient
        search.values.append(value)
        on_step(search)
    return search


def _inverse_hessian(gradient: np.ndarray, pairs: list[np.ndarray], precondition: Precondition) -> np.ndarray:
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
