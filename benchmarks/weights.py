"""Time and memory of `solve_weights` on synthetic moments: `python -m benchmarks.weights`."""

import resource
import time

import numpy as np

from llp_core.settings import SolveSettings
from llp_core.weights.moments import Moments, MomentSums
from llp_core.weights.sdp import solve_weights


def synthetic_moments(distributions: int, proxies: int) -> Moments:
    """300 bags of about 50 to 2,500 rows in each distribution, each bag with its own mix of proxies."""
    rng = np.random.default_rng(0)
    distribution = np.repeat(np.arange(distributions), 300)
    mixes = rng.gamma(2 * proxies * rng.dirichlet(np.full(proxies, 5), distributions)[distribution])
    sizes = rng.lognormal(5, 1, (len(distribution), 1)).clip(50, 2500)
    counts = rng.poisson(sizes * mixes / mixes.sum(axis=1, keepdims=True))
    return MomentSums.of(counts, distribution, distributions).finish()


if __name__ == "__main__":
    print("distributions proxies CPU-seconds peak-MB status")
    for shape in ((5, 50), (12, 50), (100, 50), (12, 250)):
        moments, start = synthetic_moments(*shape), time.process_time()
        status = solve_weights(moments, SolveSettings()).status
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(*shape, f"{time.process_time() - start:.1f}", peak, status)
