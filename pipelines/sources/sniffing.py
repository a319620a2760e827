"""The layout of a delimited file, from its top: delimiter, header, decimal mark and date order."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import median

from llp_core import limits
from llp_core.encoding.parsing import decimal_evidence
from llp_core.encoding.spelling import date_order
from llp_core.errors import InputError
from pipelines.config.formats import CRITEO_COLUMNS
from pipelines.config.sections import Data
from pipelines.sources.aligned import ALIGNED, Gutters, find_gutters, single, with_single_delimiter
from pipelines.sources.source import (
    InputFile,
    Layout,
    Source,
    find_columns,
    name_simplifier,
    plain_name,
    reshaping_advice,
)
from pipelines.sources.unpack import encoding_error, ending

HEAD_BYTES = 2 * limits.LINE_BYTES
_DELIMITERS = ",\t;| "
_TOP_RECORDS = 40
_FIGURE = re.compile(r"\s*(?!(19|20)\d\d\s*$)[^\w\s]{0,2} ?\d[\d.,\s]*%?( \w{1,2})?\s*")
"""A number, unless it could be a year."""
_NO_FIGURE = re.compile(r"(?i)\s*(: ?@?[a-z]{0,4}|\*+|\.\.+|<=? ?\d+|suppressed|withheld|confidential)\s*")
"""What stands in place of a figure, and is no column's name."""
ROW_NAMES = "row.names"
"""The name that R gives to a first column that has none."""

csv.field_size_limit(max(csv.field_size_limit(), HEAD_BYTES))


@dataclass(frozen=True)
class Record:
    cells: list[str]
    start: int
    """The number of lines before it."""
    end: int
    starts_quoted: bool


