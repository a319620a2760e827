"""A sampler after "Learning about Individuals from Group Statistics" (Kück and de Freitas, 2005).

As there, hidden labels follow a kernel probit model. Here the counts are taken as exact, and the weights have
a Gaussian prior of unknown variance in the place of a sparse choice of kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.utils import gen_batches

from llp_core.arrays import Matrix, dense
from llp_core.classical.base import ClassicalClassifier, as_logits, check_positive, counted_labels
from llp_core.classical.kernel import BATCH_ROWS
from llp_core.data.problem import Problem

_VARIANCES = np.geomspace(0.1, 1000, 41)
_THINNING = 5


@dataclass(frozen=True)
class LabelSamples:
    samples: np.ndarray
    """[draws, width + 1, outputs], the intercept last."""

    def logits(self, design: Matrix) -> np.ndarray:
        batches = gen_batches(design.shape[0], BATCH_ROWS)
        return np.vstack([as_logits(self._probabilities(dense(design[batch]))) for batch in batches])

    def _probabilities(self, design: np.ndarray) -> np.ndarray:
        means = special.ndtr(design @ self.samples[:, :-1] + self.samples[:, -1:]).mean(axis=0)
        return np.column_stack([1 - means, means]) if means.shape[1] == 1 else means


def swap_labels(labels: np.ndarray, log_odds: np.ndarray, bags: np.ndarray, rng: np.random.Generator) -> None:
    """A Gibbs step that keeps every count: random pairs of one bag's rows may swap labels, in place."""
    order = np.argsort(bags + rng.random(len(bags)))[rng.integers(2) :]
    first, second = order[: len(order) // 2 * 2].reshape(-1, 2).T
    gain = (labels[second] - labels[first]) * (log_odds[first] - log_odds[second])
    trading = (bags[first] == bags[second]) & (rng.logistic(size=len(gain)) < gain)
    first, second = first[trading], second[trading]
    labels[first], labels[second] = labels[second], labels[first]


class LabelSampler(ClassicalClassifier):
    """Samples the rows' labels and a probit model in turn, and averages the second half of the sweeps.

    More than two classes are sampled one against the rest.
    """

    most_rows = 50_000
    kernel = "rbf"

    def __init__(
        self,
        sweeps: int = 600,
        width: float = 1.0,
        prior: Sequence[float] | None = None,
        random_state: int = 0,
    ) -> None:
        self.sweeps = sweeps
        self.width = width
        self.prior = prior
        self.random_state = random_state

    def _learn(self, problem: Problem, rng: np.random.Generator) -> LabelSamples:
        check_positive(sweeps=self.sweeps)
        sizes, members = problem.totals.sizes, problem.membership.tocsr().indices
        features = np.column_stack([dense(problem.design)[members], np.ones(len(members))])
        # Along the features' principal axes the weights are independent, so each is drawn on its own.
        spectrum, axes = np.linalg.eigh(features.T @ features)
        informative = spectrum * _VARIANCES[-1] > 1
        spectrum, axes = spectrum[informative], axes[:, informative]
        features = features @ axes
        bags = np.repeat(np.arange(len(sizes)), sizes)
        starts = counted_labels(problem)[np.argsort(bags + rng.random(len(bags)))].T.round().astype(np.int8)
        chains = [self._chain(features, spectrum, labels, bags, rng) for labels in starts]
        return LabelSamples(axes @ np.stack(chains, axis=-1))

    def _chain(
        self,
        features: np.ndarray,
        spectrum: np.ndarray,
        labels: np.ndarray,
        bags: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        spreads = 1 / (spectrum + 1 / _VARIANCES[:, None])
        log_volumes = np.log(spreads / _VARIANCES[:, None]).sum(axis=1)
        samples = np.zeros((self.sweeps + 1, len(spectrum)))
        for sweep in range(self.sweeps):
            scores = features @ samples[sweep]
            above, below = special.log_ndtr(scores), special.log_ndtr(-scores)
            swap_labels(labels, above - below, bags, rng)
            tails = np.where(labels, above, below) - rng.exponential(size=len(labels))
            projected = (scores - (2 * labels - 1) * special.ndtri_exp(tails)) @ features
            evidence = (log_volumes + spreads @ projected**2) / 2
            spread = spreads[np.argmax(evidence + rng.gumbel(size=len(evidence)))]
            samples[sweep + 1] = rng.normal(spread * projected, np.sqrt(spread))
        return samples[: self.sweeps // 2 : -_THINNING]
