"""Synthetic rows in groups that differ in their make-up, as data frames."""

import numpy as np
import pandas as pd
from scipy.special import expit

FEATURES = ["device", "site", "hour"]


def groups(random, sizes, mixing=1.0):
    """The rows, and the features' effect on each one's logit. Less `mixing` sets the groups further apart."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    rows, effects = pd.DataFrame({"group": group}), np.zeros(len(group))
    for name in FEATURES:
        edges = random.dirichlet(np.full(5, mixing), len(sizes)).cumsum(axis=1)[group, :-1]
        codes = np.sum(random.random((len(group), 1)) > edges, axis=1)
        rows[name], effects = np.array(list("vwxyz"))[codes], effects + (codes - 2) * 0.4
    return rows, effects


def uneven(random, rows=30_000, count=300):
    """Zipf sizes. Each group has a shift, and large groups convert less. Returns the labels too."""
    sizes = np.maximum(rows / np.arange(1, count + 1) / np.log(2 * count), 2).astype(int)
    table, effects = groups(random, sizes, 2)
    shifts = random.normal(0, 0.3, count) - 0.25 * (np.log(sizes) - np.log(sizes).mean())
    return table, effects, random.random(len(table)) < expit(effects - 1.5 + shifts[table.group])


def starred(totals, below):
    """A report of one or more columns, whose figures under the threshold are hidden."""
    figures = pd.DataFrame(totals).round(2)
    return figures.astype(str).mask(figures < below, "*").rename_axis("group").reset_index()
