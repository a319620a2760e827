"""The columns of a JSON file, and its pieces."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from llp_core import limits
from llp_core.errors import InputError
from pipelines.sources import splitting
from pipelines.sources.json_files.documents import as_lines, check_depth
from pipelines.sources.json_files.fields import SAMPLED_RECORDS, WHOLE_LIST, find_fields, texts_at
from pipelines.sources.sniffing import date_order
from pipelines.sources.source import (
    BLOCK_ROWS,
    InputFile,
    Layout,
    Piece,
    Source,
    find_columns,
    plain_name,
    refuse_nested,
)
from pipelines.sources.unpack import is_packed, open_unpacked
from pipelines.storage import files

_CHUNK_BYTES = 2 * limits.LINE_BYTES


def layout_of(file: InputFile, source: Source) -> Layout:
    with _chunks(file, source) as (chunks, _):
        return _layout(chunks, file, source)


def rough_pieces(file: InputFile, source: Source, most_bytes: int | None = None) -> Iterator[Piece]:
    """Equal ranges of bytes. The lines past about `most_bytes` are left unread."""
    path, size = file.path, file.size
    with _chunks(file, source) as (chunks, is_document):
        if not (head := next(chunks, b"")).strip():
            return
        chunks = chain([head], chunks)
        if is_document or is_packed(file, source):
            path, size = files.join(source.scratch, f"unpacked-{file.position}"), 0
            with files.create(path) as copy:
                for chunk in islice(chunks, most_bytes and most_bytes // _CHUNK_BYTES + 2):
                    copy.write(chunk)
                    size += len(chunk)
    with files.open_file(path) as stream:
        layout = _layout(_whole_lines(b"", stream), file, source)
    step = min(source.block_bytes, BLOCK_ROWS * len(head) // max(head.count(b"\n"), 1))
    for start in range(0, size, step):
        end = min(start + step, size)
        yield Piece(file, layout, path, start, end, end - start, first_line=int(start == 0))


def top(file: InputFile, source: Source) -> tuple[list[Piece], bool]:
    """The file's first block, and whether that is all of it."""
    rough = list(islice(rough_pieces(file, source, source.block_bytes), 2))
    return splitting.settle(map(splitting.scan, rough[:1])), len(rough) < 2


@contextmanager
def _chunks(file: InputFile, source: Source) -> Iterator[tuple[Iterator[bytes], bool]]:
    """The file as JSON Lines, and whether it had to be converted."""
    with open_unpacked(file, source) as stream:
        head = stream.read(_CHUNK_BYTES)
        first, _, others = head.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")
        says_so = re.search(r"\.(jsonl|ndjson)\b[\w.]*$", file.path, re.I) and first.startswith(b'{"')
        if (says_so and b"\r{" not in first) or (others.strip() and list(_records([first], file))):
            yield _whole_lines(head, stream), False
        else:
            yield _whole_lines(b"", io.BytesIO(as_lines(head, stream, file, source))), True


def _whole_lines(pending: bytes, stream: Any) -> Iterator[bytes]:
    """A line that is too long is cut, for `splitting.settle` to refuse."""
    while more := stream.read(_CHUNK_BYTES):
        end = (pending := pending + more).rfind(b"\n") + 1 or len(pending)
        yield pending[:end]
        pending = pending[end:]
    yield pending


def _records(lines: Iterable[bytes], file: InputFile) -> Iterator[dict[str, Any]]:
    for line in lines:
        if line.count(b"{") + line.count(b"[") > limits.JSON_DEPTH:
            check_depth(line, file.path)
        try:
            record = json.loads(line.decode("utf-8-sig", "replace"), parse_int=str)
        except json.JSONDecodeError:
            continue  # the reader names the line
        if isinstance(record, dict):
            yield record


def _layout(chunks: Iterator[bytes], file: InputFile, source: Source) -> Layout:
    """From the first records. Writers leave out missing values, so a column may first show far below."""
    head = next(chunks, b"")
    if max(map(len, lines := head.split(b"\n", SAMPLED_RECORDS)[:SAMPLED_RECORDS])) > limits.LINE_BYTES:
        raise InputError(f"{file.path} has a line of over {limits.LINE_BYTES:,} bytes, the limit for a line.")
    records = list(_records(lines, file))
    if not records:
        raise InputError(f"{file.path} has no JSON object on its first lines.")

    def lacking() -> list[str]:
        known = set(map(plain_name, [*find_fields(records), *file.folders]))
        return [name for name in source.request.file_columns if plain_name(name) not in known]

    absent = lacking()
    for chunk in chain([head], chunks) if absent else ():
        for name in absent:
            hits = (hit.start() for hit in islice(re.finditer(key_pattern(name).encode(), chunk), 20))
            lines = [chunk[chunk.rfind(b"\n", 0, hit) + 1 :].partition(b"\n")[0] for hit in hits]
            records += _records(lines, file)
        if len(records) > 2 * SAMPLED_RECORDS or not (absent := lacking()):
            break

    fields = find_fields(records)
    positions, names = find_columns(list(fields), source, file.path), tuple(fields)
    paths = tuple(map(json.dumps, fields.values()))
    lists = tuple(name for name, path in fields.items() if path and path[-1] == WHOLE_LIST)
    nested = (*(name for name in names if not fields[name]), *lists)
    table = source.table
    in_use = [fields[names[place]] or () for _, place in positions]
    dates = table.dates or date_order({text for path in in_use for text in texts_at(records, path)})
    layout = Layout(
        "json", names, positions, table.decimal or ".", dates, types=paths, nested=nested, lists=lists
    )
    refuse_nested(layout, source, file.path)
    return layout


def key_pattern(column: str) -> str:
    """Matches the column's last key in any spelling that `plain_name` allows, unless it is null."""
    key = next((step for step in reversed(column.split(".")) if not step.isdecimal()), column)
    words = (re.sub(r"[^a-z0-9]+", lambda _: '[^"]+', word) for word in plain_name(key).split("_"))
    return rf'(?i)[".](?P<key>{"[ _-]+".join(words)})"\s*:\s*[^n\s]'
