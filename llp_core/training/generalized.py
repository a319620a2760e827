"""The moments that W is solved for, from each bag's counts by proxy."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from llp_core.arrays import Array, Matrix, one_hot
from llp_core.data.parts import Part
from llp_core.data.problem import SplitProblem
from llp_core.models.predictor import Predictor
from llp_core.settings import TrainSettings
from llp_core.training.sources import TrainingBags
from llp_core.training.tuning import as_held, choose
from llp_core.weights.moments import Moments, MomentSums
from llp_core.weights.proxies import Clusters


def cluster_counts(problem: SplitProblem, clusters: Clusters) -> sparse.csr_array:
    """[bags, clusters]: the weight of each bag's rows in each cluster."""

    def of_part(part: Part, design: Array) -> list[sparse.csr_array]:
        indicators = one_hot(
            clusters.nearest(design, len(part.row_weights))[:, None],
            clusters.count,
            1.0 * part.row_weights[:, 0],
        )
        return [sparse.csr_array(part.membership @ indicators)]

    return problem.parts.sum(of_part, problem.designs)[0]


def moments_of(
    proxy_counts: Matrix, source: TrainingBags, start: Predictor | None, seed: int, dealt_from: np.ndarray
) -> Moments:
    """With a `start` to tune from, each bag is divided by its deviation, as `genbags` divides its residual.

    `dealt_from` has a number for each distribution. Those with the same number were dealt at random from one
    set of bags, so they share its moments. Their differences are chance, which W would otherwise follow.
    """
    if start is None:
        return MomentSums.of(proxy_counts, source.totals.distribution, len(dealt_from)).finish()
    counts, totals = (
        choose(as_held(source)[0], start, TrainSettings(method="genbags"), seed).counts,
        source.totals,
    )
    assert counts is not None
    scales = counts.noise.mean(axis=1) ** -0.5
    scales *= totals.sizes.sum() / (scales @ totals.sizes)  # the SDP's penalties are for bags of this size
    sets = np.unique(dealt_from, return_inverse=True)[1]
    scaled = sparse.diags_array(scales) @ proxy_counts
    moments = MomentSums.of(scaled, sets[totals.distribution], sets.max() + 1).finish()
    return replace(moments, means=moments.means[sets], second_moments=moments.second_moments[sets])
