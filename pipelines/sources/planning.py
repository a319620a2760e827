"""From files of any format to tasks of about one size, and from a task to its raw columns."""

from collections.abc import Callable, Iterable
from itertools import groupby

from pipelines.sources import converted, delimited, parquet, splitting, tf_examples
from pipelines.sources.changes import files_of, unchanged
from pipelines.sources.json_files import layout as json_layout
from pipelines.sources.json_files import reading as json_reading
from pipelines.sources.recognition import recognised, with_folder_columns
from pipelines.sources.source import BLOCK_ROWS, InputFile, Layout, Piece, RawTable, Source, Task
from pipelines.sources.splitting import Stretch

_LAYOUTS = {
    "csv": splitting.layout_of,
    "json": json_layout.layout_of,
    "parquet": parquet.layout_of,
    "tfrecord": tf_examples.layout_of,
    **dict.fromkeys(converted.DECODERS, converted.layout_of),
}
_PIECES: dict[str, Callable[[InputFile, Source], Iterable[Piece]]] = {
    "csv": splitting.rough_pieces,
    "json": json_layout.rough_pieces,
    "parquet": parquet.pieces,
    "tfrecord": tf_examples.pieces,
    **dict.fromkeys(converted.DECODERS, converted.pieces),
}
_READERS = {
    "csv": delimited.read,
    "json": json_reading.read,
    "parquet": parquet.read,
    "tfrecord": tf_examples.read,
}


def layout_of(inputs: Iterable[InputFile], source: Source) -> Layout:
    """The layout of the largest file. Reads only its top, and so reports a missing column before any work."""
    file, source = recognised(max(inputs, key=lambda file: file.size), source)
    return _LAYOUTS[file.format](file, source)


def cut_file(file: InputFile, source: Source) -> list[Piece]:
    with unchanged([file]):
        file, source = recognised(file, source)
        return list(_PIECES[file.format](file, source))


def first_pieces(file: InputFile, source: Source) -> tuple[list[Piece], bool]:
    """About a block's worth of a binary file, and whether that is all of it. The rest is left unread."""
    pieces: list[Piece] = []
    for piece in _PIECES[file.format](file, source):
        if sum(one.weight for one in pieces) > source.block_bytes / 2:
            return pieces, False
        pieces.append(piece)
    return pieces, True


def scan_piece(piece: Piece) -> list[Stretch]:
    if piece.layout.format not in ("csv", "json"):
        return [Stretch(piece)]
    with unchanged(files_of([piece])):
        return [splitting.scan(piece)]


def plan_tasks(stretches: Iterable[Stretch], source: Source) -> list[Task]:
    """Pieces in input order. Small ones share a task, so that many small files cost little more than one."""
    ordered = sorted(stretches, key=lambda one: _place(one.piece))
    groups: list[list[Piece]] = []
    bytes_left = rows_left = 0
    for _, of_file in groupby(ordered, key=lambda stretch: stretch.piece.file.position):
        for piece in splitting.settle(of_file):
            if piece.weight > bytes_left or piece.lines > rows_left or piece.layout != groups[-1][0].layout:
                groups.append([])
                bytes_left, rows_left = source.block_bytes, BLOCK_ROWS
            groups[-1].append(piece)
            bytes_left, rows_left = bytes_left - piece.weight, rows_left - piece.lines
    return [Task(index, tuple(pieces)) for index, pieces in enumerate(groups)]


def _place(piece: Piece) -> tuple[int, ...]:
    """The pieces of a converted file each start a file of their own, so their first lines order them."""
    return piece.file.position, piece.start, piece.end, piece.first_line


def plan_serially(inputs: Iterable[InputFile], source: Source) -> list[Task]:
    """All the steps above in one worker, for a table that one worker can hold."""
    pieces = (piece for file in inputs for piece in cut_file(file, source))
    return plan_tasks((stretch for piece in pieces for stretch in scan_piece(piece)), source)


def read_raw(task: Task, source: Source) -> RawTable:
    with unchanged(files_of(task.pieces)):
        return with_folder_columns(_READERS[task.pieces[0].layout.format](task, source), task, source)
