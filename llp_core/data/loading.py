"""From stored records to problems in memory: all the training bags, or a bounded sample of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from llp_core.data.features import Features, FeatureSpace
from llp_core.data.problem import Matrix, Problem, membership_of
from llp_core.data.records import Rows
from llp_core.data.stored import StoredBags
from llp_core.data.totals import Totals
from llp_core.models.network import one_hot


@dataclass(frozen=True)
class Loaded:
    space: FeatureSpace
    features: Features
    membership: sparse.csr_array
    totals: Totals
    bags: np.ndarray
    """Each bag's position in the stored bag table."""

    def take(self, bags: np.ndarray) -> Loaded:
        """These bags and their rows."""
        membership = self.membership[bags]
        rows = np.unique(membership.indices)
        return Loaded(
            self.space, self.features.take(rows), membership[:, rows], self.totals.take(bags), self.bags[bags]
        )

    def problem(self) -> Problem:
        space = self.space
        sources = np.zeros(space.width, np.int64)
        sources[self.features.ids] = np.arange(space.id_columns)
        numbers = np.arange(space.width - space.slots)
        sources[space.slots :] = space.id_columns + numbers.clip(max=space.value_columns)
        for start, stop in space.ordered:  # a bucket may be empty in these rows
            sources[start:stop] = sources[start:stop].max()
        return Problem(design_of(self.features, space), self.membership, self.totals, space.ordered, sources)


def design_of(features: Features, space: FeatureSpace) -> Matrix:
    """[rows, space.width]"""
    items = space.item_table[features.items[:, 0]] if space.item_columns else features.items[:, :0]
    numbers = np.hstack([features.values, items], dtype=np.float64)
    if not space.slots:
        return numbers
    return sparse.hstack([one_hot(features.ids, space.slots), sparse.csr_array(numbers)], format="csr")


def entries_per_row(space: FeatureSpace) -> int:
    """What one row adds to a design matrix."""
    return space.id_columns + space.value_columns + space.item_table.shape[1]


def load_bags(stored: StoredBags) -> Loaded:
    """Every training bag, over rows that stand once however many bags they are in."""
    parts = list(stored.read(stored.row_files))
    membership = sparse.hstack([membership_of(bags_of(part), len(stored.totals)) for part in parts], "csr")
    bags = np.flatnonzero(~stored.held_out)
    return Loaded(stored.space, _features(parts), membership[bags], stored.totals.take(bags), bags)


def load_labelled(stored: StoredBags) -> Loaded:
    """The supervised baseline's rows, each as a bag of its own."""
    parts = list(stored.read(stored.labelled_files))
    labels = np.concatenate([part.labels for part in parts])
    outputs = stored.totals.outputs
    totals = Totals.exact(np.ones(len(labels), np.int64), np.eye(max(outputs, 2))[labels, -outputs:])
    rows = sparse.eye_array(len(labels), format="csr")
    return Loaded(stored.space, _features(parts), rows, totals, np.arange(len(labels)))


def sample_bags(stored: StoredBags, rows: int, most_bags: int) -> Loaded:
    """About so many `rows` of training bags, from the head of each distribution's files.

    Every bag has its own copy of its rows. One that would crowd the others out is thinned.
    """
    training = stored.totals.take(~stored.held_out)
    largest = max(rows // min(len(training), 200), 1)
    wanted = np.minimum(stored.totals.sizes, largest) * ~stored.held_out
    share = min(1, rows / wanted.sum(), most_bags / len(training))
    quotas = np.ceil(share * np.bincount(training.distribution, minlength=len(stored.bag_files)))
    taken, parts = np.zeros(len(stored.totals), np.int64), []
    for files, quota in zip(stored.bag_files, quotas.astype(int), strict=True):
        for part in stored.read(files):
            owners = bags_of(part)[:, 0]
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            lengths = np.diff(starts, append=len(owners))
            _, firsts = np.unique(owners[starts], return_index=True)
            runs = np.sort(firsts[taken[owners[starts[firsts]]] == 0])[:quota]
            kept = np.minimum(lengths[runs], largest)
            chosen = np.repeat(starts[runs] - np.cumsum(kept) + kept, kept) + np.arange(kept.sum())
            parts.append(Rows(part.features.take(chosen), owners[chosen, None]))
            taken[owners[starts[runs]]] = kept
            if not (quota := quota - len(runs)):
                break
    bags = np.flatnonzero(taken)
    membership = membership_of(np.concatenate([bags_of(part) for part in parts]), len(taken)).tocsr()[bags]
    return Loaded(
        stored.space, _features(parts), membership, stored.totals.take(bags).shared(taken[bags]), bags
    )


def bags_of(rows: Rows) -> np.ndarray:
    if rows.bags is None:
        raise ValueError("These records hold labelled rows, which name no bags.")
    return rows.bags


def _features(parts: Sequence[Rows]) -> Features:
    return Features.concatenate([part.features for part in parts])
