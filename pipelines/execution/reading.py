"""The steps that every graph starts with: files to tasks, and a verdict on the malformed rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import AsList

from llp_core.errors import InputError
from pipelines import progress
from pipelines.execution.steps import ForEach, Once, Scratch
from pipelines.sources import planning
from pipelines.sources.blocks import REJECTS, Block, describe_reject
from pipelines.sources.source import InputFile, Source, Task
from pipelines.sources.splitting import Stretch
from pipelines.storage import files, spill
from pipelines.storage.csv_output import csv_bytes


class PlanTasks(beam.PTransform):
    def __init__(self, scratch: Scratch, inputs: Sequence[InputFile], source: Source) -> None:
        super().__init__(f"plan {source.key}")
        self._scratch, self._inputs, self._source = scratch, inputs, source

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        stretches = (
            pipeline
            | beam.Create(self._inputs, reshuffle=False)
            | ForEach(self._scratch, planning.cut_file, self._source)
            | ForEach(self._scratch, planning.scan_piece)
        )
        return stretches.pipeline | Once(self._scratch, plan_tasks, AsList(stretches), self._source)


def plan_tasks(stretches: Iterable[Stretch], source: Source) -> list[Task]:
    tasks = planning.plan_tasks(stretches, source)
    progress.begin(
        f"reading {source.key}", sum(piece.lines for task in tasks for piece in task.pieces), "rows"
    )
    return tasks


@dataclass(frozen=True)
class Receipt:
    """What became of a task's rows when they were read."""

    index: int
    rows: int
    malformed: int
    rejects_path: str
    label_values: frozenset[str]


def receipt_for(block: Block, task: Task, source: Source) -> Receipt:
    path = files.join(source.scratch, f"rejects-{task.index}")
    if len(block.rejects):
        spill.write_table(path, block.rejects)
    progress.advance(f"reading {source.key}", sum(piece.lines for piece in task.pieces))
    return Receipt(task.index, block.columns.rows, len(block.rejects), path, block.label_values)


def settle_rejects(receipts: Sequence[Receipt], tolerance: float, key: str, path: str) -> int:
    """Writes the malformed rows to `path` and returns their number, or raises if they are too many."""
    malformed = sum(receipt.malformed for receipt in receipts)
    total = malformed + sum(receipt.rows for receipt in receipts)
    if not total:
        raise InputError(f"{key}.path holds no rows.")
    if not malformed:
        return 0
    paths = [
        receipt.rejects_path for receipt in sorted(receipts, key=lambda one: one.index) if receipt.malformed
    ]
    if malformed > (tolerance if tolerance >= 1 else tolerance * total):
        first = describe_reject(spill.read_table(paths[0]), key)
        raise InputError(
            f"{malformed:,} of {total:,} rows are malformed, past the tolerance of {tolerance:g}. The "
            f"first: {first}"
        )
    with files.create(path) as file:
        file.write(csv_bytes(REJECTS.empty_table()))
        for part in paths:
            file.write(csv_bytes(spill.read_table(part), header=False))
    return malformed
