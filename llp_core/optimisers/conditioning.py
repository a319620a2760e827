"""Tilts that make a model's predictions agree with the totals."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from llp_core.arrays import NUMPY
from llp_core.data.parts import Part
from llp_core.data.problem import SplitProblem
from llp_core.data.stored import StoredBags
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Counts
from llp_core.objectives.stand_ins import StandIns
from llp_core.objectives.tilts import Dual, TiltedRows, solve_tilts

_PASSES = 8


def condition(problem: SplitProblem, predictor: Predictor, unit: float | None = None) -> np.ndarray:
    """Tilts [bags, outputs]. Adding its bags' tilts to each row's logits makes the scores meet the totals.

    A noisy total is met as nearly as its noise warrants. For an amount that depends on the `unit` in which
    the model was fitted.
    """
    unit = problem.totals.unit if unit is None else unit
    rows, totals = (
        TiltedRows.of(problem.scored(predictor.in_units(unit).logits)),
        problem.totals.in_units(unit),
    )
    dual, _ = solve_tilts(rows, StandIns.of(totals), np.zeros(totals.low.shape), 1e-3)
    return dual.tilts / predictor.family.logit_change(unit)[1]


def stand_alone(stored: StoredBags, predictor: Predictor, together: bool) -> Counts:
    """Gaussian counts to which each bag can be fitted alone, near `predictor`, in place of the totals.

    They stand in for noisy and hidden counts. Where the bags are fitted `together`, they also lack what the
    tilts of other, overlapping bags explain, to first order. A bag then takes the tilt that it has in the
    joint likelihood, which can therefore be trained from whole bags, as the other losses are.
    """
    totals = stored.training_totals
    stand_ins, explained = StandIns.of(totals), np.zeros(totals.low.shape)
    rows = TiltedRows.of(stored.split().scored(predictor.logits))
    dual = Dual.at(rows, stand_ins.plain, np.zeros(totals.low.shape))
    if together:
        tilts = replace(dual, counts=stand_ins.linear(dual.sums)).newton_step(_PASSES)

        def by_others(part: Part, means: np.ndarray) -> np.ndarray:
            bags, members = sparse.coo_array(part.membership).coords
            changes = rows.family.covariance_times(
                NUMPY, means[members], part.spread(tilts)[members] - tilts[bags]
            )
            return NUMPY.segment_sum(part.row_weights[members] * changes, bags, len(totals))

        explained = dual.summed(by_others)
    counts, noise = stand_ins.alone(dual.sums, dual.variances, explained)
    return on_every_bag(Counts(stand_ins.plain.sizes, counts, counts, noise), stored)


def on_every_bag(of_training: Counts, stored: StoredBags) -> Counts:
    """From the training bags' counts to a table with the held-out bags too, as records number them."""
    counts, training = Counts.of(stored.totals), ~stored.held_out
    counts.low[training], counts.noise[training] = of_training.low, of_training.noise
    return counts._replace(high=counts.low)
