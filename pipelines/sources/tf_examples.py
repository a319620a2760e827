"""TFRecord files with one tf.Example for each row."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError

from llp_core.data.examples import decode_examples
from llp_core.data.tfrecord import FRAME_BYTES, read_records
from llp_core.errors import InputError
from pipelines.sources.source import Fault, InputFile, Layout, Piece, RawTable, Source, Task, find_columns
from pipelines.sources.unpack import is_packed, open_unpacked, unpack
from pipelines.storage import files

_RECORDS_THAT_NAME_THE_COLUMNS = 10_000


def layout_of(file: InputFile, source: Source) -> Layout:
    with open_unpacked(file, source) as stream:
        records = list(islice(read_records(stream, file.path), _RECORDS_THAT_NAME_THE_COLUMNS))
    names = tuple(sorted(_decode(records, file.path).column_names))
    positions = find_columns(names, source, file.path)
    return Layout("tfrecord", names, positions, source.table.decimal or ".", source.table.dates)


def pieces(file: InputFile, source: Source) -> Iterator[Piece]:
    """Records carry no marker to seek to, so one pass over the framing finds the cuts."""
    path, size = unpack(file, source) if is_packed(file, source) else (file.path, file.size)
    if not size:
        return
    layout, start, first_record = layout_of(file, source), 0, 1
    with files.open_file(path) as stream:
        lengths = map(len, read_records(stream, file.path))
        while len(batch := np.fromiter(islice(lengths, max(1, source.block_bytes >> 11)), np.int64)):
            weight = int(batch.sum()) + FRAME_BYTES * len(batch)
            yield Piece(file, layout, path, start, start + weight, weight, first_record, len(batch))
            start, first_record = start + weight, first_record + len(batch)


def read(task: Task, source: Source) -> RawTable:
    layout, path = task.pieces[0].layout, task.pieces[0].file.path
    content = b"".join(files.read(piece.path, piece.start, piece.end) for piece in task.pieces)
    batch = _decode(list(read_records(io.BytesIO(content), path)), path)
    lines = np.arange(sum(piece.lines for piece in task.pieces))
    request, columns, faults = source.request, {}, []
    for name, place in layout.positions:
        lists = batch[layout.names[place]] if layout.names[place] in batch.column_names else None
        if lists is None or pa.types.is_null(lists.type):
            columns[name] = pa.nulls(len(lines), pa.string())
            continue
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        is_only_kept = name in request.verbatim and name not in (*request.texts, *request.numbers)
        if name in request.of_kind("vectors") or (
            lengths.max() > 1 and (is_only_kept or name in request.wide)
        ):
            columns[name] = lists
            continue
        columns[name] = lists.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
        if (several := lengths > 1).any():
            counts = pa.array(lengths[several]).cast(pa.string())
            faults.append(
                Fault(lines[several], counts, name, "values stand where one is expected. See features.lists")
            )
    return RawTable(pa.table(columns), lines, faults)


def _decode(records: Sequence[bytes], path: str) -> pa.RecordBatch:
    try:
        return decode_examples(records)
    except (RuntimeError, DecodeError) as error:
        raise InputError(f"{path} does not hold tf.Examples of one schema: {error}") from None
