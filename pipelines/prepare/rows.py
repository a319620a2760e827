"""Rows are parsed once into scratch blocks. Each then gets a hash of its place, which fixes its fold."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from llp_core.arrays import significant
from llp_core.encoding.columns import Columns, Text
from llp_core.encoding.hashing import below, salted
from llp_core.errors import InputError
from pipelines import progress
from pipelines.execution.reading import Receipt, receipt_for, settle_rejects
from pipelines.prepare.file_names import hashed_names
from pipelines.prepare.job import Job
from pipelines.runs.layout import REJECTS
from pipelines.sources.blocks import read_block
from pipelines.sources.cells import UNLABELLED
from pipelines.sources.source import InputFile, Source, Task
from pipelines.storage import spill

_ENTRIES_PER_PARTITION = 1_500_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 4_000_000


@dataclass(frozen=True)
class StoredBlock:
    receipt: Receipt
    path: str
    runs: tuple[tuple[InputFile, int], ...]
    """Each file that the rows come from, and how many they are."""
    entries: int
    """The most table entries that counting its values and bags can make."""
    class_rows: np.ndarray
    weight: float
    cells: int


@dataclass(frozen=True)
class PlacedBlock:
    index: int
    path: str
    runs: tuple[tuple[str, int, int], ...]
    """The file's name from `hashed_names`, position of the first row in that file, and rows."""
    first_row: int
    """Among the rows of all files."""
    partitions: int
    sample_rate: float
    mean_weight: float


@dataclass(frozen=True)
class BlockRows:
    columns: Columns
    labels: np.ndarray
    """As `Block.labels`. With reports every class is 0, unless `label.train` is set."""
    hashes: np.ndarray
    training: np.ndarray
    held_out: np.ndarray
    amounts: np.ndarray | None
    weights: np.ndarray | None
    alone: np.ndarray
    """A mask of the training rows that are bags of their own: under `label.train`, those with a label."""

    def weights_of(self, positions: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights.take(positions)

    def labels_of(self, positions: np.ndarray) -> np.ndarray:
        """Classes, or amounts."""
        return (self.labels if self.amounts is None else self.amounts).take(positions)


def row_hashes(stem: str, positions: np.ndarray, seed: int) -> np.ndarray:
    return salted(positions, f"row {seed} {stem}")


def store_block(task: Task, job: Job, source: Source) -> list[StoredBlock]:
    block = read_block(task, source)
    columns = block.columns
    labels = np.zeros(columns.rows, np.int16) if block.labels is None else block.labels
    path = job.scratch.path("blocks", str(task.index))
    table = columns.to_arrow()
    for name, column in {"label": labels, "amount": block.amounts, "weight": block.weights}.items():
        table = table if column is None else table.append_column(name, pa.array(column))
    spill.write_table(path, table)
    sizes = np.bincount(task.pieces_of(block.lines), minlength=len(task.pieces))
    runs = tuple((piece.file, int(size)) for piece, size in zip(task.pieces, sizes, strict=True))
    entries = columns.rows + sum(len(text.values) for text in columns.texts.values())
    entries += sum(len(lists.values) for lists in columns.lists.values())
    class_rows = np.bincount(labels[labels >= 0], minlength=len(job.config.classes) or 1)
    weight = columns.rows if block.weights is None else float(block.weights.sum())
    receipt = receipt_for(block, task, source)
    return [StoredBlock(receipt, path, runs, entries, class_rows, weight, columns.cells)]


def place_blocks(blocks: Sequence[StoredBlock], job: Job) -> list[PlacedBlock]:
    """Once every block is parsed, each can be told where its rows stand in their files."""
    receipts = [block.receipt for block in blocks]
    settle_rejects(receipts, job.config.data.max_malformed, "data", job.output(REJECTS))
    if not (weight := sum(block.weight for block in blocks)):
        raise InputError(f"data.weight: every row has 0 in the column {job.config.data.weight_columns[0]!r}.")
    _check_labels(blocks, job)
    rows, cells = sum(receipt.rows for receipt in receipts), sum(block.cells for block in blocks)
    sample_rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS * rows / max(cells, 1))
    partitions = math.ceil(sum(block.entries for block in blocks) / _ENTRIES_PER_PARTITION)
    names = hashed_names((file for block in blocks for file, _ in block.runs), job.config)
    sampling = sample_rows / rows, significant(weight / rows, 3)
    seen: Counter[InputFile] = Counter()
    placed = []
    for block in sorted(blocks, key=lambda block: block.receipt.index):
        runs, first_row = [], seen.total()
        for file, size in block.runs:
            runs.append((names[file], seen[file], size))
            seen[file] += size
        if block.receipt.rows:
            placed.append(
                PlacedBlock(block.receipt.index, block.path, tuple(runs), first_row, partitions, *sampling)
            )
    progress.begin("counting", rows, "rows")
    progress.begin("encoding", rows, "rows")
    return placed


def load_rows(block: PlacedBlock, job: Job) -> BlockRows:
    config, table = job.config, spill.read_table(block.path)
    columns, labels = Columns.from_arrow(table), table["label"].to_numpy()
    hashes = np.concatenate(
        [row_hashes(stem, np.arange(first, first + size), config.seed) for stem, first, size in block.runs]
    )
    for name, rule in config.derived.items():
        if rule.random:
            drawn = Text.of(pa.array(below(salted(hashes, f"random {name}"), rule.random)))
            columns.texts[name] = Text(drawn.values.cast(pa.string()), drawn.codes)
    usable = labels >= UNLABELLED if config.trains_on_labels else labels > UNLABELLED
    held_out = np.zeros_like(usable)
    if config.hold_out == "rows":
        held_out = below(hashes, config.evaluate.folds) == config.evaluate.fold
    training, held_out = np.flatnonzero(usable & ~held_out), np.flatnonzero(usable & held_out)
    amounts, weights = (
        table[name].to_numpy() if name in table.column_names else None for name in ("amount", "weight")
    )
    return BlockRows(
        columns,
        labels,
        hashes,
        training,
        held_out,
        amounts,
        weights,
        (labels > UNLABELLED) & config.trains_on_labels,
    )


def label_values(blocks: Sequence[StoredBlock]) -> list[str]:
    return sorted({value for block in blocks for value in block.receipt.label_values})[:20]


def _check_labels(blocks: Sequence[StoredBlock], job: Job) -> None:
    label = job.source.request.label
    present = np.flatnonzero(sum(block.class_rows for block in blocks))
    if label and not label.train and len(present) < (1 if label.is_amount else 2):
        state = (
            f"every labelled row is {job.config.classes[present[0]]}"
            if len(present)
            else "no usable row has a label"
        )
        values = f" Its values include {label_values(blocks)}." if label.positive is not None else ""
        raise InputError(f"label: by column {label.column!r} {state}, so there is nothing to learn.{values}")
