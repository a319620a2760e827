"""S3 through one shared client, set up from Beam's options.

Beam's own S3 file system builds a client for every call, reads 16 MB for any range however short, and retries
a wrong endpoint for many minutes. A run makes hundreds of small calls.
"""

import copy
import errno
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from apache_beam.io.aws import s3io
from apache_beam.io.filesystem import FileMetadata
from apache_beam.options.pipeline_options import PipelineOptions

from llp_core.errors import InputError
from pipelines.storage.beam_internals import file_system_options

_UPLOAD_MEMORY, _READ_BUFFER = 32 << 20, 1 << 20
_shared: tuple[PipelineOptions | None, Any] | None = None


def is_s3(path: str) -> bool:
    return path.startswith("s3://")


@contextmanager
def request(path: str) -> Iterator[tuple[Any, dict[str, str]]]:
    """The client and the object's address, with boto's errors turned into those of a file."""
    client = _beam_client().client
    from botocore import exceptions

    bucket, _, key = path.removeprefix("s3://").partition("/")
    try:
        yield client, {"Bucket": bucket, "Key": key}
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if error.response["Error"].get("Code") == "NoSuchBucket":
            raise InputError(
                f"{path}: there is no bucket {bucket!r}. Create it, or check its name."
            ) from None
        kinds = {403: errno.EACCES, 404: errno.ENOENT, 409: errno.EEXIST, 412: errno.EEXIST}
        raise OSError(kinds.get(status, errno.EIO), str(error), path) from None
    except exceptions.ParamValidationError:
        raise InputError(f"{path} is not of the form s3://bucket/name.") from None
    except exceptions.NoCredentialsError:
        raise PermissionError(
            f"{path}: no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from None
    except exceptions.ConnectionError as error:
        raise ConnectionError(f"{path}: {error}") from None


def exists(path: str) -> bool:
    try:
        with request(path) as (client, address):
            return bool(address["Key"] and client.head_object(**address))
    except FileNotFoundError:
        return False


def open_file(path: str) -> IO[bytes]:
    if not exists(path):
        raise FileNotFoundError(errno.ENOENT, "No such object", path)
    # Beam's client holds the position of one download, so each file gets a shallow copy.
    client = copy.copy(_beam_client())
    return s3io.S3IO(client).open(path, "rb", _READ_BUFFER)


def read(path: str, start: int, end: int | None) -> bytes:
    if end is not None and end <= start:
        return b""
    span = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
    with request(path) as (client, address):
        try:
            return client.get_object(**address, **span)["Body"].read()
        except client.exceptions.ClientError as error:
            if error.response["Error"].get("Code") == "InvalidRange":
                return b""
            raise


@contextmanager
def create(path: str) -> Iterator[IO[bytes]]:
    """The object appears whole once the block has ended well."""
    with SpooledTemporaryFile(_UPLOAD_MEMORY) as file:
        yield _KeptOpen(file)  # type: ignore[misc]
        file.seek(0)
        with request(path) as (client, address):
            client.upload_fileobj(file, **address)


def rename(source: str, target: str) -> None:
    with request(source) as (_, old), request(target) as (client, new):
        client.copy(old, **new)
        client.delete_object(**old)


def delete(paths: Iterable[str]) -> None:
    for path in paths:
        with request(path) as (client, address):
            client.delete_object(**address)


def starting_with(prefix: str) -> list[FileMetadata]:
    """Without the empty objects that consoles make to stand for folders."""
    with request(prefix) as (client, address):
        pages = client.get_paginator("list_objects_v2").paginate(
            Bucket=address["Bucket"], Prefix=address["Key"]
        )
        return [
            FileMetadata(
                f"s3://{address['Bucket']}/{one['Key']}", one["Size"], one["LastModified"].timestamp()
            )
            for page in pages
            for one in page.get("Contents", ())
            if not one["Key"].endswith("/")
        ]


class _KeptOpen(io.RawIOBase):
    """Arrow closes the file that it writes to, which would discard a temporary one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, content: Any) -> int:
        return self._file.write(content)

    def tell(self) -> int:
        return self._file.tell()

    def writable(self) -> bool:
        return True


def _beam_client() -> Any:
    """Beam's options are replaced, never changed, so one client lasts as long as they do."""
    global _shared
    options = file_system_options()
    if not s3io.BOTO3_INSTALLED:
        raise InputError('s3:// paths need boto3. In the genbags folder, run: pip install ".[s3]"')
    if not _shared or _shared[0] is not options:
        _shared = options, s3io.S3IO(options=options or PipelineOptions([])).client
    return _shared[1]
