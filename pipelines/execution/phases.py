"""A job as a list of phases, written once for every runner.

A phase calls a plain function for each of its tasks, and the function returns a list of small outputs:
counts, and references to files in the scratch folder, never rows. Later phases take those as their tasks or
read them as arguments. A task may run more than once, so it writes each file whole and under a fixed name.

    def count_rows(phases: Phases) -> Outputs:
        tasks = plan_reading(phases, inputs, source)
        sizes = phases.for_each(tasks, size_of_block, source)  # size_of_block(task, source) -> [int]
        return phases.once(add_up, sizes).only                 # add_up([int, ...]) -> [int]

    rows = run_graph(count_rows, folder, beam_arguments)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import itemgetter
from typing import Any

from llp_core.errors import InputError
from pipelines.execution.scratch import Scratch

Function = Callable[..., Iterable[Any]]
Keyed = tuple[tuple[int, ...], Any]
"""A task or an output, after its position. Sorting by position gives one order on every runner."""
ONLY_TASK: Keyed = ((), None)


@dataclass(frozen=True)
class Outputs:
    """Stands for a phase's outputs until they exist. As an argument it becomes their list, in order."""

    phase: int
    views: tuple[Callable[[Any], Any], ...] = ()

    @property
    def only(self) -> Outputs:
        """The one output, in place of a list."""
        return self.seen_as(itemgetter(0))

    def seen_as(self, view: Callable[[Any], Any]) -> Outputs:
        """The argument becomes `view(argument)`. Each task that reads it calls `view`, so keep that light."""
        return Outputs(self.phase, (*self.views, view))

    def resolve(self, outputs: Mapping[int, Iterable[Keyed]]) -> Any:
        values = [value for _, value in sorted(outputs[self.phase], key=itemgetter(0))]
        return reduce(lambda seen, view: view(seen), self.views, values)


@dataclass(frozen=True)
class Phase:
    number: int
    function: Function
    tasks: Outputs | tuple[Keyed, ...] | None
    """None for a phase that calls its function once, with the arguments alone."""
    arguments: tuple[Any, ...]
    after: tuple[Outputs, ...] = ()
    """Phases that must have ended first, although this one reads none of their outputs."""
    writes_sums: bool = False
    """Its outputs are accumulators, which wait in files until they are merged."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def reads(self) -> list[int]:
        return sorted({one.phase for one in (*self.arguments, *self.after) if isinstance(one, Outputs)})

    def run(self, task: Keyed, scratch: Scratch, outputs: Mapping[int, Iterable[Keyed]]) -> list[Keyed]:
        """One task, given the outputs of the phases that it reads.

        Bad input is recorded and not raised. Later tasks then do nothing while earlier ones still run, so
        the job ends with the first error in the input, whichever worker came to its own first.
        """
        position, value = task
        rank = "-".join(f"{number:09}" for number in (self.number, *position))
        with scratch.task():
            if (failed := scratch.first_error()) and failed <= rank:
                return []
            try:
                arguments = [
                    one.resolve(outputs) if isinstance(one, Outputs) else one for one in self.arguments
                ]
                results = list(self.function(*([] if self.tasks is None else [value]), *arguments))
            except InputError as error:
                scratch.record(rank, error)
                return []
            if self.writes_sums and results:
                scratch.save(path := scratch.path("sums", rank), reduce(merge, results))
                results = [path]
        return [((*position, place), result) for place, result in enumerate(results)]


class Phases:
    """The list of one job's phases, each after those that it reads."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.all: list[Phase] = []

    def for_each(
        self,
        tasks: Outputs | Iterable[Any],
        function: Function,
        *arguments: Any,
        after: Sequence[Outputs] = (),
    ) -> Outputs:
        """`function(task, *arguments)` for each task, spread over the workers."""
        return self._add(function, _keyed(tasks), arguments, tuple(after))

    def once(self, function: Function, *arguments: Any, after: Sequence[Outputs] = ()) -> Outputs:
        """`function(*arguments)`, in one process."""
        return self._add(function, None, arguments, tuple(after))

    def merge_each(self, tasks: Outputs | Iterable[Any], function: Function, *arguments: Any) -> Outputs:
        """As `for_each`, but stands for the `merge` of all the outputs, or for None if there are none.

        Its reader, which should be a `once` phase, merges them in order and holds one at a time.
        """
        paths = self._add(function, _keyed(tasks), arguments, (), True)
        return paths.seen_as(partial(_merge_files, self.scratch))

    def _add(self, *fields: Any) -> Outputs:
        self.all.append(Phase(len(self.all), *fields))
        return Outputs(len(self.all) - 1)


def merge(first: Any, second: Any) -> Any:
    """Merges two accumulators with a `merge` method, two lists, or two tuples of such things.

    None adds nothing.

    >>> merge((None, [1]), (None, [2, 3]))
    (None, [1, 2, 3])
    """
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return tuple(map(merge, first, second))
    return first + second if isinstance(first, list) else first.merge(second)


def _merge_files(scratch: Scratch, paths: Sequence[str]) -> Any:
    return reduce(merge, map(scratch.load, paths), None)


def _keyed(tasks: Outputs | Iterable[Any]) -> Outputs | tuple[Keyed, ...]:
    if not isinstance(tasks, Outputs):
        return tuple(((position,), task) for position, task in enumerate(tasks))
    if tasks.views:
        raise TypeError("A phase's tasks are another's outputs as they are. Reshape them in a `once` phase.")
    return tasks
