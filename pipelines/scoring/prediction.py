"""Scoring new rows as a Beam job, into one CSV in input order or into sharded Parquet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llp_core.arrays import NUMPY
from llp_core.encoding.columns import Columns
from llp_core.encoding.drift import UNSEEN, OddCells
from llp_core.matrices import matrix_of
from pipelines.config.schema import Config
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.reading import Receipt, plan_reading, receipt_for, settle_rejects
from pipelines.execution.scratch import Scratch
from pipelines.prepare.lookup import bags_by_keys
from pipelines.runs.records import ScoredRows
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.blocks import REJECTS, read_block
from pipelines.sources.source import InputFile, Source, Task
from pipelines.storage import files, spill
from pipelines.storage.csv_output import csv_bytes
from pipelines.storage.failures import raise_if_storage_failed

PARQUET_PART = r"part-\d{5,}\.parquet"


@dataclass(frozen=True)
class Conditioning:
    """Where to find each row's bags, and the tilt that makes a bag's scores add up to its total."""

    run_folder: str
    config: Config
    tilts: str


@dataclass(frozen=True)
class Prediction:
    scratch: Scratch
    model: StoredModel
    source: Source
    conditioning: Conditioning | None
    max_malformed: float
    out: str
    rejects: str

    @property
    def is_parquet(self) -> bool:
        return self.out.lower().endswith(".parquet")


@dataclass(frozen=True)
class ScoredPart:
    receipt: Receipt
    path: str
    names: list[str]
    odd: OddCells
    conditioned: int


def build(phases: Phases, job: Prediction, inputs: Sequence[InputFile]) -> Outputs:
    parts = phases.for_each(plan_reading(phases, inputs, job.source), score_rows, job)
    return phases.once(gather_scores, parts, job).only


def score_rows(task: Task, job: Prediction) -> list[ScoredPart]:
    scorer, block = job.scratch.load_once(StoredModel.load, job.model), read_block(task, job.source)
    features = scorer.encoding.encode(block.columns)
    logits, conditioned = scorer.logits(features), np.zeros(len(features), bool)
    if job.conditioning:
        tilts, conditioned = _tilts(block.columns, job.conditioning, job.scratch)
        logits = logits + tilts
    scores = scorer.predictor.family.mean(NUMPY, logits).astype(np.float32)
    if (
        block.labels is not None and job.source.request.label
    ):  # under `label.train`, a row's own label is among what is known
        known, outputs = block.labels >= 0, scores.shape[1]
        classes = np.eye(max(outputs, 2))[block.labels[known], -outputs:]
        scores[known] = classes if block.amounts is None else block.amounts[known, None]
        conditioned |= known
    table = pa.table(block.verbatim | dict(zip(scorer.score_names, scores.T, strict=True)))
    path = job.scratch.path("scores", str(task.index))
    with files.create(path) as file:
        if job.is_parquet:
            pq.write_table(table, pa.PythonFile(file, "w"))
        else:
            file.write(csv_bytes(table, header=False))
    receipt = receipt_for(block, task, job.source)
    return [
        ScoredPart(
            receipt,
            path,
            table.column_names,
            OddCells.of(scorer.encoding, block.columns, features),
            int(conditioned.sum()),
        )
    ]


def gather_scores(parts: Sequence[ScoredPart], job: Prediction) -> list[ScoredRows]:
    malformed = settle_rejects([part.receipt for part in parts], job.max_malformed, "data", job.rejects)
    if not malformed and files.exists(job.rejects) and is_rejects(job.rejects):
        files.delete([job.rejects])
    if job.is_parquet:
        files.delete_matching(job.out, PARQUET_PART)
        for part in parts:
            files.copy(part.path, files.join(job.out, f"part-{part.receipt.index:05}.parquet"))
    else:
        with files.create(job.out) as file:
            file.write(csv_bytes(pa.schema(dict.fromkeys(parts[0].names, pa.string())).empty_table()))
            for part in parts:
                file.write(files.read(part.path))
    odd = sum((part.odd for part in parts), OddCells())
    summary: ScoredRows = {
        "rows": sum(part.receipt.rows for part in parts),
        "malformed": malformed,
        "rejects": job.rejects if malformed else None,
        "conditioned": sum(part.conditioned for part in parts),
        "rare_or_unseen": {name: count for name, count in odd.of_kind(UNSEEN).items() if count},
        "odd_cells": odd.proportions,
    }
    return [summary]


def is_rejects(path: str) -> bool:
    """Whether genbags wrote this file. It lies among the user's files, so only its header can tell."""
    header = csv_bytes(REJECTS.empty_table())
    return files.read(path, 0, len(header)) == header


def is_scores(path: str) -> bool:
    """Whether a Parquet file ends with a column of scores, as `score_rows` writes it."""
    try:
        with files.open_file(path) as file:
            last = pq.read_schema(pa.PythonFile(file, "r")).field(-1)
    except (pa.ArrowInvalid, OSError) as error:
        raise_if_storage_failed(error)
        return False
    return last.type == pa.float32() and last.name.partition("_")[0] == "score"


def _tilts(columns: Columns, conditioning: Conditioning, scratch: Scratch) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the tilts of each row's bags, and a mask of the rows that are in any."""
    by_bag = matrix_of(scratch.load_once(spill.read_table, conditioning.tilts), "tilts")
    tilts, in_a_bag = np.zeros((columns.rows, by_bag.shape[1])), np.zeros(columns.rows, bool)
    for bags in bags_by_keys(columns, conditioning.config, conditioning.run_folder, scratch):
        tilts[bags >= 0] += by_bag[bags[bags >= 0]]
        in_a_bag |= bags >= 0
    return tilts, in_a_bag
