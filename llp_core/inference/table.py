"""Estimates as a table with a line for each subgroup and class, and what to warn its reader of."""

from collections.abc import Collection, Sequence
from dataclasses import fields

import numpy as np

from llp_core.encoding.encoders import Encoding, Vocabulary
from llp_core.inference.estimates import Estimates
from llp_core.inference.fit import Fit
from llp_core.inference.uncertainty import Relation

CLASS = "class"
_NAMED_SUBGROUPS = 3


def relation_of(by: Collection[str], encoding: Encoding, fit: Fit) -> Relation:
    """A fit that leaves effects out may have left out those of `by`."""
    categories = {encoder.column for encoder in encoding.slotted if isinstance(encoder, Vocabulary)}
    if by and not (fit.keeps_every_effect and set(by) <= {*categories, *encoding.number_columns}):
        return "other"
    return "features" if len(by) > 1 else "category" if set(by) <= categories else "number"


def key_names(by: Sequence[str]) -> list[str]:
    """The table's names for the columns `by`. One that the table uses itself, such as `class`, gets `by_`."""
    names, own = [], {CLASS, *(column.name for column in fields(Estimates))}
    for name in by:
        renamed = name
        while renamed in own or (renamed != name and renamed in by):
            renamed = f"by_{renamed}"
        names.append(renamed)
    return names


def table_columns(estimates: Estimates, classes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each line's subgroup, and the columns that follow the keys. `classes` has a name for each output."""
    subgroups, outputs = estimates.rate.shape
    lines = np.repeat(np.arange(subgroups), outputs)
    figures = {name: values.ravel() for name, values in vars(estimates).items()}
    return lines, {CLASS: np.tile(classes, subgroups), **figures, "rows": estimates.rows[lines]}


def most_fragile(estimates: Estimates) -> np.ndarray:
    """The few fragile subgroups that a warning names."""
    gaps = (np.abs(estimates.rate - estimates.neighbourhood) * estimates.fragile).max(axis=1)
    return np.argsort(-gaps, kind="stable")[: min(np.count_nonzero(gaps), _NAMED_SUBGROUPS)]


def fragility_warning(
    estimates: Estimates, names: Sequence[str], by: Sequence[str], classes: np.ndarray, own_rows: bool
) -> str:
    """`names` are those of the subgroups `most_fragile`, of which there must be some."""
    examples = []
    for subgroup, name in zip(most_fragile(estimates), names, strict=True):
        rate, neighbourhood = estimates.rate[subgroup], estimates.neighbourhood[subgroup]
        output = np.argmax(np.abs(rate - neighbourhood) * estimates.fragile[subgroup])
        of_class = f", class {classes[output]}," if len(classes) > 1 else ""
        examples.append(f"{name!r}{of_class} has {rate[output]:.3g} against {neighbourhood[output]:.3g}")
    count = f"{estimates.fragile.any(axis=1).sum():,} of {len(estimates.rows):,}"
    rival = "the neighbourhood estimate, which fits the totals as well" if own_rows else "the overall rate"
    return (
        f"The rates of {count} subgroups are fragile: they rest on the model more than on the totals, and "
        f"lie far from {rival} ({'; '.join(examples)}). The model takes a row's own features to explain "
        "why bags differ. If a bag's make-up acts on all its rows, the truth may be outside the interval. "
        f"To settle it, get a report grouped by {' and '.join(by) or 'other columns'}. Failing that, "
        "see whether the rate holds with the bags' make_up as a feature, and publish the bounds and the "
        "neighbourhood estimate too."
    )
