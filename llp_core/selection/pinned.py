"""Rows whose label is given away by adding and subtracting the exact counts of overlapping bags."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from llp_core.data.parts import Lazily, Part, Parts, in_threads, team_sum
from llp_core.data.totals import Totals

_MOST_ENTRIES, _MOST_STEPS, _MOST_WORK = 10_000_000, 2000, 500_000_000
_PROBES, _NEARLY_ZERO, _TOLERANCE = 5, 0.015, 1e-6
"""One in four billion rows that the totals leave free is that near to 0 in all the probes."""
_FEW_BAGS_PER_ROW = 6
"""With more, a pass over the rows is cheaper than a product with the matrix of the bags' overlaps."""


def count_pinned_rows(totals: Totals, parts: Parts) -> int:
    """Rows in a bag of one class are not counted.

    A pinned row is 0 in every vector that the bags' sums cannot see, so a few random such vectors find them
    all. Bags that overlap in more than ten million pairs are not checked. Where the overlaps are many and
    tangled, the search stops early, and the count is too low.
    """
    exact = (totals.noise == 0) & (totals.arrived == 1) & (totals.low == totals.high).all(axis=1)
    pure = exact & (totals.histograms.max(axis=1) == totals.sizes) & (not totals.family.is_amount)
    if not (is_mixed := exact & ~pure).any():
        return 0

    def mixed_bags(number: int) -> sparse.csc_array:
        """Of a part's rows that no pure bag gives away."""
        rows = sparse.csc_array(parts.parts[number].membership, dtype=float, copy=True)
        rows.data *= is_mixed[rows.indices] & np.repeat(rows.T @ pure == 0, np.diff(rows.indptr))
        rows.eliminate_zeros()
        return rows

    def overlaps(number: int) -> sparse.csr_array:
        rows = mixed_bags(number)
        return sparse.triu(rows.tocsr() @ rows.T, format="csr")

    def unknown_rows(number: int) -> tuple[sparse.csc_array, np.ndarray]:
        """With the random vectors."""
        rows = mixed_bags(number)
        return rows, np.random.default_rng([parts.team.index, number]).normal(size=(rows.shape[1], _PROBES))

    unknown: Sequence[tuple[sparse.csc_array, np.ndarray]] = Lazily(unknown_rows, range(len(parts.parts)))
    entries, rows = parts.sum(
        lambda part: [np.int64(part.membership.size), np.int64(part.membership.shape[1])]
    )
    half = None
    if _FEW_BAGS_PER_ROW * rows < entries <= _MOST_ENTRIES:
        unknown = list(unknown)
    else:
        # How many rows two bags share. It is the largest thing in training, so only one half is kept.
        half = sparse.csr_array((len(totals), len(totals)))
        for own in in_threads(overlaps, range(len(parts.parts))):
            if (half := half + own).nnz > _MOST_ENTRIES:
                break
        if (entries := parts.team.sum(np.int64(half.nnz))) > _MOST_ENTRIES:
            return 0
        half = team_sum(parts.team, half)
    seen, sizes = parts.sum(lambda _, one: [one[0] @ one[1], one[0].sum(axis=1)], unknown)

    def shared(mix: np.ndarray) -> np.ndarray:
        if half is None:
            return parts.sum(lambda _, one: [one[0] @ (one[0].T @ mix)], unknown)[0]
        return half @ mix + half.T @ mix - sizes[:, None] * mix

    system = LinearOperator(
        (seen.size, seen.size),
        lambda flat: shared(flat.reshape(-1, _PROBES)).ravel(),
        dtype=float,
    )
    scaling = sparse.diags_array(np.repeat(1 / np.maximum(sizes, 1), _PROBES))
    steps = min(_MOST_STEPS, int(_MOST_WORK / max(entries, 1)))
    mix = cg(system, seen.ravel(), rtol=_TOLERANCE, maxiter=steps, M=scaling)[0].reshape(-1, _PROBES)

    def count(_: Part, one: tuple[sparse.csc_array, np.ndarray]) -> list[np.ndarray]:
        is_pinned = np.abs(one[1] - one[0].T @ mix).max(axis=1) < _NEARLY_ZERO
        return [np.sum(is_pinned & (np.diff(one[0].indptr) > 0))]

    return int(parts.sum(count, unknown)[0])
