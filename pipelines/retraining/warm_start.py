"""A model's weights, moved into the feature space of another encoding."""

import numpy as np

from llp_core.encoding.encoders import OTHER_SLOT, Buckets, Encoding, Hashed, Vocabulary
from llp_core.models.network import Network

Slotted = Vocabulary | Buckets | Hashed


def carry_over(network: Network, old: Encoding, new: Encoding) -> Network:
    """The network that scores rows under `new` as `network` did under `old`, as nearly as `new` allows.

    A new value starts from the weight of rare values, a bucket from the old bucket at its middle, and a new
    column from zero.
    """
    before, bias = network.kernels[0], network.biases[0].copy()
    positions = {name: position for position, name in enumerate(old.feature_names())}
    names = new.feature_names()
    kernel = np.zeros((len(names), before.shape[1]), before.dtype)
    known = [position for position, name in enumerate(names) if name in positions]
    kernel[known] = before[[positions[names[position]] for position in known]]

    for encoder, offset in zip(new.slotted, new.offsets, strict=False):
        for earlier, earlier_offset in zip(old.slotted, old.offsets, strict=False):
            if (slots := _earlier_slots(earlier, encoder)) is not None:
                kernel[offset : offset + encoder.slots] = before[earlier_offset + slots]

    scales = {scale.column: scale for scale in old.scales}
    for position, scale in enumerate(new.scales, start=new.offsets[-1]):
        if was := scales.get(scale.column):
            bias += kernel[position] * (scale.mean - was.mean) / was.deviation
            kernel[position] *= scale.deviation / was.deviation
    return Network((kernel, *network.kernels[1:]), (bias, *network.biases[1:]))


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
