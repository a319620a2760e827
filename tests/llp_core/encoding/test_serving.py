import numpy as np
import pytest

from llp_core.encoding.encoders import Encoding, Standardised
from llp_core.encoding.serving import _time_part, export_saved_model, input_names
from llp_core.encoding.times import TimePart
from llp_core.models.predictor import Predictor
from llp_core.tensors.framework import tf

NAMES = {
    **{"class": "class_", "from": "from_", "self": "self_", "None": "None_", "class_": "class__4"},
    **{"a.b": "a.b", "a_b": "a_b_6", "Age": "Age", "age": "age_8", "1st": "1st", "arg_1st": "arg_1st_10"},
    **{"x_13": "x_13", "x": "x", "_x": "x_13_13", "größe": "gr__e", "年": "column"},
}


def test_any_column_name_can_be_exported_and_served(tmp_path):
    encoding = Encoding(slotted=[], standardised=[Standardised(column=n, mean=0, deviation=1) for n in NAMES])
    kernel, values = np.random.default_rng(0).normal(0, 0.5, (2, len(NAMES))).astype(np.float32)
    predictor = Predictor.linear(kernel[:, None], np.zeros(1))
    export_saved_model(str(tmp_path), encoding, encoding.space(np.zeros((0, 0))), predictor, {}, None)
    model = tf.saved_model.load(str(tmp_path))
    inputs = {name: tf.constant([value]) for name, value in zip(NAMES.values(), values, strict=True)}
    score = model.signatures["serving_default"](**inputs)["score"]
    np.testing.assert_allclose(score, 1 / (1 + np.exp(-kernel @ values)), rtol=1e-5)


def test_names_that_tensorflow_takes_stay_as_they_are():
    names = input_names(["a.b", "A_b", "match", "unit price", "unit-price"])
    assert list(names.values()) == ["a.b", "A_b", "match", "unit_price", "unit_price_4"]


@pytest.mark.parametrize(
    ("part", "time", "date"),
    [
        (TimePart("t", "week"), "2026-03-01 23:00:00", "2026-02-23"),
        (TimePart("t", "week", unit="us", week_starts="sunday"), "1772323200000000", "2026-03-01"),
        (TimePart("t", "week", week_ends="saturday"), "2026-03-01", "2026-03-07"),
        (TimePart("t", "year_month", unit="ns"), "1772323199999999999", "2026-02-01"),
    ],
)
def test_weeks_and_months_are_served_as_their_dates(part, time, date):
    assert _time_part(tf.constant([time]), part, tf.constant([True])).numpy().tolist() == [date.encode()]
