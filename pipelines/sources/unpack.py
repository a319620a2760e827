"""Files that cannot be cut at a byte offset as they are: compressed, in another encoding, or a workbook."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import pyarrow as pa

from llp_core.errors import InputError
from pipelines.sources.source import InputFile, Source
from pipelines.sources.workbook import sheet_as_csv
from pipelines.storage import files

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_READ_BYTES = 1 << 20


def ending(file: InputFile) -> str:
    return file.path.rpartition(".")[2].lower()


def is_packed(file: InputFile, source: Source) -> bool:
    return ending(file) in (*_CODECS, "zip", "xlsx") or source.table.encoding != "utf-8"


def encoding_error(path: str, source: Source) -> InputError:
    return InputError(
        f"{path} is not {source.table.encoding} text. Set {source.key}.encoding to its encoding: Excel "
        "writes cp1252 for CSV and utf-16 for Unicode text."
    )


@contextmanager
def open_unpacked(file: InputFile, source: Source) -> Iterator[IO[bytes]]:
    """The file's content, decompressed. Text comes as UTF-8, and a workbook's sheet as CSV."""
    if ending(file) in ("xls", "ods", "numbers"):
        raise InputError(f"{file.path}: this kind of workbook cannot be read. Save it as .xlsx or CSV.")
    try:
        with ExitStack() as opened:
            stream = opened.enter_context(files.open_file(file.path))
            if ending(file) == "xlsx":
                yield sheet_as_csv(stream, file, source)
                return
            if ending(file) == "zip":
                stream = _only_member(opened.enter_context(zipfile.ZipFile(stream)), file.path)
            elif ending(file) in _CODECS:
                stream = io.BufferedReader(pa.input_stream(stream, compression=_CODECS[ending(file)]))
            if source.table.encoding != "utf-8":
                stream = pa.transcoding_input_stream(
                    pa.PythonFile(stream, "r"), source.table.encoding, "utf-8"
                )
            yield stream
    except UnicodeError:
        raise encoding_error(file.path, source) from None
    except (zipfile.BadZipFile, zlib.error, OSError) as error:
        if getattr(error, "errno", None):  # the system's fault, not the file's
            raise
        raise InputError(f"{file.path} cannot be unpacked; it may be truncated: {error}") from None


def unpack(file: InputFile, source: Source, bare_returns: bool = False) -> tuple[str, int]:
    """Copies the content to scratch, where many workers can read it at once. Returns the path and size."""
    path, size = files.join(source.scratch, f"unpacked-{file.position}"), 0
    with open_unpacked(file, source) as stream, files.create(path) as copy:
        while content := stream.read(_READ_BYTES):
            copy.write(content.replace(b"\r", b"\n") if bare_returns else content)
            size += len(content)
    return path, size


def _only_member(archive: zipfile.ZipFile, path: str) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search(r"(^|/)[._]|/$", name)]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files. Unzip it, and name those to read.")
    return archive.open(names[0])
