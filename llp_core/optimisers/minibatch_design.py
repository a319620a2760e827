"""A minibatch's rows as the design that a model takes."""

from __future__ import annotations

from dataclasses import dataclass

from llp_core.arrays import Array
from llp_core.data.design import PlainRows
from llp_core.data.features import FeatureSpace
from llp_core.optimisers.minibatches import Minibatch
from llp_core.tensors.first_layer import item_units, slot_units, token_units
from llp_core.tensors.framework import tf


@dataclass(frozen=True)
class MinibatchDesign:
    minibatch: Minibatch
    space: FeatureSpace
    item_table: Array
    may_share_items: bool
    """Where an item is all that is known of a row, a product then has one line for each item."""

    @property
    def _is_by_item(self) -> bool:
        return self.may_share_items and bool(self.space.item_columns) and not self.space.row_entries

    def __matmul__(self, kernel: Array) -> Array:
        minibatch, space = self.minibatch, self.space
        widths = [space.slots, space.value_columns, -1, space.token_slots]
        by_slot, by_value, by_score, by_token = tf.split(kernel, widths)
        parts = [slot_units(tf.cast(minibatch.ids, tf.int32), by_slot)] if space.id_columns else []
        parts += [minibatch.values @ by_value] if space.value_columns else []
        parts += [token_units(minibatch.tokens, by_token)] if space.token_slots else []
        if space.item_columns:
            by_item = item_units(self.item_table.value(), minibatch.items, by_score)
            parts.append(by_item if self._is_by_item else tf.gather(by_item, minibatch.item_of_row))
        return sum(parts[1:], parts[0])

    def plain(self) -> PlainRows:
        """Without the padding, which would cost time and spoil the means of a batch normalisation."""
        minibatch, rows = self.minibatch, tf.reduce_sum(self.minibatch.sizes)
        numbers, tokens = minibatch.values[:rows], (tf.zeros([0], tf.int32),) * 2
        if self.space.item_columns:
            items = tf.gather(minibatch.items, minibatch.item_of_row[:rows])
            numbers = tf.concat([numbers, tf.gather(self.item_table, items)], 1)
        if self.space.token_slots:
            tokens = tuple(tf.boolean_mask(part, minibatch.tokens[2] != 0) for part in minibatch.tokens[:2])
        return PlainRows(tf.cast(minibatch.ids[:rows], tf.int32), numbers, *tokens)

    def by_row(self, logits: Array) -> Array:
        """From a model's logits of this design to a line for each row of the minibatch, padding too."""
        if self._is_by_item:
            return tf.gather(logits, self.minibatch.item_of_row)
        padded = tf.pad(logits, [[0, tf.size(self.minibatch.segments) - tf.shape(logits)[0]], [0, 0]])
        return tf.ensure_shape(padded, [None, logits.shape[1]])
