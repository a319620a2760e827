"""What is known of each bag's labels."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np


@dataclass(frozen=True)
class Totals:
    """One entry per bag.

    `low` and `high` are [bags, outputs]. Two classes have one output, the count of the second (positive)
    class; more classes have one output each. A published count has `low == high` and, under noise, may be
    fractional, negative or above the size. A hidden count is a range.
    """

    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    variance: np.ndarray
    """Of the Gaussian noise on each count, with the error of holding only a sample of the bag's rows."""
    laplace: np.ndarray
    """Scale of the Laplace noise on each count, or 0."""
    grouping: np.ndarray
    """Which report, or way of grouping the rows, the bag belongs to."""
    distribution: np.ndarray
    """Which bag distribution it belongs to, numbered from 0 across all groupings."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return self.low.shape[1]

    @property
    def counts(self) -> np.ndarray:
        """The published count, or the middle of a hidden one's range."""
        return (self.low + self.high) / 2

    @property
    def histograms(self) -> np.ndarray:
        """`counts` with a column for every class, also when there are two."""
        counts = self.counts
        return np.column_stack([self.sizes - counts[:, 0], counts]) if self.outputs == 1 else counts

    @property
    def rate(self) -> np.ndarray:
        """[outputs]: the overall share of each class, kept off 0 and 1."""
        shares = np.maximum(self.histograms.sum(axis=0), 0) + 0.5
        return (shares / shares.sum())[-self.outputs :]

    @property
    def row_variance(self) -> float:
        """Of one row's label at the overall rate, averaged over the outputs."""
        return float(np.mean(self.rate * (1 - self.rate)))

    @property
    def noise(self) -> np.ndarray:
        """Variance of all the noise on each count."""
        return self.variance + 2 * self.laplace**2

    def hiding(self, bags: np.ndarray) -> Totals:
        """With the counts of the masked `bags` replaced by what the others' rate would give."""
        guess = self.sizes[:, None] * self.take(~bags).rate
        hidden = bags[:, None]
        return replace(self, low=np.where(hidden, guess, self.low), high=np.where(hidden, guess, self.high))

    def shared(self, sizes: np.ndarray) -> Totals:
        """What is known of a random `sizes` of each bag's rows."""
        share = sizes / self.sizes
        sampling = sizes * (1 - share) * self.row_variance
        return replace(
            self,
            sizes=sizes,
            low=self.low * share[:, None],
            high=self.high * share[:, None],
            variance=self.variance * share**2 + sampling,
            laplace=self.laplace * share,
        )

    def take(self, bags: np.ndarray) -> Totals:
        return Totals(*(getattr(self, column.name)[bags] for column in fields(self)))

    @staticmethod
    def exact(sizes: np.ndarray, counts: np.ndarray) -> Totals:
        """Noiseless `counts` [bags, outputs] of one grouping and one distribution."""
        zeros = np.zeros(len(sizes))
        return Totals(sizes, counts, counts, zeros, zeros, zeros.astype(np.int32), zeros.astype(np.int32))


def positive_range(sizes: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From two classes' counts [bags, 2] and `sizes` [bags, 1]: the second's, narrowed by the first's."""
    least, most = low[:, 1:], high[:, 1:]
    return np.clip(sizes - high[:, :1], least, most), np.clip(sizes - low[:, :1], least, most)
