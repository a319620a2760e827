import io
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llp_core.data import examples, records, tfrecord
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding import fitting, hashing, times
from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.encoders import Buckets
from llp_core.errors import InputError

FLOATS = st.floats(-1e6, 1e6, width=32)


def split_mix(number):
    number = (number + 0x9E3779B97F4A7C15) % 2**64
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
    return number ^ number >> 31


@given(st.lists(st.text(), min_size=1))
def test_text_hashes_equal_plain_arithmetic(strings):
    expected = [
        split_mix(sum(split_mix(256 * place + byte) for place, byte in enumerate(one.encode())) % 2**64)
        for one in strings
    ]
    assert hashing.hash_text(pa.array(["skipped", *strings])[1:]).tolist() == expected


def test_similar_keys_do_not_collide():
    numbers = hashing.hash_text(pa.array(np.arange(700)).cast(pa.string()))
    pairs = hashing.combine([np.repeat(numbers, 700), np.tile(numbers, 700)])
    assert len(np.unique(pairs)) == 700 * 700


@given(st.datetimes(datetime(1600, 1, 1), datetime(2500, 1, 1)))
def test_calendar_arithmetic_equals_datetime(moment):
    moment = moment.replace(microsecond=0, tzinfo=UTC)
    fields = {name: getattr(moment, name) for name in ("year", "month", "day", "hour", "minute", "second")}
    seconds = times.seconds_of(fields | {"sign": 1, "offset_hours": 0, "offset_minutes": 0})
    assert seconds == moment.timestamp()
    parts = [times.part_of(seconds, part) for part in ("date", "weekday", "hour")]
    assert parts == [int(moment.strftime("%Y%m%d")), moment.isoweekday(), moment.hour]


@given(st.lists(FLOATS, min_size=1), st.integers(2, 12))
def test_buckets_are_few_ordered_and_never_empty(numbers, buckets):
    sample = np.array([*numbers, np.nan], np.float32)
    cuts = fitting.quantile_cuts(sample, buckets)
    slots = Buckets(column="x", cuts=cuts).encode(Columns(len(sample), {}, {"x": sample}))
    assert slots.tolist() == [*(1 + np.digitize(numbers, cuts)), 0]
    assert set(slots[:-1]) == set(range(1, len(cuts) + 2))
    assert len(cuts) < buckets


@pytest.mark.parametrize("cuts", [3, 63, 64, 500])
def test_few_and_many_cuts_bucket_alike(cuts):
    numbers = np.arange(-1, 501, 0.5, np.float32)
    slots = Buckets(column="x", cuts=list(range(cuts))).encode(Columns(len(numbers), {}, {"x": numbers}))
    assert slots.tolist() == (1 + np.digitize(numbers, range(cuts))).tolist()


def test_a_column_of_mostly_zeros_keeps_its_resolution():
    sample = np.r_[np.zeros(9000), np.arange(1, 1001)].astype(np.float32)
    assert fitting.quantile_cuts(sample, 11) == list(range(1, 1000, 100))


def test_a_vocabulary_has_slots_for_missing_and_unseen_values():
    values = ["US", "NA", "", "fr", "zz", "us"]
    columns = Columns(len(values), {"c": Text.of(pa.array(values))}, {})

    def slots(counts, by_mean=False):
        frequent = pa.table({"value": list(counts), "rows": list(counts.values())})
        return fitting.fit_vocabulary("c", frequent, 10, by_mean).encode(columns).tolist()

    assert slots({"US": 9, "": 7, "NA": 5, "FR": 2}) == [2, 3, 0, 4, 1, 2]
    assert slots({"US": 9, "": 7}) == [2, 0, 0, 1, 1, 2]
    assert slots({"US": 3, "NA": 3, "FR": 3}, by_mean=True)[2] == 3


@given(st.lists(st.integers(1, 1000), min_size=5))
def test_packed_groups_differ_by_at_most_the_heaviest(weights):
    loads = np.bincount(fitting.pack(np.array(weights), 5), weights, minlength=5)
    assert loads.min() > 0
    assert loads.max() - loads.min() <= max(weights)


@pytest.mark.parametrize("with_tfx_bsl", sorted({False, examples._HAS_TFX_BSL}))
@given(
    st.lists(st.integers(1, 700), min_size=1, max_size=6),
    st.integers(0, 3),
    st.integers(0, 2),
    st.sampled_from([9, 70_000]),
)
def test_records_read_back_as_written(with_tfx_bsl, sizes, id_columns, value_columns, slots):
    random, space, rows = np.random.default_rng(0), FeatureSpace(id_columns, slots, value_columns), sum(sizes)
    ids = random.integers(slots, size=(rows, id_columns)).astype(space.id_dtype)
    features = Features(ids, random.random((rows, value_columns), np.float32), np.zeros((rows, 0), np.int32))
    sizes, bags = np.array(sizes), np.arange(len(sizes))
    owners = np.repeat(bags, sizes)[:, None]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(examples, "_HAS_TFX_BSL", with_tfx_bsl)
        as_bags = records.encode_bags(features, sizes, bags, sizes, np.c_[sizes, bags])
        for encoded in (as_bags, records.encode_chunks(records.Rows(features, bags=owners))):
            tfrecord.write_records(file := io.BytesIO(), encoded)
            read = records.read_rows(io.BytesIO(file.getvalue()), "shard", space)
            np.testing.assert_array_equal(read.features.ids, ids)
            np.testing.assert_array_equal(read.features.values, features.values)
            np.testing.assert_array_equal(read.bags, owners)


@given(st.binary(min_size=1), st.data())
def test_any_damage_to_a_record_is_noticed(record, data):
    tfrecord.write_records(file := io.BytesIO(), [record])
    content = bytearray(file.getvalue())
    place = data.draw(st.integers(1, len(content) - 1))
    with pytest.raises(InputError, match="shard is truncated"):
        list(tfrecord.read_records(io.BytesIO(content[:place]), "shard"))
    content[place] ^= 1
    with pytest.raises(InputError, match="shard is corrupt"):
        list(tfrecord.read_records(io.BytesIO(content), "shard"))
