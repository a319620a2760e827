"""A trained model with all that it takes to read and score new rows. One file, inside the SavedModel."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from functools import cached_property
from zipfile import BadZipFile

import numpy as np

from llp_core.data.features import FeatureSpace
from llp_core.encoding.encoders import Encoding
from llp_core.errors import InputError
from llp_core.models.network import Network
from pipelines.config.schema import Config
from pipelines.runs.versions import FORMAT_VERSION, check_version
from pipelines.storage import files


@dataclass(frozen=True)
class Scorer:
    config: Config
    encoding: Encoding
    item_table: np.ndarray
    network: Network
    prepared: str
    """The fingerprint of the bags that it was trained on."""

    @cached_property
    def space(self) -> FeatureSpace:
        return self.encoding.space(self.item_table)

    @property
    def score_names(self) -> list[str]:
        return ["score"] if self.config.outputs == 1 else [f"score_{name}" for name in self.config.classes]

    def to_bytes(self) -> bytes:
        described = {
            "format_version": FORMAT_VERSION,
            "config": self.config.model_dump(mode="json"),
            "encoding": self.encoding.model_dump(mode="json"),
            "prepared": self.prepared,
        }
        network, file = io.BytesIO(), io.BytesIO()
        self.network.save(network)
        as_bytes = {"json": json.dumps(described).encode(), "network": network.getvalue()}
        np.savez(
            file,
            allow_pickle=False,
            items=self.item_table,
            **{name: np.frombuffer(content, np.uint8) for name, content in as_bytes.items()},
        )
        return file.getvalue()

    @staticmethod
    def load(path: str) -> Scorer:
        try:
            stored = dict(np.load(io.BytesIO(files.read(path))))
            described = json.loads(stored["json"].tobytes())
        except (OSError, ValueError, EOFError, KeyError, NotImplementedError, BadZipFile):
            raise InputError(
                f"{path} is missing or damaged. Run `genbags train` again with --force."
            ) from None
        check_version(described["format_version"], path)
        config = Config.model_validate(described["config"])
        encoding = Encoding.model_validate(described["encoding"])
        network = Network.load(io.BytesIO(stored["network"].tobytes()))
        return Scorer(config, encoding, stored["items"], network, described["prepared"])
