"""A job's phases as one Beam graph, for the local runner, Flink and Dataflow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList

from pipelines.execution.phases import ONLY_TASK, Outputs, Phase, Phases
from pipelines.execution.scratch import Scratch

RESULT = "result"


def add_phases(pipeline: beam.Pipeline, phases: Phases, result: Outputs, has_driver: bool) -> None:
    """What a phase reads is a side input. The last step leaves `result` in the scratch folder."""
    outputs: list[beam.PCollection] = []
    names: Counter[str] = Counter()
    for phase in phases.all:
        names[phase.name] += 1
        name = phase.name if names[phase.name] == 1 else f"{phase.name} {names[phase.name]}"
        if phase.tasks is None:
            tasks = pipeline | f"{name}: start" >> beam.Impulse()
        elif isinstance(phase.tasks, Outputs):
            tasks = outputs[phase.tasks.phase] | f"{name}: spread" >> beam.Reshuffle()
        else:
            tasks = pipeline | f"{name}: tasks" >> beam.Create(phase.tasks, reshuffle=False)
            tasks |= f"{name}: spread" >> beam.Reshuffle()
            phase = replace(phase, tasks=())
        sides = [AsList(outputs[number]) for number in phase.reads]
        outputs.append(tasks | name >> beam.FlatMap(_run_task, phase, phases.scratch, *sides))

    awaited = sorted({result.phase, *phases.unread})
    sides = [AsList(outputs[number]) for number in awaited]
    start = pipeline | "finish: start" >> beam.Impulse()
    _ = start | "finish" >> beam.Map(_finish, phases.scratch, result, has_driver, awaited, *sides)


def _run_task(task: Any, phase: Phase, scratch: Scratch, *sides: Any) -> list[Any]:
    task = ONLY_TASK if phase.tasks is None else task
    return phase.run(task, scratch, dict(zip(phase.reads, sides, strict=True)))


def _finish(
    _: Any, scratch: Scratch, result: Outputs, has_driver: bool, awaited: Sequence[int], *sides: Any
) -> None:
    scratch.raise_first_error()
    if has_driver:
        scratch.save(scratch.path(RESULT), result.resolve(dict(zip(awaited, sides, strict=True))))
    else:  # a job launched from a template clears up after itself
        scratch.close()
