"""What is believed of the features' effects before any total is seen."""

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix
from llp_core.data.totals import Totals
from llp_core.objectives.penalty import Penalty

_WEAKEST_PENALTY = 0.01
_INTERCEPT_DEVIATION = 10.0
_MOST_EFFECTS, _LEAST_EFFECTS = 2000, 64
_MOST_PRODUCTS = 5e9


def most_effects(bags: int, outputs: int) -> int:
    """How many effects, each with a value for every output, can be weighed jointly in seconds."""
    affordable = np.clip(np.sqrt(_MOST_PRODUCTS / (bags * outputs)), _LEAST_EFFECTS, _MOST_EFFECTS)
    return max(int(affordable) // outputs, 2)


def effect_basis(penalty: Penalty, totals: Totals, sample: Matrix) -> sparse.csr_array:
    """[width + 1, effects]: it turns standard normal effects into the features' weights and the intercept.

    A very wide model keeps the effects that move the logits most, in a `sample` of the design's rows.
    """
    if penalty.strength < _WEAKEST_PENALTY:
        penalty = Penalty.of(_WEAKEST_PENALTY, len(penalty.ridge), penalty.ordered)
    # The log odds of two among many classes have twice the variance of one weight. A lone output gets the
    # same, which also allows for its penalty having been tuned on these very totals.
    root = penalty.root() * (np.sqrt(2) if totals.outputs == 1 else 1)
    most = most_effects(len(totals), totals.outputs) - 1
    if root.shape[1] > most:
        influence = (sparse.csr_array(sample) @ root).power(2).sum(axis=0)
        root = root[:, np.sort(np.argsort(-influence, kind="stable")[:most])]
    return sparse.csr_array(sparse.block_diag([root, [[_INTERCEPT_DEVIATION]]], "csr"))
