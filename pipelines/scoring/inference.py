"""Gathers what intervals are computed from: a run's model, its penalty and its totals."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from llp_core.arrays import Matrix
from llp_core.data.design import design_of
from llp_core.data.features import FeatureSpace
from llp_core.data.loading import bags_of
from llp_core.data.problem import membership_of
from llp_core.inference.fit import MOST_EFFECTS, Fit
from llp_core.linearisation.blocks import row_slices
from llp_core.linearisation.sums import BagSums, Chunk
from llp_core.objectives.penalty import Penalty
from pipelines.prepare.bag_table import totals_of
from pipelines.prepare.output import Prepared
from pipelines.prepare.shards import Shard
from pipelines.runs.layout import ROWS, TRAINING
from pipelines.runs.records import BEFORE_REFIT
from pipelines.runs.scorer import Scorer
from pipelines.storage import files

_SAMPLE_ROWS = 10_000


def fit_of(
    prepared: Prepared, scorer: Scorer, bags: np.ndarray | None = None, limit: int = MOST_EFFECTS
) -> Fit:
    """The run's fit, with all its bags or only these `bags`, and at most `limit` effects."""
    training = files.read_json(files.join(prepared.folder, TRAINING))
    first = prepared.shards(ROWS)[0].decoded(prepared.folder, scorer.space)
    sample = design_of(first.features.take(slice(_SAMPLE_ROWS)), scorer.space)
    penalty = _penalty(scorer, training["penalty"], training.get("column_penalties", []))
    totals, held_out = totals_of(prepared.bag_table), np.asarray(prepared.bag_table["held_out"])
    held_out = held_out & ~prepared.held_out_bags if BEFORE_REFIT in training else held_out
    rows = sum(shard.rows for shard in prepared.shards(ROWS))
    if bags is not None:
        rows = round(rows * totals.sizes[bags].sum() / totals.sizes.sum())
        totals, held_out = totals.take(bags), held_out[bags]
    return Fit.of(scorer.predictor, penalty, totals, sample, training, held_out, rows, limit)


def stored_bag_sums(shard: Shard, folder: str, scorer: Scorer, fit: Fit) -> Iterator[BagSums]:
    """The sums of one file of the run's `rows`.

    Merged over all of them, they are what `Posterior.of` takes.
    """
    rows = shard.decoded(folder, scorer.space)
    for part in map(rows.take, design_slices(len(rows.features), scorer.space)):
        design, membership = (
            design_of(part.features, scorer.space),
            membership_of(bags_of(part), len(fit.totals)),
        )
        yield bag_sums(fit.chunk(design, part.features.weights, membership), design, fit)


def bag_sums(chunk: Chunk, design: Matrix, fit: Fit) -> BagSums:
    """With many bags, the response takes most of the job's memory. So it is kept in single precision."""
    sums = BagSums.of(chunk, design, fit.basis)
    return replace(sums, response=sums.response.astype(np.float32))


def design_slices(rows: int, space: FeatureSpace) -> Iterator[slice]:
    """Runs of rows whose design is small, although it repeats a side table's numbers for every row."""
    return row_slices(rows, space.row_entries + space.item_table.shape[1])


def _penalty(scorer: Scorer, strength: float, by_column: list[float]) -> Penalty:
    """`auto` records a penalty for each one-hot column, for each plain number, and for the items' vectors."""
    space, sources = scorer.space, scorer.encoding.sources
    if len(by_column) != sources[-1] + 1:
        return Penalty.of(strength, space.width, space.ordered)
    return Penalty.of(1.0, space.width, space.ordered).times(np.take(by_column, sources))
