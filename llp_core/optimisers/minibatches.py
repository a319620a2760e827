"""TFRecords to padded minibatches, through tf.data. The order depends on the seed alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from llp_core.arrays import Array
from llp_core.data.features import Features, id_dtype
from llp_core.data.pieces import Piece
from llp_core.data.records import RAGGED
from llp_core.data.stored import StoredBags
from llp_core.optimisers.schedule import Schedule
from llp_core.team import ALONE
from llp_core.tensors.framework import tf

_PIECE_BYTES, _BYTES_IN_MEMORY, _PIECES_AT_ONCE = 2 << 20, 128 << 20, 4
_PIECES_PER_MEMBER = 8
_GROWTH, _TOKEN_ROOM = 1.25, 1.05
# Each length costs a second to compile, so training on few rows takes fewer lengths, with more padding.
_FEW_ROWS, _SHORT_GROWTH = 2_500_000, 2.0
_as_written = tf.autograph.experimental.do_not_convert


class Minibatch(NamedTuple):
    """Rows are padded to one of a few lengths, since XLA compiles a step for each shape."""

    ids: Array
    values: Array
    items: Array
    """The distinct items, padded too."""
    item_of_row: Array
    segments: Array
    """Each row's record. Padding has the next number after those."""
    bags: Array
    """Each record's position in the bag table."""
    sizes: Array
    weights: Array
    """[rows, 1], or with no column where rows have no weights."""
    labels: Array
    """[rows, 1] in the supervised baseline: classes or amounts."""
    tokens: tuple[Array, ...] = ()
    """Each word's or item's row, slot and value. The three run on through [some, rows], and end in zeros."""


