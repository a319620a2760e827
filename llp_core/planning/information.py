"""What a report tells about a linear model's weights, and how much doubt about single rows is left.

The features are scaled so that the weights' prior is the identity. With d a row's label variance, a line has
the gradient J = sum d x and the variance v = sum d. A report's information is

    F = sum over its lines of J J' / (v + noise + 0.02 v^2),

and the mean variance of a row's logit after several reports is tr(M (I + sum F)^-1), with M the rows' second
moment. This is Bayesian I-optimal design.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from llp_core.encoding.encoders import Buckets
from llp_core.encoding.fitting import quantile_cuts
from llp_core.objectives.penalty import Penalty
from llp_core.planning.sample import Lines, PlanningRows

# The variance of a shift in all of a line's logits that no feature explains. It caps a large line's worth.
_LINE_SHIFT = 0.02
# Weaker than the trainer's default: any column may turn out to be one of the few with large effects.
_PENALTY = 3.0
_BUCKETS = 16
_MOST_VALUES = 600
_DIRECTIONS = 128
_ROWS_FOR_DIRECTIONS = 8000


@dataclass(frozen=True)
class Design:
    features: np.ndarray
    """[rows, directions], centred, since any report tells the overall rate."""
    variances: np.ndarray
    """The variance of each row's label, times its weight."""
    second_moment: np.ndarray
    fraction: float

    @staticmethod
    def of(sample: PlanningRows) -> Design:
        """Only the directions in which rows differ most are kept, so a report is judged in milliseconds."""
        variances = sample.variances * sample.weights
        proportions = variances / variances.sum()
        one_hot, root = _one_hot(sample)
        mean, step = proportions @ one_hot, -(-len(variances) // _ROWS_FOR_DIRECTIONS)
        some = (one_hot[::step].toarray() - mean) * np.sqrt(proportions[::step, None])
        _, directions = linalg.eigh(root.T @ (some.T @ some) @ root)
        projection = (root @ directions[:, -_DIRECTIONS:]).astype(np.float32)
        features = one_hot @ projection - (mean @ projection).astype(np.float32)
        second_moment = (features.T * proportions.astype(np.float32)) @ features
        return Design(features, variances, second_moment.astype(np.float64), sample.fraction)

    def information(self, lines: Lines) -> np.ndarray:
        """F. A sample is taken as a whole table, with the noise scaled down to match.

        Scaling its sums up instead would take the sample's chance differences between lines for real ones.
        """
        listed = lines.of_row >= 0
        by_line = sparse.csc_array(
            (self.variances[listed].astype(np.float32), lines.of_row[listed], np.r_[0, np.cumsum(listed)]),
            (len(lines.noise), len(listed)),
        )
        of_rows = by_line.sum(axis=1)
        variance = of_rows + self.fraction**2 * lines.noise + _LINE_SHIFT * of_rows**2
        scaled = (by_line @ self.features)[of_rows > 0] / np.sqrt(variance[of_rows > 0, None])
        return scaled.T @ scaled

    def uncertainty(self, information: np.ndarray) -> float:
        """The mean variance of a row's logit, after reports whose information adds up to `information`."""
        factor = linalg.cho_factor(np.eye(len(information)) + information, check_finite=False)
        return float(np.trace(linalg.cho_solve(factor, self.second_moment, check_finite=False)))


def _one_hot(sample: PlanningRows) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The features, and the root of the trainer's prior.

    They are the buckets of each number, the commonest values, words and items, and a sketch of each vector.
    """
    columns = sample.columns
    numbers, texts, vectors = [], [], []
    for name in sample.features:
        if name in columns.lists:
            # A row's words or items together move its logit as much as one category does.
            present = columns.lists[name].present.astype(np.float32)
            texts.append(sparse.csc_array(present) / np.sqrt(max(present.nnz / columns.rows, 1)))
        elif name in columns.vectors:
            vectors.append(sparse.csc_array(_sketch(columns.vectors[name])))
        elif name in columns.numbers:
            buckets = Buckets(column=name, cuts=quantile_cuts(columns.numbers[name], _BUCKETS))
            numbers.append(_indicators(buckets.encode(columns), buckets.slots))
        else:
            texts.append(_indicators(columns.texts[name].codes, len(columns.texts[name].values)))
    ends = np.cumsum([0, *(block.shape[1] for block in numbers)]).tolist()
    ordered = tuple((missing + 1, end) for missing, end in pairwise(ends))
    one_hot, whole = (
        sparse.hstack(numbers + vectors + texts, "csc"),
        sum(one.shape[1] for one in numbers + vectors),
    )
    commonest = np.argsort(-(sample.weights @ one_hot)[whole:], kind="stable")[:_MOST_VALUES]
    one_hot = sparse.csr_array(one_hot[:, np.r_[:whole, whole + commonest]])
    return one_hot, Penalty.of(_PENALTY, one_hot.shape[1], ordered).root()


def _sketch(vectors: np.ndarray) -> np.ndarray:
    """Centred, with a total variance of 1, and if they are wide then along some random directions."""
    present = ~np.isnan(vectors)
    centred = np.nan_to_num(vectors - np.nansum(vectors, axis=0) / np.maximum(present.sum(axis=0), 1))
    if centred.shape[1] > _DIRECTIONS:
        centred = centred @ np.random.default_rng(0).normal(size=(centred.shape[1], _DIRECTIONS))
    return (centred / (np.sqrt(centred.var(axis=0).sum()) or 1)).astype(np.float32)


def _indicators(codes: np.ndarray, width: int) -> sparse.csc_array:
    return sparse.eye_array(width, dtype=np.float32, format="csr")[codes].tocsc()
