"""The layout of a delimited file, from its top: delimiter, header, decimal mark and date order."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from llp_core.encoding.spelling import SLASH_DATE
from llp_core.errors import InputError
from pipelines.config import limits
from pipelines.config.formats import CRITEO_COLUMNS
from pipelines.sources.cells import decimal_evidence
from pipelines.sources.source import InputFile, Layout, Source, find_columns, name_simplifier
from pipelines.sources.unpack import encoding_error, ending

HEAD_BYTES = 2 * limits.LINE_BYTES
_DELIMITERS = ",\t;| "
_TOP_RECORDS = 40

csv.field_size_limit(max(csv.field_size_limit(), HEAD_BYTES))


@dataclass(frozen=True)
class Record:
    cells: list[str]
    start: int
    """The number of lines before it."""
    end: int


@dataclass(frozen=True)
class Top:
    """The first records of a file, cut at one candidate delimiter."""

    delimiter: str
    records: list[Record]

    @cached_property
    def width(self) -> int:
        return max(
            Counter(len(record.cells) for record in self.records).items(), key=lambda pair: pair[::-1]
        )[0]

    @property
    def regularity(self) -> tuple[bool, bool, int, int]:
        """Larger for the likelier delimiter. A space is in too much text to win over another that fits."""
        fitting = sum(len(record.cells) == self.width for record in self.records)
        return self.width > 1, self.delimiter != " ", fitting, self.width

    @property
    def first_full_record(self) -> Record:
        """The first that is no title: a title fills few of the cells, even where a spreadsheet pads it."""
        filled = [sum(bool(cell.strip()) for cell in record.cells) for record in self.records]
        enough = min(max(2, min(3, self.width // 2)), max(filled))
        return next(record for record, cells in zip(self.records, filled, strict=True) if cells >= enough)


def sniff(head: bytes, file: InputFile, source: Source) -> tuple[Layout, int, int]:
    """The layout, and the bytes and lines that precede the first row. `head` is the file's top, as UTF-8."""
    raw_lines = head.splitlines(keepends=True)
    if len(head) >= HEAD_BYTES:
        raw_lines.pop()  # cut short
        if not raw_lines:
            raise InputError(f"{file.path} line 1 is over {limits.LINE_BYTES:,} bytes, the limit for a line.")
    if raw_lines and b"\0" in raw_lines[0]:
        raise encoding_error(file.path, source)

    def records(delimiter: str, first_line: int = 0) -> Iterator[Record]:
        reader = csv.reader(codecs.iterdecode(raw_lines[first_line:], "utf-8-sig"), delimiter=delimiter)
        start = first_line
        for cells in reader:
            if "".join(cells).strip():
                yield Record(cells, start, first_line + reader.line_num)
            start = first_line + reader.line_num

    try:
        delimiters = "," if ending(file) == "xlsx" else source.table.delimiter or _candidates(head)
        tops = [Top(delimiter, list(islice(records(delimiter), _TOP_RECORDS))) for delimiter in delimiters]
        if not (tops := [top for top in tops if top.records]):
            raise InputError(f"{file.path} is empty.")
        top, names, first_line = _find_header(tops, file, source)
        positions = find_columns(names, source, file.path)
        rows = [record.cells for record in top.records if record.start >= first_line]

        def cells_of(columns: set[str]) -> set[str]:
            places = [place for name, place in positions if name in columns]
            body = (
                record.cells
                for record in records(top.delimiter, first_line)
                if len(record.cells) == len(names)
            )
            return {cells[place].strip() for cells in body for place in places}

        request = source.request
        decimal: str | None = source.table.decimal or (None if top.delimiter == ";" else ".")
        if not source.table.decimal and _may_hold_decimal_marks(head, top.delimiter):
            decimal = _decimal_mark(cells_of({*request.numeric_columns, *request.verbatim}), top.delimiter)
        dates: str | None = source.table.dates
        if not dates and _may_hold_slash_dates(head):
            dates = _date_order(cells_of(set(request.file_columns)))
    except UnicodeError:
        raise encoding_error(file.path, source) from None
    layout = Layout("csv", _fitted(names, rows), positions, decimal, dates, top.delimiter, _is_spaced(rows))
    return layout, sum(map(len, raw_lines[:first_line])) or 3 * head.startswith(codecs.BOM_UTF8), first_line


