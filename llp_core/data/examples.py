"""Serialized tf.Examples to and from Arrow list columns, without TensorFlow.

tfx-bsl's coders do the work where it has a wheel. Elsewhere protobuf does, several times slower.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

_HAS_TFX_BSL = find_spec("tfx_bsl") is not None
_LISTS = {"bytes_list": pa.large_binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


def encode_examples(batch: pa.RecordBatch) -> list[bytes]:
    """One tf.Example for each row of `batch`, whose columns are large lists of bytes, float32 or int64."""
    if _HAS_TFX_BSL:
        from tfx_bsl.coders.example_coder import RecordBatchToExamples

        # It orders the features at random, and a task that runs twice must write the same bytes twice.
        examples = map(_example().FromString, RecordBatchToExamples(batch))
        return [example.SerializeToString(deterministic=True) for example in examples]
    kinds = {value_type: kind for kind, value_type in _LISTS.items()}
    lists = {column.name: kinds[column.type.value_type] for column in batch.schema}
    rows = ({name: {lists[name]: {"value": row[name]}} for name in row} for row in batch.to_pylist())
    return [_example()(features={"feature": one}).SerializeToString(deterministic=True) for one in rows]


def decode_examples(records: Sequence[bytes]) -> pa.RecordBatch:
    """A list column for each feature, null where an example lacks it."""
    if _HAS_TFX_BSL:
        from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

        return ExamplesToRecordBatchDecoder().DecodeBatch(records)
    columns: dict[str, list[Any]] = {}
    types = {}
    for position, record in enumerate(records):
        for name, feature in _example().FromString(record).features.feature.items():
            for kind, values in feature.ListFields():
                if name not in columns:
                    columns[name], types[name] = [None] * len(records), pa.large_list(_LISTS[kind.name])
                columns[name][position] = list(values.value)
    return pa.record_batch({name: pa.array(column, types[name]) for name, column in columns.items()})


def encode_packed(size: int, packed: Mapping[str, bytes]) -> bytes:
    """One tf.Example with a `size` and some large bytes values, which tfx-bsl would copy more often."""
    example = _example()()
    example.features.feature["size"].int64_list.value.append(size)
    for name, content in packed.items():
        example.features.feature[name].bytes_list.value.append(content)
    return example.SerializeToString(deterministic=True)


def decode_packed(records: Iterable[bytes]) -> dict[str, np.ndarray]:
    """Each feature's values, one record after another: integers, floats, or bytes as uint8."""
    found = defaultdict[str, list[np.ndarray]](list)
    for record in records:
        for name, feature in _example().FromString(record).features.feature.items():
            for kind, values in feature.ListFields():
                is_bytes = kind.name == "bytes_list"
                found[name].append(
                    np.frombuffer(values.value[0], np.uint8) if is_bytes else np.array(values.value)
                )
    return {name: np.concatenate(parts) for name, parts in found.items()}


@cache
def _example() -> Any:
    """The tf.Example message class. TensorFlow's own would cost a five-second import in every worker."""
    from google.protobuf import descriptor_pb2, message_factory

    types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="example", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, (kind, value) in enumerate(zip(_LISTS, ("BYTES", "FLOAT", "INT64"), strict=True), start=1):
        values = file.message_type.add(name=value)
        values.field.add(name="value", number=1, type=f"TYPE_{value}", label=types.LABEL_REPEATED)
        feature.field.add(name=kind, number=number, type_name=value, oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=types.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Feature")
    features.field.add(name="feature", number=1, type_name="FeatureEntry", label=types.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    return message_factory.GetMessages([file])["example.Example"]
