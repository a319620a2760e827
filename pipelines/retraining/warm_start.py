"""A model's weights, moved into the feature space of another encoding."""

import numpy as np
from scipy import sparse

from llp_core.encoding.encoders import OTHER_SLOT, Buckets, Encoding, Hashed, Vocabulary
from llp_core.models.predictor import Predictor

Slotted = Vocabulary | Buckets | Hashed


def carry_over(predictor: Predictor, old: Encoding, new: Encoding) -> Predictor:
    """The linear model or MLP that scores rows under `new` as this one did under `old`, as nearly as it can.

    A new value starts from the weight of rare values, and a bucket from the old bucket at its middle. A new
    word, item or column starts from zero.
    """
    positions = {name: position for position, name in enumerate(old.feature_names())}
    earlier_input = np.array([positions.get(name, -1) for name in new.feature_names()])
    for encoder, offset in zip(new.slotted, new.offsets, strict=False):
        for earlier, earlier_offset in zip(old.slotted, old.offsets, strict=False):
            if (slots := _earlier_slots(earlier, encoder)) is not None:
                earlier_input[offset : offset + encoder.slots] = earlier_offset + slots

    factors, shifts = np.ones(len(earlier_input)), np.zeros(predictor.model.width)
    scales = {scale.column: scale for scale in old.scales}
    for position, scale in enumerate(new.scales, start=new.offsets[-1]):
        if was := scales.get(scale.column):
            shifts[earlier_input[position]] = (scale.mean - was.mean) / was.deviation
            factors[position] = scale.deviation / was.deviation
    known = np.flatnonzero(earlier_input >= 0)
    entries = factors[known], (known, earlier_input[known])
    return predictor.with_inputs(sparse.csr_array(entries, (len(factors), len(shifts))), shifts)


def _earlier_slots(old: Slotted, new: Slotted) -> np.ndarray | None:
    """For each slot of `new`, the slot of `old` that its rows had. None if they encode different things."""
    if isinstance(old, Vocabulary) and isinstance(new, Vocabulary) and old.column == new.column:
        slots = {value: slot for slot, value in enumerate(old.values, start=OTHER_SLOT + 1)}
        return np.array(
            [old.missing_slot, OTHER_SLOT, *(slots.get(value, OTHER_SLOT) for value in new.values)]
        )
    if isinstance(old, Buckets) and isinstance(new, Buckets) and old.column == new.column and new.cuts:
        cuts = np.array(new.cuts)
        middles = np.r_[np.nextafter(cuts[0], -np.inf), (cuts[:-1] + cuts[1:]) / 2, cuts[-1]]
        return np.r_[old.missing_slot, 1 + np.searchsorted(old.cuts, middles, side="right")]
    return None
