"""What can be told from JSON text without parsing it, for many records at once."""

import json
import re

import numpy as np

_QUOTE = ord('"')
_IS_BARE = bytes(byte not in b'"{}[]:, \t\r\n' for byte in range(256))
_NO_BRACKET_OR_QUOTE = bytes(byte for byte in range(256) if byte not in b'"{}[]')
_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"{[")], _NESTING[list(b"}]")] = 1, -1


def looks_like_json(head: bytes) -> bool:
    """Not so for delimited text whose first cell is JSON."""
    text = head.decode("utf-8-sig", "replace").lstrip()
    if not re.match(r'\{\s*("([^"\\\n]|\\.)*"\s*:|\})|\[\s*(\{|\[\s*"|\])', text):
        return False
    try:
        return not re.match(r"[\t,;|]+ *[^\s{]", text[json.JSONDecoder().raw_decode(text)[1] :])
    except (ValueError, RecursionError):  # `head` is only the top
        return True


def depth_of(text: bytes) -> int:
    content = np.frombuffer(_without_escapes(text).translate(None, _NO_BRACKET_OR_QUOTE), np.uint8)
    brackets = content[_outside_strings(content) & (content != _QUOTE)]
    return int(np.cumsum(_NESTING[brackets], dtype=np.int32).max(initial=0))


def with_values_quoted(text: bytes, decimal: str) -> bytes:
    """Numbers, `true` and `false` as strings, with `decimal` for a decimal point.

    A parser then rounds no long id, and a column may mix numbers with words such as `"<10"`.
    """
    content, plain = np.frombuffer(text, np.uint8), _without_escapes(text)
    bare = _outside_strings(np.frombuffer(plain, np.uint8)) & np.frombuffer(plain.translate(_IS_BARE), bool)
    runs = np.flatnonzero(np.diff(bare, prepend=False, append=False)).reshape(-1, 2)
    is_null = (content[runs[:, 0]] == ord("n")) & (runs[:, 1] - runs[:, 0] == len("null"))
    if decimal != ".":
        content = np.where(bare & (content == ord(".")), np.uint8(ord(decimal)), content)
    return np.insert(content, runs[~is_null].ravel(), _QUOTE).tobytes()


def _without_escapes(text: bytes) -> bytes:
    """Text of the same length, with no quotes but those that open and close strings."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text


def _outside_strings(content: np.ndarray) -> np.ndarray:
    return ~np.logical_xor.accumulate(content == _QUOTE)
