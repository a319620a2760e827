"""A trained model with all that it takes to read and score new rows. One file, inside the SavedModel."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from zipfile import BadZipFile

import numpy as np

from llp_core.data.features import FeatureSpace
from llp_core.encoding.encoders import Encoding
from llp_core.errors import InputError
from llp_core.models.network import Network
from pipelines.config.schema import Config
from pipelines.config.sections import Data, Paths
from pipelines.sources import movielens
from pipelines.sources.source import InputFile, Source
from pipelines.storage import files
from pipelines.storage.versions import FORMAT_VERSION, check_version

SCORER = "assets.extra/genbags.npz"
"""Relative to the SavedModel's folder."""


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
        except (OSError, ValueError, EOFError, BadZipFile):
            raise InputError(
                f"{path} is missing or damaged. Run `genbags train` again with --force."
            ) from None
        described = json.loads(stored["json"].tobytes())
        check_version(described["format_version"], path)
        config = Config.model_validate(described["config"])
        encoding = Encoding.model_validate(described["encoding"])
        network = Network.load(io.BytesIO(stored["network"].tobytes()))
        return Scorer(config, encoding, stored["items"], network, described["prepared"])


def other_rows(data: Data, path: Paths, **settings: object) -> Data:
    """The settings for more rows like those of `data`. A file's own ending outranks the training format."""
    if data.format in ("csv", "parquet", "tfrecord") and re.search(
        r"\.(csv|tsv|parquet|tfrecord)", str(path), re.I
    ):
        data = data.model_copy(update={"format": None})
    return data.model_copy(update={"path": path} | {key: value for key, value in settings.items() if value})


def movies_for(source: Source, inputs: Sequence[InputFile], data: Data) -> movielens.Movies | None:
    """Only where a feature or key is joined from the movies; the vectors are part of the model."""
    if not set(source.request.joined) & set(source.request.texts):
        return None
    paths = movielens.side_files(data.model_copy(update={"genome": False}), inputs[0])
    return movielens.load_movies(paths)[0]
