"""A bag's keys as one hash and one string, the same from rows and from a report."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import Text
from llp_core.encoding.hashing import combine

SEPARATOR = "\x1f"


def key_hashes(keys: Sequence[Text], ignore_case: bool) -> np.ndarray:
    return combine(key.hashes(ignore_case) for key in keys)


def key_strings(keys: Sequence[Text]) -> pa.Array:
    return pc.binary_join_element_wise(*(key.strings() for key in keys), SEPARATOR)


def shown(key: str) -> str:
    return f"({', '.join(repr(part[:60]) for part in key.split(SEPARATOR))})"
