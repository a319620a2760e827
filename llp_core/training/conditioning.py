"""A model's predictions beside the stored totals: their sums, and the tilts that make the two agree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from scipy import sparse

from llp_core.data.loading import bags_of
from llp_core.data.problem import Matrix, membership_of
from llp_core.data.stored import StoredBags
from llp_core.data.totals import Totals
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, Counts, chances, through_link
from llp_core.objectives.tilts import Chunks, Dual, solve_tilts

_EXACT_NOISE = 1e-4
_PASSES = 8


def bag_sums(stored: StoredBags, network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Every bag's predicted counts and their variances, each [bags, outputs]. Held-out bags too."""
    sums, variances = np.zeros((2, *stored.totals.low.shape))
    for logits, bags in _score(stored, network):
        membership, shares = membership_of(bags, len(sums)), chances(NUMPY, logits.astype(np.float64))
        sums += membership @ shares
        variances += membership @ (shares * (1 - shares))
    return sums, variances


def condition(stored: StoredBags, network: Network) -> np.ndarray:
    """Tilts [bags, outputs]. Adding its bags' tilts to each row's logits makes the scores meet the totals.

    All totals count, held out or not. A noisy one is met as nearly as its noise warrants.
    """
    counts = Counts.of(stored.totals, floor=_EXACT_NOISE)
    with TemporaryFile() as file:
        chunks = _spill(stored, network, np.arange(len(stored.totals)), file)
        return solve_tilts(chunks, counts, np.zeros_like(counts.low), tolerance=1e-3).tilts


def unexplained(stored: StoredBags, network: Network) -> Totals:
    """The totals less what the tilts of other, overlapping bags explain, to first order.

    A bag that is fitted alone to what is left takes the tilt that it has in the joint likelihood. So the
    joint likelihood can be trained from whole bags, as the other losses are.
    """
    totals, training = stored.totals, np.flatnonzero(~stored.held_out)
    counts = Counts.of(totals.take(training))
    explained = np.zeros_like(totals.low)
    with TemporaryFile() as file:
        chunks = _spill(stored, network, training, file)
        tilts = Dual.at(chunks, counts, np.zeros_like(counts.low)).newton_step(_PASSES)
        tilts = np.clip(tilts, -counts.bound, counts.bound)
        for logits, membership in chunks.parts:
            entries = sparse.coo_array(membership)
            others = (membership.T @ tilts)[entries.col] - tilts[entries.row]
            changes = through_link(NUMPY, chances(NUMPY, logits)[entries.col], others)
            explained[training] += NUMPY.segment_sum(changes, entries.row, len(training))
    # A count that was possible stays so.
    least, most = np.minimum(totals.low, 0), np.maximum(totals.high, totals.sizes[:, None])
    low, high = (np.clip(end - explained, least, most) for end in (totals.low, totals.high))
    return replace(totals, low=low, high=high)


def _score(stored: StoredBags, network: Network) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for rows in stored.read(stored.row_files):
        yield network.logits(rows.features, stored.space), bags_of(rows)


@dataclass(frozen=True)
class _Spilled:
    """Logits and memberships on disk, so that further passes need not score the rows again."""

    file: IO[bytes]
    parts: int
    bags: int

    def __iter__(self) -> Iterator[tuple[np.ndarray, Matrix]]:
        self.file.seek(0)
        for _ in range(self.parts):
            logits, bags, starts = (np.load(self.file) for _ in range(3))
            yield logits, sparse.csc_array((np.ones(len(bags)), bags, starts), (self.bags, len(logits)))


def _spill(stored: StoredBags, network: Network, kept: np.ndarray, file: IO[bytes]) -> Chunks:
    positions = np.full(len(stored.totals) + 1, -1, np.int32)  # the last entry serves the padding, -1
    positions[kept] = np.arange(len(kept))
    parts = 0
    for logits, bags in _score(stored, network):
        membership = membership_of(positions[bags], len(kept))
        for array in (logits, membership.indices, membership.indptr):
            np.save(file, array)
        parts += 1
    return Chunks(_Spilled(file, parts, len(kept)), stored.overlap > 1)
