"""The compiled step against the NumPy network."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from llp_core.data.design import Design
from llp_core.models.predictor import Predictor
from llp_core.objectives.batch import Counts
from llp_core.objectives.losses import objective_of
from llp_core.objectives.penalty import Penalty
from llp_core.settings import TrainSettings
from tests.llp_core.planted import plant, store


def with_items_alone(planted):
    space = replace(planted.space, id_columns=0, slots=0, value_columns=0, ordered=())
    features = planted.features
    return replace(
        planted,
        space=space,
        features=replace(features, ids=features.ids[:, :0], values=features.values[:, :0]),
    )


def with_tokens(planted):
    tokens = sparse.random_array((len(planted.features), 20), density=0.15, format="csr", dtype="<f4", rng=0)
    space = replace(planted.space, token_slots=20, tokens_per_row=2)  # fewer than the rows have
    return replace(planted, space=space, features=replace(planted.features, tokens=tokens))


def test_a_window_of_a_bag_keeps_each_rows_tokens(tmp_path):
    from llp_core.optimisers.minibatches import minibatches
    from llp_core.optimisers.schedule import Schedule

    planted = with_tokens(plant(rows=1000, bags=10, reports=1))
    features = planted.features
    features.values[:, 0] = features.tokens @ np.arange(20)
    stored, start = (
        store(planted, tmp_path),
        Predictor.initial(planted.space.width, (), planted.totals.rate, 0),
    )
    plan = Schedule.of(stored, objective_of("bag_l2", stored.totals), start, TrainSettings(tuples=10))
    minibatch = next(iter(minibatches(stored, replace(plan, window=30), seed=0)))
    rows, slots, values = (part.numpy().ravel() for part in minibatch.tokens)
    assert minibatch.sizes.numpy().tolist() == [30] * 10
    sums = np.bincount(rows, slots * values, len(minibatch.values))
    np.testing.assert_allclose(sums, minibatch.values[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "units"), [(replace, 5), (replace, 16), (with_items_alone, 5), (with_tokens, 3)]
)
def test_a_step_follows_the_gradient_of_the_loss(tmp_path, change, units):
    from llp_core.optimisers.minibatches import minibatches
    from llp_core.optimisers.schedule import Schedule
    from llp_core.optimisers.step import Stepper, bag_table

    planted = change(plant(rows=1000, bags=10, reports=1, items=700))  # several chunks of items
    stored, space, train = store(planted, tmp_path), planted.space, TrainSettings(tuples=10)
    objective = objective_of("bag_l2", stored.totals)
    start = Predictor.initial(space.width, (units,), stored.totals.rate, seed=0)
    plan = Schedule.of(stored, objective, start, train)
    stepper = Stepper(start, space, objective, Penalty.of(0, space.width, ()), plan, train, seed=0)
    stepper.step(
        next(iter(minibatches(stored, plan, seed=0))),
        bag_table(Counts.of(stored.totals), stored, plan),
    )

    first, *others = start.model.parameters

    def loss(nudge):
        predictor = start.with_parameters([first + nudge, *others])
        chances = 1 / (1 + np.exp(-predictor.logits(Design(planted.features, space))[:, 0]))
        residuals = np.bincount(planted.bags[:, 0], chances - planted.labels)
        return np.mean(residuals**2) / objective.unit

    nudges = 1e-6 * np.eye(first.size).reshape(-1, *first.shape)
    gradient = np.array([(loss(nudge) - loss(-nudge)) / 2e-6 for nudge in nudges])
    first_momentum = stepper.variables[4].numpy().ravel()
    np.testing.assert_allclose(first_momentum, 0.1 * gradient, rtol=1e-3, atol=1e-5)
