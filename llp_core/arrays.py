"""Matrices, dense or sparse, and NumPy's form of the operations that losses and models are written in.

Code that takes `xp` runs on NumPy when given `NUMPY`, and on TensorFlow when given `TENSORFLOW`.
"""

from functools import reduce
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse, special

Array = Any
"""A NumPy array or a TensorFlow tensor."""
Matrix: TypeAlias = np.ndarray | sparse.csr_array
_DENSE_SHARE, _MOST_DENSE_ENTRIES = 0.1, 1 << 24


def _segment_sum(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    columns = values.reshape(segments.size, -1).T
    return np.column_stack([np.bincount(segments.ravel(), column, count) for column in columns])


def _softplus(logits: np.ndarray) -> np.ndarray:
    """log(1 + e^logits) with one temporary array. Past 80 it equals its argument."""
    result = np.minimum(logits, 80.0)
    np.log1p(np.exp(result, out=result), out=result)
    return np.maximum(result, logits, out=result)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    """Several times faster than SciPy's."""
    return 1 / (1 + np.exp(np.minimum(-logits, 80.0)))


def _sum(values: np.ndarray, axis: int | None = None, keepdims: bool = False) -> np.ndarray:
    """NumPy reduces short rows slowly. A product with ones is several times faster."""
    if axis == 1 and keepdims and values.ndim == 2:
        return values @ np.ones((values.shape[1], 1), values.dtype)
    return values.sum(axis, keepdims=keepdims)


def _shifted_exp(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Less each row's largest logit, which is returned too."""
    largest = reduce(np.maximum, logits.T)[:, None]
    return np.exp(logits - largest), largest


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers, _ = _shifted_exp(logits)
    return powers / _sum(powers, 1, True)


def _logsumexp(logits: np.ndarray) -> np.ndarray:
    powers, largest = _shifted_exp(logits)
    return largest + np.log(_sum(powers, 1, True))


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("abs", "arctan2", "cos", "exp", "log", "sign", "sin", "sqrt")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "reshape", "roll", "where")},
    i0e=special.i0e,
    i1e=special.i1e,
    sum=_sum,
    softmax=_softmax,
    logsumexp=_logsumexp,
    constant=np.asarray,
    columns=lambda matrix: np.array(matrix.T, np.float32, order="C"),
    whole=lambda values: np.where(np.isfinite(values), values, 0).astype(np.int32),
    take=lambda values, positions: np.take(values, positions, axis=0),
    bit_count=np.bitwise_count,
    searchsorted=lambda cuts, values: np.searchsorted(cuts, values, "right"),
    segment_sum=_segment_sum,
    relu=lambda units: np.maximum(units, 0),
    sigmoid=_sigmoid,
    softplus=_softplus,
)


def clip(xp: Any, values: Array, low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(values, low), high)


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def one_hot(ids: np.ndarray, slots: int, ones: np.ndarray | None = None) -> sparse.csr_array:
    """[rows, slots]. A caller that makes many of these can lend them one array of `ones`."""
    starts = np.arange(len(ids) + 1, dtype=sparse.get_index_dtype(maxval=ids.size)) * ids.shape[1]
    ones = np.ones(ids.size, np.float32) if ones is None else ones[: ids.size]
    return sparse.csr_array((ones, ids.ravel(), starts), (len(ids), slots))


def fastest(matrix: Matrix) -> Matrix:
    """Dense if it is well filled and not huge, because sparse products of such matrices are slow."""
    entries = matrix.shape[0] * matrix.shape[1]
    is_filled = not isinstance(matrix, np.ndarray) and _DENSE_SHARE * entries < matrix.nnz
    return dense(matrix) if is_filled and entries < _MOST_DENSE_ENTRIES else matrix


def scale_columns(matrix: Matrix, scales: np.ndarray) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix * scales
    factors = scales[matrix.indices] if matrix.format == "csr" else np.repeat(scales, np.diff(matrix.indptr))
    return type(matrix)((matrix.data * factors, matrix.indices, matrix.indptr), matrix.shape)


def significant(numbers: Any, digits: int = 11) -> Any:
    """Rounded so that a sum is the same in any order, and ten tenths make 1. Whole numbers stay as they are.

    >>> significant(sum([0.1] * 10)), significant(2 / 3, 2), significant(12345.0, 2)
    (1, 0.67, 12345)
    """
    array = np.asarray(numbers)
    if array.dtype.kind == "f":
        magnitude = np.floor(np.log10(np.abs(array), out=np.zeros(array.shape), where=np.abs(array) > 1e-200))
        scale = 10.0 ** np.maximum(digits - 1 - magnitude, 0)
        array = np.round(array * scale) / scale
    if array.ndim:
        return array
    return int(array) if array % 1 == 0 else float(array)
