"""Windows, warm starts and the registry, without training."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llp_core.data.design import Design
from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.encoders import Buckets, Encoding, Hashed, Standardised, Vocabulary
from llp_core.errors import InputError
from llp_core.models.dense import Dense
from llp_core.models.predictor import Predictor
from pipelines.config.load import check_config
from pipelines.retraining.retrain import look_back
from pipelines.retraining.warm_start import carry_over
from pipelines.retraining.windows import Window, choose_window
from pipelines.runs.registry import Attempt, Index, open_registry, read_index
from pipelines.scoring.stored_model import StoredModel
from pipelines.storage import files
from tests.pipelines.months import config_in, write_months


def config_with(path, **retrain):
    raw = {"data": {"path": path}, "label": {"column": "y"}, "features": {"numeric": ["x"]}}
    return check_config(raw | {"bags": [{"keys": ["k"]}], "retrain": retrain}, "test")


@pytest.mark.parametrize(
    ("path", "retrain", "expected"),
    [
        ("/{window}.csv", {}, "/2026-02-28.csv"),
        ("/{window}.csv", {"lag": 2}, "/2026-02-26.csv"),
        ("/{window}.csv", {"every": "week"}, "/2026-02-16.csv"),
        ("/{window}.csv", {"every": "month"}, "/2026-02-01.csv"),
        ("/{window:%Y}/{window:%m}/*.{csv}", {}, "/2026/02/*.{csv}"),
        ("/{window:%G-W%V}", {}, "/2026-W08"),
        ("/day={window:%F}/hour={window:%H}", {}, "/day=2026-03-01/hour=03"),
        ("/{window:%Y}", {}, "/2025"),
    ],
)
def test_the_default_window_is_the_last_complete_one(path, retrain, expected):
    now = datetime(2026, 3, 1, 4, 30, tzinfo=UTC)  # a Sunday
    assert choose_window(config_with(path, **retrain), None, now).fill(path) == expected


def test_dates_as_schedulers_and_people_write_them():
    for text in ("2026-03-01", "20260301", "2026-03", "2026-03-01 07:00:00+00:00", "2026-02-28T23:00-05:00"):
        assert Window.parse(text, "day").name == "2026-03-01"
    with pytest.raises(InputError, match="is no date"):
        Window.parse("01/03/2026", "day")


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1)),
    st.sampled_from(["hour", "day", "week", "month", "year"]),
)
def test_windows_tile_time(moment, period):
    window = Window.around(moment, period)
    assert window.start <= moment < window.earlier(-1).start
    assert Window.parse(window.name, period) == window
    assert window.earlier(1).name < window.name


def attempt(window, outcome="promoted"):
    return Attempt(
        window=window, run=window, outcome=outcome, skill=0.5, finished="2026-06-01T00:00:00+00:00"
    )


def test_look_backs(tmp_path):
    write_months(tmp_path, [2, 3, 5, 6])

    def months(last, *overrides, attempts=()):
        config = config_in(tmp_path, "retrain.look_back=4", *overrides)
        found = look_back(config, Window.parse(last, "month"), Index(attempts=attempts))
        return [window.start.month for window in found]

    assert months("2026-03") == [2, 3]  # history begins in February
    assert months("2026-06", "retrain.skip=[2026-04]") == [3, 5, 6]
    assert months("2026-06", "retrain.skip=[2026-04]", attempts=[attempt("2026-05-01", "rejected")]) == [3, 6]
    with pytest.raises(InputError, match=r"month of 2026-04-01 is missing or late.*retrain\.skip"):
        months("2026-06")
    with pytest.raises(InputError, match="month of 2026-04-01 is missing"):
        months("2026-06", "retrain.look_back=3", attempts=[attempt("2026-03-01")])


@given(st.permutations(["a", "b", "c", "new"]), st.sampled_from([(), (3,)]))
def test_a_warm_start_scores_as_the_old_model_did(values, hidden):
    hashed = Hashed(columns=["kind"], slots=4)
    old = Encoding(
        slotted=[
            Vocabulary(column="kind", values=["c", "gone", "a", "b"]),
            Buckets(column="x", cuts=[0, 1]),
            hashed,
        ],
        standardised=[Standardised(column="z", mean=1, deviation=2)],
    )
    new = Encoding(
        slotted=[
            hashed,
            Buckets(column="x", cuts=[-1, 0, 0.5, 1, 2]),
            Vocabulary(column="added", values=["a"]),
            Vocabulary(column="kind", values=values),
        ],
        standardised=[
            Standardised(column="x", mean=0, deviation=1),
            Standardised(column="z", mean=-3, deviation=5),
        ],
    )
    random, no_items = np.random.default_rng(0), np.zeros((0, 0))
    kinds = Text.of(pa.array(random.choice(["a", "b", "c", "new", "never seen", ""], 200)))
    x, z = random.normal(0, 2, (2, 200)).astype(np.float32)
    x[:5] = np.nan
    rows = Columns(200, {"kind": kinds, "added": kinds}, {"x": x, "z": z})
    start = Predictor.initial(old.space(no_items).width, hidden, np.array([0.3]), seed=0)
    predictor = Predictor(
        Dense(tuple(random.normal(size=one.shape) for one in start.model.kernels), start.model.biases)
    )
    carried = carry_over(predictor, old, new).logits(Design(new.encode(rows), new.space(no_items)))
    assert carried == pytest.approx(predictor.logits(Design(old.encode(rows), old.space(no_items))), abs=1e-4)


def promote(folder, *days):
    with open_registry(str(folder), create=True) as registry:
        for window in (f"2026-01-0{day}" for day in days):
            for name in ("saved_model.pb", "variables/variables.index"):
                files.write(files.join(registry.run_folder(window), "model", name), window.encode())
            registry.record(attempt(window))


def served(folder):
    """The day of the model that TensorFlow Serving would take, which the pointer must name too."""
    highest = max(map(int, files.names_in(str(folder / "models"))))
    assert read_index(str(folder)).current == highest
    return int((folder / f"models/{highest}/saved_model.pb").read_text()[-1])


def test_rollbacks_go_further_back_and_outlive_pruning(tmp_path):
    promote(tmp_path, 1, 2, 3)
    (tmp_path / "windows/notes").mkdir()
    with open_registry(str(tmp_path)) as registry:
        assert (registry.roll_back().version, served(tmp_path)) == (4, 2)
        assert (registry.roll_back().version, served(tmp_path)) == (5, 1)
        with pytest.raises(InputError, match="no model earlier"):
            registry.roll_back()
        registry.prune(1)
        assert files.names_in(str(tmp_path / "models")) == ["5"]
        assert files.names_in(str(tmp_path / "windows")) == ["2026-01-01", "2026-01-03", "notes"]
        for version in (0, 3, 5, 9):
            with pytest.raises(InputError, match="current, pruned or unknown"):
                registry.roll_back(version)
    promote(tmp_path, 4)
    assert (read_index(str(tmp_path)).current, served(tmp_path)) == (6, 4)


def test_a_publication_that_failed_half_way_shows_nothing_and_is_finished_later(tmp_path, monkeypatch):
    promote(tmp_path, 1)
    copy = files.copy

    def fail_at_the_graph(source, target):
        if source.endswith(".pb"):
            raise OSError("the disk went away")
        copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="went away"):
        patch.setattr(files, "copy", fail_at_the_graph)
        promote(tmp_path, 2)
    assert served(tmp_path) == 1
    promote(tmp_path)
    assert served(tmp_path) == 2


def test_folders_that_are_not_usable_registries(tmp_path):
    (tmp_path / "theirs/models").mkdir(parents=True)
    with pytest.raises(InputError, match="genbags did not write"):
        promote(tmp_path / "theirs")
    with pytest.raises(InputError, match="is no registry"), open_registry(str(tmp_path / "typo")):
        pass
    promote(tmp_path / "empty")
    with pytest.raises(InputError, match="has passed the gate yet"):
        StoredModel.find(str(tmp_path / "empty"))
    (tmp_path / "empty/registry.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer genbags"):
        promote(tmp_path / "empty")
