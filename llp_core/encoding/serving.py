"""The SavedModel: the encoding and the model again in TensorFlow, so that it takes raw column values."""

import keyword
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from llp_core.data.design import PlainRows
from llp_core.data.features import Features, FeatureSpace
from llp_core.encoding import hashing, spelling, times
from llp_core.encoding.bands import Bands
from llp_core.encoding.base_score import RANGES, base_logits
from llp_core.encoding.columns import KEY_SEPARATOR
from llp_core.encoding.encoders import (
    OTHER_SLOT,
    Buckets,
    Encoding,
    Hashed,
    Standardised,
    Vocabulary,
    has_dates,
)
from llp_core.encoding.serving_tokens import Entries, entries_of, fold_table, rewritten, slot_table
from llp_core.encoding.times import TimePart
from llp_core.models.predictor import Predictor
from llp_core.models.protocol import Export
from llp_core.tensors.framework import TENSORFLOW, tf, variable

Tensor = Any
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def input_names(columns: Iterable[str]) -> dict[str, str]:
    """The signature's name for each column, which is the column's name where TensorFlow allows that.

    TensorFlow turns each input into a Python parameter, and into a graph node named in lower case. Both
    must be legal and distinct.
    """
    names: dict[str, str] = {}
    taken: set[tuple[str, str]] = set()

    def claims(name: str) -> set[tuple[str, str]]:
        parameter = ("" if name[0].isalpha() else "arg_") + name.replace(".", "_")
        return {("parameter", parameter), ("node", name.lower())}

    for column in columns:
        name = re.sub(r"[^A-Za-z0-9_.]", "_", column).lstrip("_") or "column"
        name += "_" * (keyword.iskeyword(name) or name == "self")
        while claims(name) & taken:
            name += f"_{len(names)}"
        names[column], taken = name, taken | claims(name)
    return names


def export_saved_model(
    folder: str,
    encoding: Encoding,
    space: FeatureSpace,
    predictor: Predictor,
    derived: Mapping[str, TimePart | Bands],
    date_order: str | None,
) -> None:
    """Its signature takes a vector for each column, of strings or, if it is only numeric, of float32.

    A column of vectors is float32 [rows, width]. One of lists is text such as `Comedy|Drama`, or strings
    [rows, longest] that are padded with the empty string.

    It returns `score`: [rows] for two classes, else [rows, classes].
    """
    sources = {name: derived[name].source if name in derived else name for name in encoding.text_columns}
    banded = [source for name, source in sources.items() if isinstance(derived.get(name), Bands)]
    texts = [source for name, source in sources.items() if not isinstance(derived.get(name), Bands)]
    types = dict.fromkeys(encoding.number_columns + banded, tf.float32) | dict.fromkeys(texts, tf.string)
    shapes: dict[str, Any] = {name: [None, width] for name, width in encoding.vector_widths.items()}
    shapes |= {one.column: None for one in encoding.tokens if one.kind == "lists" and one.column not in types}
    types |= dict.fromkeys(encoding.vector_widths, tf.float32) | {
        one.column: tf.string for one in encoding.tokens
    }
    names = input_names(types)
    model = _Model(encoding, space, predictor, derived, date_order)

    @tf.function(
        input_signature=[
            {
                names[column]: tf.TensorSpec(shapes.get(column, [None]), kind, names[column])
                for column, kind in types.items()
            }
        ],
        autograph=False,
    )
    def serve(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"score": model.score({column: inputs[name] for column, name in names.items()})}

    root = tf.Module()
    root.parts = [*model.kept, *model.tables.values()]
    tf.saved_model.save(root, folder, signatures={"serving_default": serve})


@dataclass(frozen=True)
class _Design:
    """The encoded rows, in which each item is one input."""

    features: Features
    tokens: list[Entries]
    space: FeatureSpace

    def __matmul__(self, kernel: Tensor) -> Tensor:
        features, space = self.features, self.space
        first_item = space.slots + space.value_columns
        parts = [tf.reduce_sum(tf.gather(kernel, features.ids), axis=1)] if space.id_columns else []
        parts += [features.values @ kernel[space.slots : first_item]] if space.value_columns else []
        parts += [tf.gather(kernel, first_item + features.items[:, 0])] if space.item_columns else []
        for rows, slots, values in self.tokens:
            terms = values[:, None] * tf.gather(kernel, first_item + len(space.item_table) + slots)
            # A long text has many terms, whose sum in float32 would lose digits.
            sums = tf.math.unsorted_segment_sum(tf.cast(terms, tf.float64), rows, tf.shape(features.ids)[0])
            parts.append(tf.cast(sums, tf.float32))
        return tf.add_n(parts)

    def plain(self) -> PlainRows:
        features, space, none = self.features, self.space, tf.zeros([0], tf.int64)
        items = [tf.gather(space.item_table, features.items[:, 0])] if space.item_columns else []
        rows, slots = (tf.concat([none, *(one[part] for one in self.tokens)], 0) for part in (0, 1))
        numbers = tf.concat([features.values, *items], 1)
        return PlainRows(features.ids, numbers, tf.cast(rows, tf.int32), tf.cast(slots, tf.int32))


