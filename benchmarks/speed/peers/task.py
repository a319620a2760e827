"""What every peer does: folds, vocabularies, bags, moments, and the encoded bags and test rows on disk."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

NUMBERS = [f"N{index}" for index in range(1, 14)]
COLUMNS = ["label", *NUMBERS, *(f"C{index}" for index in range(1, 27))]
CATEGORICAL = [f"C{index}" for index in (1, 2, 5, 6, 8, 9, 11, 13, 17, 18, 19, 20, 22, 23, 25)]
TEXTS = [*CATEGORICAL, "C14", "C7", "C15"]
CUTS = [1.5**power - 0.51 for power in range(40)]
MIN_SIZE, MAX_SIZE, DISTRIBUTIONS, PROXIES = 50, 2500, 5, 50


def arguments() -> tuple[str, Path, int]:
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    return sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 5


def pack(weights: Mapping[str, int], groups: int) -> dict[str, int]:
    loads, assigned = [0] * groups, {}
    for value in sorted(weights, key=lambda value: (-weights[value], value)):
        assigned[value] = loads.index(min(loads))
        loads[assigned[value]] += weights[value]
    return assigned


def save_totals(out: Path, totals: Mapping[str, tuple[int, int]]) -> None:
    """Size and count by `C14/C7`, for the check that the peers agree."""
    (out / "totals.json").write_text(json.dumps(totals))


def save_moments(out: Path, proxy_counts: np.ndarray, distribution: np.ndarray) -> None:
    parts = [proxy_counts[distribution == index] for index in np.unique(distribution)]
    means, seconds = [part.mean(axis=0) for part in parts], [part.T @ part / len(part) for part in parts]
    np.savez(out / "moments.npz", means=means, second_moments=seconds)
