"""Files that cannot be cut at a byte offset as they are: compressed, in another encoding, or a workbook."""

import codecs
import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa

from llp_core.errors import InputError
from pipelines.sources.source import InputFile, Source, plain_name
from pipelines.storage import files

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_READ_BYTES = 1 << 20
_TOP_ROWS = 40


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
                yield _sheet_as_csv(stream, file, source)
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


def _sheet_as_csv(stream: IO[bytes], file: InputFile, source: Source) -> IO[bytes]:
    import openpyxl

    try:
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers state a wrong extent
        fitting = _fitting_sheets([sheet for sheet in sheets if sheet.sheet_state == "visible"], source)
        rows = [[_as_shown(cell) for cell in row] for row in fitting[0].iter_rows()]
    except (LookupError, SyntaxError, ValueError) as error:  # SyntaxError is that of its XML
        raise zipfile.BadZipFile(f"it is no workbook: {error}") from None
    if len(fitting) > 1:
        raise InputError(
            f"{file.path} has the same columns on the sheets {[sheet.title for sheet in fitting]}. "
            "Save each sheet that is to be read as a file of its own."
        )
    width = max(map(len, rows), default=0)
    content = io.BytesIO()
    csv.writer(codecs.getwriter("utf-8")(content)).writerows(row + [""] * (width - len(row)) for row in rows)
    content.seek(0)
    return content


def _fitting_sheets(sheets: list[Any], source: Source) -> list[Any]:
    """Those whose tops have every requested column, or else the one that comes nearest to a table of them."""
    wanted = set(map(plain_name, source.request.file_columns))

    def fit(sheet: Any) -> tuple[int, bool]:
        top = sheet.iter_rows(max_row=_TOP_ROWS, values_only=True)
        rows = [[plain_name(str(value)) for value in row if value is not None] for row in top]
        found = max((len(wanted.intersection(row)) for row in rows), default=0)
        return found, sum(len(row) > 1 for row in rows) > 1

    fits = list(map(fit, sheets))
    complete = [sheet for sheet, (found, _) in zip(sheets, fits, strict=True) if 0 < found == len(wanted)]
    return complete or [sheets[fits.index(max(fits))]]


def _as_shown(cell: Any) -> Any:
    """A workbook stores `12%` as 0.12 and `007` as 7; the cell's format tells what its author saw."""
    if type(cell.value) not in (int, float):
        return cell.value
    if "%" in cell.number_format:
        return f"{100 * cell.value:.15g}%"
    if re.fullmatch("00+", cell.number_format) and cell.value == int(cell.value):
        return str(int(cell.value)).zfill(len(cell.number_format))
    return cell.value
