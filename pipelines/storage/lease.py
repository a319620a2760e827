"""A lock on an object store: one small object that its holder keeps rewriting, by conditional writes.

Nobody compares clocks. A lease has expired once another process has seen it unchanged for long enough.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from pipelines.progress import LOG
from pipelines.storage import s3
from pipelines.storage.beam_internals import file_system_options

RENEW_SECONDS, EXPIRY_SECONDS = 5.0, 60.0


class LeaseTaken(Exception):
    """A living process holds the lease."""


class Cell(Protocol):
    """An object that can be replaced on the condition that nobody else has replaced it."""

    def get(self) -> tuple[bytes, str] | None:
        """Its content and version."""

    def put(self, content: bytes, version: str | None) -> str | None:
        """The new version, or None if `version` is out of date. No version stands for no object."""


class S3Cell:
    def __init__(self, path: str) -> None:
        self._path = path

    def get(self) -> tuple[bytes, str] | None:
        try:
            with s3.request(self._path) as (client, address):
                found = client.get_object(**address)
                return found["Body"].read(), found["ETag"]
        except FileNotFoundError:
            return None

    def put(self, content: bytes, version: str | None) -> str | None:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            with s3.request(self._path) as (client, address):
                return client.put_object(**address, Body=content, **condition)["ETag"]
        except (FileExistsError, FileNotFoundError):
            return None


class GcsCell:
    def __init__(self, path: str) -> None:
        from apache_beam.io.gcp import gcsio

        bucket, self._name = gcsio.parse_gcs_path(path)
        self._bucket = gcsio.GcsIO(pipeline_options=file_system_options()).client.bucket(bucket)

    def get(self) -> tuple[bytes, str] | None:
        from google.api_core.exceptions import NotFound

        blob = self._bucket.blob(self._name)
        try:
            return blob.download_as_bytes(), str(blob.generation)
        except NotFound:
            return None

    def put(self, content: bytes, version: str | None) -> str | None:
        from google.api_core.exceptions import PreconditionFailed

        blob = self._bucket.blob(self._name)
        try:
            blob.upload_from_string(content, if_generation_match=int(version or 0))
        except PreconditionFailed:
            return None
        return str(blob.generation)


CELLS: dict[str, Callable[[str], Cell]] = {"s3": S3Cell, "gs": GcsCell}


class Lease:
    def __init__(self, cell: Cell) -> None:
        self._cell, self._writing = cell, threading.Lock()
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
        seen = self._cell.get()
        if holder := _holder_in(seen):
            LOG.info(
                "Waiting up to %.0f s to see whether the lock's holder, %s, is alive", EXPIRY_SECONDS, holder
            )
        deadline = time.monotonic() + EXPIRY_SECONDS
        while _holder_in(seen) and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 5)
            earlier, seen = seen, self._cell.get()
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
            version = self._cell.put(content, self._version)
            # A write of ours may have landed although its answer was lost.
            if not version and _holder_in(seen := self._cell.get()) == self._holder and seen:
                version = self._cell.put(content, seen[1])
            self._version = version or self._version
            return bool(version)


def _holder_in(seen: tuple[bytes, str] | None) -> str | None:
    """A folder that was copied from a disk brings an empty lock file."""
    return json.loads(seen[0])["holder"] if seen and seen[0] else None
