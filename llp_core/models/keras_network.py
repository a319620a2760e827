"""A user's own Keras network: while it is trained, and as the graph that scores without the user's code."""

from __future__ import annotations

import io
import random
import shutil
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np

from llp_core.arrays import NUMPY, Array
from llp_core.data.design import PlainRows, flat_features
from llp_core.data.features import FeatureSpace
from llp_core.errors import InputError
from llp_core.models import KERAS, ModelType
from llp_core.models.inputs import Floats, Id, Ids, Input
from llp_core.models.protocol import Export, TrainingStep
from llp_core.tensors.framework import tf

keras = tf.keras
Build = Callable[[dict[str, Any], dict[str, int], int], Any]
_ENTRIES_AT_ONCE, _ROWS_AT_ONCE = 1 << 19, (256, 16_384)
_PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_SPACE = "id_columns", "slots", "value_columns", "token_slots", "tokens_per_row"


@dataclass(frozen=True)
class _Network:
    space: FeatureSpace
    """It has no item table."""
    outputs: int

    @property
    def type(self) -> ModelType:
        return KERAS

    @property
    def width(self) -> int:
        return self.space.width

    def logits(self, design: Array, xp: Any = NUMPY) -> Array:
        if xp is not NUMPY:
            return self._score(*design.plain())
        features, score = flat_features(design, self.space), self._score
        step = int(np.clip(_ENTRIES_AT_ONCE // self.space.row_entries, *_ROWS_AT_ONCE))
        runs = (features.take(slice(first, first + step)) for first in range(0, len(features), step))
        parts = [score(*map(tf.constant, PlainRows.of(run))).numpy() for run in runs]
        return np.concatenate([np.zeros((0, self.outputs)), *parts])

    @property
    def _score(self) -> Callable[..., Array]:
        """From the fields of `PlainRows` to logits."""
        raise NotImplementedError

    def _arrays(self, archive: bytes) -> dict[str, np.ndarray]:
        sizes = [self.outputs, *(getattr(self.space, name) for name in _SPACE)]
        return {"sizes": np.array(sizes), "archive": np.frombuffer(archive, np.uint8)}


@dataclass(frozen=True)
class SavedNetwork(_Network):
    archive: bytes
    """A SavedModel in a ZIP file."""

    @property
    def _score(self) -> Callable[..., Array]:
        return _loaded(self.archive).score

    def export(self, export: Export) -> SavedNetwork:
        export.keep(_loaded(self.archive))
        return self

    def save(self) -> dict[str, np.ndarray]:
        return self._arrays(self.archive)


def load(arrays: Mapping[str, np.ndarray]) -> SavedNetwork:
    outputs, *sizes = arrays["sizes"].tolist()
    return SavedNetwork(
        FeatureSpace(**dict(zip(_SPACE, sizes, strict=True))), outputs, arrays["archive"].tobytes()
    )


@lru_cache(maxsize=4)
def _loaded(archive: bytes) -> Any:
    with TemporaryDirectory(prefix="genbags-") as folder:
        ZipFile(io.BytesIO(archive)).extractall(folder)
        return tf.saved_model.load(folder)


@dataclass(frozen=True)
class KerasNetwork(_Network):
    """The network is called as a function of its `parameters`, so any number of fits can share it."""

    network: Any
    inputs: Sequence[Input]
    parameters: list[Array]
    learned: int
    graph: Any = None
    """From the parameters and the fields of `PlainRows` to logits, with no dropout."""

    @staticmethod
    def built(
        build: Build, inputs: Mapping[str, Input], space: FeatureSpace, outputs: int, seed: int
    ) -> KerasNetwork:
        name = f"The build function {getattr(build, '__qualname__', build)!r}"
        if keras.backend.backend() != "tensorflow":
            raise InputError(f"{name} needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")
        given = {key: _keras_input(one) for key, one in inputs.items()}
        with _seeded(seed), _blaming(name, given):
            logits = build(dict(given), {key: one.size for key, one in inputs.items()}, outputs)
        if not isinstance(logits, keras.KerasTensor) or tuple(logits.shape) != (None, outputs):
            found = f"the shape {logits.shape}" if hasattr(logits, "shape") else f"a {type(logits).__name__}"
            raise InputError(
                f"{name} returned {found}. It must return the logits, of shape (None, {outputs})."
            )
        last = logits._keras_history.operation
        last = getattr(getattr(last, "activation", None), "__name__", type(last).__name__.lower())
        if last in ("sigmoid", "softmax"):
            raise InputError(f"{name} ends in a {last}. It must return logits: drop that activation.")
        with _blaming(name, given):
            # Keras refuses an input that no output depends on.
            network = keras.Model(list(given.values()), [logits, *given.values()])
            variables = [*network.trainable_variables, *network.non_trainable_variables]
            own = network, list(inputs.values()), [one.numpy() for one in variables]
            built = KerasNetwork(space, outputs, *own, len(network.trainable_variables))._traced()
        if not built.learned:
            raise InputError(f"{name} made a network with no trainable weights.")
        if built._operations() & _PYTHON_OPERATIONS:
            raise InputError(
                f"{name} made a network that calls Python as it runs, so it cannot be saved. Write that "
                "layer with keras.ops."
            )
        return built

    def with_parameters(self, arrays: Sequence[Array]) -> KerasNetwork:
        return replace(self, parameters=list(arrays))

    def in_training(self, design: Array, xp: Any) -> TrainingStep:
        return self._step(self.parameters, design.plain(), training=True)

    def penalty_gradient(self, by_input: Callable[[Array], Array], strength: float) -> list[Array]:
        """Plain L2 on kernels and embeddings."""
        return [strength * (len(one.shape) > 1) * one for one in self.parameters[: self.learned]]

    def export(self, export: Export) -> SavedNetwork:
        return load(self.save()).export(export)

    def save(self) -> dict[str, np.ndarray]:
        network, archive = self.network, keras.export.ExportArchive()
        variables = [*network.trainable_variables, *network.non_trainable_variables]
        for variable, value in zip(variables, self.parameters, strict=True):
            variable.assign(value)

        def score(*rows: Array) -> Array:
            return tf.cast(network(self.tensors(PlainRows(*rows)), training=False)[0], tf.float32)

        archive.track(network)
        archive.add_endpoint("score", score, self._signature)
        with TemporaryDirectory(prefix="genbags-") as folder:
            archive.write_out(f"{folder}/network", verbose=False)
            return self._arrays(
                Path(shutil.make_archive(f"{folder}/all", "zip", f"{folder}/network")).read_bytes()
            )

    @property
    def _score(self) -> Callable[..., Array]:
        return partial(self.graph, list(map(tf.constant, self.parameters)))

    @property
    def _signature(self) -> list[Any]:
        ids, numbers = ([None, width] for width in (self.space.id_columns, self.space.value_columns))
        return [tf.TensorSpec(ids, tf.int32), tf.TensorSpec(numbers), *[tf.TensorSpec([None], tf.int32)] * 2]

    def _traced(self) -> KerasNetwork:
        """Tracing runs the user's layers, so their faults show before training."""

        def traced(training: bool) -> Any:
            function = tf.function(
                lambda arrays, *rows: self._step(arrays, PlainRows(*rows), training).logits
            )
            arrays = [tf.TensorSpec(one.shape, one.dtype) for one in self.parameters]
            return function.get_concrete_function(arrays, *self._signature)

        traced(training=True)
        return replace(self, graph=traced(training=False))

    def _operations(self) -> set[str]:
        graph = self.graph.graph.as_graph_def()
        return {
            node.op
            for nodes in (graph.node, *(one.node_def for one in graph.library.function))
            for node in nodes
        }

    def _step(self, parameters: Sequence[Array], rows: PlainRows, training: bool) -> TrainingStep:
        arrays = list(map(tf.convert_to_tensor, parameters))
        learned, state = arrays[: self.learned], arrays[self.learned :]
        (logits, *_), new, losses = self.network.stateless_call(
            learned, state, self.tensors(rows), training=training, return_losses=True
        )
        changed = [None if after is before else after for before, after in zip(state, new, strict=True)]
        return TrainingStep(tf.cast(logits, tf.float32), sum(map(tf.reduce_sum, losses), 0.0), changed)

    def tensors(self, rows: PlainRows) -> list[Array]:
        """The network's inputs."""
        return [_tensor(one, rows) for one in self.inputs]


def _keras_input(one: Input) -> Any:
    if isinstance(one, Floats):
        return keras.Input((one.size,))
    return keras.Input((one.length,) if isinstance(one, Ids) else (), dtype="int32")


def _tensor(one: Input, rows: PlainRows) -> Array:
    if isinstance(one, Id):
        return rows.ids[:, one.column] - one.first
    if isinstance(one, Floats):
        return rows.numbers[:, one.first : one.first + one.size] * one.deviations + one.means
    slots, count = tf.cast(rows.token_slots - one.first, tf.int64), tf.shape(rows.ids, tf.int64)[0]
    places = tf.cast(rows.token_rows, tf.int64) * one.size + slots
    places = tf.sort(tf.boolean_mask(places, (slots >= 0) & (slots < one.size)))
    ragged = tf.RaggedTensor.from_value_rowids(places % one.size, places // one.size, count, validate=False)
    return tf.cast(ragged.to_tensor(shape=[None, one.length]), tf.int32)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras draws each layer's seed from Python's generator, which is put back as it was."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def _blaming(name: str, inputs: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a user's code can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [one for one in frames if one.filename != __file__ and "site-packages" not in one.filename]
        place = f" at {Path(own[-1].filename).name} line {own[-1].lineno}" if own else ""
        shapes = ", ".join(f"{key!r} {one.shape}" for key, one in list(inputs.items())[:30])
        cause = f"{type(error).__name__}: {str(error).strip()[:600]}"
        raise InputError(f"{name} failed{place} with {cause}\nIts inputs are {shapes}.") from error
