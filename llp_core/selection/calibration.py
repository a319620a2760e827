"""Matching a model's overall level to the totals."""

import numpy as np
from scipy import sparse

from llp_core.data.totals import Totals
from llp_core.objectives.batch import NUMPY, chances


def intercept_shift(logits: np.ndarray, membership: sparse.csr_array, totals: Totals) -> np.ndarray:
    """[outputs]: added to `logits`, it makes the bags' residuals sum to zero. Noisy counts weigh less."""
    chance = totals.sizes * np.mean(totals.rate * (1 - totals.rate))
    trust = chance / (chance + totals.noise)
    row_trust = membership.T @ trust
    shift = np.zeros(totals.outputs)
    for _ in range(50):
        shares = chances(NUMPY, logits + shift)
        sums = membership @ shares
        missing = trust @ (np.clip(sums, totals.low, totals.high) - sums)
        # Half steps where classes compete, since each one's own slope then understates the response.
        step = missing / (row_trust @ (shares * (1 - shares)) + 1e-3) / min(totals.outputs, 2)
        shift += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-5:
            break
    return shift
