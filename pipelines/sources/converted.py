"""Avro and Stata files. A library decodes each once, into Parquet files in scratch that any worker reads."""

import base64
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate, chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from llp_core.errors import InputError
from pipelines.config.sections import Data
from pipelines.sources import parquet
from pipelines.sources.source import InputFile, Layout, Piece, Source
from pipelines.sources.unpack import open_unpacked
from pipelines.storage import files
from pipelines.storage.failures import raise_if_storage_failed

_CELLS_IN_A_PIECE, _CELLS_IN_A_LIST = 1 << 20, 128
_AVRO_TYPES = {"boolean": "bool", "int": "int32", "long": "int64", "float": "float32", "double": "float64"}


class _Avro:
    """The fields of a nested record are columns such as `metrics.clicks`, as in JSON."""

    def __init__(self, stream: IO[bytes]) -> None:
        import fastavro

        self._records: Any = fastavro.reader(stream)
        record = fastavro.schema.expand_schema(self._records.writer_schema)
        self._fields = {".".join(path): (path, kind) for path, kind in _avro_fields(record, ())}
        self.schema = pa.schema({name: kind for name, (_, kind) in self._fields.items()})

    def read(self, rows: int, names: Sequence[str]) -> pa.Table:
        records, columns = list(islice(self._records, rows)), {}
        for name in names:
            (path, kind), values = self._fields[name], records
            for step in path:
                values = [value and value[step] for value in values]
            columns[name] = _avro_column(values, kind, name)
        return pa.table(columns)


def _avro_column(values: list[Any], kind: pa.DataType, name: str) -> pa.Array:
    if pa.types.is_list(kind):
        items = _avro_column(list(chain.from_iterable(filter(None, values))), kind.value_type, name)
        return pa.ListArray.from_arrays([0, *accumulate(len(value or ()) for value in values)], items)
    if kind == pa.string() and not set(map(type, values)) <= {str, type(None)}:
        values = [None if value is None else _avro_text(value, name) for value in values]
    return pa.array(values, kind)


def _avro_fields(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    options = [one for one in (schema if isinstance(schema, list) else [schema]) if one != "null"]
    options = [one if isinstance(one, dict) else {"type": one} for one in options]
    kinds = [one.get("logicalType", one["type"]) for one in options]
    if kinds == ["record"]:
        for field in options[0]["fields"]:
            yield from _avro_fields(field["type"], (*path, field["name"]))
    elif (
        kinds == ["array"] and len(items := dict(_avro_fields(options[0]["items"], ()))) == 1 and () in items
    ):
        yield path, pa.list_(items[()])
    elif {"array", "map", "record"} & {one["type"] for one in options}:
        yield path, pa.map_(pa.string(), pa.string())  # any type that cannot be read
    else:
        yield path, pa.type_for_alias(_AVRO_TYPES.get(kinds[0], "string") if len(kinds) == 1 else "string")


def _avro_text(value: Any, name: str) -> str:
    """Bytes become base64, as in a JSON export. An aggregation service's bucket is a big-endian integer."""
    if isinstance(value, bytes):
        return str(int.from_bytes(value)) if name == "bucket" else base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return str(value)


class _Stata:
    """A value with a label is read as that label, as Stata itself exports it."""

    def __init__(self, stream: IO[bytes]) -> None:
        import pandas as pd

        self._reader = pd.read_stata(stream, iterator=True)
        self.schema = pa.schema(dict.fromkeys(self._reader.variable_labels(), pa.string()))

    def read(self, rows: int, names: Sequence[str]) -> pa.Table:
        try:
            with warnings.catch_warnings(action="ignore"):  # pandas warns that the pieces' categories differ
                frame = self._reader.read(rows, columns=list(names))
        except StopIteration:
            return pa.table({})
        for name in frame.select_dtypes("category"):
            labels = frame[name].astype(object)
            frame[name] = labels.map(lambda label: str(label).removesuffix(".0"), na_action="ignore")
        return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)


DECODERS: dict[str, type[_Avro | _Stata]] = {"avro": _Avro, "stata": _Stata}


def layout_of(file: InputFile, source: Source) -> Layout:
    with _decoder(file, source) as decoder:
        return parquet.layout_from(decoder.schema, file, source)


def pieces(file: InputFile, source: Source) -> Iterator[Piece]:
    """A file of rows keeps only the columns in use. Any column of a report may be looked at later."""
    with _decoder(file, source) as decoder:
        layout, first_row = parquet.layout_from(decoder.schema, file, source), 1
        names = [name for name in layout.names if name not in layout.nested]
        if isinstance(source.table, Data):
            names = list(dict.fromkeys(layout.names[place] for _, place in layout.positions))
        cells = len(layout.names) + _CELLS_IN_A_LIST * len(layout.lists)
        while len(table := decoder.read(max(_CELLS_IN_A_PIECE // cells, 1), names)):
            with files.create(
                path := files.join(source.scratch, f"rows-{file.position}-{first_row}")
            ) as copy:
                pq.write_table(table, copy, row_group_size=len(table))
            typed = replace(layout, types=tuple(map(str, table.schema.types)))
            yield Piece(file, typed, path, 0, 1, table.nbytes, first_row, len(table))
            first_row += len(table)


@contextmanager
def _decoder(file: InputFile, source: Source) -> Iterator[_Avro | _Stata]:
    with open_unpacked(file, source) as stream:
        try:
            yield DECODERS[file.format](stream)
        except InputError:
            raise
        except Exception as error:  # each library and each codec has errors of its own
            raise_if_storage_failed(error)
            cause = " ".join(str(error).split())
            raise InputError(
                f"{file.path} cannot be read as {file.format.title()}; it may be truncated: {cause}"
            ) from None
