"""What one pass over the rows gathers. The sums of any chunks merge, in any order, into those of all rows.

A is the matrix of bags by rows, S that of subgroups by rows, X the design, and D holds each row's weight
times the covariance of its labels. That is also the derivative of its mean in its logits, unless the rows of
an amount differ in their dispersion.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from llp_core.arrays import NUMPY, Matrix, fastest
from llp_core.families import Family
from llp_core.linearisation.blocks import per_output, positions, side_by_side, sum_blocks, times_blocks

_LEAST_DERIVATIVE = 1e-12
"""Keeps two bags that share a row linked, however sure the model is of that row."""


@dataclass(frozen=True)
class Chunk:
    """Some rows, as a fitted model sees them."""

    family: Family
    logits: np.ndarray
    """[rows, outputs]"""
    membership: sparse.sparray
    """[bags, rows]. It is empty for rows that the reports do not count."""
    subgroups: np.ndarray
    """[rows]: each row's subgroup, numbered from 0."""
    weights: np.ndarray
    """[rows]: how many like rows each one stands for."""
    dispersions: np.ndarray | None = None
    """[rows]: each row's variance over that of its family. Unset: 1."""
    offset: np.ndarray | float = 0.0
    """The part of the logits that comes from a base model."""

    @cached_property
    def means(self) -> np.ndarray:
        return self.family.mean(NUMPY, self.logits)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.weights[:, None] * self.means

    @cached_property
    def slopes(self) -> np.ndarray:
        """[rows, outputs, outputs]: the derivative of `predicted` in the logits."""
        identity = np.eye(self.logits.shape[1])
        blocks = self.family.covariance_times(NUMPY, self.means[:, :, None], identity) + _LEAST_DERIVATIVE
        return self.weights[:, None, None] * blocks

    @cached_property
    def derivatives(self) -> np.ndarray:
        """D: [rows, outputs, outputs]."""
        return self.slopes if self.dispersions is None else self.dispersions[:, None, None] * self.slopes

    @cached_property
    def pulls(self) -> np.ndarray:
        """[rows, outputs]: the slopes times the logits that were learned."""
        return np.einsum("ikl,il->ik", self.slopes, self.logits - self.offset)

    def indicators(self, subgroups: int) -> sparse.csc_array:
        """S"""
        rows = len(self.subgroups)
        return sparse.csc_array((np.ones(rows), self.subgroups, np.arange(rows + 1)), (subgroups, rows))

    def shared_with_bags(self, groups: sparse.sparray) -> sparse.csr_array:
        """`groups` D A'"""
        return times_blocks(groups, self.derivatives) @ per_output(self.membership.T, self.logits.shape[1])


