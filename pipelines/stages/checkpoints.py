"""What identifies a training, and the checkpoints from which an interrupted one goes on."""

import re
from dataclasses import dataclass

from llp_core.models import LINEAR
from llp_core.settings import TrainSettings
from llp_core.team import ALONE, Team
from pipelines.prepare.output import Prepared
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.layout import CHECKPOINT, TRAINING
from pipelines.runs.migrations import earlier_training, has_earlier_residuals
from pipelines.stages.own_network import build_checksum
from pipelines.storage import files


@dataclass(frozen=True)
class Checkpoint:
    """Named by the training's fingerprint, so that it is never resumed under other data or settings."""

    path: str

    def load(self) -> bytes | None:
        return files.read(self.path) if files.exists(self.path) else None

    def save(self, state: bytes, /) -> None:
        files.write(self.path, state)


def solve_fingerprint(run: Run, prepared: Prepared) -> str:
    return fingerprint(prepared.fingerprint, run.config.solve.model_dump(exclude_defaults=True))


def train_fingerprint(run: Run, prepared: Prepared, typed: bool = True) -> str:
    """Unless `typed`, that of the same config with no `model.type`."""
    config = run.config
    weights = solve_fingerprint(run, prepared) if config.method.needs_weights or config.method.tuned else None
    typed &= config.model.type != LINEAR or config.method.tuned  # only `auto` tries trees by default
    # Only `train` looks at the file of `build`, which may be gone by now.
    unused = {"model": {"build"} if typed else {"build", "type"}}
    settings = config.model_dump(
        mode="json", include={"model", "train"}, exclude=unused, exclude_defaults=True
    )
    return fingerprint(
        prepared.fingerprint, weights, {name: value for name, value in settings.items() if value}
    )


def training_in_force(
    run: Run, prepared: Prepared, force: bool, team: Team = ALONE
) -> tuple[TrainSettings, list[Checkpoint]]:
    """The settings to train by, and the checkpoints of the fit and of the refit.

    An earlier release's model stands, and its checkpoint goes on under its rules, unless training is forced.
    """
    config, wanted = run.config, train_fingerprint(run, prepared)
    # The steps depend on the number of workers, so a team of another size starts anew.
    name = wanted if team.size == 1 else fingerprint(wanted, team.size)
    name = fingerprint(name, build_checksum(config.model)) if config.model.build else name
    earlier, present = (
        [Checkpoint(run.path(f"checkpoint-{one}.npz")) for one in (first, fingerprint(first, "refit"))]
        for first in (name, fingerprint(name, "version 4"))
    )
    if force:
        return config.train, present
    is_trained = config.method.scaled and run.is_current("train", wanted, TRAINING)
    is_earlier = is_trained and has_earlier_residuals(files.read_json(run.path(TRAINING)))
    return (
        (earlier_training(config), earlier)
        if is_earlier or files.exists(earlier[0].path)
        else (config.train, present)
    )


def delete_checkpoints(run: Run) -> None:
    files.delete(run.path(name) for name in files.names_in(run.folder) if re.fullmatch(CHECKPOINT, name))
