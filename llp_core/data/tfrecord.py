"""TFRecord framing, without TensorFlow: length, its checksum, the record, its checksum."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO

import google_crc32c

from llp_core.errors import InputError

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
FRAME_BYTES = _HEADER.size + _CHECKSUM.size


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def starts_with_a_record(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _masked_crc(head[:8])


def framed(records: Iterable[bytes]) -> Iterator[bytes]:
    """The parts of a file of these records."""
    for record in records:
        length = struct.pack("<Q", len(record))
        yield from (length + _CHECKSUM.pack(_masked_crc(length)), record, _CHECKSUM.pack(_masked_crc(record)))


def write_records(file: IO[bytes], records: Iterable[bytes]) -> None:
    file.writelines(framed(records))


def read_records(file: IO[bytes], name: str) -> Iterator[bytes]:
    """The file's records, with both checksums verified. `name` is for the error."""
    while header := file.read(_HEADER.size):
        if len(header) < _HEADER.size:
            raise InputError(f"{name} is truncated: it ends inside a record.")
        length, checksum = _HEADER.unpack(header)
        if checksum != _masked_crc(header[:8]):
            raise InputError(f"{name} is corrupt, or is no TFRecord file: a length fails its checksum.")
        record, footer = file.read(length), file.read(_CHECKSUM.size)
        if len(footer) < _CHECKSUM.size:
            raise InputError(f"{name} is truncated: it ends inside a record.")
        if _CHECKSUM.unpack(footer)[0] != _masked_crc(record):
            raise InputError(f"{name} is corrupt: a record fails its checksum.")
        yield record
