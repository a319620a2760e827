"""How many rows of each proxy a bag holds: the means and second moments in each distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from llp_core.arrays import Matrix, dense, fastest
from llp_core.errors import InputError


@dataclass(frozen=True)
class Moments:
    """With x a bag's counts over the proxies: mu_i = E x and Q_i = E xx' for each distribution i."""

    means: np.ndarray
    """[distributions, proxies]"""
    second_moments: np.ndarray
    """[distributions, proxies, proxies]"""
    cross_moments: np.ndarray | None = None
    """E x_i x_j' as [i, j, proxies, proxies], where the bags of a tuple are not drawn independently."""

    @staticmethod
    def of_tuples(proxy_counts: np.ndarray) -> Moments:
        """Correlated moments, from `proxy_counts` [tuples, distributions, proxies] of bags drawn together."""
        tuples, distributions, proxies = proxy_counts.shape
        flat = proxy_counts.reshape(tuples, distributions * proxies).astype(np.float64)
        cross = (flat.T @ flat / tuples).reshape(distributions, proxies, distributions, proxies)
        cross = np.ascontiguousarray(cross.swapaxes(1, 2))
        return Moments(proxy_counts.mean(axis=0), np.einsum("iiuv->iuv", cross), cross)

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """M(W) = sum_ij W_ij E x_i x_j': the second moment of a generalized bag, [proxies, proxies]."""
        if self.cross_moments is not None:
            return np.tensordot(weights, self.cross_moments, 2)
        own = np.diag(weights)
        return (
            np.tensordot(own, self.second_moments, 1) + self.means.T @ (weights - np.diag(own)) @ self.means
        )

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        """The adjoint of `combine`: from a gradient in M to one in W, [distributions, distributions]."""
        if self.cross_moments is not None:
            return np.tensordot(self.cross_moments, gradient, 2)
        by_weight = self.means @ gradient @ self.means.T
        np.fill_diagonal(by_weight, np.tensordot(self.second_moments, gradient, 2))
        return by_weight

    def over(self, proxies: np.ndarray) -> Moments:
        """The moments over these proxies alone."""

        def square(moments: np.ndarray) -> np.ndarray:
            return moments.take(proxies, axis=-1).take(proxies, axis=-2)

        cross = None if self.cross_moments is None else square(self.cross_moments)
        return Moments(self.means[:, proxies], square(self.second_moments), cross)


@dataclass(frozen=True)
class MomentSums:
    """Sums of whole numbers are exact below 2^53, so any split and merge order then gives one answer."""

    bags: np.ndarray
    sums: np.ndarray
    products: np.ndarray

    @staticmethod
    def of(proxy_counts: Matrix, distribution: np.ndarray, distributions: int) -> MomentSums:
        """From `proxy_counts` [bags, proxies] and each bag's distribution."""
        proxies = proxy_counts.shape[1]
        sums = np.zeros((distributions, proxies))
        products = np.zeros((distributions, proxies, proxies))
        for index in np.unique(distribution):
            counts = fastest(proxy_counts[distribution == index].astype(np.float64))
            sums[index], products[index] = counts.sum(axis=0), dense(counts.T @ counts)
        return MomentSums(np.bincount(distribution, minlength=distributions), sums, products)

    def merge(self, other: MomentSums) -> MomentSums:
        return MomentSums(self.bags + other.bags, self.sums + other.sums, self.products + other.products)

    def finish(self) -> Moments:
        if not self.bags.all():
            raise InputError(f"Distribution {np.argmin(self.bags)} has no bags. Use fewer distributions.")
        return Moments(self.sums / self.bags[:, None], self.products / self.bags[:, None, None])
