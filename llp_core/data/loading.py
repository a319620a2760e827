"""From stored records to problems in memory: all the training bags, or a bounded sample of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy import sparse

from llp_core.data.design import design_of
from llp_core.data.features import Features, FeatureSpace, take_rows
from llp_core.data.parts import in_threads
from llp_core.data.problem import Problem, membership_of
from llp_core.data.records import Rows
from llp_core.data.stored import StoredBags
from llp_core.data.totals import Totals

# What is held in memory at once: rows, and numbers in their design matrix.
_MOST_ROWS, _MOST_ENTRIES = 500_000, 16_000_000
# What tuning needs: numbers in the design matrix, and rows of the rarest class.
_PILOT_ENTRIES, _PILOT_LABELS = 3_000_000, 10_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Loaded:
    space: FeatureSpace
    features: Features
    membership: sparse.csr_array
    totals: Totals
    bags: np.ndarray
    """Each bag's position in the stored bag table."""

    def problem(self) -> Problem:
        space = self.space
        sources = np.zeros(space.width, np.int64)
        sources[self.features.ids] = np.arange(space.id_columns)
        sources[space.slots :] = space.sources_past_slots
        for start, stop in space.ordered:  # a bucket may be empty in these rows
            sources[start:stop] = sources[start:stop].max()
        design = design_of(self.features, space)
        weights = None if self.features.weights is None else self.features.weights.astype(np.float64)
        return Problem(
            design, self.membership, self.totals, space.ordered, sources, self.bags, weights, space.wide
        )


