"""A table that is too large for memory is fitted by passes over its parts, and gives the same model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llp_core.data import loading, parts, stored
from llp_core.data.design import Design, design_of
from llp_core.linearisation import curvature
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.planted import plant, store
from tests.llp_core.training.test_fit import Memory


def as_if_large(monkeypatch, wide=True):
    """Nothing is kept in memory, and each part has one record."""
    monkeypatch.setattr(loading, "_MOST_ROWS", 2000)
    monkeypatch.setattr(stored, "_ENTRIES_PER_PART", 1)
    monkeypatch.setattr(parts, "_SHELF_MEMORY", 1)
    if wide:
        monkeypatch.setattr(curvature, "_MOST_FACTORED", 5)
        monkeypatch.setattr(curvature, "_BLOCKS", (5, 5))


@given(st.integers(0, 99), st.integers(0, 3), st.sampled_from([0, 7]))
def test_a_design_multiplies_as_its_matrix_does(seed, columns, items):
    planted, random = (
        plant(rows=40, bags=4, columns=columns, items=items, seed=seed),
        np.random.default_rng(seed),
    )
    design, matrix = (one(planted.features, planted.space) for one in (Design, design_of))
    right, left = random.normal(size=(planted.space.width, 2)), random.normal(size=(3, 40))
    np.testing.assert_allclose(design @ right, matrix @ right, atol=1e-6)
    np.testing.assert_allclose(left @ design, left @ matrix, atol=1e-6)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(("outputs", "reports", "noise"), [(1, 3, 0), (1, 1, 2), (3, 1, 0), (3, 2, 2)])
def test_passes_reach_the_model_of_a_fit_in_memory(tmp_path, monkeypatch, outputs, reports, noise, wide):
    planted = plant(rows=5000, bags=100, outputs=outputs, reports=reports, items=10)
    if noise:
        draws = np.random.default_rng(0).random(planted.totals.low.shape)
        planted.totals = planted.totals.simulated("laplace", noise, draws)
    held_out, train = np.arange(100 * reports) % 5 == 0, TrainSettings(method="joint", penalty=1)
    bags = replace(store(planted, tmp_path, held_out), bag_files=[[]] * reports)
    expected = fit(bags, ModelSettings(), train)
    as_if_large(monkeypatch, wide)
    fitted = fit(bags, ModelSettings(), train)
    assert fitted.summary["optimiser"] == "full batch"
    assert not [warning for warning in fitted.warnings if "converged" in warning]
    # A weight that is a tenth of its posterior deviation from the optimum costs 0.005 in log likelihood.
    ours, theirs = (one.summary["history"][-1]["loss"] * np.sum(~held_out) for one in (fitted, expected))
    assert ours == pytest.approx(theirs, abs=(0.03 if wide else 0.002) * fitted.predictor.vector().size)
    assert planted.miss(fitted.predictor) == pytest.approx(planted.miss(expected.predictor), abs=0.02)


@pytest.mark.parametrize("wide", [False, True])
def test_a_resumed_fit_equals_an_unbroken_one(tmp_path, monkeypatch, wide):
    as_if_large(monkeypatch, wide)
    bags, memory, states = store(plant(rows=5000, bags=100), tmp_path), Memory(), []
    arguments = bags, ModelSettings(), TrainSettings()
    unbroken = fit(*arguments, checkpoints=memory, on_epoch=lambda *_: states.append(memory.state))
    memory.state, steps = states[1], []
    resumed = fit(*arguments, checkpoints=memory, on_epoch=lambda step, *_: steps.append(step))
    assert steps == list(range(3, len(states) + 1)) != []
    np.testing.assert_array_equal(resumed.predictor.vector(), unbroken.predictor.vector())
