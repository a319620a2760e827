"""A model's predictions beside the stored totals: their sums, and the tilts that make the two agree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from llp_core.data.loading import bags_of
from llp_core.data.problem import Matrix, membership_of
from llp_core.data.stored import StoredBags
from llp_core.data.totals import Totals
from llp_core.models.network import Network
from llp_core.objectives.batch import NUMPY, Counts, chances
from llp_core.objectives.tilts import Chunks, Dual, solve_tilts

_EXACT_NOISE = 1e-4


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


def unexplained(
    stored: StoredBags, totals: Totals, network: Network, start: np.ndarray
) -> tuple[Totals, np.ndarray]:
    """`totals` less what the tilts of overlapping bags explain, and all the tilts, improved from `start`.

    A bag that is fitted alone to what is left takes the tilt that it has in the joint likelihood. So the
    joint likelihood can be trained from whole bags, as the other losses are.
    """
    training = np.flatnonzero(~stored.held_out)
    counts = Counts.of(totals.take(training))
    tilts, explained = np.zeros((2, *totals.low.shape))
    with TemporaryFile() as file:
        chunks = _spill(stored, network, training, file)
        dual = solve_tilts(chunks, counts, start[training], tolerance=0.02, steps=4, passes=8)
        tilts[training], explained[training] = dual.tilts, dual.sums - _sums_alone(dual)
    return replace(totals, low=totals.low - explained, high=totals.high - explained), tilts


def _sums_alone(dual: Dual) -> np.ndarray:
    """Each bag's sums under its own tilt only."""
    sums = np.zeros_like(dual.sums)
    for logits, membership in dual.chunks.parts:
        bags, rows = membership.nonzero()
        sums += NUMPY.segment_sum(chances(NUMPY, logits[rows] + dual.tilts[bags]), bags, len(sums))
    return sums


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
            yield np.load(self.file), membership_of(np.load(self.file), self.bags)


def _spill(stored: StoredBags, network: Network, kept: np.ndarray, file: IO[bytes]) -> Chunks:
    positions = np.full(len(stored.totals) + 1, -1, np.int32)  # the last entry serves the padding, -1
    positions[kept] = np.arange(len(kept))
    parts = 0
    for logits, bags in _score(stored, network):
        np.save(file, logits)
        np.save(file, positions[bags])
        parts += 1
    return Chunks(_Spilled(file, parts, len(kept)), stored.overlap > 1)
