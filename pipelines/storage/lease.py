"""A lock on an object store: one small object that its holder keeps rewriting, by conditional writes.

Nobody compares clocks. A lease has expired once another process has seen it unchanged for long enough.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.progress import LOG
from pipelines.storage.store import Store

RENEW_SECONDS, EXPIRY_SECONDS = 5.0, 60.0


class LeaseTaken(Exception):
    """A living process holds the lease."""


class Lease:
    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path, self._writing = store, path, threading.Lock()
        self._holder = f"{socket.gethostname()} process {os.getpid()} {uuid.uuid4().hex[:8]}"
        self._version: str | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        ended = threading.Event()
        heart = threading.Thread(target=self._beat, args=(ended,), daemon=True)
        heart.start()
        try:
            yield
            self.renew()
        finally:
            ended.set()
            heart.join()
            self._write(None)

    def renew(self) -> None:
        """Raises if another process has taken over. Otherwise the lease is safe for a whole term."""
        if not self._write(self._holder):
            raise LeaseTaken

    def _acquire(self) -> None:
        seen = self._get()
        if holder := _holder_in(seen):
            LOG.info(
                "Waiting up to %.0f s to see whether the lock's holder, %s, is alive", EXPIRY_SECONDS, holder
            )
        deadline = time.monotonic() + EXPIRY_SECONDS
        while _holder_in(seen) and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 5)
            earlier, seen = seen, self._get()
            if seen != earlier and _holder_in(seen):
                raise LeaseTaken
        self._version = seen[1] if seen else None
        self.renew()

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(RENEW_SECONDS):
            try:
                self.renew()
            except LeaseTaken:
                return  # the holder learns of it at its next `renew`
            except Exception as error:
                LOG.warning("The lock could not be renewed, and will be tried again: %s", error)

    def _write(self, holder: str | None) -> bool:
        # S3's versions are hashes of the content, so each write must differ from the last.
        content = json.dumps({"holder": holder, "write": uuid.uuid4().hex}).encode()
        with self._writing:
            version = self._put(content, self._version)
            # A write of ours may have landed although its answer was lost.
            if not version and _holder_in(seen := self._get()) == self._holder and seen:
                version = self._put(content, seen[1])
            self._version = version or self._version
            return bool(version)

    def _get(self) -> tuple[bytes, str] | None:
        try:
            return self._store.read_version(self._path)
        except FileNotFoundError:
            return None

    def _put(self, content: bytes, version: str | None) -> str | None:
        """The new version, or None if another process has written since `version`."""
        try:
            return self._store.replace_version(self._path, content, version)
        except (FileExistsError, FileNotFoundError):
            return None


def _holder_in(seen: tuple[bytes, str] | None) -> str | None:
    """A folder that was copied from a disk brings an empty lock file."""
    return json.loads(seen[0])["holder"] if seen and seen[0] else None
