"""The thin wrappers that turn plain functions into steps of a graph."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, TypeVar

import apache_beam as beam

from llp_core.errors import InputError
from pipelines.storage import files

Value = TypeVar("Value")
_loading = threading.Lock()


@dataclass(frozen=True)
class Scratch:
    """One job's temporary folder, which every worker can reach."""

    folder: str

    def path(self, *names: str) -> str:
        return files.join(self.folder, *names)

    def load_once(self, loader: Callable[[str], Value], path: str) -> Value:
        """A file that every task of this job needs, read once in each process. Too large for a side input."""
        with _loading:
            return _load(self, loader, path)

    def record(self, error: InputError) -> None:
        """Runners wrap a worker's exception in text of their own, so the message travels as a file."""
        message = str(error).encode(errors="replace")
        files.write(self.path("errors", hashlib.sha256(message).hexdigest()[:16]), message)

    def recorded_error(self) -> InputError | None:
        messages = [files.read(file.path).decode() for file in files.under(self.path("errors"))]
        return InputError(min(messages, key=lambda message: (len(message), message))) if messages else None


@lru_cache(maxsize=128)
def _load(job: Scratch, loader: Callable[[str], Any], path: str) -> Any:
    return loader(path)


class _LocalJob:
    """Lets the threads of the local runner stop soon after one fails or the user interrupts."""

    def __init__(self) -> None:
        self.stopped = False
        self.running = 0
        self.changed = threading.Condition()

    @contextmanager
    def step(self) -> Iterator[None]:
        with self.changed:
            self.running += 1
        try:
            yield
        except BaseException:
            self.stopped = True
            raise
        finally:
            with self.changed:
                self.running -= 1
                self.changed.notify_all()


_local_jobs: dict[Scratch, _LocalJob] = {}


@contextmanager
def local_job(scratch: Scratch) -> Iterator[None]:
    job = _local_jobs[scratch] = _LocalJob()
    try:
        yield
    finally:
        with job.changed:
            job.stopped = True
            job.changed.wait_for(lambda: not job.running)
        _load.cache_clear()


def _call(element: Any, function: Callable[..., Iterable[Any]], scratch: Scratch, *args: Any) -> list[Any]:
    job = _local_jobs.get(scratch) or _LocalJob()
    with job.step():
        try:
            return [] if job.stopped else list(function(element, *args))
        except InputError as error:
            scratch.record(error)
            raise


def _call_with_sides(_: None, function: Callable[..., Iterable[Any]], *args: Any) -> Iterable[Any]:
    return function(*args)


class ForEach(beam.PTransform):
    """`function(element, *args)` for each element, spread over the workers. It returns its outputs."""

    def __init__(self, scratch: Scratch, function: Callable[..., Iterable[Any]], *args: Any) -> None:
        super().__init__(function.__name__)
        self._arguments = (function, scratch, *args)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return elements | beam.Reshuffle() | "call" >> beam.FlatMap(_call, *self._arguments)


class Once(beam.PTransform):
    """`function(*args)` in one worker, once its side inputs are complete. It returns its outputs."""

    def __init__(self, scratch: Scratch, function: Callable[..., Iterable[Any]], *args: Any) -> None:
        super().__init__(function.__name__)
        self._arguments = (_call_with_sides, scratch, function, *args)

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        return pipeline | beam.Impulse() | "call" >> beam.FlatMap(_call, *self._arguments)


class Merge(beam.PTransform):
    """Combines accumulators that have a `merge` method into one, or into None if there are none."""

    def expand(self, accumulators: beam.PCollection) -> beam.PCollection:
        return accumulators | beam.CombineGlobally(_merged)


def _merged(accumulators: Iterable[Any]) -> Any:
    present = [accumulator for accumulator in accumulators if accumulator is not None]
    return reduce(lambda first, second: first.merge(second), present) if present else None
