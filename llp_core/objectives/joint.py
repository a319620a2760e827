"""The joint likelihood of overlapping bags, as `likelihood` derives it, over rows that come in parts."""

from collections.abc import Sequence

import numpy as np

from llp_core.arrays import NUMPY
from llp_core.data.parts import Part, Parts
from llp_core.data.totals import Totals
from llp_core.objectives.likelihood import count_gain, peak, peak_gradient
from llp_core.objectives.stand_ins import StandIns
from llp_core.objectives.tilts import TiltedRows, solve_tilts

_ROUGH_FRACTION = 0.1


class JointLoss:
    """-log P(all that was published). The tilts are found to within `tolerance` deviations of each count.

    A `rough` loss only follows the logits: each call removes most of what the tilts then miss. Its error thus
    shrinks with the optimiser's steps.
    """

    def __init__(self, parts: Parts, totals: Totals, tolerance: float = 1e-4, rough: bool = False) -> None:
        self.rows, self._stand_ins = TiltedRows(parts, [], totals.family), StandIns.of(totals)
        self._tolerance, self._fraction = tolerance, _ROUGH_FRACTION * rough
        self.guesses = list(np.zeros((2, *totals.low.shape)))
        """The last call's tilts and the peak term's response to them, from which the next call starts."""

    def __call__(self, logits: Sequence[np.ndarray]) -> tuple[float, Sequence[np.ndarray]]:
        """The loss, and its gradient in each part's logits for each unit of a row's weight."""
        self.rows.logits, family, weight = logits, self.rows.family, self._stand_ins.peak_weight
        dual, local = solve_tilts(
            self.rows, self._stand_ins, self.guesses[0], self._tolerance, fraction=self._fraction
        )
        offset, by_tilt = local.correction(dual.variances)
        height, by_variance = (weight * one for one in peak(NUMPY, dual.variances + dual.counts.noise))
        # The best tilts depend on the logits: they cancel any change in a bag's sums. Subtract that part.
        by_tilt += dual.summed(
            lambda part, means: part.total(peak_gradient(NUMPY, family, means, part.spread(by_variance)))
        )
        response = dual.solve(by_tilt, max(self._tolerance, self._fraction / 2), start=self.guesses[1])
        self.guesses = [dual.tilts, response]

        def of_part(part: Part, plain: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            gains = family.cumulant(NUMPY, plain + part.spread(dual.tilts)) - family.cumulant(NUMPY, plain)
            of_peak = peak_gradient(NUMPY, family, means, part.spread(by_variance), part.spread(-response))
            return family.mean(NUMPY, plain) - means + of_peak, [np.sum(part.weights * gains)]

        gradients, (gain,) = self.rows.parts.map_and_sum(of_part, logits, dual.means)
        # What the tilts still lack would raise the dual, and move the peak term.
        offset += np.sum(dual.miss * (dual.own_steps / 2 + response))
        return count_gain(dual.counts, dual.tilts).sum() - gain + height.sum() + offset, gradients
