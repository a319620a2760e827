"""Fitting trees and networks, which bags that they have not seen must stop and judge."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from llp_core.models.predictor import Predictor
from llp_core.optimisers.progress import Solution, Stopping
from llp_core.selection.auto import Choice, choose_linear
from llp_core.selection.errors import errors_on
from llp_core.selection.held_out import Unseen, judging_bags
from llp_core.selection.networks import NETWORK_ROWS, beats, choose_network
from llp_core.selection.trees import TreeFit
from llp_core.settings import TrainSettings
from llp_core.training.sources import TrainingBags
from llp_core.training.tuning import choose


@dataclass(frozen=True)
class Trained:
    """Its model and its totals are in the `choice`'s unit."""

    choice: Choice
    solution: Solution
    unseen: Unseen | None = None
    warnings: tuple[str, ...] = ()


def with_trees(
    source: TrainingBags,
    linear: Predictor,
    choice: Choice,
    settings: TrainSettings,
    seed: int,
    regardless: bool,
) -> tuple[Predictor, Unseen | None] | None:
    """As `TreeFit.boosted`. Past memory, the trees are fitted to a sample of the bags."""
    fit, team = TreeFit(choice, settings, source.weights, seed), source.team
    with threadpool_limits(1, "blas"):  # its idle threads spin, on the cores that LightGBM needs
        predictor, unseen = fit.boosted(source.fitting_sample(), linear, regardless)
    if team.size > 1:  # machines may round differently, and all must go on with one model
        predictor = Predictor.from_bytes(team.gather(predictor.to_bytes())[0])
    return None if predictor.is_linear else (predictor, unseen)


def tuned_mlp(source: TrainingBags, choice: Choice, strength: float | None, seed: int) -> Trained:
    """An MLP, if on held-out bags it clearly beats a linear model; otherwise that model.

    Within a bag, a network's errors on single rows cancel. So it can fit totals as well as the linear model
    and still be far worse on rows, and only a clear gain on totals is evidence for it.
    """
    source, start, unit = source.in_units(choice.unit), choice.predictor, choice.unit
    sample = source.sample()
    linear = start.linear_start(sample.totals.rate)
    held_out = judging_bags(len(sample.totals), seed)
    if held_out.any():
        judging, rest = sample.take(np.flatnonzero(held_out)).covered(), source.without(sample.bags[held_out])
        choice = choose_network(rest.sample(NETWORK_ROWS), judging, start, strength)
        solution = rest.optimise(choice, Stopping(lambda network: float(errors_on(judging, network).mean())))
        rival = choose_linear(sample.take(np.flatnonzero(~held_out)).covered(), linear, strength, seed)
        if beats(solution.predictor, rival.predictor.in_units(1 / rival.unit), sample, held_out):
            return Trained(
                replace(choice, unit=unit), solution, Unseen(judging.scored(solution.predictor.logits))
            )
    else:
        rival = choose_linear(sample, linear, strength, seed)
    solution = source.for_second_model().in_units(rival.unit).optimise(rival)
    return Trained(replace(rival, unit=unit * rival.unit), solution)


def own_network(source: TrainingBags, start: Predictor, settings: TrainSettings, seed: int) -> Trained:
    """The user's network at its best epoch on held-out bags or, if `epochs` are set, after the last one."""
    sample = None if settings.epochs or source.streams_labels else source.sample()
    if sample is None or not (held_out := judging_bags(len(sample.totals), seed)).any():
        choice = choose(source, start, settings, seed)
        solution = source.in_units(choice.unit).optimise(choice)
        return Trained(choice, replace(solution, predictor=solution.predictor.as_stored()))
    rest = source.without(sample.bags[held_out])
    choice, judging = choose(rest, start, settings, seed), sample.take(np.flatnonzero(held_out)).covered()
    judging = replace(judging, totals=judging.totals.in_units(choice.unit))

    def error(predictor: Predictor) -> float:
        return float(errors_on(judging, predictor).mean())

    solution = rest.in_units(choice.unit).optimise(choice, Stopping(error))
    network, warnings = solution.predictor.as_stored(), []
    if choice.linear and (ours := error(network)) > (theirs := error(choice.linear.predictor)):
        warnings.append(
            f"On held-out bags your network has the error {ours:.3g}, and a linear model {theirs:.3g}. On "
            "single rows the network may be far worse. Try a smaller network, or the default model."
        )
    unseen = Unseen(judging.scored(network.logits))
    return Trained(choice, replace(solution, predictor=network), unseen, tuple(warnings))
