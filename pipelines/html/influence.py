"""Which columns move the model's scores most, measured on a sample of the training rows."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from llp_core.data.features import Features, FeatureSpace
from llp_core.data.loading import design_of
from llp_core.data.records import CHUNK_ROWS, read_rows
from llp_core.data.tfrecord import read_records, write_records
from llp_core.encoding.encoders import Buckets, Encoding, Hashed, Vocabulary
from llp_core.models.network import Network
from pipelines.prepare.output import Prepared
from pipelines.runs.layout import ROWS
from pipelines.storage import files

_SAMPLED_ROWS, _SAMPLED_BYTES, _SAMPLED_SHARDS = 16 * CHUNK_ROWS, 8 << 20, 16
_LEAST_SHARE = 0.005
"""A rarer value is not named: its weight is mostly noise, and it moves few scores."""


@dataclass(frozen=True)
class Effect:
    value: str
    change: float
    """In the logit, against the column's average row."""
    output: int

    @property
    def factor(self) -> float:
        """On the odds, or under the log link on the amount."""
        return float(np.exp(min(self.change, 50)))


@dataclass(frozen=True)
class Influence:
    column: str
    spread: float
    """Standard deviation over rows of what the column adds to the logit."""
    raises: Effect | None = None
    lowers: Effect | None = None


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
    return Features.concatenate([rows.features for rows in read_rows(tops, prepared.folder, space)])


def influences(encoding: Encoding, space: FeatureSpace, network: Network, rows: Features) -> list[Influence]:
    """Strongest first. Exact for a linear model; an MLP is taken at its average gradient."""
    by_input = network.effects(design_of(rows.take(slice(CHUNK_ROWS)), space))
    if by_input.shape[1] > 1:
        by_input -= by_input.mean(axis=1, keepdims=True)  # a shift of every class changes no probability

    shares = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    shares /= shares.sum()
    # A numeric column's linear term is shown together with its buckets.
    terms = {one.column: place for place, one in enumerate(encoding.standardised) if one.limits}

    def of_columns() -> Iterator[Influence]:
        for ids, offset, encoder in zip(rows.ids.T, encoding.offsets, encoding.slotted, strict=False):
            slots, codes = np.unique(ids, return_inverse=True)
            by_slot, effects = np.bincount(codes, shares), by_input[slots]
            if isinstance(encoder, Buckets) and (term := terms.pop(encoder.column, None)) is not None:
                means = np.bincount(codes, shares * rows.values[:, term]) / by_slot
                effects = effects + np.outer(means, by_input[space.slots + term])
            yield _of_slots(encoder, slots - offset, by_slot, effects)
        for place, scaled in enumerate(encoding.standardised):
            if scaled.limits and scaled.column not in terms:
                continue
            effects = by_input[space.slots + place]
            steps = [f"{scaled.deviation:.3g} {side} the mean" for side in ("above", "below")]
            spread = _spread(np.outer(rows.values[:, place], effects), shares)
            yield Influence(scaled.column, spread, *_extremes(steps, np.array([effects, -effects])))
        if encoding.items:
            vectors = space.item_table[rows.items[:, 0]]
            effects = by_input[-space.item_table.shape[1] :]
            extremes = _extremes(encoding.items.score_names, effects * vectors.std(axis=0)[:, None])
            yield Influence(encoding.items.column, _spread(vectors @ effects, shares), *extremes)

    return sorted(of_columns(), key=lambda influence: -influence.spread)


def _of_slots(
    encoder: Vocabulary | Hashed | Buckets, slots: np.ndarray, shares: np.ndarray, effects: np.ndarray
) -> Influence:
    effects = effects - shares @ effects
    spread = _spread(effects, shares)
    if isinstance(encoder, Hashed):
        return Influence(" x ".join(encoder.columns), spread)
    common = shares >= _LEAST_SHARE
    names = [_value_of(encoder, slot) for slot in slots[common].tolist()]
    return Influence(encoder.column, spread, *_extremes(names, effects[common]))


def _value_of(encoder: Vocabulary | Buckets, slot: int) -> str:
    if not slot:
        return "(missing)"
    if isinstance(encoder, Vocabulary):
        return encoder.values[slot - 2] if slot > 1 else "(rare values)"
    ends = [f"{cut:,.7g}" for cut in encoder.cuts[max(slot - 2, 0) : slot]]
    if len(ends) == 1:
        return f"under {ends[0]}" if slot == 1 else f"{ends[0]} or more"
    return " to under ".join(ends) or "(any number)"


def _extremes(names: list[str], effects: np.ndarray) -> tuple[Effect | None, ...]:
    """Of `effects` [names, outputs]: the highest and the lowest, if they show at two digits."""

    def effect(sign: int) -> Effect | None:
        if (sign * effects).max(initial=0) < 0.005:
            return None
        name, output = divmod(int(np.argmax(sign * effects)), effects.shape[1])
        return Effect(names[name], float(effects[name, output]), output)

    return effect(1), effect(-1)


def _spread(effects: np.ndarray, shares: np.ndarray) -> float:
    return float(np.sqrt(np.mean(shares @ (effects - shares @ effects) ** 2)))
