"""A fitted model as inference takes it, with what was believed of its effects before any total was seen.

The uncertainty is that of adding a linear model to the logits. For a linear model that is its own. For trees
or a network it leaves out that of the interactions, which only the subgroups' own effects stand for.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix
from llp_core.data.totals import Totals
from llp_core.inference.priors import Priors
from llp_core.linearisation.sums import Chunk
from llp_core.models.predictor import Predictor
from llp_core.objectives.penalty import Penalty

MOST_EFFECTS, _LEAST_EFFECTS = 2000, 64
_MOST_PRODUCTS = 5e9
_MOST_ROW_EFFECTS, _LEAST_ROW_EFFECTS = 5e8, 128


@dataclass(frozen=True)
class Fit:
    """An amount is divided by `unit` throughout, in which its rows have the variance of their family."""

    predictor: Predictor
    totals: Totals
    held_out: np.ndarray
    """[bags]: the model was fitted without these totals."""
    basis: sparse.csr_array
    """[width + 1, effects]: it turns standard normal effects into the features' weights and the intercept."""
    priors: Priors
    unit: float
    dispersion: np.ndarray | None = None
    """[width + 1]: the weights and the intercept of the log of a row's dispersion. Unset: it is 1."""
    scatter: np.ndarray | None = None
    """`Sampling.scatter`, where the rows are a sample of their bags."""
    least_shifts: np.ndarray | None = None
    """`Summary.least_shifts`, where the model is not linear."""

    @staticmethod
    def of(
        predictor: Predictor,
        penalty: Penalty,
        totals: Totals,
        sample: Matrix,
        summary: Mapping[str, Any] | None = None,
        held_out: np.ndarray | None = None,
        rows: int = 0,
        limit: int = MOST_EFFECTS,
    ) -> Fit:
        """A very wide model keeps the effects that move the logits of `sample` most.

        `rows` counts all the rows.

        `summary` is what training recorded.
        """
        # The penalty gives the prior its shape alone. Where totals tell little, the strength that predicts
        # best is huge, which is no evidence that the effects are small.
        priors = Priors.of(totals.family, totals.outputs)
        root = penalty.within(priors.effect**-2, priors.effect**-2).root()
        affordable = max(int(_MOST_ROW_EFFECTS / (rows or sample.shape[0])), _LEAST_ROW_EFFECTS)
        most = min(most_effects(len(totals), totals.outputs), affordable, limit) - 1
        if root.shape[1] > most:
            tuned = penalty.within(1e-6, priors.effect**-2).root()
            influence = (sparse.csr_array(sample) @ tuned).power(2).sum(axis=0)
            root = root[:, np.sort(np.argsort(-influence, kind="stable")[:most])]
        basis = sparse.csr_array(sparse.block_diag([root, [[priors.intercept]]], "csr"))
        held_out = np.zeros(len(totals), bool) if held_out is None else held_out
        summary = summary or {}
        unit, found = summary.get("unit", 1.0), map(summary.get, ("dispersion", "scatter", "least_shifts"))
        patterns = (None if one is None else np.array(one) for one in found)
        return Fit(predictor.in_units(unit), totals.in_units(unit), held_out, basis, priors, unit, *patterns)

    @property
    def keeps_every_effect(self) -> bool:
        return self.basis.shape[0] == self.basis.shape[1]

    def constant(self, mean: np.ndarray) -> Chunk:
        """One row with this `mean` [outputs], in no bag."""
        family = self.totals.family
        return Chunk(family, family.link(mean)[None], sparse.csr_array((0, 1)), np.zeros(1, int), np.ones(1))

    def chunk(
        self,
        design: Matrix,
        weights: np.ndarray | None,
        membership: sparse.sparray | None = None,
        subgroups: np.ndarray | None = None,
    ) -> Chunk:
        """The rows as this fit sees them. By default they weigh 1, are in no bag, and form one subgroup."""
        rows = design.shape[0]
        return Chunk(
            self.totals.family,
            self.predictor.logits(design).astype(np.float64),
            sparse.csc_array((len(self.totals), rows)) if membership is None else membership,
            np.zeros(rows, np.int32) if subgroups is None else subgroups,
            np.ones(rows) if weights is None else weights.astype(np.float64),
            None if self.dispersion is None else np.exp(design @ self.dispersion[:-1] + self.dispersion[-1]),
            self.predictor.offset(design),
        )


def most_effects(bags: int, outputs: int) -> int:
    """How many effects, each with a value for every output, can be weighed jointly in seconds."""
    affordable = np.clip(np.sqrt(_MOST_PRODUCTS / (bags * outputs)), _LEAST_EFFECTS, MOST_EFFECTS)
    return max(int(affordable) // outputs, 2)
