"""What identifies a training, and the checkpoints from which an interrupted one goes on."""

import re
from dataclasses import dataclass

from llp_core.models import LINEAR
from llp_core.settings import TrainSettings
from llp_core.team import ALONE, Team
from pipelines.prepare.output import Prepared
from pipelines.runs.folder import Run, fingerprint
from pipelines.runs.layout import CHECKPOINT, TRAINING
from pipelines.stages.own_network import build_checksum
from pipelines.storage import files

_EPOCHS_IN_VERSION_3, _TUNED_STEPS_IN_VERSION_3 = 20, 4000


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


def train_fingerprint(run: Run, prepared: Prepared) -> str:
    config = run.config
    weights = solve_fingerprint(run, prepared) if config.method.needs_weights or config.method.tuned else None
    settings = config.model_dump(mode="json", include={"model", "train"}, exclude_defaults=True)
    settings.get("model", {}).pop("build", None)  # `train` alone looks at that file, which may be gone

    def of_settings() -> str:
        return fingerprint(prepared.fingerprint, weights, {key: one for key, one in settings.items() if one})

    stated = of_settings()
    if config.model.type != LINEAR:
        return stated
    # A model that is linear with no `type` stated is what `linear` asks for too.
    del settings["model"]["type"]
    is_there = run.manifest["stages"].get("train", {}).get("fingerprint") == of_settings()
    is_linear = (
        is_there
        and files.exists(run.path(TRAINING))
        and not files.read_json(run.path(TRAINING)).get("rounds")
    )
    return of_settings() if is_linear or not config.method.tuned else stated


def training_in_force(
    run: Run, prepared: Prepared, force: bool, team: Team = ALONE
) -> tuple[TrainSettings, list[Checkpoint]]:
    """The settings to train by, and the checkpoints of the fit and of the refit.

    Before format version 4 residuals were raw and epochs were fixed. A model of that time stands, and a
    checkpoint of that time goes on under those rules, unless training is forced.
    """
    config, wanted = run.config, train_fingerprint(run, prepared)
    # The steps depend on the number of workers, so a team of another size starts anew.
    name = wanted if team.size == 1 else fingerprint(wanted, team.size)
    name = fingerprint(name, build_checksum(config.model)) if config.model.build else name
    earlier, present = (
        [Checkpoint(run.path(f"checkpoint-{one}.npz")) for one in (first, fingerprint(first, "refit"))]
        for first in (name, fingerprint(name, "version 4"))
    )
    if force or not (files.exists(earlier[0].path) or _has_raw_model(run, wanted)):
        return config.train, present
    changes: dict[str, object] = {"residuals": "raw"}
    if not (config.train.epochs or (config.model.starts_linear and config.train.takes_passes)):
        changes["epochs"] = _EPOCHS_IN_VERSION_3
        if config.method.tuned and config.model.starts_linear:
            changes["max_steps"] = config.train.max_steps or _TUNED_STEPS_IN_VERSION_3
    return config.train.model_copy(update=changes), earlier


def _has_raw_model(run: Run, wanted: str) -> bool:
    is_there = run.config.method.scaled and run.is_current("train", wanted, TRAINING)
    return is_there and files.read_json(run.path(TRAINING)).get("residuals") != "scaled"


def delete_checkpoints(run: Run) -> None:
    files.delete(run.path(name) for name in files.names_in(run.folder) if re.fullmatch(CHECKPOINT, name))
