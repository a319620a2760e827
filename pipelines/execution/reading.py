"""The phases that every job starts with: files to tasks, and a verdict on the malformed rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from llp_core.errors import InputError
from pipelines import progress
from pipelines.execution.phases import Outputs, Phases
from pipelines.sources import planning
from pipelines.sources.blocks import REJECTS, Block, describe_reject, with_widths
from pipelines.sources.source import InputFile, Source, Task
from pipelines.sources.splitting import Stretch
from pipelines.storage import files, spill
from pipelines.storage.csv_output import csv_bytes


def plan_reading(phases: Phases, inputs: Sequence[InputFile], source: Source) -> Outputs:
    """The `Task`s that read `inputs`, of about one block each."""
    pieces = phases.for_each(inputs, planning.cut_file, source)
    return phases.once(plan_tasks, phases.for_each(pieces, planning.scan_piece), source)


def measured(phases: Phases, tasks: Outputs, source: Source) -> Outputs | Source:
    """The `source` with the length of its vectors, which no model has fixed yet."""
    return phases.once(measure_vectors, tasks, source).only if source.request.of_kind("vectors") else source


def measure_vectors(tasks: Sequence[Task], source: Source) -> list[Source]:
    return [with_widths(tasks, source)]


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
