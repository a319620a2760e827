"""The `solve` stage: from the moments to W."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from llp_core.methods import METHODS
from llp_core.team import ALONE, Team
from llp_core.weights.moments import Moments
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.layout import WEIGHTS
from pipelines.stages.checkpoints import solve_fingerprint, training_in_force
from pipelines.storage import files


def solve(run: Run, prepared: Prepared, force: bool = False, residuals: str | None = None) -> np.ndarray:
    """W, with trace 1, for these `residuals` or else the config's."""
    residuals, wanted = residuals or run.config.train.residuals, solve_fingerprint(run, prepared)
    wanted = wanted if residuals == "raw" else fingerprint(wanted, residuals)
    if force or not run.is_current("solve", wanted, WEIGHTS):
        from llp_core.weights.sdp import solve_weights

        with run.stage("solve", wanted, WEIGHTS):
            files.delete([run.path(WEIGHTS)])
            weights = solve_weights(_moments(run, prepared, residuals == "raw"), run.config.solve)
            about = {"distributions": prepared.summary["distributions"], "residuals": residuals}
            files.write_json(run.path(WEIGHTS), content := weights.to_json() | about)
        _describe(content["certificate"], weights.warnings)
    else:
        LOG.info("solve: up to date")
    return np.array(files.read_json(run.path(WEIGHTS))["W"])


def weights_for(
    run: Run, prepared: Prepared, *methods: str, force: bool = False, team: Team = ALONE
) -> np.ndarray | None:
    """The W for the coming training, if any of these `methods` needs one. `force` is the training's."""
    if not any(METHODS[name].needs_weights for name in methods if name in METHODS):
        if not files.exists(run.path(WEIGHTS)):  # `prepare` has deleted any earlier W
            run.manifest["stages"].pop("solve", None)
        return None
    return solve(run, prepared, residuals=training_in_force(run, prepared, force, team)[0].residuals)


def _moments(run: Run, prepared: Prepared, raw: bool) -> Moments:
    if raw and prepared.summary["proxies"]:
        return prepared.moments
    from llp_core.training.fit import stored_moments

    config, encoding = run.config, prepared.encoding[0]
    with prepared.stored_bags() as stored:
        # Distributions that are packed by a column really differ. The others take their grouping's number.
        groupings = np.zeros(len(stored.bag_files), int)
        groupings[stored.totals.distribution] = stored.totals.grouping
        packed = [
            index for index, one in enumerate(config.bags) if one.distributions and one.distributions.by
        ]
        dealt_from = np.where(np.isin(groupings, packed), -1 - np.arange(len(groupings)), groupings)
        counts = prepared.proxy_counts
        return stored_moments(stored, counts, config.proxy.buckets, raw, dealt_from, config.seed, encoding)


def _describe(certificate: dict[str, Any], warnings: Sequence[str]) -> None:
    before, after = (
        f"{value:,.4g}" if value else "infinite"
        for value in (certificate["plain_condition"], certificate["condition"])
    )
    LOG.info(
        "solve: %s SDP; condition number %s, from %s for plain bags", certificate["problem"], after, before
    )
    for warning in warnings:
        LOG.warning(warning)
