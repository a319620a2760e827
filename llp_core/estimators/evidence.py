"""What a fitted estimator knows of the training rows and totals, and the part that a pickle keeps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from llp_core.arrays import NUMPY, Matrix
from llp_core.data.problem import Problem
from llp_core.errors import InputError
from llp_core.estimators.frames import first_cell
from llp_core.inference.estimates import Rates
from llp_core.inference.fit import Fit
from llp_core.inference.posterior import Beliefs, Posterior
from llp_core.inference.priors import Relation
from llp_core.linearisation.sums import BagSums, Chunk, SubgroupSums
from llp_core.optimisers.conditioning import condition
from llp_core.training.recipe import Fitted

_FEW_ROWS = 30
"""Fewer rows than this may look like the first ones of `fit` by chance."""


@dataclass(frozen=True)
class Evidence:
    """The work waits for the first question, since most fits get none."""

    problem: Problem
    fitted: Fitted
    table: Any = None
    """The table that `fit` was given."""

    @cached_property
    def fit(self) -> Fit:
        fitted, problem = self.fitted, self.problem
        return Fit.of(fitted.predictor, fitted.penalty, problem.totals, problem.design, fitted.summary)

    @cached_property
    def chunk(self) -> Chunk:
        problem = self.problem
        return self.fit.chunk(problem.design, problem.weights, sparse.csc_array(problem.membership))

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior.of(self.fit, BagSums.of(self.chunk, self.problem.design, self.fit.basis))

    @property
    def beliefs(self) -> Beliefs:
        return self.posterior.beliefs

    def __deepcopy__(self, _: object) -> Evidence:
        return self

    def forgotten(self) -> Recollection:
        return Recollection(self.beliefs, _signature(self.problem.design))

    def find(self, design: Matrix, weights: np.ndarray | None, table: Any) -> np.ndarray | None:
        """The positions of these rows among those of `fit`, if they are all of them or a part."""
        known, given = _fingerprints(self.problem.design), _fingerprints(design)
        candidates = [np.arange(len(known))] if len(known) == len(given) else []
        if isinstance(table, pd.DataFrame) and isinstance(self.table, pd.DataFrame):
            candidates += [self._by_index(table), self._by_values(table, known, given)]
        for rows in (one for one in candidates if len(one) and np.allclose(known[one], given)):
            return rows if weights is None or np.allclose(weights, self.chunk.weights[rows]) else None
        if len(known) == len(given) and np.allclose(np.sort(known), np.sort(given)):
            raise InputError(
                "X holds the rows that were given to `fit` in another order, so their bags are not known. "
                "Pass them in that order, or pass own_rows=False to go by the model alone."
            )
        return None

    def _by_index(self, table: pd.DataFrame) -> np.ndarray:
        """A filter keeps the index, and the values beside it."""
        ours, theirs = self.table.index, table.index
        is_fresh = len(theirs) < _FEW_ROWS and theirs.equals(pd.RangeIndex(len(theirs)))
        if is_fresh or not (ours.is_unique and theirs.is_unique and theirs.isin(ours).all()):
            return np.zeros(0, int)
        rows, columns = ours.get_indexer(theirs), self._plain_columns.intersection(table.columns)
        is_renumbered = theirs.equals(pd.RangeIndex(len(theirs))) and not self.table[columns].iloc[
            rows
        ].equals(table[columns])
        return np.zeros(0, int) if is_renumbered else rows

    @cached_property
    def _plain_columns(self) -> pd.Index:
        """pandas can neither hash nor compare cells that are lists."""
        return self.table.columns[[not is_list_like(first_cell(column)) for _, column in self.table.items()]]

    def _by_values(self, table: pd.DataFrame, known: np.ndarray, given: np.ndarray) -> np.ndarray:
        """A filter keeps every copy of a row, or none. Only all the columns of `fit` can show that.

        `known` and `given` are the `_fingerprints` of the two tables, which stand for their lists.
        """
        if not self.table.columns.isin(table.columns).all():
            return np.zeros(0, int)
        ours, theirs = (
            pd.util.hash_pandas_object(one[self._plain_columns].set_axis(prints.round(6))).to_numpy()
            for one, prints in ((self.table, known), (table, given))
        )
        rows = np.flatnonzero(np.isin(ours, theirs))
        rows, order = rows[np.argsort(ours[rows], kind="stable")], np.argsort(theirs, kind="stable")
        if not np.array_equal(ours[rows], theirs[order]):
            return np.zeros(0, int)
        # Copies can stand for each other only if they are in the same bags, with the same weight.
        places = _fingerprints(self.chunk.membership.T)[rows] + self.chunk.weights[rows]
        are_alike = np.allclose(np.diff(places)[ours[rows][1:] == ours[rows][:-1]], 0)
        return rows[np.argsort(order)] if are_alike else np.zeros(0, int)

    def rates(self, rows: np.ndarray, codes: np.ndarray, relation: Relation, doubt: float) -> Rates:
        """The rows at these positions are in the subgroups `codes`. The other rows form one more."""
        count = codes.max() + 1
        subgroups = np.full(len(self.chunk.weights), count)
        subgroups[rows] = codes
        chunk = replace(self.chunk, subgroups=subgroups)
        sums = SubgroupSums.of(chunk, self.problem.design, self.fit.basis, count + 1).take(np.arange(count))
        return Rates.of_own_rows(self.posterior, sums, [chunk], relation, doubt)

    def conditioned(self) -> np.ndarray:
        """[rows, outputs]: predictions that add up to the totals."""
        problem, predictor = self.problem, self.fitted.predictor
        tilts = condition(problem.split(), predictor, self.fit.unit)
        return predictor.family.mean(NUMPY, predictor.logits(problem.design) + problem.membership.T @ tilts)


@dataclass(frozen=True)
class Recollection:
    """What a pickle keeps: nothing about any single row or bag."""

    beliefs: Beliefs
    signature: np.ndarray
    """Sums over all the rows of `fit`, by which they are known again."""

    def forgotten(self) -> Recollection:
        return self

    def is_of(self, design: Matrix) -> bool:
        return np.allclose(self.signature, _signature(design), rtol=1e-9, atol=1e-6)


def _fingerprints(design: Matrix) -> np.ndarray:
    return design @ np.random.default_rng(0).normal(size=design.shape[1])


def _signature(design: Matrix) -> np.ndarray:
    return np.array([design.shape[0], np.sum(np.cos(_fingerprints(design)))])
