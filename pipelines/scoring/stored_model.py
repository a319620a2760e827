"""Finding a model, and giving it the side tables that only its run folder knows."""

from __future__ import annotations

from tempfile import TemporaryDirectory
from typing import NamedTuple

from llp_core.encoding.encoders import Encoding, Keys
from llp_core.errors import InputError
from llp_core.formats import SCORER
from pipelines.config.schema import Config
from pipelines.prepare.output import Prepared
from pipelines.runs.folder import read_manifest, stored_config
from pipelines.runs.layout import MODEL, WINDOWS
from pipelines.runs.registry import model_folder, read_index
from pipelines.runs.scorer import Scorer
from pipelines.sources.side_tables import Join
from pipelines.storage import files


class StoredModel(NamedTuple):
    path: str
    """The path of the scorer's file."""
    run: str | None = None
    """The run folder that trained it. Without one the model is bare."""
    as_trained: bool = False
    """Keep the private side tables as they were in training, which the run's stored rows need."""

    @staticmethod
    def find(folder: str) -> StoredModel:
        """In a run folder, in a SavedModel that was copied out of one, or a registry's current one."""
        if index := read_index(folder):
            if not (model := index.current_model):
                raise InputError(
                    f"No model in {folder} has passed the gate yet. See `genbags registry list`."
                )
            path = files.join(model_folder(folder, model.version), SCORER)
            return StoredModel(path, files.join(folder, WINDOWS, model.run))
        read_manifest(folder)
        for found in (StoredModel.of_run(folder), StoredModel(files.join(folder, SCORER))):
            if files.exists(found.path):
                return found
        raise InputError(
            f"{folder} holds no trained model. Name the folder that was given to `genbags run` as --out."
        )

    @staticmethod
    def of_run(folder: str, as_trained: bool = False) -> StoredModel:
        return StoredModel(files.join(folder, MODEL, SCORER), folder, as_trained)

    def load(self) -> Scorer:
        scorer = Scorer.load(self.path)
        encoding, rows = scorer.encoding, scorer.about.rows
        if not (self.run and (rows.features.side_tables or encoding.side_tables)):
            return scorer.bare
        prepared, config = Prepared.open(self.run), stored_config(self.run)
        if not prepared or not config or prepared.fingerprint != scorer.about.prepared:
            return scorer.bare
        encoding = prepared.encoding[0] if self.as_trained else _joined_anew(prepared.encoding[0], config)
        return scorer.changed(rows=rows.model_copy(update={"features": config.features}), encoding=encoding)


def _joined_anew(encoding: Encoding, config: Config) -> Encoding:
    """Reads each private side table from the config's path again, so that new people are known too."""
    tables, listed = list(encoding.side_tables), dict(enumerate(config.features.side_tables))
    for place, keys in enumerate(tables):
        if not keys.is_private:
            break
        own, first_slot = encoding.of_side_table(place)
        needed = {*own.text_columns, *own.number_columns, *own.vector_widths}
        for index in [index for index, table in listed.items() if list(table.row_columns) == keys.columns]:
            with TemporaryDirectory(prefix="genbags-") as scratch:
                join = Join(f"features.side_tables[{index}]", listed[index], True, config.data, scratch)
                lines = join.read(features=True)
            columns = lines.renamed(set(lines.table.features) - needed).columns.with_missing_row()
            kinds = (
                (own.text_columns, columns.texts),
                (own.number_columns, columns.numbers),
                (own.vector_widths, columns.vectors),
            )
            if all(set(wanted) <= set(found) for wanted, found in kinds):
                fresh = Keys.of(keys.columns, lines.keys, is_private=True)
                tables[place] = fresh.holding(*own.encode_lines(columns, first_slot))
                break
    return encoding.changed(side_tables=tables)
