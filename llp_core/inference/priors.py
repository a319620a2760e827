"""What every interval assumes before it sees a total.

The figures were set on the real groups that docs/estimate.md names. An effect is in logits, in logs under the
log link, and under the identity link in the unit that training found.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from llp_core.families import Family

Relation = Literal["category", "number", "features", "other"]
"""What defines the subgroups: a categorical feature, a numeric one, several features, or any other column."""


class Settled(NamedTuple):
    """The priors for one fit."""

    effect_scale: float
    """The factor on `Priors.effect`."""
    fraction_mean: float
    fraction_deviation: float


@dataclass(frozen=True)
class Priors:
    """Effects and confounding follow Student's t. Its deviation is that of the normal with its 90% range."""

    effect: float
    """The deviation of a feature's weight."""
    aligned_share: float = 0.02
    """Of the variance of the bags' shifts, the share that may line up with the bags' make-up."""
    fraction_mean: float = 0.09
    fraction_deviation: float = 0.3
    """Of the fraction of the features' effects that belongs to whole bags, and not to their rows."""
    interaction: float = 0.2
    """The deviation of a subgroup's own effect, where several features define the subgroup together."""
    unmodelled: float = 0.5
    """The same, where a column that is no feature defines the subgroup."""
    intercept: float = 10.0
    """The deviation of the intercept, which the totals alone should decide."""
    overall: float = 0.1
    """`from_totals` takes the overall rate as known to this deviation, so that learning it earns little."""
    degrees_of_freedom: float = 3.0
    doubt: float = 1.0
    """The factor on all confounding."""

    @staticmethod
    def of(family: Family, outputs: int) -> Priors:
        if not family.is_amount:
            return Priors(0.85) if outputs == 1 else Priors(1.2, aligned_share=0.01, fraction_mean=0.02)
        if family.logit_change(2.0)[1] == 1:
            return Priors(0.3)
        # Totals cannot tell the rows' own variance from that of clusters of rows. So in real groups the unit
        # is often several times the rows' deviation, and is no evidence that effects are large.
        return Priors(0.1, aligned_share=0.4)

    def own_effect(self, relation: Relation) -> float:
        """The deviation of a subgroup's own effect, unless the totals clearly say otherwise."""
        return {"features": self.interaction, "other": self.unmodelled}.get(relation, 0.0)

    def settled(self, spread: float, imitable: float) -> Settled:
        """Divides the learned logits between effects on rows and shifts of bags, by their prior variances.

        Where bags differ little in make-up, a small shift that lines up with it looks like a large effect.

        Args:
            spread: The variance of the learned logits over the rows.
            imitable: The `spread` that a fit would learn if the bags' shifts lined up with make-up wholly.
        """
        real, imitated = self._effect_variance(spread), self.doubt**2 * self.aligned_share * imitable
        share = imitated / (imitated + real)
        kept = (1 - share) * max(1 - self.doubt * self.fraction_mean, 0)
        return Settled(
            np.sqrt(self._effect_variance((1 - share) ** 2 * spread)) / self.effect,
            1 - kept,
            np.sqrt((self.doubt * self.fraction_deviation) ** 2 + share * real / max(spread, 1e-12)),
        )

    def _effect_variance(self, seen: float) -> float:
        """Under Student's t, a large effect that was `seen` makes large effects likelier."""
        return (self.degrees_of_freedom * self.effect**2 + seen) / (self.degrees_of_freedom + 1)
