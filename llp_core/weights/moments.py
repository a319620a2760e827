"""Moments of the bag distributions over the proxies: create, merge, finish."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """With x a bag's counts over the proxies: mu_i = E x and Q_i = E xx' for each distribution i."""

    means: np.ndarray
    """[distributions, proxies]"""
    second_moments: np.ndarray
    """[distributions, proxies, proxies]"""
    cross_moments: np.ndarray | None = None
    """E x_i x_j' as [i, j, proxies, proxies], where the bags of a tuple are not drawn independently."""


@dataclass(frozen=True)
class MomentSums:
    """Sums of whole numbers, which are exact, so that any split and merge order gives one answer."""

    bags: np.ndarray
    sums: np.ndarray
    products: np.ndarray

    @staticmethod
    def of(proxy_counts: np.ndarray, distribution: np.ndarray, distributions: int) -> MomentSums:
        """From `proxy_counts` [bags, proxies] and each bag's distribution."""
        proxies = proxy_counts.shape[1]
        sums = np.zeros((distributions, proxies), np.int64)
        products = np.zeros((distributions, proxies, proxies), np.int64)
        for index in np.unique(distribution):
            counts = proxy_counts[distribution == index].astype(np.float64)  # for BLAS; exact below 2^53
            sums[index], products[index] = counts.sum(axis=0), counts.T @ counts
        return MomentSums(np.bincount(distribution, minlength=distributions), sums, products)

    def merge(self, other: MomentSums) -> MomentSums:
        return MomentSums(self.bags + other.bags, self.sums + other.sums, self.products + other.products)

    def finish(self) -> Moments:
        return Moments(self.sums / self.bags[:, None], self.products / self.bags[:, None, None])
