"""A team whose members are threads must find what one trainer finds."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from llp_core.data.pieces import RecordFiles
from llp_core.data.tfrecord import write_records
from llp_core.errors import InputError
from llp_core.linearisation.curvature import _Curvature
from llp_core.objectives.tilts import Dual
from llp_core.optimisers.conditioning import stand_alone
from llp_core.settings import ModelSettings, TrainSettings
from llp_core.team import Team
from llp_core.training.fit import fit
from tests.llp_core.planted import plant, store


class Member(Team):
    def __init__(self, index, parts, barrier):
        self.index, self.size, self.parts, self.barrier = index, len(parts), parts, barrier

    def sum(self, array):
        self.parts[self.index] = array
        self.barrier.wait()
        total = np.sum(self.parts, axis=0)
        self.barrier.wait()
        return total


def together(size, work):
    parts, barrier = [None] * size, threading.Barrier(size, timeout=20)
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, [Member(index, parts, barrier) for index in range(size)]))


def unlock_cached_properties(monkeypatch):
    """Python shares each one's lock between the members' threads."""
    for cached in (Dual._blocks, _Curvature.sums, _Curvature.noise, _Curvature.scales):
        monkeypatch.setattr(cached, "lock", nullcontext())


def written(path, seed):
    """Records begin as a tf.Example does. Their many zeros and tens look like the end of a header."""
    random = np.random.default_rng(seed)
    lengths = random.geometric(random.uniform(0.001, 0.1), 60)
    records = [b"\n" + random.choice(np.uint8([0, 0, 0, 10, 7]), length).tobytes() for length in lengths]
    with path.open("wb") as file:
        write_records(file, records)
    return records


@pytest.mark.parametrize("seed", range(12))
def test_the_members_pieces_hold_each_record_once(tmp_path, seed):
    records, reader = written(tmp_path / "file", seed), RecordFiles()
    shares = together(1 + seed % 4, lambda team: reader.share([str(tmp_path / "file")], team, 50 + 40 * seed))
    pieces = sorted(piece for share in shares for piece in share)
    assert [record for piece in pieces for record in reader.records(piece)] == records


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_byte_is_noticed_in_some_piece(tmp_path, seed):
    written(path := tmp_path / "file", seed)
    content, reader = bytearray(path.read_bytes()), RecordFiles()
    content[np.random.default_rng(seed).integers(len(content))] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"corrupt|truncated"):
        list(map(reader.records, reader.share([str(path)], Team(), 100)))


@pytest.mark.parametrize("most_rows", [50_000, 5000])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_teams_fit_sums_and_tilts_are_those_of_one_trainer(tmp_path, monkeypatch, outputs, most_rows):
    monkeypatch.setattr("llp_core.data.loading._MOST_ROWS", most_rows)
    unlock_cached_properties(monkeypatch)
    stored = store(plant(rows=20_000, bags=30, outputs=outputs), tmp_path)

    def work(team):
        own = replace(stored, team=team)
        predictor = fit(own, ModelSettings(), TrainSettings(method="joint")).predictor
        return (
            predictor.vector(),
            own.split().sums(predictor.logits)[0],
            stand_alone(own, predictor, True).low,
        )

    alone = work(Team())
    for found in together(3, work):
        for ours, theirs in zip(found, alone, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=5e-3)
