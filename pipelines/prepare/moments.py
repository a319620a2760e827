"""Counting each bag's rows by proxy, and summing the moments of those counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from llp_core.matrices import table_of
from llp_core.weights.moments import MomentSums
from pipelines.prepare.job import Job
from pipelines.storage.spill import Spill, read_partition

_TASK_BYTES = 64 << 20
_BYTES_PER_ENTRY = 8


@dataclass(frozen=True)
class MomentPlan:
    """The training bags come first in the bag table, in the order of their distributions."""

    proxies: int
    distribution_ends: np.ndarray
    task_ends: np.ndarray
    """Each task sums a run of the bags."""

    @staticmethod
    def of(rows: np.ndarray, distribution: np.ndarray, distributions: int, proxies: int) -> MomentPlan:
        tasks = np.cumsum((rows + proxies) * _BYTES_PER_ENTRY) // _TASK_BYTES
        task_ends = np.r_[np.flatnonzero(np.diff(tasks)) + 1, len(rows)]
        return MomentPlan(proxies, np.cumsum(np.bincount(distribution, minlength=distributions)), task_ends)

    @property
    def training_bags(self) -> int:
        return int(self.task_ends[-1])


def spill_proxy_counts(
    name: str, job: Job, plan: MomentPlan, bags: np.ndarray, proxies: np.ndarray, weights: np.ndarray | None
) -> Spill:
    """Each argument that is an array has an entry for each pair of a row and a training bag."""
    cells = bags.astype(np.int64) * plan.proxies + proxies
    if weights is None:
        cells, counts = np.unique(cells, return_counts=True)
    else:
        cells, places = np.unique(cells, return_inverse=True)
        counts = np.bincount(places, weights, len(cells))
    table = table_of(cell=cells, count=counts.astype(np.float64))
    task = np.searchsorted(plan.task_ends, cells // plan.proxies, "right")
    return job.shuffle.write(job.scratch.path("proxy-counts", name), table, task, len(plan.task_ends))


def sum_moments(
    task: int, plan: MomentPlan, spills: Sequence[Spill]
) -> list[tuple[MomentSums, list[sparse.csr_array]]]:
    """The sums, and the bags' own counts, from which `solve` finds the moments of the scaled bags."""
    if (table := read_partition(spills, task)) is None:
        return []
    bags = np.arange(*np.r_[0, plan.task_ends][task : task + 2])
    cells = table["cell"].to_numpy() - bags[0] * plan.proxies
    counts = np.bincount(cells, table["count"].to_numpy(), len(bags) * plan.proxies).reshape(len(bags), -1)
    distribution = np.searchsorted(plan.distribution_ends, bags, "right")
    return [(MomentSums.of(counts, distribution, len(plan.distribution_ends)), [sparse.csr_array(counts)])]
