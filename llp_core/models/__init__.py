"""The model table. A model's parameters are read only inside this package."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llp_core.tables import NamedEntries


@dataclass(frozen=True)
class ModelType:
    """A stack of dense layers. `activate` takes `xp` and a hidden layer's units, in NumPy or TensorFlow."""

    description: str
    activate: Callable[[Any, Any], Any] = lambda xp, units: xp.relu(units)
    activation_derivative: Callable[[Any], Any] = lambda units: units > 0


MODELS = NamedEntries[ModelType](__name__)
LINEAR, MLP = "linear", "mlp"
MODELS.add(LINEAR, ModelType("a linear model"))
MODELS.add(MLP, ModelType("an MLP"))
