"""Scoring labelled rows, held out by `prepare` or in a file of their own."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from llp_core.data.features import Features, FeatureSpace
from llp_core.data.records import read_rows
from llp_core.encoding.encoders import Encoding
from pipelines.config.schema import Config
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.reading import Receipt, plan_reading, receipt_for, settle_rejects
from pipelines.execution.scratch import Scratch
from pipelines.prepare.output import Prepared
from pipelines.prepare.shards import Shard
from pipelines.runs.contents import checksum
from pipelines.runs.layout import EVALUATION_REJECTS, HELD_OUT
from pipelines.runs.records import Metrics
from pipelines.runs.scorer import Scorer
from pipelines.scoring.metrics import ScoreSums
from pipelines.scoring.rows import other_rows
from pipelines.sources.blocks import read_block
from pipelines.sources.planning import layout_of, plan_serially
from pipelines.sources.requests import rows_source, scoring_request
from pipelines.sources.source import InputFile, Source, Task, list_files
from pipelines.storage import files

Labelled = tuple[Features, np.ndarray]
Scored = tuple[ScoreSums | None, list[Receipt]]


@dataclass(frozen=True)
class EvaluationFile:
    source: Source
    inputs: list[InputFile]

    @staticmethod
    def of(config: Config, encoding: Encoding | None = None, scratch: str = "") -> EvaluationFile | None:
        """Found, and checked for its columns. Before there is an `encoding`, the config names them."""
        settings = config.evaluate
        if not settings.path:
            return None
        data = other_rows(config.data, settings.path, format=settings.format, columns=settings.columns)
        source = rows_source("evaluate", data, scoring_request(config, encoding, config.label), scratch)
        inputs = list_files(data, "evaluate")
        layout_of(inputs, source)
        return EvaluationFile(source, inputs)

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes when the files do, and not when they are moved."""
        stamps = [(files.name_of(one.path), one.size, one.modified) for one in self.inputs]
        return stamps, checksum([(one.path, one.size) for one in self.inputs])

    def read(self, task: Task, encoding: Encoding) -> tuple[Labelled, Receipt]:
        block = read_block(task, self.source)
        labels = np.asarray(block.labels)
        labelled = np.flatnonzero(labels >= 0)
        features = encoding.encode(block.columns.take(labelled))
        return (features, labels[labelled]), receipt_for(block, task, self.source)


def held_out_rows(shard: Shard, folder: str, space: FeatureSpace) -> Iterator[Labelled]:
    for rows in read_rows(io.BytesIO(shard.read(folder)), shard.name, space):
        yield rows.features, np.asarray(rows.labels)


def labelled_rows(config: Config, prepared: Prepared, scratch: str) -> Iterator[Labelled]:
    """The rows that the job below scores, for a caller that scores them many times in its own process."""
    encoding, space = prepared.encoding
    if file := EvaluationFile.of(config, encoding, scratch):
        yield from (file.read(task, encoding)[0] for task in plan_serially(file.inputs, file.source))
    else:
        for shard in prepared.shards(HELD_OUT):
            yield from held_out_rows(shard, prepared.folder, space)


def build(phases: Phases, config: Config, prepared: Prepared, scorer: str) -> Outputs:
    """The figures, which are empty if there is no labelled row."""
    scratch = phases.scratch
    if file := EvaluationFile.of(config, prepared.encoding[0], scratch.path("evaluate")):
        tasks = plan_reading(phases, file.inputs, file.source)
        scored = phases.merge_each(tasks, score_task, scratch, scorer, file)
    else:
        scored = phases.merge_each(prepared.shards(HELD_OUT), score_shard, scratch, scorer, prepared.folder)
    rejects = files.join(prepared.folder, EVALUATION_REJECTS)
    return phases.once(finish_figures, scored, prepared.rate, config.data.max_malformed, rejects).only


def score_shard(shard: Shard, scratch: Scratch, scorer_path: str, folder: str) -> list[Scored]:
    scorer = scratch.load_once(Scorer.load, scorer_path)
    return [(_score(held_out_rows(shard, folder, scorer.space), scorer), [])]


def score_task(task: Task, scratch: Scratch, scorer_path: str, file: EvaluationFile) -> list[Scored]:
    scorer = scratch.load_once(Scorer.load, scorer_path)
    labelled, receipt = file.read(task, scorer.encoding)
    return [(_score([labelled], scorer), [receipt])]


def finish_figures(scored: Scored, constant: np.ndarray, tolerance: float, rejects: str) -> list[Metrics]:
    sums, receipts = scored
    figures = sums.finish(constant) if sums else Metrics()
    if receipts:
        unlabelled = sum(receipt.rows for receipt in receipts) - figures.get("rows", 0)
        figures["left_out"] = {
            "malformed": settle_rejects(receipts, tolerance, "evaluate", rejects),
            "unlabelled": unlabelled,
        }
    return [figures]


def _score(parts: Iterable[Labelled], scorer: Scorer) -> ScoreSums | None:
    sums = [
        ScoreSums.of(scorer.network.logits(features, scorer.space), labels)
        for features, labels in parts
        if len(labels)
    ]
    return reduce(ScoreSums.merge, sums) if sums else None
