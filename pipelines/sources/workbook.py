"""The sheet of an Excel workbook that holds the table, as CSV."""

import codecs
import csv
import io
import re
import zipfile
from collections.abc import Callable
from functools import cache
from typing import IO, Any

from llp_core import limits
from llp_core.errors import InputError
from pipelines.sources.source import InputFile, Source, plain_name

_TOP_ROWS, _LAST_ROW = 40, 1 << 20
_LITERALS = r'"[^"]*"|[\\_*].|\[[^]]*]'
"""The parts of a number format that are only shown. A percent sign among them does not multiply by 100."""


def sheet_as_csv(stream: IO[bytes], file: InputFile, source: Source) -> IO[bytes]:
    import openpyxl

    try:
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers state a wrong extent
        fitting = _fitting_sheets([sheet for sheet in sheets if sheet.sheet_state == "visible"], source)

        @cache
        def formulas() -> set[tuple[int, int]]:
            written = openpyxl.load_workbook(stream, read_only=True)[fitting[0].title]
            written.reset_dimensions()
            return {
                (one.row, one.column) for row in written.iter_rows() for one in row if one.data_type == "f"
            }

        rows = _filled_rows(fitting[0], file.path, formulas)
    except InputError:
        raise
    except (LookupError, SyntaxError, ValueError) as error:  # SyntaxError is that of its XML
        raise zipfile.BadZipFile(f"it is no workbook: {error}") from None
    if len(fitting) > 1:
        raise InputError(
            f"{file.path} has the same columns on the sheets {[sheet.title for sheet in fitting]}. "
            "Save each sheet that is to be read as a file of its own."
        )
    width, content = max(map(len, rows), default=0), io.BytesIO()
    keeps_blanks = source.request.keeps_blank_rows
    padded = (row + [None] * (width - len(row)) if row or keeps_blanks else row for row in rows)
    csv.writer(codecs.getwriter("utf-8")(content)).writerows(padded)
    content.seek(0)
    return content


def _filled_rows(sheet: Any, path: str, formulas: Callable[[], set[tuple[int, int]]]) -> list[list[Any]]:
    """Each row up to its last value, down to the last row that has one. Formats may reach much further."""
    rows: dict[int, list[Any]] = {}
    visited = width = 0
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        if not cells and number <= _LAST_ROW:
            continue
        values = {cell.column: _as_shown(cell) for cell in cells if cell.value is not None}
        # A formula that was never computed is not available, while a blank may mean that a count is small.
        unset = (
            cell for cell in cells if cell.value is None and hasattr(cell, "row") and cell.data_type == "n"
        )
        if values := values | {
            cell.column: "#N/A" for cell in unset if (cell.row, cell.column) in formulas()
        }:
            rows[number] = [values.get(column) for column in range(1, max(values) + 1)]
        visited, width = visited + len(cells), max([width, *values])
        if width > limits.COLUMNS:
            raise InputError(
                f"{path} has a value in column {width:,} of row {number:,}; the limit is "
                f"{limits.COLUMNS:,} columns."
            )
        if max(visited, len(rows) * width) > limits.SHEET_CELLS or number > _LAST_ROW:
            raise InputError(
                f"{path}: the sheet's values and formats span over {limits.SHEET_CELLS:,} cells, the limit. "
                "Delete the columns to the right of the table, or save it as CSV."
            )
    return [rows.get(number, []) for number in range(1, max(rows, default=0) + 1)]


def _fitting_sheets(sheets: list[Any], source: Source) -> list[Any]:
    """The sheets whose tops have every requested column, or else the one that comes nearest."""
    wanted = set(map(plain_name, source.request.file_columns))

    def fit(sheet: Any) -> tuple[int, int]:
        top = sheet.iter_rows(max_row=_TOP_ROWS, values_only=True)
        rows = [[plain_name(str(value)) for value in row if value is not None] for row in top]
        found = max((len(wanted.intersection(row)) for row in rows), default=0)
        # A sheet of contents or notes has few figures.
        return found, sum(
            len(row) > 1 and any(re.fullmatch(r"[\d._]+", cell) for cell in row) for row in rows
        )

    fits = list(map(fit, sheets))
    complete = [sheet for sheet, (found, _) in zip(sheets, fits, strict=True) if 0 < found == len(wanted)]
    return complete or [sheets[fits.index(max(fits))]]


def _as_shown(cell: Any) -> Any:
    """A workbook stores `12%` as 0.12 and `007` as 7; the cell's format tells what its author saw."""
    if type(cell.value) not in (int, float):
        return cell.value
    if "%" in cell.number_format:
        scales = "%" in re.sub(_LITERALS, "", cell.number_format)
        return f"{cell.value * (100 if scales else 1):.15g}%"
    if re.fullmatch("00+", cell.number_format) and cell.value == int(cell.value):
        return str(int(cell.value)).zfill(len(cell.number_format))
    return cell.value
