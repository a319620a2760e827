"""A TFRecord file of the run folder, with what it takes to notice later that it is damaged."""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import google_crc32c

from llp_core.data.features import FeatureSpace
from llp_core.data.records import Rows, read_rows
from llp_core.data.tfrecord import framed
from llp_core.errors import InputError
from pipelines.storage import files


@dataclass(frozen=True)
class Shard:
    name: str
    """Relative to the run folder."""
    rows: int
    size: int
    crc32c: int
    distribution: int | None = None

    def decoded(self, folder: str, space: FeatureSpace) -> Rows:
        return read_rows(io.BytesIO(self.read(folder)), self.name, space)

    def read(self, folder: str) -> bytes:
        path = files.join(folder, self.name)
        content = files.read(path) if files.exists(path) else None
        if content is not None and google_crc32c.value(content) == self.crc32c:
            return content
        state = "missing" if content is None else "truncated" if len(content) < self.size else "corrupt"
        raise InputError(f"{path} is {state}. Run `genbags prepare` again with --force.")


def write_shard(
    folder: str, name: str, records: Iterable[bytes], rows: int, distribution: int | None = None
) -> Shard:
    content = b"".join(framed(records))
    files.write(files.join(folder, name), content)
    return Shard(name, rows, len(content), google_crc32c.value(content), distribution)
