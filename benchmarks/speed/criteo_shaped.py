"""Synthetic rows in Criteo's layout: its cardinalities, Zipf values, missing cells, and a planted label."""

import multiprocessing
from pathlib import Path

import numpy as np
from scipy import special

from llp_core.encoding.hashing import mix, uniform

CARDINALITIES = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
_KEY_EXPONENTS = {14: 2.7, 7: 0.92}
"""With these, 45 million rows leave about 30% in 37,000 bags of 50 to 2,500, as the real data does."""
_SHIFTED_EXPONENTS, _BAG_SHIFT = {14: 1.5, 7: 0.9, 18: 1.0, 13: 1.0}, 0.2
"""With these, 4.5 million rows make 66,000 bags in three groupings. Each bag of C14 by C7 has a shift."""
_LARGEST_NUMBERS = (60, 9000, 900, 90, 99_999, 4000, 400, 300, 3000, 5, 60, 50, 200)
_MISSING_NUMBERS = (0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22)
_MISSING_TEXTS = {3: 0.03, 4: 0.03, 6: 0.12, 12: 0.03, 19: 0.44, 20: 0.44, 22: 0.76, 25: 0.44, 26: 0.44}
_SHARED_WITHIN_BAG = 0.35
_CHUNK_ROWS = 100_000

_HEX = np.array([f"{number:04x}" for number in range(1 << 16)], "S4").view(np.uint32)
_DECIMAL = np.array([*map(str, range(100_000)), ""], "S5").view(np.uint8).reshape(-1, 5)


def write(path: Path, rows: int, seed: int = 0, shifted: bool = False) -> None:
    """A shorter file is the start of a longer one. A `shifted` one has more bags, each with an effect."""
    chunks = [(seed, start, min(_CHUNK_ROWS, rows - start), shifted) for start in range(0, rows, _CHUNK_ROWS)]
    with multiprocessing.Pool() as pool, path.open("wb") as file:
        file.writelines(pool.imap(lines, chunks))


def lines(chunk: tuple[int, int, int, bool]) -> bytes:
    seed, start, rows, shifted = chunk
    random = np.random.default_rng([seed, start])
    keys = {
        number: _zipf(random.random(rows), CARDINALITIES[number - 1], exponent)
        for number, exponent in (_SHIFTED_EXPONENTS if shifted else _KEY_EXPONENTS).items()
    }
    bags = keys[14] * CARDINALITIES[6] + keys[7]

    def draws(column: int) -> np.ndarray:
        """Uniform numbers, of which a share repeat their bag's own, so features correlate within bags."""
        own = random.random(rows) / (1 - _SHARED_WITHIN_BAG)
        return np.where(own < 1, own, uniform(mix(bags * 64 + column)))

    # Cells are padded with zero bytes to a fixed width, which are deleted at the end.
    numbers, texts = np.full((rows, 13, 6), ord("\t"), np.uint8), np.full((rows, 26, 9), ord("\t"), np.uint8)
    logits, effects = np.full(rows, -1.5), np.random.default_rng(seed)
    logits += shifted * _BAG_SHIFT * special.ndtri(uniform(mix(bags * 64 + 63)).clip(1e-9, 1 - 1e-9))
    for column, (largest, missing) in enumerate(zip(_LARGEST_NUMBERS, _MISSING_NUMBERS, strict=True)):
        values, present = _zipf(draws(column), largest, 1), random.random(rows) >= missing
        numbers[:, column, 1:] = _DECIMAL.take(np.where(present, values, -1), axis=0)
        logits += effects.normal(0, 0.7) * present * (np.log1p(values) / np.log(largest) - 0.5)
    for number, cardinality in enumerate(CARDINALITIES, start=1):
        values = keys[number] if number in keys else _zipf(draws(13 + number), cardinality, 1.1)
        present = random.random(rows) >= _MISSING_TEXTS.get(number, 0)
        spelled = (values * 2654435761 + number * 40503).astype(np.uint32)  # odd factor: one to one
        digits = _HEX[spelled.view(np.uint16)].view(np.uint8).reshape(rows, 8)
        texts[:, number - 1, 1:] = digits * present[:, None]
        if cardinality <= 10_000:
            logits += effects.normal(0, 0.2, cardinality)[values] * present
    labels = (ord("0") + (random.random((rows, 1)) < special.expit(logits)[:, None])).astype(np.uint8)
    padded = np.hstack(
        [labels, numbers.reshape(rows, -1), texts.reshape(rows, -1), np.full_like(labels, ord("\n"))]
    )
    return padded.tobytes().translate(None, b"\0")


def _zipf(draws: np.ndarray, values: int, exponent: float) -> np.ndarray:
    """Ranks from 0, by inverting a continuous power law."""
    power = 1 - exponent
    ranks = (values + 1) ** draws if power == 0 else (1 + draws * ((values + 1) ** power - 1)) ** (1 / power)
    return np.minimum(ranks.astype(np.int64), values) - 1
