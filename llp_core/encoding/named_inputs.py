"""An encoding's features as the inputs of a user's network."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from llp_core.arrays import Matrix
from llp_core.encoding.encoders import Buckets, Encoding, Hashed
from llp_core.models.inputs import Floats, Id, Ids, Input


def named_inputs(encoding: Encoding, sample: Matrix | None) -> dict[str, Input]:
    """A `sample` of the design gives the length of texts and lists.

    An input has its column's name. Where a column has two, the second name says what the input holds.
    """
    named: dict[str, Input] = {}
    for column, suffix, one in _inputs(encoding, sample):
        named[f"{column} {suffix}" if column in named else column] = one
    return named


def _inputs(encoding: Encoding, sample: Matrix | None) -> Iterator[tuple[str, str, Input]]:
    flags = []
    for place, (encoder, first) in enumerate(zip(encoding.slotted, encoding.offsets, strict=False)):
        one = Id(place, first, encoder.slots)
        if isinstance(encoder, Hashed):
            yield " x ".join(encoder.columns), "hashed", one
        elif isinstance(encoder, Buckets) and not encoder.cuts:
            flags.append((encoder.column, "present", one))
        else:
            yield encoder.column, "buckets", one
    first = 0
    for name, run in groupby(encoding.scales, lambda scale: scale.vector or scale.column):
        scales = list(run)
        if scales[0].vector:  # a picture or an embedding is given as the user holds it
            means, deviations = np.array([(one.mean, one.deviation) for one in scales], np.float32).T
            yield name, "vector", Floats(first, len(scales), means, deviations)
        else:
            yield name, "standardised", Floats(first, 1)
        first += len(scales)
    if (items := encoding.items) and not items.scales:
        yield items.column, "vector", Floats(first, len(items.score_names))
    yield from flags
    for tokens, first in zip(encoding.tokens, encoding.token_offsets, strict=False):
        assert sample is not None
        start = sample.shape[1] - encoding.token_offsets[-1] + first
        longest = (sample[:, start : start + tokens.slots] != 0).sum(axis=1).max()
        yield tokens.column, tokens.kind, Ids(first, tokens.slots, int(longest))
