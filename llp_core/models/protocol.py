"""What the rest of the code may ask of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from llp_core.arrays import NUMPY, Array, Matrix
from llp_core.models import ModelType


class Export(NamedTuple):
    """How a model's arrays get into a SavedModel."""

    old_by_new: Matrix
    """The SavedModel multiplies other inputs x, where the model's inputs are x @ `old_by_new`."""
    keep: Callable[[Any], Any]
    """Stores an array as a variable, or a TensorFlow object as it is, and returns what was stored."""


class Model(Protocol):
    """A `design` is encoded rows [rows, width]: a matrix, a `Design`, or the same in TensorFlow."""

    @property
    def type(self) -> ModelType: ...

    @property
    def width(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def logits(self, design: Array, xp: Any = NUMPY) -> Array:
        """[rows, outputs]"""

    def save(self) -> Mapping[str, np.ndarray]:
        """Arrays that hold no Python object. The `load` of the model's module takes them."""

    def export(self, export: Export) -> Model:
        """The model as the SavedModel holds it. Its `logits` take tensors."""


class TrainingStep(NamedTuple):
    """What a model makes of a minibatch."""

    logits: Array
    regulariser: Array = 0.0
    """The model's own addition to the loss."""
    state: Sequence[Array] = ()
    """New values for the parameters that no gradient moves, or None for one that stays."""


class Trainable(Model, Protocol):
    """A model whose parameters follow a gradient."""

    @property
    def parameters(self) -> list[Array]:
        """An optimiser moves the first `learned` of these. The others are state, such as running means."""

    @property
    def learned(self) -> int: ...

    def with_parameters(self, arrays: Sequence[Array]) -> Self: ...

    def in_training(self, design: Array, xp: Any) -> TrainingStep: ...

    def penalty_gradient(self, by_input: Callable[[Array], Array], strength: float) -> list[Array]:
        """For each learned parameter. `by_input` gives it for weights with a row for each input."""


class Differentiable(Trainable, Protocol):
    """A model whose gradient NumPy can compute, as L-BFGS needs."""

    def forward(self, design: Array, xp: Any = NUMPY) -> list[Array]:
        """What `gradient` needs. The last entry is the logits."""

    def gradient(self, design: Array, forward: list[np.ndarray], by_logit: np.ndarray) -> list[np.ndarray]:
        """From a gradient in the logits to that in each parameter."""
