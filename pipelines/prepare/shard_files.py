"""The run folder's TFRecord files as the trainer reads them, from a disk or an object store."""

import threading
from collections.abc import Iterable
from pathlib import Path

from llp_core.data.pieces import RecordFiles
from llp_core.errors import InputError
from pipelines.prepare.shards import Shard
from pipelines.storage import files

_CACHED_BYTES = 4 << 30


class ShardFiles(RecordFiles):
    """On a disk each file is checked whole when it is first used. Every record has a checksum too.

    The first 4 GB that come from an object store are kept in `cache`. The rest is fetched each time.
    """

    def __init__(self, folder: str, shards: Iterable[Shard], cache: str) -> None:
        super().__init__()
        self._folder, self._shards = folder, {files.join(folder, shard.name): shard for shard in shards}
        self._unchecked = set(self._shards if files.is_local(folder) else ())
        self._cache, self._room = Path(cache), 0 if files.is_local(folder) else _CACHED_BYTES
        self._cached: dict[tuple[str, int, int], Path] = {}
        self._writing = threading.Lock()

    def size(self, path: str) -> int:
        return self._shards[path].size

    def fetch(self, path: str, start: int, stop: int) -> bytes:
        if path in self._unchecked:
            whole = self._shards[path].read(self._folder)
            self._unchecked.discard(path)
            return whole[start:stop]
        if copy := self._cached.get((path, start, stop)):
            return copy.read_bytes()
        try:
            content = files.read(path, start, stop)
        except FileNotFoundError:
            raise InputError(f"{path} is missing. Run `genbags prepare` again with --force.") from None
        with self._writing:
            if 0 < len(content) <= self._room:
                self._room -= len(content)
                (copy := self._cache / str(self._room)).write_bytes(content)
                self._cached[path, start, stop] = copy
        return content
