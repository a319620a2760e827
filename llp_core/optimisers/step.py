"""The compiled gradient of a whole minibatch, and a step of Adam along it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from llp_core.arrays import Array
from llp_core.data.features import FeatureSpace
from llp_core.data.stored import StoredBags
from llp_core.models import KERAS
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Batch, Counts
from llp_core.objectives.objective import Objective
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.minibatch_design import MinibatchDesign
from llp_core.optimisers.minibatches import Minibatch
from llp_core.optimisers.schedule import Schedule
from llp_core.settings import TrainSettings
from llp_core.team import ALONE, Team
from llp_core.tensors.framework import TENSORFLOW, tf, variable

_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.999, 1e-8
_TILT_STEPS, _WARM_UP_STEPS = 3, 40


Table = tuple[Counts, Array, Array]


class Pass(NamedTuple):
    """What a run of steps saw."""

    loss: float
    """The mean over the steps, for each bag."""
    rows: int
    gradient: np.ndarray
    """The mean over the steps, with the penalty's, as one vector."""


def flattened(tensors: list[Array]) -> Array:
    return tf.concat([tf.reshape(one, [-1]) for one in tensors], 0)


def bag_table(counts: Counts, stored: StoredBags, plan: Schedule) -> Table:
    """What `Stepper.step` looks up by bag: its counts, its weight in the loss, and its rows' variance."""
    weight = np.where(stored.held_out, 0, plan.weights.take(stored.totals.distribution, mode="clip"))[:, None]
    row_variance = np.full(weight.shape, stored.totals.row_variance)
    return tf.nest.map_structure(TENSORFLOW.constant, (counts, weight, row_variance))


