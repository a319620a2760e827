"""The top of a table as text, read by the readers that a run uses."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from llp_core.encoding.parsing import parse_numbers, parse_text
from llp_core.errors import InputError
from pipelines.config.formats import CRITEO_COLUMNS, FOLDER_FILES
from pipelines.config.sections import Table
from pipelines.reports.export import Written, read_whole
from pipelines.sources import splitting
from pipelines.sources.blocks import REJECTS, read_block
from pipelines.sources.json_files import layout as json_layout
from pipelines.sources.planning import first_pieces, layout_of
from pipelines.sources.recognition import recognised
from pipelines.sources.sniffing import HEAD_BYTES, date_order, decimal_mark
from pipelines.sources.source import (
    PART_COLUMN,
    InputFile,
    Layout,
    Piece,
    Request,
    Source,
    Task,
    data_set_in,
    list_files,
    plain_name,
)

_SAMPLED_BYTES, _SAMPLED_FILES = 32 << 20, 32
_FIGURE_BUT_NO_YEAR = r"(?!(19|20)\d\d$)\W?[\d.,]+%?"


@dataclass(frozen=True)
class Sample:
    key: str
    path: str
    columns: dict[str, pa.ChunkedArray]
    layout: Layout
    is_whole: bool
    rejects: pa.Table
    unusable: tuple[str, ...] = ()
    """Names that stand twice, or whose cells are maps or nested lists."""
    settings: tuple[tuple[str, Any], ...] = ()
    """What the config must say for the table to be read like this."""
    lines: Sequence[int] | np.ndarray = ()
    """Each row's line in its file."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))


def sample_table(table: Table, key: str) -> Sample:
    """Where the first line looks like one more row, the columns get names."""
    if not table.format and (named := data_set_in(str(table.path))):
        return replace(
            sample_table(table.model_copy(update={"format": named}), key), settings=(("format", named),)
        )
    inputs = [file for file in list_files(table, key) if file.size]
    if not inputs:
        raise InputError(f"{table.path} is empty.")
    layout = layout_of(inputs, Source(key, table, Request(may_lack="label")))
    if layout.format != "csv" or table.columns or table.format in ("criteo", *FOLDER_FILES):
        return _read(inputs, table, key, layout, _SAMPLED_BYTES)
    numbered = tuple(f"column_{place + 1}" for place in range(len(layout.names)))
    top = _read(inputs, table, key, layout, HEAD_BYTES)
    if not _first_line_is_a_row(top):
        return _read(inputs, table, key, layout, _SAMPLED_BYTES)
    is_criteo = layout.delimiter == "\t" and len(CRITEO_COLUMNS) - len(numbered) in (0, 1)
    settings: dict[str, Any] = (
        {"format": "criteo"} if is_criteo and _has_hashes(top) else {"columns": numbered}
    )
    return replace(sample_table(table.model_copy(update=settings), key), settings=tuple(settings.items()))


def sample_report(table: Table, query: str | None) -> tuple[Written, Sample]:
    """Every line below the header, which a run's own reader finds."""
    inputs = list_files(table, "report")
    settings: tuple[tuple[str, Any], ...] = ()
    with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
        written = read_whole(inputs, Source("report", table, Request(), scratch), query)[0]
    sample = Sample(
        "report", inputs[0].path, columns_of(written), written.layout, True, REJECTS.empty_table()
    )
    if not query and not table.columns and written.layout.format == "csv" and _first_line_is_a_row(sample):
        settings = (("columns", tuple(f"column_{place + 1}" for place in range(len(written.layout.names)))),)
        written, sample = sample_report(table.model_copy(update=dict(settings)), query)
    figures = {cell for cells in sample.columns.values() for cell in cells[:1000].to_pylist()}
    layout = replace(sample.layout, dates=table.dates or date_order(figures))
    if layout.format == "csv" and not table.decimal:
        layout = replace(layout, decimal=decimal_mark(figures, layout.delimiter))
    return written, replace(sample, layout=layout, settings=settings)


