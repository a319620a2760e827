"""A job's phases as one Beam graph, for the local runner, Flink and Dataflow.

Beam takes some 20 ms to inspect each step, which is much of a small job. So a phase is one step, and its
tasks are spread by a `GroupByKey` on their positions, where a `Reshuffle` would add five steps.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList

from pipelines.execution.phases import ONLY_TASK, Outputs, Phase, Phases
from pipelines.execution.scratch import Scratch

RESULT = "result"


def add_phases(pipeline: beam.Pipeline, phases: Phases, result: Outputs, has_driver: bool) -> None:
    """What a phase reads is a side input. The last step leaves `result` in the scratch folder."""
    outputs: dict[int, beam.PCollection] = {}  # of the phases that may have tasks
    names: Counter[str] = Counter()

    def side_inputs(numbers: Iterable[int]) -> list[Any]:
        return [AsList(outputs[number]) if number in outputs else [] for number in numbers]

    for phase in phases.all:
        names[phase.name] += 1
        name = phase.name if names[phase.name] == 1 else f"{phase.name} {names[phase.name]}"
        if phase.tasks is None:
            tasks = pipeline | f"{name}: start" >> beam.Impulse()
        elif isinstance(phase.tasks, Outputs):
            if phase.tasks.phase not in outputs:
                continue
            tasks = outputs[phase.tasks.phase] | f"{name}: spread" >> beam.GroupByKey()
        elif phase.tasks:
            start = pipeline | f"{name}: start" >> beam.Impulse()
            listed = start | f"{name}: list" >> beam.FlatMap(_listed, phase.tasks)
            tasks, phase = listed | f"{name}: spread" >> beam.GroupByKey(), replace(phase, tasks=())
        else:
            continue
        step = beam.FlatMap(_run_task, phase, phases.scratch, *side_inputs(phase.reads))
        outputs[phase.number] = tasks | name >> step

    built = [phase for phase in phases.all if phase.number in outputs]
    followed = {number for phase in built for number in phase.reads}
    followed |= {phase.tasks.phase for phase in built if isinstance(phase.tasks, Outputs)}
    awaited = sorted({result.phase} | (outputs.keys() - followed))
    finish = beam.Map(_finish, phases.scratch, result, has_driver, awaited, *side_inputs(awaited))
    _ = pipeline | "finish: start" >> beam.Impulse() | "finish" >> finish


def _listed(_: Any, tasks: Any) -> list[Any]:
    return list(tasks)


def _run_task(element: Any, phase: Phase, scratch: Scratch, *sides: Any) -> list[Any]:
    task = ONLY_TASK if phase.tasks is None else (element[0], next(iter(element[1])))
    return phase.run(task, scratch, dict(zip(phase.reads, sides, strict=True)))


def _finish(
    _: Any, scratch: Scratch, result: Outputs, has_driver: bool, awaited: Sequence[int], *sides: Any
) -> None:
    if not has_driver:  # a job launched from a template reports its error, and clears up after itself
        scratch.raise_first_error()
        scratch.close()
    elif not scratch.first_error():  # the driver reports bad input, where a worker would print a traceback
        scratch.save(scratch.path(RESULT), result.resolve(dict(zip(awaited, sides, strict=True))))
