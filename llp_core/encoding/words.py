"""Text as words, in any script and with no download.

Each character is folded on its own, so that a table can do the same in TensorFlow. Letter case, ligatures and
the two ways of saving an accent then make no difference. A word is a run of letters, digits and marks. An
emoji is a word too. Scripts that put no space between words give each character and each pair of neighbours.
"""

import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core import limits
from llp_core.encoding.columns import Lists, Text
from llp_core.encoding.parsing import Column, Parsed, as_strings, translated
from llp_core.encoding.spelling import MISSING, Rewrites, rewritten

FOLDED_CHARACTERS = 0x20000
"""Code points from here on are rare ideographs and private signs, which stay as they are."""
UNSPACED = (
    r"[\x{E00}-\x{EFF}\x{1000}-\x{109F}\x{1780}-\x{17FF}"  # Thai, Lao, Burmese and Khmer
    r"\x{3005}\x{3041}-\x{30FF}\x{3400}-\x{9FFF}\x{20000}-\x{3FFFF}]"  # kana and Han
)
NEIGHBOUR_REWRITES: Rewrites = [
    (f"({UNSPACED}+)", r" \1 "),
    (rf"({UNSPACED}[\x{{3099}}\x{{309A}}]?)", r"\1 \1 \1"),
]
"""The run `abc` becomes `a a ab b bc c c`."""
BLANK = MISSING.replace("^", r"^\s*").replace("$", r"\s*$")
_ZERO_WIDTH_SPACE = "\u200b"
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_BYTES_AT_ONCE = 1 << 20


def fold(character: str) -> str:
    """
    >>> "".join(map(fold, "Größe: ﬁne!")) == unicodedata.normalize("NFD", "grösse  fine ")
    True
    """
    category = unicodedata.category(character)
    if ord(character) >= FOLDED_CHARACTERS or category in ("Cn", "Co"):
        return character
    if (category == "Cf" and character != _ZERO_WIDTH_SPACE) or ord(character) in _VARIATION_SELECTORS:
        return ""
    if category == "So":
        return f" {character} "
    if category[0] not in "LMN":
        return " "
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part if unicodedata.category(part)[0] in "LMN" else " " for part in plain)


class _Folds(dict[int, str]):
    """A table for `str.translate` that fills as characters are met."""

    def __missing__(self, code: int) -> str:
        self[code] = fold(chr(code))
        return self[code]


_FOLDS = _Folds({ord("\n"): "\n"})
_ASCII_FOLDS = bytes(ord(fold(chr(byte))) if byte < 128 else byte for byte in range(256))


def parse_words(column: Column) -> Parsed[Lists]:
    """Each cell's distinct words.

    >>> parse_words(pa.array(["Fits well, WELL.", None, "很好"])).value.to_arrow(False).to_pylist()
    [['fits', 'well'], [], ['好', '很', '很好']]
    """
    cells = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    cells = cells if pa.types.is_large_string(cells.type) else as_strings(cells)
    sizes = np.asarray(pc.binary_length(cells).fill_null(0))
    too_long = sizes > limits.TEXT_BYTES
    cuts = [0, *np.flatnonzero(np.diff(np.cumsum(sizes) // _BYTES_AT_ONCE)) + 1, len(cells)]
    runs = [_split(cells[start:stop], too_long[start:stop]) for start, stop in pairwise(cuts)]
    words = Text.of(pa.chunked_array([run.flatten() for run in runs]))
    lengths = np.concatenate([np.asarray(run.value_lengths()) for run in runs])
    cause = f"is a text of over {limits.TEXT_BYTES:,} bytes, the limit"
    return Parsed(Lists.of(words, lengths), {cause: too_long} if too_long.any() else {})


def _split(column: pa.ChunkedArray, skipped: np.ndarray) -> pa.ListArray:
    cells = column.combine_chunks()
    is_blank = pc.or_(pc.match_substring_regex(cells, BLANK).fill_null(True), skipped)
    cells = translated(pc.if_else(is_blank, "", cells).cast(pa.string()), _ASCII_FOLDS)
    if (foreign := pc.invert(pc.string_is_ascii(cells))).true_count:
        # No cell holds a line break by now.
        lines = "\n".join(cells.filter(foreign).to_pylist()).translate(_FOLDS)
        folded = pc.split_pattern(pa.array([lines]), "\n").flatten()
        cells = pc.replace_with_mask(cells, foreign, rewritten(NEIGHBOUR_REWRITES)(folded))
    return pc.ascii_split_whitespace(cells)
