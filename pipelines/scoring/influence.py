"""Which columns move the model's scores most, measured on a sample of the training rows."""

import io
import unicodedata
from collections.abc import Iterator
from itertools import islice

import numpy as np

from llp_core.arrays import significant
from llp_core.data.design import design_of
from llp_core.data.features import Features, FeatureSpace
from llp_core.data.records import CHUNK_ROWS, read_rows
from llp_core.data.tfrecord import read_records, write_records
from llp_core.encoding.encoders import Buckets, Encoding, Hashed, Tokens, Vocabulary
from llp_core.models.predictor import Predictor
from pipelines.prepare.output import Prepared
from pipelines.runs.layout import ROWS
from pipelines.runs.records import Effect, Influence
from pipelines.scoring.model_posterior import ModelPosterior
from pipelines.storage import files

_SAMPLED_ROWS, _SAMPLED_BYTES, _SAMPLED_SHARDS = 16 * CHUNK_ROWS, 8 << 20, 16
_NAMED_TOKENS = 12
_LEAST_PROPORTION = 0.005
"""A rarer value is not named: its weight is mostly noise, and it moves few scores."""


Contrast = tuple[np.ndarray, np.ndarray]
"""Some of the model's inputs, and a coefficient for the weight of each."""


def sample_rows(prepared: Prepared) -> Features:
    """A shard's rows are shuffled, so the tops of shards from all over the input make a fair sample."""
    shards, space = prepared.shards(ROWS), prepared.encoding[1]
    chunks = max(1, min(_SAMPLED_ROWS, _SAMPLED_BYTES // space.row_bytes) // CHUNK_ROWS)
    shards = shards[:: -(-len(shards) // min(chunks, _SAMPLED_SHARDS))]
    tops = io.BytesIO()
    for shard in shards:
        with files.open_file(path := files.join(prepared.folder, shard.name)) as file:
            write_records(tops, islice(read_records(file, path), chunks // len(shards)))
    tops.seek(0)
    return read_rows(tops, prepared.folder, space).features


def influences(
    encoding: Encoding,
    space: FeatureSpace,
    predictor: Predictor,
    rows: Features,
    posterior: ModelPosterior | None = None,
) -> list[Influence]:
    """Strongest first. Only a linear model's effects get intervals."""
    by_input = predictor.effects(design_of(rows.take(slice(CHUNK_ROWS)), space))
    if by_input.shape[1] > 1:
        by_input -= by_input.mean(axis=1, keepdims=True)  # a shift of every class changes no probability

    proportions = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    proportions /= proportions.sum()
    # A numeric column's linear term is shown together with its buckets.
    terms = {one.column: place for place, one in enumerate(encoding.standardised) if one.limits}

    def influence(column: str, spread: float, values: dict[str, Contrast]) -> Influence:
        """A column's influence, with its values' highest and lowest effects, if they show at two digits."""
        changes = np.array([weights @ by_input[inputs] for inputs, weights in values.values()])

        def effect(sign: int) -> Effect | None:
            if (sign * changes).max(initial=0) < 0.005:
                return None
            place, output = divmod(int(np.argmax(sign * changes)), changes.shape[1])
            value, change = list(values)[place], float(changes[place, output])
            margin = posterior.margin(*values[value], output) if posterior and predictor.is_linear else None
            interval = (
                None if margin is None else significant(change + np.array([-margin, margin]), 4).tolist()
            )
            return Effect(value=value, output=output, change=significant(change, 4), interval=interval)

        return Influence(column=column, spread=significant(spread, 4), raises=effect(1), lowers=effect(-1))

    def of_slots(ids: np.ndarray, offset: int, encoder: Vocabulary | Hashed | Buckets) -> Influence:
        slots, codes = np.unique(ids, return_inverse=True)
        by_slot = np.bincount(codes, proportions)
        inputs, term, effects = slots, np.zeros((len(slots), 0)), by_input[slots]
        if isinstance(encoder, Buckets) and (place := terms.pop(encoder.column, None)) is not None:
            term = (np.bincount(codes, proportions * rows.values[:, place]) / by_slot)[:, None]
            inputs, effects = (
                np.r_[slots, space.slots + place],
                effects + term * by_input[space.slots + place],
            )
        if isinstance(encoder, Hashed):
            return influence(" x ".join(encoder.columns), _spread(effects, by_slot), {})
        average = np.r_[by_slot, by_slot @ term]
        values = {
            _value_of(encoder, int(slots[one]) - offset): (
                inputs,
                np.r_[slots == slots[one], term[one]] - average,
            )
            for one in np.flatnonzero(by_slot >= _LEAST_PROPORTION)
        }
        return influence(encoder.column, _spread(effects, by_slot), values)

    def of_tokens(offset: int, encoder: Tokens) -> Influence:
        """A word's effect is on the rows that have it. The words that move all the scores most are named."""
        assert rows.tokens is not None
        values, first = rows.tokens[:, offset : offset + encoder.slots], space.first_token + offset
        weights, shares = by_input[first : first + encoder.slots], proportions @ (values > 0)
        typical = proportions @ values / np.maximum(shares, 1e-12)
        importance = (np.sqrt(shares * np.abs(1 - shares)) * typical)[:, None] * weights
        names = [
            "(empty)",
            "(only rare ones)",
            *(unicodedata.normalize("NFC", one) for one in encoder.values),
        ]

        def strongest(sign: int) -> list[Effect]:
            slots = np.argsort(-(sign * importance).max(axis=1), kind="stable")[:_NAMED_TOKENS]
            contrasts = ({names[slot]: (np.array([first + slot]), typical[[slot]])} for slot in slots)
            found = (
                influence(encoder.column, 0, one)["raises" if sign > 0 else "lowers"] for one in contrasts
            )
            return list(filter(None, found))

        raising, lowering = strongest(1), strongest(-1)
        return Influence(
            column=encoder.column,
            spread=significant(_spread(values @ weights, proportions), 4),
            raises=next(iter(raising), None),
            lowers=next(iter(lowering), None),
            raising=raising,
            lowering=lowering,
        )

    def of_columns() -> Iterator[Influence]:
        yield from map(of_slots, rows.ids.T, encoding.offsets, encoding.slotted)
        for place, scaled in enumerate(encoding.standardised):
            if scaled.vector or (scaled.limits and scaled.column not in terms):
                continue
            own, sides = np.array([space.slots + place]), {"above": 1.0, "below": -1.0}
            steps = {
                f"{scaled.deviation:.3g} {side} the mean": (own, np.array([sides[side]])) for side in sides
            }
            yield influence(
                scaled.column, _spread(rows.values[:, [place]] * by_input[own], proportions), steps
            )
        for start, stop in space.wide:
            if start < space.slots + space.value_columns:
                entries = rows.values[:, start - space.slots : stop - space.slots]
                name = str(encoding.standardised[start - space.slots].vector)
                yield influence(name, _spread(entries @ by_input[start:stop], proportions), {})
        yield from map(of_tokens, encoding.token_offsets, encoding.tokens)
        if encoding.items:
            vectors, first = space.item_table[rows.items[:, 0]], space.slots + space.value_columns
            named = enumerate(zip(encoding.items.score_names, vectors.std(axis=0), strict=True), first)
            steps = {name: (np.array([place]), np.array([deviation])) for place, (name, deviation) in named}
            yield influence(
                encoding.items.column,
                _spread(vectors @ by_input[first : space.first_token], proportions),
                steps,
            )

    return sorted(of_columns(), key=lambda one: -one["spread"])


def _value_of(encoder: Vocabulary | Buckets, slot: int) -> str:
    if not slot:
        return "(missing)"
    if isinstance(encoder, Vocabulary):
        return encoder.values[slot - 2] if slot > 1 else "(rare values)"
    ends = [f"{cut:,.7g}" for cut in encoder.cuts[max(slot - 2, 0) : slot]]
    if len(ends) == 1:
        return f"under {ends[0]}" if slot == 1 else f"{ends[0]} or more"
    return " to under ".join(ends) or "(any number)"


def _spread(effects: np.ndarray, proportions: np.ndarray) -> float:
    return float(np.sqrt(np.mean(proportions @ (effects - proportions @ effects) ** 2)))