@dataclass(frozen=True)
class GroupSums:
    sizes: np.ndarray
    """[groups]: the rows' weights."""
    predicted: np.ndarray
    """[groups, outputs]"""
    derivatives: np.ndarray
    """[groups, outputs, outputs]: the sum of D."""
    slopes: np.ndarray
    """[groups, outputs, outputs]"""
    pulls: np.ndarray
    """[groups, outputs]"""
    response: Matrix
    """[groups * outputs, effects * outputs]: the derivative of `predicted` in the effects of the features."""
    shared: sparse.csr_array
    """[groups * outputs, bags * outputs]: the sum of D over the rows that a group shares with a bag."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return self.predicted.shape[1]

    def merge(self, other: Self) -> Self:
        names = [column.name for column in fields(self)]
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})


@dataclass(frozen=True)
class BagSums(GroupSums):
    rows: int
    """How many were summed, whatever their weight."""
    logit_squares: np.ndarray
    """[bags]: the sum of the learned logits times their pulls."""

    @staticmethod
    def of(chunk: Chunk, design: Matrix, basis: sparse.csr_array) -> BagSums:
        """`basis` [width + 1, effects] is `Fit.basis`."""
        squares = chunk.membership @ np.einsum("ik,ik->i", chunk.pulls, chunk.logits - chunk.offset)
        return BagSums(*_sum_groups(chunk.membership, chunk, design, basis), len(chunk.weights), squares)


@dataclass(frozen=True)
class SubgroupSums(GroupSums):
    members: sparse.csr_array
    """[subgroups, bags]: the weight of the rows that are in both."""
    squares: np.ndarray
    """[subgroups, outputs]: the weighted sum of the squared predictions."""

    @staticmethod
    def of(chunk: Chunk, design: Matrix, basis: sparse.csr_array, subgroups: int) -> SubgroupSums:
        indicators = chunk.indicators(subgroups)
        members = times_blocks(indicators, chunk.weights[:, None, None]) @ per_output(chunk.membership.T, 1)
        squares = indicators @ (chunk.predicted * chunk.means)
        return SubgroupSums(*_sum_groups(indicators, chunk, design, basis), members, squares)

    def renumbered(self, numbers: np.ndarray, subgroups: int) -> SubgroupSums:
        """Gives subgroup i the number `numbers[i]`, so that chunks with other numberings can merge."""
        move = sparse.csr_array((np.ones(len(self)), (numbers, np.arange(len(self)))), (subgroups, len(self)))
        move_blocks = per_output(move, self.outputs)
        return SubgroupSums(
            move @ self.sizes,
            move @ self.predicted,
            sum_blocks(move, self.derivatives),
            sum_blocks(move, self.slopes),
            move @ self.pulls,
            move_blocks @ self.response,
            move_blocks @ self.shared,
            move @ self.members,
            move @ self.squares,
        )

    def take(self, subgroups: np.ndarray) -> SubgroupSums:
        blocks = positions(subgroups, self.outputs)
        return SubgroupSums(
            self.sizes[subgroups],
            self.predicted[subgroups],
            self.derivatives[subgroups],
            self.slopes[subgroups],
            self.pulls[subgroups],
            self.response[blocks],
            self.shared[blocks],
            self.members[subgroups],
            self.squares[subgroups],
        )


def response_of(
    groups: sparse.sparray, slopes: np.ndarray, design: Matrix, basis: sparse.csr_array
) -> Matrix:
    """J: the derivative of the groups' sums in effects u, where (weights, intercept) = `basis` u.

    `slopes` are as `Chunk.slopes`.
    """
    outputs, used = slopes.shape[1], np.flatnonzero(np.diff(basis.indptr)[:-1])
    if len(used) < design.shape[1]:
        design, basis = design[:, used], basis[np.r_[used, -1]]
    by_weight = times_blocks(groups, slopes) @ (design if outputs == 1 else per_output(design, outputs))
    by_intercept = sum_blocks(groups, slopes).reshape(-1, outputs)
    basis = fastest(per_output(basis, outputs))
    if sparse.issparse(by_weight) and sparse.issparse(basis):  # dense times sparse is the slowest product
        response = fastest(sparse.hstack([by_weight, sparse.csr_array(by_intercept)], "csr") @ basis)
    else:
        response = fastest(side_by_side(fastest(by_weight), by_intercept) @ basis)
    if isinstance(response, np.ndarray):
        return response
    # SciPy keeps the 64-bit positions of its inputs, which take as much memory as the entries.
    small = sparse.get_index_dtype(maxval=max(response.nnz, *response.shape))
    return type(response)(
        (response.data, response.indices.astype(small), response.indptr.astype(small)), response.shape
    )


def _sum_groups(
    groups: sparse.sparray, chunk: Chunk, design: Matrix, basis: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, Matrix, sparse.csr_array]:
    groups = sparse.csr_array(groups)
    sizes, predicted, pulls = (groups @ one for one in (chunk.weights, chunk.predicted, chunk.pulls))
    derivatives, slopes = (sum_blocks(groups, one) for one in (chunk.derivatives, chunk.slopes))
    response = response_of(groups, chunk.slopes, design, basis)
    return sizes, predicted, derivatives, slopes, pulls, response, chunk.shared_with_bags(groups)
