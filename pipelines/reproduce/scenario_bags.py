"""The bag distributions of scenarios I to VII, as the authors ran them, and their weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from llp_core.settings import SolveSettings
from llp_core.weights.moments import Moments
from llp_core.weights.sdp import solve_weights

CLUSTERS = 3
_SOLVE = SolveSettings(balance=False, diagonal_penalty=100, off_diagonal_penalty=100)


@dataclass(frozen=True)
class Scenario:
    """Each row joins a bag independently of the others, so that bags overlap."""

    rates: np.ndarray
    """[distributions, clusters]: a row's probability of joining."""
    bags: int | tuple[int, ...]
    """In each distribution."""
    power: float | None = None
    """Each bag multiplies its rates by U^(1 / power), with U uniform."""

    @cached_property
    def weights_matrix(self) -> np.ndarray:
        """W from the true moments of two rows in each cluster."""
        mean, square = (
            (1, 1) if self.power is None else (self.power / (self.power + 1), self.power / (self.power + 2))
        )
        rates = np.repeat(self.rates, 2, axis=1)
        second_moments = square * rates[:, :, None] * rates[:, None, :]
        np.einsum("iuu->iu", second_moments)[:] = mean * rates
        return solve_weights(Moments(mean * rates, second_moments), _SOLVE).raw_matrix

    def draw(self, clusters: np.ndarray, rng: np.random.Generator) -> tuple[sparse.csr_array, np.ndarray]:
        """The membership [bags, rows] and each bag's distribution. Bags that come out empty are left out."""
        distributions = np.repeat(np.arange(len(self.rates)), self.bags)
        rates = self.rates[distributions][:, clusters]
        if self.power is not None:
            rates = rates * rng.power(self.power, (len(rates), 1))
        members = rng.random(rates.shape) < rates
        filled = members.any(axis=1)
        return sparse.csr_array(members[filled], dtype=np.float64), distributions[filled]


_EACH = np.eye(CLUSTERS)
_UNEVEN = (15, 45, 75) * 2

SCENARIOS = {
    "I": Scenario(np.full((2, CLUSTERS), 0.1), 125),
    "II": Scenario(np.vstack([0.9 * _EACH, 0.1 * _EACH]), 40),
    "III": Scenario(np.vstack([0.9 * _EACH, 0.1 * _EACH]), _UNEVEN),
    "IV": Scenario(np.vstack([_EACH, _EACH]), _UNEVEN, power=1.66),
    "V": Scenario(np.vstack([[0.2, 0.2, 0.2], 0.6 * _EACH]), 60),
    "VI": Scenario(np.vstack([[0.4, 0.8, 0.8], 0.2 * _EACH]), 60),
    "VII": Scenario(np.vstack([[0.2, 0.2, 0], [0, 0.6, 0.6], 0.2 * _EACH]), 50),
}
