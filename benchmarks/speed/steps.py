"""Rows a second of the training step, fed in several ways: `python -m benchmarks.speed.steps WHAT RUN`.

It prints JSON. RUN is a run folder that is prepared and solved.
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import cycle
from statistics import median
from typing import Any

import numpy as np

from llp_core.data.stored import StoredBags
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Counts
from llp_core.objectives.losses import objective_of
from llp_core.objectives.penalty import Penalty
from llp_core.optimisers.minibatches import minibatches
from llp_core.optimisers.schedule import Schedule
from llp_core.optimisers.step import Stepper, bag_table
from llp_core.optimisers.streaming import fit_streaming
from llp_core.tensors.framework import tf
from pipelines.config.schema import Config
from pipelines.prepare.output import Prepared
from pipelines.storage import files

_ROUNDS = 5


class Trainer:
    """The product's own step and input pipeline, taken apart."""

    def __init__(
        self, stored: StoredBags, config: Config, weights: np.ndarray, method: str = "genbags"
    ) -> None:
        self.stored, self.config, self.weights = stored, config, weights
        space, hidden = stored.space, config.model.layers
        self.objective = objective_of(method, stored.totals, weights)
        self.penalty = Penalty.of(config.train.penalty or 0, space.width, space.ordered)
        self.start = Predictor.initial(space.width, hidden, stored.totals.rate, 0)
        self.plan = Schedule.of(stored, self.objective, self.start, config.train)
        self.stepper = Stepper(self.start, space, self.objective, self.penalty, self.plan, config.train, 0)
        self.table = bag_table(Counts.of(stored.totals), stored, self.plan)

    def batches(self, count: int) -> list[Any]:
        return list(minibatches(self.stored, self.plan, 0).take(count))

    def streamed(self, steps: int) -> Callable[[], int]:
        iterator = iter(minibatches(self.stored, self.plan, 0))
        return lambda: int(self.stepper.run(iterator, self.table, steps)[1])

    def from_memory(self, batches: list[Any], steps: int) -> Callable[[], int]:
        """The same compiled loop, over minibatches that are cached as tensors."""
        cached = tf.data.Dataset.from_generator(
            lambda: batches, output_signature=minibatches(self.stored, self.plan, 0).element_spec
        )
        iterator = iter(cached.cache().repeat())
        return lambda: int(self.stepper.run(iterator, self.table, steps)[1])


def eager_bag_by_bag(trainer: Trainer, batches: list[Any]) -> Callable[[], int]:
    """As the paper's authors train: eagerly, one call of the model for each bag. Its bags are in memory."""
    train, counts = trainer.config.train, trainer.stored.totals.counts[:, 0].astype(np.float32)
    kernel, bias = tf.Variable(tf.zeros(trainer.stored.space.width)), tf.Variable(0.0)
    optimiser, random, steps = tf.keras.optimizers.Adam(1e-3), np.random.default_rng(0), cycle(batches)

    def run() -> int:
        batch = next(steps)
        sizes, bags = batch.sizes.numpy(), batch.bags.numpy()
        rows = np.split(batch.ids.numpy().astype(np.int32), np.cumsum(sizes))
        with tf.GradientTape() as tape:
            residuals = [
                tf.reduce_sum(tf.sigmoid(tf.reduce_sum(tf.gather(kernel, ids), axis=1) + bias)) - counts[bag]
                for ids, bag in zip(rows, bags, strict=False)
            ]
            draws = random.multivariate_normal(np.zeros(len(trainer.weights)), trainer.weights, train.draws)
            loss = tf.reduce_sum(
                (draws.astype(np.float32) @ tf.reshape(residuals, [len(trainer.weights), -1])) ** 2
            )
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, [kernel, bias]))
        optimiser.apply_gradients(zip(gradients, [kernel, bias], strict=True))
        return int(sizes.sum())

    return lambda: sum(run() for _ in range(5))


def once_per_rating(trainer: Trainer, batches: list[Any], steps: int) -> Callable[[], int]:
    """The same step and bags, but every rating takes its own row of the item table through the network."""
    spread = [
        batch._replace(
            items=tf.gather(batch.items, batch.item_of_row), item_of_row=tf.range(tf.size(batch.item_of_row))
        )
        for batch in batches
    ]
    return Trainer(trainer.stored, trainer.config, trainer.weights).from_memory(spread, steps)


def rates(runs: dict[str, Callable[[], int]]) -> dict[str, float]:
    """Medians of rounds that take turns, after one round that compiles."""
    measured: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + _ROUNDS):
        for name, run in runs.items():
            began = time.perf_counter()
            measured[name].append(run() / (time.perf_counter() - began))
    return {name: median(values[1:]) for name, values in measured.items()}


def epoch_seconds(trainer: Trainer) -> float:
    """The mean of four epochs after the first, since `joint` solves for its tilts in every fourth."""
    ends: list[float] = []
    train = trainer.config.train.model_copy(update={"epochs": 5})
    arguments = trainer.objective, trainer.penalty, trainer.start, train
    fit_streaming(trainer.stored, *arguments, 0, on_epoch=lambda *_: ends.append(time.perf_counter()))
    return (ends[-1] - ends[0]) / 4


def main(what: str, folder: str) -> dict[str, float]:
    config = Config.model_validate(files.read_json(f"{folder}/manifest.json")["config"])
    weights = np.array(files.read_json(f"{folder}/weights.json")["W"])
    with Prepared(folder, files.read_json(f"{folder}/prepared.json")).stored_bags() as stored:
        if what == "epochs":
            return {
                method: epoch_seconds(Trainer(stored, config, weights, method))
                for method in ("genbags", "joint")
            }
        trainer = Trainer(stored, config, weights)
        if what == "items":
            return rates(
                {
                    "streamed": trainer.streamed(30),
                    "per_rating": once_per_rating(trainer, trainer.batches(10), 10),
                }
            )
        batches = trainer.batches(400)
        eager = eager_bag_by_bag(trainer, batches)
        return rates(
            {
                "streamed": trainer.streamed(400),
                "in_memory": trainer.from_memory(batches, 400),
                "eager": eager,
            }
        )


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