def _candidates(head: bytes) -> list[str]:
    """The delimiters that occur, and one that does not: any of those reads a file as a single column."""
    absent = [delimiter for delimiter in _DELIMITERS if delimiter.encode() not in head]
    return [delimiter for delimiter in _DELIMITERS if delimiter not in absent[1:]]


def _find_header(tops: list[Top], file: InputFile, source: Source) -> tuple[Top, Sequence[str], int]:
    """The right delimiter's records, the column names, and the number of lines before the first row."""
    simplify = name_simplifier(source)
    wanted = set(map(simplify, source.request.file_columns))
    tops = sorted(tops, key=lambda top: top.regularity, reverse=True)
    candidates = [(top, record) for top in tops for record in top.records]
    best = (0, tops[0], tops[0].first_full_record)
    for top, record in candidates:
        is_title = len(record.cells) < top.width / 2
        found = 0 if is_title else len(wanted.intersection(map(simplify, record.cells)))
        best = max(best, (found, top, record), key=lambda candidate: candidate[0])
        if found == len(wanted):
            break
    found, top, header = best
    stated = source.table.columns or (CRITEO_COLUMNS if source.table.format == "criteo" else None)
    if not stated or 2 * found > len(wanted):
        if wanted and not found and any(re.fullmatch(r"\s*-?[\d.]+\s*", cell) for cell in header.cells):
            raise InputError(
                f"{file.path} seems to have no header. Name its columns in {source.key}.columns."
            )
        return top, header.cells, header.end
    unlabelled = [name for name in stated if name != source.request.may_lack]
    for top in tops:
        for names in (stated, unlabelled):
            if top.width == len(names):
                return top, names, top.first_full_record.start
    raise InputError(f"{file.path} has {tops[0].width} cells in a line, but {len(stated)} columns are named.")


def _fitted(names: Sequence[str], rows: list[list[str]]) -> tuple[str, ...]:
    """`names` for as many cells as the rows have, where only they or only the header end in a delimiter."""
    widths = set(map(len, rows))
    if len(widths) == 1:
        width = widths.pop()
        if not "".join([*names[width:], *(cell for cells in rows for cell in cells[len(names) :])]).strip():
            return (*names[:width], *[""] * (width - len(names)))
    return tuple(names)


def _is_spaced(rows: list[list[str]]) -> bool:
    """Whether a space follows the delimiters, and so may stand before a quoted cell further down."""
    if rows and len(rows[0]) > 1 and all(cell.startswith(" ") for cell in rows[0][1:]):
        return True
    return any(cell.startswith(' "') for cells in rows for cell in cells[1:])


def _may_hold_decimal_marks(head: bytes, delimiter: str) -> bool:
    if delimiter == ",":  # then a comma in a number needs quotes
        return bool(re.search(rb',\d+ ?%?"', head[: head.rfind(b'"') + 1]))
    return delimiter == ";" or b"," in head


def _may_hold_slash_dates(head: bytes) -> bool:
    return any(
        pattern[:1] in head and re.search(pattern, head) for pattern in (rb"/\d\d?/\d\d", rb"-\d\d?-\d{4}")
    )


def _decimal_mark(cells: set[str], delimiter: str) -> str | None:
    points, commas, either = decimal_evidence(list(cells))
    if points or commas:
        return "." if points >= commas else ","
    return None if delimiter == ";" or (delimiter != "," and any("," in cell for cell in either)) else "."


def _date_order(cells: set[str]) -> str | None:
    dates = [re.split("[/-]", cell) for cell in cells if re.match(SLASH_DATE, cell)]
    day_first, month_first = (any(int(date[place]) > 12 for date in dates) for place in (0, 1))
    return None if day_first == month_first else "day_first" if day_first else "month_first"
