"""Scoring labelled rows, held out by `prepare` or in a file of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from llp_core.arrays import NUMPY
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.encoders import Encoding
from llp_core.families import LOGIT, family_of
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
from pipelines.scoring.amounts import AmountSums
from pipelines.scoring.metrics import ScoreSums
from pipelines.scoring.rows import other_rows, with_weight
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.blocks import ZERO_WEIGHT, read_block
from pipelines.sources.planning import layout_of, plan_serially
from pipelines.sources.requests import rows_source, scoring_request
from pipelines.sources.source import InputFile, Source, Task, list_files
from pipelines.storage import files

Labelled = tuple[Features, np.ndarray]
Sums = ScoreSums | AmountSums
Scored = tuple[Sums | None, list[Receipt], list[Counter[str]]]
"""The last counts the rows that were left out, by reason."""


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
        layout_of(inputs, source := with_weight(inputs, source, data))
        return EvaluationFile(source, inputs)

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes when the files do, and not when they are moved."""
        stamps = [(files.name_of(one.path), one.size, one.modified) for one in self.inputs]
        return stamps, checksum([(one.path, one.size) for one in self.inputs])

    def read(self, task: Task, encoding: Encoding) -> tuple[Labelled, Receipt, Counter[str]]:
        block = read_block(task, self.source)
        labels = np.asarray(block.labels)
        labelled = np.flatnonzero(labels >= 0)
        features = encoding.encode(block.columns.take(labelled))
        if block.weights is not None:
            features = replace(features, weights=block.weights[labelled])
        weightless = int(np.sum(labels == ZERO_WEIGHT))
        left_out = Counter(unlabelled=len(labels) - len(labelled) - weightless, zero_weight=weightless)
        truth = labels if block.amounts is None else block.amounts
        return (features, truth[labelled]), receipt_for(block, task, self.source), left_out


def held_out_rows(shard: Shard, folder: str, space: FeatureSpace) -> Labelled:
    rows = shard.decoded(folder, space)
    return rows.features, np.asarray(rows.labels)


def labelled_rows(config: Config, prepared: Prepared, scratch: str) -> Iterator[Labelled]:
    """The rows that the job below scores, for a caller that scores them many times with no job."""
    encoding, space = prepared.encoding
    if file := EvaluationFile.of(config, encoding, scratch):
        yield from (file.read(task, encoding)[0] for task in plan_serially(file.inputs, file.source))
    else:
        yield from (held_out_rows(shard, prepared.folder, space) for shard in prepared.shards(HELD_OUT))


def build(phases: Phases, config: Config, prepared: Prepared) -> Outputs:
    """The figures, which are empty if there is no labelled row."""
    scratch, rate = phases.scratch, prepared.rate
    if file := EvaluationFile.of(config, prepared.encoding[0], scratch.path("evaluate")):
        tasks = plan_reading(phases, file.inputs, file.source)
        scored = phases.merge_each(
            tasks, score_task, scratch, StoredModel.of_run(prepared.folder), rate, file
        )
    else:
        model = StoredModel.of_run(prepared.folder, as_trained=True)
        scored = phases.merge_each(
            prepared.shards(HELD_OUT), score_shard, scratch, model, rate, prepared.folder
        )
    rejects = files.join(prepared.folder, EVALUATION_REJECTS)
    return phases.once(finish_figures, scored, rate, config.data.max_malformed, rejects).only


def score_shard(
    shard: Shard, scratch: Scratch, model: StoredModel, rate: np.ndarray, folder: str
) -> list[Scored]:
    scorer = scratch.load_once(StoredModel.load, model)
    return [(_score([held_out_rows(shard, folder, scorer.space)], scorer, rate), [], [])]


def score_task(
    task: Task, scratch: Scratch, model: StoredModel, rate: np.ndarray, file: EvaluationFile
) -> list[Scored]:
    scorer = scratch.load_once(StoredModel.load, model)
    labelled, receipt, left_out = file.read(task, scorer.encoding)
    return [(_score([labelled], scorer, rate), [receipt], [left_out])]


def finish_figures(scored: Scored, constant: np.ndarray, tolerance: float, rejects: str) -> list[Metrics]:
    sums, receipts, left_out = scored
    figures = sums.finish(constant) if sums else Metrics()
    if receipts:
        malformed = settle_rejects(receipts, tolerance, "evaluate", rejects)
        figures["left_out"] = {"malformed": malformed, "unlabelled": 0} | dict(sum(left_out, Counter()))
    return [figures]


def sums_of(
    parts: Iterable[Labelled], logits: Callable[[Features], np.ndarray], link: str, rate: np.ndarray
) -> Sums | None:
    """None if there is no row. `rate` is what the constant predictor predicts."""

    def of_part(features: Features, labels: np.ndarray) -> Any:
        if link == LOGIT:
            return ScoreSums.of(logits(features), labels, features.weights)
        scores = family_of(1, link).mean(NUMPY, logits(features)[:, 0])
        return AmountSums.of(scores, labels, features.weights, rate[0], link)

    sums = (of_part(*part) for part in parts if len(part[1]))
    first = next(sums, None)
    return first and reduce(type(first).merge, sums, first)


def _score(parts: Iterable[Labelled], scorer: Scorer, rate: np.ndarray) -> Sums | None:
    return sums_of(parts, scorer.logits, scorer.predictor.link, rate)