def rows_in_memory(stored: StoredBags) -> int:
    """How many rows can be fitted at once."""
    space = stored.space
    entries = space.row_entries + space.item_table.shape[1] + stored.overlap
    return min(_MOST_ROWS, _MOST_ENTRIES // entries, _MOST_ENTRIES // 8 // stored.totals.outputs)


def pilot_rows(stored: StoredBags) -> int:
    """How many rows are worth tuning on. More would cost time, and hardly move the penalties."""
    space, totals = stored.space, stored.training_totals
    # An amount may be 0 in nearly every row, so it is taken to be rare.
    rarest = 0.0 if totals.family.is_amount else min(totals.rate.min(), 1 - totals.rate.max())
    rows = max(_PILOT_ENTRIES / max(space.row_entries, 1), _PILOT_LABELS / (rarest + 1e-9))
    return min(int(rows), rows_in_memory(stored))


def load_bags(stored: StoredBags) -> Loaded:
    """Every training bag, over rows that stand once however many bags they are in."""
    return _loaded(stored, list(stored.row_parts))


def load_labelled(stored: StoredBags, most: int | None = None) -> Loaded:
    """The supervised baseline's rows, each as a bag of one row: all of them, or about the `most`."""
    some = slice(None, None, math.ceil(stored.labelled_rows / most) if most else 1)
    parts = _gathered(
        stored,
        [part.take(np.arange(len(part.features))[some]) for part in stored.read(stored.labelled_files)],
    )
    labels = np.concatenate([part.labels for part in parts])
    features, outputs = _features(parts), stored.totals.outputs
    values = labels[:, None] if stored.totals.family.is_amount else np.eye(max(outputs, 2))[labels, -outputs:]
    sizes = np.ones((len(labels), 1)) * features.row_weights
    totals = Totals.exact(sizes[:, 0], sizes * values, stored.totals.link)
    rows = sparse.eye_array(len(labels), format="csr")
    return Loaded(stored.space, features, rows, totals, np.arange(len(labels)))


def sample_bags(
    stored: StoredBags, rows: int, most_bags: int, share_rows: bool = False, least_bags: int = 200
) -> Loaded:
    """A sample of about `rows` rows: the first bags of each distribution, which stand in random order.

    A bag that would leave no room for `least_bags` is thinned, and its rows are weighted back to its size.
    Every bag has its own copy of its rows, unless `share_rows` asks for the true overlaps.
    """
    sizes, training = stored.row_counts, np.flatnonzero(~stored.held_out)
    largest = max(rows // min(len(training), least_bags), 1)
    share_rows &= stored.overlap > 1
    fits = (stored.rows if share_rows else sizes[training].sum()) <= rows
    kept = sizes if fits else np.minimum(sizes, largest)
    fraction = min(1 if fits else rows / kept[training].sum(), most_bags / len(training))
    wanted = np.zeros(len(sizes), np.int64)
    for distribution in np.unique(stored.training_totals.distribution):
        bags = training[stored.totals.distribution[training] == distribution]
        bags = bags[: math.ceil(fraction * len(bags))]
        wanted[bags] = kept[bags]
    shared = np.append((wanted == sizes) & share_rows, False)  # the last entry serves the padding, -1
    chances = np.append(wanted / np.maximum(sizes, 1), 0) * ~shared

    def chosen(part: Rows) -> list[Rows]:
        bags = bags_of(part)
        together = np.flatnonzero(shared[bags].any(axis=1))
        rows, places = np.nonzero(chances[bags])
        owners = bags[rows, places]
        # Each bag turns the rows' ranks by an angle of its own, so that thinned bags keep different rows.
        drawn = (take_rows(part.ranks, rows) / 2**32 + owners * _GOLDEN_RATIO) % 1 < chances[owners]
        return [
            Rows(part.features.take(together), np.where(shared[bags[together]], bags[together], -1)),
            Rows(part.features.take(rows[drawn]), owners[drawn, None]),
        ]

    loaded = _loaded(stored, list(chain.from_iterable(in_threads(chosen, stored.row_parts))))
    return _weighted_back(loaded, (wanted < sizes)[loaded.bags])


def _weighted_back(loaded: Loaded, thinned: np.ndarray) -> Loaded:
    """The rows of a `thinned` bag are in no other."""
    if not thinned.any():
        return loaded
    totals, weights = loaded.totals, (np.ones((len(loaded.features), 1)) * loaded.features.row_weights)[:, 0]
    kept = np.where(thinned, loaded.membership @ weights / totals.sizes, 1)
    features = replace(loaded.features, weights=weights * (1 + loaded.membership.T @ (1 / kept - 1)))
    return replace(loaded, features=features, totals=replace(totals, held=totals.held * kept))


def _loaded(stored: StoredBags, parts: Sequence[Rows]) -> Loaded:
    """The training bags that have rows in these `parts`."""
    parts = _gathered(stored, parts)
    membership = sparse.hstack([membership_of(bags_of(part), len(stored.totals)) for part in parts], "csr")
    bags = np.flatnonzero(~stored.held_out & (np.diff(membership.indptr) > 0))
    return Loaded(stored.space, _features(parts), membership[bags], stored.totals.take(bags), bags)


def _gathered(stored: StoredBags, parts: Sequence[Rows]) -> Sequence[Rows]:
    """The rows that all the members have read."""
    if stored.team.size == 1:
        return parts
    others = ({"bags": part.bags, "labels": part.labels} for part in parts)
    fields = [
        part.features.packed() | {name: array for name, array in more.items() if array is not None}
        for part, more in zip(parts, others, strict=True)
    ]
    members = stored.team.gather_arrays([array for part in fields for array in part.values()])
    arrays, names = chain.from_iterable(members), list(fields[0])
    received = (dict(zip(names, part, strict=True)) for part in zip(*[arrays] * len(names), strict=True))
    return [
        Rows(Features.unpacked(one, stored.space), one.get("bags"), one.get("labels")) for one in received
    ]


def bags_of(rows: Rows) -> np.ndarray:
    if rows.bags is None:
        raise ValueError("These records hold labelled rows, which name no bags.")
    return rows.bags


def _features(parts: Sequence[Rows]) -> Features:
    return Features.concatenate([part.features for part in parts])
