"""A model's error on the bags that it was not fitted to."""

from dataclasses import replace
from typing import cast

import numpy as np

from llp_core.arrays import significant
from llp_core.data.stored import StoredBags
from llp_core.models.predictor import Predictor
from llp_core.selection.errors import BagError
from llp_core.selection.intervals import skill_interval
from pipelines.runs.records import HeldOutBags

_PLOTTED_BAGS = 1000


def held_out_bag_figures(stored: StoredBags, predictor: Predictor, bags: np.ndarray) -> HeldOutBags:
    """The error against the constant predictor's, and some of the bags for a plot."""
    held_out = replace(stored, held_out=~bags).split()
    sums, totals = held_out.sums(predictor.logits)[0], held_out.totals
    base_sums = held_out.sums(base.logits)[0] if (base := predictor.base_model) else None
    error = BagError.of(totals, sums, stored.totals.take(~stored.held_out).rate, base_sums)
    interval = skill_interval(error.model, error.constant)
    shown = slice(None, None, -(-len(totals) // _PLOTTED_BAGS))
    plotted = {"size": totals.sizes, "predicted": sums[:, -1]}
    for name, ends in (("low", totals.low[:, -1]), ("high", totals.high[:, -1])):
        # JSON has no infinity, so an amount's open range ends at the prediction or at its other end.
        nearest = np.clip(sums[:, -1], totals.low[:, -1], totals.high[:, -1])
        plotted[name] = np.where(np.isinf(ends), nearest, ends)
    sample = {name: significant(values[shown], 6).tolist() for name, values in plotted.items()}
    return cast(
        HeldOutBags, error.to_json() | {"skill_interval": interval and list(interval), "sample": sample}
    )
