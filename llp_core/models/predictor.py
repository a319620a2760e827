"""Any model with its link, level, slope and base score: all that it takes to score encoded rows."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, cast

import numpy as np
from scipy.sparse.linalg import lsqr

from llp_core.arrays import NUMPY, Array, Matrix
from llp_core.data.design import Design
from llp_core.data.features import Features, FeatureSpace
from llp_core.families import LOGIT, Family, family_of
from llp_core.models import KERAS, LINEAR, MLP, TREES
from llp_core.models.dense import Dense
from llp_core.models.protocol import Export, Model, Trainable
from llp_core.models.trees import Trees

_MODULES = {LINEAR: "dense", MLP: "dense", TREES: "trees", KERAS: "keras_network"}
"""Each has a `load`. A module is imported only for a model of its type, since one loads TensorFlow."""


@dataclass(frozen=True)
class Predictor:
    """logits = `slope` x the model's logits + `shift` + the base model's logits."""

    model: Model
    link: str = LOGIT
    shift: np.ndarray | float = 0.0
    """[outputs]: the level."""
    slope: float = 1.0
    """It holds the calibration's slope and, under the identity link, the amount's unit."""
    skip: np.ndarray | None = None
    """[width, outputs]: fixed weights that turn the inputs into a base model's logits.

    The model then learns a correction to the base model, and a penalty pulls that correction toward 0.
    """
    base_level: float = 0.0
    """The shift at which the base model alone fits the training totals best."""

    @staticmethod
    def initial(
        width: int, hidden: Sequence[int], rate: np.ndarray, seed: int = 0, link: str = LOGIT
    ) -> Predictor:
        """A linear model or an MLP that predicts about `rate` [outputs] for every row."""
        level = family_of(len(rate), link).link(rate)
        return Predictor(Dense.initial(width, hidden, level, seed, link != LOGIT), link)

    @staticmethod
    def linear(kernel: np.ndarray, bias: np.ndarray) -> Predictor:
        return Predictor(Dense((kernel,), (bias,)))

    @property
    def family(self) -> Family:
        return family_of(self.model.outputs, self.link)

    @property
    def is_linear(self) -> bool:
        return self.model.type == LINEAR

    # Predicting

    def logits(self, design: Array, xp: Any = NUMPY) -> Array:
        return self.around(self.model.logits(design, xp), design, xp)

    def around(self, logits: Array, design: Array, xp: Any = NUMPY) -> Array:
        """From the model's logits to the whole logits."""
        if self.slope != 1 or np.any(self.shift):
            logits = self.slope * logits + self.shift
        return logits if self.skip is None else logits + self.offset(design, xp)

    def offset(self, design: Array, xp: Any = NUMPY) -> Array:
        """[rows, outputs]: the part of the logits that comes from a base model, and is not learned."""
        return 0.0 if self.skip is None else design @ xp.constant(self.skip)

    def means(self, design: Array, xp: Any = NUMPY) -> Array:
        """[rows, outputs]: each row's expected label."""
        return self.family.mean(xp, self.logits(design, xp))

    def predict(self, features: Features, space: FeatureSpace) -> np.ndarray:
        return self.means(Design(features, space))

    def effects(self, design: Matrix) -> np.ndarray:
        """[width, outputs]: the weights of a linear model that acts like this one on these rows.

        Dense layers are taken at their mean derivative, and other models are fitted by least squares.
        """
        if isinstance(self.model, Dense):
            learned = self.slope * self.model.mean_derivative(design)
        else:
            linear = self.linear_part or self.linear_start(self.means(design).mean(axis=0))
            rest = self.logits(design) - linear.logits(design)
            fits = (lsqr(design, one - one.mean(), damp=1, atol=1e-3, btol=1e-3)[0] for one in rest.T)
            learned = linear.weights + np.column_stack(list(fits))
        return learned if self.skip is None else learned + self.skip

    # Other predictors from this one

    def rescaled(self, shift: np.ndarray | float, slope: float = 1.0) -> Predictor:
        """The predictor whose learned logits are `slope` times these, plus `shift`."""
        return replace(self, shift=slope * self.shift + shift, slope=float(slope * self.slope))

    def in_units(self, unit: float) -> Predictor:
        """The predictor of the amount divided by `unit`."""
        shift, slope = self.family.logit_change(unit)
        return replace(self.rescaled(shift, slope), skip=None if self.skip is None else slope * self.skip)

    def linear_start(self, rate: np.ndarray) -> Predictor:
        """A linear model of the same inputs that has learned nothing but the level."""
        return replace(Predictor.initial(self.model.width, (), rate, link=self.link), skip=self.skip)

    @property
    def base_model(self) -> Predictor | None:
        """At its best level: the model to beat."""
        if self.skip is None:
            return None
        return Predictor(Dense((0 * self.skip,), (np.array([self.base_level]),)), self.link, skip=self.skip)

    @property
    def linear_part(self) -> Predictor | None:
        """A linear model itself, or the one under trees. A network has none."""
        if isinstance(self.model, Trees):
            return self.of(self.model.linear)
        return self if self.is_linear else None

    @property
    def weights(self) -> np.ndarray:
        """[width, outputs]: what a linear model has learned, in the logits' own scale."""
        return self.slope * cast(Dense, self.model).kernels[0]

    @property
    def level(self) -> np.ndarray:
        """[outputs]: a linear model's logits where every input is 0."""
        return self.slope * cast(Dense, self.model).biases[0] + self.shift

    def of(self, model: Model) -> Predictor:
        return replace(self, model=model)

    def as_start(self) -> Predictor:
        """For an optimiser. Dense layers take over the level and slope, since their penalty has a scale."""
        if not isinstance(self.model, Dense):
            return self
        return replace(self, model=self.model.rescaled(self.shift, self.slope), shift=0.0, slope=1.0)

    def with_inputs(self, old_by_new: Matrix, offset: np.ndarray) -> Predictor:
        """As `Dense.with_inputs`, for a linear model or an MLP."""
        moved = self.of(cast(Dense, self.model).with_inputs(old_by_new, offset))
        if self.skip is None:
            return moved
        return replace(moved, skip=old_by_new @ self.skip).rescaled(offset @ self.skip)

    # The parameters, for optimisers

    @property
    def trainable(self) -> Trainable:
        return cast(Trainable, self.model)

    def with_parameters(self, arrays: Sequence[Array]) -> Predictor:
        return self.of(self.trainable.with_parameters(arrays))

    def map(self, change: Callable[[Array], Array]) -> Predictor:
        return self.with_parameters([change(array) for array in self.trainable.parameters])

    def vector(self) -> np.ndarray:
        """The learned parameters."""
        return as_vector(self.trainable.parameters[: self.trainable.learned])

    def with_vector(self, vector: np.ndarray) -> Predictor:
        parts = iter(np.split(vector, np.cumsum([array.size for array in self.trainable.parameters])))
        return self.map(lambda array: next(parts).reshape(array.shape))

    # Storing

    def export(self, export: Export) -> Predictor:
        skip = None if self.skip is None else export.old_by_new @ self.skip
        return replace(self, model=self.model.export(export), skip=skip)

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {"type": self.model.type, "link": self.link, "slope": self.slope}
        arrays |= {"shift": np.asarray(self.shift, np.float32), **self.model.save()}
        arrays |= {} if self.skip is None else {"skip": self.skip, "base_level": self.base_level}
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @staticmethod
    def from_bytes(content: bytes) -> Predictor:
        arrays = dict(np.load(io.BytesIO(content)))
        model = import_module(f"llp_core.models.{_MODULES[str(arrays['type'])]}").load(arrays)
        slope, base_level = float(arrays["slope"]), float(arrays.get("base_level", 0))
        return Predictor(model, str(arrays["link"]), arrays["shift"], slope, arrays.get("skip"), base_level)

    def is_like(self, other: Predictor) -> bool:
        """Whether the two have the same file. Its bytes hold no time."""
        return self.to_bytes() == other.to_bytes()

    def as_stored(self) -> Predictor:
        """As its file will give it back: in single precision, and with none of a user's Python."""
        return Predictor.from_bytes(self.to_bytes())


def as_vector(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
