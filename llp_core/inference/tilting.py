"""The subgroups' totals once the predictions are made to agree with every bag's total.

Each bag adds one tilt to its rows' logits. Newton's method finds the tilts, with one pass over the rows for
each step.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from llp_core.families import Family
from llp_core.inference.blocks import block_diagonal, diagonals, inverses, plus_diagonal, sum_blocks
from llp_core.inference.bounds import label_range
from llp_core.inference.observed import Observed
from llp_core.inference.sums import Chunk

_MOST_STEPS = 40
_CG_STEPS = 100


def tilted_totals(
    chunks: Iterable[Chunk],
    family: Family,
    observed: Observed,
    shifts: np.ndarray,
    subgroups: int,
    overlap: bool,
    tolerance: float,
) -> np.ndarray:
    """[subgroups, outputs].

    Args:
        chunks: All the rows. They are read several times.
        shifts: [bags, 1]: the variance of each bag's shift. The larger, the more a noisy total is believed.
        tolerance: The last step is the one that starts with every total met to about this, in logits.
    """
    # Half the miss, added to the curvature, keeps a step under 2 and leaves a short one as it is. A mean
    # that has no limit is linear in its logit, and takes the whole step.
    damping = np.isfinite(label_range(family)[0]) / 2
    tilts, noise, allowed = np.zeros_like(observed.values), None, None
    for _ in range(_MOST_STEPS):
        predicted, derivatives, shared = _bag_sums(chunks, tilts, overlap)
        if noise is None:
            variances = diagonals(derivatives)
            noise, allowed = observed.noise / (1 + shifts * variances), tolerance * (variances + 1)
        misses = observed.values - predicted - noise * tilts
        tilts = tilts + _solve(derivatives, shared, noise + damping * np.abs(misses), misses)
        if (np.abs(misses) < allowed).all():
            break
    parts = (chunk.indicators(subgroups) @ _tilted(chunk, tilts).predicted for chunk in chunks)
    return sum(parts, np.zeros((subgroups, tilts.shape[1])))


def _tilted(chunk: Chunk, tilts: np.ndarray) -> Chunk:
    return replace(chunk, logits=chunk.logits + chunk.membership.T @ tilts)


def _bag_sums(
    chunks: Iterable[Chunk], tilts: np.ndarray, overlap: bool
) -> tuple[np.ndarray, np.ndarray, sparse.csr_array | None]:
    predicted, derivatives, shared = np.zeros_like(tilts), np.zeros((*tilts.shape, tilts.shape[1])), None
    for chunk in chunks:
        tilted = _tilted(chunk, tilts)
        predicted += chunk.membership @ tilted.predicted
        derivatives += sum_blocks(chunk.membership, tilted.derivatives)
        if overlap:
            part = tilted.shared_with_bags(chunk.membership)
            shared = part if shared is None else shared + part
    return predicted, derivatives, shared


def _solve(
    derivatives: np.ndarray, shared: sparse.csr_array | None, added: np.ndarray, target: np.ndarray
) -> np.ndarray:
    alone = inverses(plus_diagonal(derivatives, added))
    if shared is None:
        return np.einsum("gkl,gl->gk", alone, target)
    system = shared + sparse.diags_array(added.ravel())
    step, _ = cg(system, target.ravel(), rtol=1e-4, maxiter=_CG_STEPS, M=block_diagonal(alone))
    return step.reshape(target.shape)
