"""The two kinds of tf.Example in a run folder: a bag, and a chunk of rows.

Both hold `size` (int64) and the packed features of that many rows: `ids`, `values` and `items`, each one
bytes value with a little-endian, row-major [size, columns] array. Rows stand in a seeded random order.
Weighted rows add `weights` (packed float32 [size]). Text and lists add `token_counts` (packed int32 [size]),
and for that many tokens of each row in turn, their slots in `tokens` and their `token_values` (float32).

A bag adds `bag` (its position in the bag table), `bag_size` (more than `size` where it spans records) and
`counts` (float, one for each class, of the whole bag). It never holds a row's label.

A chunk adds `bags` (packed int32 [size, overlap]: the bags that each row is in, padded with -1) and `ranks`
(packed uint32 [size]). For evaluation and the supervised baseline it adds only `labels` (packed int32 [size])
or `amounts` (float32).
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from llp_core.data.examples import decode_packed, encode_examples, encode_packed
from llp_core.data.features import Features, FeatureSpace, id_dtype, take_rows
from llp_core.data.tfrecord import read_records

CHUNK_ROWS = 1024
RAGGED = "tokens", "token_values"


@dataclass(frozen=True)
class Rows:
    """The content of consecutive records."""

    features: Features
    bags: np.ndarray | None = None
    labels: np.ndarray | None = None
    """Classes as integers, or amounts as floats."""
    ranks: np.ndarray | None = None
    """A random uint32 for each row, which orders the rows of a bag however the input was cut into blocks."""

    def take(self, rows: np.ndarray | slice) -> Rows:
        others = (take_rows(one, rows) for one in (self.bags, self.labels, self.ranks))
        return Rows(self.features.take(rows), *others)


def encode_bags(
    features: Features, sizes: np.ndarray, bags: np.ndarray, bag_sizes: np.ndarray, histograms: np.ndarray
) -> list[bytes]:
    """One record for each of `sizes`, which cut `features` into consecutive runs."""
    numbers: dict[str, np.ndarray] = {
        "bag": bags.astype(np.int64),
        "bag_size": bag_sizes.astype(np.int64),
        "counts": histograms.astype(np.float32),
    }
    return _encode(features.packed(), sizes, numbers)


def encode_chunks(rows: Rows) -> list[bytes]:
    ends = np.r_[0 : len(rows.features) : CHUNK_ROWS, len(rows.features)]
    packed = {} if rows.bags is None else {"bags": rows.bags.astype("<i4"), "ranks": rows.ranks}
    if rows.labels is not None:
        name, dtype = ("amounts", "<f4") if rows.labels.dtype.kind == "f" else ("labels", "<i4")
        packed[name] = rows.labels.astype(dtype)
    arrays = {name: array for name, array in (rows.features.packed() | packed).items() if array is not None}
    parts = {name: np.split(arrays[name], cuts[1:-1]) for name, cuts in _cuts(arrays, ends).items()}
    return [
        encode_packed(size, {name: own[chunk].tobytes() for name, own in parts.items()})
        for chunk, size in enumerate(np.diff(ends).tolist())
    ]


def _cuts(packed: Mapping[str, np.ndarray], ends: np.ndarray) -> dict[str, np.ndarray]:
    """Where each array is cut, if the rows are cut at these `ends`."""
    by_token = np.r_[0, np.cumsum(packed["token_counts"])][ends] if "token_counts" in packed else ends
    return {name: by_token if name in RAGGED else ends for name in packed}


def read_rows(file: IO[bytes], name: str, space: FeatureSpace) -> Rows:
    return decode_rows(list(read_records(file, name)), space)


def _encode(
    packed: Mapping[str, np.ndarray], sizes: np.ndarray, numbers: Mapping[str, np.ndarray]
) -> list[bytes]:
    if not len(sizes):
        return []
    ends = np.r_[0, np.cumsum(sizes)].astype(np.int64)
    columns = {name: pa.array(array.ravel()) for name, array in {"size": np.diff(ends), **numbers}.items()}
    for name, cuts in _cuts(packed, ends).items():
        array = packed[name]
        offsets = cuts * (array.nbytes // max(len(array), 1))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(array).reshape(-1))]
        columns[name] = pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)
    starts = np.arange(len(sizes) + 1)
    lists = {
        name: pa.LargeListArray.from_arrays(starts * (len(values) // len(sizes)), values)
        for name, values in columns.items()
    }
    return encode_examples(pa.record_batch(lists))


def decode_rows(records: list[bytes], space: FeatureSpace) -> Rows:
    """Records of bags or of chunks. A bag's rows come with `bags` [rows, 1]."""
    fields = decode_packed(records)
    sizes, rows = fields["size"], int(fields["size"].sum())

    def unpack(name: str, dtype: Any) -> np.ndarray:
        packed = fields[name].view(dtype)
        return packed.reshape((-1, 1) if name in RAGGED else (rows, len(packed) // rows))

    matrices = {"ids": space.id_dtype, "values": "<f4", "items": "<i4"}
    flat = {
        "weights": "<f4",
        "token_counts": "<i4",
        "tokens": id_dtype(space.token_slots),
        "token_values": "<f4",
    }
    arrays = {name: unpack(name, dtype) for name, dtype in matrices.items()}
    arrays |= {name: unpack(name, dtype)[:, 0] for name, dtype in flat.items() if name in fields}
    features = space.restore(Features.unpacked(arrays, space))
    if "bag" in fields:
        return Rows(features, bags=np.repeat(fields["bag"], sizes)[:, None])
    for name, dtype in (("labels", "<i4"), ("amounts", "<f4")):
        if name in fields:
            return Rows(features, labels=unpack(name, dtype)[:, 0])
    ranks = unpack("ranks", "<u4")[:, 0] if "ranks" in fields else _ranks_by_position(records[0], rows)
    return Rows(features, bags=unpack("bags", "<i4"), ranks=ranks)


def _ranks_by_position(first_record: bytes, rows: int) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(first_record)).integers(1 << 32, size=rows, dtype=np.uint32)
