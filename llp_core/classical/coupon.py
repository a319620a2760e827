"""The coupon problem of "Estimating Labels from Label Proportions": who buys only if treated?"""

from typing import Any

import numpy as np
import pandas as pd

from llp_core.errors import InputError


def coupon_bags(treated: Any, bought: Any) -> tuple[np.ndarray, pd.DataFrame]:
    """Each customer's bag, and the bags' counts of `never` buyers, `complier`s and `always` buyers.

    The treatment must be randomised, and nobody may buy only when untreated. The control rate is then the
    proportion of always-buyers, and the treated rate adds the compliers.

    >>> bags, counts = coupon_bags([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 0, 1, 1])
    >>> counts.loc["treated, bought"].to_dict()
    {'never': 0.0, 'complier': 1.0, 'always': 1.0}
    """
    treated, bought = _flags("treated", treated), _flags("bought", bought)
    if treated.shape != bought.shape:
        raise InputError(
            f"treated has {len(treated)} entries and bought {len(bought)}. Give one per customer."
        )
    if treated.all() or not treated.any():
        raise InputError("The experiment needs both treated and control customers, and has only one kind.")
    always, reached = bought[~treated].mean(), bought[treated].mean()
    if reached <= always:
        raise InputError(
            f"The treated rate, {reached:.2%}, is not above the control rate, {always:.2%}, which leaves no "
            "compliers. Check that `treated` is not reversed; otherwise the treatment does not help."
        )
    if always == 0 or reached == 1:
        raise InputError(
            f"With a control rate of {always:.0%} and a treated rate of {reached:.0%}, one arm's outcome "
            "already tells who complies. Fit an ordinary classifier to that arm."
        )
    mixtures = pd.DataFrame(
        [[1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 1]] * np.array([1 - reached, reached - always, always]),
        index=["control, did not buy", "control, bought", "treated, did not buy", "treated, bought"],
        columns=["never", "complier", "always"],
    )
    cells = 2 * treated + bought
    return mixtures.index.to_numpy()[cells], mixtures.mul(np.bincount(cells) / mixtures.sum(axis=1), axis=0)


def _flags(name: str, values: Any) -> np.ndarray:
    series = pd.Series(values)
    if len(others := series[~series.isin([0, 1, False, True])]):
        raise InputError(f"{name} holds {others.tolist()[0]!r}. Give True or False for every customer.")
    return series.to_numpy(bool)
