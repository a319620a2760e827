"""Intervals for a run's overall rate and for sums of its model's weights, given the training totals.

Every run shows these intervals, so their cost is bounded. Where bags are many, a seeded sample of them stands
for all. On average that makes an interval somewhat too wide.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import special

from llp_core.arrays import NUMPY
from llp_core.data.design import design_of
from llp_core.data.loading import bags_of
from llp_core.data.parts import in_threads
from llp_core.data.problem import membership_of
from llp_core.data.totals import Totals
from llp_core.inference.fit import Fit
from llp_core.inference.posterior import Posterior
from llp_core.linearisation.sums import BagSums
from llp_core.selection.intervals import LEVEL
from pipelines.execution.phases import merge
from pipelines.prepare.bag_table import totals_of
from pipelines.prepare.output import Prepared
from pipelines.prepare.shards import Shard
from pipelines.runs.layout import ROWS
from pipelines.runs.scorer import Scorer
from pipelines.scoring.inference import fit_of

_MOST_TOTALS, _LEAST_BAGS, _MOST_ROWS, _MOST_WEIGHTS = 1500, 200, 300_000, 600
_MARGIN = special.ndtri((1 + LEVEL) / 2)


@dataclass(frozen=True)
class ModelPosterior:
    fit: Fit
    covariance: np.ndarray
    """The covariance of the effects of `fit.basis` for each output, and last of the make-up's effect."""
    within_change: float
    """How that last effect changes each learned weight, as a part of it."""
    rate: np.ndarray
    """[outputs]: the mean prediction for the rows that are in bags."""
    rate_gradient: np.ndarray
    """Zero where exact totals give the rate."""

    @staticmethod
    def of(prepared: Prepared, scorer: Scorer) -> ModelPosterior:
        outputs = scorer.predictor.model.outputs
        bags, training = _some_bags(prepared, outputs)
        fit = fit_of(prepared, scorer, bags, max(_MOST_WEIGHTS // outputs, 32))
        place = np.full(len(training) + 1, -1, np.int32)  # the last is for padding
        place[bags] = np.arange(len(bags))

        def of_shard(shard: Shard) -> tuple[np.ndarray, BagSums | None]:
            rows = shard.decoded(prepared.folder, scorer.space)
            features, memberships = rows.features, bags_of(rows)
            weights = np.ones(len(features)) if features.weights is None else features.weights.astype(float)
            trained = weights @ np.append(training, False)[memberships].any(axis=1)
            overall = np.r_[
                weights.sum(), trained, weights @ scorer.predictor.predict(features, scorer.space)
            ]
            if not len(inside := np.flatnonzero((place[memberships] >= 0).any(axis=1))):
                return overall, None
            design = design_of(features.take(inside), scorer.space)
            chunk = fit.chunk(design, weights[inside], membership_of(place[memberships[inside]], len(bags)))
            return overall, BagSums.of(chunk, design, fit.basis)

        overall, sums = reduce(
            lambda ours, theirs: (ours[0] + theirs[0], merge(ours[1], theirs[1])),
            in_threads(of_shard, prepared.shards(ROWS)),
        )
        assert sums is not None  # every bag has rows
        weight, trained_weight, predicted = overall[0], overall[1], overall[2:]
        posterior = Posterior.of(fit, sums)
        effects, make_up = posterior.effects, posterior.make_up
        # Sampled bags seldom overlap, so they stand for no more than one report over all the rows.
        scale = max(trained_weight / sums.sizes.sum(), 1)
        gradient = (
            posterior.response.rows(slice(None)).reshape(len(bags), outputs, -1).sum(axis=0)
            / sums.sizes.sum()
        )
        covariance = replace(effects, information=scale * effects.information).covariance
        change = (make_up.rescaling - 1) * bool(make_up.within)
        if (exact := _exact_rate(totals_of(prepared.bag_table), weight)) is not None:
            return ModelPosterior(fit, covariance, change, exact, 0 * gradient)
        return ModelPosterior(fit, covariance, change, predicted / weight, gradient)

    @property
    def rate_interval(self) -> np.ndarray:
        """[outputs, 2]. It is symmetric in logits."""
        if not self.rate_gradient.any():
            return np.c_[self.rate, self.rate]
        family, rate = self.fit.totals.family.marginal, self.rate / self.fit.unit
        deviation = np.sqrt(np.sum(self.rate_gradient @ self.covariance * self.rate_gradient, axis=1))
        margin = np.minimum(_MARGIN * deviation / (family.variance(rate) + 1e-300), 30)
        return self.fit.unit * family.mean(NUMPY, family.link(rate)[:, None] + np.outer(margin, [-1, 1]))

    def margin(self, inputs: np.ndarray, coefficients: np.ndarray, output: int) -> float | None:
        """Half the interval of a weighted sum of the weights of `inputs`, against the mean of the outputs.

        None if the input that counts most is among those that a very wide model leaves out.
        """
        basis, outputs = self.fit.basis[inputs], len(self.rate)
        if not np.diff(basis.indptr)[np.argmax(np.abs(coefficients))]:
            return None
        contrast = np.eye(outputs)[output] - (outputs > 1) / outputs
        learned = coefficients @ self.fit.predictor.weights[inputs] @ contrast
        direction = np.r_[np.kron(coefficients @ basis, contrast), self.within_change * learned]
        deviation = np.sqrt(direction @ self.covariance @ direction)
        return float(_MARGIN * deviation / self.fit.totals.family.logit_change(self.fit.unit)[1])


def _exact_rate(totals: Totals, rows: float) -> np.ndarray | None:
    """The overall rate, if some report counts all the `rows` exactly."""
    is_exact = (totals.low == totals.high).all(axis=1) & (totals.scale == 1) & (totals.noise == 0)
    is_exact &= totals.arrived == 1
    for grouping in np.unique(totals.grouping):
        bags = totals.grouping == grouping
        if is_exact[bags].all() and np.isclose(totals.sizes[bags].sum(), rows, rtol=1e-7):
            return totals.low[bags].sum(axis=0) / totals.sizes[bags].sum()
    return None


def _some_bags(prepared: Prepared, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the sampled bags, and for every bag whether the model was trained on it."""
    training, sizes = ~np.asarray(prepared.bag_table["held_out"]), prepared.bag_table["size"].to_numpy()
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(training))
    drawn = drawn[: max(_MOST_TOTALS // outputs, _LEAST_BAGS // 10)]
    # The cost follows the stored rows, which may each stand for many.
    stored = sum(shard.rows for shard in prepared.shards(ROWS)) * prepared.summary["overlap"] / sizes.sum()
    affordable = np.searchsorted(np.cumsum(sizes[drawn]) * min(stored, 1), _MOST_ROWS)
    return np.sort(drawn[: max(affordable, _LEAST_BAGS)]), training
