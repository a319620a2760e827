"""Scoring models on one window's bags, as a Beam job.

A run's records are encoded for its own model alone. So the window's rows are read again, and each model
encodes them its own way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from llp_core.arrays import significant
from llp_core.data.totals import Totals
from llp_core.encoding.drift import OddCells
from llp_core.errors import InputError
from llp_core.selection.errors import BagError
from pipelines.config.schema import Config
from pipelines.execution.phases import Outputs, Phases
from pipelines.execution.reading import plan_reading
from pipelines.execution.runner import run_graph
from pipelines.execution.scratch import Scratch
from pipelines.prepare.bag_table import totals_of
from pipelines.prepare.lookup import bags_by_keys
from pipelines.prepare.output import Prepared
from pipelines.runs.scorer import Scorer
from pipelines.scoring.stored_model import StoredModel
from pipelines.sources.blocks import read_block
from pipelines.sources.cells import UNLABELLED
from pipelines.sources.requests import rows_source, scoring_request, training_request
from pipelines.sources.source import Request, Source, Task, list_files

CANDIDATE, CURRENT = 0, 1


@dataclass(frozen=True)
class Trial:
    """The bags that lie wholly in one window, and what each model predicts for them."""

    totals: Totals
    held_out: np.ndarray
    sums: np.ndarray
    """[models, bags, outputs]"""
    rows: float
    odd_cells: list[dict[str, dict[str, float]]]
    """For each model, `OddCells.proportions` by its encoding."""
    base_sums: np.ndarray | None = None
    """The predicted sums of the candidate's base model at its best level, if there is a base model."""

    def error(self, model: int) -> BagError:
        """On held-out bags. The constant is the window's own rate: learning that alone must earn nothing."""
        rate = self.totals.take(~self.held_out).rate
        base_sums = None if self.base_sums is None else self.base_sums[self.held_out]
        return BagError.of(self.totals.take(self.held_out), self.sums[model, self.held_out], rate, base_sums)


@dataclass(frozen=True)
class _Job:
    scratch: Scratch
    config: Config
    folder: str
    bags: int
    scorers: Sequence[StoredModel]
    source: Source


@dataclass(frozen=True)
class _Sums:
    rows: float
    by_bag: np.ndarray
    """For each bag its rows, then each model's predicted counts, and last any base model's."""
    odd: list[OddCells]

    def merge(self, other: _Sums) -> _Sums:
        odd = [ours + theirs for ours, theirs in zip(self.odd, other.odd, strict=True)]
        return _Sums(self.rows + other.rows, self.by_bag + other.by_bag, odd)


def run_trial(
    prepared: Prepared,
    config: Config,
    window: str,
    scorers: Sequence[StoredModel],
    beam_arguments: Sequence[str],
) -> Trial:
    """`config` made `prepared`, and `window` names one part of its data."""
    assert isinstance(config.data.path, dict)
    path = config.data.path[window]
    data = config.data.model_copy(update={"path": {window: path}})
    inputs, totals = list_files(data, "data"), totals_of(prepared.bag_table)
    request = _request(config, list(map(StoredModel.load, scorers)))

    def build(phases: Phases) -> Outputs:
        scratch = phases.scratch
        source = rows_source("data", data, request, scratch.path("data"))
        job = _Job(scratch, config, prepared.folder, len(totals), scorers, source)
        return phases.merge_each(plan_reading(phases, inputs, source), sum_by_bag, job)

    if not (summed := run_graph(build, prepared.folder, beam_arguments)):
        raise InputError(f"data.path: {path} holds no usable rows. Run this again once they have arrived.")
    by_bag = summed.by_bag
    odd = [one.proportions for one in summed.odd]
    whole = np.isclose(by_bag[:, 0], totals.sizes, rtol=1e-10, atol=0)
    sums = (
        by_bag[whole, 1:]
        .reshape(whole.sum(), (by_bag.shape[1] - 1) // totals.outputs, totals.outputs)
        .swapaxes(0, 1)
    )
    base_sums = sums[-1] if len(sums) > len(scorers) else None
    held_out = np.asarray(prepared.bag_table["held_out"])[whole]
    return Trial(totals.take(whole), held_out, sums[: len(scorers)], significant(summed.rows), odd, base_sums)


def sum_by_bag(task: Task, job: _Job) -> list[_Sums]:
    block = read_block(task, job.source)
    columns, weights = block.columns, block.weights
    if block.labels is not None:
        # Under `label.train` the reports' bags hold only the rows without a label.
        usable = np.flatnonzero(
            block.labels == UNLABELLED if job.config.trains_on_labels else block.labels >= 0
        )
        columns, weights = columns.take(usable), None if weights is None else weights[usable]
    if not columns.rows:
        return []
    per_row, by_base, odd = [np.ones((columns.rows, 1))], [], list[OddCells]()
    for model in job.scorers:
        scorer = job.scratch.load_once(StoredModel.load, model)
        features = replace(scorer.encoding.encode(columns), weights=weights)
        per_row.append(scorer.predictor.predict(features, scorer.space))
        if len(odd) == CANDIDATE and (base := scorer.predictor.base_model):
            by_base.append(base.predict(features, scorer.space))
        odd.append(OddCells.of(scorer.encoding, columns, features))
    values = np.hstack(per_row + by_base) * features.row_weights
    by_bag = np.zeros((job.bags, values.shape[1]))
    for bags in bags_by_keys(columns, job.config, job.folder, job.scratch):
        np.add.at(by_bag, bags[bags >= 0], values[bags >= 0])
    return [_Sums(values[:, 0].sum(), by_bag, odd)]


def _request(config: Config, scorers: Sequence[Scorer]) -> Request:
    """What `prepare` read, so that the same rows are malformed, and any other feature of a model."""
    request = training_request(config)
    for scorer in scorers:
        its = scoring_request(scorer.about.rows, scorer.encoding, None)
        request = replace(
            request,
            texts={**its.texts, **request.texts},
            numbers={**its.numbers, **request.numbers},
            wide={**its.wide, **request.wide},
            widths={**its.widths, **request.widths},
            derived={**its.derived, **request.derived},
        )
    return request
