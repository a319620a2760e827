"""The difference between the features' effects within bags and between them.

Totals show how the rate varies between bags, and a subgroup's rate depends on the effects within them. So the
bags' make-up gets an effect (Mundlak, "On the Pooling of Time Series and Cross Section Data") that is tied to
the features' own: it moves each row's logits a fraction of the way to the mean of its bags'. One report
cannot see that fraction. Row labels can, crossed reports dilute it, and pure bags leave it no room.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from llp_core.linearisation.blocks import diagonals, pseudo_solve
from llp_core.linearisation.sums import BagSums, GroupSums

_PURE = 1e-9


@dataclass(frozen=True)
class MakeUpEffect:
    """The effect of the fraction, which is shared out among the reports that a row is in."""

    centre: np.ndarray
    """[outputs]: the mean of the learned logits."""
    within: float
    """The share of their variance that lies within bags. A row in no bag is taken to be in such a one."""
    between: np.ndarray
    """[bags]: the rest of the variance in the bag's report, times that report's share of the fraction."""
    bag_logits: np.ndarray
    """[bags, outputs]: each bag's mean logits less the centre, times the same share."""
    spread: float
    imitable: float
    """Both are as `Priors.settled` takes them."""
    rescaling: float = 0.0
    """The change in the scale of all the logits that goes with the fraction."""

    @staticmethod
    def of(
        sums: BagSums, layers: Sequence[np.ndarray], links: sparse.csr_array, shifts: np.ndarray
    ) -> MakeUpEffect:
        """`shifts` [bags] is the largest plausible variance of each bag's shift."""
        centre = pseudo_solve(sums.slopes.sum(axis=0)[None], sums.pulls.sum(axis=0)[None])[0]
        pulls = sums.pulls - sums.slopes @ centre
        spread = sums.logit_squares - (sums.pulls + pulls) @ centre
        inside = spread - (pulls * pseudo_solve(sums.slopes, pulls)).sum(axis=1)
        mixed = [bags for bags in layers if inside[bags].sum() > _PURE * sums.logit_squares[bags].sum()]
        reports, within, (shares, between) = _merged(mixed, links), 0.0, np.zeros((2, len(sums)))
        slopes, imitable = diagonals(sums.slopes).sum(axis=1), []
        # Where rows differ in dispersion, `shifts` are multiples of that.
        shifts = shifts * (diagonals(sums.derivatives).sum(axis=1) / slopes) ** 2
        for bags in reports:
            own = inside[bags].sum() / spread[bags].sum()
            within += own / len(reports)
            shares[bags], between[bags] = 1 / len(reports), (1 - own) / len(reports)
            imitable.append(_imitable(shifts[bags], sums.sizes[bags], 1 - own))
        return MakeUpEffect(
            centre,
            within,
            between,
            shares[:, None] * pseudo_solve(sums.derivatives, pulls),
            max(spread.sum() / slopes.sum(), 0),
            min(imitable, default=0.0),  # a false effect must deceive every report
        )

    def response(self, groups: GroupSums) -> np.ndarray:
        """[groups * outputs, 1]: the derivative of the groups' totals in the effect."""
        toward, away = np.zeros_like(groups.pulls), np.full(len(groups), self.within - self.rescaling)
        if groups.shared.nnz:
            outputs = groups.outputs
            toward += (groups.shared @ self.bag_logits.ravel()).reshape(-1, outputs)
            traces = sum(groups.shared[output::outputs, output::outputs] for output in range(outputs))
            away += traces @ self.between / diagonals(groups.derivatives).sum(axis=1)
        return (toward - away[:, None] * self._pulls(groups)).reshape(-1, 1)

    def apart_from_scale(self, sums: BagSums, weighed: Callable[[np.ndarray], np.ndarray]) -> MakeUpEffect:
        """To crossed reports the fraction looks much like smaller effects, whose size the fit has settled.

        `weighed` multiplies by the inverse of the totals' covariance.
        """
        pulls = self._pulls(sums).ravel()
        overlap, length = weighed(pulls) @ np.c_[self.response(sums), pulls]
        return replace(self, rescaling=-overlap / length if self.within and length > 0 else 0.0)

    def without_bags(self) -> MakeUpEffect:
        return replace(self, between=self.between[:0].copy(), bag_logits=self.bag_logits[:0].copy())

    def _pulls(self, groups: GroupSums) -> np.ndarray:
        return groups.pulls - groups.slopes @ self.centre


def _imitable(shifts: np.ndarray, sizes: np.ndarray, between: float) -> float:
    """`between` is the share of the logits' variance that lies between these bags.

    Even random bags differ in make-up, by chance. No shift can line up with that part.
    """
    by_chance = (len(sizes) + np.sqrt(2 * len(sizes))) / sizes.sum()
    return np.average(shifts, weights=sizes) * max(between - by_chance, 0) / max(between, by_chance) ** 2


def _merged(layers: Sequence[np.ndarray], links: sparse.csr_array) -> list[np.ndarray]:
    """Reports over different rows, such as one for each day, count as one."""
    reports: list[np.ndarray] = []
    for bags in layers:
        touched = np.zeros(links.shape[0], bool)
        touched[links[bags].indices] = True
        free = next((place for place, other in enumerate(reports) if not touched[other].any()), None)
        if free is None:
            reports.append(bags)
        else:
            reports[free] = np.r_[reports[free], bags]
    return reports