@dataclass(frozen=True)
class Top:
    """The first records of a file, cut at one candidate delimiter."""

    delimiter: str
    gutters: Gutters
    records: list[Record]
    is_export: bool
    """Whether it is a table that may stand among notes, as a report does."""

    @cached_property
    def width(self) -> int:
        widths = [len(record.cells) for record in self.records]
        if self.is_export and self.delimiter != " ":
            # A short table may have more notes around it than lines, but those seldom split alike.
            cut = [len(record.cells) * (not _is_comment(record)) for record in self.records]
            widths = [one for one, *after in zip(cut, cut[1:], cut[2:], strict=False) if after == [one] * 2]
            widths = [width for width in widths if width > 1] or [
                len(record.cells) for record in self.records
            ]
        return max(Counter(widths).items(), key=lambda pair: pair[::-1])[0]

    @property
    def regularity(self) -> tuple[bool, bool, int, bool, int]:
        """Larger for the likelier delimiter. Cells often hold a space, and seldom a tab."""
        fitting = sum(len(record.cells) == self.width for record in self.records)
        return self.width > 1, bool(self.delimiter.strip(" ")), fitting, self.delimiter == "\t", self.width

    @property
    def first_full_record(self) -> Record:
        """The first that is no title: a title fills few of the cells, even where a spreadsheet pads it."""
        filled = list(map(_filled, self.records))
        enough = min(max(2, min(3, self.width // 2)), max(filled))
        return next(record for record, cells in zip(self.records, filled, strict=True) if cells >= enough)

    def likely_header(self, hints: Collection[str]) -> Record:
        """Where no line has the names that are asked for. `hints` are plain names that it may have."""
        if not self.is_export:
            return self.first_full_record
        usual = median(_reach(one) for one in self.records if len(one.cells) == self.width)
        lines = [
            record
            for place, record in enumerate(self.records)
            if len(_fitted(record, [one.cells for one in self.records[place + 1 :]])) >= self.width
            and not (_is_comment(record) and not usual <= _reach(record) <= self.width)
            and not record.cells[0].strip().endswith(":")  # a title, such as `Units:,Persons`
        ]
        above = _lines_above_data(lines)
        full = [one for one in above if _reach(one) >= 0.8 * usual - (len(one.cells) < self.width)]
        if not full:
            return self.first_full_record
        # Titles of two cells fill a table of two columns, while a wider table may have a second header.
        words = [one for one in full if re.search(r"[^\W\d]{2}|^\s*\d{4}\s*$", one.cells[-1])]
        header = words[-1] if self.width == 2 and words else full[0]
        for record in reversed(above[: above.index(header)]):  # the upper lines of a header with merged cells
            if record.cells[0].strip() and not header.cells[0].strip() and _filled(record) > 2:
                header = record
        named = [one for one in above if _filled(one) > 1]
        return max([header, *named], key=lambda one: len(set(hints) & set(map(plain_name, one.cells))))


def _filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


def _reach(record: Record) -> int:
    """The filled cells and the blank ones before them, since a header often leaves the keys unnamed."""
    return _filled(record) + next(place for place, cell in enumerate(record.cells) if cell.strip())


def _lines_above_data(lines: list[Record]) -> list[Record]:
    """The last block of lines above the figures, with no blank line in it.

    The first line of figures is included if no full line precedes it: its numbers may be the columns' names.
    """
    has_figure = [
        any(map(_FIGURE.fullmatch, one.cells[1:] or one.cells))
        or any(map(_NO_FIGURE.fullmatch, one.cells[1:]))
        for one in lines
    ]
    runs = (place for place in range(len(lines)) if all(has_figure[place : place + 2]))
    first = next(runs, None)
    if first is None:
        return lines[:1]
    last = first - any(
        _reach(one) >= 0.8 * _reach(lines[first]) - 1 and _filled(one) > 1 for one in lines[:first]
    )
    start = last
    while start and lines[start - 1].end == lines[start].start:
        start -= 1
    return lines[start : last + 1]


def sniff(head: bytes, file: InputFile, source: Source) -> tuple[Layout, int, int]:
    """The layout, and the bytes and lines that precede the first row. `head` is the file's top, as UTF-8."""
    raw_lines = head.splitlines(keepends=True)
    if len(head) >= HEAD_BYTES:
        raw_lines.pop()  # cut short
        if not raw_lines:
            raise InputError(f"{file.path} line 1 is over {limits.LINE_BYTES:,} bytes, the limit for a line.")
    if raw_lines and b"\0" in raw_lines[0]:
        raise encoding_error(file.path, source)

    escape = source.table.escape or ""

    def records(delimiter: str, gutters: Gutters, first_line: int = 0) -> Iterator[Record]:
        lines = raw_lines[first_line:]
        if single(delimiter) != delimiter:
            text = b"\n".join(line.rstrip(b"\r\n") for line in lines)
            lines = with_single_delimiter(text, delimiter, gutters).splitlines(keepends=True)
        mark = escape if escape not in ('"', single(delimiter)) else ""
        reader = csv.reader(
            codecs.iterdecode(lines, "utf-8-sig"), delimiter=single(delimiter), escapechar=mark or None
        )
        start = first_line
        for cells in reader:
            if "".join(cells).strip():
                yield Record(
                    cells, start, first_line + reader.line_num, b'"' in raw_lines[start].lstrip()[:1]
                )
            start = first_line + reader.line_num

    try:
        is_export = not isinstance(source.table, Data)
        cuts = _candidates(head, raw_lines, "," if ending(file) == "xlsx" else source.table.delimiter)
        tops = [Top(*cut, list(islice(records(*cut), _TOP_RECORDS)), is_export) for cut in cuts]
        if not (tops := [top for top in tops if top.records]):
            raise InputError(f"{file.path} is empty.")
        top, header = _find_header(tops, file, source)
        first_line = header.end
        rows = [record.cells for record in top.records if record.start >= first_line]
        names = _fitted(header, rows)
        if is_export:
            unnamed = (f"column_{place + 1}" if place else ROW_NAMES for place in range(len(names)))
            names = tuple(name if name.strip() else other for name, other in zip(names, unnamed, strict=True))
        positions = find_columns(names, source, file.path)

        def cells_of(columns: set[str]) -> set[str]:
            places = [place for name, place in positions if name in columns]
            body = (
                record.cells
                for record in records(top.delimiter, top.gutters, first_line)
                if len(record.cells) == len(names)
            )
            return {cells[place].strip() for cells in body for place in places}

        request = source.request
        decimal: str | None = source.table.decimal or (None if top.delimiter == ";" else ".")
        if not source.table.decimal and _may_hold_decimal_marks(head, top.delimiter):
            decimal = decimal_mark(cells_of({*request.numeric_columns, *request.verbatim}), top.delimiter)
        dates: str | None = source.table.dates
        if not dates and _may_hold_slash_dates(head):
            dates = date_order(cells_of(set(request.file_columns)))
    except UnicodeError:
        raise encoding_error(file.path, source) from None
    layout = Layout(
        "csv", names, positions, decimal, dates, top.delimiter, _is_spaced(rows), escape, top.gutters
    )
    return layout, sum(map(len, raw_lines[:first_line])) or 3 * head.startswith(codecs.BOM_UTF8), first_line


def _candidates(head: bytes, lines: Sequence[bytes], stated: str | None) -> list[tuple[str, Gutters]]:
    """The delimiters that occur, and one that does not: any of those reads a file as a single column."""
    absent = [delimiter for delimiter in _DELIMITERS if delimiter.encode() not in head]
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter not in absent[1:]]
    top = lines[:_TOP_RECORDS]
    if stated:
        delimiters = [stated if stated.strip(" ") else " "]
    elif 2 * sum(b"::" in line for line in top) > len(top):
        delimiters.append("::")
    cuts: list[tuple[str, Gutters]] = [(delimiter, ()) for delimiter in delimiters]
    if " " in delimiters and b"  " in head and (gutters := find_gutters(lines)) is not None:
        cuts += [(ALIGNED, gutters), (ALIGNED, ())]
    return cuts


def _find_header(tops: list[Top], file: InputFile, source: Source) -> tuple[Top, Record]:
    """The right delimiter's records, and the header. Names from the config make a header of no lines."""
    simplify = name_simplifier(source)
    wanted = set(map(simplify, source.request.file_columns))
    tops = sorted(tops, key=lambda top: top.regularity, reverse=True)
    candidates = [(top, record) for top in tops for record in top.records]
    best = (0, tops[0], tops[0].likely_header(()))
    for top, record in candidates:
        is_title = len(record.cells) < top.width / 2
        is_title |= top.delimiter == ALIGNED and sum(map(bool, record.cells)) < 2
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
                + reshaping_advice(source)
            )
        return top, header
    unlabelled = [name for name in stated if name != source.request.may_lack]
    for top in tops:
        for names in (stated, unlabelled):
            if top.width == len(names):
                start = top.first_full_record.start
                return top, Record(list(names), start, start, False)
    raise InputError(f"{file.path} has {tops[0].width} cells in a line, but {len(stated)} columns are named.")


def _fitted(header: Record, rows: list[list[str]]) -> tuple[str, ...]:
    """A name for each cell of the rows, where only they or only the header end in a delimiter, or where R
    has written row names."""
    names, widths = header.cells, Counter(map(len, rows))
    if len(rows) > 2 * widths[1] or len(names) == 1:
        width = max(widths, key=lambda width: (widths[width], width == len(names)), default=len(names))
    else:  # mostly notes
        width = max(widths, default=len(names))
    rows = [cells for cells in rows if len(cells) == width]
    if not "".join([*names[width:], *(cell for cells in rows for cell in cells[len(names) :])]).strip():
        return (*names[:width], *[""] * (width - len(names)))
    firsts = [cells[0].strip() for cells in rows]
    if width == len(names) + 1 and len(set(firsts)) == len(firsts) > widths[len(names)]:
        # A header that lacks its last name looks the same, but does not come with R's quotes or numbering.
        numbers = [int(first) for first in firsts if first.isdecimal() and len(first) < 10]
        is_numbered = len(numbers) == len(firsts) > 1 and numbers == sorted(numbers) and numbers[0] < 100
        if header.starts_quoted or (is_numbered and not re.search(r"(?i)(id|no|index|row)$", names[0])):
            return (ROW_NAMES, *names)
    return tuple(names)


def _is_comment(record: Record) -> bool:
    return record.cells[0].startswith("#")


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


def decimal_mark(cells: set[str], delimiter: str) -> str | None:
    points, commas, either = decimal_evidence(list(cells))
    if points or commas:
        return "." if points >= commas else ","
    return None if delimiter == ";" or (delimiter != "," and any("," in cell for cell in either)) else "."
