"""From the arguments of `fit` or `score` to the bags, totals and weights of a problem."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llp_core.arrays import significant
from llp_core.data.problem import Problem
from llp_core.data.survey import held_by_survey
from llp_core.data.totals import Totals
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.arguments import Arguments
from llp_core.estimators.bags import among_rows, read_membership
from llp_core.estimators.frames import as_table, is_frame, read_bags, read_weights, row_values
from llp_core.estimators.joining import ReportedBags, join_per_bag
from llp_core.estimators.labels import classes_of, read_labels, with_labels
from llp_core.estimators.reports import agreed_classes, class_names, is_report, join_reports
from llp_core.estimators.splitting import Seen
from llp_core.families import LOGIT
from llp_core.methods import METHODS
from llp_core.objectives.losses import check_amounts
from llp_core.reports.agreement import check_agreement, check_repeats
from llp_core.reports.checks import weight_doubts
from llp_core.tables import AMOUNT_FAMILIES


@dataclass(frozen=True)
class Known:
    """All that is known of the rows' labels, checked. No bag is empty."""

    membership: sparse.csr_array
    totals: Totals
    weights: np.ndarray | None
    classes: np.ndarray | None
    seen: Seen | None
    reports: Sequence[ReportedBags]


def checked_link(link: str) -> str:
    """An amount's link."""
    if link not in AMOUNT_FAMILIES:
        raise InputError(f"link is {link!r}. Use {' or '.join(map(repr, AMOUNT_FAMILIES))}.")
    return link


def check_method(name: str, problem: Problem) -> None:
    if METHODS[name].needs_row_labels and problem.membership.sum(axis=1).max() > 1:
        raise InputError(f"The method {name} needs row labels: give each row a bag of its own.")
    check_amounts(problem.totals, name)


def read_known(given: Arguments, table: Any, link: str, classes: np.ndarray | None, fits: bool) -> Known:
    """`classes` are those of a fitted classifier."""
    weights, name = read_weights(given.sample_weight, table), "y" if given.y_is == "labels" else "labels"
    if given.sampled and weights is None:
        raise InputError("sampled is about sample_weight. For rows with no weights, give the bags' sizes.")
    each = np.ones(table.shape[0]) if weights is None else weights
    labels = None if given.labels is None else row_values(given.labels, table, name)
    if given.has_totals:
        reports, classes = _reported(given, table, each, link != LOGIT, classes)
        membership = sparse.csr_array(sparse.vstack([report.membership for report in reports]))
        totals, seen = (
            replace(Totals.stacked([report.totals for report in reports]), link=link),
            Seen.of(reports),
        )
        check_repeats(totals, [f"Grouping {number}" for number in range(totals.grouping.max() + 1)])
        doubts = check_agreement([one.legend for one in reports], [one.margins for one in reports])
        if weights is not None and np.any(weights % 1):
            doubts += weight_doubts(totals.sizes, None, "sample_weight")
        if weights is not None:
            sums = totals.sizes, np.diff(membership.indptr), membership @ weights**2
            held, notices = held_by_survey(*sums, given.sampled, "sampled=False")
            totals, doubts = replace(totals, held=held), doubts + notices
        for message in [text for report in reports for text in report.warnings] + doubts if fits else ():
            warnings.warn(message, BagWarning, stacklevel=4)
    elif labels is not None:
        classes = classes_of(labels) if link == LOGIT and classes is None else classes
        outputs = 1 if classes is None or len(classes) == 2 else len(classes)
        totals = Totals.exact(np.zeros(0), np.zeros((0, outputs)), link)
        membership, seen, reports = sparse.csr_array((0, len(each))), None, []
    else:
        raise InputError(
            f"This requires y to be passed, but the target y is None: give bags and {given.figures.name}, "
            "or reports, or labels."
        )
    if labels is not None:
        values = read_labels(labels, classes, name)
        if name == "y" and np.isnan(values).any():
            raise InputError("y contains NaN. Pass labels of only some rows as `labels`.")
        membership, totals = with_labels(membership, totals, values, each)
    if not len(totals):
        raise InputError("No row with a weight above zero is in a bag or has a label.")
    return Known(membership, totals, weights, classes, seen, reports)


def _reported(
    given: Arguments, table: Any, weights: np.ndarray, is_amount: bool, classes: np.ndarray | None
) -> tuple[list[ReportedBags], np.ndarray | None]:
    """The bags of each report or grouping, and the classes."""
    bags, figures = None if given.bags is None else read_bags(given.bags, table), given.figures
    keys = _key_columns(bags, given.features_of(table))
    if given.reports is not None or _is_keyed(figures.values, keys, must_be=bags is None):
        if bags is not None and (keys.columns.empty or len(keys) != table.shape[0]):
            raise InputError(
                "Beside reports, bags must be key columns with their names, a line for each row."
            )
        reports = figures.values if given.reports is None else given.reports
        return join_reports(reports, figures, keys, weights, is_amount, classes)
    if bags is None:
        raise InputError(f"{figures.name} needs the rows' bags: pass them as `bags`.")
    membership, ids = read_membership(bags, table.shape[0])
    aligned = figures.aligned(membership, ids, table, is_amount)
    if not is_amount:
        own = np.arange(aligned.values.shape[1])
        if isinstance(figures.values, pd.DataFrame):
            own = figures.values.columns.to_numpy()
        elif classes is not None and len(own) == len(classes):
            own = classes
        classes = agreed_classes([own], classes)
        if len(own) > 1:
            order = pd.Index(own).get_indexer(classes)
            aligned = replace(aligned, values=aligned.values[:, order], upper=aligned.upper[:, order])
    membership = among_rows(membership, weights > 0)
    if not membership.nnz:
        raise InputError("No row with a weight above zero is in a bag.")
    return join_per_bag(
        aligned, membership, ids, significant(membership @ weights), class_names(classes)
    ), classes


def _key_columns(bags: Any, table: Any) -> pd.DataFrame:
    """The columns that a report may be joined on."""
    source = table if bags is None else bags
    if isinstance(source, pd.Series) and source.name is not None:
        return source.to_frame()
    return source if isinstance(source, pd.DataFrame) else pd.DataFrame()


def _is_keyed(figures: Any, keys: pd.DataFrame, must_be: bool) -> bool:
    """Whether they are reports, and not an entry for each of the sorted bags or a table indexed by them."""
    if isinstance(figures, pd.Series):
        return must_be
    if is_frame(figures) and not must_be:
        return not keys.columns.empty and keys.columns.isin(as_table(figures, "counts").columns).all()
    return is_report(figures)
