"""What every step of `prepare` knows."""

from dataclasses import dataclass, field

from pipelines.config.schema import Config
from pipelines.execution.scratch import Scratch
from pipelines.execution.shuffle import Shuffle
from pipelines.sources.requests import rows_source, training_request
from pipelines.sources.source import Source
from pipelines.storage import files


@dataclass(frozen=True)
class Extras:
    """Output that only some methods need."""

    row_labels: bool = False
    bag_records: bool = False
    """A later stage can add these from the stored rows."""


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

    @property
    def counts_proxies(self) -> bool:
        """Clusters are costly, and `solve` can find them in the stored rows if W is wanted after all."""
        return self.extras.bag_records or self.config.method.needs_weights or bool(self.config.proxy.column)

    def output(self, *names: str) -> str:
        return files.join(self.folder, *names)

    def salt(self, purpose: str) -> str:
        return f"{purpose} {self.config.seed}"
