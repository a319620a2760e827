"""Rates among the rows that are in some of the classes, such as each candidate's share of those who voted."""

from dataclasses import replace

import numpy as np

from llp_core.inference.estimates import Rates, within

_NOBODY = 1e-9


def among(rates: Rates, chosen: np.ndarray) -> Rates:
    """`chosen` numbers some of all the classes. A share's error is taken as linear in the counts' errors."""
    is_binary = rates.rate.shape[1] == 1

    def of_chosen(rate: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
        """With two classes, the first one's rate is 1 less `other`, by default the same `rate`."""
        every = np.concatenate([1 - (rate if other is None else other), rate], -1) if is_binary else rate
        return every[..., chosen]

    least, most = of_chosen(rates.least, rates.most), of_chosen(rates.most, rates.least)
    picks = (np.array([[-1.0], [1.0]]) if is_binary else np.eye(rates.rate.shape[1]))[chosen]
    if not is_binary:
        # A share is least where its class is least and its rivals are most. One labelling can give both.
        fewest_rivals, most_rivals, *_ = rates.bounds_of(picks.sum(axis=0) - picks)
        least, most = 1 - _share(most_rivals, least), _share(most, fewest_rivals)
        least, most = np.minimum(least, most), np.maximum(least, most)

    def shares(rate: np.ndarray) -> np.ndarray:
        parts = of_chosen(rate) + _NOBODY**2
        return parts / parts.sum(axis=-1, keepdims=True)

    rate, alike = (within(shares(one), least, most) for one in (rates.rate, rates.neighbourhood))
    return replace(
        rates,
        sizes=rates.sizes * np.maximum(of_chosen(rates.rate).sum(axis=1, keepdims=True), _NOBODY),
        overall=shares(rates.overall),
        rate=rate,
        least=least,
        most=most,
        neighbourhood=alike,
        uncertainty=rates.uncertainty.through(picks - rate[:, :, None] * picks.sum(axis=0)),
    )


def has_nobody(rates: Rates, chosen: np.ndarray) -> np.ndarray:
    """[subgroups]: whether the totals rule out that any of its rows is in the `chosen` classes."""
    if rates.rate.shape[1] == 1:
        return np.zeros(len(rates.rate), bool)
    return rates.most[:, chosen].sum(axis=1) <= _NOBODY


def _share(part: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return part / np.maximum(part + rest, _NOBODY)
