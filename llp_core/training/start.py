"""The untrained model that the settings ask for."""

from collections.abc import Callable
from dataclasses import replace

from llp_core.arrays import Matrix
from llp_core.data.totals import Totals
from llp_core.encoding.encoders import Encoding
from llp_core.encoding.named_inputs import named_inputs
from llp_core.models.predictor import Predictor
from llp_core.settings import ModelSettings


def dense_start(
    model: ModelSettings, totals: Totals, width: int, encoding: Encoding | None, seed: int
) -> Predictor:
    """A linear model or an MLP. The `encoding` gives any base score."""
    start = Predictor.initial(width, model.layers, totals.rate, seed, totals.link)
    return replace(start, skip=encoding.skip(width) if encoding else None)


def keras_start(
    build: Callable[..., object], totals: Totals, encoding: Encoding, sample: Callable[[], Matrix], seed: int
) -> Predictor:
    """The network starts near 0, and works in the totals' unit, so the level and the unit go around it."""
    from llp_core.models.keras_network import KerasNetwork  # loads TensorFlow

    inputs, space = named_inputs(encoding, sample() if encoding.tokens else None), encoding.flat_space
    network, family = KerasNetwork.built(build, inputs, space, totals.outputs, seed), totals.family
    slope = 1 / family.logit_change(totals.unit)[1]
    return Predictor(network, totals.link, family.link(totals.rate), slope, encoding.skip(space.width))
