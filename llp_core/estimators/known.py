"""From the arguments of `fit` or `score` to the bags, totals and weights of a problem."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llp_core.data.totals import Totals
from llp_core.errors import BagWarning, InputError
from llp_core.estimators.arguments import Arguments
from llp_core.estimators.bags import Lines, among_rows, read_membership
from llp_core.estimators.frames import as_table, is_frame, read_bags, read_weights, row_values
from llp_core.estimators.labels import classes_of, read_labels, with_labels
from llp_core.estimators.reports import is_report, join_reports
from llp_core.estimators.splitting import CURE, Seen, held_out_share
from llp_core.estimators.totals import read_totals
from llp_core.families import LOGIT


@dataclass(frozen=True)
class Known:
    """All that is known of the rows' labels, checked. No bag is empty."""

    membership: sparse.csr_array
    totals: Totals
    weights: np.ndarray | None
    classes: np.ndarray | None
    seen: Seen | None


def read_known(given: Arguments, table: Any, link: str, classes: np.ndarray | None, fits: bool) -> Known:
    """`classes` are those of a fitted classifier."""
    weights, name = read_weights(given.sample_weight, table), "y" if given.y_is == "labels" else "labels"
    each = np.ones(table.shape[0]) if weights is None else weights
    labels = None if given.labels is None else row_values(given.labels, table, name)
    if given.has_totals:
        lines = _lines(given, table, link != LOGIT, fits)
        lines = replace(lines, membership=among_rows(lines.membership, each > 0))
        held = np.diff(lines.membership.indptr) if weights is None else lines.membership @ weights
        if classes is not None:
            lines = _in_order_of(classes, lines)
        elif link == LOGIT:
            classes = lines.classes
        membership, totals = lines.membership[np.flatnonzero(held)], read_totals(lines, held, link)
        seen = Seen.of(lines, held)
    elif labels is not None:
        classes = classes_of(labels) if link == LOGIT and classes is None else classes
        outputs = 1 if classes is None or len(classes) == 2 else len(classes)
        totals = Totals.exact(np.zeros(0), np.zeros((0, outputs)), link)
        membership, seen = sparse.csr_array((0, len(each))), None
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
    return Known(membership, totals, weights, classes, seen)


def _lines(given: Arguments, table: Any, is_amount: bool, fits: bool) -> Lines:
    bags, figures = None if given.bags is None else read_bags(given.bags, table), given.figures
    keys, held_out = _key_columns(bags, given.features_of(table)), held_out_share()
    if given.reports is not None or _is_keyed(figures.values, keys, must_be=bags is None):
        if bags is not None and (keys.columns.empty or len(keys) != table.shape[0]):
            raise InputError(
                "Beside reports, bags must be key columns with their names, a line for each row."
            )
        reports = figures.values if given.reports is None else given.reports
        lines = join_reports(reports, figures, keys, is_amount, warns=fits and not held_out)
    elif bags is None:
        raise InputError(f"{figures.name} needs the rows' bags: pass them as `bags`.")
    else:
        lines = figures.lines(*read_membership(bags, table.shape[0]), table, is_amount)
    if fits and held_out and lines.left_over < held_out / 4:  # whole test bags would have no rows here
        message = (
            "This training fold has rows of nearly every bag, so the folds seem to cut bags, and each total "
            f"is fitted to a part of its rows. {CURE}"
        )
        warnings.warn(message, BagWarning, stacklevel=5)
    return lines


def _key_columns(bags: Any, table: Any) -> pd.DataFrame:
    """Those that a report may be joined on."""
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


def _in_order_of(classes: np.ndarray, lines: Lines) -> Lines:
    if set(lines.classes) == set(classes) and lines.low.shape[1] > 1:
        order = pd.Index(lines.classes).get_indexer(classes)
        return replace(lines, low=lines.low[:, order], high=lines.high[:, order])
    if lines.classes.tolist() != list(range(len(classes))):
        raise InputError(
            f"The counts are of {lines.classes.tolist()}, but the classes are {classes.tolist()}."
        )
    return lines
