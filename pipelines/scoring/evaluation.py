"""Scoring labelled rows, held out by `prepare` or in a file of their own."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsList, AsSingleton

from llp_core.data.features import Features, FeatureSpace
from llp_core.data.records import read_rows
from llp_core.encoding.encoders import Encoding
from pipelines.config.schema import Config
from pipelines.execution.reading import PlanTasks, Receipt, receipt_for, settle_rejects
from pipelines.execution.steps import ForEach, Merge, Once, Scratch
from pipelines.prepare.output import Prepared
from pipelines.prepare.shards import Shard
from pipelines.runs.layout import EVALUATION_REJECTS, HELD_OUT
from pipelines.runs.scorer import Scorer
from pipelines.scoring.metrics import ScoreSums
from pipelines.scoring.rows import movies_for, other_rows
from pipelines.sources.blocks import read_block
from pipelines.sources.movielens import Movies
from pipelines.sources.planning import layout_of, plan_serially
from pipelines.sources.requests import rows_source, scoring_request
from pipelines.sources.source import InputFile, Source, Task, list_files
from pipelines.storage import files

Labelled = tuple[Features, np.ndarray]


@dataclass(frozen=True)
class EvaluationFile:
    source: Source
    inputs: list[InputFile]
    movies: Movies | None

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
        return EvaluationFile(source, inputs, movies_for(source, inputs, data))

    def read(self, task: Task, encoding: Encoding) -> tuple[Labelled, Receipt]:
        block = read_block(task, self.source, self.movies)
        labels = np.asarray(block.labels)
        labelled = np.flatnonzero(labels >= 0)
        features = encoding.encode(block.columns.take(labelled))
        return (features, labels[labelled]), receipt_for(block, task, self.source)


def held_out_rows(shard: Shard, folder: str, space: FeatureSpace) -> Iterator[Labelled]:
    for rows in read_rows(io.BytesIO(shard.read(folder)), shard.name, space):
        yield rows.features, np.asarray(rows.labels)


def labelled_rows(config: Config, prepared: Prepared, scratch: str) -> Iterator[Labelled]:
    """The rows that the graph below scores, for a caller that scores them many times in its own process."""
    encoding, space = prepared.encoding
    if file := EvaluationFile.of(config, encoding, scratch):
        yield from (file.read(task, encoding)[0] for task in plan_serially(file.inputs, file.source))
    else:
        for shard in prepared.shards(HELD_OUT):
            yield from held_out_rows(shard, prepared.folder, space)


def build(
    pipeline: beam.Pipeline, scratch: Scratch, config: Config, prepared: Prepared, scorer: str, out: str
) -> None:
    """Writes the figures to `out`, unless there is no labelled row."""
    if file := EvaluationFile.of(config, prepared.encoding[0], scratch.path("evaluate")):
        scored = (
            pipeline
            | PlanTasks(scratch, file.inputs, file.source)
            | ForEach(scratch, score_task, scratch, scorer, file)
        )
    else:
        shards = pipeline | beam.Create(prepared.shards(HELD_OUT), reshuffle=False)
        scored = shards | ForEach(scratch, score_shard, scratch, scorer, prepared.folder)
    sums = AsSingleton(scored | beam.Keys() | Merge())
    rejects = files.join(prepared.folder, EVALUATION_REJECTS)
    receipts = AsList(scored | beam.Values() | beam.Filter(bool))
    _ = pipeline | Once(
        scratch, write_figures, sums, receipts, prepared.rate, config.data.max_malformed, rejects, out
    )


def score_shard(
    shard: Shard, scratch: Scratch, scorer_path: str, folder: str
) -> list[tuple[ScoreSums | None, None]]:
    scorer = scratch.load_once(Scorer.load, scorer_path)
    return [(_score(held_out_rows(shard, folder, scorer.space), scorer), None)]


def score_task(
    task: Task, scratch: Scratch, scorer_path: str, file: EvaluationFile
) -> list[tuple[ScoreSums | None, Receipt]]:
    scorer = scratch.load_once(Scorer.load, scorer_path)
    labelled, receipt = file.read(task, scorer.encoding)
    return [(_score([labelled], scorer), receipt)]


def write_figures(
    sums: ScoreSums | None,
    receipts: Sequence[Receipt],
    constant: np.ndarray,
    tolerance: float,
    rejects: str,
    out: str,
) -> list[None]:
    figures = sums.finish(constant) if sums else {}
    if receipts:
        unlabelled = sum(receipt.rows for receipt in receipts) - figures.get("rows", 0)
        figures["left_out"] = Counter(
            malformed=settle_rejects(receipts, tolerance, "evaluate", rejects), unlabelled=unlabelled
        )
    files.write_json(out, figures)
    return []


def _score(parts: Iterable[Labelled], scorer: Scorer) -> ScoreSums | None:
    sums = [
        ScoreSums.of(scorer.network.logits(features, scorer.space), labels)
        for features, labels in parts
        if len(labels)
    ]
    return reduce(ScoreSums.merge, sums) if sums else None