def minibatches(
    stored: StoredBags,
    plan: Schedule,
    seed: int,
    first_epoch: int = 0,
    labelled: bool = False,
    on_failure: Callable[[Exception], None] = lambda error: None,
) -> Any:
    """An endless dataset of `Minibatch`, from this member's share of the records, in order of distribution.

    An epoch depends on no earlier one, so a resumed training reads nothing twice. TensorFlow turns an error
    in reading into one of its own, so `on_failure` is given the original.
    """
    sources = [stored.labelled_files] if labelled else stored.bag_files
    piece_bytes = min(_PIECE_BYTES, _BYTES_IN_MEMORY // (2 * _PIECES_AT_ONCE * len(sources)))
    shares = [_share(stored, paths, piece_bytes) for paths in sources]

    @lru_cache(maxsize=2 * len(sources))
    def order_of(source: int, epoch: int, turn: int) -> np.ndarray:
        random = np.random.default_rng([seed, stored.team.index, source, epoch, turn])
        return random.permutation(len(shares[source]))

    def read(source: int, epoch: int, turn: int, place: int) -> np.ndarray:
        """Each turn through the pieces has a new order of the pieces, and of the records in each."""
        key = int(source), int(epoch), int(turn)
        try:
            records = stored.files.records(shares[source][order_of(*key)[place]])
        except Exception as error:
            on_failure(error)
            raise
        random = np.random.default_rng([seed, stored.team.index, *key, 1 + place])
        return random.permutation(np.array(records, object))

    def stream(source: int, epoch: Array) -> Any:
        count = len(shares[source])

        def one_turn(turn: Array) -> Any:
            """A turn ends before the next begins, or the records of small pieces would come more often."""

            def piece(place: Array) -> Array:
                return tf.ensure_shape(
                    tf.numpy_function(read, [source, epoch, turn, place], tf.string), [None]
                )

            at_once = min(count, _PIECES_AT_ONCE)
            pieces = tf.data.Dataset.range(count).map(_as_written(piece), at_once)
            return pieces.interleave(
                _as_written(lambda one: tf.data.Dataset.from_tensor_slices(one)), at_once
            )

        records = tf.data.Dataset.range(1 << 62).flat_map(_as_written(one_turn))
        return records.batch(plan.quotas[source], drop_remainder=True)

    def one_epoch(epoch: Array) -> Any:
        streams = tuple(stream(source, epoch) for source in np.flatnonzero(plan.quotas).tolist())
        return tf.data.Dataset.zip(streams).take(plan.steps_per_epoch).enumerate(epoch * plan.steps_per_epoch)

    def assemble(step: Array, records: tuple[Array, ...]) -> Minibatch:
        return _assemble(tf.concat(records, 0), stored, plan, labelled, tf.stack([seed, step]))

    options = tf.data.Options()
    options.deterministic = True
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    epochs = tf.data.Dataset.range(first_epoch, 1 << 62).flat_map(_as_written(one_epoch))
    return epochs.map(_as_written(assemble)).prefetch(4).with_options(options)


def _share(stored: StoredBags, paths: Sequence[str], piece_bytes: int) -> list[Piece]:
    """Every member needs records of every distribution, so all members read a distribution of a few bags."""
    own = stored.files.share(paths, stored.team, piece_bytes, _PIECES_PER_MEMBER)
    first = own[:_PIECES_PER_MEMBER]
    has_enough = stored.team.size == 1 or 2 * sum(map(bool, map(stored.files.span, first))) > len(first)
    return own if has_enough else stored.files.share(paths, ALONE, piece_bytes)


def _assemble(records: Array, stored: StoredBags, plan: Schedule, labelled: bool, seed: Array) -> Minibatch:
    space, is_amount = stored.space, stored.totals.family.is_amount
    id_columns, value_columns, side_tables = space.stored_columns
    layouts = {
        "ids": (id_columns, tf.as_dtype(space.id_dtype)),
        "values": (value_columns, tf.float32),
        "items": (side_tables, tf.int32),
        "weights": (int(stored.bag_rows is not None), tf.float32),
        "labels": (int(labelled and not is_amount), tf.int32),
        "amounts": (int(labelled and is_amount), tf.float32),
    }
    packed = {name: tf.io.FixedLenFeature([], tf.string) for name, (width, _) in layouts.items() if width}
    if space.token_slots:
        packed |= {name: tf.io.FixedLenFeature([], tf.string) for name in ("token_counts", *RAGGED)}
    numbers = {name: tf.io.FixedLenFeature([], tf.int64, 0) for name in ("size", "bag")}
    parsed = tf.io.parse_example(records, packed | numbers)
    sizes = tf.minimum(parsed["size"], plan.window)
    slack = parsed["size"] - sizes
    starts = tf.random.stateless_uniform(sizes.shape, seed, 0, 1 << 40, tf.int64) % (slack + 1)
    rows = tf.reduce_sum(sizes)
    tokens: tuple[Array, ...] = ()
    tokens_per_row = math.ceil(_TOKEN_ROOM * space.tokens_per_row)
    if space.token_slots:  # the tokens' length follows the rows', so that it adds no shapes
        tokens = _tokens(parsed, starts, sizes, id_dtype(space.token_slots))
        rows = tf.maximum(rows, tf.size(tokens[0], tf.int64) // tokens_per_row + 1)
    length = _rung(
        rows, plan.rows, _SHORT_GROWTH if plan.rows * plan.steps_per_epoch < _FEW_ROWS else _GROWTH
    )

    def unpack(name: str) -> Array:
        width, dtype = layouts[name]
        if not width:
            return tf.zeros([length, 0], dtype)
        stride = width * dtype.size
        windows = tf.strings.substr(parsed[name], starts * stride, sizes * stride)
        whole = tf.strings.reduce_join(windows)
        flat = tf.io.decode_raw(whole, dtype, fixed_length=tf.cast(length * stride, tf.int32))
        return tf.reshape(flat, [-1, width])

    segments = tf.searchsorted(tf.cumsum(sizes), tf.range(length), "right")
    features = space.restore(Features(*map(unpack, ("ids", "values", "items"))), tf.gather, tf.concat)
    items = item_of_row = tf.zeros([0], tf.int32)
    if space.item_columns:
        items, item_of_row = tf.unique(features.items[:, 0])
        capacity = tf.minimum(_rung(tf.size(items), 256, _GROWTH), len(space.item_table))
        items = tf.pad(items, [[0, tf.cast(capacity, tf.int32) - tf.size(items)]])
    labels = unpack("amounts") / stored.unit if is_amount else unpack("labels")
    bags, weights = parsed["bag"], unpack("weights")
    if stored.row_weight != 1:
        weights = stored.row_weight * (tf.ones([length, 1]) if stored.bag_rows is None else weights)
    padded = (tf.pad(one, [[0, tokens_per_row * length - tf.size(one, tf.int64)]]) for one in tokens)
    tokens = tuple(tf.reshape(one, [tokens_per_row, -1]) for one in padded)
    return Minibatch(
        features.ids, features.values, items, item_of_row, segments, bags, sizes, weights, labels, tokens
    )


def _tokens(parsed: dict[str, Array], starts: Array, sizes: Array, slot_dtype: np.dtype) -> tuple[Array, ...]:
    """The rows, slots and values of the tokens in each record's window of rows."""

    def cut(name: str, first: Array, count: Array, dtype: Any) -> Array:
        windows = tf.strings.substr(parsed[name], first * dtype.size, count * dtype.size)
        return tf.io.decode_raw(tf.strings.reduce_join(windows), dtype)

    def by_record(counts: Array, rows: Array) -> Array:
        return tf.reduce_sum(tf.RaggedTensor.from_row_lengths(tf.cast(counts, tf.int64), rows), axis=1)

    counts, earlier = (
        cut("token_counts", starts, sizes, tf.int32),
        cut("token_counts", 0 * starts, starts, tf.int32),
    )
    window = by_record(earlier, starts), by_record(counts, sizes)
    slots = tf.cast(cut("tokens", *window, tf.as_dtype(slot_dtype)), tf.int32)
    return tf.repeat(tf.range(tf.size(counts)), counts), slots, cut("token_values", *window, tf.float32)


def _rung(needed: Array, lowest: int, growth: float) -> Array:
    """The first of lowest, lowest x growth, ... that holds `needed`."""
    ladder = tf.constant(np.ceil(lowest * growth ** np.arange(40 / np.log2(growth))), tf.int64)
    return ladder[tf.searchsorted(ladder, [tf.cast(needed, tf.int64)])[0]]
