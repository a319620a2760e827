"""The proxy of each row: a bucket of one column's values, or the nearest cluster of features."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from llp_core.arrays import one_hot
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding.columns import Columns
from llp_core.encoding.fitting import pack
from llp_core.encoding.hashing import below, hash_text, salted
from llp_core.models.network import Network
from pipelines.config.groupings import Proxy

PACKED_VALUES = 50_000
"""So many of the most frequent values are spread evenly over the buckets. The rest go by hash."""
_CLUSTERED_ROWS, _CLUSTERED_SLOTS, _ASSIGNED_ROWS = 10_000, 4096, 50_000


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
    slots: np.ndarray
    """The frequent slots, the only ones that the centres use, in order."""
    nearness: Network
    """x.c - |c|^2 / 2 for each centre c, which is largest for the nearest."""
    count: int

    @staticmethod
    def fit(sample: Features, space: FeatureSpace, clusters: int, seed: int) -> ClusterProxies:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        sample = sample.take(slice(None, None, -(-len(sample) // _CLUSTERED_ROWS)))
        present, counts = np.unique(sample.ids, return_counts=True)
        slots = np.sort(present[np.argsort(-counts, kind="stable")[:_CLUSTERED_SLOTS]])
        dense = np.hstack(
            [sample.values, *([space.item_table[sample.items[:, 0]]] if space.item_columns else [])]
        )
        points = dense
        if len(slots) or space.token_slots:
            tokens = [] if sample.tokens is None else [sample.tokens]
            points = sparse.hstack(
                [one_hot(sample.ids, space.slots)[:, slots], sparse.csr_array(dense), *tokens]
            )
            points = sparse.csr_matrix(points)
            points.indices, points.indptr = points.indices.astype(np.int32), points.indptr.astype(np.int32)
        # One thread, because sums taken in another order would move the centres in their last digits.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = KMeans(min(clusters, len(sample)), n_init=1, max_iter=15, random_state=seed)
            found.fit(points, sample_weight=sample.weights)
        centres = found.cluster_centers_[np.unique(found.labels_)]
        kernel = np.insert(centres.T, len(slots), 0, axis=0)  # a row of zeros for every other slot
        nearness = Network.linear(kernel, -np.sum(centres**2, axis=1) / 2).astype(np.float32)
        return ClusterProxies(slots, nearness, len(centres))

    def assign(
        self, columns: Columns, hashes: np.ndarray, features: Features, space: FeatureSpace
    ) -> np.ndarray:
        places = np.full(space.slots, len(self.slots), np.uint16)
        places[self.slots] = np.arange(len(self.slots))
        narrow = replace(space, slots=len(self.slots) + 1)

        def nearest(start: int) -> np.ndarray:
            part = space.restore(features.take(slice(start, start + _ASSIGNED_ROWS)))
            return self.nearness.logits(replace(part, ids=places.take(part.ids)), narrow).argmax(axis=1)

        return np.concatenate(list(map(nearest, range(0, len(features), _ASSIGNED_ROWS))))
