"""A count that has arrived only in part: each positive row is in it with the probability `arrived`.

This law acts first. Noise, rounding and hiding then apply to the part that has arrived, so it has no entry in
`LAWS`, whose laws exclude each other. If n rows have the rate p, the arrived count a is binomial with the
rate `arrived` p. Given a, each of the other n - a rows is a late positive with the probability `late_rate`.
"""

import numpy as np
from scipy import special


def variance(counts: np.ndarray, arrived: np.ndarray) -> np.ndarray:
    """The variance of a / `arrived` about the true `counts`."""
    return counts * (1 / arrived - 1)


def reach(counts: np.ndarray, arrived: np.ndarray, risk: float) -> np.ndarray:
    """How far the true count is from `counts`, which is a / `arrived`, at most, but for that `risk`.

    This is the longer side of a score interval, so it is above 0 where nothing has arrived.
    """
    half = special.ndtri(risk / 2) ** 2 * (1 / arrived - 1) / 2
    return half + np.sqrt(half**2 + 2 * half * np.maximum(counts, 0))


def late_rate(rates: np.ndarray, arrived: np.ndarray) -> np.ndarray:
    """The probability that a row which has not been counted is positive."""
    return rates * (1 - arrived) / np.maximum(1 - arrived * rates, 1e-300)


def completed(
    sizes: np.ndarray, late: np.ndarray, mean: np.ndarray, spread: np.ndarray, third: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the first three cumulants of the arrived count to those of the true one. `late` is `late_rate`."""
    uncounted, each = sizes - mean, late * (1 - late)
    return (
        mean + uncounted * late,
        (1 - late) ** 2 * spread + uncounted * each,
        (1 - late) ** 3 * third + each * (uncounted * (1 - 2 * late) - 3 * (1 - late) * spread),
    )
