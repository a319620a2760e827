"""Matrices with a square block for each pair of groups, as several outputs need.

Output k of group g stands at position g * outputs + k. With one output a block is a number.
"""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
from scipy import sparse

from llp_core.arrays import Matrix, dense, fastest

_DENSE_ENTRIES, _BLOCK_ENTRIES, _FILLED_SHARE = 1 << 22, 1 << 24, 0.03


def side_by_side(left: Matrix, right: Matrix) -> Matrix:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.hstack([left, right])
    return fastest(sparse.hstack([sparse.csr_array(left), sparse.csr_array(right)], "csr"))


def per_output(matrix: Matrix, outputs: int) -> sparse.csr_array:
    """Each entry times the identity."""
    rows = sparse.csr_array(matrix)
    if outputs == 1:
        return rows
    return sparse.kron(rows, sparse.eye_array(outputs), "coo").tocsr()


def times_blocks(matrix: sparse.sparray, blocks: np.ndarray) -> sparse.csr_array:
    """Each entry of `matrix` [groups, rows] times its row's block, from [rows, outputs, outputs]."""
    matrix, outputs = sparse.csr_array(matrix), blocks.shape[1]
    entries = matrix.data[:, None, None] * blocks[matrix.indices]
    shape = (matrix.shape[0] * outputs, matrix.shape[1] * outputs)
    if outputs == 1:
        return sparse.csr_array((entries.ravel(), matrix.indices, matrix.indptr), shape)
    return sparse.bsr_array((entries, matrix.indices, matrix.indptr), shape).tocsr()


def sum_blocks(matrix: sparse.sparray, blocks: np.ndarray) -> np.ndarray:
    """[groups, outputs, outputs]: the sum of the blocks of each group's rows."""
    outputs = blocks.shape[1]
    return (matrix @ blocks.reshape(len(blocks), outputs**2)).reshape(-1, outputs, outputs)


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    groups, outputs, _ = blocks.shape
    columns = np.repeat(np.arange(groups * outputs).reshape(groups, outputs), outputs, axis=0).ravel()
    starts = np.arange(groups * outputs + 1) * outputs
    return sparse.csr_array((blocks.ravel(), columns, starts), (groups * outputs, groups * outputs))


def diagonals(blocks: np.ndarray) -> np.ndarray:
    return np.einsum("gkk->gk", blocks)


def plus_diagonal(blocks: np.ndarray, added: np.ndarray) -> np.ndarray:
    return blocks + added[:, :, None] * np.eye(blocks.shape[1])


def inverses(blocks: np.ndarray) -> np.ndarray:
    return 1 / blocks if blocks.shape[1] == 1 else np.linalg.inv(blocks)


def pseudo_solve(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """[groups, outputs]. The block of many classes is singular, since a shift of them all changes nothing."""
    ridge = 1e-9 * diagonals(blocks).sum(axis=1, keepdims=True) + 1e-300
    return np.einsum("gkl,gl->gk", inverses(plus_diagonal(blocks, ridge + 0 * vectors)), vectors)


def positions(groups: np.ndarray, outputs: int) -> np.ndarray:
    """The positions of all the outputs of these groups."""
    return (groups[:, None] * outputs + np.arange(outputs)).ravel()


def row_slices(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that are few enough to hold densely."""
    step = max(_DENSE_ENTRIES // max(width, 1), 1)
    return (slice(first, first + step) for first in range(0, rows, step))


def cross(left: Matrix, right: Matrix) -> np.ndarray:
    """left' right, for tall matrices. Dense runs of rows are many times faster than a sparse product."""
    product = np.zeros((left.shape[1], right.shape[1]))
    for rows in row_slices(left.shape[0], max(product.shape)):
        product += dense(left[rows]).T @ dense(right[rows])
    return product


def row_products(left: Matrix, right: Matrix) -> np.ndarray:
    """The diagonal of left right'."""
    return (left * right).sum(axis=1)


def block_products(left: Matrix, right: Matrix, outputs: int) -> np.ndarray:
    """[groups, outputs, outputs]: the diagonal blocks of left right'."""
    if outputs == 1:
        return row_products(left, right)[:, None, None]
    groups = left.shape[0] // outputs
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        ours, theirs = (dense(one).reshape(groups, outputs, -1) for one in (left, right))
        return ours @ theirs.transpose(0, 2, 1)
    # Each group gets columns of its own, so that the product has no other blocks.
    both = sparse.vstack([left, right], "coo")
    owners = (both.row // outputs % groups).astype(np.int64)
    used, columns = np.unique(owners * both.shape[1] + both.col, return_inverse=True)
    apart = sparse.csr_array((both.data, (both.row, columns)), (both.shape[0], len(used)))
    product = apart[: groups * outputs] @ apart[groups * outputs :].T
    return dense(product @ per_output(np.ones((groups, 1)), outputs)).reshape(groups, outputs, outputs)


def column_blocks(matrix: Matrix) -> Iterator[tuple[np.ndarray, Matrix]]:
    """The columns that are not empty, some at a time. Well-filled ones come dense, for BLAS."""
    columns = sparse.csc_array(matrix)
    side, entries = columns.shape[0], np.diff(columns.indptr)
    filled = entries > _FILLED_SHARE * side
    for is_dense, chosen in (
        (True, np.flatnonzero(filled)),
        (False, np.flatnonzero(~filled & (entries > 0))),
    ):
        for first in range(0, len(chosen), _BLOCK_ENTRIES // side):
            part = chosen[first : first + _BLOCK_ENTRIES // side]
            yield part, columns[:, part].toarray() if is_dense else columns[:, part]


def gram(blocks: Iterable[tuple[np.ndarray, Matrix]]) -> np.ndarray:
    """M M', from the `column_blocks` of M."""
    return reduce(np.add, (dense(block @ block.T) for _, block in blocks))
