"""Row labels beside totals: a labelled row leaves its bags, and takes its label out of their totals.

As a bag of its own it then enters the same likelihood as the reports, and no row is counted twice.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.laws import GAUSSIAN, thinning


def without_labelled(
    totals: Totals, sizes: np.ndarray, sums: np.ndarray, name: Callable[[int], str]
) -> Totals:
    """What is known of each bag's unlabelled rows, of which there are `sizes`, perhaps 0.

    `sums` [bags, outputs] adds up the other rows' labels. `name` describes a bag, for the error that they
    contradict its total.

    >>> bag = Totals.exact(np.array([10]), np.array([[4.0]]))
    >>> without_labelled(bag, np.array([7]), np.array([[1.0]]), str).low
    array([[3.]])
    """
    # Where our rows are a sample, the labelled ones are among those that the publisher counted.
    sampled = np.minimum(totals.scale, 1)
    counted = totals.sizes / sampled - (totals.sizes - sizes)
    published = totals.times(1 / sampled)
    low, high = published.low - sums, published.high - sums
    least, most = (np.where(counted > 0, end, 0)[:, None] for end in _support(totals, counted))

    # A sum of fractional weights, or of amounts, is published rounded.
    rounding = 0.5 * ((totals.sizes % 1 > 0) | totals.family.is_amount) + 1e-6
    slack = rounding[:, None] + 2 * published.reach
    faulty = ((high < least - slack) | (low > most + slack)) & (totals.scale <= 1)[:, None]
    for bag, output in np.argwhere(faulty)[:1]:
        ends = dict.fromkeys(f"{end[bag, output]:,.10g}" for end in (published.low, published.high))
        of_class = f" for class {output + 1}" * (totals.outputs > 1)
        raise InputError(
            f"The labels contradict {faulty.any(axis=1).sum():,} of the totals. {name(bag)} has "
            f"{' to '.join(ends)}{of_class}, but its {totals.sizes[bag] - sizes[bag]:,.10g} labelled rows "
            f"add up to {sums[bag, output]:,.10g}, and it has {counted[bag]:,.10g} other rows. Does the "
            "report count these labels, over the same period?"
        )

    is_bounded = (low < high) | (published.noise == 0)[:, None]
    if (is_late := totals.arrived < 1).any():  # it is unknown which of the labelled positives have arrived
        is_bounded &= ~is_late[:, None]
        doubt = thinning.variance(sums.max(axis=1), totals.arrived)
        published = published.with_noise(GAUSSIAN, np.sqrt(doubt))
    low, high = (np.where(is_bounded, np.clip(end, least, most), end) for end in (low, high))
    fraction = np.divide(sizes, counted, out=np.ones(len(sizes)), where=sizes > 0)
    rest = replace(published, low=low, high=high).times(fraction)
    return replace(rest, sizes=sizes, scale=np.where(totals.scale < 1, fraction, totals.scale))


def _support(totals: Totals, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Under any link an amount may be negative: a refund contradicts nothing."""
    unbounded = np.full(len(sizes), np.inf)
    return (-unbounded, unbounded) if totals.family.is_amount else totals.family.support(sizes)
