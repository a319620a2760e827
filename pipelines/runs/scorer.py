"""A fitted model as the pipeline stores and reads it: one file, inside the SavedModel."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from zipfile import BadZipFile

import numpy as np

from llp_core.encoding.encoders import Encoding
from llp_core.encoding.fitted_model import Description, FittedModel
from llp_core.errors import InputError
from llp_core.formats import NO_PATH
from pipelines.config.schema import Config, RowSettings
from pipelines.runs.migrations import current_description, current_predictor
from pipelines.runs.versions import check_version
from pipelines.storage import files
from pipelines.storage.failures import raise_if_storage_failed


class CheckedDescription(Description):
    """With the settings for reading rows checked, as a config's are."""

    rows: RowSettings

    @staticmethod
    def of(config: Config, encoding: Encoding, prepared: str) -> CheckedDescription:
        kept = config.model_dump(include=set(RowSettings.model_fields))
        for table in (kept["data"], *kept["features"]["side_tables"]):
            table["path"] = NO_PATH
        return CheckedDescription(
            rows=RowSettings(**kept),
            classes=config.classes,
            model=config.model.model_copy(update={"build": None}),
            encoding=encoding.without_people,
            prepared=prepared,
        )


@dataclass(frozen=True)
class Scorer(FittedModel):
    about: CheckedDescription

    @property
    def score_names(self) -> list[str]:
        return [f"score_{name}" for name in self.about.classes] if len(self.about.classes) > 2 else ["score"]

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
        predictor = current_predictor(stored, path)
        return Scorer(CheckedDescription(**current_description(described)), stored["items"], predictor)

    def changed(self, **about: object) -> Scorer:
        return Scorer(self.about.model_copy(update=about), self.item_table, self.predictor)

    @property
    def bare(self) -> Scorer:
        """The model as it works without its run folder: the columns of private side tables become inputs."""
        features = self.about.rows.features
        tables = tuple(table for table in features.side_tables if table.path != NO_PATH)
        rows = self.about.rows.model_copy(
            update={"features": features.model_copy(update={"side_tables": tables})}
        )
        return self.changed(rows=rows, encoding=self.encoding.bare)
