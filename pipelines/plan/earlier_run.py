"""What an earlier run adds to a plan: the reports that it holds, and its model's view of each row."""

import numpy as np

from llp_core.encoding.columns import Columns
from llp_core.planning.sample import Lines, label_variance
from llp_core.reports.keys import key_hashes
from pipelines.execution.scratch import Scratch
from pipelines.plan.subject import Subject
from pipelines.prepare.bag_table import totals_of
from pipelines.prepare.lookup import load_lookup
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs.layout import TRAINING
from pipelines.scoring.stored_model import StoredModel
from pipelines.storage import files

_OPEN_WIDTH = 1e12
"""An amount's range may have no end, and is then taken to say nothing."""


def label_variances(subject: Subject, columns: Columns, rate: float) -> np.ndarray:
    """The variance of each row's label, by the run's model or else by the guessed overall `rate`."""
    if not subject.run or not files.exists((model := StoredModel.of_run(subject.run)).path):
        return np.full(columns.rows, label_variance(rate))
    scorer = model.load()
    predictor = scorer.predictor.in_units(unit_of(subject))
    return np.mean(
        predictor.family.variance(predictor.predict(scorer.encoding.encode(columns), scorer.space)), axis=1
    )


def unit_of(subject: Subject) -> float:
    """The unit in which the run fitted its amount. A plan takes all totals and their noise in it."""
    if not subject.run or not files.exists(path := files.join(subject.run, TRAINING)):
        return 1.0
    return files.read_json(path).get("unit", 1.0)


def held_reports(subject: Subject, columns: Columns, scratch: Scratch) -> list[Lines]:
    """The run's bags. A hidden count is taken as noise that is spread evenly over its range."""
    if not subject.run or not (prepared := Prepared.open(subject.run)):
        return []
    totals, reports = totals_of(prepared.bag_table).in_units(unit_of(subject)), []
    widths = np.minimum(totals.high - totals.low, _OPEN_WIDTH)
    noise = totals.noise + np.mean(widths**2, axis=1) / 12
    for index, grouping in enumerate(subject.config.bags):
        if grouping.membership or not set(grouping.keys) <= set(columns.texts):
            LOG.warning("The plan takes no account of bags[%d], which a row's values do not tell.", index)
            continue
        hashes = key_hashes([columns.texts[key] for key in grouping.keys], grouping.ignores_case)
        bags, lines = np.unique(load_lookup(subject.run, index, scratch)(hashes), return_inverse=True)
        reports.append(Lines(np.maximum(lines - np.sum(bags < 0), -1), noise[bags[bags >= 0]]))
    return reports