def columns_of(written: Written) -> dict[str, pa.ChunkedArray]:
    return {name: written.cells[name] for name in written.cells.column_names if name != PART_COLUMN}


def _read(inputs: list[InputFile], table: Table, key: str, layout: Layout, size: int) -> Sample:
    times = Counter(map(plain_name, layout.names))
    named = [name.strip() for name in layout.names if plain_name(name)]
    unreadable = set(layout.nested) - set(layout.lists)
    usable = [name for name in named if times[plain_name(name)] == 1 and name not in unreadable]
    usable = [name for name in usable if name.rpartition(".")[0] not in layout.lists]  # JSON's `vector.0`
    if size > HEAD_BYTES:  # not while it is being decided whether there is a header
        below = [name for name in inputs[0].folders if f"/{name}=" not in f"{table.path}".replace("=*", "")]
        usable += [
            one for one in below if not times[plain_name(one)] and all(one in f.folders for f in inputs)
        ]
    if not usable:
        raise InputError(f"{inputs[0].path} has no column with a name of its own. Set {key}.columns.")
    chosen = inputs[:: -(-len(inputs) // _SAMPLED_FILES)]
    request = Request(verbatim=dict.fromkeys(usable, key), may_lack="label")
    blocks, lines = [], []
    is_whole = chosen == inputs
    with tempfile.TemporaryDirectory(prefix="genbags-") as scratch:
        source = Source(key, table, request, scratch, size // len(chosen), tolerates_malformed=True)
        for file in chosen:
            pieces, all_of_it = _top(file, source)
            is_whole &= all_of_it
            if pieces:
                blocks.append(read_block(task := Task(0, tuple(pieces)), source))
                lines.append(task.locate(blocks[-1].lines)[1])
                layout = pieces[0].layout
    if not sum(len(block.lines) for block in blocks):
        raise InputError(f"{inputs[0].path} has no rows below its header.")
    columns = pa.concat_tables(pa.table(block.verbatim) for block in blocks)
    return Sample(
        key,
        inputs[0].path,
        {name: columns[name] for name in usable},
        layout,
        is_whole,
        pa.concat_tables(block.rejects for block in blocks),
        tuple(dict.fromkeys(name for name in named if times[plain_name(name)] > 1 or name in unreadable)),
        lines=np.concatenate(lines),
    )


def _top(file: InputFile, source: Source) -> tuple[list[Piece], bool]:
    """About a block's worth of pieces, and whether they are the whole file."""
    file, source = recognised(file, source)
    if file.format in ("csv", "json"):
        return (splitting.top if file.format == "csv" else json_layout.top)(file, source)
    return first_pieces(file, source)


def _first_line_is_a_row(sample: Sample) -> bool:
    """True if the line has no word above a column of numbers, and has a number there or a repeated cell."""
    if list(sample.columns) == [str(place) for place in range(len(sample.columns))]:
        return False  # pandas numbers the columns like this
    if sample.key == "report" and not any(re.fullmatch(_FIGURE_BUT_NO_YEAR, name) for name in sample.columns):
        return False  # a line of a report has a figure, and a header may have years
    alike = unlike = 0
    for name, column in sample.columns.items():
        values = parse_text(column, "text", sample.key).value.values
        is_number = not parse_numbers(values, sample.layout.decimal or ".", sample.key).unreadable
        has_number = not parse_numbers(pa.array([name]), sample.layout.decimal or ".", sample.key).unreadable
        alike += (is_number and has_number) or name in values.to_pylist()
        unlike += is_number and not has_number and values.to_pylist() != [""]
    return alike > 0 and not unlike


def _has_hashes(sample: Sample) -> bool:
    return all(re.fullmatch("[0-9a-f]{8}|", name) for name in sample.layout.names[-26:])