class Stepper:
    """Holds the model and Adam's state. `step` takes one minibatch, and `run` many from an iterator."""

    def __init__(
        self,
        start: Predictor,
        space: FeatureSpace,
        objective: Objective,
        penalty: Penalty,
        plan: Schedule,
        train: TrainSettings,
        seed: int,
        team: Team = ALONE,
    ) -> None:
        self._space, self._objective, self._penalty = space, objective, penalty
        self._plan, self._train, self._seed, self._team = plan, train, (seed + team.index) % (1 << 31), team
        self._predictor = start.map(variable)
        parameters, learned = self._predictor.trainable.parameters, start.trainable.learned
        self._weights, self._state = parameters[:learned], parameters[learned:]
        self._means = [tf.Variable(tf.zeros_like(weight)) for weight in self._weights]
        self._squares = [tf.Variable(tf.zeros_like(weight)) for weight in self._weights]
        self._steps = tf.Variable(0, dtype=tf.int64)  # TensorFlow keeps no int32 on a GPU
        self._item_table = tf.Variable(space.item_table, dtype=tf.float32)  # a constant would be compiled in
        self.variables = [*self._weights, *self._means, *self._squares, self._steps, *self._state]
        self._factor = tf.Variable(1.0)
        self._gradient_sum = tf.Variable(tf.zeros_like(flattened(self._weights)))
        compiled = partial(tf.function, jit_compile=True, autograph=False)
        # XLA cannot compile a sum over machines, nor every Keras layer. Its convolutions are slow on a CPU.
        self._is_compiled = start.model.type != KERAS
        self._compiled_gradient = compiled(self._gradient) if self._is_compiled else self._gradient
        self._compiled_loss = self._loss if self._is_compiled else compiled(self._loss)
        self._compiled_adam = compiled(self._adam)
        self.step = compiled(self._step) if team.size == 1 and self._is_compiled else self._step
        self._loop = tf.function(self._steps_in_a_graph, autograph=False)

    def predictor(self) -> Predictor:
        return self._predictor.map(lambda one: one.numpy())

    def agree_on_state(self) -> None:
        """Each member's running means follow its own rows, so all take the chief's."""
        if self._state:
            chiefs = self._team.gather_arrays([one.numpy() for one in self._state])[0]
            for one, value in zip(self._state, chiefs, strict=True):
                one.assign(value)

    def run(self, iterator: Any, table: Table, steps: int, factor: float = 1.0) -> Pass:
        """The step size is the schedule's times `factor`."""
        self._factor.assign(factor)
        self._gradient_sum.assign(tf.zeros_like(self._gradient_sum))
        loss, rows = self._loop(iterator, table, steps)
        return Pass(float(loss), int(rows), self._gradient_sum.numpy().astype(np.float64) / steps)

    def _steps_in_a_graph(self, iterator: Any, table: Table, steps: int) -> tuple[Array, Array]:
        def advance(done: Array, loss: Array, rows: Array) -> tuple[Array, Array, Array]:
            minibatch = iterator.get_next()
            return done + 1, loss + self.step(minibatch, table), rows + tf.reduce_sum(minibatch.sizes)

        start = (0, 0.0, tf.constant(0, tf.int64))
        _, loss, rows = tf.while_loop(lambda done, *_: done < steps, advance, start, parallel_iterations=1)
        return loss / steps, rows

    def _step(self, minibatch: Minibatch, table: Table) -> Array:
        loss, gradients = self._agreed(*self._compiled_gradient(minibatch, table))
        self._compiled_adam(gradients)
        return loss

    def _agreed(self, loss: Array, gradients: list[Array]) -> tuple[Array, list[Array]]:
        """The means over the team, so that every member takes the same step."""
        if self._team.size == 1:
            return loss, gradients
        means = self._team.sum(flattened([loss, *gradients])) / self._team.size
        return means[0], self._shaped(means[1:])

    def _shaped(self, vector: Array) -> list[Array]:
        parts = tf.split(vector, [weight.shape.num_elements() for weight in self._weights])
        return list(map(tf.reshape, parts, [weight.shape for weight in self._weights]))

    def _gradient(self, minibatch: Minibatch, table: Table) -> tuple[Array, list[Array]]:
        predictor, model = self._predictor, self._predictor.trainable
        design = MinibatchDesign(minibatch, self._space, self._item_table, self._is_compiled)
        with tf.GradientTape() as tape:
            step = model.in_training(design, TENSORFLOW)
            outputs = design.by_row(step.logits), tf.convert_to_tensor(step.regulariser)
        logits = predictor.around(outputs[0], replace(design, may_share_items=False), TENSORFLOW)
        loss, by_logit = self._compiled_loss(minibatch, table, logits)
        gradients = tape.gradient(outputs, self._weights, (predictor.slope * by_logit, tf.ones([])), "zero")
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        if self._penalty.strength:
            by_penalty = self._penalty.gradient(TENSORFLOW, model)
            gradients = [
                own + extra / self._plan.units for own, extra in zip(gradients, by_penalty, strict=True)
            ]
        with tf.control_dependencies(gradients):
            for one, value in zip(self._state, step.state, strict=True):
                if value is not None:
                    one.assign(value)
        return loss, gradients

    def _loss(self, minibatch: Minibatch, table: Table, logits: Array) -> tuple[Array, Array]:
        """The mean over the bags, and its gradient in the logits."""
        labelled = minibatch.labels.shape[1]
        batch = _rows(minibatch, self._predictor) if labelled else self._bags(minibatch, table)
        loss, by_logit = self._objective.loss(batch, logits)
        return loss / self._objective.unit, by_logit * batch.row_weights / self._objective.unit

    def _bags(self, minibatch: Minibatch, table: Table) -> Batch:
        counts, weight, row_variance = tf.nest.map_structure(
            lambda one: tf.gather(one, minibatch.bags), table
        )
        bags, segments, row_weights = int(self._plan.quotas.sum()), minibatch.segments, _weights_of(minibatch)

        def total(rows: Array) -> Array:
            return tf.math.unsorted_segment_sum(row_weights * rows, segments, bags + 1)[:bags]

        # A large bag gives only a window of its rows, which get their share of its count.
        sizes = total(1.0) if minibatch.weights.shape[1] else tf.cast(minibatch.sizes, tf.float32)[:, None]
        share = tf.where(sizes < 0.9999 * counts.sizes, sizes / counts.sizes, 1.0)
        noise = counts.noise * share**2 + sizes * (1 - share) * row_variance
        tuples = draws = None
        if (factor := self._objective.factor) is not None:
            tuples = tf.constant(self._plan.tuples)
            draws = self._draws([tuples.shape[0], self._train.draws, factor.shape[1]])
        return Batch(
            TENSORFLOW,
            self._predictor.family,
            total=total,
            spread=lambda values: tf.gather(tf.pad(values, [[0, 1], [0, 0]]), segments),
            counts=Counts(sizes, counts.low * share, counts.high * share, noise),
            weight=weight,
            tuples=tuples,
            draws=draws,
            tilt_steps=_TILT_STEPS,
            row_weights=row_weights,
        )

    def _draws(self, shape: list[int]) -> Array:
        if self._train.weights == "exact":
            return None
        normal = tf.random.stateless_normal(shape, tf.stack([self._seed, tf.cast(self._steps, tf.int32)]))
        if self._train.weights == "gaussian":
            return normal
        return math.sqrt(shape[-1]) * tf.one_hot(tf.argmax(normal, axis=-1), shape[-1])

    def _adam(self, gradients: list[Array]) -> None:
        """Written out, so that the state in a checkpoint does not depend on the version of Keras."""
        step = tf.cast(self._steps.assign_add(1), tf.float32)
        rate = self._plan.learning_rate * tf.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step)
        if self._plan.anneal:
            progress = step / (self._plan.steps + 1)
            rate *= tf.minimum(50 * progress, (1 + tf.cos(math.pi * progress)) / 2)
        elif self._plan.settles:
            rate *= self._factor * (1 if self._train.learning_rate else tf.minimum(step / _WARM_UP_STEPS, 1))
        self._gradient_sum.assign_add(flattened(gradients))
        for weight, mean, square, gradient in zip(
            self._weights, self._means, self._squares, gradients, strict=True
        ):
            mean.assign_add((1 - _MOMENTUM) * (gradient - mean))
            square.assign_add((1 - _MEMORY) * (gradient**2 - square))
            weight.assign_sub(rate * mean / (tf.sqrt(square) + _EPSILON))


def _weights_of(minibatch: Minibatch) -> Array:
    return minibatch.weights if minibatch.weights.shape[1] else 1.0


def _rows(minibatch: Minibatch, predictor: Predictor) -> Batch:
    """Labelled rows as bags of one."""
    family, outputs, labels = predictor.family, predictor.model.outputs, minibatch.labels
    if not family.is_amount:
        labels = tf.one_hot(labels[:, 0], max(outputs, 2))[:, -outputs:]
    real = tf.cast(minibatch.segments < tf.size(minibatch.sizes), tf.float32)[:, None]
    counts, weight = Counts(1.0, labels, labels, None), real / tf.reduce_sum(real)
    return Batch(
        TENSORFLOW, family, tf.identity, tf.identity, counts, weight, row_weights=_weights_of(minibatch)
    )