class _Model:
    def __init__(
        self,
        encoding: Encoding,
        space: FeatureSpace,
        predictor: Predictor,
        derived: Mapping[str, TimePart | Bands],
        date_order: str | None,
    ) -> None:
        self.encoding, self.space, self.derived, self.date_order = encoding, space, derived, date_order
        # An item's product with the first kernel is stored, so that its numbers need not be.
        inputs = [sparse.eye_array(space.slots + space.value_columns), space.item_table]
        inputs.append(sparse.eye_array(space.token_slots))
        self.kept: list[Any] = []
        self.predictor = predictor.export(Export(sparse.csr_array(sparse.block_diag(inputs)), self._keep))
        self.tables = {}
        for encoder in encoding.own.slotted:
            if isinstance(encoder, Vocabulary):
                self.tables["exact", encoder.column] = _table(*encoder.exact, -1)
                self.tables["lenient", encoder.column] = _table(*encoder.lenient, OTHER_SLOT)
        for tokens in encoding.tokens:
            self.tables["tokens", tokens.column] = slot_table(tokens)
        if any(tokens.kind == "text" for tokens in encoding.tokens):
            self.tables["folds", ""] = fold_table()
        for place, side in enumerate(encoding.side_tables):
            lines = len(side.keys)
            hashes = pa.array(np.array(side.keys, np.uint64).view(np.int64))
            self.tables["side", str(place)] = _table(hashes, np.arange(lines), lines)

    def _keep(self, part: Any) -> Any:
        self.kept.append(variable(part) if isinstance(part, np.ndarray) else part)
        return self.kept[-1]

    def features(self, columns: Mapping[str, Tensor]) -> Features:
        """What `Encoding.encode` gives, as tensors and without the tokens."""
        own, rows = self.encoding.own, tf.shape(next(iter(columns.values())))[0]

        def stacked(parts: list[Tensor], dtype: Any) -> Tensor:
            return tf.cast(tf.stack(parts, 1), dtype) if parts else tf.zeros([rows, 0], dtype)

        ids = [
            self._slots(one, columns) + first for one, first in zip(own.slotted, own.offsets, strict=False)
        ]
        scaled = [tf.zeros([rows, 0])]
        for one in own.standardised:
            if one.place is None:
                scaled.append(_standardised(_numbers(columns[one.column]), one)[:, None])
            elif one.place == 0:
                _, means, deviations = own.vectors[str(one.vector)]
                cells = tf.ensure_shape(columns[str(one.vector)], [None, len(means)])
                scaled.append((cells - means) / deviations)
        values, lines = tf.concat(scaled, 1), []
        for place, side in enumerate(self.encoding.side_tables):
            parts = [self._text(name, columns, side.has_dates) for name in side.columns]
            hashes = tf.bitcast(_hash_text(tf.strings.join(parts, KEY_SEPARATOR)), tf.int64)
            lines.append(self.tables["side", str(place)].lookup(hashes))
        missing = np.array([one.missing for one in own.standardised], np.float32)
        values = tf.where(tf.math.is_nan(values), missing, values)
        stored = Features(stacked(ids, self.space.id_dtype), values, stacked(lines, tf.int32))
        whole = self.space.restore(stored, tf.gather, tf.concat)
        return Features(tf.cast(whole.ids, tf.int32), whole.values, whole.items)

    def score(self, columns: Mapping[str, Tensor]) -> Tensor:
        tokens, folds = [], self.tables.get(("folds", ""))
        for one, offset in zip(self.encoding.tokens, self.encoding.token_offsets, strict=False):
            entries = entries_of(one, columns[one.column], self.tables["tokens", one.column], folds)
            tokens.append(entries._replace(slots=offset + entries.slots))
        means = self.predictor.means(_Design(self.features(columns), tokens, self.space), TENSORFLOW)
        return means[:, 0] if means.shape[1] == 1 else means

    def _slots(self, encoder: Vocabulary | Hashed | Buckets, columns: Mapping[str, Tensor]) -> Tensor:
        if isinstance(encoder, Buckets):
            numbers = _numbers(columns[encoder.column])
            reached = tf.reduce_sum(
                tf.cast(numbers[:, None] >= np.array(encoder.cuts, np.float32), tf.int64), axis=1
            )
            return tf.where(tf.math.is_nan(numbers), np.int64(encoder.missing_slot), 1 + reached)
        if isinstance(encoder, Hashed):
            hashes = [_hash_text(self._text(column, columns, True)) for column in encoder.columns]
            combined = reduce(lambda first, second: _mix(tf.bitwise.bitwise_xor(_mix(first), second)), hashes)
            return tf.cast(tf.math.floormod(combined, np.uint64(encoder.slots)), tf.int64)
        text = self._text(encoder.column, columns, has_dates(encoder.values))
        exact = self.tables["exact", encoder.column].lookup(text)
        return tf.where(
            exact >= 0, exact, self.tables["lenient", encoder.column].lookup(tf.strings.lower(text))
        )

    def _text(self, name: str, columns: Mapping[str, Tensor], may_be_dates: bool) -> Tensor:
        part = self.derived.get(name)
        text = columns[part.source if part else name]
        if isinstance(part, Bands):
            return _band_names(_numbers(text, tf.float64), part)
        if part and part.unit == "packed":
            text = rewritten(text, [*spelling.PLAIN_REWRITES, *times.PACKED_REWRITES])
        has_clock = tf.strings.regex_full_match(text, f".*{times.HAS_CLOCK}.*")
        dates = spelling.date_rewrites(self.date_order) if part or may_be_dates else []
        text = rewritten(text, [*spelling.PLAIN_REWRITES, *dates])
        return _time_part(text, part, has_clock) if part else text


