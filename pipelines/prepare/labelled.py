"""`label.train`: each labelled row is a bag of one row, in one more grouping after those of the config."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from llp_core.data.labelled import without_labelled
from llp_core.data.totals import Totals
from llp_core.matrices import matrix_of
from llp_core.reports.keys import shown
from pipelines.prepare.bag_table import bag_table, totals_of
from pipelines.prepare.job import Job
from pipelines.prepare.tally import Tally
from pipelines.storage.spill import read_table

NAME = "labelled rows"
_STANDARD_ERRORS, _NOTABLE_GAP = 4, 0.25


def unlabelled_bags(bags: pa.Table, job: Job, index: int) -> pa.Table:
    """A report's bags without their labelled rows. Those that have no others are gone."""

    def name(bag: int) -> str:
        return f"In bags[{index}].report the group {shown(bags['key'][int(bag)].as_py())}"

    sizes = bags["unlabelled"].to_numpy()
    rest = without_labelled(totals_of(bags, job.config.link), sizes, matrix_of(bags, "totals"), name)
    return bag_table(bags.drop_columns("unlabelled"), rest).filter(sizes > 0)


def labelled_bags(tallies: Sequence[Tally]) -> pa.Table:
    rows = pa.concat_tables(read_table(tally.labelled) for tally in tallies if tally.labelled)
    return bag_table(
        rows, Totals.exact(rows["size"].to_numpy(), matrix_of(rows, "totals").astype(np.float64))
    )


def label_warnings(labelled: pa.Table, others: Sequence[pa.Table], job: Job) -> list[str]:
    """Warns if labelled rows have another mean than the reports: a biased sample would bias the model."""
    link, rest = job.config.link, pa.concat_tables(others)
    if not len(labelled):
        return [f"label.train: no row has a label in {job.config.label and job.config.label.column!r}."]
    if not len(rest):
        return ["label.train: every row in a report's bags has a label, so the reports add nothing."]
    rows, expected = totals_of(labelled, link), totals_of(rest, link).rate
    weights = rows.sizes / rows.sizes.sum()
    labels = rows.low / rows.sizes[:, None]
    mean = weights @ labels
    variance = weights @ (labels - (mean if rows.family.is_amount else expected)) ** 2
    if not rows.family.is_amount:
        variance = np.maximum(variance - (mean - expected) ** 2, rows.family.variance(expected))
    least = np.maximum(
        _STANDARD_ERRORS * np.sqrt(variance * (weights @ weights)), _NOTABLE_GAP * np.abs(expected)
    )
    return [
        f"label.train: the labelled rows have a mean label of {mean[output]:.3g}"
        + (f" for the class {job.config.classes[output]!r}" if rows.outputs > 1 else "")
        + f", and the other rows {expected[output]:.3g}. If the features do not explain that, as when only "
        "buyers get a label, the model will be biased."
        for output in np.flatnonzero((np.abs(mean - expected) > least) & (variance > 0))[:1]
    ]
