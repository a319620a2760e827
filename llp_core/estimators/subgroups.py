"""`estimate` for a table in memory: which rows these are, their subgroups, and the answer as a data frame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llp_core.arrays import Matrix
from llp_core.data.problem import Problem
from llp_core.encoding.encoders import Encoding
from llp_core.errors import InputError
from llp_core.estimators.frames import as_table, in_row_order
from llp_core.inference.estimates import check_level, estimate_subgroups
from llp_core.inference.fit import Fit
from llp_core.inference.posterior import Posterior
from llp_core.inference.sums import BagSums, SubgroupSums
from llp_core.inference.table import fragility_warning, key_names, most_fragile, relation_of, table_columns
from llp_core.training.recipe import Fitted


@dataclass(frozen=True)
class Evidence:
    """The totals that a model was fitted to, and what they need of its rows."""

    fit: Fit
    sums: BagSums
    membership: sparse.csc_array
    weights: np.ndarray
    fingerprints: np.ndarray
    """A number for each row, by which the same rows are known again."""

    @staticmethod
    def of(problem: Problem, fitted: Fitted) -> Evidence:
        design, membership = problem.design, sparse.csc_array(problem.membership)
        fit = Fit.of(fitted.network, fitted.penalty, problem.totals, design, fitted.unit)
        chunk = fit.chunk(design, problem.weights, membership)
        sums = BagSums.of(chunk, design, fit.basis)
        return Evidence(fit, sums, membership, chunk.weights, _fingerprints(design))


class Memory:
    """What a fit keeps for `estimate`. The work waits for the first call, since most fits get none."""

    def __init__(self, gather: Callable[[], Evidence]) -> None:
        self._kept: Evidence | Callable[[], Evidence] = gather

    @property
    def evidence(self) -> Evidence:
        if callable(self._kept):
            self._kept = self._kept()
        return self._kept

    def __getstate__(self) -> dict[str, Evidence]:
        """A saved model holds sums over bags in place of the rows' features."""
        return {"_kept": self.evidence}


def subgroup_keys(table: Any, by: Any) -> pd.DataFrame:
    """The columns that `by` names or holds, in the order of the rows of `table`."""
    frame, parts = as_table(table), [] if by is None else [by]
    rows, names = frame.shape[0], getattr(frame, "columns", ())
    # A list is of columns, unless it has a plain value for each row and some value is no column's name.
    if isinstance(by, list | tuple) and (
        len(by) != rows or all(not np.isscalar(one) or one in names for one in by)
    ):
        parts = list(by)
    columns: list[pd.Series] = []
    for part in parts:
        if np.isscalar(part):
            columns.append(_named_column(frame, part))
        elif np.ndim(part) == 2:
            columns += [
                pd.Series(in_row_order(one, table, "by")) for _, one in pd.DataFrame(as_table(part)).items()
            ]
        else:
            columns.append(pd.Series(in_row_order(part, table, "by")))
    if wrong := [len(column) for column in columns if len(column) != rows]:
        raise InputError(
            f"by has {wrong[0]} values, but X has {rows} rows. Give column names, or a value for each row."
        )
    named = {"subgroup" if column.name is None else column.name: column.array for column in columns}
    if len(named) < len(columns):
        raise InputError("by has two columns of one name, or of none. Give each column once, with its name.")
    return pd.DataFrame(named, pd.RangeIndex(rows))


def _named_column(table: Any, name: Any) -> pd.Series:
    if isinstance(table, pd.DataFrame) and name in table.columns:
        return table[name]
    if not isinstance(table, pd.DataFrame) and name in range(table.shape[1]):
        return pd.Series(sparse.csc_array(table)[:, [name]].toarray()[:, 0], name=name)
    known = list(getattr(table, "columns", range(table.shape[1])))[:20]
    raise InputError(f"by names {name!r}, which is not among the columns of X: {known}.")


def estimate_frame(
    evidence: Evidence,
    design: Matrix,
    weights: np.ndarray | None,
    keys: pd.DataFrame,
    encoding: Encoding,
    classes: np.ndarray,
    level: float,
    own_rows: bool | None,
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and its warnings."""
    check_level(level)
    own_rows = own_rows is not False and _are_own_rows(evidence, design, weights, required=bool(own_rows))
    fit, weights = evidence.fit, evidence.weights if own_rows else weights
    rows = np.arange(len(keys)) if weights is None else np.flatnonzero(weights)
    if not len(rows):
        raise InputError("Every sample_weight is 0, so there is nothing to estimate.")
    keys, by = keys.iloc[rows], [str(name) for name in keys]
    codes = keys.groupby(list(keys), dropna=False, observed=True).ngroup().to_numpy() if by else 0 * rows
    relation = relation_of(
        [f"x{name}" if isinstance(name, int) else str(name) for name in keys], encoding, fit
    )
    keys = keys.iloc[np.unique(codes, return_index=True)[1]].set_axis(key_names(by), axis=1)

    design, membership = design[rows], evidence.membership[:, rows] if own_rows else None
    chunk = fit.chunk(design, None if weights is None else weights[rows], membership, codes)
    sums, posterior = SubgroupSums.of(chunk, design, fit.basis, len(keys)), Posterior.of(fit, evidence.sums)
    estimates = estimate_subgroups(posterior, sums, [chunk] if own_rows else None, level, relation)

    lines, columns = table_columns(estimates, classes)
    frame = keys.iloc[lines].reset_index(drop=True).assign(**columns)
    names = [
        " / ".join(map(str, key)) or "all rows" for key in keys.iloc[most_fragile(estimates)].to_numpy(object)
    ]
    return frame, [fragility_warning(estimates, names, by, classes, own_rows)] if names else []


def _are_own_rows(evidence: Evidence, design: Matrix, weights: np.ndarray | None, required: bool) -> bool:
    known, given = evidence.fingerprints, _fingerprints(design)
    if len(known) == len(given):
        if np.allclose(known, given) and (weights is None or np.allclose(weights, evidence.weights)):
            return True
        if not np.allclose(known, given) and np.allclose(np.sort(known), np.sort(given)):
            raise InputError(
                "X holds the rows that were given to `fit` in another order, so their bags are not known. "
                "Pass them in that order, or pass own_rows=False to go by the model alone."
            )
    if required:
        raise InputError("own_rows is True, but these are not the rows and weights that were given to `fit`.")
    return False


def _fingerprints(design: Matrix) -> np.ndarray:
    return design @ np.random.default_rng(0).normal(size=design.shape[1])