def _table(keys: pa.Array, values: np.ndarray, default: int) -> Any:
    firsts = dict(zip(keys.to_pylist()[::-1], values[::-1].tolist(), strict=True))
    typed = tf.constant(list(firsts), tf.int64 if pa.types.is_integer(keys.type) else tf.string)
    contents = tf.lookup.KeyValueTensorInitializer(typed, tf.constant(list(firsts.values()), tf.int64))
    return tf.lookup.StaticHashTable(contents, default)


def _numbers(column: Tensor, dtype: Any = tf.float32) -> Tensor:
    if column.dtype != tf.string:
        return column
    text = tf.strings.strip(column)
    return tf.cast(
        tf.strings.to_number(tf.where(tf.strings.regex_full_match(text, _NUMBER), text, "nan"), tf.float64),
        dtype,
    )


def _standardised(numbers: Tensor, scale: Standardised) -> Tensor:
    if scale.base_link:
        least, most = RANGES.get(scale.base_link, (-np.inf, np.inf))
        message = f"Each {scale.column} must be a number from {least:g} to {most:g}."
        check = tf.Assert(tf.reduce_all((numbers >= least) & (numbers <= most)), [message])
        with tf.control_dependencies([check]):
            numbers = tf.cast(
                base_logits(TENSORFLOW, tf.cast(numbers, tf.float64), scale.base_link), tf.float32
            )
    if scale.limits:
        numbers = tf.where(tf.math.is_nan(numbers), numbers, tf.clip_by_value(numbers, *scale.limits))
    return (numbers - scale.mean) / scale.deviation


def _band_names(numbers: Tensor, bands: Bands) -> Tensor:
    reached = tf.reduce_sum(tf.cast(numbers[:, None] >= tf.constant(bands.cuts, numbers.dtype), tf.int64), 1)
    return tf.where(tf.math.is_nan(numbers), "", tf.gather(bands.names, reached))


def _time_part(text: Tensor, part: TimePart, has_clock: Tensor) -> Tensor:
    if part.unit == "ns":
        text = tf.strings.regex_replace(text, *times.WHOLE_SECONDS)
    is_iso, numbers = tf.strings.regex_full_match(text, times.ISO_TIME), _numbers(text, tf.float64)
    iso, groups = tf.where(is_iso, text, "1970-01-01"), {}
    for name, number in re.compile(times.ISO_TIME).groupindex.items():
        spelled = rf"\{number}1" if name == "sign" else rf"0\{number}"
        groups[name] = tf.strings.to_number(tf.strings.regex_replace(iso, times.ISO_TIME, spelled), tf.int64)
    is_number = tf.math.is_finite(numbers)
    whole = tf.cast(tf.floor(tf.where(is_number, numbers, np.float64(0)) / part.per_second), tf.int64)
    seconds = tf.where(is_iso, times.seconds_of(groups), whole)
    offsets = times.offset_of(groups)
    if part.zone:
        changes, by_period = map(tf.constant, times.transitions(part.zone))
        period = tf.searchsorted(tf.concat([changes, [tf.int64.max]], 0), seconds, "right")
        offsets = tf.gather(by_period, period) * tf.cast(has_clock | ~is_iso, tf.int64)
    text = tf.strings.as_string(part.of(seconds + offsets) if part.take else seconds % part.modulo)
    if part.take in times.PERIODS:
        text = tf.strings.regex_replace(text, *times.DATE_DASHES)
    return tf.where(is_iso | is_number, text, "")


def _mix(numbers: Tensor) -> Tensor:
    state = tf.cast(numbers, tf.uint64) + tf.constant(hashing.GOLDEN, tf.uint64)
    for shift, factor in hashing.ROUNDS:
        state = tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, np.uint64(shift)))
        state *= tf.constant(factor, tf.uint64)
    return state


def _hash_text(text: Tensor) -> Tensor:
    lengths = tf.cast(tf.strings.length(text), tf.int64)
    content = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(text), tf.uint8), tf.int64)
    positions = tf.ragged.range(lengths)
    mixed = _mix(positions.flat_values * 256 + content)
    return _mix(tf.math.unsorted_segment_sum(mixed, positions.value_rowids(), tf.size(text)))
