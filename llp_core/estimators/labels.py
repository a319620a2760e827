"""Labels of single rows, alone or beside totals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.multiclass import type_of_target

from llp_core import limits
from llp_core.data.labelled import without_labelled
from llp_core.data.totals import Totals
from llp_core.encoding.columns import as_text
from llp_core.errors import InputError
from llp_core.estimators.bags import among_rows


def classes_of(labels: pd.Series) -> np.ndarray:
    known = np.asarray(labels.dropna().tolist())
    classes = np.unique(known)
    if type_of_target(classes) == "continuous" or len(classes) > limits.CLASSES:
        raise InputError(
            f"Unknown label type: the labels are continuous, or have over {limits.CLASSES} values. If they "
            "are bags, pass their counts too; if they are an amount, use LLPRegressor."
        )
    if len(classes) < 2:
        raise InputError(f"The labels have only one class or none, {classes.tolist()}. Give two or more.")
    return classes


def read_labels(labels: pd.Series, classes: np.ndarray | None, name: str) -> np.ndarray:
    """[rows, outputs]: each row's own total, and NaN where it has no label. An amount has no `classes`."""
    known = labels.notna().to_numpy()
    if classes is None:
        values = pd.to_numeric(labels, errors="coerce").to_numpy(np.float64, na_value=np.nan)[:, None]
        faulty, cause = ~np.isfinite(values[:, 0]), "no finite number"
    else:
        places = pd.Index(_spelled(pd.Series(classes))).get_indexer(_spelled(labels))
        values = np.eye(len(classes))[places, 1 if len(classes) == 2 else 0 :]
        faulty, cause = places < 0, f"none of the classes {classes.tolist()}"
    if (faulty := faulty & known).any():
        row = int(np.argmax(faulty))
        raise InputError(
            f"{name} is {labels.tolist()[row]!r} at position {row}, which is {cause}. "
            "A row with no label has None or NaN."
        )
    return np.where(known[:, None], values, np.nan)


def _spelled(values: pd.Series) -> Any:
    text = as_text(values)
    return text.per_row(pd.Series(text.values).replace({"true": "1", "false": "0"}))


def with_labels(
    membership: sparse.csr_array, totals: Totals, labels: np.ndarray, weights: np.ndarray
) -> tuple[sparse.csr_array, Totals]:
    """Each labelled row becomes a bag of one row, and its label is taken out of its former bags' totals."""
    known = ~np.isnan(labels[:, 0]) & (weights > 0)
    own = np.nan_to_num(labels) * weights[:, None]
    rest = among_rows(membership, ~known)
    sizes = rest @ weights
    kept = np.flatnonzero(sizes)
    others = without_labelled(
        totals, sizes, membership @ own, lambda bag: f"Bag {bag}, counting from 0,"
    ).take(kept)
    singles = Totals.exact(weights[known], own[known], totals.link)
    singles = replace(
        singles,
        grouping=singles.grouping + others.grouping.max(initial=-1) + 1,
        distribution=singles.distribution + others.distribution.max(initial=-1) + 1,
    )
    rows = sparse.eye_array(len(known), format="csr")[np.flatnonzero(known)]
    return sparse.csr_array(sparse.vstack([rest[kept], rows])), Totals.stacked([others, singles])
