"""Rows that are a sample of their bags.

The mean features of m rows are a noisy measure of their bag's, which flattens every effect. If the rows are a
fraction f of the bag, its expected rate moves with their mean prediction only by the factor

    reliability = f + (1 - f) m / (m + scatter),

where the scatter is the features' variance within bags over their variance between bags.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from llp_core.data.problem import Problem
from llp_core.data.totals import Totals
from llp_core.laws import GAUSSIAN

_NEARLY_ALL = 0.9
"""Above this fraction, the missing rows are only a little further noise."""
_LEAST_RELIABILITY = 0.2
"""Below this the rows say too little of their bag for the flattening to be undone."""


def held_fractions(totals: Totals) -> np.ndarray:
    """[bags]: the fraction of each bag that the rows stand for, or 1 where that is nearly all of it."""
    return np.where(totals.scale < _NEARLY_ALL, totals.scale, 1.0)


def sampled_fractions(totals: Totals) -> np.ndarray:
    """[bags]: f, the effective number of rows over the number that the report counted."""
    return held_fractions(totals) * np.where(totals.held < _NEARLY_ALL, totals.held, 1.0)


def with_thinning_noise(problem: Problem, means: np.ndarray) -> Problem:
    """A thinned bag's predicted total has an error of sampling, which this adds to the noise."""
    totals = problem.totals
    if (totals.held == 1).all():
        return problem
    squares = problem.total(means**2) - problem.total(means) ** 2 / totals.sizes[:, None]
    noise = (1 / totals.held[:, None] - 1) * np.maximum(squares, 0)
    return replace(problem, totals=replace(totals, overdispersion=totals.overdispersion + noise))


def reliabilities(totals: Totals, scatter: np.ndarray) -> np.ndarray:
    fractions, rows = sampled_fractions(totals), totals.sizes * totals.held
    known = rows / (rows + scatter.take(totals.grouping, mode="clip"))
    return np.maximum(fractions + (1 - fractions) * known, _LEAST_RELIABILITY)


@dataclass(frozen=True)
class Sampling:
    """Turns totals that count more rows than we hold into totals of the rows that we hold."""

    scatter: np.ndarray
    """[groupings]"""
    rate: np.ndarray
    weight: float
    """A total of more rows is more precise than one of ours would be, as if each row counted so often."""

    @staticmethod
    def of(problem: Problem, totals: Totals) -> Sampling:
        """`problem` holds some of the bags of `totals`."""
        groupings = range(totals.grouping.max() + 1)
        scatter = np.array(
            [_scatter(problem.take(np.flatnonzero(problem.totals.grouping == one))) for one in groupings]
        )
        return Sampling(
            scatter, totals.rate, float(np.median(reliabilities(totals, scatter) / held_fractions(totals)))
        )

    def corrected(self, totals: Totals) -> Totals:
        """For rows that each count `weight` times. Each total moves away from the overall rate."""
        fractions, family = held_fractions(totals)[:, None], totals.family
        reliability, is_sample = reliabilities(totals, self.scatter)[:, None], sampled_fractions(totals) < 1
        expected = totals.sizes[:, None] * self.rate
        counts, noise = totals.equivalent(expected)
        counts, own = (
            expected + (counts - expected) / reliability,
            totals.sizes[:, None] * family.variance(self.rate),
        )
        if family.is_amount:  # the fit finds the rows' variance, which is not known yet
            counts, own = np.clip(counts, *family.support(totals.sizes[:, None])), 0 * own
        # The counted rows have the variance `own` times the weight, and the rest must be stated as noise.
        missing = self.weight**2 * fractions * own / reliability**2 - self.weight * own
        missing = np.maximum(missing, self.weight * own * (1 / reliability - 1))
        low, high = (np.where(is_sample[:, None], counts, end) for end in (totals.low, totals.high))
        noise = np.where(is_sample[:, None], missing + noise * (self.weight / reliability) ** 2, 0)
        moved = replace(totals, low=low, high=high).times(np.full(len(totals), self.weight))
        return replace(
            moved,
            sizes=self.weight * totals.sizes,
            noise=np.where(is_sample, noise.min(axis=1), moved.noise),
            law=np.where(is_sample, GAUSSIAN, totals.law),
            scale=np.where(is_sample, 1, totals.scale),
            held=np.ones(1),
            arrived=np.where(is_sample, 1, totals.arrived),
            overdispersion=moved.overdispersion
            + np.where(is_sample[:, None], noise - noise.min(axis=1, keepdims=True), missing),
        )


def _scatter(problem: Problem) -> float:
    """The scatter, from an analysis of variance that is pooled over the encoded features."""
    sizes, design = problem.totals.sizes, sparse.csr_array(problem.design)
    rows, row_weights = sizes.sum(), 1 / problem.totals.held
    if len(sizes) < 2 or rows <= row_weights.sum() * (1 + 1e-9):
        return 0.0
    sums = sparse.csr_array(problem.weighted(np.ones(design.shape[0]))) @ design
    explained = np.sum(sums.power(2).sum(axis=1) / sizes)
    within = (problem.total(design.power(2).sum(axis=1)).sum() - explained) / (rows - row_weights.sum())
    among = explained - np.sum(sums.sum(axis=0) ** 2) / rows
    between = (among - row_weights @ (1 - sizes / rows) * within) / (rows - sizes @ sizes / rows)
    return float(max(within, 0) / max(between, 1e-6 * within, 1e-300))
