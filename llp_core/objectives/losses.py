"""Each method's loss. The method table lies below, so that checking a config loads nothing numerical."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from llp_core.methods import METHODS
from llp_core.objectives import likelihood, residuals
from llp_core.objectives.batch import Counts
from llp_core.objectives.objective import Objective

_BUILT_IN: dict[str, Callable[..., Objective]] = {
    "auto": likelihood.joint,
    "joint": likelihood.joint,
    "count": likelihood.count,
    "genbags": partial(residuals.generalized, power=2),
    "genbags_l1": partial(residuals.generalized, power=1),
    **{f"bag_l{power}": partial(residuals.single, power=power) for power in (1, 2)},
    **{f"random_l{power}": partial(residuals.random, power=power) for power in (1, 2)},
    "bag_kl": residuals.divergence,
    "easy_llp": residuals.easy_llp,
    "mean_map": residuals.mean_map,
    "centred_square": residuals.centred_square,
    "supervised": residuals.supervised,
}


def objective_of(
    name: str, totals: Totals, weights: np.ndarray | None = None, counts: Counts | None = None
) -> Objective:
    """`weights` is W, with a row for each distribution. Those with no bag in `totals` are left out.

    `counts` are from `objectives.deviations`. Without them a loss takes the raw residuals.
    """
    method = METHODS.get(name)
    if not method or not (build := method.objective or _BUILT_IN.get(name)):
        raise InputError(f"There is no loss named {name!r}.")
    if method.needs_weights and weights is None:
        raise InputError(f"The method {name} needs the weights W, which solving the SDP gives.")
    if counts and method.scaled:
        build = partial(build, scaled=True)
    elif counts:
        totals = replace(
            Totals.exact(totals.sizes, counts.low, totals.link),
            grouping=totals.grouping,
            distribution=totals.distribution,
        )
    return replace(build(totals, weights), name=name, counts=counts)


def check_amounts(totals: Totals, name: str) -> None:
    """Refuses totals of an amount that this method, or their link, cannot fit."""
    if not totals.family.is_amount:
        return
    if not METHODS[name].takes_amounts:
        raise InputError(f"The method {name} is for classes, and these totals are of an amount. Use auto.")
    if totals.rate[0] <= totals.family.support(np.ones(1))[0][0] + 1e-12 * totals.unit:
        doubt = ", as far as their noise and hidden cells show" if totals.is_uncertain.any() else ""
        raise InputError(
            f"The totals add up to 0 or less{doubt}, and the log link needs more. Use the identity link."
        )
