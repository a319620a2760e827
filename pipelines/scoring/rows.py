"""Reading rows other than those that a model was trained on."""

import re
from collections.abc import Sequence

from pipelines.config.sections import Data, Paths
from pipelines.sources import movielens
from pipelines.sources.source import InputFile, Source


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
