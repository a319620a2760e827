"""The scores add up to the exact totals on both sides of each switch of algorithm by size."""

from dataclasses import replace

import numpy as np
import pytest

from llp_core.data import loading
from llp_core.data.design import Design
from llp_core.data.features import Features, FeatureSpace
from llp_core.data.in_memory import MemoryFiles, store_bags
from llp_core.data.totals import Totals
from llp_core.linearisation import curvature
from llp_core.selection import auto
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.training import sources
from llp_core.training.fit import fit
from tests.llp_core.groups import FEATURES, uneven

SPACE = FeatureSpace(3, 15)
FEW_ROWS = [(loading, "_MOST_ROWS", 6000), (sources, "_CALIBRATION_ROWS", 6000)]
SWITCHES = {
    "in memory": [],
    "past memory": FEW_ROWS,
    "past the largest factored matrix": [
        (curvature, "_MOST_FACTORED", 10),
        (loading, "_PILOT_ENTRIES", 18_000),
        (loading, "_PILOT_LABELS", 1),
        (sources, "_CALIBRATION_ROWS", 6000),
    ],
    "past the bags that tuning takes": [(auto, "_MOST_BAGS", 100)],
    "past the bags that a sample takes": [*FEW_ROWS, (sources, "_SAMPLED_BAGS", 100)],
    "past the classes that passes take": [*FEW_ROWS, (sources, "_MOST_CLASSES_IN_PASSES", 0)],
}


@pytest.mark.parametrize("method", ["auto", pytest.param("genbags", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "side", [pytest.param(side, marks=[pytest.mark.slow] * ("classes" in side)) for side in SWITCHES]
)
def test_the_level_and_the_effects_hold_on_uneven_bags_with_shifts(tmp_path, monkeypatch, side, method):
    for module, name, limit in SWITCHES[side]:
        monkeypatch.setattr(module, name, limit)
    rows, effects, labels = uneven(np.random.default_rng(1))
    ids = np.column_stack(
        [rows[name].factorize(sort=True)[0] + 5 * place for place, name in enumerate(FEATURES)]
    )
    nothing = np.zeros((len(rows), 0), np.float32)
    features = Features(ids.astype(SPACE.id_dtype), nothing, nothing.astype(np.int32))
    totals = Totals.exact(np.bincount(rows.group), np.bincount(rows.group, labels)[:, None])
    totals = replace(totals, distribution=np.arange(len(totals)) % 2)
    stored = store_bags(MemoryFiles(), SPACE, features, rows[["group"]].to_numpy(np.int32), totals)

    predictor = fit(stored, ModelSettings(), TrainSettings(method=method), weights=np.eye(2)).predictor
    assert predictor.predict(features, SPACE).sum() == pytest.approx(labels.sum(), rel=0.01)
    assert np.polyfit(effects, predictor.logits(Design(features, SPACE))[:, 0], 1)[0] == pytest.approx(
        0.9, abs=0.25
    )
