"""The job's last step: from the merged sums to the table and its page."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.errors import InputError
from llp_core.inference.estimates import Rates
from llp_core.inference.posterior import Posterior
from llp_core.inference.table import Question, draws_table, estimates_table, relation_of
from llp_core.linearisation.sums import BagSums, Chunk
from pipelines.estimate.checksums import BagChecksums
from pipelines.estimate.gathering import Gathering, KeptRows, Subgroups
from pipelines.estimate.page import estimates_page
from pipelines.estimate.provenance import Provenance
from pipelines.estimate.subject import Subject
from pipelines.execution.reading import Receipt, settle_rejects
from pipelines.storage import files
from pipelines.storage.csv_output import csv_bytes

_NUMBER = r"^-?\d+(\.\d+)?$"


@dataclass(frozen=True)
class Order:
    """What to work out, and where to write it."""

    gathering: Gathering
    question: Question
    classes: tuple[str, ...]
    """The name of every class."""
    subject: Subject
    provenance: Provenance
    out: str
    page: str
    rejects: str
    figure: str | None
    draws: int | None


@dataclass(frozen=True)
class Answer:
    table: pd.DataFrame
    page: str
    warnings: list[str]
    draws: pd.DataFrame | None


def answer_for_own_rows(
    gathered: tuple[Subgroups, BagSums, BagChecksums, list[str]] | None,
    stored: BagChecksums,
    order: Order,
) -> list[Answer]:
    fit = order.gathering.fit
    changed = stored.count_changed(gathered[2], fit.totals.sizes) if gathered else len(fit.totals)
    if changed or not gathered:
        raise InputError(
            f"The rows at data.path have changed since {order.gathering.run} was made: in {changed:,} of "
            f"its {len(fit.totals):,} bags, they are not the rows that the totals count. Point --set "
            "data.path at the rows as they were, or run `genbags run` again. To estimate the new rows by "
            "the model alone, name their file after the run."
        )
    subgroups, bags, _, paths = gathered
    subgroups = _sorted(subgroups)
    return [_answer(subgroups, bags, KeptRows(paths, subgroups.keys, fit), order, [])]


def answer_for_other_rows(
    gathered: tuple[Subgroups | None, list[Receipt]] | None,
    bags: BagSums,
    tolerance: float,
    order: Order,
) -> list[Answer]:
    subgroups, receipts = gathered or (None, [])
    malformed = settle_rejects(receipts, tolerance, "data", order.rejects)
    if not subgroups:
        raise InputError("ROWS holds no row with any weight, so there is nothing to estimate.")
    warnings = [f"{malformed:,} malformed rows are left out; they are in {order.rejects}."] * bool(malformed)
    return [_answer(_sorted(subgroups), bags, None, order, warnings)]


def _answer(
    subgroups: Subgroups, bags: BagSums, rows: Iterable[Chunk] | None, order: Order, warnings: list[str]
) -> Answer:
    gathering, question, classes = order.gathering, order.question, np.array(order.classes)
    fit, keys = gathering.fit, subgroups.values.to_pandas()
    posterior, relation = Posterior.of(fit, bags), relation_of(gathering.by, gathering.scorer.encoding, fit)
    if rows is None:
        rates = Rates.of_other_rows(posterior.beliefs, subgroups.sums, relation, question.doubt)
    else:
        rates = Rates.of_own_rows(posterior, subgroups.sums, rows, relation, question.doubt)
    table, cautions = estimates_table(rates, keys, classes, question)
    warnings, subject = warnings + cautions, order.subject
    files.write(order.out, csv_bytes(pa.Table.from_pandas(table, preserve_index=False)))
    files.write(
        order.page,
        estimates_page(
            table, subject, question, posterior, relation, rows is not None, order.provenance, warnings
        ),
    )
    if order.figure:
        from pipelines.estimate.figure import estimates_figure  # loads Matplotlib

        members = None if rows is None else subgroups.sums.members
        files.write(
            order.figure,
            estimates_figure(table, subject, question, posterior, members, order.figure),
        )
    draws = None if order.draws is None else draws_table(rates, keys, classes, question, order.draws, 0)
    return Answer(table, order.page, warnings, draws)


def _sorted(subgroups: Subgroups) -> Subgroups:
    """Sorts the subgroups by each column in turn: numbers by their value, then text."""
    keys = []
    for column in subgroups.values.columns:
        numbers = pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None).cast(pa.float64())
        keys += [numbers, column]
    names = list(map(str, range(len(keys))))
    order = np.asarray(pc.sort_indices(pa.table(keys, names), [(name, "ascending") for name in names]), int)
    return Subgroups(subgroups.keys.take(order), subgroups.values.take(order), subgroups.sums.take(order))
