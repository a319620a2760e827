"""What every step of `prepare` knows."""

from dataclasses import dataclass, field

from llp_core.methods import METHODS
from pipelines.config.schema import Config
from pipelines.execution.scratch import Scratch
from pipelines.execution.shuffle import Shuffle
from pipelines.sources.requests import rows_source, training_request
from pipelines.sources.source import Source
from pipelines.storage import files


@dataclass(frozen=True)
class Extras:
    """Output that only one method needs, and that is written only when that method is asked for."""

    row_labels: bool = False
    mean_operator: bool = False

    @staticmethod
    def for_methods(*methods: str) -> "Extras":
        known = [METHODS[name] for name in methods if name in METHODS]  # `compare` takes others too
        return Extras(
            any(one.needs_row_labels for one in known), any(one.needs_mean_operator for one in known)
        )


@dataclass(frozen=True)
class Job:
    config: Config
    folder: str
    scratch: Scratch
    extras: Extras
    shuffle: Shuffle = field(default_factory=Shuffle)

    @property
    def source(self) -> Source:
        return rows_source("data", self.config.data, training_request(self.config), self.scratch.path("data"))

    def output(self, *names: str) -> str:
        return files.join(self.folder, *names)

    def salt(self, purpose: str) -> str:
        return f"{purpose} {self.config.seed}"
