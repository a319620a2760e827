"""What a file's first bytes, its name and its folders say about its table."""

import re
from dataclasses import replace

import pyarrow as pa

from llp_core.data.tfrecord import starts_with_a_record
from llp_core.errors import InputError
from pipelines.config.formats import FOLDER_FILES
from pipelines.sources.json_files.syntax import looks_like_json
from pipelines.sources.source import InputFile, RawTable, Source, Task, plain_name
from pipelines.sources.unpack import ending, is_packed, open_unpacked
from pipelines.storage import files

_HEAD_BYTES, _TOP_LINES = 4096, 4
_PACKED = {rb"\x1f\x8b": ".gz", rb"PK\x03\x04": ".zip or .xlsx", rb"(?s).{257}ustar[\0 ]": ".tar or .tar.gz"}
_STARTS = {"avro": rb"Obj\x01", "stata": rb"<stata_dta>|[n-s][\x01\x02]\x01\0"}
_UNREADABLE = {
    "an SPSS": rb"\$FL[23]@|(?s:.{40})ASCII SPSS PORT FILE",
    "a SAS": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB",
    "an R": rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]",
    "an ORC": rb"ORC[\0-\x08\x0b\x0c\x0e-\x1f]|ORC\n.\n",
    "an Arrow or Feather": rb"ARROW1\0\0",
    "an SQLite": rb"SQLite format 3\0",
    "a PDF": rb"%PDF-\d",
}


def recognised(file: InputFile, source: Source) -> tuple[InputFile, Source]:
    """The file with its true format, where its name only suggested text, and the settings that read it."""
    name = files.name_of(file.path)
    if settings := FOLDER_FILES.get(source.table.format, {}).get(name.removesuffix(".gz")):
        return file, replace(source, table=source.table.model_copy(update=settings))
    if ending(file) in ("sav", "zsav", "por"):
        raise _unreadable(file, "an SPSS")
    if file.format != "csv" or ending(file) == "xlsx":
        return file, source
    with open_unpacked(file, source) as stream:
        head = stream.read(_HEAD_BYTES)
    for kind, start in _STARTS.items():
        if re.match(start, head):
            return replace(file, format=kind), source
    if starts_with_a_record(head):
        return replace(file, format="tfrecord"), source
    for kind, start in _UNREADABLE.items():
        if re.match(start, head):
            raise _unreadable(file, kind)
    # Under a comment, JSON is still JSON: its reader then names the line that is not.
    starts = head.split(b"\n", _TOP_LINES) if "json" in name.lower() else [head]
    if any(looks_like_json(b"\n".join(starts[skipped:])) for skipped in range(len(starts))):
        return replace(file, format="json"), source
    if head.startswith(b"PAR1\x15"):
        if is_packed(file, source):
            raise InputError(f"{file.path} holds Parquet, which cannot be read in an archive. Unpack it.")
        return replace(file, format="parquet"), source
    for magic, endings in _PACKED.items():
        if re.match(magic, head):
            raise InputError(
                f"{file.path} is packed in a way that its name does not show. End it in {endings}."
            )
    return file, source


def _unreadable(file: InputFile, kind: str) -> InputError:
    return InputError(f"{file.path} is {kind} file, which cannot be read. Save its table as CSV or Parquet.")


def with_folder_columns(raw: RawTable, task: Task, source: Source) -> RawTable:
    """Adds the requested columns that the files lack, and that the names of their folders give."""
    table = raw.table
    for name in source.request.file_columns.keys() - set(table.column_names):
        folders = [{plain_name(key): value for key, value in one.file.folders.items()} for one in task.pieces]
        if plain_name(name) in folders[0]:
            values = pa.array([found.get(plain_name(name), "") for found in folders])
            table = table.append_column(name, values.take(task.pieces_of(raw.lines)))
    return replace(raw, table=table)
