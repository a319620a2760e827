"""The proxy of each row: a bucket of one column's values, or the nearest cluster of features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.data.design import Design, design_of
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.columns import Columns
from llp_core.encoding.fitting import pack
from llp_core.encoding.hashing import below, hash_text, salted
from llp_core.weights.proxies import CLUSTERED_ROWS, Clusters
from pipelines.config.groupings import Proxy

PACKED_VALUES = 50_000
"""So many of the most frequent values are spread evenly over the buckets. The rest go by hash."""


@dataclass(frozen=True)
class ColumnProxies:
    column: str
    values: pa.Array
    buckets: np.ndarray
    """[values, parts of a value]"""
    count: int

    @staticmethod
    def fit(column: str, frequent: pa.Table, proxy: Proxy) -> ColumnProxies:
        frequent = frequent[:PACKED_VALUES]
        weights = np.repeat(frequent["rows"].to_numpy(), proxy.split)
        count = min(proxy.buckets, len(weights))
        buckets = pack(weights, count).reshape(-1, proxy.split)
        return ColumnProxies(column, pa.array(frequent["value"].to_pylist()), buckets, count)

    def assign(
        self, columns: Columns, hashes: np.ndarray, features: Features, space: FeatureSpace
    ) -> np.ndarray:
        text, parts = columns.texts[self.column], self.buckets.shape[1]
        known = pc.index_in(text.values, self.values).fill_null(-1).to_numpy()
        buckets = np.where(
            known[:, None] < 0, below(hash_text(text.values), self.count)[:, None], self.buckets[known]
        )
        return buckets[text.codes, below(salted(hashes, "proxy"), parts)]


@dataclass(frozen=True)
class ClusterProxies:
    clusters: Clusters

    @staticmethod
    def fit(sample: Features, space: FeatureSpace, clusters: int, seed: int) -> ClusterProxies:
        sample = sample.take(slice(None, None, -(-len(sample) // CLUSTERED_ROWS)))
        return ClusterProxies(Clusters.fit(design_of(sample, space), sample.weights, clusters, seed))

    @property
    def count(self) -> int:
        return self.clusters.count

    def assign(
        self, columns: Columns, hashes: np.ndarray, features: Features, space: FeatureSpace
    ) -> np.ndarray:
        return self.clusters.nearest(Design(space.restore(features), space), len(features))


NO_PROXIES = ClusterProxies(Clusters(np.zeros(0, int), np.zeros((0, 0))))
