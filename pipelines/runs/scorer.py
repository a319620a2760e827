"""A trained model with all that it takes to read and score new rows. One file, inside the SavedModel."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from functools import cached_property
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from llp_core.data.features import FeatureSpace
from llp_core.encoding.encoders import Encoding
from llp_core.encoding.model_file import pack_model
from llp_core.errors import InputError
from llp_core.formats import FORMAT_VERSION, NO_PATH
from llp_core.models.network import Network
from llp_core.settings import ModelSettings
from pipelines.config.schema import Config, RowSettings
from pipelines.runs.migrations import current_description
from pipelines.runs.versions import check_version
from pipelines.storage import files
from pipelines.storage.failures import raise_if_storage_failed


class Description(BaseModel):
    """All of a stored model but its arrays. It tells nothing of the training files or the reports."""

    format_version: int = FORMAT_VERSION
    rows: RowSettings
    classes: tuple[str, ...]
    model: ModelSettings
    encoding: Encoding
    prepared: str
    """The fingerprint of the bags that it was trained on."""
    columns: tuple[str, ...] = ()
    """For a model that was fitted in Python: the columns of `X`, by which an array is read."""
    odd_cells: dict[str, dict[str, float]] = {}
    """By kind and column, the proportion of the training rows that were blank, rare or far out."""

    @staticmethod
    def of(config: Config, encoding: Encoding, prepared: str) -> Description:
        kept = config.model_dump(include=set(RowSettings.model_fields))
        for table in (kept["data"], *kept["features"]["side_tables"]):
            table["path"] = NO_PATH
        rows, encoding = RowSettings(**kept), encoding.without_people
        return Description(
            rows=rows, classes=config.classes, model=config.model, encoding=encoding, prepared=prepared
        )


@dataclass(frozen=True)
class Scorer:
    about: Description
    item_table: np.ndarray
    network: Network

    @property
    def encoding(self) -> Encoding:
        return self.about.encoding

    @cached_property
    def space(self) -> FeatureSpace:
        return self.encoding.space(self.item_table)

    @property
    def score_names(self) -> list[str]:
        return [f"score_{name}" for name in self.about.classes] if len(self.about.classes) > 2 else ["score"]

    def to_bytes(self) -> bytes:
        return pack_model(self.about.model_dump(mode="json"), self.item_table, self.network)

    @staticmethod
    def load(path: str) -> Scorer:
        try:
            stored = dict(np.load(io.BytesIO(files.read(path))))
            described = json.loads(stored["json"].tobytes())
        except (OSError, ValueError, EOFError, KeyError, NotImplementedError, BadZipFile) as error:
            raise_if_storage_failed(error)
            raise InputError(
                f"{path} is missing or damaged. Run `genbags train` again with --force."
            ) from None
        check_version(described["format_version"], path)
        network = Network.load(io.BytesIO(stored["network"].tobytes()))
        return Scorer(Description(**current_description(described)), stored["items"], network)

    def changed(self, **about: object) -> Scorer:
        return Scorer(self.about.model_copy(update=about), self.item_table, self.network)

    @property
    def bare(self) -> Scorer:
        """The model as it works without its run folder: the columns of private side tables become inputs."""
        features = self.about.rows.features
        tables = tuple(table for table in features.side_tables if table.path != NO_PATH)
        rows = self.about.rows.model_copy(
            update={"features": features.model_copy(update={"side_tables": tables})}
        )
        return self.changed(rows=rows, encoding=self.encoding.bare)
