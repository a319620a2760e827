"""The subgroups' totals once the predictions are made to agree with every bag's total."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from llp_core.arrays import one_hot
from llp_core.data.parts import Lazily, Part, Parts, Shelf
from llp_core.data.totals import Totals
from llp_core.inference.observed import Observed
from llp_core.linearisation.sums import Chunk
from llp_core.objectives.batch import Counts
from llp_core.objectives.tilts import Dual, TiltedRows

MANY_ROWS = 500_000
"""Past this many, a pass costs enough to stop early."""
_TOLERANCE, _STEPS, _PASSES = 1e-3, 40, 100
_FEW_STEPS, _FEW_PASSES = 3, 8


@dataclass(frozen=True)
class OwnRows:
    """The rows that the totals count, without their features."""

    parts: Parts
    scored: Shelf[tuple[np.ndarray, np.ndarray]]
    """For each part, the rows' logits and their subgroups."""
    rows: int

    @staticmethod
    def of(chunks: Iterable[Chunk], overlap: bool) -> "OwnRows":
        parts, scored, rows = Shelf[Part](), Shelf[tuple[np.ndarray, np.ndarray]](), 0
        for chunk in chunks:
            parts.append(Part(chunk.membership.astype(np.int8), chunk.weights[:, None]))
            scored.append((chunk.logits, chunk.subgroups))
            rows += len(chunk.weights)
        return OwnRows(Parts(parts, overlap), scored, rows)

    def tilted_totals(
        self, totals: Totals, observed: Observed, subgroups: int, logits: np.ndarray | None = None
    ) -> np.ndarray:
        """[subgroups, outputs]. If `logits` [1, outputs] are given, every row starts from those."""
        plain = Lazily(lambda one: one[0] if logits is None else 0 * one[0] + logits, self.scored)
        counts = Counts(totals.sizes[:, None], observed.values, observed.values, observed.noise)
        dual = Dual.at(TiltedRows(self.parts, plain, totals.family), counts, 0 * observed.values)
        # The more that bags shift, the more a noisy total is believed.
        trust = observed.fractions + observed.shifts.likeliest[totals.grouping, None] * dual.variances
        dual = replace(dual, counts=counts._replace(noise=observed.noise / trust))
        steps, passes = (_FEW_STEPS, _FEW_PASSES) if self.rows > MANY_ROWS else (_STEPS, _PASSES)
        for _ in range(steps):
            if dual.errors.max() < _TOLERANCE or (better := dual.improved(passes)) is None:
                break
            dual = better

        def of_part(part: Part, means: np.ndarray, scored: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
            # Rows that no subgroup asks about have the next number.
            return [one_hot(scored[1][:, None], subgroups + 1).T @ (part.weights * means)]

        return self.parts.sum(of_part, dual.means, self.scored)[0][:-1]
