"""64-bit hashes of whole columns, the same on every machine, and simple enough to repeat in TensorFlow."""

from collections.abc import Iterable
from functools import lru_cache, reduce

import numpy as np
import pyarrow as pa

GOLDEN = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def mix(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's output function: a bijection in which every input bit moves every output bit."""
    state = numbers.astype(np.uint64) + np.uint64(GOLDEN)
    for shift, factor in ROUNDS:
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return state


def hash_text(text: pa.Array) -> np.ndarray:
    """mix(sum of mix(256 position + byte)) over the UTF-8 bytes of each string."""
    text = text.cast(pa.large_string())
    _, offset_buffer, byte_buffer = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[text.offset : text.offset + len(text) + 1]
    content = np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    positions = np.arange(len(content)) - np.repeat(offsets[:-1], np.diff(offsets))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix(positions * 256 + content))])
    return mix(np.diff(running[offsets]))


def combine(hashes: Iterable[np.ndarray]) -> np.ndarray:
    """One hash for each tuple of hashes; order matters."""
    return reduce(lambda first, second: mix(mix(first) ^ second), hashes)


def salted(hashes: np.ndarray, salt: str) -> np.ndarray:
    """Hashes that are independent of `hashes` and of those with any other salt."""
    return mix(hashes.astype(np.uint64, copy=False) ^ _hash_of(salt))


@lru_cache(maxsize=1 << 14)  # each input file has a salt, which every pass over its rows needs
def _hash_of(salt: str) -> np.uint64:
    return hash_text(pa.array([salt]))[0]


def below(hashes: np.ndarray, limit: int | np.ndarray) -> np.ndarray:
    return (hashes % np.asarray(limit, np.uint64)).astype(np.int64)


def uniform(hashes: np.ndarray) -> np.ndarray:
    """Numbers strictly between 0 and 1."""
    return ((hashes >> np.uint64(12)) + 0.5) / (1 << 52)
