"""Words and items in TensorFlow: what `parse_words`, `parse_lists` and `Tokens.encode` do."""

import json
import unicodedata
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from llp_core.encoding import list_cells, spelling, words
from llp_core.encoding.encoders import MISSING_SLOT, OTHER_SLOT, WIDE_NORM, Tokens
from llp_core.tensors.framework import tf

Tensor = Any


class Entries(NamedTuple):
    """A sparse matrix."""

    rows: Tensor
    slots: Tensor
    values: Tensor


def rewritten(text: Tensor, rewrites: spelling.Rewrites) -> Tensor:
    return reduce(lambda text, rule: tf.strings.regex_replace(text, *rule), rewrites, text)


def slot_table(encoder: Tokens) -> Any:
    """TensorFlow can neither compose accents nor read JSON's escapes, so an item has those spellings too."""
    slots = {value: slot for slot, value in enumerate(encoder.values, OTHER_SLOT + 1)}
    foreign = {item: slot for item, slot in slots.items() if encoder.kind == "lists" and not item.isascii()}
    slots |= {unicodedata.normalize("NFD", item): slot for item, slot in foreign.items()}
    slots |= {json.dumps(item)[1:-1]: slot for item, slot in foreign.items()}
    return _table(slots | {"": MISSING_SLOT}, tf.constant(OTHER_SLOT, tf.int64))


def fold_table() -> Any:
    """The characters that `fold` changes. Any other gives `?`, which no folded text holds."""
    codes = (code for code in range(words.FOLDED_CHARACTERS) if not 0xD800 <= code <= 0xDFFF)
    folds = {character: words.fold(character) for character in map(chr, codes)}
    return _table({old: new for old, new in folds.items() if old != new}, tf.constant("?"))


def entries_of(encoder: Tokens, cells: Tensor, slot_of: Any, folds: Any) -> Entries:
    """Of one column. `slot_of` and `folds` are the tables from above."""
    rows, tokens = _words(cells, folds) if encoder.kind == "text" else _items(cells)
    count, slots = tf.shape(cells, tf.int64)[0], slot_of.lookup(tokens)
    places = tf.unique(tf.boolean_mask(rows * encoder.slots + slots, slots > OTHER_SLOT)).y
    known = Entries(places // encoder.slots, places % encoder.slots, tf.ones_like(places, tf.float32))
    if encoder.kind == "text":
        weights = tf.gather(np.array([0, 0, *encoder.weights]), known.slots)
        norms = tf.sqrt(tf.math.unsorted_segment_sum(weights**2, known.rows, count))
        known = known._replace(values=tf.cast(WIDE_NORM * weights / tf.gather(norms, known.rows), tf.float32))
    highest = tf.maximum(tf.math.unsorted_segment_max(slots, rows, count), MISSING_SLOT)
    lacking = tf.where(highest <= OTHER_SLOT)[:, 0]
    flags = Entries(lacking, tf.gather(highest, lacking), tf.ones_like(lacking, tf.float32))
    return Entries(*(tf.concat(pair, 0) for pair in zip(known, flags, strict=True)))


def _words(cells: Tensor, folds: Any) -> tuple[Tensor, Tensor]:
    cells = tf.where(tf.strings.regex_full_match(cells, words.BLANK), "", cells)
    characters = tf.strings.unicode_split(cells, "UTF-8")
    folded = folds.lookup(characters.values)
    folded = characters.with_values(tf.where(folded == "?", characters.values, folded))
    text = rewritten(tf.strings.reduce_join(folded, axis=1), words.NEIGHBOUR_REWRITES)
    return _flat(tf.strings.split(text, " "))


def _items(cells: Tensor) -> tuple[Tensor, Tensor]:
    """From text [rows], or from items [rows, longest] that are padded with the empty string."""

    def from_text() -> tuple[Tensor, Tensor]:
        parted = text = tf.reshape(cells, [-1])
        for pattern, rewrites in reversed(list_cells.LIST_FORMS):
            parted = tf.where(tf.strings.regex_full_match(text, pattern), rewritten(text, rewrites), parted)
        return _flat(tf.strings.split(parted, list_cells.ITEM_SEPARATOR))

    def from_items() -> tuple[Tensor, Tensor]:
        shape = tf.shape(cells, tf.int64)
        return tf.repeat(tf.range(shape[0]), shape[-1]), tf.reshape(cells, [-1])

    rows, items = tf.cond(tf.rank(cells) == 1, from_text, from_items)
    return rows, rewritten(items, spelling.PLAIN_REWRITES)


def _flat(ragged: Any) -> tuple[Tensor, Tensor]:
    return ragged.value_rowids(), ragged.values


def _table(contents: Mapping[str, Any], default: Tensor) -> Any:
    keys, values = tf.constant(list(contents)), tf.constant(list(contents.values()), default.dtype)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
