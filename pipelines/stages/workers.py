"""Training on several machines: who the workers are, and whether they were given the same job."""

import json
import os
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from llp_core.errors import InputError
from llp_core.team import ALONE, Team
from pipelines.config.load import with_paths
from pipelines.config.schema import Config
from pipelines.progress import LOG


def join_team() -> Team:
    """The workers that TF_CONFIG names, once all of them have started."""
    if os.environ.get("TF_CONFIG", "").strip() in ("", "{}"):
        return ALONE
    LOG.info("train: waiting for the workers that TF_CONFIG names")
    from llp_core.tensors.cluster import Cluster

    team = Cluster()
    LOG.info("train: this is worker %d of %d, counted from 0", team.index, team.size)
    return team


def agree_on_config(team: Team, config: Config) -> None:
    """Paths count by their names alone, since each machine may have the files in another folder."""
    if team.size == 1:
        return
    settings = with_paths(config.model_dump(mode="json"), os.path.basename)
    settings["model"].pop("build")  # `train` compares the files themselves
    facts = dict(_leaves(settings)) | {"the version of genbags": version("genbags")}
    agree(team, facts, "Give every worker the same config, options and image.")


def agree(team: Team, facts: dict[str, Any], cure: str) -> None:
    """Raises on every worker, unless all have the same `facts`."""
    chief, *others = map(json.loads, team.gather(json.dumps(facts).encode()))
    for worker, theirs in enumerate(others, 1):
        for name in chief | theirs:
            if chief.get(name) != theirs.get(name):
                raise InputError(
                    f"The workers disagree on {name}: worker 0 has {json.dumps(chief.get(name))}, and worker "
                    f"{worker} has {json.dumps(theirs.get(name))}. {cure}"
                )


def from_chief(team: Team, value: Any = None) -> Any:
    """The chief's JSON `value`. Every worker waits here until all have arrived."""
    return json.loads(team.gather(json.dumps(value).encode())[0])


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
