"""A row of weight 3 is three like rows."""

from dataclasses import replace

import numpy as np
import pytest

from llp_core.data.problem import membership_of
from llp_core.optimisers.conditioning import condition
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training.fit import fit
from tests.llp_core.planted import plant, store


def both_forms(tmp_path, outputs, hidden_below=0):
    """Stored bags of weighted rows, the same with the rows repeated, and the planted rows."""
    planted = plant(rows=900, bags=45, reports=2, outputs=outputs)
    weights = np.random.default_rng(1).integers(1, 4, 900)
    membership = membership_of(planted.bags, 90)
    counts = membership @ (weights[:, None] * np.eye(max(outputs, 2))[planted.labels, -outputs:])
    low, high = (np.where(counts < hidden_below, end, counts) for end in (0, hidden_below - 1))
    planted.totals = replace(planted.totals, sizes=membership @ weights, low=low, high=high)
    rows = np.repeat(np.arange(900), weights)
    repeated = replace(
        planted, features=planted.features.take(rows), labels=planted.labels[rows], bags=planted.bags[rows]
    )
    weighted = replace(planted, features=replace(planted.features, weights=weights.astype(np.float32)))
    return store(weighted, tmp_path / "weighted"), store(repeated, tmp_path / "repeated"), planted


def scores(stored, planted, **settings):
    predictor = fit(stored, ModelSettings(), TrainSettings(**settings)).predictor
    return predictor.predict(planted.features, planted.space)


@pytest.mark.parametrize(
    ("method", "outputs", "hidden_below"),
    [("auto", 1, 0), ("auto", 1, 12), ("joint", 3, 0), ("count", 1, 0), ("supervised", 3, 0)],
)
def test_in_memory(tmp_path, method, outputs, hidden_below):
    *forms, planted = both_forms(tmp_path, outputs, hidden_below)
    weighted, repeated = (scores(stored, planted, method=method) for stored in forms)
    assert weighted == pytest.approx(repeated, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["joint", "supervised"])
def test_streaming(tmp_path, method):
    *forms, planted = both_forms(tmp_path, 1)
    settings = {"method": method, "optimiser": "streaming", "min_steps": 300, "tuples": 45}
    weighted, repeated = (scores(stored, planted, **settings) for stored in forms)
    assert np.abs(weighted - repeated).mean() < 0.003


def test_conditioning(tmp_path):
    weighted, repeated, _ = both_forms(tmp_path, 1)
    predictor = fit(weighted, ModelSettings(), TrainSettings(method="joint")).predictor
    assert condition(weighted.split(), predictor) == pytest.approx(
        condition(repeated.split(), predictor), abs=1e-3
    )
