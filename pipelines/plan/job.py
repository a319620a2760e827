"""The rows are read once. A seeded sample ranks the groupings, and the winners' lines are counted in full."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from llp_core.encoding.bands import Bands
from llp_core.encoding.columns import Columns
from llp_core.encoding.hashing import salted, uniform
from llp_core.errors import InputError
from llp_core.planning.advice import Budget, Plan
from llp_core.planning.keys import Grouping, count_lines, groups_of
from llp_core.planning.sample import SAMPLE_ROWS, PlanningRows
from llp_core.planning.search import advise, sample_lines
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.reading import Receipt, measured, plan_reading, receipt_for, settle_rejects
from pipelines.execution.scratch import Scratch
from pipelines.plan.earlier_run import held_reports, label_variances, unit_of
from pipelines.plan.subject import Subject
from pipelines.sources.blocks import read_block
from pipelines.sources.requests import rows_source
from pipelines.sources.source import InputFile, Source, Task
from pipelines.storage import files, spill

_WEIGHT = "weight"
_LINE_BITS = 40


@dataclass(frozen=True)
class Planning:
    scratch: Scratch
    subject: Subject
    budget: Budget
    rate: float

    @property
    def source(self) -> Source:
        return rows_source("data", self.subject.config.data, self.subject.request, self.scratch.path("data"))


@dataclass(frozen=True)
class StoredKeys:
    """One block's sample, its weights and each of its key columns, as consecutive tables in one file."""

    receipt: Receipt
    path: str
    places: dict[str, tuple[int, int]]
    weighty_rows: int

    def read(self, name: str) -> pa.Table:
        return spill.read_table(self.path, *self.places[name])


@dataclass(frozen=True)
class Planned:
    plan: Plan
    rows: int
    sampled: int
    malformed: int


def build(phases: Phases, job: Planning, inputs: Sequence[InputFile]) -> Outputs:
    tasks = plan_reading(phases, inputs, job.source)
    source = measured(phases, tasks, job.source)
    blocks = phases.for_each(tasks, store_keys, job, source, phases.once(sampling_rate, tasks).only)
    return phases.once(choose_reports, blocks, job).only


def sampling_rate(tasks: Sequence[Task]) -> list[float]:
    return [SAMPLE_ROWS / max(1, sum(piece.lines for task in tasks for piece in task.pieces))]


def store_keys(task: Task, job: Planning, source: Source, rate: float) -> list[StoredKeys]:
    block = read_block(task, source)
    columns = block.columns
    weights = np.ones(columns.rows, np.float32) if block.weights is None else block.weights
    file_of_row = np.array([piece.file.position for piece in task.pieces])[task.pieces_of(block.lines)]
    draws = salted(
        (file_of_row << _LINE_BITS) + task.locate(block.lines)[1], f"plan {job.subject.config.seed}"
    )
    chosen = np.flatnonzero((uniform(draws) < rate) & (weights > 0))
    tables = {
        "sample": columns.take(chosen).to_arrow(dictionaries=False).append_column(_WEIGHT, [weights[chosen]]),
        "weights": pa.table({_WEIGHT: weights}),
    }
    for name in job.subject.keys:
        if name in columns.texts:
            tables[f"text {name}"] = Columns(columns.rows, {name: columns.texts[name]}, {}).to_arrow()
        if name in columns.numbers:
            tables[f"number {name}"] = Columns(columns.rows, {}, {name: columns.numbers[name]}).to_arrow()
    sink, places = pa.BufferOutputStream(), {}
    for name, table in tables.items():
        start = sink.tell()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        places[name] = (start, sink.tell())
    files.write(path := job.scratch.path("keys", str(task.index)), sink.getvalue())
    return [StoredKeys(receipt_for(block, task, job.source), path, places, int(np.sum(weights > 0)))]


def choose_reports(blocks: Sequence[StoredKeys], job: Planning) -> list[Planned]:
    subject, receipts = job.subject, [block.receipt for block in blocks]
    budget = replace(job.budget, noise=job.budget.noise / unit_of(subject))
    malformed = settle_rejects(
        receipts, subject.config.data.max_malformed, "data", job.scratch.path("rejects")
    )
    table = pa.concat_tables(block.read("sample") for block in blocks)
    if not len(table):
        raise InputError(f"Hardly any row has a weight above 0 in the column {subject.request.weight!r}.")
    columns, fraction = Columns.from_arrow(table), len(table) / sum(block.weighty_rows for block in blocks)
    variances = label_variances(subject, columns, job.rate)
    sample = PlanningRows(columns, subject.features, table[_WEIGHT].to_numpy(), variances, fraction)
    held = held_reports(subject, columns, job.scratch) + [
        sample_lines(groups_of([columns.texts[name] for name in keys]), sample, budget)
        for keys in subject.held
    ]
    bands = {
        name: Bands(rule.source, rule.cuts, rule.names)
        for name, rule in subject.config.derived.items()
        if rule.cuts and rule.source in columns.numbers
    }

    def lines_of(grouping: Grouping) -> int | None:
        return count_lines(_key_blocks(blocks, grouping), grouping, budget.min_size, budget.max_lines)

    plan = advise(sample, subject.keys, budget, lines_of, held, bands, subject.names)
    return [
        Planned(
            replace(plan, budget=job.budget), sum(receipt.rows for receipt in receipts), len(table), malformed
        )
    ]


def _key_blocks(blocks: Sequence[StoredKeys], grouping: Grouping) -> Iterator[tuple[Columns, np.ndarray]]:
    names = [f"{'number' if key.cuts else 'text'} {key.column}" for key in grouping]
    for block in blocks:
        if block.weighty_rows:
            tables = map(block.read, names)
            keys = pa.table({table.column_names[0]: table[0] for table in tables})
            yield Columns.from_arrow(keys), block.read("weights")[_WEIGHT].to_numpy()
